//! `VALUES` lists.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use datafusion::datasource::MemTable;
use sqlparser::ast;
use tarn_common::Result;
use tarn_common::error::fail;
use tarn_sources::history::cells::Contents;
use tarn_types::SqlType;
use tarn_types::coerce::unify;
use tarn_types::kernel::array_of;

use super::change::TargetColumn;
use super::expr::ExprScope;
use super::set_operation::union_all;
use super::{Binder, Relation};

impl<'q> Binder<'q> {
    /// With `targets`, each value is converted straight to the column that it is inserted into.
    pub(crate) fn values(&mut self, values: &'q ast::Values, targets: Option<&[&TargetColumn]>) -> Result<Relation> {
        let width = values.rows.first().map_or(0, |row| row.content.len());
        if width == 0 || values.rows.iter().any(|row| row.content.len() != width) {
            fail!(SYNTAX_ERROR, "VALUES lists must all be the same length, and not empty");
        }
        let (mut columns, mut cells) = (Vec::new(), Vec::new());
        for position in 0..width {
            let target = targets.and_then(|targets| targets.get(position));
            let bound = values.rows.iter().map(|row| match (&row.content[position], target) {
                (expr, Some(target)) => self.assigned_value(expr, target, &ExprScope::plain(&[], "VALUES")),
                (expr, None) => self.expr(expr, &ExprScope::plain(&[], "VALUES")),
            });
            let bound = bound.collect::<Result<Vec<_>>>()?;
            let (bound, ty) = match target {
                Some(target) => (bound, target.ty.clone()),
                None => unify(self.context, "VALUES", bound)?,
            };
            columns.push((format!("column{}", position + 1), ty));
            cells.push(bound);
        }
        // Runs of constant rows become one batch; any other row is a query of its own.
        let is_constant = |row: usize| cells.iter().all(|column| column[row].literal().is_some());
        let rows: Vec<_> = (0..values.rows.len()).collect();
        let parts = rows.chunk_by(|a, b| is_constant(*a) && is_constant(*b)).map(|run| {
            if !is_constant(run[0]) {
                return self.project(
                    Relation::unit()?.plan,
                    columns
                        .iter()
                        .zip(&cells)
                        .map(|((name, _), column)| (name.clone(), column[run[0]].clone()))
                        .collect(),
                );
            }
            let arrays = columns.iter().zip(&cells).map(|((_, ty), column)| {
                array_of(&ty.to_arrow(), run.iter().filter_map(|row| column[*row].literal().cloned()).map(Ok))
            });
            let schema = Arc::new(Schema::new(columns.iter().map(|(name, ty)| ty.to_field(name)).collect::<Vec<_>>()));
            let constants = self.scan_batch(
                "values",
                RecordBatch::try_new(schema, arrays.collect::<Result<_>>()?)?,
                columns.clone(),
            )?;
            self.project(constants.plan.clone(), constants.values())
        });
        union_all(parts.collect::<Result<_>>()?)
    }

    /// A system table or a `$` table, whose rows no snapshot decides.
    pub(crate) fn scan_state(&self, name: &str, (columns, batch): Contents) -> Result<Relation> {
        self.context.note_unpinned("a system table");
        self.scan_batch(name, batch, columns)
    }

    fn scan_batch(&self, name: &str, batch: RecordBatch, columns: Vec<(String, SqlType)>) -> Result<Relation> {
        self.scan(name, Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?), columns)
    }
}
