//! What older writers leave out of the metadata, and files from before a table had field ids.

use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::TableMetadata;
use crate::Field;
use crate::schema::StoredAs;

const NAME_MAPPING_KEY: &str = "schema.name-mapping.default";
const FIRST_PARTITION_FIELD_ID: i64 = 1000;

#[derive(Deserialize)]
struct Mapped {
    #[serde(rename = "field-id")]
    id: Option<i32>,
    #[serde(default)]
    names: Vec<String>,
    #[serde(default)]
    fields: Vec<Mapped>,
}

/// Fills in what became required in version 2.
pub(crate) fn complete_version_1(metadata: &mut serde_json::Map<String, Json>) {
    let [schema, spec] = ["schema", "partition-spec"].map(|key| metadata.get(key).cloned().unwrap_or_default());
    let defaults = [
        ("table-uuid", json!("")),
        ("current-schema-id", json!(schema["schema-id"].as_i64().unwrap_or(0))),
        ("schemas", json!([schema])),
        ("default-spec-id", json!(0)),
        ("partition-specs", json!([{"spec-id": 0, "fields": spec}])),
        ("last-partition-id", json!(FIRST_PARTITION_FIELD_ID - 1)),
        ("default-sort-order-id", json!(0)),
        ("sort-orders", json!([])),
    ];
    defaults.into_iter().for_each(|(key, value)| _ = metadata.entry(key).or_insert(value));
    for spec in metadata.get_mut("partition-specs").and_then(Json::as_array_mut).into_iter().flatten() {
        let fields = spec.get_mut("fields").and_then(Json::as_array_mut).into_iter().flatten();
        for (field, id) in fields.filter_map(Json::as_object_mut).zip(FIRST_PARTITION_FIELD_ID..) {
            field.entry("field-id").or_insert(id.into());
        }
    }
}

fn map_names(fields: &mut [Field], mapping: &[Mapped]) {
    for field in fields {
        if let Some(mapped) = mapping.iter().find(|mapped| mapped.id == Some(field.id)) {
            *field =
                field.clone().stored_as(StoredAs { id: mapped.id, names: mapped.names.clone(), ignores_case: false });
            map_names(field.ty.children_mut(), &mapped.fields);
        }
    }
}

impl TableMetadata {
    /// If the mapping cannot be read, the files that need it are refused.
    pub(crate) fn apply_name_mapping(&mut self) {
        let mapping = self.properties.get(NAME_MAPPING_KEY).and_then(|text| serde_json::from_str::<Vec<_>>(text).ok());
        self.schemas
            .iter_mut()
            .for_each(|schema| map_names(&mut schema.fields, mapping.as_deref().unwrap_or_default()));
    }
}
