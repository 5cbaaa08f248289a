//! Replaying the log to one version's files, with their partition values and statistics.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value as Json;

use super::Log;
use super::actions::{self, File};
use super::schema::column_id;
use crate::external::listing::{Listed, Pending};
use crate::external::{READS_AT_ONCE, fields, footers};
use crate::store::Stored;
use crate::{ColumnMetrics, Error, Field, Result, Table, Type, Value};

/// Writers cut a string's bounds to a length of their choosing. None is known to keep less.
const TRUSTED_PREFIX_CHARS: usize = 16;
/// Writers cut times to milliseconds.
const TIME_SLACK_MICROS: i128 = 1000;

/// `path` is a URI.
pub(super) fn resolve(folder: &str, path: &str) -> Result<String> {
    let is_absolute = path.starts_with('/') || path.starts_with("file:/") || path.contains("://");
    let path = fields::percent_decoded(path)?;
    Ok(if is_absolute { path } else { format!("{folder}/{path}") })
}

/// A bound that holds, whichever way the writer has rounded it. `side` is -1 for the lower and 1 for the upper.
fn bound(stated: &Json, ty: &Type, side: i128) -> Option<Vec<u8>> {
    let value = match (ty, stated) {
        (Type::Int, _) => Value::Int(i32::try_from(stated.as_i64()?).ok()?.into()),
        (Type::Long, _) => Value::Int(stated.as_i64()?.into()),
        (Type::Date, Json::String(text)) => fields::parse_value(text, ty)?,
        (Type::Timestamp | Type::Timestamptz, Json::String(text)) => match fields::parse_value(text, ty)? {
            Value::Int(micros) => Value::Int(micros + side * TIME_SLACK_MICROS),
            _ => return None,
        },
        (Type::String, Json::String(text)) => {
            // Some writers mark a cut with a last character that is not always above the rest.
            let kept = text.trim_end_matches(['\u{fffd}', char::MAX]).chars().take(TRUSTED_PREFIX_CHARS);
            let prefix = Value::Bytes(kept.collect::<String>().into());
            if side < 0 { prefix } else { prefix.after_prefix(ty)? }
        }
        // JSON does not keep a decimal exactly, nor say where NaN is.
        _ => return None,
    };
    Some(value.to_bytes(ty))
}

fn metrics(stats: &Json, table: &Table) -> Vec<ColumnMetrics> {
    let counted = stats["nullCount"].as_object().into_iter().flatten();
    let each = counted.filter_map(|(name, nulls)| {
        let id = column_id(name);
        let field = table.schema().fields.iter().find(|field| field.id == id && field.ty.is_primitive())?;
        Some(ColumnMetrics {
            field_id: id,
            values: stats["numRecords"].as_i64(),
            nulls: nulls.as_i64(),
            lower: bound(&stats["minValues"][name], &field.ty, -1),
            upper: bound(&stats["maxValues"][name], &field.ty, 1),
            ..ColumnMetrics::default()
        })
    });
    each.collect()
}

fn partition_value(location: &str, file: &File, column: &Field) -> Result<Option<Value>> {
    let stated = file.partition_values.iter().flatten().find(|(name, _)| column_id(name) == column.id);
    let text = stated.and_then(|(_, text)| text.as_deref()).filter(|text| !text.is_empty());
    let unreadable = || Error::corrupt(location, format!("its value of \"{}\" is no {}", column.name, column.ty));
    match text {
        Some(_) if column.ty == Type::Binary => Err(Error::Unsupported("partitioning by a binary column".into())),
        text => text.map(|text| fields::parse_value(text, &column.ty).ok_or_else(unreadable)).transpose(),
    }
}

impl Log {
    /// With their locations, in the order added.
    async fn live_files(&self, table: &Table, version: i64) -> Result<Vec<(String, File)>> {
        let ((checkpoint, commits), mut added) = (self.leading_to(version), Vec::new());
        let mut unread: Vec<_> = checkpoint.iter().rev().map(|file| file.location.clone()).collect();
        let mut sidecars = std::collections::HashSet::new();
        while let Some(location) = unread.pop() {
            for action in actions::read(&table.cache, &location, &["add", "sidecar"]).await? {
                added.extend(action.add);
                if let Some(sidecar) = action.sidecar.filter(|own| sidecars.insert(own.path.clone())) {
                    unread.push(resolve(&format!("{}/_delta_log/_sidecars", self.root), &sidecar.path)?);
                }
            }
        }
        let (mut live, mut count) = (HashMap::new(), 0_usize);
        let mut apply = |removed: Vec<File>, added: Vec<File>| {
            // A commit that changes a file's deletion vector removes and adds the same path, in either order.
            for file in removed {
                let location = resolve(&self.root, &file.path)?;
                let is_it = |(_, own): &(_, File)| {
                    own.deletion_vector.as_ref().map(|own| own.id())
                        == file.deletion_vector.as_ref().map(|own| own.id())
                };
                if live.get(&location).is_some_and(is_it) {
                    live.remove(&location);
                }
            }
            for file in added {
                count += 1;
                live.insert(resolve(&self.root, &file.path)?, (count, file));
            }
            Result::<_>::Ok(())
        };
        apply(Vec::new(), added)?;
        let commits = Vec::from_iter(commits.map(|file| actions::read(&table.cache, &file.location, &[])));
        let mut commits = stream::iter(commits).buffered(READS_AT_ONCE);
        while let Some(actions) = commits.try_next().await? {
            let (removed, added): (Vec<_>, Vec<_>) = actions.into_iter().map(|own| (own.remove, own.add)).unzip();
            apply(removed.into_iter().flatten().collect(), added.into_iter().flatten().collect())?;
        }
        let mut live: Vec<_> = live.into_iter().collect();
        live.sort_by_key(|(_, (count, _))| *count);
        Ok(live.into_iter().map(|(location, (_, file))| (location, file)).collect())
    }

    pub(in crate::external) async fn files(&self, table: &Table, version: i64) -> Result<Vec<Listed>> {
        let (columns, mut files, mut uncounted) = (table.partition_columns()?, Vec::new(), Vec::new());
        for (location, file) in self.live_files(table, version).await? {
            let stats: Json = file.stats.as_ref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
            uncounted.extend(stats["numRecords"].as_u64().is_none().then_some(files.len()));
            let partition = columns.iter().map(|column| partition_value(&location, &file, column));
            files.push(Listed {
                size: file.size.ok_or_else(|| Error::corrupt(&location, "the log does not give its size"))?,
                rows: stats["numRecords"].as_u64().unwrap_or(0),
                partition: partition.collect::<Result<_>>()?,
                columns: metrics(&stats, table),
                pending: file.deletion_vector.map(|own| own.locate(&self.root)).transpose()?.map(Pending::DeltaVector),
                location,
            });
        }
        let stored =
            |at: &usize| Stored { location: files[*at].location.clone(), size: files[*at].size, ..Stored::default() };
        let stored = Vec::from_iter(uncounted.iter().map(stored));
        for (at, facts) in uncounted.into_iter().zip(footers::read(&table.cache, &stored).await?) {
            (files[at].rows, files[at].columns) = (facts.rows, facts.metrics(table.schema()));
        }
        Ok(files)
    }
}
