//! `system.dependencies`: the views, rollups, policies and recent queries that use each table and column.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use tarn_binder::Environment;
use tarn_common::Result;
use tarn_sources::history::cells::{Cell, Contents, column, to_batch};
use tarn_storage::{Name, Relation};
use tarn_types::SqlType::{Int8, Text};
use tarn_types::rules;

use super::Record;

const RECENT: Duration = Duration::from_secs(7 * 86_400);

/// Gives each statement of that age which the caller may see.
type Queries<'a> = &'a dyn Fn(Duration, &mut dyn FnMut(Record) -> Result<()>) -> Result<()>;

/// A table or view that the caller has a privilege on.
struct VisibleRelation {
    name: Name,
    /// By each id that they go by.
    columns: BTreeMap<i32, String>,
}

#[derive(Clone)]
struct Dependent {
    kind: &'static str,
    name: String,
    /// `None` for a mask that is not the caller's, whose text may hold a salt.
    sql: Option<String>,
    runs: Option<i64>,
}

#[derive(Default)]
struct Uses {
    /// By identity.
    subjects: HashMap<String, VisibleRelation>,
    /// By table, column, kind, and what tells two dependents of a kind apart.
    rows: BTreeMap<(Name, Option<String>, &'static str, String), Dependent>,
}

impl Uses {
    fn add(&mut self, identity: &str, ids: impl IntoIterator<Item = i32>, key: &str, dependent: &Dependent) {
        let Some(subject) = self.subjects.get(identity) else { return };
        for column in ids.into_iter().filter_map(|id| subject.columns.get(&id)).cloned().map(Some).chain([None]) {
            let row = self.rows.entry((subject.name.clone(), column, dependent.kind, key.to_owned()));
            row.and_modify(|own| *own = Dependent { runs: own.runs.map(|runs| runs + 1), ..dependent.clone() })
                .or_insert_with(|| dependent.clone());
        }
    }
}

pub(super) fn contents(environment: &Environment, queries: Queries) -> Result<Contents> {
    let caller = environment.context.caller();
    let state = &environment.context.objects.state;
    let (mut uses, mut identities) = (Uses::default(), HashMap::new());
    for (name, relation) in &state.relations {
        let (identity, columns) = match (relation, environment.load_table(name)) {
            (Relation::View(view), _) => (view.id.clone(), (0..).zip(view.columns.iter().cloned()).collect()),
            (_, Ok(table)) => {
                let ids = |field| [rules::first_id(&table, field), field.id].map(|id| (id, field.name.clone()));
                (table.uuid().to_owned(), table.schema().fields.iter().flat_map(ids).collect())
            }
            (_, Err(_)) => continue,
        };
        if environment.controls(name, &identity).is_none_or(|controls| caller.has_any_privilege(controls)) {
            uses.subjects.insert(identity.clone(), VisibleRelation { name: name.clone(), columns });
        }
        identities.insert(name, identity);
    }
    let identity_of = |name: &Name| identities.get(name).map_or("none", String::as_str);
    for (name, relation) in &state.relations {
        if let Some(view) = relation.definition() {
            let kind = if view.materialized.is_some() { "rollup" } else { "view" };
            let own = Dependent { kind, name: name.to_string(), sql: Some(view.sql.clone()), runs: None };
            view.depends_on
                .iter()
                .for_each(|needed| uses.add(identity_of(&needed.name), needed.used.clone(), &own.name, &own));
        }
        let controls = caller.rules.relation(identity_of(name));
        let tagged = controls.tags.iter().flat_map(|(column, tag)| {
            let masks = caller.rules.tag_masks.get(tag).into_iter().flatten();
            masks.map(move |(mask, own)| ("mask", mask, &own.value, Vec::from_iter(*column), caller.is_superuser()))
        });
        let own = controls.clauses().map(|(kind, own, clause)| {
            let masked = controls.masks.get(own).filter(|_| kind == "mask").map(|mask| mask.column);
            let is_shown = masked.is_none() || caller.rules.owns(caller.role, controls);
            (kind, own, clause, clause.columns.iter().map(|(_, id)| *id).chain(masked).collect(), is_shown)
        });
        for (kind, own, clause, ids, is_shown) in own.chain(tagged) {
            let key = format!("{name} {own}");
            let own = Dependent { kind, name: own.clone(), sql: is_shown.then(|| clause.sql.clone()), runs: None };
            uses.add(identity_of(name), ids, &key, &own);
            clause.depends_on.iter().for_each(|(identity, needed)| uses.add(identity, needed.used.clone(), &key, &own));
        }
    }
    queries(RECENT, &mut |record| {
        let mut read: BTreeMap<_, _> = record.columns.iter().map(|(name, _)| (name, identity_of(name))).collect();
        read.extend(record.pins.iter().map(|pin| (&pin.table, pin.uuid.as_str())));
        let own = Dependent { kind: "query", name: record.id.clone(), sql: Some(record.sql.clone()), runs: Some(1) };
        for (name, identity) in read {
            let ids = record.columns.iter().filter(|(own, _)| own == name).flat_map(|(_, ids)| ids.iter().copied());
            uses.add(identity, ids, &record.sql, &own);
        }
        environment.context.interrupt.check()
    })?;
    let rows: Vec<_> = uses.rows.into_iter().collect();
    to_batch(vec![
        column("table", Text, &rows, |((table, ..), _)| Cell::from(table.to_string().as_str())),
        column("column", Text, &rows, |((_, column, ..), _)| column.as_deref()),
        column("kind", Text, &rows, |(_, own)| own.kind),
        column("dependent", Text, &rows, |(_, own)| own.name.as_str()),
        column("sql", Text, &rows, |(_, own)| own.sql.as_deref()),
        column("runs", Int8, &rows, |(_, own)| own.runs),
    ])
}
