//! Operators and predicates.

use arrow::array::{Array, AsArray};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit};
use sqlparser::ast::{self, BinaryOperator as Binary, Expr as Sql, UnaryOperator};
use tarn_common::Result;
use tarn_common::error::{fail, unsupported};
use tarn_types::arithmetic::{self, Operation, no_operator};
use tarn_types::cast::{cast, print};
use tarn_types::coerce::{common_type, settle, to_boolean};
use tarn_types::compare::{self, compare, join_terms};
use tarn_types::kernel::call;
use tarn_types::repeated::drawn_once;
use tarn_types::{Context, SqlType, Typed, functions, nested, pattern};

use super::Binder;
use super::expr::ExprScope;

fn comparison(operator: &Binary) -> Option<Operator> {
    Some(match operator {
        Binary::Eq => Operator::Eq,
        Binary::NotEq => Operator::NotEq,
        Binary::Lt => Operator::Lt,
        Binary::LtEq => Operator::LtEq,
        Binary::Gt => Operator::Gt,
        Binary::GtEq => Operator::GtEq,
        _ => return None,
    })
}

fn signed_number(expr: &Sql) -> Option<(&str, bool)> {
    match expr {
        Sql::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, false), .. }) => Some((digits, false)),
        Sql::Nested(inner) => signed_number(inner),
        Sql::UnaryOp { op: UnaryOperator::Minus, expr } => {
            signed_number(expr).map(|(digits, is_negative)| (digits, !is_negative))
        }
        _ => None,
    }
}

fn negated_if(negated: bool, value: Typed) -> Typed {
    if negated { Typed::boolean(!value.expr) } else { value }
}

/// Rows are equal if all their fields are, and are ordered by the first fields that differ.
fn compare_rows(context: &Context, left: &[Typed], operator: Operator, right: &[Typed]) -> Result<Typed> {
    let whole = |fields: &[Typed]| {
        if let [value] = fields { Ok(value.clone()) } else { functions::call(context, "row", fields.to_vec()) }
    };
    if left.len() <= 1 || right.len() <= 1 {
        return compare(context, whole(left)?, operator, whole(right)?);
    }
    if left.len() != right.len() {
        fail!(SYNTAX_ERROR, "unequal number of entries in row expressions");
    }
    let each = |operator| {
        left.iter()
            .zip(right)
            .map(|(l, r)| Ok(compare(context, l.clone(), operator, r.clone())?.expr))
            .collect::<Result<Vec<_>>>()
    };
    Ok(Typed::boolean(match operator {
        Operator::Eq | Operator::IsNotDistinctFrom => join_terms(each(operator)?, Operator::And),
        Operator::NotEq | Operator::IsDistinctFrom => join_terms(each(operator)?, Operator::Or),
        _ => {
            let strictly =
                each(if matches!(operator, Operator::Lt | Operator::LtEq) { Operator::Lt } else { Operator::Gt })?;
            let last = each(operator)?.remove(left.len() - 1);
            strictly
                .into_iter()
                .zip(each(Operator::Eq)?)
                .rev()
                .skip(1)
                .fold(last, |rest, (differs, equal)| differs.or(equal.and(rest)))
        }
    }))
}

impl<'q> Binder<'q> {
    pub(crate) fn operator(&mut self, expr: &'q Sql, place: &ExprScope<'_, 'q>) -> Result<Typed> {
        let context = self.context;
        let mut truth = |operand, test: fn(Expr) -> Expr| Ok(Typed::boolean(test(self.boolean(operand, "IS", place)?)));
        match expr {
            Sql::IsTrue(operand) => truth(operand, Expr::is_true),
            Sql::IsNotTrue(operand) => truth(operand, Expr::is_not_true),
            Sql::IsFalse(operand) => truth(operand, Expr::is_false),
            Sql::IsNotFalse(operand) => truth(operand, Expr::is_not_false),
            Sql::IsUnknown(operand) => truth(operand, Expr::is_null),
            Sql::IsNotUnknown(operand) => truth(operand, Expr::is_not_null),
            Sql::IsNull(operand) => self.null_test(operand, false, place),
            Sql::IsNotNull(operand) => self.null_test(operand, true, place),
            Sql::IsDistinctFrom(left, right) => self.comparison(left, Operator::IsDistinctFrom, right, place),
            Sql::IsNotDistinctFrom(left, right) => self.comparison(left, Operator::IsNotDistinctFrom, right, place),
            Sql::UnaryOp { op, expr } => self.unary(*op, expr, place),
            Sql::BinaryOp { op: op @ (Binary::And | Binary::Or), .. } => self.chain(expr, op, place),
            Sql::BinaryOp { left, op: Binary::Overlaps, right } => {
                functions::call(context, "overlaps", [self.row(left, place)?, self.row(right, place)?].concat())
            }
            Sql::BinaryOp { left, op, right } => match comparison(op) {
                Some(operator) => self.comparison(left, operator, right, place),
                None => binary(context, self.expr(left, place)?, op, self.expr(right, place)?),
            },
            Sql::Between { expr, negated, low, high } => {
                let (value, low, high) = (self.row(expr, place)?, self.row(low, place)?, self.row(high, place)?);
                let within = compare_rows(context, &value, Operator::GtEq, &low)?
                    .expr
                    .and(compare_rows(context, &value, Operator::LtEq, &high)?.expr);
                Ok(negated_if(*negated, Typed::boolean(within)))
            }
            Sql::InList { expr, list, negated } => Ok(negated_if(*negated, self.in_list(expr, list, place)?)),
            Sql::InSubquery { expr, subquery, negated } => {
                let sought = self.row(expr, place)?;
                Ok(negated_if(*negated, self.any_subquery(sought, Operator::Eq, subquery, place.columns)?))
            }
            Sql::Exists { subquery, negated } => Ok(negated_if(*negated, self.exists(subquery, place.columns)?)),
            Sql::AnyOp { left, compare_op, right, .. } => self.quantified(left, compare_op, false, right, place),
            Sql::AllOp { left, compare_op, right } => self.quantified(left, compare_op, true, right, place),
            Sql::Like { negated, any: false, expr: text, pattern, escape_char }
            | Sql::ILike { negated, any: false, expr: text, pattern, escape_char }
            | Sql::SimilarTo { negated, expr: text, pattern, escape_char } => {
                let escape = match escape_char
                    .as_ref()
                    .map(|escape| self.literal(&escape.value))
                    .transpose()?
                    .as_ref()
                    .map(Typed::literal_text)
                {
                    None => Some('\\'),
                    Some(Some(escape)) if escape.chars().count() <= 1 => escape.chars().next(),
                    Some(_) => fail!(INVALID_ESCAPE, "invalid escape string: it must be empty or one character"),
                };
                let (text, pattern) =
                    pattern_operands(context, self.expr(text, place)?, "~~", self.expr(pattern, place)?)?;
                let matches = match expr {
                    Sql::SimilarTo { .. } => {
                        pattern::regex_match(text, pattern::similar_to_regex(pattern, escape), false)
                    }
                    _ => pattern::like(text, pattern, escape, matches!(expr, Sql::ILike { .. })),
                };
                Ok(negated_if(*negated, matches))
            }
            other => Err(unsupported(format!("the expression \"{other}\""))),
        }
    }

    /// Any expression but `(a, b)` or `ROW(a, b)` is a row of one.
    fn row(&mut self, expr: &'q Sql, place: &ExprScope<'_, 'q>) -> Result<Vec<Typed>> {
        self.row_fields(expr, place)?.map_or_else(|| self.exprs([expr], place), Ok)
    }

    /// A row is tested by its fields, and those are not looked into.
    fn null_test(&mut self, operand: &'q Sql, is_negated: bool, place: &ExprScope<'_, 'q>) -> Result<Typed> {
        let fields = match self.row_fields(operand, place)? {
            Some(fields) => fields,
            None => match self.expr(operand, place)? {
                record @ Typed { ty: SqlType::Struct(_), .. } => return Ok(nested::null_test(record, is_negated)),
                value => vec![value],
            },
        };
        let test = if is_negated { Expr::is_not_null } else { Expr::is_null };
        Ok(Typed::boolean(join_terms(fields.into_iter().map(|field| test(field.expr)).collect(), Operator::And)))
    }

    fn comparison(
        &mut self,
        left: &'q Sql,
        operator: Operator,
        right: &'q Sql,
        place: &ExprScope<'_, 'q>,
    ) -> Result<Typed> {
        let left = self.row(left, place)?;
        let right = match right {
            Sql::Subquery(query) if left.len() > 1 => self.row_subquery(query, place.columns)?,
            other => self.row(other, place)?,
        };
        let width = left.len();
        drawn_once([left, right].concat(), if width > 1 { usize::MAX } else { 0 }, |all| {
            compare_rows(self.context, &all[..width], operator, &all[width..])
        })
    }

    /// A run of `AND` or of `OR`, walked in a loop because it can be very long.
    fn chain(&mut self, mut expr: &'q Sql, operator: &Binary, place: &ExprScope<'_, 'q>) -> Result<Typed> {
        let mut terms = Vec::new();
        while let Sql::BinaryOp { left, op, right } = expr
            && op == operator
        {
            terms.push(right.as_ref());
            expr = left;
        }
        let (name, operator) = if *operator == Binary::And { ("AND", Operator::And) } else { ("OR", Operator::Or) };
        let terms = std::iter::once(expr).chain(terms.into_iter().rev()).map(|term| self.boolean(term, name, place));
        Ok(Typed::boolean(join_terms(terms.collect::<Result<_>>()?, operator)))
    }

    fn unary(&mut self, operator: UnaryOperator, operand: &'q Sql, place: &ExprScope<'_, 'q>) -> Result<Typed> {
        match (operator, operand) {
            (UnaryOperator::Not, _) => Ok(Typed::boolean(!self.boolean(operand, "NOT", place)?)),
            // The sign belongs to the number, so that the smallest integer is one.
            (UnaryOperator::Minus, _) if let Some((digits, is_negative)) = signed_number(operand) => {
                self.number(&format!("{}{digits}", if is_negative { "" } else { "-" }))
            }
            (UnaryOperator::PGAbs, _) => functions::call(self.context, "abs", vec![self.expr(operand, place)?]),
            (UnaryOperator::PGSquareRoot, _) => functions::call(
                self.context,
                "sqrt",
                vec![cast(self.context, self.expr(operand, place)?, &SqlType::Float8)?],
            ),
            (UnaryOperator::Minus, _) => arithmetic::negate(self.context, self.expr(operand, place)?),
            (UnaryOperator::Plus | UnaryOperator::BitwiseNot, _) => match self.expr(operand, place)? {
                value if operator == UnaryOperator::Plus && value.ty.is_number() => Ok(value),
                value if value.ty.is_integer() => {
                    binary(self.context, value, &Binary::PGBitwiseXor, Typed::new(lit(-1_i16), SqlType::Int2))
                }
                value => fail!(UNKNOWN_FUNCTION, "operator does not exist: {operator} {}", value.ty.name()),
            },
            _ => Err(unsupported(format!("the operator {operator}"))),
        }
    }

    fn in_list(&mut self, sought: &'q Sql, list: &'q [Sql], place: &ExprScope<'_, 'q>) -> Result<Typed> {
        let mut sought = self.row(sought, place)?;
        if sought.len() == 1 {
            sought.extend(self.exprs(list, place)?);
            return drawn_once(sought, 1, |mut all| compare::in_list(self.context, all.remove(0), all));
        }
        let terms = list
            .iter()
            .map(|item| Ok(compare_rows(self.context, &sought, Operator::Eq, &self.row(item, place)?)?.expr));
        Ok(Typed::boolean(join_terms(terms.collect::<Result<_>>()?, Operator::Or)))
    }

    /// `x op ALL (s)` is `NOT (x opposite-op ANY (s))`.
    fn quantified(
        &mut self,
        left: &'q Sql,
        written: &Binary,
        is_all: bool,
        right: &'q Sql,
        place: &ExprScope<'_, 'q>,
    ) -> Result<Typed> {
        if comparison(written).is_none() {
            return self.quantified_pattern(left, written, is_all, right, place);
        }
        let operator = comparison(written).and_then(|operator| if is_all { operator.negate() } else { Some(operator) });
        let operator = operator.ok_or_else(|| unsupported(format!("{written} with ANY or ALL")))?;
        let any = match right {
            Sql::Subquery(query) => {
                self.row(left, place).and_then(|sought| self.any_subquery(sought, operator, query, place.columns))?
            }
            array => drawn_once(self.exprs([left, array], place)?, 1, |both| {
                compare::any(self.context, both[0].clone(), operator, both[1].clone())
            })?,
        };
        Ok(negated_if(is_all, any))
    }

    /// `LIKE ANY` and its kin, over patterns that are listed or constant.
    fn quantified_pattern(
        &mut self,
        left: &'q Sql,
        written: &Binary,
        is_all: bool,
        right: &'q Sql,
        place: &ExprScope<'_, 'q>,
    ) -> Result<Typed> {
        let (text, patterns) = (self.expr(left, place)?, self.expr(right, place)?);
        let patterns = cast(self.context, patterns, &SqlType::array_of(SqlType::Text))?;
        let patterns: Vec<_> = match (patterns.literal(), right) {
            (_, Sql::Array(listed)) => self.exprs(&listed.elem, place)?,
            (Some(ScalarValue::List(list)), _) if list.is_valid(0) => {
                list.value(0).as_string_view().iter().map(|own| Typed::untyped(own.map(str::to_owned))).collect()
            }
            _ if patterns.literal().is_some() || patterns.parameter_name().is_some() => vec![Typed::untyped(None)],
            _ => return Err(unsupported(format!("{written} with ANY or ALL of a computed array"))),
        };
        let terms = patterns.into_iter().map(|pattern| {
            Ok(to_boolean(self.context, "ANY", binary(self.context, text.clone(), written, pattern)?)?.expr)
        });
        Ok(Typed::boolean(join_terms(terms.collect::<Result<_>>()?, if is_all { Operator::And } else { Operator::Or })))
    }
}

/// Patterns see `char(n)` with its padding.
fn pattern_operands(context: &Context, text: Typed, symbol: &str, pattern: Typed) -> Result<(Typed, Typed)> {
    if ![&text, &pattern].iter().all(|side| side.ty.is_text() || side.ty == SqlType::Unknown) {
        return Err(no_operator(&text.ty, symbol, &pattern.ty));
    }
    Ok((print(context, text)?, cast(context, pattern, &SqlType::Text)?))
}

fn binary(context: &Context, left: Typed, operator: &Binary, right: Typed) -> Result<Typed> {
    let symbol = match operator {
        Binary::PGCustomBinaryOperator(parts) if parts.len() == 1 || parts[0] == "pg_catalog" => {
            parts[parts.len() - 1].clone()
        }
        other => other.to_string(),
    };
    let bitwise = |operator, left: Typed, right: Typed| match common_type(&left.ty, &right.ty)
        .filter(SqlType::is_integer)
    {
        Some(ty) => {
            Ok(Typed::new(binary_expr(cast(context, left, &ty)?.expr, operator, cast(context, right, &ty)?.expr), ty))
        }
        None => Err(no_operator(&left.ty, &symbol, &right.ty)),
    };
    if let Some(result) = functions::json::operator(context, &left, &symbol, &right)? {
        return Ok(result);
    }
    match symbol.as_str() {
        "@>" | "<@" | "&&" if [&left, &right].iter().any(|side| matches!(side.ty, SqlType::Array(_))) => {
            let missing = no_operator(&left.ty, &symbol, &right.ty);
            functions::arrays::containment(context, left, &symbol, right)?.ok_or(missing)
        }
        "+" => arithmetic::apply(context, Operation::Add, left, right),
        "-" => arithmetic::apply(context, Operation::Subtract, left, right),
        "*" => arithmetic::apply(context, Operation::Multiply, left, right),
        "/" => arithmetic::apply(context, Operation::Divide, left, right),
        "%" => arithmetic::apply(context, Operation::Modulo, left, right),
        "^" => functions::call(context, "power", vec![left, right]),
        "^@" => functions::call(context, "starts_with", vec![left, right]),
        "=" => compare(context, left, Operator::Eq, right),
        "||" => concatenate(context, left, right),
        "&" => bitwise(Operator::BitwiseAnd, left, right),
        "|" => bitwise(Operator::BitwiseOr, left, right),
        // Not DataFusion's operator, whose simplifier makes `x # x` zero even for NULL.
        "#" => {
            let either = bitwise(Operator::BitwiseOr, left.clone(), right.clone())?;
            let both = bitwise(Operator::BitwiseAnd, left, right)?;
            Ok(call("xor", either.ty.clone(), [either, both], |a| {
                Ok(arrow::compute::kernels::numeric::sub_wrapping(&a.array(0)?, &a.array(1)?)?)
            }))
        }
        "<<" | ">>" if matches!(left.ty, SqlType::Int4 | SqlType::Int8) && right.ty.is_integer() => {
            let by = cast(context, right, &left.ty)?;
            bitwise(if symbol == "<<" { Operator::BitwiseShiftLeft } else { Operator::BitwiseShiftRight }, left, by)
        }
        "~" | "~*" | "!~" | "!~*" | "~~" | "~~*" | "!~~" | "!~~*" => {
            let ((text, pattern), ignore_case) =
                (pattern_operands(context, left, &symbol, right)?, symbol.ends_with('*'));
            let matches = if symbol.contains("~~") {
                pattern::like(text, pattern, Some('\\'), ignore_case)
            } else {
                pattern::regex_match(text, pattern, ignore_case)
            };
            Ok(negated_if(symbol.starts_with('!'), matches))
        }
        _ => Err(unsupported(format!("the operator {symbol} for {} and {}", left.ty.name(), right.ty.name()))),
    }
}

fn concatenate(context: &Context, left: Typed, right: Typed) -> Result<Typed> {
    let is = |test: fn(&SqlType) -> bool| test(&left.ty) || test(&right.ty);
    if is(|ty| matches!(ty, SqlType::Array(_))) {
        let as_array = |side: Typed| {
            if matches!(side.ty, SqlType::Array(_) | SqlType::Unknown) {
                Ok(side)
            } else {
                nested::array(context, vec![side])
            }
        };
        return functions::call(context, "array_cat", vec![as_array(left)?, as_array(right)?]);
    }
    if is(|ty| ty.unconstrained() == SqlType::Bytea) && !is(SqlType::is_text) {
        return functions::call(context, "byteacat", vec![left, right]);
    }
    if !is(|ty| ty.is_text() || *ty == SqlType::Unknown) {
        return Err(no_operator(&left.ty, "||", &right.ty));
    }
    let text = |side| cast(context, settle(context, side)?, &SqlType::Text);
    Ok(functions::join_texts(text(left)?, text(right)?))
}
