//! The population variance of several groups together, from each one's count, sum and variance.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type, Int64Type};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};

pub(super) fn pooled_variance() -> Arc<AggregateUDF> {
    Arc::new(PooledVariance(Signature::any(3, Volatility::Immutable)).into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct PooledVariance(Signature);

impl AggregateUDFImpl for PooledVariance {
    fn name(&self) -> &str {
        "pooled_variance"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let parts = [("count", DataType::Int64), ("sum", DataType::Float64), ("variance", DataType::Float64)];
        Ok(parts.map(|(part, ty)| Arc::new(Field::new(format!("{}[{part}]", arguments.name), ty, true))).into())
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Pool::default()))
    }
}

/// Keeps deviations from the mean, because a sum of plain squares would lose the variance in rounding.
#[derive(Debug, Default)]
struct Pool {
    count: i64,
    mean: f64,
    squared_deviations: f64,
}

impl Accumulator for Pool {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let [sums, variances] = [1, 2].map(|position| values[position].as_primitive::<Float64Type>());
        for ((count, sum), variance) in values[0].as_primitive::<Int64Type>().iter().zip(sums).zip(variances) {
            let (Some(count @ 1..), Some(sum), Some(variance)) = (count, sum, variance) else { continue };
            let before = self.count as f64;
            let own = count as f64;
            let gap = sum / count as f64 - self.mean;
            let share = own / (before + own);
            self.squared_deviations += variance * own + gap * (gap * before * share);
            (self.count, self.mean) = (self.count + count, self.mean + gap * share);
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.count.into(), (self.mean * self.count as f64).into(), self.evaluate()?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(ScalarValue::Float64((self.count > 0).then(|| self.squared_deviations / self.count as f64)))
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}
