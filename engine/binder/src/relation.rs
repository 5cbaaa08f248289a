//! A plan with the names that SQL can call its columns by.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::common::{Column, HashMap};
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use sqlparser::ast;
use tarn_common::error::{fail, refuse_any};
use tarn_common::{Result, SqlState};
use tarn_parser::name_of;
use tarn_plan::build::project;
use tarn_types::coerce::settled_type;
use tarn_types::{SqlType, Typed, nested};

use super::Binder;
use super::expr::ExprScope;

/// A row description counts its columns in 16 bits.
const MOST_COLUMNS: usize = 10_000;

#[derive(Clone)]
pub(crate) struct Relation {
    pub plan: LogicalPlan,
    pub columns: Vec<Output>,
}

#[derive(Clone)]
pub(crate) struct Output {
    /// `None` for this one.
    pub database: Option<String>,
    pub schema: Option<String>,
    pub table: Option<String>,
    pub name: String,
    /// One side of a `USING` column, which only a qualified name reaches.
    pub is_hidden: bool,
    /// Left out of `*`.
    pub is_system: bool,
    /// Whether an outer join can put NULL in its whole table's place.
    pub is_padded: bool,
    /// The one value of a function in `FROM`, which its table's name stands for too.
    pub is_whole_row: bool,
    /// From a file, whose header may be in any case, or from MySQL.
    pub ignores_case: bool,
    /// Its table's primary key.
    pub key: Option<Arc<[Column]>>,
    /// Set once the column's value is asked for, if anyone wants to know.
    pub is_used: Option<Arc<AtomicBool>>,
    /// Called then too, for a column that is masked or not granted.
    pub on_use: Option<Arc<dyn Fn() + Send + Sync>>,
    pub column: Column,
    pub ty: SqlType,
    /// The value before it was settled as text, for a `UNION` or `INSERT` that gives it a type.
    pub untyped: Option<Typed>,
}

impl Output {
    pub(crate) fn new(name: impl Into<String>, column: Column, ty: SqlType) -> Self {
        Self {
            database: None,
            schema: None,
            table: None,
            name: name.into(),
            is_hidden: false,
            is_system: false,
            is_padded: false,
            is_whole_row: false,
            ignores_case: false,
            key: None,
            is_used: None,
            on_use: None,
            column,
            ty,
            untyped: None,
        }
    }

    pub(crate) fn value(&self) -> Typed {
        self.is_used.iter().for_each(|is_used| is_used.store(true, Ordering::Relaxed));
        self.on_use.iter().for_each(|on_use| on_use());
        Typed::new(Expr::Column(self.column.clone()), self.ty.clone())
    }

    pub(crate) fn unsettled_value(&self) -> Typed {
        self.untyped.clone().unwrap_or_else(|| self.value())
    }

    /// What stands for this column inside a subquery.
    pub(crate) fn reference_id(&self) -> String {
        format!("outer {}", self.column.flat_name())
    }

    pub(crate) fn reference(&self) -> Expr {
        let id = self.reference_id();
        Expr::Placeholder(Placeholder::new_with_field(id.clone(), Some(self.ty.to_field(&id))))
    }

    pub(crate) fn belongs_to(&self, qualifier: &[String]) -> bool {
        match qualifier {
            [] => !self.is_hidden,
            [table] => self.table.as_ref() == Some(table),
            [schema, table] => self.table.as_ref() == Some(table) && self.schema.as_ref() == Some(schema),
            [database, rest @ ..] => {
                database == self.database.as_deref().unwrap_or(tarn_types::catalog::DATABASE)
                    && rest.len() == 2
                    && self.belongs_to(rest)
            }
        }
    }
}

impl Relation {
    /// One row and no columns.
    pub(crate) fn unit() -> Result<Self> {
        Ok(Self { plan: LogicalPlanBuilder::empty(true).build()?, columns: Vec::new() })
    }

    pub(crate) fn values(&self) -> Vec<(String, Typed)> {
        self.columns.iter().map(|column| (column.name.clone(), column.value())).collect()
    }

    /// Puts all the columns under one table name, renaming the first of them.
    pub(crate) fn named(mut self, table: Option<&str>, names: &[String]) -> Result<Self> {
        self.columns.retain(|column| !column.is_hidden);
        // System columns go last, where the names do not reach.
        self.columns.sort_by_key(|column| column.is_system);
        let available = self.columns.iter().filter(|column| !column.is_system).count();
        if names.len() > available {
            let table = table.unwrap_or("?");
            let named = names.len();
            fail!(
                INVALID_COLUMN_REFERENCE,
                "table \"{table}\" has {available} columns available but {named} columns specified"
            );
        }
        for (position, column) in self.columns.iter_mut().enumerate() {
            (column.schema, column.table, column.untyped) = (None, table.map(str::to_owned), None);
            column.is_whole_row = false;
            column.name = names.get(position).unwrap_or(&column.name).clone();
        }
        Ok(self)
    }

    pub(crate) fn aliased(self, alias: Option<&ast::TableAlias>) -> Result<Self> {
        let Some(alias) = alias else { return Ok(self) };
        refuse_any(&[(
            alias.at.is_some() || alias.columns.iter().any(|column| column.data_type.is_some()),
            "a type or AT in a table's alias",
        )])?;
        self.named(
            Some(&name_of(&alias.name)),
            &alias.columns.iter().map(|column| name_of(&column.name)).collect::<Vec<_>>(),
        )
    }
}

/// Columns by their names in lower case, so that a long select list does not search all of them for each.
pub(crate) struct NameIndex<'a>(HashMap<String, Vec<&'a Output>>);

impl<'a> NameIndex<'a> {
    pub(crate) fn new(columns: &'a [Output]) -> Self {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        columns.iter().for_each(|column| by_name.entry(column.name.to_ascii_lowercase()).or_default().push(column));
        Self(by_name)
    }

    fn find(&self, qualifier: &[String], name: &str) -> Result<Option<&'a Output>> {
        find(self.0.get(&name.to_ascii_lowercase()).into_iter().flatten().copied(), qualifier, name)
    }
}

pub(crate) fn find<'a>(
    columns: impl IntoIterator<Item = &'a Output> + Clone,
    qualifier: &[String],
    name: &str,
) -> Result<Option<&'a Output>> {
    let is_exact = columns.clone().into_iter().any(|column| column.name == name && column.belongs_to(qualifier));
    let is_named = |column: &Output| {
        if is_exact { column.name == name } else { column.ignores_case && column.name.eq_ignore_ascii_case(name) }
    };
    let mut matches = columns.into_iter().filter(|column| is_named(column) && column.belongs_to(qualifier));
    match (matches.next(), matches.next()) {
        (Some(_), Some(_)) => fail!(AMBIGUOUS_COLUMN, "column reference \"{name}\" is ambiguous"),
        (found, _) => Ok(found),
    }
}

impl Binder<'_> {
    pub(crate) fn new_column(&self, hint: &str) -> Column {
        Column::new_unqualified(self.environment.unique_name(hint))
    }

    /// Computes `values` over `input`, as new columns.
    pub(crate) fn project(&self, input: LogicalPlan, values: Vec<(String, Typed)>) -> Result<Relation> {
        if values.len() > MOST_COLUMNS {
            fail!(TOO_MANY_COLUMNS, "a result can have at most {MOST_COLUMNS} columns");
        }
        let (mut exprs, mut columns) = (Vec::new(), Vec::new());
        for (name, value) in values {
            let column = Column::new_unqualified(self.environment.unique_written_name(&name));
            let mut output = Output::new(&name, column, settled_type(&value.ty));
            output.untyped = match value.ty {
                SqlType::Unknown => Some(value.clone()).filter(|value| !value.expr.any_column_refs()),
                _ => (value.ty != output.ty).then(|| output.value().retyped(value.ty.clone())),
            };
            exprs.push(value.expr.alias(&output.column.name));
            columns.push(output);
        }
        Ok(Relation { plan: project(input, exprs)?, columns })
    }

    /// Keeps every column of `input`, and adds `exprs` as new ones.
    pub(crate) fn extend(
        &self,
        input: LogicalPlan,
        hint: &str,
        exprs: Vec<Expr>,
    ) -> Result<(LogicalPlan, Vec<Column>)> {
        if exprs.is_empty() {
            return Ok((input, Vec::new()));
        }
        let columns: Vec<_> = exprs.iter().map(|_| self.new_column(hint)).collect();
        let added = exprs.into_iter().zip(&columns).map(|(expr, column)| expr.alias(&column.name));
        let all = input.schema().columns().into_iter().map(Expr::Column).chain(added).collect();
        Ok((project(input, all)?, columns))
    }

    /// A table's row as one value.
    pub(crate) fn whole_row(&self, local: &[Output], table: &[String]) -> Result<Typed> {
        for (level, columns) in std::iter::once(local).chain(self.outer.iter().rev().map(Vec::as_slice)).enumerate() {
            let own: Vec<_> = columns.iter().filter(|column| column.belongs_to(table) && !column.is_system).collect();
            let value = |column: &Output| {
                if level == 0 { column.value() } else { Typed::new(column.reference(), column.ty.clone()) }
            };
            if let [only] = own[..]
                && only.is_whole_row
            {
                return Ok(value(only));
            }
            if own.iter().any(|column| column.is_padded) {
                return Err(tarn_common::error::unsupported("the whole row of an outer join's optional side")
                    .with_hint("Name its columns."));
            }
            if !own.is_empty() {
                return nested::record(own.into_iter().map(|column| (column.name.clone(), value(column))).collect());
            }
        }
        fail!(UNKNOWN_TABLE, "missing FROM-clause entry for table \"{}\"", table.join("."))
    }

    /// The column that a dotted name starts with, and then the struct fields that the rest names.
    pub(crate) fn column(&self, scope: &ExprScope, parts: &[String]) -> Result<Typed> {
        let local = scope.columns;
        let levels = || std::iter::once(local).chain(self.outer.iter().rev().map(Vec::as_slice));
        for (level, columns) in levels().enumerate() {
            for split in (0..parts.len().min(4)).rev() {
                let found = match scope.names.filter(|_| level == 0) {
                    Some(names) => names.find(&parts[..split], &parts[split])?,
                    None => find(columns, &parts[..split], &parts[split])?,
                };
                let Some(found) = found else { continue };
                let value = if level == 0 { found.value() } else { Typed::new(found.reference(), found.ty.clone()) };
                if split + 1 == parts.len() || matches!(value.ty, SqlType::Struct(_)) {
                    return parts[split + 1..].iter().try_fold(value, |value, field| nested::field(value, field));
                }
            }
            if parts.len() > 1 && columns.iter().any(|column| column.belongs_to(&parts[..parts.len() - 1])) {
                fail!(UNKNOWN_COLUMN, "column {} does not exist", parts.join("."));
            }
        }
        match parts {
            [.., table, _] => fail!(UNKNOWN_TABLE, "missing FROM-clause entry for table \"{table}\""),
            _ if levels().flatten().any(|column| column.belongs_to(parts)) => self.whole_row(local, parts),
            _ => {
                let error = SqlState::UNKNOWN_COLUMN.error(format!("column \"{}\" does not exist", parts[0]));
                let similar = levels().flatten().find(|column| column.name.eq_ignore_ascii_case(&parts[0]));
                Err(similar.into_iter().fold(error, |error, column| {
                    error.with_hint(format!("Perhaps you meant \"{}\", with the quotes.", column.name))
                }))
            }
        }
    }
}
