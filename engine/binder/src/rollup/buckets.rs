//! Time buckets: when a rollup's key, such as the day, settles what a query asks of the time itself.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, binary_expr, lit};
use tarn_types::cast::cast;
use tarn_types::datetime::fields::Field;
use tarn_types::datetime::interval::{self, Unit};
use tarn_types::datetime::{DAY, HOUR, Zone};
use tarn_types::function::Identity;
use tarn_types::kernel::{as_kernel, constant_value, identify};
use tarn_types::{Context, SqlType, Typed, integer_of};

use super::conditions::comparison;

/// An expression that is the same for all values of `time` in one `grain` of the zone's calendar.
struct Bucket<'a> {
    time: &'a Expr,
    grain: Unit,
    zone: Zone,
    /// Whether it tells the whole bucket, which a field such as the month does not.
    is_start: bool,
}

pub(super) struct Buckets<'a> {
    pub context: &'a Context,
    pub schema: &'a DFSchema,
    /// The least and the greatest value of a column, if the table's statistics tell.
    pub range_of: &'a dyn Fn(&Expr) -> Option<(i64, i64)>,
}

fn date_in(cast: &Expr) -> Option<&Expr> {
    match identify(cast)? {
        (Identity::Cast { from: SqlType::Date, to, .. }, [date]) if to.is_instant() => Some(date),
        _ => None,
    }
}

fn replaced(expr: &Expr, old: &Expr, new: &Expr) -> Option<Expr> {
    let all = expr.clone().transform_down(|part| {
        Ok(if part == *old {
            Transformed::new(new.clone(), true, TreeNodeRecursion::Jump)
        } else {
            Transformed::no(part)
        })
    });
    all.ok().map(|all| all.data)
}

/// A date or a timestamp, some days or microseconds later.
fn moved(time: &ScalarValue, steps: i32) -> Option<ScalarValue> {
    match time {
        ScalarValue::Date32(days) => Some(ScalarValue::Date32(Some(days.as_ref()?.checked_add(steps)?))),
        ScalarValue::TimestampMicrosecond(at, zone) => {
            Some(ScalarValue::TimestampMicrosecond(Some(at.as_ref()?.checked_add(steps.into())?), zone.clone()))
        }
        _ => None,
    }
}

impl Buckets<'_> {
    fn sql_type(&self, time: &Expr) -> Option<SqlType> {
        match time.get_type(self.schema).ok()? {
            DataType::Date32 => Some(SqlType::Date),
            DataType::Timestamp(_, zone) => {
                Some(if zone.is_some() { SqlType::Timestamptz } else { SqlType::Timestamp })
            }
            _ => None,
        }
    }

    fn bucket<'e>(&self, expr: &'e Expr) -> Option<Bucket<'e>> {
        let (identity, [time]) = identify(expr)? else { return None };
        let own_zone = if self.sql_type(time)? == SqlType::Timestamptz { self.context.zone } else { Zone::UTC };
        let (grain, zone, is_start) = match identity {
            Identity::Truncate(unit, zone) => (*unit, *zone, true),
            Identity::Extract(Field::DayOfWeek | Field::IsoDayOfWeek | Field::DayOfYear) => {
                (Unit::Day, own_zone, false)
            }
            Identity::Extract(Field::IsoYear) => (Unit::Week, own_zone, false),
            Identity::Extract(Field::Unit(unit)) if *unit > Unit::Second => (Unit::Year.min(*unit), own_zone, false),
            Identity::Cast { to: SqlType::Date, .. } => (Unit::Day, own_zone, true),
            _ => return None,
        };
        // A named zone can skip a whole day, and then that date's midnight is the next day's.
        Some(match date_in(time).filter(|_| zone == own_zone && matches!(zone, Zone::Fixed(_))) {
            Some(date) => Bucket { time: date, grain: grain.max(Unit::Day), zone: Zone::UTC, is_start },
            None => Bucket { time, grain, zone, is_start },
        })
    }

    /// Whether no bucket of `fine` lies across two of `coarse`.
    fn fits(&self, fine: &Bucket, coarse: &Bucket) -> bool {
        // A week is the one grain that does not fit into those after it.
        let is_finer = fine.grain == coarse.grain
            || fine.grain < coarse.grain && fine.grain != Unit::Week && fine.grain <= Unit::Year;
        let phase = |zone: Zone, unit| match zone {
            Zone::Fixed(_) => zone.steady_phase(unit, (0, 0)),
            Zone::Named(_) => zone.steady_phase(unit, (self.range_of)(fine.time)?),
        };
        is_finer
            && fine.time == coarse.time
            && match (fine.grain < Unit::Day).then(|| interval::micros(fine.grain.length())) {
                Some(unit) => phase(fine.zone, unit).is_some_and(|own| phase(coarse.zone, unit) == Some(own)),
                None => fine.zone == coarse.zone,
            }
    }

    /// `wanted` over `stored`, which is the column of the rollup's `key`, if that settles it.
    pub(super) fn restate(&self, wanted: &Expr, key: &Expr, stored: &Expr) -> Option<Expr> {
        let fine = self.bucket(key)?;
        let Some(coarse) = self.bucket(wanted) else { return self.restate_bound(wanted, key, &fine, stored) };
        if !fine.is_start || !self.fits(&fine, &coarse) {
            return None;
        }
        let start =
            cast(self.context, Typed::new(stored.clone(), self.sql_type(key)?), &self.sql_type(fine.time)?).ok()?;
        replaced(wanted, fine.time, &start.expr)
    }

    /// A bound on the time that falls between two buckets is a bound on the key.
    fn restate_bound(&self, wanted: &Expr, key: &Expr, fine: &Bucket, stored: &Expr) -> Option<Expr> {
        let (time, operator, bound) = comparison(wanted)?;
        let never_falls = as_kernel(key)?.0.properties.is_monotonic;
        if !never_falls || time != fine.time && Some(time) != date_in(fine.time) {
            return None;
        }
        let (first, operator) = match operator {
            Operator::GtEq | Operator::Lt => (bound.clone(), operator),
            Operator::Gt => (moved(bound, 1)?, Operator::GtEq),
            Operator::LtEq => (moved(bound, 1)?, Operator::Lt),
            _ => return None,
        };
        let at = |expr: &Expr, value: ScalarValue| constant_value(&replaced(expr, time, &lit(value))?);
        let own = at(key, first.clone())?;
        let earlier = at(key, moved(&first, -1)?)?;
        // Around a change of offset, the local time can go back into the bucket before.
        let instant = i64::try_from(integer_of(&at(fine.time, first)?)?).ok()?;
        let offset = |shift: i64| fine.zone.offset_at(instant.checked_add(shift)?).ok();
        let is_steady = offset(-3 * HOUR)? == offset(3 * HOUR)? && (offset(-2 * DAY)? - offset(2 * DAY)?).abs() <= 7200;
        (is_steady && earlier < own).then(|| binary_expr(stored.clone(), operator, lit(own)))
    }
}
