//! The columns that come from a file's path: the keys of Hive's folders, and its name.

use arrow::array::ArrayRef;
use tarn_common::{Result, SqlState};
use tarn_storage::{Type, Value, hive};
use tarn_types::SqlType;
use tarn_types::stored_values::{repeated, values_to_array};

use super::InputFile;

/// Which `key=value` folders give columns.
pub enum PathKeys {
    /// Those that the pattern does not spell out.
    Varying,
    All,
    /// Those of the varying ones that have these names.
    Named(Vec<String>),
}

pub(in crate::scan) struct PathColumn {
    pub name: String,
    pub ty: SqlType,
    /// Each file's.
    pub values: Vec<Option<Value>>,
}

impl PathColumn {
    pub fn repeated(&self, file: usize, rows: usize) -> Result<ArrayRef> {
        repeated(&values_to_array(&self.ty, [self.values[file].as_ref()])?, rows)
    }
}

impl InputFile {
    pub fn keys(&self, wanted: &PathKeys) -> Result<Vec<(String, Option<String>)>> {
        let mut keys = hive::keys_in(self.folders(!matches!(wanted, PathKeys::All)))?;
        keys.retain(|(key, _)| match wanted {
            PathKeys::Named(names) => names.iter().any(|name| name.eq_ignore_ascii_case(key)),
            _ => !key.is_empty(),
        });
        Ok(keys)
    }
}

/// A column that the files have of their `own` counts for more than a key of its name.
pub(super) fn of(
    files: &[InputFile],
    wanted: &PathKeys,
    filename: Option<&str>,
    own: &[(String, SqlType)],
) -> Result<Vec<PathColumn>> {
    let keys = files.iter().map(|file| file.keys(wanted)).collect::<Result<Vec<_>>>()?;
    let mut columns = Vec::<PathColumn>::new();
    let is_taken = |columns: &[PathColumn], name: &str| {
        let mut names = own.iter().map(|(own, _)| own).chain(columns.iter().map(|column| &column.name));
        names.any(|own| own.eq_ignore_ascii_case(name))
    };
    for (name, _) in keys.iter().flatten() {
        if is_taken(&columns, name) {
            continue;
        }
        let texts = keys.iter().map(|own| own.iter().rfind(|(key, _)| key.eq_ignore_ascii_case(name))?.1.as_ref());
        let stored = hive::key_type(texts.clone().flatten());
        let ty = match stored {
            Type::Long => SqlType::Int8,
            Type::Date => SqlType::Date,
            _ => SqlType::Text,
        };
        let values = texts.map(|text| hive::key_value(text?, &stored)).collect();
        columns.push(PathColumn { name: name.clone(), ty, values });
    }
    if let Some(name) = filename {
        if is_taken(&columns, name) {
            return Err(SqlState::DUPLICATE_COLUMN
                .error(format!("the files have a column \"{name}\" already"))
                .with_hint("Give the new one another name, as in filename => 'source_file'."));
        }
        let values = files.iter().map(|file| Some(Value::Bytes(file.name.clone().into()))).collect();
        columns.push(PathColumn { name: name.to_owned(), ty: SqlType::Text, values });
    }
    Ok(columns)
}
