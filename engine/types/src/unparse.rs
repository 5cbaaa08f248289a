//! Bound expressions as SQL again, for `EXPLAIN` and for advice on rollups.
//!
//! Every expression has a text, with no more parentheses than PostgreSQL's grammar needs. What the binder adds by
//! itself, such as a widening cast or a sort key, is left out.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::{AggregateFunction, Case, WindowFunction};
use datafusion::logical_expr::{
    Expr, GroupingSet, Operator, SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits,
};

use super::arithmetic::Operation;
use super::cast::printed;
use super::datetime::Zone;
use super::function::{AggregateKind, Identity, WindowKind};
use super::kernel::identify;
use super::stored::from_arrow;
use super::window::{FrameOptions, unframed};
use super::{Numeric, SqlType, quote_name};

/// Its function is asked first for the text of each part, and so names the columns.
pub struct Unparser<'a>(pub &'a dyn Fn(&Expr) -> Option<String>);

/// How tightly an expression holds together, loosest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Precedence {
    Or,
    And,
    Not,
    Is,
    Comparison,
    Like,
    OtherOperator,
    Sum,
    Product,
    Sign,
    Atom,
}

type Sql = (String, Precedence);

fn atom(text: String) -> Sql {
    (text, Precedence::Atom)
}

fn precedence_of(operator: Operator) -> Precedence {
    use Operator::*;
    match operator {
        Or => Precedence::Or,
        And => Precedence::And,
        IsDistinctFrom | IsNotDistinctFrom => Precedence::Is,
        Eq | NotEq | Lt | LtEq | Gt | GtEq => Precedence::Comparison,
        Plus | Minus => Precedence::Sum,
        Multiply | Divide | Modulo => Precedence::Product,
        _ => Precedence::OtherOperator,
    }
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn type_of(value: &ScalarValue) -> Option<SqlType> {
    let held = value.data_type();
    let ty = match held {
        DataType::FixedSizeBinary(16) => SqlType::Uuid,
        DataType::Interval(_) => SqlType::Interval,
        DataType::Decimal256(precision, scale) => SqlType::Numeric(Numeric::exact(precision, scale.try_into().ok()?)),
        _ => from_arrow(&held).ok()?,
    };
    (ty.to_arrow() == held).then_some(ty)
}

fn literal(value: &ScalarValue) -> Sql {
    if value.is_null() {
        return atom("NULL".into());
    }
    let typed = type_of(value).and_then(|ty| {
        let text = printed(&value.to_array().ok()?, &ty, Zone::UTC).ok()?.value(0).to_owned();
        Some((text, ty))
    });
    let number = match typed {
        Some((_, SqlType::Bool)) => return atom(value.to_string()),
        Some((text, SqlType::Text)) => return atom(quoted(&text)),
        Some((text, SqlType::Int2 | SqlType::Int4 | SqlType::Int8 | SqlType::Numeric(_))) => text,
        Some((text, ty)) => return atom(format!("{}::{ty}", quoted(&text))),
        None if value.data_type().is_integer() => value.to_string(),
        None => return atom(quoted(&value.to_string())),
    };
    let precedence = if number.starts_with('-') { Precedence::Sign } else { Precedence::Atom };
    (number, precedence)
}

/// `None` if it is the one that a window has by default.
fn frame(frame: &WindowFrame, is_ordered: bool) -> Option<String> {
    let ends_with_peers = frame.units != WindowFrameUnits::Rows && frame.end_bound == WindowFrameBound::CurrentRow;
    let is_default =
        frame.start_bound.is_unbounded() && (ends_with_peers || !is_ordered && frame.end_bound.is_unbounded());
    (!is_default).then(|| frame.to_string())
}

fn not(is_negated: bool) -> &'static str {
    if is_negated { "NOT " } else { "" }
}

impl Unparser<'_> {
    pub fn text(&self, expr: &Expr) -> String {
        self.sql(expr).0
    }

    pub fn sort_key(&self, key: &SortExpr) -> String {
        let direction = match (key.asc, key.nulls_first) {
            (true, false) => "",
            (true, true) => " NULLS FIRST",
            (false, true) => " DESC",
            (false, false) => " DESC NULLS LAST",
        };
        self.text(&key.expr) + direction
    }

    fn list(&self, exprs: &[Expr]) -> String {
        Vec::from_iter(exprs.iter().map(|expr| self.text(expr))).join(", ")
    }

    /// In parentheses, unless its precedence `is_enough`.
    fn operand(&self, expr: &Expr, is_enough: impl Fn(Precedence) -> bool) -> String {
        let (text, own) = self.sql(expr);
        if is_enough(own) { text } else { format!("({text})") }
    }

    fn infix(&self, left: &Expr, symbol: &str, right: &Expr, level: Precedence) -> Sql {
        let chains = !matches!(level, Precedence::Is | Precedence::Comparison | Precedence::Like);
        let left = self.operand(left, |own| own > level || chains && own == level);
        let right = self.operand(right, |own| own > level || own == level && level <= Precedence::And);
        (format!("{left} {symbol} {right}"), level)
    }

    fn suffix(&self, expr: &Expr, words: &str, level: Precedence) -> Sql {
        (format!("{} {words}", self.operand(expr, |own| own > level)), level)
    }

    fn negative(&self, expr: &Expr) -> Sql {
        (format!("-{}", self.operand(expr, |own| own > Precedence::Sign)), Precedence::Sign)
    }

    fn sql(&self, expr: &Expr) -> Sql {
        if let Some(text) = (self.0)(expr) {
            return atom(text);
        }
        let is = |value, what: &str| self.suffix(value, &format!("IS {what}"), Precedence::Is);
        match expr {
            Expr::Alias(alias) => self.sql(&alias.expr),
            Expr::Cast(cast) => self.sql(&cast.expr),
            Expr::TryCast(cast) => self.sql(&cast.expr),
            Expr::Column(column) => atom(quote_name(&column.name)),
            Expr::Literal(value, _) => literal(value),
            Expr::BinaryExpr(both) => {
                let symbol = match both.op {
                    Operator::NotEq => "<>".into(),
                    Operator::BitwiseXor => "#".into(),
                    other => other.to_string(),
                };
                self.infix(&both.left, &symbol, &both.right, precedence_of(both.op))
            }
            Expr::Not(inner) => {
                (format!("NOT {}", self.operand(inner, |own| own == Precedence::Atom)), Precedence::Not)
            }
            Expr::Negative(inner) => self.negative(inner),
            Expr::IsNull(value) | Expr::IsUnknown(value) => is(value, "NULL"),
            Expr::IsNotNull(value) | Expr::IsNotUnknown(value) => is(value, "NOT NULL"),
            Expr::IsTrue(value) => is(value, "TRUE"),
            Expr::IsNotTrue(value) => is(value, "NOT TRUE"),
            Expr::IsFalse(value) => is(value, "FALSE"),
            Expr::IsNotFalse(value) => is(value, "NOT FALSE"),
            Expr::Like(like) => {
                let words = [not(like.negated), if like.case_insensitive { "ILIKE" } else { "LIKE" }].concat();
                self.infix(&like.expr, &words, &like.pattern, Precedence::Like)
            }
            Expr::InList(test) => {
                let words = format!("{}IN ({})", not(test.negated), self.list(&test.list));
                self.suffix(&test.expr, &words, Precedence::Like)
            }
            Expr::Between(range) => {
                let [low, high] = [&range.low, &range.high].map(|end| self.operand(end, |own| own > Precedence::Like));
                self.suffix(&range.expr, &format!("{}BETWEEN {low} AND {high}", not(range.negated)), Precedence::Like)
            }
            Expr::Case(case) => atom(self.case(case)),
            Expr::AggregateFunction(call) => atom(self.aggregate(call)),
            Expr::WindowFunction(call) => atom(self.window(call)),
            Expr::GroupingSet(GroupingSet::Rollup(keys)) => atom(format!("ROLLUP ({})", self.list(keys))),
            Expr::GroupingSet(GroupingSet::Cube(keys)) => atom(format!("CUBE ({})", self.list(keys))),
            Expr::GroupingSet(GroupingSet::GroupingSets(sets)) => {
                let sets = Vec::from_iter(sets.iter().map(|keys| format!("({})", self.list(keys))));
                atom(format!("GROUPING SETS ({})", sets.join(", ")))
            }
            Expr::ScalarFunction(call) => match identify(expr) {
                Some((identity, arguments)) => self.kernel(identity, arguments),
                None => atom(format!("{}({})", call.name(), self.list(&call.args))),
            },
            other => atom(other.variant_name().into()),
        }
    }

    fn case(&self, case: &Case) -> String {
        let mut words = vec!["CASE".to_owned()];
        words.extend(case.expr.iter().map(|value| self.text(value)));
        for (when, then) in &case.when_then_expr {
            words.push(format!("WHEN {} THEN {}", self.text(when), self.text(then)));
        }
        words.extend(case.else_expr.iter().map(|value| format!("ELSE {}", self.text(value))));
        words.join(" ") + " END"
    }

    /// `ORDER BY ...`, if there are keys.
    fn order(&self, keys: &[SortExpr]) -> Option<String> {
        let keys = Vec::from_iter(keys.iter().map(|key| self.sort_key(key)));
        (!keys.is_empty()).then(|| format!("ORDER BY {}", keys.join(", ")))
    }

    fn arguments(&self, kind: Option<AggregateKind>, arguments: &[Expr], is_distinct: bool) -> String {
        match (kind, arguments) {
            _ if is_distinct => format!("DISTINCT {}", self.list(arguments)),
            (Some(AggregateKind::Count), [Expr::Literal(value, _)]) if !value.is_null() => "*".into(),
            _ => self.list(arguments),
        }
    }

    /// ` FILTER (WHERE ...)`, or nothing.
    pub fn filter(&self, condition: Option<&Expr>) -> String {
        condition.map(|own| format!(" FILTER (WHERE {})", self.text(own))).unwrap_or_default()
    }

    fn aggregate(&self, AggregateFunction { func, params }: &AggregateFunction) -> String {
        let kind = AggregateKind::of(func);
        let name = kind.map_or(func.name(), |kind| kind.sql_name());
        let arguments = self.arguments(kind, &params.args, params.distinct);
        let order = self.order(&params.order_by).map(|order| format!(" {order}")).unwrap_or_default();
        format!("{name}({arguments}{order}){}", self.filter(params.filter.as_deref()))
    }

    fn window(&self, WindowFunction { fun, params }: &WindowFunction) -> String {
        let kind = if let Some(WindowKind::Aggregate(kind)) = WindowKind::of(fun) { Some(kind) } else { None };
        let name = kind.map_or(unframed(fun).name(), |kind| kind.sql_name());
        let arguments = self.arguments(kind, &params.args, params.distinct);
        let heeds_frame = WindowKind::of(fun).is_none_or(WindowKind::heeds_frame);
        let clauses = [
            (!params.partition_by.is_empty()).then(|| format!("PARTITION BY {}", self.list(&params.partition_by))),
            self.order(&params.order_by),
            match FrameOptions::of(fun).exclusion {
                Some(exclusion) => Some(format!("{} {}", params.window_frame, exclusion.sql())),
                None => frame(&params.window_frame, !params.order_by.is_empty()).filter(|_| heeds_frame),
            },
        ];
        let clauses = Vec::from_iter(clauses.into_iter().flatten()).join(" ");
        let nulls = params.null_treatment.map(|own| format!(" {own}")).unwrap_or_default();
        format!("{name}({arguments}){nulls}{} OVER ({clauses})", self.filter(params.filter.as_deref()))
    }

    fn kernel(&self, identity: &Identity, arguments: &[Expr]) -> Sql {
        use Identity::*;
        let call = |name: &str| atom(format!("{name}({})", self.list(arguments)));
        let cast = |value, to: &dyn std::fmt::Display| atom(format!("CAST({} AS {to})", self.text(value)));
        let part_of = |whole| self.operand(whole, |own| own == Precedence::Atom);
        match (identity, arguments) {
            (Arithmetic(operation), [left, right]) => {
                let is_sum = matches!(operation, Operation::Add | Operation::Subtract);
                let level = if is_sum { Precedence::Sum } else { Precedence::Product };
                self.infix(left, operation.symbol(), right, level)
            }
            (AddTime, [left, right]) => self.infix(left, "+", right, Precedence::Sum),
            (Like, [text, pattern]) => self.infix(text, "LIKE", pattern, Precedence::Like),
            (Regex { ignore_case }, [text, pattern]) => {
                self.infix(text, if *ignore_case { "~*" } else { "~" }, pattern, Precedence::OtherOperator)
            }
            (JoinTexts, [left, right]) => self.infix(left, "||", right, Precedence::OtherOperator),
            (JsonOperator { symbol, .. }, [left, right]) => self.infix(left, symbol, right, Precedence::OtherOperator),
            (Negate, [value]) => self.negative(value),
            (FloatKey | SortKey | Unchanged | Flatten | SetElement | LikeEscape(Some('\\')), [value]) => {
                self.sql(value)
            }
            (LikeEscape(_), _) => call("like_escape"),
            (SimilarEscape(_), _) => call("similar_to_escape"),
            (Cast { to, .. }, [value]) => cast(value, to),
            (Print(_), [value]) => cast(value, &"text"),
            (HugeLiteral, [value]) => cast(value, &"numeric"),
            (ToJson(_), _) => call("to_json"),
            (RoundTime(digits), [value]) => atom(format!("round({}, {digits})", self.text(value))),
            (Extract(field), [value]) => atom(format!("extract({field} FROM {})", self.text(value))),
            (Truncate(unit, _), [value]) => atom(format!("date_trunc('{unit}', {})", self.text(value))),
            (Square(_), [value]) => self.infix(value, "*", value, Precedence::Product),
            (Array, _) => atom(format!("ARRAY[{}]", self.list(arguments))),
            (Row, _) => call("ROW"),
            (Subscript, [array, index]) => atom(format!("{}[{}]", part_of(array), self.text(index))),
            (Field(position), [record]) => atom(format!("({}).f{}", self.text(record), position + 1)),
            (Builtin { name, .. } | Opaque { name, .. }, _) => call(name),
            (other, _) => call(&other.to_string()),
        }
    }
}
