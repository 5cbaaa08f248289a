//! Counters of ended statements, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::Write;

use parking_lot::Mutex;

use super::{Evidence, Queue, Record, State};

const BUCKET_SECONDS: [f64; 8] = [0.001, 0.01, 0.1, 0.3, 1.0, 3.0, 30.0, 300.0];

#[derive(Default)]
pub(crate) struct Metrics(Mutex<Counts>);

#[derive(Clone, Default)]
struct Counts {
    /// By state and route.
    queries: BTreeMap<(State, &'static str), u64>,
    bytes: u64,
    rows: u64,
    seconds: f64,
    within: [u64; BUCKET_SECONDS.len()],
}

impl Metrics {
    pub(super) fn count(&self, record: &Record) {
        let mut counts = self.0.lock();
        let seconds = record.elapsed as f64 / 1e6;
        *counts.queries.entry((record.state, record.route.word())).or_default() += 1;
        // A damaged file can claim any size.
        counts.bytes = counts.bytes.saturating_add(record.bytes_scanned());
        counts.rows += record.rows;
        counts.seconds += seconds;
        counts.within.iter_mut().zip(BUCKET_SECONDS).for_each(|(count, most)| *count += u64::from(seconds <= most));
    }
}

/// Each sample is what follows the name.
fn family(text: &mut String, (name, kind, help): (&str, &str, &str), samples: impl IntoIterator<Item = String>) {
    let _ = writeln!(text, "# HELP tarn_{name} {help}\n# TYPE tarn_{name} {kind}");
    samples.into_iter().for_each(|sample| _ = writeln!(text, "tarn_{name}{sample}"));
}

impl Evidence {
    pub(crate) fn metrics_text<'a>(
        &self,
        gauges: [(&str, &str, u64); 3],
        queues: impl Iterator<Item = &'a Queue> + Clone,
    ) -> String {
        let (Counts { queries, bytes, rows, seconds, within }, mut text) =
            (self.metrics.0.lock().clone(), String::new());
        let ended = queries
            .iter()
            .map(|((state, route), count)| format!("{{state=\"{}\",route=\"{route}\"}} {count}", state.word()));
        family(&mut text, ("queries_total", "counter", "Statements that have ended."), ended);
        family(&mut text, ("scanned_bytes_total", "counter", "Stored bytes that they scanned."), [format!(" {bytes}")]);
        family(&mut text, ("returned_rows_total", "counter", "Rows that they returned."), [format!(" {rows}")]);
        let all = queries.values().sum::<u64>();
        let buckets = BUCKET_SECONDS.iter().zip(within);
        let totals = [format!("_bucket{{le=\"+Inf\"}} {all}"), format!("_sum {seconds}"), format!("_count {all}")];
        let buckets = buckets.map(|(most, count)| format!("_bucket{{le=\"{most}\"}} {count}")).chain(totals);
        family(&mut text, ("query_seconds", "histogram", "Their time, queueing included."), buckets);
        family(
            &mut text,
            ("queries_under_way", "gauge", "Statements that have not ended."),
            [format!(" {}", self.queries.running().len())],
        );
        for (name, help, value) in gauges {
            family(&mut text, (name, "gauge", help), [format!(" {value}")]);
        }
        let by_workload = |count: fn(&Queue) -> usize| {
            queues.clone().map(move |own| format!("{{workload=\"{}\"}} {}", own.name, count(own)))
        };
        family(
            &mut text,
            ("workload_running", "gauge", "Statements that a workload has admitted."),
            by_workload(Queue::running),
        );
        family(&mut text, ("workload_waiting", "gauge", "Statements in its queue."), by_workload(Queue::waiting));
        text
    }
}
