//! Plain Parquet files as one source, with every column that any of them has.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use tarn_common::error::{fail, unsupported};
use tarn_common::{Error, Result};
use tarn_storage::{Bounds, DataFile, Field, Predicate, Schema, Stored, Zone};
use tarn_types::stored::{from_arrow, to_storage};
use tarn_types::{Numeric, SqlType};

use super::{InputFile, PathColumn, may_unite};
use crate::scan::conventions::Conventions;
use crate::scan::footer::Footer;
use crate::scan::metrics::Counter;
use crate::scan::provider::Files;
use crate::scan::{ScanOptions, Source};

const FOOTERS_AT_ONCE: usize = 16;

pub(in crate::scan) struct PlainFiles {
    pub files: Vec<DataFile>,
    /// Why a column cannot be read. That fails only a query that reads it.
    unreadable: BTreeMap<usize, Error>,
}

impl PlainFiles {
    pub fn check_readable(&self, mut columns: impl Iterator<Item = usize>) -> Result<()> {
        columns.find_map(|column| self.unreadable.get(&column)).cloned().map_or(Ok(()), Err)
    }

    /// Those whose paths do not rule them out.
    pub fn matching(&self, predicate: &Predicate, schema: &Schema) -> Vec<DataFile> {
        let kept = predicate.may_match(self.files.len(), |id| {
            let zone = |file: &DataFile| Some(Zone::constant(file.constants.iter().find(|own| own.0 == id)?.1.clone()));
            let zones = self.files.iter().map(zone).collect::<Option<Vec<_>>>()?;
            Some(Arc::new(Bounds::new(&schema.fields.iter().find(|field| field.id == id)?.ty, &zones)))
        });
        kept.set_indices().map(|file| self.files[file].clone()).collect()
    }
}

/// `Unknown` if it holds nothing but NULLs.
fn column_type(footer: &Footer, conventions: &Conventions, position: usize) -> Result<SqlType> {
    let (field, leaves) = (footer.values.schema().field(position), &footer.leaves[position]);
    let descriptor = footer.metadata().file_metadata().schema_descr();
    let is_uuid = !field.data_type().is_nested()
        && descriptor.column(leaves[0]).logical_type_ref() == Some(&parquet::basic::LogicalType::Uuid);
    let stored = match field.data_type() {
        _ if is_uuid => SqlType::Uuid,
        stored if stored.is_null() => return Ok(SqlType::Unknown),
        stored => from_arrow(stored)?,
    };
    Ok(conventions.declared(stored, leaves))
}

/// The type that holds the values of both exactly.
fn united(a: &SqlType, b: &SqlType) -> Option<SqlType> {
    use SqlType::*;
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Unknown, other) | (other, Unknown) => other.clone(),
        (Int8, Int2 | Int4) | (Int2 | Int4, Int8) => Int8,
        (Int2, Int4) | (Int4, Int2) => Int4,
        (Float4, Float8) | (Float8, Float4) => Float8,
        (Numeric(a), Numeric(b)) if a.scale == b.scale => {
            Numeric(self::Numeric::exact(a.integer_digits().max(b.integer_digits()) + a.scale, a.scale))
        }
        (Array(a), Array(b)) => SqlType::array_of(united(a, b)?),
        (Struct(a), Struct(b)) => {
            let mut fields = a.to_vec();
            for (name, ty) in b.iter() {
                match fields.iter_mut().find(|(own, _)| own == name) {
                    Some((_, known)) => *known = united(known, ty)?,
                    None => fields.push((name.clone(), ty.clone())),
                }
            }
            Struct(fields.into_iter().collect())
        }
        _ => return None,
    })
}

#[derive(Default)]
struct Union {
    columns: Vec<(String, SqlType)>,
    places: HashMap<String, usize>,
    unreadable: BTreeMap<usize, Error>,
}

impl Union {
    fn add(&mut self, footer: &Footer, unites: Option<bool>) -> Result<()> {
        let (fields, conventions) = (footer.values.schema().fields(), Conventions::of(footer.metadata()));
        let (known, mut seen) = (self.columns.len(), BTreeSet::new());
        for (position, name) in fields.iter().map(|field| field.name()).enumerate() {
            if !seen.insert(name) {
                fail!(DUPLICATE_COLUMN, "\"{}\" has two columns named \"{name}\"", footer.location);
            }
            let place = *self.places.entry(name.clone()).or_insert_with(|| {
                self.columns.push((name.clone(), SqlType::Unknown));
                self.columns.len() - 1
            });
            let others = &mut self.columns[place].1;
            let ty = column_type(footer, &conventions, position).and_then(|own| {
                united(others, &own).ok_or_else(|| unsupported(format!("{own} where other files have {others}")))
            });
            match ty {
                Ok(ty) => *others = ty,
                Err(error) => {
                    let error = error.state.error(format!("column \"{name}\" of \"{}\": {error}", footer.location));
                    self.unreadable.entry(place).or_insert(error.with_hint("A query that leaves it out works."));
                }
            }
        }
        let shared = known + fields.len() - self.columns.len();
        if known > 0 && !may_unite(unites, (fields.len(), known, shared)) {
            let what = format!("reading \"{}\" together with files that have other columns", footer.location);
            return Err(unsupported(what).with_hint("union_by_name => true gives NULLs for those that a file lacks."));
        }
        Ok(())
    }
}

pub(super) async fn source(
    name: String,
    inputs: &[InputFile],
    unites: Option<bool>,
    from_paths: impl FnOnce(&[(String, SqlType)]) -> Result<Vec<PathColumn>>,
    options: ScanOptions,
) -> Result<Source> {
    let store = inputs[0].store.clone();
    let open = async |Stored { location, size, stamp, .. }| {
        let file = DataFile { location, size, stamp, ..DataFile::default() };
        let footer = options.footers.get(&store, &file, &Counter::default()).await?;
        let rows =
            footer.metadata().row_groups().iter().map(|group| group.num_rows() as u64).fold(0, u64::saturating_add);
        Result::<_>::Ok((DataFile { rows, ..file }, footer))
    };
    let mut opened = stream::iter(inputs.iter().map(|file| file.stored.clone())).map(open).buffered(FOOTERS_AT_ONCE);
    let (mut files, mut union) = (Vec::new(), Union::default());
    while let Some((file, footer)) = opened.try_next().await? {
        union.add(&footer, unites)?;
        files.push(file);
    }
    drop(opened);
    let Union { mut columns, unreadable, .. } = union;
    columns.iter_mut().filter(|(_, ty)| *ty == SqlType::Unknown).for_each(|(_, ty)| *ty = SqlType::Text);
    let (path_columns, stored_columns) = (from_paths(&columns)?, columns.len());
    columns.extend(path_columns.iter().map(|column| (column.name.clone(), column.ty.clone())));
    let fields =
        columns.iter().map(|(name, ty)| Ok(Field::new(name, to_storage(ty)?, false))).collect::<Result<_>>()?;
    let schema = Schema::new(fields);
    for (column, field) in path_columns.into_iter().zip(&schema.fields[stored_columns..]) {
        files.iter_mut().zip(column.values).for_each(|(file, value)| file.constants.push((field.id, value)));
    }
    let rows = files.iter().map(|file| file.rows).fold(0, u64::saturating_add);
    let types = columns.into_iter().map(|(_, ty)| ty).collect();
    let files = Files::Plain(Arc::new(PlainFiles { files, unreadable }));
    Ok(Source { rows, ..Source::new(name, schema, types, store, files, options) })
}

/// The file's field for each of the source's columns.
pub(in crate::scan) fn match_by_name(source: &Source, files: &PlainFiles, footer: &Footer) -> Vec<Option<usize>> {
    let stored: HashMap<_, _> = footer.values.schema().fields().iter().map(|field| field.name()).zip(0..).collect();
    let find = |(column, field): (usize, &Field)| {
        stored.get(&field.name).copied().filter(|_| !files.unreadable.contains_key(&column))
    };
    source.schema.fields.iter().enumerate().map(find).collect()
}
