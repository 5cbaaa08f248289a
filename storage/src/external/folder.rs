//! A folder of Parquet files, perhaps in Hive's `key=value` folders. Its one version is its present list of files.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::DataType;

use super::fields::{self, TOP, id_of};
use super::history::{History, Reader, Shape, Version};
use super::listing::{Listed, Pending};
use super::{External, footers, hive, not_a_table, spelled_list, stable_hash};
use crate::iceberg::MetadataCache;
use crate::metadata::TableMetadata;
use crate::store::Stored;
use crate::{Error, Field, Result, Table, Type};

pub(super) struct Folder {
    files: Vec<Stored>,
    /// Each file's.
    partitions: Vec<Vec<(String, Option<String>)>>,
}

/// It changes whenever a file comes, goes or is overwritten.
fn version_id(files: &[Stored]) -> i64 {
    let spelled = files.iter().map(|Stored { location, size, modified_ns, stamp }| {
        format!("Stored {{ location: {location:?}, size: {size}, modified_ns: {modified_ns}, stamp: {stamp} }}")
    });
    (stable_hash(&spelled_list(spelled)) >> 1) as i64
}

pub(super) async fn open(cache: &MetadataCache, external: External<'_>) -> Result<Arc<TableMetadata>> {
    let root = external.location;
    let files = hive::data_files(&cache.store, root).await?;
    let id = version_id(&files);
    let describe = async {
        let partitions =
            files.iter().map(|file| hive::keys_in(file.folders_under(root))).collect::<Result<Vec<_>>>()?;
        let timestamp_ms = files.iter().map(Stored::modified_ms).max();
        let timestamp_ms = timestamp_ms.ok_or_else(|| not_a_table("Parquet", root, "files"))?;
        let folder = Folder { files, partitions };
        let mut properties = BTreeMap::new();
        let shape = folder.shape(cache, root, &mut properties).await?;
        let version =
            Version { id, number: id, timestamp_ms, operation: "overwrite", updates_by: None, shape: shape.clone() };
        let history = History { versions: vec![version], present: shape, reader: Reader::Parquet(folder) };
        let mut metadata = history.into_metadata(external);
        metadata.properties.extend(properties);
        Ok(metadata)
    };
    cache.remembered(&format!("folder {id}"), TableMetadata::memory_bytes, describe).await
}

fn field_of(parent: i32, stored: &arrow::datatypes::Field) -> Result<Field> {
    let id = id_of(parent, stored.name());
    Ok(fields::named(id, stored.name(), type_of(id, stored.data_type())?, false))
}

fn type_of(id: i32, stored: &DataType) -> Result<Type> {
    use DataType::*;
    Ok(match stored {
        Boolean => Type::Boolean,
        Int8 | Int16 | Int32 | UInt8 | UInt16 => Type::Int,
        Int64 | UInt32 => Type::Long,
        UInt64 => fields::decimal(20, 0)?,
        Float16 | Float32 => Type::Float,
        Float64 => Type::Double,
        Decimal128(precision, scale) | Decimal256(precision, scale) => {
            fields::decimal((*precision).into(), (*scale).into())?
        }
        Utf8 | Null => Type::String,
        Binary | FixedSizeBinary(_) => Type::Binary,
        Date32 => Type::Date,
        Time32(_) | Time64(_) => Type::Time,
        Timestamp(_, None) => Type::Timestamp,
        Timestamp(_, Some(_)) => Type::Timestamptz,
        List(element) => fields::list(id, |own| type_of(own, element.data_type()))?,
        Struct(stored) => fields::record(stored.iter().map(|field| field_of(id, field)))?,
        Map(entries, _) => match entries.data_type() {
            Struct(both) if both.len() == 2 => {
                fields::map(id, |part, own| type_of(own, both[usize::from(part == "value")].data_type()))?
            }
            other => return Err(Error::Unsupported(format!("a map of {other}"))),
        },
        other => return Err(Error::Unsupported(format!("the type {other}"))),
    })
}

fn declared_key(field: &Field) -> String {
    format!("tarn.type.{}", field.id)
}

/// `leaves` tells of each Parquet column under `field` whether it holds intervals. They are declared as in our own tables.
fn declare_intervals(
    field: &mut Field,
    leaves: &mut dyn Iterator<Item = bool>,
    properties: &mut BTreeMap<String, String>,
) {
    if field.ty.is_primitive() && leaves.next() == Some(true) {
        field.ty = Type::String;
        properties.insert(declared_key(field), "interval".into());
    }
    field.ty.children_mut().iter_mut().for_each(|child| declare_intervals(child, leaves, properties));
}

/// Makes `all` hold `more` too. Fails with the name of a field, and its two types, if no type holds both exactly.
fn unite(all: &mut Vec<Field>, more: Vec<Field>) -> Result<(), String> {
    for field in more {
        match all.iter_mut().find(|known| known.id == field.id) {
            Some(known) => widen(known, field)?,
            None => all.push(field),
        }
    }
    Ok(())
}

fn widen(known: &mut Field, other: Field) -> Result<(), String> {
    match (&mut known.ty, other.ty) {
        (Type::Struct(all), Type::Struct(more)) => return unite(all, more),
        (Type::List(element), Type::List(more)) => return widen(element, *more),
        (Type::Map(entry), Type::Map(more)) => return entry.iter_mut().zip(*more).try_for_each(|(a, b)| widen(a, b)),
        (Type::Long, Type::Int) | (Type::Double, Type::Float) => {}
        (own @ Type::Int, wider @ Type::Long) | (own @ Type::Float, wider @ Type::Double) => *own = wider,
        (Type::Decimal { precision, scale }, Type::Decimal { precision: more, scale: same }) if *scale == same => {
            *precision = more.max(*precision);
        }
        (own, other) if *own == other => {}
        (own, other) => return Err(format!("\"{}\" as {other} where others have {own}", known.name)),
    }
    Ok(())
}

impl Folder {
    fn keys(&self, file: usize) -> impl Iterator<Item = &String> {
        self.partitions[file].iter().map(|(key, _)| key)
    }

    /// `properties` gets the declared types.
    async fn shape(
        &self,
        cache: &MetadataCache,
        root: &str,
        properties: &mut BTreeMap<String, String>,
    ) -> Result<Arc<Shape>> {
        if let Some(odd) = (0..self.files.len()).find(|file| !self.keys(*file).eq(self.keys(0))) {
            let [first, odd] = [0, odd].map(|file| &self.files[file].location);
            return Err(Error::Unsupported(format!(
                "reading \"{first}\" with \"{odd}\", which has other partition keys,"
            )));
        }
        let (mut columns, mut untyped) = (Vec::new(), Vec::new());
        for (file, facts) in self.files.iter().zip(footers::read(cache, &self.files).await?) {
            let mut typed = Vec::new();
            let mut intervals = facts.intervals.iter().copied();
            for stored in &facts.fields {
                let mut field = field_of(TOP, stored)?;
                declare_intervals(&mut field, &mut intervals, properties);
                if self.keys(0).any(|key| key == stored.name()) {
                    properties.remove(&declared_key(&field));
                    continue;
                }
                if facts.uuids.contains(stored.name()) {
                    field.ty = Type::Uuid;
                }
                if stored.data_type().is_null() { &mut untyped } else { &mut typed }.push(field);
            }
            unite(&mut columns, typed)
                .map_err(|clash| Error::Unsupported(format!("the file \"{}\", which has {clash},", file.location)))?;
        }
        // A column that one file has only as NULLs takes its type from the others.
        for field in untyped {
            columns.extend(columns.iter().all(|known| known.id != field.id).then_some(field));
        }
        let mut partition_ids = Vec::new();
        for (position, key) in self.keys(0).enumerate() {
            let ty = hive::key_type(self.partitions.iter().filter_map(move |own| own[position].1.as_ref()));
            partition_ids.push(id_of(TOP, key));
            columns.push(fields::named(id_of(TOP, key), key, ty, false));
        }
        Shape::new(root, columns, partition_ids)
    }

    pub(super) fn memory_bytes(&self) -> usize {
        512 * self.files.len()
    }

    pub(super) async fn files(&self, table: &Table) -> Result<Vec<Listed>> {
        let (columns, facts) = (table.partition_columns()?, footers::read(&table.cache, &self.files).await?);
        let each = self.files.iter().zip(&self.partitions).zip(facts).map(|((file, partition), facts)| {
            let values = partition.iter().zip(&columns).map(|((_, text), column)| {
                let unreadable = || Error::corrupt(&file.location, format!("its {} is no {}", column.name, column.ty));
                text.as_ref().map(|text| fields::parse_value(text, &column.ty).ok_or_else(unreadable)).transpose()
            });
            Ok(Listed {
                location: file.location.clone(),
                size: file.size,
                rows: facts.rows,
                partition: values.collect::<Result<_>>()?,
                columns: facts.metrics(table.schema()),
                pending: Some(Pending::Stamp(file.stamp)),
            })
        });
        each.collect()
    }
}
