//! Names and OIDs in one pinned catalog, as one connection's `search_path` sees them.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use datafusion::common::ScalarValue;
use parking_lot::Mutex;
use tarn_common::access::{Caller, Controls};
use tarn_common::error::fail;
use tarn_common::{Result, words};
use tarn_storage::{CatalogState, Name, Relation, TEMPORARY_SCHEMA, View};

use super::definitions::{SYSTEM_TABLES, find_table};
use super::description::{Description, ShownConstraint};
use super::rows::Describe;
use super::{FUNCTIONS, SYSTEM_SCHEMAS};
use crate::function::Identity;
use crate::kernel::call_by_row;
use crate::{Context, ObjectKind, SqlType, Typed, integer_of, quote_name};

const FIXED_SCHEMA_OIDS: [(&str, i64); 3] = [("pg_catalog", 11), ("public", 2200), ("information_schema", 13000)];
/// PostgreSQL's own objects are below this.
const FIRST_USER_OID: i64 = 16_384;

type TypeParser = fn(&str) -> Result<SqlType>;

pub struct Objects {
    pub state: Arc<CatalogState>,
    pub caller: Caller,
    /// The schemas of `search_path` that exist.
    search_path: Vec<String>,
    parse_type: TypeParser,
    oids: OnceLock<Oids>,
    /// Structs and maps, which get an OID when `pg_attribute` or `pg_type` first shows them.
    nested_types: Mutex<BTreeMap<i64, SqlType>>,
    /// Each constraint with its table, once that is described.
    constraints: Mutex<BTreeMap<i64, (Name, ShownConstraint)>>,
    descriptions: Mutex<BTreeMap<Name, Arc<Description>>>,
}

pub(super) struct Oids {
    pub schemas: BTreeMap<i64, String>,
    pub relations: BTreeMap<i64, Name>,
}

/// A hash, so that an object's OID is the same in every process.
pub(super) fn hashed_oid(key: &str) -> i64 {
    let hash = key.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    FIRST_USER_OID + i64::from(hash >> 2)
}

fn allot<T: PartialEq>(oids: &mut BTreeMap<i64, T>, mut oid: i64, value: T) -> i64 {
    while oids.get(&oid).is_some_and(|taken| *taken != value) {
        oid += 1;
    }
    oids.insert(oid, value);
    oid
}

impl Objects {
    pub fn new(state: Arc<CatalogState>, caller: Caller, search_path: &[String], parse_type: TypeParser) -> Self {
        let named = search_path.iter().map(|schema| if schema == "$user" { caller.name() } else { schema });
        let search_path = named
            .filter(|schema| state.schemas.contains(*schema) || SYSTEM_SCHEMAS.contains(schema))
            .map(str::to_owned)
            .collect();
        Self {
            state,
            caller,
            search_path,
            parse_type,
            oids: OnceLock::new(),
            nested_types: Mutex::default(),
            constraints: Mutex::default(),
            descriptions: Mutex::default(),
        }
    }

    pub fn with_state(&self, state: Arc<CatalogState>) -> Self {
        Self::new(state, self.caller.clone(), &self.search_path, self.parse_type)
    }

    pub fn with_caller(&self, caller: Caller) -> Self {
        Self::new(self.state.clone(), caller, &self.search_path, self.parse_type)
    }

    /// With each column's name and id. `None` for a system or temporary table, or one that has not been described.
    pub fn controls_of(&self, name: &Name) -> Option<(&Controls, Vec<(String, i32)>)> {
        let (identity, columns) = match self.state.relations.get(name).filter(|_| name.schema != TEMPORARY_SCHEMA)? {
            Relation::View(view) => (view.id.clone(), view.columns.iter().cloned().zip(0..).collect()),
            Relation::Table { .. } => {
                self.descriptions.lock().get(name).map(|own| (own.uuid.clone(), own.column_ids.clone()))?
            }
        };
        Some((self.caller.rules.relation(&identity), columns))
    }

    pub fn schema_of(&self, oid: i64) -> Option<&String> {
        self.oids().schemas.get(&oid)
    }

    /// Where an object with no schema in its name is created.
    pub fn current_schema(&self) -> Option<&str> {
        self.search_path.first().map(String::as_str)
    }

    pub fn searches(&self, schema: &str) -> bool {
        schema == TEMPORARY_SCHEMA || self.search_path.iter().any(|searched| searched == schema)
    }

    /// In order, and perhaps with those that are searched without being named.
    pub fn searched(&self, with_implicit: bool) -> Vec<&str> {
        let implicit =
            [TEMPORARY_SCHEMA, "pg_catalog"].into_iter().filter(|own| with_implicit && self.schema_oid(own).is_some());
        implicit
            .filter(|own| !self.search_path.iter().any(|named| named == own))
            .chain(self.search_path.iter().map(String::as_str))
            .collect()
    }

    pub fn has_schema(&self, schema: &str) -> bool {
        self.state.schemas.contains(schema) || SYSTEM_SCHEMAS.contains(&schema)
    }

    /// The table or view that a name stands for, if it exists.
    pub fn resolve(&self, schema: Option<&str>, name: &str) -> Option<Name> {
        let searched = [TEMPORARY_SCHEMA, "pg_catalog"]
            .into_iter()
            .chain(self.search_path.iter().map(String::as_str))
            .filter(|_| schema.is_none());
        let mut candidates = schema.into_iter().chain(searched).map(|schema| Name::new(schema, name));
        candidates.find(|name| self.state.relations.contains_key(name) || find_table(name).is_some())
    }

    pub fn is_visible(&self, name: &Name) -> bool {
        self.resolve(None, &name.name).map_or_else(|| self.searches(&name.schema), |found| found == *name)
    }

    pub(super) fn oids(&self) -> &Oids {
        self.oids.get_or_init(|| {
            let fixed = FIXED_SCHEMA_OIDS.iter().filter(|(schema, _)| self.has_schema(schema));
            let mut schemas: BTreeMap<_, _> = fixed.map(|(schema, oid)| (*oid, schema.to_string())).collect();
            for schema in
                self.state.schemas.iter().filter(|schema| FIXED_SCHEMA_OIDS.iter().all(|(fixed, _)| fixed != schema))
            {
                allot(&mut schemas, hashed_oid(schema), schema.clone());
            }
            if self.state.relations.keys().any(|name| name.schema == TEMPORARY_SCHEMA) {
                allot(&mut schemas, hashed_oid(TEMPORARY_SCHEMA), TEMPORARY_SCHEMA.into());
            }
            let mut relations = SYSTEM_TABLES.iter().map(|table| (table.oid, table.name.clone())).collect();
            for name in self.state.relations.keys() {
                allot(&mut relations, self.usual_oid(name), name.clone());
            }
            Oids { schemas, relations }
        })
    }

    pub fn schema_oid(&self, schema: &str) -> Option<i64> {
        self.oids().schemas.iter().find(|(_, name)| *name == schema).map(|(oid, _)| *oid)
    }

    pub fn relation_of(&self, oid: i64) -> Option<&Name> {
        self.oids().relations.get(&oid)
    }

    /// Its OID, unless another relation's hash is the same. It stays through a rename.
    pub fn usual_oid(&self, name: &Name) -> i64 {
        let identity = self.state.relations.get(name).and_then(Relation::identity);
        identity.map_or_else(|| hashed_oid(&format!("{}\0{}", name.schema, name.name)), hashed_oid)
    }

    pub(super) fn oid_of(&self, name: &Name) -> Option<i64> {
        self.oids().relations.iter().find(|(_, known)| *known == name).map(|(oid, _)| *oid)
    }

    pub fn view(&self, name: &Name) -> Option<&View> {
        self.state.relations.get(name)?.definition()
    }

    /// As `relkind` has it.
    pub(super) fn kind_of(&self, name: &Name) -> char {
        match self.state.relations.get(name) {
            Some(Relation::View(_)) => 'v',
            Some(Relation::Table { rollup: Some(_), .. }) => 'm',
            _ => 'r',
        }
    }

    /// A view's has its columns only if they are wanted.
    pub fn description(&self, name: &Name, wants_columns: bool, describe: Describe) -> Result<Arc<Description>> {
        if let Some(system) = find_table(name) {
            let columns = system.columns.iter().filter(|_| wants_columns);
            return Ok(Arc::new(Description::of_columns(columns.map(|(name, ty)| (name.to_string(), ty.clone())))));
        }
        if let Some(Relation::View(view)) = self.state.relations.get(name) {
            return if wants_columns {
                describe(name)
            } else {
                Ok(Arc::new(Description { comments: view.comments.clone(), ..Description::default() }))
            };
        }
        if let Some(known) = self.descriptions.lock().get(name) {
            return Ok(known.clone());
        }
        let description = describe(name)?;
        description.constraints.iter().for_each(|constraint| _ = self.constraint_oid(name, constraint));
        self.descriptions.lock().insert(name.clone(), description.clone());
        Ok(description)
    }

    /// Of a schema, a relation or, from position 1, a column.
    pub fn comment(&self, oid: i64, position: usize) -> Option<String> {
        let Some(name) = self.relation_of(oid) else {
            return self.state.schema_comments.get(self.oids().schemas.get(&oid)?).cloned();
        };
        match self.state.relations.get(name)? {
            Relation::View(view) => view.comments.get(&position).cloned(),
            Relation::Table { .. } => self.descriptions.lock().get(name)?.comments.get(&position).cloned(),
        }
    }

    /// Of one table's present files, or of all tables'.
    pub fn bytes(&self, oid: Option<i64>) -> i64 {
        let is_counted = |name| oid.is_none_or(|oid| self.relation_of(oid) == Some(name));
        self.descriptions.lock().iter().filter(|(name, _)| is_counted(name)).map(|(_, own)| own.bytes as i64).sum()
    }

    /// A relation's or an index's name.
    fn class_name(&self, oid: i64) -> Option<Name> {
        let index = || self.constraints.lock().get(&oid).map(|(table, index)| Name::new(&table.schema, &index.name));
        self.relation_of(oid).cloned().or_else(index)
    }

    pub fn is_visible_oid(&self, oid: i64) -> Option<bool> {
        self.class_name(oid).map(|name| self.is_visible(&name))
    }

    fn shortest_name(&self, name: &Name) -> String {
        if self.is_visible(name) {
            quote_name(&name.name)
        } else {
            format!("{}.{}", quote_name(&name.schema), quote_name(&name.name))
        }
    }

    pub(super) fn type_oid(&self, ty: &SqlType) -> i64 {
        let is_builtin = SqlType::from_oid(ty.oid())
            .is_some_and(|builtin| builtin.with_modifier(ty.modifier()).to_string() == ty.to_string());
        if is_builtin {
            ty.oid().into()
        } else {
            allot(&mut self.nested_types.lock(), hashed_oid(&ty.to_string()), ty.clone())
        }
    }

    /// A key's index has the same OID.
    pub(super) fn constraint_oid(&self, table: &Name, constraint: &ShownConstraint) -> i64 {
        let oid = hashed_oid(&format!("{}\0{}", self.usual_oid(table), constraint.name));
        allot(&mut self.constraints.lock(), oid, (table.clone(), constraint.clone()))
    }

    pub fn constraint_definition(&self, oid: i64) -> Option<String> {
        self.constraints.lock().get(&oid).map(|(_, constraint)| constraint.definition.clone())
    }

    /// A key has no index, but clients read its columns from this text. From 1, `column` asks for just one.
    pub fn index_definition(&self, oid: i64, column: i64, is_pretty: bool) -> Option<String> {
        let (table, key) = self.constraints.lock().get(&oid).filter(|(_, key)| key.kind != 'c')?.clone();
        if column != 0 {
            return Some(key.column_names.get((column - 1) as usize).cloned().unwrap_or_default());
        }
        let table = if is_pretty {
            self.shortest_name(&table)
        } else {
            format!("{}.{}", quote_name(&table.schema), quote_name(&table.name))
        };
        let unique = if key.kind == 'i' { "" } else { "UNIQUE " };
        Some(format!(
            "CREATE {unique}INDEX {} ON {table} USING btree ({})",
            quote_name(&key.name),
            key.column_names.join(", ")
        ))
    }

    pub fn type_of(&self, oid: i64) -> Option<SqlType> {
        SqlType::from_oid(oid as u32).or_else(|| self.nested_types.lock().get(&oid).cloned())
    }

    /// The OID of an object, from its name as SQL would write it or from the number itself.
    pub fn find(&self, kind: ObjectKind, text: &str) -> Result<i64> {
        if let Ok(oid) = text.parse::<u32>() {
            return Ok(oid.into());
        }
        let parts = words::split_names(text, '.').unwrap_or_default();
        let relation = |schema, name| self.resolve(schema, name).and_then(|name| self.oid_of(&name));
        let found = match (kind, parts.as_slice()) {
            (ObjectKind::Class, [name]) => relation(None, name),
            (ObjectKind::Class, [.., schema, name]) => {
                relation(Some(if schema == "pg_temp" { TEMPORARY_SCHEMA } else { schema }), name)
            }
            (ObjectKind::Namespace, [schema]) => self.schema_oid(schema),
            (ObjectKind::Type, _) => (self.parse_type)(text).ok().map(|ty| self.type_oid(&ty)),
            (ObjectKind::Function, [.., name]) => {
                FUNCTIONS.iter().find(|(_, function)| function.name == *name).map(|(oid, _)| *oid)
            }
            (ObjectKind::Role, [name]) => self.caller.rules.find(name).map(|role| role.id),
            _ => None,
        };
        match (found, kind) {
            (Some(oid), _) => Ok(oid),
            (None, ObjectKind::Class) => fail!(UNKNOWN_TABLE, "relation \"{text}\" does not exist"),
            (None, ObjectKind::Namespace) => fail!(UNKNOWN_SCHEMA, "schema \"{text}\" does not exist"),
            (None, ObjectKind::Type) => fail!(UNKNOWN_OBJECT, "type \"{text}\" does not exist"),
            (None, ObjectKind::Function) => fail!(UNKNOWN_FUNCTION, "function \"{text}\" does not exist"),
            (None, ObjectKind::Role) => fail!(UNKNOWN_OBJECT, "role \"{text}\" does not exist"),
        }
    }

    fn name(&self, kind: ObjectKind, oid: i64) -> String {
        let name = match kind {
            ObjectKind::Class => self.class_name(oid).map(|name| self.shortest_name(&name)),
            ObjectKind::Function => FUNCTIONS.get(&oid).map(|function| function.name.clone()),
            ObjectKind::Role => self.caller.rules.roles.get(&oid).map(|role| quote_name(&role.name)),
            ObjectKind::Namespace => self.oids().schemas.get(&oid).map(|schema| quote_name(schema)),
            ObjectKind::Type => self.type_of(oid).map(|ty| ty.to_string()),
        };
        name.unwrap_or_else(|| if oid == 0 { "-".into() } else { oid.to_string() })
    }
}

pub fn name_of(context: &Context, kind: ObjectKind, oid: Typed) -> Typed {
    context.note_unrepeatable();
    context.note_may_differ("it asks about the catalog");
    let objects = context.objects.clone();
    call_by_row(Identity::variant_of("name_of", SqlType::Object(kind)), SqlType::Text, [oid], move |values| {
        Ok(ScalarValue::Utf8View(integer_of(&values[0]).map(|oid| objects.name(kind, oid as i64))))
    })
}

pub fn oid_of(context: &Context, kind: ObjectKind, name: Typed) -> Result<Typed> {
    context.note_unrepeatable();
    context.note_may_differ("it asks about the catalog");
    let objects = context.objects.clone();
    name.literal_text().map(|text| objects.find(kind, text)).transpose()?;
    Ok(call_by_row(
        Identity::variant_of("oid_of", SqlType::Object(kind)),
        SqlType::Object(kind),
        [name],
        move |values| Ok(objects.find(kind, values[0].try_as_str().flatten().unwrap_or_default())?.into()),
    ))
}
