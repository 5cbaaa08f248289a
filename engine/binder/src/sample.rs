//! `TABLESAMPLE`. Both methods choose row by row, which is a fair way to do either.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::lit;
use sqlparser::ast::{TableSampleKind, TableSampleMethod};
use tarn_common::Result;
use tarn_common::error::{fail, refuse_any, unsupported};
use tarn_plan::build::filtered;
use tarn_types::cast::cast;
use tarn_types::{SqlType, functions};

use super::expr::ExprScope;
use super::{Binder, Relation};

impl<'q> Binder<'q> {
    pub(crate) fn sampled(&mut self, table: Relation, clause: Option<&'q TableSampleKind>) -> Result<Relation> {
        let Some(TableSampleKind::BeforeTableAlias(sample) | TableSampleKind::AfterTableAlias(sample)) = clause else {
            return Ok(table);
        };
        let is_known = matches!(sample.name, Some(TableSampleMethod::Bernoulli | TableSampleMethod::System));
        refuse_any(&[
            (sample.seed.is_some(), "TABLESAMPLE with a seed"),
            (!is_known || sample.bucket.is_some() || sample.offset.is_some(), "this method of TABLESAMPLE"),
        ])?;
        let size = sample.quantity.as_ref().filter(|size| size.unit.is_none());
        let size = size.ok_or_else(|| unsupported("TABLESAMPLE without a plain percentage"))?;
        let percentage = self.expr(&size.value, &ExprScope::plain(&[], "TABLESAMPLE"))?;
        let share = match cast(self.context, percentage, &SqlType::Float8)?.literal() {
            Some(ScalarValue::Float64(Some(percentage @ 0.0..=100.0))) => percentage / 100.0,
            _ => fail!(INVALID_PARAMETER, "the percentage of TABLESAMPLE must be a constant from 0 to 100"),
        };
        let is_chosen = functions::call(self.context, "random", Vec::new())?.expr.lt(lit(share));
        Ok(Relation { plan: filtered(table.plan, [is_chosen])?, ..table })
    }
}
