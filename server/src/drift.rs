//! The commands that look for what has changed: `tarn replay` and `tarn contracts`.

use std::path::Path;

use serde_json::Value;
use tarn_engine::{Engine, Replayed, Result, SqlState};

use crate::shell::print;

pub(crate) async fn replay(engine: Engine, count: usize) -> Result<()> {
    let all = engine.replay_frequent(count).await?;
    for Replayed { query_id, role, sql, runs, has_changed, difference, .. } in &all {
        let heading = if *has_changed { "Changed" } else { "Not compared" };
        let report =
            |difference| format!("{heading}: {query_id}, run {runs} times by {role}\n  {sql}\n  {difference}\n");
        difference.iter().try_for_each(|difference| print(report(difference).as_bytes()))?;
    }
    let same = all.iter().filter(|query| query.difference.is_none()).count();
    print(format!("Queries with the same answer: {same} of {}.\n", all.len()).as_bytes())?;
    match all.iter().filter(|query| query.has_changed).count() {
        0 => Ok(()),
        changed => Err(SqlState::DATA_EXCEPTION.error(format!("answers that have changed: {changed}"))),
    }
}

pub(crate) async fn export(engine: Engine) -> Result<()> {
    print((engine.export_contracts().await? + "\n").as_bytes())
}

fn differences(path: &str, file: Option<&Value>, here: Option<&Value>, lines: &mut Vec<String>) {
    match (file, here) {
        (Some(Value::Object(file)), Some(Value::Object(here))) => {
            for key in file.keys().chain(here.keys().filter(|key| !file.contains_key(*key))) {
                differences(format!("{path} / {key}").trim_start_matches(" / "), file.get(key), here.get(key), lines);
            }
        }
        (Some(file), Some(here)) => {
            lines.extend((file != here).then(|| format!("{path}: {file} in the file, {here} here")))
        }
        (Some(_), None) => lines.push(format!("{path}: only in the file")),
        (None, _) => lines.push(format!("{path}: only here")),
    }
}

pub(crate) async fn diff(engine: Engine, file: &Path) -> Result<()> {
    let unusable = |reason: &dyn std::fmt::Display| {
        SqlState::INVALID_PARAMETER.error(format!("could not read \"{}\": {reason}", file.display()))
    };
    let parse = |text: &str| {
        serde_json::from_str::<Value>(text.trim_start_matches('\u{feff}')).map_err(|error| unusable(&error))
    };
    let theirs = parse(&std::fs::read_to_string(file).map_err(|error| unusable(&error))?)?;
    let (ours, mut lines) = (parse(&engine.export_contracts().await?)?, Vec::new());
    if theirs.get("tarn_contracts") != ours.get("tarn_contracts") {
        return Err(unusable(&"it is not what `tarn contracts export` writes"));
    }
    differences("", Some(&theirs), Some(&ours), &mut lines);
    lines.iter().try_for_each(|line| print(format!("{line}\n").as_bytes()))?;
    match lines.len() {
        0 => print(b"The contracts are the same.\n"),
        count => Err(SqlState::DATA_EXCEPTION.error(format!("differences between the contracts: {count}"))),
    }
}
