//! The report as lines: one for each step, and one in lower case for each of a scan's counters.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use tarn_common::units::readable_size;
use tarn_sources::scan::Counters;

use super::tree::{Kind, Property, Report, Step, Table, Value};
use crate::planner::Forecast;

impl Report {
    pub fn lines(mut self) -> Vec<String> {
        let mut lines = self.rollups.clone();
        if let Some(plan) = &self.take_tree() {
            add_step(plan, 0, &mut lines);
        }
        lines.extend(self.cost.iter().flat_map(cost_lines));
        lines.extend(self.notes.iter().map(ToString::to_string));
        lines.extend(self.cpu_time.iter().map(|time| {
            let [total, serial] = [time.total, time.serial].map(milliseconds);
            format!(
                "CPU Time: {total:.3} ms, of which serial: {serial:.3} ms ({:.1}%)",
                100.0 * serial / total.max(1e-3)
            )
        }));
        for (phase, time) in [("Planning", self.planning_time), ("Execution", self.execution_time)] {
            lines.extend(time.map(|time| format!("{phase} Time: {:.3} ms", milliseconds(time))));
        }
        lines
    }
}

pub(super) fn milliseconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1e3
}

#[recursive::recursive]
fn add_step(step: &Step, depth: usize, lines: &mut Vec<String>) {
    let indent = "  ".repeat(depth);
    let details = step.table.iter().map(Table::to_string).chain(step.properties.iter().map(Property::to_string));
    let figures = [
        step.estimated_rows.map(|rows| format!("estimated={rows}")),
        step.rows.map(|rows| format!("rows={rows}")),
        step.time.map(|time| format!("time={:.1}ms", milliseconds(time))),
    ];
    let details = joined(": ", details, ", ", "");
    let figures = joined(" (", figures.into_iter().flatten(), " ", ")");
    // A line break in a name or a constant would pass for another step.
    lines.push(format!("{indent}{}{details}{figures}", step.kind).replace('\n', "\\n").replace('\r', "\\r"));
    lines.extend(step.counters.iter().map(|counters| format!("{indent}  {}", counters_line(counters))));
    step.inputs.iter().for_each(|input| add_step(input, depth + 1, lines));
}

/// Empty if there are no items.
fn joined(before: &str, items: impl Iterator<Item = String>, between: &str, after: &str) -> String {
    let items = Vec::from_iter(items);
    if items.is_empty() { String::new() } else { [before, &items.join(between), after].concat() }
}

fn counters_line(counters: &Counters) -> String {
    let pair = |(name, count): &(&str, usize)| format!("{name}={count}");
    let counts = joined(": ", counters.counts.iter().map(pair), " ", "");
    format!("{}{counts}{}", counters.subject, joined(" (", counters.reasons.iter().map(pair), ", ", ")"))
}

fn cost_lines(cost: &Forecast) -> Vec<String> {
    let tables = cost.tables.iter().map(|(name, bytes)| format!("Scan of {name}: {}", readable_size(*bytes)));
    let mut lines = Vec::from_iter(tables);
    lines.push(format!("Estimated scan: {}", readable_size(cost.bytes)));
    lines.extend(cost.has_unknown.then(|| "Some sources cannot be estimated, and are counted as they are read".into()));
    lines.push(format!("Limit: {}", cost.limit.map_or("none".into(), readable_size)));
    lines.push(cost.refusal.as_ref().map_or("Verdict: admitted".into(), |hint| format!("Verdict: refused. {hint}")));
    lines
}

impl Display for Kind {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Scan => "Scan",
            Self::RestrictedScan => "Restricted scan",
            Self::RemoteScan => "Remote scan",
            Self::Values => "Values",
            Self::Filter => "Filter",
            Self::Project => "Project",
            Self::HashJoin => "Join",
            Self::RangeJoin => "Range join",
            Self::NestedLoop => "Nested loop",
            Self::Aggregate => "Aggregate",
            Self::AggregateFromMetadata => "Aggregate from metadata",
            Self::Window => "Window",
            Self::Sort => "Sort",
            Self::Top => "Top",
            Self::TopOfEachGroup => "Top of each group",
            Self::Limit => "Limit",
            Self::Union => "Union",
            Self::Unnest => "Unnest",
            Self::Shared => "Shared, run once",
            Self::With => "WITH query",
            Self::Recursion => "Recursion",
            Self::LastRound => "Last round",
            Self::Subquery => "Subquery",
            Self::SubqueryForEachRow => "Subquery for each row",
            Self::Gather => "Gather",
            Self::Broadcast => "Broadcast",
            Self::Shuffle => "Shuffle",
            Self::Partial(kind) => return write!(f, "Partial {kind}"),
            Self::Write => "Write",
            Self::Other(name) => name,
        })
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.schema.iter().try_for_each(|schema| write!(f, "{schema}."))?;
        f.write_str(&self.name)
    }
}

impl Display for Property {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let value = match &self.value {
            Value::Text(text) => text.clone(),
            Value::List(items) if self.label.is_empty() => items.join(", "),
            Value::List(items) => format!("[{}]", items.join(", ")),
            Value::Count(count) => count.to_string(),
            Value::Bytes(bytes) => readable_size(*bytes),
            Value::Yes => return f.write_str(self.label),
        };
        if self.label.is_empty() { f.write_str(&value) } else { write!(f, "{}={value}", self.label) }
    }
}
