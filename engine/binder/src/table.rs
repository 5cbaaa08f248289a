//! Named tables, views and system tables.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use sqlparser::ast;
use tarn_common::access::{Key, Privilege};
use tarn_common::error::unsupported;
use tarn_common::{Result, SqlState};
use tarn_parser::{AsOf, WrittenName, name_of, name_parts, parse_query, remote_name};
use tarn_sources::scan::Source;
use tarn_storage::{Field, Name, Relation as Stored, View};
use tarn_types::catalog::{Description, find_table};
use tarn_types::{SqlType, rules};

use super::relation::Output;
use super::sees_counts;
use super::{Binder, Relation};

impl<'q> Binder<'q> {
    pub(crate) fn table(
        &mut self,
        name: &ast::ObjectName,
        alias: Option<&ast::TableAlias>,
        as_of: Option<(AsOf, &'q ast::Expr)>,
    ) -> Result<Relation> {
        let timeless = |relation, what: &str| match as_of {
            Some(_) => Err(unsupported(format!("AS OF on {what}"))
                .with_hint("Put it on a table, or SET tarn.as_of to see every table as it was.")),
            None => Ok(relation),
        };
        if let [ast::ObjectNamePart::Identifier(ast::Ident { value: path, quote_style: Some('\''), .. })] =
            name.0.as_slice()
        {
            return timeless(self.file_by_extension(path)?, "a file");
        }
        if let Some((database, table)) = remote_name(&name_parts(name)?) {
            return timeless(self.remote_table(database, table)?, "a table of an attached database");
        }
        let written = WrittenName::new(name)?;
        if written.schema.is_none()
            && let Some(relation) = self.cte(&written.name)?
        {
            return timeless(relation, "a WITH query");
        }
        if written.schema.as_deref() == Some("system")
            && let Some(table) = self.environment.services.system_table(self.environment, &written.name)
        {
            self.context.note_unpinned("a system table");
            return timeless(
                self.scan_provider(&written.name, table?)?.named(Some(&written.name), &[])?,
                "a system table",
            );
        }
        let Some(name) = self.resolve(&written) else { return self.metadata_table(&written, as_of) };
        let label = alias.map_or_else(|| name.name.clone(), |alias| name_of(&alias.name));
        let mut relation = match (find_table(&name), self.context.objects.state.relations.get(&name)) {
            (Some(system), _) => {
                let contents = system.contents(self.context, &mut |name| self.description(name).map(Arc::new))?;
                let columns = system.columns.iter().map(|(name, ty)| (name.to_string(), ty.clone())).collect();
                timeless(self.scan_state(&label, (columns, contents))?, "a system table")?
            }
            (None, Some(Stored::View(view))) => {
                self.environment.note_read(&name);
                self.check_may_read(&name, &view.id)?;
                let mut relation = timeless(self.expand_view(&name, view)?, "a view")?;
                let positions: Vec<_> = (0..).take(relation.columns.len()).collect();
                if let Some(guarded) = self.guarded(&name, &view.id, || positions.clone())? {
                    relation = self.visible_columns(&guarded, relation)?;
                }
                self.as_dependency(&name, relation, positions)?
            }
            _ => {
                let table = self.version(&name, as_of)?;
                let shown = self.context.objects.state.rollup(&name).map(|view| view.columns.len());
                if shown.is_some() && table.snapshot().is_none() && self.environment.rewrites {
                    let message = format!("materialized view \"{}\" has not been populated", name.name);
                    return Err(SqlState::WRONG_STATE
                        .error(message)
                        .with_hint("Use the REFRESH MATERIALIZED VIEW command."));
                }
                let ids =
                    table.schema().fields.iter().map(|field| field.id).take(shown.unwrap_or(usize::MAX)).collect();
                let key = rules::primary_key(&table)
                    .ok()
                    .flatten()
                    .filter(|key| key.enforced)
                    .and_then(|key| rules::positions(&table, &key.fields));
                let guarded = self.guarded_table(&table)?;
                let mut relation = self.scan_source(&label, self.environment.source(table)?)?;
                if let Some(guarded) = &guarded {
                    relation = self.visible_rows(guarded, relation, &[Privilege::Select])?;
                }
                let key: Option<Arc<[_]>> =
                    key.map(|key| key.into_iter().map(|at| relation.columns[at].column.clone()).collect());
                relation.columns.iter_mut().for_each(|column| column.key.clone_from(&key));
                relation.columns.truncate(shown.unwrap_or(usize::MAX));
                if let Some(guarded) = &guarded {
                    relation = self.visible_columns(guarded, relation)?;
                }
                if as_of.is_some() { relation } else { self.as_dependency(&name, relation, ids)? }
            }
        };
        for column in &mut relation.columns {
            (column.schema, column.table) =
                (Some(written.schema.as_ref().unwrap_or(&name.schema).clone()), Some(written.name.clone()));
        }
        Ok(relation)
    }

    /// For the functions that look up any table's constraints, comments or size.
    pub(crate) fn describe_tables(&self) -> Result<()> {
        let objects = &self.context.objects;
        objects.state.tables().try_for_each(|(name, _)| {
            objects.description(name, false, &mut |name| self.description(name).map(Arc::new)).map(drop)
        })
    }

    pub(crate) fn scan_source(&self, label: &str, source: Source) -> Result<Relation> {
        let (columns, ids): (_, Vec<_>) = (source.columns(), source.schema.fields.iter().map(|f| f.id).collect());
        let mut relation = self.scan(label, Arc::new(source), columns)?;
        for (column, id) in relation.columns.iter_mut().zip(ids) {
            column.is_system = [Field::ROW_ID, Field::LAST_UPDATED_ID].contains(&id);
        }
        Ok(relation)
    }

    /// Under the provider's own names for its columns.
    pub(crate) fn scan_provider(
        &self,
        label: &str,
        (provider, types): (Arc<dyn TableProvider>, Vec<SqlType>),
    ) -> Result<Relation> {
        let columns = provider.schema().fields().iter().map(|field| field.name().clone()).zip(types).collect();
        self.scan(label, provider, columns)
    }

    /// `columns` gives the SQL name and type of each of the provider's columns.
    pub(crate) fn scan(
        &self,
        label: &str,
        provider: Arc<dyn TableProvider>,
        columns: Vec<(String, SqlType)>,
    ) -> Result<Relation> {
        let plan = self.environment.scan_of(label, provider)?;
        let columns =
            columns.into_iter().zip(plan.schema().columns()).map(|((name, ty), column)| Output::new(name, column, ty));
        Ok(Relation { columns: columns.collect(), plan })
    }

    pub(crate) fn expand_view(&self, name: &Name, view: &View) -> Result<Relation> {
        self.environment.table_label("view")?;
        if name.schema == tarn_storage::TEMPORARY_SCHEMA {
            self.context.notes.lock().unpinned.get_or_insert("a temporary view");
        }
        self.environment.sources.lock().views.push((name.clone(), view.clone()));
        // A view that is only now being made is its maker's.
        let is_stored = self.context.objects.view(name).is_some_and(|stored| stored.identity() == view.identity());
        let rights = match self.environment.controls(name, view.identity()).filter(|_| is_stored) {
            Some(controls) => {
                let mut lent = self.rights.clone().handed_to(self.rules(), controls.owner);
                if !self.rules().allows(self.rights.holder, Privilege::History, controls, None) {
                    lent.present_only.get_or_insert_with(|| name.clone());
                }
                let is_own = self.rights.bound.iter().all(|role| self.rules().owns(*role, controls));
                // A definition that has been replaced may show what its owner has since chosen to hide.
                match is_own || self.environment.is_still_defined_so(name, view) {
                    true => lent,
                    false => lent.handed_to(self.rules(), self.context.caller().role),
                }
            }
            None => self.rights.clone(),
        };
        if !rights.bound.is_empty() {
            self.environment.sources.lock().keys.insert(Key::Relation(view.identity()).text());
        }
        let query = parse_query(&view.sql)?;
        let context = &self.environment.context.within(view)?;
        let mut binder =
            Binder { view: Some(view), context, rights, depth: self.depth + 1, ..Binder::new(self.environment) };
        let mut relation = binder.query(&query).map_err(tarn_common::Error::unlocated)?;
        if binder.borrows_rights.get() {
            self.borrows_rights.set(true);
            relation = self.fenced_if_it_hides_rows(name, relation)?;
        }
        if relation.columns.len() != view.columns.len() {
            let message = format!("view \"{}\" no longer has the columns that it was created with", name.name);
            return Err(SqlState::INVALID_DEFINITION.error(message).with_hint("Create it again."));
        }
        relation.named(Some(&name.name), &view.columns)
    }

    /// A table or view, for the system tables. One that cannot be read has no columns, so that it
    /// does not hide the rest of the catalog.
    fn description(&self, name: &Name) -> Result<Description> {
        let read = || match self.context.objects.state.relations.get(name) {
            // A view over the catalog needs the catalog's types, and not its rows.
            Some(Stored::View(_)) if self.environment.is_describing_views() => Ok(Description::default()),
            Some(Stored::View(view)) => {
                let columns = self.environment.describing_views(|| self.expand_view(name, view))?.columns;
                Ok(Description::of_columns(columns.into_iter().map(|column| (column.name, column.ty))))
            }
            _ => {
                let table = self.environment.load_table(name)?;
                let rollup = self.context.objects.state.rollup(name);
                let description = match rollup {
                    Some(view) => Description::of_rollup(&table, view.columns.len()),
                    None => Description::of_table(&table, tarn_parser::columns_in)?,
                };
                Ok(if sees_counts(self.environment, &table) { description } else { description.without_counts() })
            }
        };
        read().or_else(|error: tarn_common::Error| {
            self.environment.note_left_out(&format!("the columns of {name} out of the catalog"), &error)?;
            Ok(Description::default())
        })
    }
}
