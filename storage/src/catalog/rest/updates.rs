//! The difference between two versions of a table's metadata, as a REST catalog's requirements and updates.

use std::collections::{BTreeSet, HashSet};

use serde_json::{Value as Json, json};

use crate::MAIN;
use crate::metadata::TableMetadata;

/// All that a server can be asked to check, so that any commit by another engine is a conflict but one of properties alone.
pub(super) fn requirements(old: Option<&TableMetadata>, new: &TableMetadata) -> Vec<Json> {
    let Some(old) = old else { return vec![json!({"type": "assert-create"})] };
    let mut all = vec![
        json!({"type": "assert-table-uuid", "uuid": old.table_uuid}),
        json!({"type": "assert-current-schema-id", "current-schema-id": old.current_schema_id}),
        json!({"type": "assert-last-assigned-field-id", "last-assigned-field-id": old.last_column_id}),
        json!({"type": "assert-default-spec-id", "default-spec-id": old.default_spec_id}),
        json!({"type": "assert-last-assigned-partition-id", "last-assigned-partition-id": old.last_partition_id}),
        json!({"type": "assert-default-sort-order-id", "default-sort-order-id": old.default_sort_order_id}),
    ];
    let names = BTreeSet::from_iter(old.refs.keys().chain(new.refs.keys()).map(String::as_str).chain([MAIN]));
    all.extend(names.into_iter().map(|name| {
        json!({"type": "assert-ref-snapshot-id", "ref": name, "snapshot-id": old.refs.get(name).map(|own| own.snapshot_id)})
    }));
    all
}

/// Ids are spelled out, so that a server which would number anything otherwise refuses.
pub(super) fn updates(old: Option<&TableMetadata>, new: &TableMetadata) -> Vec<Json> {
    let none =
        TableMetadata { current_schema_id: -1, default_spec_id: -1, default_sort_order_id: -1, ..Default::default() };
    let (is_new, old, mut all) = (old.is_none(), old.unwrap_or(&none), Vec::new());
    let mut add = |is_needed: bool, action: &str, mut update: Json| {
        update["action"] = action.into();
        all.extend(is_needed.then_some(update));
    };
    add(is_new, "assign-uuid", json!({"uuid": new.table_uuid}));
    add(
        new.format_version != old.format_version,
        "upgrade-format-version",
        json!({"format-version": new.format_version}),
    );
    for schema in new.schemas.iter().filter(|schema| old.schema_by_id(schema.schema_id).is_none()) {
        add(true, "add-schema", json!({"schema": schema, "last-column-id": new.last_column_id}));
    }
    add(
        new.current_schema_id != old.current_schema_id,
        "set-current-schema",
        json!({"schema-id": new.current_schema_id}),
    );
    for spec in &new.partition_specs {
        add(old.spec(spec.spec_id).is_err(), "add-spec", json!({"spec": spec}));
    }
    add(new.default_spec_id != old.default_spec_id, "set-default-spec", json!({"spec-id": new.default_spec_id}));
    for order in &new.sort_orders {
        add(
            old.sort_orders.iter().all(|own| own.order_id != order.order_id),
            "add-sort-order",
            json!({"sort-order": order}),
        );
    }
    let order_id = new.default_sort_order_id;
    add(order_id != old.default_sort_order_id, "set-default-sort-order", json!({"sort-order-id": order_id}));
    add(is_new, "set-location", json!({"location": new.location}));

    let [had, has] = [old, new].map(|own| HashSet::<_>::from_iter(own.snapshots.iter().map(|own| own.snapshot_id)));
    for snapshot in new.snapshots.iter().filter(|snapshot| !had.contains(&snapshot.snapshot_id)) {
        add(true, "add-snapshot", json!({"snapshot": snapshot}));
    }
    for name in old.refs.keys() {
        add(!new.refs.contains_key(name), "remove-snapshot-ref", json!({"ref-name": name}));
    }
    for (name, reference) in &new.refs {
        let mut update = json!(reference);
        let has_moved = update != json!(old.refs.get(name));
        update["ref-name"] = name.as_str().into();
        add(has_moved, "set-snapshot-ref", update);
    }
    // One at a time, which is all that older servers take.
    had.difference(&has).for_each(|id| add(true, "remove-snapshots", json!({"snapshot-ids": [id]})));

    let changed = new.properties.iter().filter(|(key, value)| old.properties.get(*key) != Some(value));
    let changed = serde_json::Map::from_iter(changed.map(|(key, value)| (key.clone(), value.as_str().into())));
    add(!changed.is_empty(), "set-properties", json!({"updates": changed}));
    let removed = Vec::from_iter(old.properties.keys().filter(|key| !new.properties.contains_key(*key)));
    add(!removed.is_empty(), "remove-properties", json!({"removals": removed}));
    all
}
