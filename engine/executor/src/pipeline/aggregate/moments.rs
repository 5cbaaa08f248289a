//! The statistics of floats, for groups and for windows. One of a single argument takes it for both.

use std::sync::Arc;

use arrow::array::{AsArray, Float64Array};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::Float64Type;
use tarn_common::Result;
use tarn_common::error::fail;
use tarn_types::function::AggregateKind;
use tarn_vector::{Column, Vector};

/// Means, and the sums of products of deviations from them. They combine as in Chan et al., "Updating Formulae and a
/// Pairwise Algorithm for Computing Sample Variances" (1979).
#[derive(Clone, Copy, Default)]
pub struct Moments {
    count: f64,
    x: f64,
    y: f64,
    xx: f64,
    yy: f64,
    xy: f64,
}

fn floats(vector: &Vector) -> Result<ScalarBuffer<f64>> {
    Ok(vector.to_array()?.as_primitive::<Float64Type>().values().clone())
}

impl Moments {
    /// The number of columns in a partial state.
    pub(super) const WIDTH: usize = 6;

    /// Of each row by itself.
    pub fn of_rows(arguments: &[Vector]) -> Result<impl Iterator<Item = Self>> {
        let [ys, xs] = [floats(&arguments[0])?, floats(&arguments[arguments.len() - 1])?];
        // A value that is not finite deviates from itself by NaN.
        let deviation = |value: f64| if value.is_finite() { 0.0 } else { f64::NAN };
        Ok((0..xs.len()).map(move |row| {
            let [x, y] = [xs[row], ys[row]];
            Self { count: 1.0, x, y, xx: deviation(x), yy: deviation(y), xy: deviation(x) + deviation(y) }
        }))
    }

    #[inline]
    pub fn combine(self, other: &Self) -> Self {
        if self.count == 0.0 || other.count == 0.0 {
            return if self.count == 0.0 { *other } else { self };
        }
        let count = self.count + other.count;
        let share = other.count / count;
        let weight = self.count * share;
        let dx = other.x - self.x;
        let dy = other.y - self.y;
        Self {
            count,
            x: self.x + dx * share,
            y: self.y + dy * share,
            xx: self.xx + other.xx + dx * dx * weight,
            yy: self.yy + other.yy + dy * dy * weight,
            xy: self.xy + other.xy + dx * dy * weight,
        }
    }

    /// Combines each of `rows` that is `counted` into its group's.
    pub(super) fn add_to(
        all: &mut [Self],
        groups: &[u32],
        rows: impl Iterator<Item = Self>,
        counted: Option<&NullBuffer>,
    ) {
        for (row, (group, own)) in groups.iter().zip(rows).enumerate() {
            if counted.is_none_or(|counted| counted.is_valid(row)) {
                all[*group as usize] = all[*group as usize].combine(&own);
            }
        }
    }

    pub(super) fn into_states(all: Vec<Self>) -> [Column; Self::WIDTH] {
        let part = |own: &Self, at: usize| [own.count, own.x, own.y, own.xx, own.yy, own.xy][at];
        std::array::from_fn(|at| {
            Column::of_array(Arc::new(Float64Array::from_iter_values(all.iter().map(|own| part(own, at)))))
        })
    }

    /// Of what [`Self::into_states`] gave.
    pub(super) fn of_states(states: &[Vector]) -> Result<impl Iterator<Item = Self>> {
        let parts = states.iter().map(floats).collect::<Result<Vec<_>>>()?;
        Ok((0..parts[0].len()).map(move |row| {
            let [count, x, y, xx, yy, xy] = std::array::from_fn(|at| parts[at][row]);
            Self { count, x, y, xx, yy, xy }
        }))
    }

    fn statistic(self, kind: AggregateKind) -> Option<f64> {
        use AggregateKind::*;
        let Self { count, x, y, xx, yy, xy } = self;
        let divisor = if matches!(kind, VarSamp | StddevSamp | CovarSamp) { count - 1.0 } else { count };
        (divisor > 0.0).then_some(())?;
        match kind {
            StddevPop | StddevSamp => Some((xx / divisor).sqrt()),
            Corr => (xx != 0.0 && yy != 0.0).then(|| xy / (xx * yy).sqrt()),
            RegrSlope => (xx != 0.0).then(|| xy / xx),
            RegrIntercept => (xx != 0.0).then(|| y - x * xy / xx),
            _ => Some(xy / divisor),
        }
    }

    pub fn into_result(all: Vec<Self>, kind: AggregateKind) -> Result<Column> {
        // Infinite values give NaN, so these come from finite ones.
        if all.iter().any(|own| own.xx.is_infinite() || own.yy.is_infinite() || own.xy.is_infinite()) {
            fail!(OUT_OF_RANGE, "value out of range: overflow");
        }
        Ok(Column::of_array(Arc::new(Float64Array::from_iter(all.into_iter().map(|own| own.statistic(kind))))))
    }
}
