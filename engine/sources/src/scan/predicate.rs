//! From a filter expression to the [`Predicate`] that statistics can answer. The predicate may hold
//! for more rows than the filter does, never fewer.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator};
use tarn_storage::{Comparison, Field, Predicate, Schema, Test, Type, Value};
use tarn_types::function::Identity;
use tarn_types::kernel::identify;

pub fn to_predicate(filter: &Expr, schema: &Schema) -> Predicate {
    convert(filter, TruthValues { verdict: true, or_null: false }, schema).unwrap_or(Predicate::TRUE)
}

/// Holds for every row that the filter rejects. Where it cannot match, every row passes.
pub fn to_counter_predicate(filter: &Expr, schema: &Schema) -> Predicate {
    convert(filter, TruthValues { verdict: false, or_null: true }, schema).unwrap_or(Predicate::TRUE)
}

/// The values of a condition that a predicate must hold for.
#[derive(Clone, Copy)]
struct TruthValues {
    verdict: bool,
    or_null: bool,
}

/// The column under `expr`, looking only through what keeps every value's place in the order.
fn column<'a>(expr: &Expr, schema: &'a Schema) -> Option<&'a Field> {
    match (expr, identify(expr)) {
        (Expr::Column(column), _) => {
            schema.fields.iter().find(|field| field.name == column.name && field.ty.is_primitive())
        }
        (Expr::Cast(cast), _) if *cast.field.data_type() == DataType::Float64 => {
            column(&cast.expr, schema).filter(|field| field.ty == Type::Float)
        }
        (_, Some((Identity::FloatKey, [value]))) => column(value, schema),
        _ => None,
    }
}

fn value(literal: &ScalarValue) -> Option<Value> {
    Value::from_array(&literal.to_array().ok()?, 0)
}

pub(super) fn comparison(operator: Operator) -> Option<Comparison> {
    Some(match operator {
        Operator::Eq => Comparison::Eq,
        Operator::NotEq => Comparison::NotEq,
        Operator::Lt => Comparison::Lt,
        Operator::LtEq => Comparison::LtEq,
        Operator::Gt => Comparison::Gt,
        Operator::GtEq => Comparison::GtEq,
        _ => return None,
    })
}

/// `None` if statistics can tell nothing of `expr`.
#[recursive::recursive]
fn convert(expr: &Expr, wanted: TruthValues, schema: &Schema) -> Option<Predicate> {
    let negated = !wanted.verdict;
    let exactly = |expr: &Expr, test: Test| Some(Predicate::Field(column(expr, schema)?.id, test));
    // Against constants that are not NULL, a comparison is NULL only where its column is.
    let test = |expr: &Expr, test: Test| match wanted.or_null {
        true => Some(Predicate::Any(vec![exactly(expr, test)?, exactly(expr, Test::IsNull)?])),
        false => exactly(expr, test),
    };
    match expr {
        Expr::Not(inner) => convert(inner, TruthValues { verdict: negated, ..wanted }, schema),
        Expr::Literal(ScalarValue::Boolean(value), _) => {
            (!value.map_or(wanted.or_null, |value| value == wanted.verdict)).then_some(Predicate::FALSE)
        }
        Expr::Column(_) => test(expr, Test::Compare(Comparison::Eq, Value::Int((!negated).into()))),
        Expr::IsTrue(inner) => convert(inner, TruthValues { verdict: !negated, or_null: negated }, schema),
        Expr::IsFalse(inner) => convert(inner, TruthValues { verdict: negated, or_null: negated }, schema),
        Expr::IsNull(inner) => exactly(inner, if negated { Test::IsNotNull } else { Test::IsNull }),
        Expr::IsNotNull(inner) => exactly(inner, if negated { Test::IsNull } else { Test::IsNotNull }),
        Expr::BinaryExpr(binary) if matches!(binary.op, Operator::And | Operator::Or) => {
            let sides = [&binary.left, &binary.right]
                .map(|side| convert(side, wanted, schema).unwrap_or(Predicate::TRUE))
                .into();
            Some(if (binary.op == Operator::And) != negated { Predicate::All(sides) } else { Predicate::Any(sides) })
        }
        Expr::BinaryExpr(binary) => {
            let operator = if negated { binary.op.negate()? } else { binary.op };
            let (subject, operator, literal) = match binary.right.as_literal() {
                Some(literal) => (&binary.left, operator, literal),
                None => (&binary.right, operator.swap()?, binary.left.as_literal()?),
            };
            let operator = if operator == Operator::IsNotDistinctFrom { Operator::Eq } else { operator };
            test(subject, Test::Compare(comparison(operator)?, value(literal)?))
        }
        Expr::InList(list) => {
            let values = list.list.iter().map(|item| value(item.as_literal()?)).collect::<Option<Vec<_>>>()?;
            if list.negated == negated {
                return test(&list.expr, Test::one_of(values));
            }
            values
                .into_iter()
                .map(|value| test(&list.expr, Test::Compare(Comparison::NotEq, value)))
                .collect::<Option<_>>()
                .map(Predicate::All)
        }
        Expr::Like(like) if like.negated == negated && !like.case_insensitive => {
            let pattern = like.pattern.as_literal()?.try_as_str()??;
            let prefix = Value::Bytes(pattern.split(['%', '_', '\\']).next()?.into());
            let below = prefix
                .clone()
                .after_prefix(&Type::String)
                .and_then(|end| test(&like.expr, Test::Compare(Comparison::Lt, end)));
            Some(Predicate::All(vec![
                test(&like.expr, Test::Compare(Comparison::GtEq, prefix))?,
                below.unwrap_or(Predicate::TRUE),
            ]))
        }
        _ => None,
    }
}
