//! Named tables, views and system tables.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::LogicalPlanBuilder;
use sqlparser::ast;
use tarn_storage::{Name, Relation as Stored, View};

use super::relation::Output;
use super::{Binder, Relation};
use crate::error::fail;
use crate::postgres::catalog::{Attribute, find_table};
use crate::postgres::stored::from_storage;
use crate::scan::Source;
use crate::sql::{WrittenName, name_of, parse_query};
use crate::{Result, SqlState, SqlType};

impl Binder<'_> {
    pub(super) fn table(&mut self, name: &ast::ObjectName, alias: Option<&ast::TableAlias>) -> Result<Relation> {
        if let [ast::ObjectNamePart::Identifier(ast::Ident { value: path, quote_style: Some('\''), .. })] =
            name.0.as_slice()
        {
            return self.file_by_extension(path);
        }
        let mut written = WrittenName::new(name)?;
        let is_qualified = written.schema.is_some();
        if !is_qualified {
            if let Some(relation) = self.cte(&written.name)? {
                return Ok(relation);
            }
            written.schema = self.view.and_then(|view| view.resolved_names.get(&written.name).cloned());
        }
        let name = self.environment.resolve(&written)?;
        self.resolved_names.extend((!is_qualified).then(|| (name.name.clone(), name.schema.clone())));
        let label = alias.map_or_else(|| name.name.clone(), |alias| name_of(&alias.name));
        let mut relation = match (find_table(&name), self.context.objects.state.relations.get(&name)) {
            (Some(system), _) => {
                let contents = system.contents(self.context, &mut |name| self.attributes(name))?;
                self.scan_batch(
                    &label,
                    contents,
                    system.columns.iter().map(|(name, ty)| (name.to_string(), ty.clone())).collect(),
                )?
            }
            (None, Some(Stored::View(view))) => self.expand_view(&name, view)?,
            _ => {
                let table = self.environment.load_table(&name)?;
                let source = self.context.interrupt.wait_for(Source::of_table(table, self.environment.scan.clone()))?;
                let columns =
                    source.schema.fields.iter().map(|field| field.name.clone()).zip(source.types.clone()).collect();
                self.scan(&label, Arc::new(source), columns)?
            }
        };
        for column in &mut relation.columns {
            (column.schema, column.table) = (Some(name.schema.clone()), Some(name.name.clone()));
        }
        self.depends_on.extend(find_table(&name).is_none().then_some(name));
        Ok(relation)
    }

    /// `columns` gives the SQL name and type of each of the provider's columns.
    pub(super) fn scan(
        &self,
        label: &str,
        provider: Arc<dyn TableProvider>,
        columns: Vec<(String, SqlType)>,
    ) -> Result<Relation> {
        let label = TableReference::bare(self.environment.table_label(label)?);
        let plan = LogicalPlanBuilder::scan(label, provider_as_source(provider), None)?.build()?;
        let columns =
            columns.into_iter().zip(plan.schema().columns()).map(|((name, ty), column)| Output::new(name, column, ty));
        Ok(Relation { columns: columns.collect(), plan })
    }

    pub(super) fn expand_view(&self, name: &Name, view: &View) -> Result<Relation> {
        self.environment.table_label("view")?;
        let query = parse_query(&view.sql)?;
        let relation =
            Binder { view: Some(view), depth: self.depth + 1, ..Binder::new(self.environment) }.query(&query)?;
        if relation.columns.len() != view.columns.len() {
            let message = format!("view \"{}\" no longer has the columns that it was created with", name.name);
            return Err(SqlState::INVALID_DEFINITION.error(message).with_hint("Create it again."));
        }
        relation.named(Some(&name.name), &view.columns)
    }

    /// The columns of a table or view, for the system tables. One that cannot be read has none, so
    /// that it does not hide the rest of the catalog.
    fn attributes(&self, name: &Name) -> Result<Vec<Attribute>> {
        let read = || match self.context.objects.state.relations.get(name) {
            // A view over the catalog needs the catalog's types, and not its rows.
            Some(Stored::View(_)) if self.environment.is_describing_views() => Ok(Vec::new()),
            Some(Stored::View(view)) => {
                let columns = self.environment.describing_views(|| self.expand_view(name, view))?.columns;
                Ok(columns
                    .into_iter()
                    .map(|column| Attribute { name: column.name, ty: column.ty, not_null: false })
                    .collect())
            }
            Some(Stored::Table { .. }) => {
                let table = self.environment.load_table(name)?;
                let fields = table.schema().fields.iter();
                Ok(fields
                    .map(|field| Attribute {
                        name: field.name.clone(),
                        ty: from_storage(field, table.properties()),
                        not_null: field.required,
                    })
                    .collect())
            }
            None => fail!(UNKNOWN_TABLE, "relation \"{name}\" does not exist"),
        };
        read().or_else(|error: crate::Error| {
            tracing::warn!("leaving the columns of {name} out of the catalog: {error}");
            self.context.interrupt.check().map(|()| Vec::new())
        })
    }
}
