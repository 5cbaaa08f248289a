//! The `$` tables that come from one version's manifests.

use std::collections::{BTreeMap, HashMap};

use tarn_common::Result;
use tarn_storage::{ColumnMetrics, Content, Field, FileEntry, ManifestFile, Partition, Table, Type, Value};
use tarn_types::SqlType::{self, Bool, Bytea, Int4, Int8, Text};
use tarn_types::cast::printed;
use tarn_types::datetime::Zone;
use tarn_types::stored::from_storage;
use tarn_types::stored_values::values_to_array;

use super::cells::{Cell, CellColumn, column, map_of};

fn sql_type(ty: &Type) -> SqlType {
    from_storage(&Field::new("", ty.clone(), false), &BTreeMap::new())
}

fn struct_of<'a>(fields: impl IntoIterator<Item = (&'a str, SqlType)>) -> SqlType {
    SqlType::Struct(fields.into_iter().map(|(name, ty)| (name.to_owned(), ty)).collect())
}

fn bound_text(bytes: Option<&Vec<u8>>, ty: &Type) -> Option<Cell> {
    let value = Value::from_bytes(bytes?, ty)?;
    let ty = sql_type(ty);
    let texts = printed(&values_to_array(&ty, [Some(&value)]).ok()?, &ty, Zone::UTC).ok()?;
    Some(texts.value(0).into())
}

/// The fields of every spec that the table has had.
struct Partitioning {
    fields: BTreeMap<i32, (String, Type)>,
    ids_by_spec: HashMap<i32, Vec<i32>>,
}

impl Partitioning {
    fn of(table: &Table) -> Result<Self> {
        let mut all = Self { fields: BTreeMap::new(), ids_by_spec: HashMap::new() };
        for spec_id in table.spec_ids() {
            let fields = table.partition_fields(spec_id)?;
            all.ids_by_spec.insert(spec_id, fields.iter().map(|(id, ..)| *id).collect());
            all.fields.extend(fields.into_iter().map(|(id, name, ty)| (id, (name, ty))));
        }
        Ok(all)
    }

    fn values(&self, partition: &Partition) -> Vec<Option<Value>> {
        let own = self.ids_by_spec.get(&partition.spec_id).map_or(&[][..], Vec::as_slice);
        let value = |id| partition.values.get(own.iter().position(|own| own == id)?)?.clone();
        self.fields.keys().map(value).collect()
    }

    /// `None` for a table that was never partitioned.
    fn column<Row>(&self, rows: &[Row], partition: impl Fn(&Row) -> &Partition) -> Option<CellColumn> {
        let ty = struct_of(self.fields.values().map(|(name, ty)| (name.as_str(), sql_type(ty))));
        (!self.fields.is_empty()).then(|| column("partition", ty, rows, |row| Cell::many(self.values(partition(row)))))
    }
}

pub(super) async fn files(table: &Table) -> Result<Vec<CellColumn>> {
    let rows = table.files().await?;
    let by_field = |name, ty, cell: &dyn Fn(&ColumnMetrics) -> Option<Cell>| {
        column(name, map_of(Int4, ty), &rows, |file| {
            Cell::many(file.columns.iter().filter_map(|metrics| Some(Cell::pair(metrics.field_id, cell(metrics)?))))
        })
    };
    let mut columns = vec![
        column("content", Int4, &rows, |file| file.content as i32),
        column("file_path", Text, &rows, |file| file.location.as_str()),
        column("file_format", Text, &rows, |file| file.format.as_str()),
        column("spec_id", Int4, &rows, |file| file.partition.spec_id),
    ];
    columns.extend(Partitioning::of(table)?.column(&rows, |file| &file.partition));
    columns.extend([
        column("record_count", Int8, &rows, |file| file.rows),
        column("file_size_in_bytes", Int8, &rows, |file| file.size),
        by_field("column_sizes", Int8, &|metrics| metrics.size.map(Cell::from)),
        by_field("value_counts", Int8, &|metrics| metrics.values.map(Cell::from)),
        by_field("null_value_counts", Int8, &|metrics| metrics.nulls.map(Cell::from)),
        by_field("nan_value_counts", Int8, &|metrics| metrics.nans.map(Cell::from)),
        by_field("lower_bounds", Text, &|metrics| {
            bound_text(metrics.lower.as_ref(), &table.field(metrics.field_id)?.ty)
        }),
        by_field("upper_bounds", Text, &|metrics| {
            bound_text(metrics.upper.as_ref(), &table.field(metrics.field_id)?.ty)
        }),
        column("key_metadata", Bytea, &rows, |file| file.key_metadata.clone().map(Value::Bytes)),
        column("split_offsets", SqlType::array_of(Int8), &rows, |file| file.split_offsets.clone().map(Cell::many)),
        column("equality_ids", SqlType::array_of(Int4), &rows, |file| file.equality_ids.clone().map(Cell::many)),
        column("sort_order_id", Int4, &rows, |file| file.sort_order_id),
    ]);
    Ok(columns)
}

pub(super) async fn manifests(table: &Table) -> Result<Vec<CellColumn>> {
    let rows = table.manifest_list().await?;
    let summary = [("contains_null", Bool), ("contains_nan", Bool), ("lower_bound", Text), ("upper_bound", Text)];
    let summaries = |manifest: &ManifestFile| {
        let fields = table.partition_fields(manifest.spec_id).unwrap_or_default();
        Cell::many(manifest.partitions.iter().zip(fields).map(|(summary, (_, _, ty))| {
            let [lower, upper] = [&summary.lower, &summary.upper].map(|bound| bound_text(bound.as_ref(), &ty).into());
            Cell::Many(vec![summary.contains_null.into(), summary.contains_nan.into(), lower, upper])
        }))
    };
    Ok(vec![
        column("content", Int4, &rows, |manifest| manifest.holds_deletes),
        column("path", Text, &rows, |manifest| manifest.location.as_str()),
        column("length", Int8, &rows, |manifest| manifest.length),
        column("partition_spec_id", Int4, &rows, |manifest| manifest.spec_id),
        column("added_snapshot_id", Int8, &rows, |manifest| manifest.added_snapshot_id),
        column("added_data_files_count", Int4, &rows, |manifest| manifest.file_counts[0]),
        column("added_rows_count", Int8, &rows, |manifest| manifest.row_counts[0]),
        column("existing_data_files_count", Int4, &rows, |manifest| manifest.file_counts[1]),
        column("existing_rows_count", Int8, &rows, |manifest| manifest.row_counts[1]),
        column("deleted_data_files_count", Int4, &rows, |manifest| manifest.file_counts[2]),
        column("deleted_rows_count", Int8, &rows, |manifest| manifest.row_counts[2]),
        column("partition_summaries", SqlType::array_of(struct_of(summary)), &rows, summaries),
    ])
}

/// A figure that some file lacks is NULL.
fn column_summary(field: &Field, files: &[FileEntry]) -> Cell {
    let total = |count: fn(&ColumnMetrics) -> Option<i64>| {
        files.iter().try_fold(0_i64, |total, file| total.checked_add(count(file.metrics(field.id)?)?))
    };
    let has_values = |file: &&FileEntry| file.metrics(field.id).is_none_or(|metrics| metrics.nulls != Some(file.rows));
    let bounds = |bound: fn(&ColumnMetrics) -> &Option<Vec<u8>>| {
        let each = files
            .iter()
            .filter(has_values)
            .map(|file| Value::from_bytes(bound(file.metrics(field.id)?).as_ref()?, &field.ty));
        each.collect::<Option<Vec<_>>>().into_iter().flatten()
    };
    let min = bounds(|metrics| &metrics.lower).min();
    let max = bounds(|metrics| &metrics.upper).max();
    Cell::Many(vec![
        min.into(),
        max.into(),
        total(|metrics| metrics.nulls).into(),
        total(|metrics| metrics.nans).into(),
    ])
}

pub(super) async fn partitions(table: &Table) -> Result<Vec<CellColumn>> {
    let partitioning = Partitioning::of(table)?;
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for file in table.files().await?.into_iter().filter(|file| file.content == Content::Data) {
        groups.entry(partitioning.values(&file.partition)).or_default().push(file);
    }
    let rows: Vec<_> = groups.into_values().collect();
    // A bound of a fixed length may be cut short, and would not fit the type.
    let has_bounds = |field: &&Field| field.ty.is_primitive() && !matches!(field.ty, Type::Fixed(_));
    let summarised: Vec<_> = table.schema().fields.iter().filter(has_bounds).collect();
    let summary =
        |ty: SqlType| struct_of([("min", ty.clone()), ("max", ty), ("null_count", Int8), ("nan_count", Int8)]);
    let data = struct_of(summarised.iter().map(|field| (field.name.as_str(), summary(sql_type(&field.ty)))));
    let total =
        |files: &[FileEntry], figure: fn(&FileEntry) -> i64| files.iter().map(figure).fold(0, i64::saturating_add);

    let mut columns = Vec::from_iter(partitioning.column(&rows, |files| &files[0].partition));
    columns.extend([
        column("record_count", Int8, &rows, |files| total(files, |file| file.rows)),
        column("file_count", Int8, &rows, |files| files.len() as i64),
        column("total_size", Int8, &rows, |files| total(files, |file| file.size)),
    ]);
    let summaries = |files: &Vec<FileEntry>| Cell::many(summarised.iter().map(|field| column_summary(field, files)));
    columns.extend((!summarised.is_empty()).then(|| column("data", data, &rows, summaries)));
    Ok(columns)
}
