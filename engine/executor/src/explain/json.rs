//! The report as one JSON value, laid out and named as PostgreSQL's where that has the same thing.

use serde_json::{Map, Value as Json, json};

use super::text::milliseconds;
use super::tree::{Kind, Report, Step, Value};
use crate::planner::Forecast;

impl Report {
    pub fn json(mut self) -> String {
        let report = object([
            ("Plan", self.take_tree().as_ref().map(of_step)),
            ("Rollups", (!self.rollups.is_empty()).then(|| json!(self.rollups))),
            ("Cost", self.cost.as_ref().map(of_cost)),
            ("Notes", (!self.notes.is_empty()).then(|| json!(self.notes))),
            ("CPU Time", self.cpu_time.as_ref().map(|time| milliseconds(time.total).into())),
            ("Serial CPU Time", self.cpu_time.as_ref().map(|time| milliseconds(time.serial).into())),
            ("Planning Time", self.planning_time.map(|time| milliseconds(time).into())),
            ("Execution Time", self.execution_time.map(|time| milliseconds(time).into())),
        ]);
        format!("{:#}", Json::Array(vec![report.into()]))
    }
}

fn object<const N: usize>(entries: [(&str, Option<Json>); N]) -> Map<String, Json> {
    entries.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
}

fn node_type(kind: &Kind) -> String {
    let postgres_name = match kind {
        Kind::Scan => "Seq Scan",
        Kind::RemoteScan => "Foreign Scan",
        Kind::Values => "Values Scan",
        Kind::HashJoin => "Hash Join",
        Kind::NestedLoop => "Nested Loop",
        Kind::Window => "WindowAgg",
        Kind::Union => "Append",
        Kind::Unnest => "ProjectSet",
        Kind::With => "CTE Scan",
        Kind::Recursion => "Recursive Union",
        Kind::LastRound => "WorkTable Scan",
        Kind::Write => "ModifyTable",
        Kind::Partial(whole) => return node_type(whole),
        own => return own.to_string(),
    };
    postgres_name.into()
}

fn title_case(words: &str) -> String {
    let capitalised = |word: &str| word[..1].to_uppercase() + &word[1..];
    Vec::from_iter(words.split(' ').map(capitalised)).join(" ")
}

#[recursive::recursive]
fn of_step(step: &Step) -> Json {
    let mut node = object([
        ("Node Type", Some(node_type(&step.kind).into())),
        ("Partial Mode", matches!(step.kind, Kind::Partial(_)).then(|| "Partial".into())),
        ("Relation Name", step.table.as_ref().map(|table| json!(table.name))),
        ("Schema", step.table.as_ref().and_then(|table| table.schema.clone()).map(Json::from)),
    ]);
    for property in &step.properties {
        let value = match &property.value {
            Value::Text(text) => json!(text),
            Value::List(items) => json!(items),
            Value::Count(number) | Value::Bytes(number) => json!(number),
            Value::Yes => json!(true),
        };
        node.insert(property.key.into(), value);
    }
    node.extend(object([
        ("Plan Rows", step.estimated_rows.map(Json::from)),
        ("Actual Rows", step.rows.map(Json::from)),
        ("Actual Own Time", step.time.map(|time| milliseconds(time).into())),
    ]));
    for counters in &step.counters {
        let counts = counters.counts.iter().chain(&counters.reasons);
        node.insert(title_case(counters.subject), counts.map(|(name, count)| (title_case(name), *count)).collect());
    }
    node.extend(object([("Plans", (!step.inputs.is_empty()).then(|| step.inputs.iter().map(of_step).collect()))]));
    node.into()
}

fn of_cost(cost: &Forecast) -> Json {
    let tables = cost.tables.iter().map(|(name, bytes)| json!({ "Table": name, "Bytes": bytes }));
    json!({
        "Scans": Vec::from_iter(tables),
        "Bytes": cost.bytes,
        "Complete": !cost.has_unknown,
        "Limit": cost.limit,
        "Verdict": if cost.refusal.is_some() { "refused" } else { "admitted" },
        "Hint": cost.refusal,
    })
}
