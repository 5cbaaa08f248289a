//! Adding, dropping and renaming columns and nested fields, and changing their defaults and `NOT NULL`.

use sqlparser::ast;
use tarn_binder::{bind_default, bind_rewrite};
use tarn_common::error::{fail, refuse_any, unsupported};
use tarn_common::{Error, Result, SqlState};
use tarn_parser::{ColumnChange, ColumnDefinition};
use tarn_storage::{DefaultKind, Field, Meaning, RowChange, Table, Type};
use tarn_types::rules;
use tarn_types::stored::{record_declared, to_storage};

use super::TableAlteration;
use crate::command::write::{RowOrigin, write_batches};
use crate::command::{check_field_names, constraints};

/// The field at `path`. An array's part is `element`, and a map's are `key` and `value`.
pub(super) fn field_at<'a>(fields: &'a mut [Field], path: &[String]) -> Option<&'a mut Field> {
    let (name, rest) = path.split_first()?;
    let field = fields.iter_mut().find(|field| field.name == *name)?;
    if rest.is_empty() { Some(field) } else { field_at(field.ty.children_mut(), rest) }
}

impl TableAlteration<'_> {
    pub(super) fn no_such_column(&self, path: &[String]) -> Error {
        SqlState::UNKNOWN_COLUMN.error(format!(
            "column \"{}\" of relation \"{}\" does not exist",
            path.join("."),
            self.own_name()
        ))
    }

    fn column_exists(&self, path: &[String]) -> Error {
        SqlState::DUPLICATE_COLUMN.error(format!(
            "column \"{}\" of relation \"{}\" already exists",
            path.join("."),
            self.own_name()
        ))
    }

    /// The fields of the struct, or the table, that holds the last name of `path`.
    fn siblings<'a>(&self, columns: &'a mut Vec<Field>, path: &[String]) -> Result<&'a mut Vec<Field>> {
        let parent = &path[..path.len() - 1];
        if parent.is_empty() {
            return Ok(columns);
        }
        let is_key = |end: &usize| {
            field_at(columns, &parent[..*end]).is_some_and(|field| matches!(field.ty, Type::Map(_)))
                && parent[*end] == "key"
        };
        refuse_any(&[((1..parent.len()).find(is_key).is_some(), "changing the fields of a map's key")])?;
        match &mut field_at(columns, parent).ok_or_else(|| self.no_such_column(parent))?.ty {
            Type::Struct(fields) => Ok(fields),
            _ => fail!(WRONG_OBJECT_TYPE, "column \"{}\" is not a struct", parent.join(".")),
        }
    }

    pub(super) async fn add_column(&mut self, column: &ColumnDefinition, if_not_exists: bool) -> Result<()> {
        let before = self.table.clone();
        let mut schema = self.table.schema().clone();
        let path = &column.path;
        let Some(ty) = &column.ty else { fail!(SYNTAX_ERROR, "a new column needs a type") };
        let has_rules = column.not_null || column.default.is_some() || !column.constraints.is_empty();
        refuse_any(&[(path.len() > 1 && has_rules, "a default or a constraint on a nested field")])?;
        let siblings = self.siblings(&mut schema.fields, path)?;
        let name = &path[path.len() - 1];
        if siblings.iter().any(|field| field.name == *name) {
            return if if_not_exists { self.skip(self.column_exists(path)) } else { Err(self.column_exists(path)) };
        }
        check_field_names(ty)?;
        let field = self.table.with_new_ids(Field::new(name, to_storage(ty)?, column.not_null))?;
        record_declared(&field, ty, self.table.properties_mut()?);
        siblings.push(field);
        let position = schema.fields.len() - 1;
        self.transition(&before, schema, false)?;

        if column.default.is_some() || column.counts {
            let constant =
                constraints::set_default(self.environment, &mut self.table, position, column.default.as_deref())?;
            if column.counts {
                constraints::start_counting(&mut self.table, position)?;
            }
            let mut schema = self.table.schema().clone();
            schema.fields[position].set_default_value(DefaultKind::Initial, constant.clone());
            self.table.set_schema(schema)?;
            let is_null = bind_default(self.environment, &self.table, &self.table.schema().fields[position])?
                .literal()
                .is_some_and(|value| value.is_null());
            // Only version 3 can tell other engines what old rows hold, and only for a constant.
            if constant.is_none() && !is_null {
                let key = rules::filled_key(self.table.schema().fields[position].id);
                rules::store(&mut self.table, key, &true)?;
                self.rewrite(&before, None).await?;
            }
        }
        for branch in self.table.branches().iter().filter(|_| column.not_null) {
            constraints::check_not_null(self.environment, branch, position).await?;
        }
        for definition in &column.constraints {
            self.add_constraint(definition).await?;
        }
        Ok(())
    }

    /// Writes the rows of `before` again under the present columns.
    pub(super) async fn rewrite(&mut self, before: &Table, using: Option<&ast::Expr>) -> Result<()> {
        for branch in &before.branches()[1..] {
            let message = format!(
                "cannot rewrite \"{}\" while it has the branch \"{}\"",
                self.own_name(),
                branch.branch().unwrap_or_default()
            );
            if !branch.all_data_files().await?.is_empty() {
                return Err(SqlState::WRONG_STATE
                    .error(message)
                    .with_hint("Publish and drop the branch, or make it a tag."));
            }
        }
        let batches = self.environment.run(bind_rewrite(self.environment, before, &self.table, using)?).await?;
        let added = write_batches(self.environment, &self.table, RowOrigin::Rewritten(None), batches).await?;
        let removed = before.all_data_files().await?;
        let meaning = Meaning::UpdatesBy(Vec::new());
        Ok(self.table.change_rows(RowChange { added, removed, meaning, ..RowChange::default() })?)
    }

    pub(super) async fn change_column(&mut self, path: &[String], change: &ColumnChange) -> Result<()> {
        let before = self.table.clone();
        let mut schema = self.table.schema().clone();
        let column = schema.fields.iter().position(|field| field.name == path[0]);
        let Some((column, field)) = column.zip(field_at(&mut schema.fields, path)) else {
            let error = self.no_such_column(path);
            return if matches!(change, ColumnChange::Drop { if_exists: true, .. }) {
                self.skip(error)
            } else {
                Err(error)
            };
        };
        let id = field.id;
        let is_nested = path.len() > 1;
        match change {
            ColumnChange::Drop { cascade, .. } => {
                let siblings = self.siblings(&mut schema.fields, path)?;
                siblings.retain(|field| field.id != id);
                refuse_any(&[(siblings.is_empty(), "dropping the only column of a table or a struct")])?;
                self.transition(&before, schema, *cascade)
            }
            ColumnChange::Rename(name) => {
                let siblings = self.siblings(&mut schema.fields, path)?;
                if siblings.iter().any(|field| field.name == *name) {
                    return Err(self.column_exists(std::slice::from_ref(name)));
                }
                siblings.iter_mut().filter(|field| field.id == id).for_each(|field| field.name.clone_from(name));
                self.transition(&before, schema, false)
            }
            ColumnChange::Type { ty, using, cascade } => {
                self.retype(column, path, ty, using.as_deref(), *cascade).await
            }
            ColumnChange::Default(_) | ColumnChange::NotNull(true) if is_nested => {
                Err(unsupported("a default or NOT NULL on a nested field"))
            }
            ColumnChange::Default(sql) => {
                constraints::set_default(self.environment, &mut self.table, column, sql.as_deref()).map(drop)
            }
            ColumnChange::NotNull(true) => {
                for branch in self.table.branches() {
                    constraints::check_not_null(self.environment, &branch, column).await?;
                }
                field.required = true;
                Ok(self.table.set_schema(schema)?)
            }
            ColumnChange::NotNull(false) => {
                let is_in_key = rules::primary_key(&before)?.is_some_and(|key| key.fields.contains(&id));
                if is_in_key || before.schema().identifier_ids().contains(&id) {
                    fail!(INVALID_DEFINITION, "column \"{}\" is in a primary key", path.join("."));
                }
                field.required = false;
                self.siblings(&mut schema.fields, path)?;
                Ok(self.table.set_schema(schema)?)
            }
        }
    }
}
