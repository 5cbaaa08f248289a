//! Compiles a bound expression to an [`Expression`], by finding the parts that 64-bit integer kernels can compute.
//!
//! Decimals are computed unscaled, and each arithmetic node carries the largest magnitude that its SQL type allows.
//! Compiling proves nothing about overflow: that is checked for each chunk, from its columns' bounds. So every compiled
//! form but a bare column keeps the whole expression as a fallback.

use arrow::datatypes::DataType;
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::functions::core::{greatest, least};
use datafusion::logical_expr::utils::{split_binary, split_conjunction};
use datafusion::logical_expr::{Case, Expr, ExprSchemable, Operator};
use tarn_common::Result;
use tarn_common::columns::{ColumnIndex, as_column};
use tarn_types::arithmetic::Operation::{Add, Divide, Modulo, Multiply, Subtract};
use tarn_types::coerce::as_numeric;
use tarn_types::function::Identity;
use tarn_types::integer_of;
use tarn_types::kernel::identify;
use tarn_vector::kernels::Relation;
use tarn_vector::{Column, is_integer_like};

use super::Expression;
use super::expression::{CompiledExpr, Condition, IntegerExpr};
use super::general::{FallbackExpr, is_pure};

struct Compiler<'a, 's> {
    input: &'a ColumnIndex<'s>,
    /// Only the columns that the expression reads, to find its parts' types in.
    schema: &'a DFSchema,
    state: &'a dyn Session,
}

/// The scale of an integer or decimal type, and the largest magnitude that it and 64 bits both hold.
fn exact(ty: &DataType) -> Option<(u32, i64)> {
    match ty {
        DataType::Int16 => Some((0, i16::MAX.into())),
        DataType::Int32 => Some((0, i32::MAX.into())),
        DataType::Int64 => Some((0, i64::MAX)),
        DataType::Decimal128(precision, scale) => {
            Some((u32::try_from(*scale).ok()?, 10_i64.checked_pow((*precision).into()).map_or(i64::MAX, |end| end - 1)))
        }
        _ => None,
    }
}

impl Expression {
    pub fn new(expr: &Expr, schema: &DFSchema, state: &dyn Session) -> Result<Self> {
        Self::compile(expr, &ColumnIndex::new(schema), state)
    }

    pub fn all<'e>(
        exprs: impl IntoIterator<Item = &'e Expr>,
        schema: &DFSchema,
        state: &dyn Session,
    ) -> Result<Vec<Self>> {
        let input = ColumnIndex::new(schema);
        exprs.into_iter().map(|expr| Self::compile(expr, &input, state)).collect()
    }

    fn compile(expr: &Expr, input: &ColumnIndex, state: &dyn Session) -> Result<Self> {
        if let Some(column) = as_column(expr) {
            return Ok(Self::column(input.position(column)?));
        }
        let expr = &expr.clone().unalias();
        let general = FallbackExpr::new(expr, input, state)?;
        let schema = &*input.schema_for(expr)?;
        let compiler = Compiler { input, schema, state };
        let ty = expr.get_type(schema)?;
        let form = match ty {
            _ if !is_pure(expr) => CompiledExpr::General(general),
            DataType::Boolean => match compiler.special_condition(expr) {
                Some(condition) => CompiledExpr::Condition(condition, general),
                None => CompiledExpr::General(general),
            },
            _ => match compiler.special_number(expr) {
                Some(number) => CompiledExpr::Number(number, ty, general),
                None if let Some((conditions, labels)) = compiler.labels(expr, &ty) => {
                    CompiledExpr::Label(conditions, labels.into(), general)
                }
                None if let Some((condition, column)) = compiler.masked(expr) => {
                    CompiledExpr::Masked(condition, column, general)
                }
                None => CompiledExpr::General(general),
            },
        };
        Ok(Self { form })
    }

    pub fn column(position: usize) -> Self {
        Self { form: CompiledExpr::Column(position) }
    }

    /// With no kernel of ours.
    pub fn general(expr: &Expr, schema: &DFSchema, state: &dyn Session) -> Result<Self> {
        Ok(Self { form: CompiledExpr::General(FallbackExpr::new(expr, &ColumnIndex::new(schema), state)?) })
    }

    /// One for each term of `condition`'s `AND`, in their order.
    pub fn conjuncts(condition: &Expr, schema: &DFSchema, state: &dyn Session) -> Result<Vec<Self>> {
        Self::all(split_conjunction(condition), schema, state)
    }
}

impl Compiler<'_, '_> {
    fn ty(&self, expr: &Expr) -> Option<DataType> {
        expr.get_type(self.schema).ok().filter(|ty| is_integer_like(ty) || exact(ty).is_some())
    }

    fn number(&self, expr: &Expr) -> Option<IntegerExpr> {
        self.ty(expr)?;
        self.special_number(expr)
            .or_else(|| FallbackExpr::new(expr, self.input, self.state).ok().map(IntegerExpr::General))
    }

    /// `expr` with `scale` decimals, if that drops none.
    fn rescaled(&self, expr: &Expr, scale: u32, limit: i64) -> Option<Box<IntegerExpr>> {
        let (own_scale, own_limit) = exact(&self.ty(expr)?)?;
        let factor = 10_i64.checked_pow(scale.checked_sub(own_scale)?)?;
        Some(Box::new(match self.number(expr)? {
            number if factor == 1 && own_limit <= limit => number,
            IntegerExpr::Constant(Some(value)) => {
                IntegerExpr::Constant(Some(value.checked_mul(factor).filter(|v| v.unsigned_abs() <= limit as u64)?))
            }
            number => {
                IntegerExpr::Product { left: number.into(), right: IntegerExpr::Constant(Some(factor)).into(), limit }
            }
        }))
    }

    fn converted(&self, expr: &Expr, to: &DataType) -> Option<IntegerExpr> {
        let ((scale, limit), from) = (exact(to)?, self.ty(expr)?);
        // Beyond 64 bits, limits do not tell whether a cast can fail.
        let is_provable = is_integer_like(&from)
            || matches!((from, to), (DataType::Decimal128(own, _), DataType::Decimal128(wanted, _)) if own <= *wanted);
        self.rescaled(expr, scale, limit).filter(|_| is_provable).map(|number| *number)
    }

    #[recursive::recursive]
    fn special_number(&self, expr: &Expr) -> Option<IntegerExpr> {
        let ty = self.ty(expr)?;
        Some(match (expr, identify(expr)) {
            (Expr::Alias(alias), _) => self.special_number(&alias.expr)?,
            (Expr::Column(column), _) => IntegerExpr::Column(self.input.find(column)?),
            (Expr::Literal(value, _), _) if value.is_null() => IntegerExpr::Constant(None),
            (Expr::Literal(value, _), _) => IntegerExpr::Constant(Some(integer_of(value)?.try_into().ok()?)),
            (Expr::Cast(cast), _) => self.converted(&cast.expr, &ty)?,
            // Other types, such as `oid`, are integers only in Arrow, and have rules of their own.
            (_, Some((Identity::Cast { from, to, .. }, [value]))) if as_numeric(from).and(as_numeric(to)).is_some() => {
                self.converted(value, &ty)?
            }
            (_, Some((Identity::Arithmetic(operation @ (Add | Subtract)), [left, right]))) => {
                let (scale, limit) = exact(&ty)?;
                let left = self.rescaled(left, scale, i64::MAX)?;
                let right = self.rescaled(right, scale, i64::MAX)?;
                IntegerExpr::Sum { left, right, subtracts: *operation == Subtract, limit }
            }
            (_, Some((Identity::Negate, [value]))) => {
                let zero = IntegerExpr::Constant(Some(0)).into();
                let limit = exact(&ty)?.1;
                IntegerExpr::Sum { left: zero, right: self.number(value)?.into(), subtracts: true, limit }
            }
            (_, Some((Identity::Arithmetic(Multiply), [left, right]))) => {
                let scales = exact(&self.ty(left)?)?.0 + exact(&self.ty(right)?)?.0;
                let (_, limit) = exact(&ty).filter(|(scale, _)| *scale == scales)?;
                IntegerExpr::Product { left: self.number(left)?.into(), right: self.number(right)?.into(), limit }
            }
            (_, Some((Identity::Arithmetic(operation @ (Divide | Modulo)), [left, right]))) if ty.is_integer() => {
                let is_remainder = *operation == Modulo;
                IntegerExpr::Quotient {
                    left: self.number(left)?.into(),
                    right: self.number(right)?.into(),
                    is_remainder,
                }
            }
            (Expr::ScalarFunction(call), None) if call.func == greatest() || call.func == least() => {
                let values =
                    call.args.iter().map(|value| self.number(value).filter(|_| self.ty(value).as_ref() == Some(&ty)));
                IntegerExpr::Extreme { values: values.collect::<Option<_>>()?, is_greatest: call.func == greatest() }
            }
            (Expr::Case(case), _) if case.expr.is_none() => {
                // Every branch runs on every row, so none may be costly.
                let cheap = |value: &Expr| {
                    self.special_number(value).filter(|number| number.is_cheap() && self.ty(value) == Some(ty.clone()))
                };
                let branches =
                    case.when_then_expr.iter().map(|(when, then)| Some((self.condition(when)?, cheap(then)?)));
                let otherwise = case.else_expr.as_deref().map_or(Some(IntegerExpr::Constant(None)), cheap)?;
                IntegerExpr::Choice { branches: branches.collect::<Option<_>>()?, otherwise: otherwise.into() }
            }
            _ => return None,
        })
    }

    fn labels(&self, expr: &Expr, ty: &DataType) -> Option<(Vec<Condition>, Column)> {
        let (branches, otherwise) = match expr {
            Expr::Case(case) if case.expr.is_none() => (case.when_then_expr.as_slice(), case.else_expr.as_deref()),
            constant => (&[][..], Some(constant)),
        };
        let constant = |value: &Expr| value.as_literal().filter(|value| value.data_type() == *ty).cloned();
        let last = otherwise.map_or(ScalarValue::try_from(ty).ok(), constant);
        let labels = branches.iter().map(|(_, then)| constant(then)).chain([last]).collect::<Option<Vec<_>>>()?;
        let labels = ScalarValue::iter_to_array(labels).ok().filter(|_| *ty == DataType::Utf8View)?;
        Some((branches.iter().map(|(when, _)| self.condition(when)).collect::<Option<_>>()?, Column::of_array(labels)))
    }

    fn masked(&self, expr: &Expr) -> Option<(Condition, usize)> {
        let Expr::Case(Case { expr: None, when_then_expr, else_expr: None }) = expr else { return None };
        let [(when, then)] = when_then_expr.as_slice() else { return None };
        Some((self.condition(when)?, self.input.find(then.try_as_col()?)?))
    }

    fn condition(&self, expr: &Expr) -> Option<Condition> {
        self.special_condition(expr)
            .or_else(|| FallbackExpr::new(expr, self.input, self.state).ok().map(Condition::General))
    }

    #[recursive::recursive]
    fn special_condition(&self, expr: &Expr) -> Option<Condition> {
        let constant = |expr: &Expr| integer_of(expr.as_literal()?);
        let one_of = |value, mut list: Vec<i128>, negated| {
            list.sort_unstable();
            Some(Condition::OneOf { value: self.number(value)?, list, negated })
        };
        let binary = match expr {
            Expr::InList(list)
                if list.list.iter().all(|item| self.ty(item).is_some() && self.ty(item) == self.ty(&list.expr)) =>
            {
                return one_of(&list.expr, list.list.iter().map(constant).collect::<Option<_>>()?, list.negated);
            }
            Expr::BinaryExpr(binary) => binary,
            _ => return None,
        };
        if matches!(binary.op, Operator::And | Operator::Or) {
            // A test of one column that is not a number is better done once for each dictionary entry.
            let columns = expr.column_refs();
            if columns.len() == 1 && columns.iter().all(|column| self.ty(&Expr::Column((*column).clone())).is_none()) {
                return None;
            }
            let parts =
                split_binary(expr, binary.op).into_iter().map(|part| self.condition(part)).collect::<Option<_>>()?;
            return Some(if binary.op == Operator::And { Condition::all(parts) } else { Condition::any(parts) });
        }
        self.ty(&binary.left).filter(|ty| Some(ty) == self.ty(&binary.right).as_ref())?;
        let Some(value) = constant(&binary.right) else {
            let (left, right) = (self.number(&binary.left)?, self.number(&binary.right)?);
            let (left, relation, right, negated) = match binary.op {
                Operator::Eq | Operator::NotEq => (left, Relation::Equal, right, binary.op == Operator::NotEq),
                Operator::Lt | Operator::GtEq => (left, Relation::Less, right, binary.op == Operator::GtEq),
                Operator::Gt | Operator::LtEq => (right, Relation::Less, left, binary.op == Operator::LtEq),
                _ => return None,
            };
            return Some(Condition::Pair { left, relation, right, negated });
        };
        let (low, high) = match binary.op {
            Operator::NotEq => return one_of(&binary.left, vec![value], true),
            Operator::Eq => (value, value),
            Operator::Lt => (i128::MIN, value - 1),
            Operator::LtEq => (i128::MIN, value),
            Operator::Gt => (value + 1, i128::MAX),
            Operator::GtEq => (value, i128::MAX),
            _ => return None,
        };
        Some(Condition::Between(self.number(&binary.left)?, low, high))
    }
}

impl IntegerExpr {
    fn is_cheap(&self) -> bool {
        match self {
            Self::Column(_) | Self::Constant(_) | Self::Choice { .. } => true,
            Self::Sum { left, right, .. } | Self::Product { left, right, .. } | Self::Quotient { left, right, .. } => {
                left.is_cheap() && right.is_cheap()
            }
            Self::Extreme { values, .. } => values.iter().all(Self::is_cheap),
            Self::General(_) => false,
        }
    }
}

impl Condition {
    /// Ranges of one column become one range.
    fn all(parts: Vec<Self>) -> Self {
        let mut merged: Vec<Self> = Vec::new();
        for part in parts {
            match (merged.last_mut(), part) {
                (
                    Some(Self::Between(IntegerExpr::Column(column), low, high)),
                    Self::Between(IntegerExpr::Column(same), from, to),
                ) if *column == same => (*low, *high) = (from.max(*low), to.min(*high)),
                (_, part) => merged.push(part),
            }
        }
        if merged.len() == 1 { merged.remove(0) } else { Self::All(merged) }
    }

    /// The optimiser spells a short list as equalities, which become a list again.
    fn any(parts: Vec<Self>) -> Self {
        let equalities = parts.iter().map(|part| match part {
            Self::Between(IntegerExpr::Column(column), low, high) if low == high => Some((*column, *low)),
            _ => None,
        });
        match equalities.collect::<Option<Vec<_>>>() {
            Some(mut list) if list.iter().all(|(column, _)| *column == list[0].0) => {
                list.sort_unstable();
                Self::OneOf {
                    value: IntegerExpr::Column(list[0].0),
                    list: list.into_iter().map(|(_, value)| value).collect(),
                    negated: false,
                }
            }
            _ => Self::Any(parts),
        }
    }
}
