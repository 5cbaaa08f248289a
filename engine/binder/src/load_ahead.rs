//! Loading the metadata of a query's tables side by side, where each step is a request to a bucket.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use futures::{StreamExt, stream};
use sqlparser::ast;
use tarn_common::Result;
use tarn_parser::name_parts;

use super::Environment;

const TABLES_AT_ONCE: usize = 16;

/// It only fills caches. A name may turn out to mean something else, and the binder meets any failure again.
pub(crate) fn load_ahead(environment: &Environment, query: &ast::Query) -> Result<()> {
    let objects = &environment.context.objects;
    let mut pending = Vec::new();
    let mut names = BTreeSet::new();
    let _ = ast::visit_relations(query, |written| {
        pending.extend(match name_parts(written).as_deref() {
            Ok([name]) => objects.resolve(None, name),
            Ok([schema, name]) => objects.resolve(Some(schema), name),
            _ => None,
        });
        ControlFlow::<()>::Continue(())
    });
    while let Some(name) = pending.pop() {
        let view = objects.view(&name).filter(|view| view.materialized.is_none() && !names.contains(&name));
        pending.extend(view.into_iter().flat_map(|view| &view.depends_on).map(|needed| needed.name.clone()));
        names.insert(name);
    }
    names.retain(|name| objects.state.relations.get(name).is_some_and(tarn_storage::Relation::is_in_a_bucket));
    if names.len() < 2 {
        return Ok(());
    }
    let each = names.iter().map(|name| async { environment.read_view.transaction.table(name).await?.summary().await });
    environment
        .context
        .interrupt
        .wait_for(async { Ok(stream::iter(each).buffer_unordered(TABLES_AT_ONCE).count().await) })
        .map(drop)
}
