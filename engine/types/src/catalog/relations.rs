//! The rows of `pg_catalog` that describe tables, views and their parts.

use tarn_common::Result;
use tarn_common::access::{ADMINISTRATOR_ID, Controls};
use tarn_storage::{Name, TEMPORARY_SCHEMA};

use super::access;
use super::description::{Attribute, Description, ShownConstraint};
use super::objects::{Objects, hashed_oid};
use super::rows::{DEFAULT_COLLATION_OID, Describe, INDEX_METHOD_OID, Row, TABLE_METHOD_OID};
use crate::row;

const CLASS_OID: i64 = 1259;
const NAMESPACE_OID: i64 = 2615;
const REWRITE_OID: i64 = 2618;

struct CatalogRelation<'a> {
    objects: &'a Objects,
    oid: i64,
    name: &'a Name,
    description: &'a Description,
    controls: &'a Controls,
    column_ids: Vec<(String, i32)>,
}

/// A view is described only if its columns are wanted, because that takes binding it.
pub(super) fn rows(table: &str, objects: &Objects, describe: Describe) -> Result<Vec<Row>> {
    let each: fn(&CatalogRelation) -> Vec<Row> = match table {
        "pg_class" => |own| own.class(),
        "pg_attribute" => |own| own.attributes(),
        "pg_attrdef" => |own| own.defaults(),
        "pg_constraint" => |own| own.constraints(),
        "pg_index" | "pg_indexes" => |own| own.indexes(),
        "pg_description" => |own| own.comments(),
        "pg_policy" | "pg_policies" => {
            |own| access::policies(&own.objects.caller.rules, own.controls, (own.oid, own.name))
        }
        "pg_rewrite" => |own| own.rule().into_iter().collect(),
        "pg_depend" => |own| own.dependencies(),
        "pg_tables" => |own| own.listed('r'),
        "pg_stat_user_tables" => |own| {
            if own.objects.state.relations.contains_key(own.name) {
                [own.listed('r'), own.listed('m')].concat()
            } else {
                Vec::new()
            }
        },
        "pg_views" => |own| own.listed('v'),
        "pg_matviews" => |own| own.listed('m'),
        _ => return Ok(Vec::new()),
    };
    let comments = objects.state.schema_comments.iter().filter(|_| table == "pg_description");
    let mut rows: Vec<_> = comments
        .filter_map(|(schema, text)| {
            Some(row![objoid: objects.schema_oid(schema)?, classoid: NAMESPACE_OID, description: text])
        })
        .collect();
    for (oid, name) in &objects.oids().relations {
        let description = objects.description(name, table == "pg_attribute", describe)?;
        let unset =
            Controls::owned_by(if name.schema == TEMPORARY_SCHEMA { objects.caller.role } else { ADMINISTRATOR_ID });
        let (controls, column_ids) = objects.controls_of(name).unwrap_or((&unset, Vec::new()));
        rows.extend(each(&CatalogRelation {
            objects,
            oid: *oid,
            name,
            description: &description,
            controls,
            column_ids,
        }));
    }
    Ok(rows)
}

fn joined(numbers: impl Iterator<Item = usize>, separator: &str) -> String {
    numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(separator)
}

impl CatalogRelation<'_> {
    fn schema_oid(&self) -> i64 {
        self.objects.schema_oid(&self.name.schema).unwrap_or(0)
    }

    /// Clients look for a key's index.
    fn keys(&self) -> impl Iterator<Item = (i64, &ShownConstraint)> {
        let keys = self.description.constraints.iter().filter(|constraint| constraint.kind != 'c');
        keys.map(|key| (self.objects.constraint_oid(self.name, key), key))
    }

    fn class(&self) -> Vec<Row> {
        let (Description { constraints, is_unpopulated, rows, attributes, .. }, kind) =
            (self.description, self.objects.kind_of(self.name));
        let persistence = if self.name.schema == TEMPORARY_SCHEMA { 't' } else { 'p' };
        let shared = row![relnamespace: self.schema_oid(), relowner: self.controls.owner, relpersistence: persistence, relispopulated: !is_unpopulated, relpages: 0, reltuples: rows.map_or(-1, |rows| rows as i64)];
        let (method, identity) = if kind == 'v' { (0, 'n') } else { (TABLE_METHOD_OID, 'd') };
        let columns = self.objects.view(self.name).map_or(attributes.len(), |view| view.columns.len());
        let mut own = row![
            oid: self.oid, relname: self.name.name, relam: method, relkind: kind, relreplident: identity, relnatts: columns,
            relchecks: constraints.iter().filter(|constraint| constraint.kind == 'c').count(), relhasindex: self.keys().next().is_some(),
            relhasrules: kind != 'r', relrowsecurity: self.controls.has_row_security(),
        ];
        own.extend(access::list("relacl", &self.objects.caller.rules, self.controls, None));
        let indexes = self.keys().map(|(oid, key)| row![oid: oid, relname: key.name, relam: INDEX_METHOD_OID, relkind: 'i', relreplident: 'n', relnatts: key.columns.len()]);
        std::iter::once(own).chain(indexes).map(|row| [row, shared.clone()].concat()).collect()
    }

    fn attribute(&self, owner: i64, Attribute { name, ty, not_null, default, .. }: &Attribute, position: usize) -> Row {
        let is_own = owner == self.oid;
        let element = ty.wire_element();
        row![
            attrelid: owner, attname: name, atttypid: self.objects.type_oid(ty), attstattarget: -1, attlen: ty.size(), attnum: position,
            attndims: u8::from(element.is_some()), atttypmod: ty.modifier(), attstorage: 'p', attnotnull: *not_null && is_own,
            atthasdef: default.is_some() && is_own, attislocal: true,
            attcollation: if element.unwrap_or(ty).is_collated() { DEFAULT_COLLATION_OID } else { 0 },
        ]
    }

    fn attributes(&self) -> Vec<Row> {
        let attributes = &self.description.attributes;
        let own = attributes.iter().zip(1..).map(|(attribute, position)| {
            let id = self.column_ids.get(position - 1).map(|(_, id)| *id);
            let grants = id.map(|id| access::list("attacl", &self.objects.caller.rules, self.controls, Some(id)));
            [self.attribute(self.oid, attribute, position), grants.unwrap_or_default()].concat()
        });
        let indexed = self.keys().flat_map(|(oid, key)| {
            key.columns
                .iter()
                .zip(1..)
                .map(move |(column, position)| self.attribute(oid, &attributes[column - 1], position))
        });
        own.chain(indexed).collect()
    }

    fn defaults(&self) -> Vec<Row> {
        let defaults =
            self.description.attributes.iter().zip(1..).filter_map(|(own, at)| Some((own.default.as_ref()?, at)));
        defaults
            .map(|(sql, position)| row![oid: self.oid + position, adrelid: self.oid, adnum: position, adbin: sql])
            .collect()
    }

    fn constraints(&self) -> Vec<Row> {
        let rows = self.description.constraints.iter().filter(|constraint| !constraint.is_index).map(|constraint| {
            let own = self.objects.constraint_oid(self.name, constraint);
            let is_key = constraint.kind != 'c';
            let mut row = row![
                oid: own, conname: constraint.name, connamespace: self.schema_oid(), contype: constraint.kind, conrelid: self.oid,
                conindid: if is_key { own } else { 0 }, conkey: format!("{{{}}}", joined(constraint.columns.iter().copied(), ",")),
                conislocal: true, convalidated: true, connoinherit: is_key, confupdtype: ' ', confdeltype: ' ', confmatchtype: ' ',
            ];
            row.extend(constraint.definition.strip_prefix("CHECK ").into_iter().flat_map(|check| row![conbin: check]));
            row
        });
        rows.collect()
    }

    fn indexes(&self) -> Vec<Row> {
        let rows = self.keys().map(|(oid, key)| {
            let count = key.columns.len();
            let zeros = joined(key.columns.iter().map(|_| 0), " ");
            row![
                indexrelid: oid, indrelid: self.oid, indnatts: count, indnkeyatts: count, indisunique: key.kind != 'i', indisprimary: key.kind == 'p',
                indimmediate: true, indisvalid: true, indisready: true, indislive: true, indkey: joined(key.columns.iter().copied(), " "),
                indcollation: zeros, indclass: zeros, indoption: zeros,
                schemaname: self.name.schema, tablename: self.name.name, indexname: key.name,
                indexdef: self.objects.index_definition(oid, 0, false).unwrap_or_default(),
            ]
        });
        rows.collect()
    }

    fn comments(&self) -> Vec<Row> {
        let comments = self.description.comments.iter();
        comments
            .map(|(position, text)| row![objoid: self.oid, classoid: CLASS_OID, objsubid: position, description: text])
            .collect()
    }

    fn rule_oid(&self) -> i64 {
        hashed_oid(&format!("rule {}", self.oid))
    }

    /// PostgreSQL holds a view's query as a rule, and clients find what it depends on through that.
    fn rule(&self) -> Option<Row> {
        self.objects.view(self.name).map(|_| row![oid: self.rule_oid(), rulename: "_RETURN", ev_class: self.oid, ev_type: 1, ev_enabled: 'O', is_instead: true])
    }

    fn dependencies(&self) -> Vec<Row> {
        let Some(view) = self.objects.view(self.name) else { return Vec::new() };
        let needed = view.depends_on.iter().filter_map(|needed| Some((self.objects.oid_of(&needed.name)?, 'n')));
        needed.chain([(self.oid, 'i')]).map(|(oid, kind)| row![classid: REWRITE_OID, objid: self.rule_oid(), refclassid: CLASS_OID, refobjid: oid, deptype: kind]).collect()
    }

    /// For the lists of one kind of relation, each of which takes the columns that it has.
    fn listed(&self, kind: char) -> Vec<Row> {
        let (Name { schema, name }, owner) = (self.name, self.objects.caller.rules.name_of(self.controls.owner));
        let mut row = row![
            schemaname: schema, tablename: name, viewname: name, matviewname: name, relname: name, relid: self.oid,
            tableowner: owner, viewowner: owner, matviewowner: owner, rowsecurity: self.controls.has_row_security(), hasindexes: self.keys().next().is_some(),
            ispopulated: !self.description.is_unpopulated, n_live_tup: self.description.rows.unwrap_or(0),
        ];
        row.extend(self.objects.view(self.name).into_iter().flat_map(|view| row![definition: view.sql]));
        Vec::from_iter((self.objects.kind_of(self.name) == kind).then_some(row))
    }
}
