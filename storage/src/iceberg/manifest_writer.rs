//! Encoding newly written data files as a manifest.

use apache_avro::types::Value as Avro;
use serde_json::{Value as Json, json};

use super::PartitionKey;
use super::avro::{self, optional, optional_field, record, record_type, required_field};
use super::manifest_list::{FieldSummary, ManifestFile};
use super::partition::PartitionSpec;
use crate::schema::decimal_width;
use crate::{Error, Result, Schema, Type, Value};

const STATUS_ADDED: i32 = 1;
const CONTENT_DATA: i32 = 0;

#[derive(Clone, Debug)]
pub(crate) struct NewDataFile {
    pub location: String,
    pub partition: PartitionKey,
    pub rows: i64,
    pub size: i64,
    pub columns: Vec<ColumnMetrics>,
    pub split_offsets: Vec<i64>,
    pub sort_order_id: i32,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct ColumnMetrics {
    pub field_id: i32,
    pub size: i64,
    pub values: Option<i64>,
    pub nulls: Option<i64>,
    pub nans: Option<i64>,
    pub lower: Option<Vec<u8>>,
    pub upper: Option<Vec<u8>>,
}

/// The name, field id, key id and value type of each statistics map, and how to get its values.
type Statistic = (&'static str, i32, i32, &'static str, fn(&ColumnMetrics) -> Option<Avro>);

const STATISTICS: [Statistic; 6] = [
    ("column_sizes", 108, 117, "long", |c| Some(Avro::Long(c.size))),
    ("value_counts", 109, 119, "long", |c| c.values.map(Avro::Long)),
    ("null_value_counts", 110, 121, "long", |c| c.nulls.map(Avro::Long)),
    ("nan_value_counts", 137, 138, "long", |c| c.nans.map(Avro::Long)),
    ("lower_bounds", 125, 126, "bytes", |c| c.lower.clone().map(Avro::Bytes)),
    ("upper_bounds", 128, 129, "bytes", |c| c.upper.clone().map(Avro::Bytes)),
];

/// Gives the manifest's bytes and its entry for the list. Sequence numbers are left to be
/// inherited, so the same manifest serves every retry of a commit.
pub(super) fn encode(
    location: String,
    schema: &Schema,
    spec: &PartitionSpec,
    snapshot_id: i64,
    files: &[NewDataFile],
) -> Result<(Vec<u8>, ManifestFile)> {
    let types = spec.fields.iter().map(|field| spec.find(field.field_id, schema).map(|(_, ty)| ty));
    let types: Vec<Type> = types
        .collect::<Option<_>>()
        .ok_or_else(|| Error::Invalid("the partition spec does not fit the schema".into()))?;
    let partition_fields = spec.fields.iter().zip(&types);
    let partition_fields =
        partition_fields.map(|(f, ty)| optional_field(f.field_id, &avro_name(&f.name), avro_type(ty, f.field_id)));
    let partition_type = record_type("r102", partition_fields.collect());
    let entry_types = STATISTICS.map(|(_, _, key_id, value_type, _)| {
        let fields = vec![required_field(key_id, "key", "int"), required_field(key_id + 1, "value", value_type)];
        record_type(&format!("k{key_id}_v{}", key_id + 1), fields)
    });
    let mut file_fields = vec![
        required_field(134, "content", "int"),
        required_field(100, "file_path", "string"),
        required_field(101, "file_format", "string"),
        required_field(102, "partition", partition_type.clone()),
        required_field(103, "record_count", "long"),
        required_field(104, "file_size_in_bytes", "long"),
    ];
    file_fields.extend(STATISTICS.iter().zip(&entry_types).map(|((name, id, ..), entry)| {
        optional_field(*id, name, json!({"type": "array", "logicalType": "map", "items": entry}))
    }));
    file_fields.push(optional_field(
        132,
        "split_offsets",
        json!({"type": "array", "element-id": 133, "items": "long"}),
    ));
    file_fields.push(optional_field(140, "sort_order_id", "int"));
    let file_type = record_type("r2", file_fields);
    let entry_type = record_type(
        "manifest_entry",
        vec![
            required_field(0, "status", "int"),
            optional_field(1, "snapshot_id", "long"),
            optional_field(3, "sequence_number", "long"),
            optional_field(4, "file_sequence_number", "long"),
            required_field(2, "data_file", file_type.clone()),
        ],
    );

    let partitions = files.iter().map(|file| {
        let values = file.partition.iter().zip(&types);
        let values =
            values.map(|(value, ty)| value.as_ref().map(|value| avro_value(value, ty)).transpose().map(optional));
        Ok(record(&partition_type, values.collect::<Result<_>>()?))
    });
    let entries = files.iter().zip(partitions.collect::<Result<Vec<_>>>()?).map(|(file, partition)| {
        let mut values = vec![
            CONTENT_DATA.into(),
            file.location.as_str().into(),
            "PARQUET".into(),
            partition,
            file.rows.into(),
            file.size.into(),
        ];
        values.extend(STATISTICS.iter().zip(&entry_types).map(|((.., statistic), entry)| {
            let pairs = file.columns.iter().filter_map(|c| Some(record(entry, vec![c.field_id.into(), statistic(c)?])));
            optional(Some(Avro::Array(pairs.collect())))
        }));
        values.push(optional(Some(Avro::Array(file.split_offsets.iter().copied().map(Avro::Long).collect()))));
        values.push(optional(Some(file.sort_order_id.into())));
        let (snapshot, file) = (optional(Some(snapshot_id.into())), record(&file_type, values));
        record(&entry_type, vec![STATUS_ADDED.into(), snapshot, optional(None), optional(None), file])
    });
    let metadata = [
        ("schema", json!(schema).to_string()),
        ("schema-id", schema.schema_id.to_string()),
        ("partition-spec", json!(spec.fields).to_string()),
        ("partition-spec-id", spec.spec_id.to_string()),
        ("format-version", "2".into()),
        ("content", "data".into()),
    ];
    let bytes = avro::encode(&entry_type, &metadata, entries)?;
    let listed = ManifestFile {
        location,
        length: bytes.len() as i64,
        spec_id: spec.spec_id,
        added_snapshot_id: snapshot_id,
        file_counts: [files.len() as i64, 0, 0].map(Some),
        row_counts: [files.iter().map(|file| file.rows).sum(), 0, 0].map(Some),
        partitions: types.iter().enumerate().map(|(position, ty)| summarise(files, position, ty)).collect(),
        ..ManifestFile::default()
    };
    Ok((bytes, listed))
}

fn summarise(files: &[NewDataFile], position: usize, ty: &Type) -> FieldSummary {
    let values = || files.iter().map(|file| file.partition[position].as_ref());
    let ordinary = || values().flatten().filter(|value| !value.is_nan());
    FieldSummary {
        contains_null: values().any(|value| value.is_none()),
        contains_nan: Some(values().flatten().any(Value::is_nan)),
        lower: ordinary().min().map(|value| value.to_bytes(ty)),
        upper: ordinary().max().map(|value| value.to_bytes(ty)),
    }
}

/// Avro allows only ASCII letters, digits and `_` in a name, and no digit first.
fn avro_name(name: &str) -> String {
    let spell = |(position, c): (usize, char)| match c {
        '0'..='9' if position == 0 => format!("_{c}"),
        c if c.is_ascii_alphanumeric() || c == '_' => c.to_string(),
        c => format!("_x{:X}", c as u32),
    };
    name.chars().enumerate().map(spell).collect()
}

fn avro_type(ty: &Type, field_id: i32) -> Json {
    let name = format!("fixed_{field_id}");
    match ty {
        Type::Date => json!({"type": "int", "logicalType": "date"}),
        Type::Time => json!({"type": "long", "logicalType": "time-micros"}),
        Type::Timestamp | Type::Timestamptz => {
            json!({"type": "long", "logicalType": "timestamp-micros", "adjust-to-utc": *ty == Type::Timestamptz})
        }
        Type::Decimal { precision, scale } => json!({
            "type": "fixed", "name": name, "size": decimal_width(*precision),
            "logicalType": "decimal", "precision": precision, "scale": scale,
        }),
        Type::Uuid => json!({"type": "fixed", "name": name, "size": 16, "logicalType": "uuid"}),
        Type::Fixed(size) => json!({"type": "fixed", "name": name, "size": size}),
        Type::Binary => json!("bytes"),
        same_name => json!(same_name.to_string()),
    }
}

fn avro_value(value: &Value, ty: &Type) -> Result<Avro> {
    Ok(match (value, ty) {
        (Value::Int(v), Type::Boolean) => Avro::Boolean(*v != 0),
        (Value::Int(v), Type::Int | Type::Date) => Avro::Int(*v as i32),
        (Value::Int(v), Type::Decimal { precision, .. }) => {
            let width = decimal_width(*precision);
            if value.to_bytes(ty).len() > width {
                return Err(Error::Invalid(format!("a truncated partition value does not fit {ty}")));
            }
            Avro::Fixed(width, v.to_be_bytes()[16 - width..].into())
        }
        (Value::Int(v), _) => Avro::Long(*v as i64),
        (Value::Float(v), Type::Float) => Avro::Float(*v as f32),
        (Value::Float(v), _) => Avro::Double(*v),
        (Value::Bytes(v), Type::String) => Avro::String(String::from_utf8_lossy(v).into()),
        (Value::Bytes(v), Type::Binary) => Avro::Bytes(v.clone()),
        (Value::Bytes(v), _) => Avro::Fixed(v.len(), v.clone()),
    })
}
