//! Finding columns in a schema. DataFusion searches from the first column each time, which makes the work on a wide
//! plan grow with the square of its width.

use std::cell::{Cell, OnceCell};

use datafusion::common::{Column, DFSchema, DFSchemaRef, HashMap, TableReference};
use datafusion::logical_expr::Expr;

use crate::Result;

/// So few columns are searched sooner than they are hashed.
const MOST_SEARCHED: usize = 48;
/// Hashing a schema costs about as much as searching it this often.
const MOST_SEARCHES: usize = 8;

/// Finds a schema's columns in constant time.
pub struct ColumnIndex<'a> {
    schema: &'a DFSchema,
    searches: Cell<usize>,
    positions: OnceCell<HashMap<(Option<&'a TableReference>, &'a str), usize>>,
}

impl<'a> ColumnIndex<'a> {
    pub fn new(schema: &'a DFSchema) -> Self {
        Self { schema, searches: Cell::new(0), positions: OnceCell::new() }
    }

    pub fn schema(&self) -> &'a DFSchema {
        self.schema
    }

    pub fn is_wide(&self) -> bool {
        self.schema.fields().len() > MOST_SEARCHED
    }

    pub fn find(&self, column: &Column) -> Option<usize> {
        let by_name = || self.schema.iter().map(|(table, field)| (table, field.name().as_str())).zip(0..).collect();
        let name = (column.relation.as_ref(), column.name.as_str());
        let is_hashed = self.is_wide() && self.searches.replace(self.searches.get() + 1) >= MOST_SEARCHES;
        let known = is_hashed.then(|| self.positions.get_or_init(by_name).get(&name).copied());
        // A column may be named without its table.
        known.flatten().or_else(|| self.schema.maybe_index_of_column(column))
    }

    /// Fails if it has no such column.
    pub fn position(&self, column: &Column) -> Result<usize> {
        self.find(column).map_or_else(|| Ok(self.schema.index_of_column(column)?), Ok)
    }

    /// The positions of those columns of `exprs` that it has, in order and each once.
    pub fn used_by<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> Vec<usize> {
        let mut positions = Vec::new();
        for expr in exprs {
            match as_column(expr) {
                Some(column) => positions.extend(self.find(column)),
                None => positions.extend(expr.column_refs().into_iter().filter_map(|column| self.find(column))),
            }
        }
        positions.sort_unstable();
        positions.dedup();
        positions
    }

    /// Just the columns of `expr`, for DataFusion to search.
    pub fn schema_for(&self, expr: &Expr) -> Result<DFSchemaRef> {
        select_columns(self.schema, &self.used_by([expr]))
    }
}

/// The column that `expr` is, perhaps under another name.
pub fn as_column(expr: &Expr) -> Option<&Column> {
    match expr {
        Expr::Alias(alias) => alias.expr.try_as_col(),
        other => other.try_as_col(),
    }
}

/// The columns at `positions`, with what is known of their dependencies.
pub fn select_columns(schema: &DFSchema, positions: &[usize]) -> Result<DFSchemaRef> {
    let fields = positions.iter().map(|at| schema.qualified_field(*at));
    let fields = fields.map(|(table, field)| (table.cloned(), field.clone()));
    let dependencies = schema.functional_dependencies().project_functional_dependencies(positions, positions.len());
    let selected = DFSchema::new_with_metadata(fields.collect(), schema.metadata().clone())?;
    Ok(selected.with_functional_dependencies(dependencies)?.into())
}
