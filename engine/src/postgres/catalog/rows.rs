//! The contents of the system tables.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringViewArray};
use arrow::datatypes::Schema;
use tarn_storage::{Name, Relation};

use super::definitions::{SystemTable, find_table};
use super::{ADMINISTRATOR, ADMINISTRATOR_OID, DATABASE};
use crate::Result;
use crate::postgres::{BUILTINS, Context, SqlType, input};

const ICEBERG_METHOD_OID: i64 = 2;

/// A column of a table or view.
#[derive(Clone)]
pub(crate) struct Attribute {
    pub name: String,
    pub ty: SqlType,
    pub not_null: bool,
}

/// Gives the columns of a user's table or view.
pub(crate) type Describe<'a> = &'a mut dyn FnMut(&Name) -> Result<Vec<Attribute>>;

/// Values as text, by column. One left out is false, zero or an empty flag, or else NULL.
type Row = Vec<(&'static str, String)>;

macro_rules! row {
    ($($column:ident: $value:expr),* $(,)?) => {
        vec![$((stringify!($column), $value.to_string())),*]
    };
}

impl SystemTable {
    pub(crate) fn contents(&self, context: &Context, describe: Describe) -> Result<RecordBatch> {
        let rows = rows(&self.name.name, context, describe)?;
        let columns = self.columns.iter().map(|(name, ty)| {
            let default = match ty {
                SqlType::Bool | SqlType::Oid => Some("0"),
                SqlType::Int2 | SqlType::Int4 if self.name.schema == "pg_catalog" => Some("0"),
                SqlType::Flag => Some(""),
                _ => None,
            };
            let texts = rows
                .iter()
                .map(|row| row.iter().find(|(column, _)| column == name).map(|(_, text)| text.as_str()).or(default));
            input::parse(&texts.collect::<StringViewArray>(), ty, context.zone)
        });
        let schema = Schema::new(self.columns.iter().map(|(name, ty)| ty.to_field(name)).collect::<Vec<_>>());
        Ok(RecordBatch::try_new(Arc::new(schema), columns.collect::<Result<_>>()?)?)
    }
}

fn rows(table: &str, context: &Context, describe: Describe) -> Result<Vec<Row>> {
    let (objects, owner) = (&context.objects, ADMINISTRATOR_OID);
    let (schemas, relations) = (objects.oids().schemas.iter(), objects.oids().relations.iter());
    let is_view = |name: &Name| matches!(objects.state.relations.get(name), Some(Relation::View(_)));
    Ok(match table {
        "pg_namespace" => schemas.map(|(oid, name)| row![oid: oid, nspname: name, nspowner: owner]).collect(),
        "schemata" => schemas
            .map(|(_, name)| row![catalog_name: DATABASE, schema_name: name, schema_owner: ADMINISTRATOR])
            .collect(),
        "pg_class" => {
            let class = |(oid, name): (&i64, &Name)| {
                let (kind, method, identity) =
                    if is_view(name) { ('v', 0, 'n') } else { ('r', ICEBERG_METHOD_OID, 'd') };
                row![
                    oid: oid, relname: name.name, relnamespace: objects.schema_oid(&name.schema).unwrap_or(0), relowner: owner,
                    relam: method, relpersistence: 'p', relkind: kind, relispopulated: true, relreplident: identity,
                ]
            };
            relations.map(class).collect()
        }
        "pg_tables" => {
            let tables = relations.filter(|(_, name)| !is_view(name));
            tables
                .map(|(_, name)| row![schemaname: name.schema, tablename: name.name, tableowner: ADMINISTRATOR])
                .collect()
        }
        "pg_views" => {
            let views = relations.filter_map(|(oid, name)| Some((name, objects.view_sql(*oid)?)));
            views.map(|(name, sql)| row![schemaname: name.schema, viewname: name.name, viewowner: ADMINISTRATOR, definition: sql]).collect()
        }
        "tables" => {
            let kind = |name| if is_view(name) { "VIEW" } else { "BASE TABLE" };
            relations.map(|(_, name)| row![table_catalog: DATABASE, table_schema: name.schema, table_name: name.name, table_type: kind(name)]).collect()
        }
        "pg_attribute" | "columns" => {
            let mut rows = Vec::new();
            for (oid, name) in relations {
                let system = |(name, ty): &(&str, SqlType)| Attribute {
                    name: name.to_string(),
                    ty: ty.clone(),
                    not_null: false,
                };
                let attributes = find_table(name)
                    .map_or_else(|| describe(name), |table| Ok(table.columns.iter().map(system).collect()))?;
                rows.extend(attributes.iter().zip(1..).map(|(attribute, position)| match table {
                    "columns" => standard_column(name, attribute, position),
                    _ => row![
                        attrelid: oid, attname: attribute.name, atttypid: objects.type_oid(&attribute.ty), attstattarget: -1,
                        attlen: attribute.ty.size(), attnum: position, atttypmod: attribute.ty.modifier(), attstorage: 'p',
                        attnotnull: attribute.not_null, attislocal: true,
                    ],
                }));
            }
            rows
        }
        "pg_type" => types(),
        "pg_am" => vec![row![oid: ICEBERG_METHOD_OID, amname: "iceberg", amtype: 't']],
        "pg_roles" => vec![
            row![rolname: ADMINISTRATOR, rolsuper: true, rolinherit: true, rolcanlogin: true, rolconnlimit: -1, oid: owner],
        ],
        "pg_database" => vec![row![
            oid: 5, datname: DATABASE, datdba: owner, encoding: 6, datlocprovider: 'c', datallowconn: true, datconnlimit: -1,
            datcollate: "C", datctype: "C.UTF-8",
        ]],
        "pg_settings" => context.settings.iter().map(|(name, value)| row![name: name, setting: value]).collect(),
        _ => Vec::new(),
    })
}

fn standard_column(table: &Name, attribute: &Attribute, position: i32) -> Row {
    let ty = &attribute.ty;
    let (data_type, udt_name) = match ty.wire_element() {
        Some(element) => ("ARRAY".to_owned(), format!("_{}", element.builtin().internal_name)),
        None => (ty.name(), ty.builtin().internal_name.to_owned()),
    };
    let mut row = row![
        table_catalog: DATABASE, table_schema: table.schema, table_name: table.name, column_name: attribute.name,
        ordinal_position: position, is_nullable: if attribute.not_null { "NO" } else { "YES" }, data_type: data_type, udt_name: udt_name,
    ];
    row.extend(match ty {
        SqlType::Varchar(Some(length)) | SqlType::Char(Some(length)) => row![character_maximum_length: length],
        SqlType::Numeric(n) if n.padded => row![numeric_precision: n.precision, numeric_scale: n.scale],
        SqlType::Int2 | SqlType::Int4 | SqlType::Int8 => row![numeric_precision: 8 * ty.size(), numeric_scale: 0],
        SqlType::Float4 => row![numeric_precision: f32::MANTISSA_DIGITS],
        SqlType::Float8 => row![numeric_precision: f64::MANTISSA_DIGITS],
        _ => Vec::new(),
    });
    row
}

fn types() -> Vec<Row> {
    let shared = row![typnamespace: 11, typowner: ADMINISTRATOR_OID, typtype: 'b', typisdefined: true, typdelim: ',', typtypmod: -1];
    let scalars =
        BUILTINS.iter().map(|b| row![oid: b.oid, typname: b.internal_name, typlen: b.size, typarray: b.array_oid]);
    let arrays = BUILTINS.iter().filter(|b| b.array_oid != 0);
    let arrays =
        arrays.map(|b| row![oid: b.array_oid, typname: format!("_{}", b.internal_name), typlen: -1, typelem: b.oid]);
    scalars.chain(arrays).map(|row| [row, shared.clone()].concat()).collect()
}
