//! Hive's layout of a folder: which of its files hold data, and the `key=value` folders that they are in.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::fields;
use crate::{Error, Result, Store, Stored, Type, Value};

const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";
const ESCAPED_IN_KEYS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');
const ESCAPED_IN_VALUES: &AsciiSet = &ESCAPED_IN_KEYS.remove(b'.');
/// Folders that show that not every file here is part of the table.
const LOGS: [(&str, &str); 3] = [
    ("_delta_log", "use STORED AS delta"),
    (".hoodie", "use STORED AS hudi"),
    ("_spark_metadata", "only Spark knows which of its files count"),
];

fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || name.starts_with('_') && !name.contains('=')
}

/// At any depth, without the marks and drafts that writers leave.
pub async fn data_files(store: &Store, root: &str) -> Result<Vec<Stored>> {
    let is_log = |name: &str| LOGS.iter().any(|(log, _)| *log == name);
    let mut files = store.list(root, move |name| !is_hidden(name) || is_log(name)).await?;
    for file in &files {
        if let Some((log, advice)) = LOGS.iter().find(|(log, _)| file.folders_under(root).any(|name| name == *log)) {
            return Err(Error::Invalid(format!("\"{root}\" has a folder {log}; {advice}")));
        }
    }
    files.retain(|file| file.size > 0 && (!is_hidden(file.name()) || file.location == root));
    Ok(files)
}

pub fn keys_in<'a>(folders: impl Iterator<Item = &'a str>) -> Result<Vec<(String, Option<String>)>> {
    let pairs = folders.filter_map(|name| name.split_once('=')).map(|(key, value)| {
        let value = (value != NULL_PARTITION).then(|| fields::percent_decoded(value)).transpose()?;
        Ok((fields::percent_decoded(key)?, value))
    });
    pairs.collect()
}

/// The name that [`keys_in`] reads back.
pub fn folder_name(key: &str, value: Option<&str>) -> String {
    let value = match value {
        None => NULL_PARTITION.to_owned(),
        Some(NULL_PARTITION) => utf8_percent_encode(NULL_PARTITION, NON_ALPHANUMERIC).to_string(),
        Some(value) => utf8_percent_encode(value, ESCAPED_IN_VALUES).to_string(),
    };
    format!("{}={value}", utf8_percent_encode(key, ESCAPED_IN_KEYS))
}

/// A value counts as a number or a date only if it would be written just so.
pub fn key_type<'a>(mut values: impl Iterator<Item = &'a String> + Clone) -> Type {
    let is_exactly = |text: &String, parsed: Option<String>| parsed.as_ref() == Some(text);
    if values.clone().next().is_none() {
        Type::String
    } else if values.clone().all(|text| is_exactly(text, text.parse::<i64>().ok().map(|own| own.to_string()))) {
        Type::Long
    } else if values.all(|text| is_exactly(text, text.parse::<chrono::NaiveDate>().ok().map(|own| own.to_string()))) {
        Type::Date
    } else {
        Type::String
    }
}

/// `ty` is from [`key_type`].
pub fn key_value(text: &str, ty: &Type) -> Option<Value> {
    fields::parse_value(text, ty)
}
