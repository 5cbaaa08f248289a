//! Every contract as one JSON document. It has names and no ids, so two environments can be compared.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use tarn_binder::Environment;
use tarn_common::Result;
use tarn_common::access::{Clause, Controls, Mask, RoleId, Rules};
use tarn_parser::{with_columns_renamed, without_salt};
use tarn_storage::Relation;
use tarn_types::rules::{self, Constraint};
use tarn_types::stored::columns_of;

use super::contracts::Contract;

const FORMAT_VERSION: u32 = 1;

fn names<'a>(rules: &'a Rules, roles: &BTreeSet<RoleId>) -> BTreeSet<&'a str> {
    roles.iter().map(|role| rules.name_of(*role)).collect()
}

/// `column` gives a column's name now.
fn controls(rules: &Rules, controls: &Controls, column: &dyn Fn(i32) -> Option<String>) -> Value {
    let mut grants = BTreeMap::<_, BTreeSet<_>>::new();
    for grant in &controls.grants {
        let columns = grant.column.map_or(Some(String::new()), |id| Some(format!(" ({})", column(id)?)));
        grants
            .entry(rules.name_of(grant.role))
            .or_default()
            .extend(columns.map(|own| format!("{}{own}", grant.privilege.word())));
    }
    let text = |clause: &Clause| {
        let renamed =
            |name: &str| column(clause.columns.iter().find(|(own, _)| own == name)?.1).filter(|now| now != name);
        with_columns_renamed(&clause.sql, renamed).unwrap_or_else(|_| clause.sql.clone())
    };
    let policies = controls.policies.iter().map(|(name, own)| {
        let using = own.using.as_ref().map(text);
        let check = own.check.as_ref().map(text);
        let command = own.command;
        (name, json!({"to": names(rules, &own.roles), "for": command, "restrictive": own.is_restrictive, "using": using, "check": check}))
    });
    let masks = controls.masks.iter().map(|(name, own)| {
        (name, json!({"to": names(rules, &own.roles), "column": column(own.column), "value": without_salt(&text(&own.value))}))
    });
    json!({
        "owner": rules.name_of(controls.owner),
        "status": controls.status.as_ref().map_or("active", |own| own.standing.word()),
        "grants": grants,
        "row_security": controls.has_row_security(),
        "policies": policies.collect::<BTreeMap<_, _>>(),
        "masks": masks.collect::<BTreeMap<_, _>>(),
    })
}

fn table(rules: &Rules, contract: &Contract) -> Result<Value> {
    let table = &contract.table;
    let tags = contract.column_tags();
    let mut columns = serde_json::Map::new();
    for ((position, field), (name, ty)) in (1..).zip(&table.schema().fields).zip(columns_of(table)) {
        let default = rules::default_of(table, field)?.map(|own| own.sql);
        let tags = tags.get(&name);
        columns.insert(name, json!({"position": position, "type": ty.to_string(), "not_null": field.required, "default": default, "tags": tags}));
    }
    let constraints = rules::constraints(table)?.into_iter().map(|(name, constraint)| match constraint {
        Constraint::Check(check) => (name, json!({"check": check.sql})),
        Constraint::Key(key) => {
            let columns: Vec<_> = key.fields.iter().map(|id| table.field(*id).map(|field| &field.name)).collect();
            (name, json!({"key": columns, "enforced": key.enforced}))
        }
    });
    Ok(json!({
        "format_version": table.format_version(),
        "columns": columns,
        "primary_key": contract.primary_key,
        "constraints": constraints.collect::<BTreeMap<_, _>>(),
        "partition_fields": contract.partition_fields,
        "sorted_by": contract.sorted_by,
        "tags": contract.tags().collect::<Vec<_>>(),
        "freshness_slo_seconds": contract.settings.freshness_slo_seconds,
        "retention_ms": contract.settings.retention_ms,
        "replay_window_ms": contract.settings.replay_window_ms,
        "access": controls(rules, contract.controls, &|id| contract.column_name(id).cloned()),
    }))
}

pub(crate) fn export(environment: &Environment) -> Result<Value> {
    let rules = &environment.context.caller().rules;
    let state = &environment.context.objects.state;
    let (mut tables, mut views) = (BTreeMap::new(), BTreeMap::new());
    for (name, relation) in &state.relations {
        let (Relation::Table { rollup: Some(_), .. } | Relation::View(_), Some(view)) =
            (relation, relation.definition())
        else {
            tables.insert(name.to_string(), table(rules, &Contract::of(environment, environment.load_table(name)?)?)?);
            continue;
        };
        let access = match &view.materialized {
            Some(_) => {
                let contract = Contract::of(environment, environment.load_table(name)?)?;
                controls(rules, contract.controls, &|id| contract.column_name(id).cloned())
            }
            None => controls(rules, rules.relation(&view.id), &|position| view.columns.get(position as usize).cloned()),
        };
        let refresh = view.materialized.as_ref().map(|own| if own.is_auto { "auto" } else { "manual" });
        views.insert(
            name.to_string(),
            json!({"sql": view.sql, "columns": view.columns, "refresh": refresh, "access": access}),
        );
    }
    let schemas = state.schemas.iter().map(|name| {
        let access = controls(rules, rules.schema(name), &|_| None);
        (name, json!({"owner": access["owner"], "grants": access["grants"]}))
    });
    let roles = rules.roles.values().map(|role| {
        let settings = BTreeMap::from_iter(role.shown_settings(false));
        let groups = names(rules, &role.member_of);
        let own = json!({"login": role.can_log_in, "superuser": role.is_superuser, "bypassrls": role.bypasses_policies, "member_of": groups, "settings": settings});
        (&role.name, own)
    });
    let of_tag = |masks: &BTreeMap<String, Mask>| {
        let each = masks
            .iter()
            .map(|(name, own)| (name, json!({"to": names(rules, &own.roles), "value": without_salt(&own.value.sql)})));
        json!(each.collect::<BTreeMap<_, _>>())
    };
    Ok(json!({
        "tarn_contracts": FORMAT_VERSION,
        "schemas": schemas.collect::<BTreeMap<_, _>>(),
        "tables": tables,
        "views": views,
        "roles": roles.collect::<BTreeMap<_, _>>(),
        "masks_on_tags": rules.tag_masks.iter().map(|(tag, masks)| (tag, of_tag(masks))).collect::<BTreeMap<_, _>>(),
    }))
}
