//! Types and schemas with field ids, in Iceberg's model, and their Arrow forms.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field as ArrowField, Fields, TimeUnit};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Json", into = "Json")]
pub enum Type {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Decimal { precision: u8, scale: i8 },
    Date,
    Time,
    Timestamp,
    Timestamptz,
    String,
    Uuid,
    Fixed(i32),
    Binary,
    Struct(Vec<Field>),
    List(Box<Field>),
    Map(Box<[Field; 2]>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub id: i32,
    pub name: String,
    pub required: bool,
    #[serde(rename = "type")]
    pub ty: Type,
    /// Keys that we do not interpret, kept for the next rewrite.
    #[serde(flatten)]
    other: Map<String, Json>,
    /// If files do not simply know it by `id`.
    #[serde(skip)]
    pub(crate) stored_as: Option<Arc<StoredAs>>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredAs {
    /// It decides, for a stored field that has an id.
    pub id: Option<i32>,
    pub names: Vec<String>,
    /// Whether a name in another case will do, if no stored field has the very name.
    pub ignores_case: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Schema {
    #[serde(default)]
    pub schema_id: i32,
    pub fields: Vec<Field>,
    #[serde(flatten)]
    other: Map<String, Json>,
}

impl Field {
    pub(crate) fn stored_as(self, stored_as: StoredAs) -> Self {
        Self { stored_as: Some(stored_as.into()), ..self }
    }

    /// Whether it can be found in a file that has no field ids.
    pub fn has_stored_name(&self) -> bool {
        self.stored_as.as_ref().is_some_and(|own| !own.names.is_empty())
    }

    /// Which of a file's columns, or of the fields of a struct in it, holds it.
    pub fn position_among(&self, stored: &Fields) -> Option<usize> {
        let (id, names) = self.stored_as.as_ref().map_or((Some(self.id), &[][..]), |own| (own.id, &own.names));
        let find = |is_same: fn(&str, &str) -> bool| {
            stored.iter().position(|field| match id.and_then(|_| stored_id(field)) {
                None => names.iter().any(|name| is_same(name, field.name())),
                stored_id => stored_id == id,
            })
        };
        let ignores_case = self.stored_as.as_ref().is_some_and(|own| own.ignores_case);
        // Most files have their columns in the order of their ids, and a wide one is asked for each.
        let by_id = id.and_then(|_| stored.binary_search_by_key(&id, |field| stored_id(field)).ok());
        by_id
            .or_else(|| find(str::eq))
            .or_else(|| ignores_case.then(|| find(|a, b| a.to_lowercase() == b.to_lowercase()))?)
    }

    pub fn doc(&self) -> Option<&str> {
        self.other.get("doc")?.as_str()
    }

    pub fn set_doc(&mut self, doc: Option<&str>) {
        match doc {
            Some(doc) => self.other.insert("doc".into(), doc.into()),
            None => self.other.remove("doc"),
        };
    }
}

pub fn stored_id(field: &ArrowField) -> Option<i32> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()
}

/// How the error for one begins.
pub(crate) const UNKNOWN_TYPE: &str = "unknown type";
const IDENTIFIER_KEY: &str = "identifier-field-ids";

#[derive(Clone, Copy)]
pub enum DefaultKind {
    /// For rows that were written before the field was added.
    Initial,
    /// For writes that leave the field out.
    Write,
}

impl DefaultKind {
    fn key(self) -> &'static str {
        match self {
            Self::Initial => "initial-default",
            Self::Write => "write-default",
        }
    }
}

const SIMPLE_TYPES: [(&str, Type); 12] = [
    ("boolean", Type::Boolean),
    ("int", Type::Int),
    ("long", Type::Long),
    ("float", Type::Float),
    ("double", Type::Double),
    ("date", Type::Date),
    ("time", Type::Time),
    ("timestamp", Type::Timestamp),
    ("timestamptz", Type::Timestamptz),
    ("string", Type::String),
    ("uuid", Type::Uuid),
    ("binary", Type::Binary),
];

impl Type {
    pub fn list(element: Type) -> Self {
        Self::List(Box::new(Field::new("element", element, false)))
    }

    pub fn map(key: Type, value: Type) -> Self {
        Self::Map(Box::new([Field::new("key", key, true), Field::new("value", value, false)]))
    }

    pub fn children(&self) -> &[Field] {
        match self {
            Self::Struct(fields) => fields,
            Self::List(element) => std::slice::from_ref(element),
            Self::Map(entry) => entry.as_slice(),
            _ => &[],
        }
    }

    pub fn children_mut(&mut self) -> &mut [Field] {
        match self {
            Self::Struct(fields) => fields,
            Self::List(element) => std::slice::from_mut(element),
            Self::Map(entry) => entry.as_mut_slice(),
            _ => &mut [],
        }
    }

    pub fn is_primitive(&self) -> bool {
        !matches!(self, Self::Struct(_) | Self::List(_) | Self::Map(_))
    }

    pub fn is_floating(&self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }

    /// The Arrow type that the writer encodes. Its fields carry their ids.
    pub fn to_arrow(&self) -> DataType {
        let arrow_fields = |fields: &[Field]| fields.iter().map(Field::to_arrow).collect::<Fields>();
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Int => DataType::Int32,
            Self::Long => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal { precision, scale } => DataType::Decimal128(*precision, *scale),
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::Timestamptz => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
            Self::String => DataType::Utf8,
            Self::Uuid => DataType::FixedSizeBinary(16),
            Self::Fixed(length) => DataType::FixedSizeBinary(*length),
            Self::Binary => DataType::Binary,
            Self::Struct(fields) => DataType::Struct(arrow_fields(fields)),
            Self::List(element) => DataType::List(Arc::new(element.to_arrow())),
            Self::Map(entry) => {
                let entries = ArrowField::new_struct("key_value", arrow_fields(&entry[..]), false);
                DataType::Map(Arc::new(entries), false)
            }
        }
    }

    pub(crate) fn parse_primitive(name: &str) -> Option<Self> {
        if let Some(arguments) = name.strip_prefix("decimal(") {
            let (precision, scale) = arguments.strip_suffix(')')?.split_once(',')?;
            let (precision, scale) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
            let valid = (1..=38).contains(&precision) && (0..=precision as i8).contains(&scale);
            return valid.then_some(Self::Decimal { precision, scale });
        }
        if let Some(length) = name.strip_prefix("fixed[") {
            let length = length.strip_suffix(']')?.trim().parse().ok()?;
            return (length > 0).then_some(Self::Fixed(length));
        }
        SIMPLE_TYPES.into_iter().find(|(known, _)| *known == name).map(|(_, ty)| ty)
    }
}

/// The fewest bytes that hold every decimal of this precision in two's complement.
pub(crate) fn decimal_width(precision: u8) -> usize {
    let largest = 10_u128.pow(precision.into()) - 1;
    (129 - largest.leading_zeros() as usize).div_ceil(8)
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(f, "decimal({precision}, {scale})"),
            Self::Fixed(length) => write!(f, "fixed[{length}]"),
            Self::Struct(_) => f.write_str("struct"),
            Self::List(_) => f.write_str("list"),
            Self::Map(_) => f.write_str("map"),
            simple => {
                let entry = SIMPLE_TYPES.into_iter().find(|(_, ty)| ty == simple);
                f.write_str(entry.map_or("", |(name, _)| name))
            }
        }
    }
}

impl From<Type> for Json {
    fn from(ty: Type) -> Self {
        match ty {
            Type::Struct(fields) => json!({"type": "struct", "fields": fields}),
            Type::List(element) => json!({
                "type": "list",
                "element-id": element.id, "element": element.ty, "element-required": element.required,
            }),
            Type::Map(entry) => {
                let [key, value] = *entry;
                json!({
                    "type": "map", "key-id": key.id, "key": key.ty,
                    "value-id": value.id, "value": value.ty, "value-required": value.required,
                })
            }
            primitive => Json::String(primitive.to_string()),
        }
    }
}

impl TryFrom<Json> for Type {
    type Error = String;

    fn try_from(json: Json) -> Result<Self, String> {
        let unknown = || format!("{UNKNOWN_TYPE} {json}");
        let child = |name: &str| {
            let id = json[format!("{name}-id")].as_i64().and_then(|id| i32::try_from(id).ok());
            let required = name == "key" || json[format!("{name}-required")] == true;
            let field = Field::new(name, json[name].clone().try_into()?, required);
            Ok::<_, String>(Field { id: id.ok_or_else(unknown)?, ..field })
        };
        if let Json::String(name) = &json {
            return Self::parse_primitive(name).ok_or_else(unknown);
        }
        match json["type"].as_str() {
            Some("struct") => Vec::deserialize(&json["fields"]).map(Self::Struct).map_err(|e| e.to_string()),
            Some("list") => Ok(Self::List(Box::new(child("element")?))),
            Some("map") => Ok(Self::Map(Box::new([child("key")?, child("value")?]))),
            _ => Err(unknown()),
        }
    }
}

impl Field {
    /// The ids that Iceberg reserves for a row's position in its file, and for its lineage.
    pub const POSITION_ID: i32 = 2_147_483_645;
    pub const ROW_ID: i32 = 2_147_483_540;
    pub const LAST_UPDATED_ID: i32 = 2_147_483_539;

    pub fn lineage() -> [Self; 2] {
        let columns = [("_row_id", Self::ROW_ID), ("_last_updated_sequence_number", Self::LAST_UPDATED_ID)];
        columns.map(|(name, id)| Self::new(name, Type::Long, false).with_id(id))
    }

    pub fn with_id(self, id: i32) -> Self {
        Self { id, ..self }
    }

    /// A field without an id; [`Schema::new`] gives it one.
    pub fn new(name: impl Into<String>, ty: Type, required: bool) -> Self {
        Self { id: 0, name: name.into(), required, ty, other: Map::new(), stored_as: None }
    }

    pub fn default_value(&self, kind: DefaultKind) -> Option<&Json> {
        self.other.get(kind.key()).filter(|value| !value.is_null())
    }

    pub fn set_default_value(&mut self, kind: DefaultKind, value: Option<Json>) {
        self.other.remove(kind.key());
        self.other.extend(value.map(|value| (kind.key().to_owned(), value)));
    }

    /// Its id, and those of all that is nested in it.
    pub fn ids(&self) -> Vec<i32> {
        std::iter::once(self.id).chain(self.ty.children().iter().flat_map(Self::ids)).collect()
    }

    pub fn to_arrow(&self) -> ArrowField {
        let id = (PARQUET_FIELD_ID_META_KEY.to_owned(), self.id.to_string());
        ArrowField::new(&self.name, self.ty.to_arrow(), !self.required).with_metadata(HashMap::from([id]))
    }
}

/// Numbers the fields after `last`: these first, then what is nested in each.
pub(crate) fn number(fields: &mut [Field], last: &mut i32) {
    for field in fields.iter_mut() {
        *last += 1;
        field.id = *last;
    }
    fields.iter_mut().for_each(|field| number(field.ty.children_mut(), last));
}

impl Schema {
    /// Numbers the fields from 1.
    pub fn new(mut fields: Vec<Field>) -> Self {
        number(&mut fields, &mut 0);
        Self::numbered(fields)
    }

    /// Of fields that have their ids.
    pub(crate) fn numbered(fields: Vec<Field>) -> Self {
        let other = Map::from_iter([("type".to_owned(), json!("struct"))]);
        Self { schema_id: 0, fields, other }
    }

    pub fn to_arrow(&self) -> arrow::datatypes::Schema {
        arrow::datatypes::Schema::new(self.fields.iter().map(Field::to_arrow).collect::<Fields>())
    }

    pub fn ids(&self) -> Vec<i32> {
        self.fields.iter().flat_map(Field::ids).collect()
    }

    pub(crate) fn highest_id(&self) -> i32 {
        self.ids().into_iter().max().unwrap_or(0)
    }

    /// The fields that identify a row, which Iceberg declares but does not enforce.
    pub fn identifier_ids(&self) -> Vec<i32> {
        self.other.get(IDENTIFIER_KEY).and_then(|ids| Vec::deserialize(ids).ok()).unwrap_or_default()
    }

    pub fn set_identifier_ids(&mut self, ids: &[i32]) {
        self.other.remove(IDENTIFIER_KEY);
        self.other.extend((!ids.is_empty()).then(|| (IDENTIFIER_KEY.to_owned(), json!(ids))));
    }

    pub(crate) fn column_holding(&self, id: i32) -> Option<Field> {
        let path = self.locate(id)?.0;
        let mut column = self.fields[path[0]].clone();
        let mut ty = &mut column.ty;
        for position in &path[1..] {
            let Type::Struct(fields) = ty else { return None };
            *fields = vec![fields.swap_remove(*position)];
            ty = &mut fields[0].ty;
        }
        Some(column)
    }

    /// Finds a field that holds one value a row, with its position at each level of struct.
    pub fn locate(&self, id: i32) -> Option<(Vec<usize>, &Field)> {
        fn search(fields: &[Field], id: i32) -> Option<(Vec<usize>, &Field)> {
            fields.iter().enumerate().find_map(|(position, field)| {
                let (mut path, found) = match &field.ty {
                    _ if field.id == id => (Vec::new(), field),
                    Type::Struct(children) => search(children, id)?,
                    _ => return None,
                };
                path.insert(0, position);
                Some((path, found))
            })
        }
        search(&self.fields, id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_keeps_nested_ids_and_unknown_keys() {
        let json = json!({"type": "struct", "schema-id": 3, "identifier-field-ids": [1], "fields": [
            {"id": 1, "name": "a", "required": true, "type": "decimal(9, 2)", "doc": "kept"},
            {"id": 2, "name": "b", "required": false, "type": {
                "type": "map", "key-id": 3, "key": "fixed[4]", "value-id": 4, "value-required": false,
                "value": {"type": "list", "element-id": 5, "element": "uuid", "element-required": true}}},
        ]});
        let schema = Schema::deserialize(&json).unwrap();
        assert_eq!(schema.highest_id(), 5);
        assert_eq!(serde_json::to_value(&schema).unwrap(), json);
    }

    #[test]
    fn decimal_widths_leave_room_for_the_sign() {
        assert_eq!([1, 2, 3, 7, 9, 10, 18, 19, 38].map(decimal_width), [1, 1, 2, 4, 4, 5, 8, 9, 16]);
    }
}
