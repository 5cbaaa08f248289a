//! Our conditions, sort keys and aggregates in a remote's SQL. Each gives `None` unless the answer is sure to be ours.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan, Operator, SortExpr};
use tarn_types::SqlType;
use tarn_types::function::{AggregateKind, Identity};
use tarn_types::kernel::identify;
use tarn_types::stored::from_arrow;

use super::RemoteTable;
use super::dialect::Dialect;
use super::types::{Lookups, RemoteColumn};

/// A remote has limits of its own on a query's depth and length.
const DEEPEST_CONDITION: usize = 64;
const MOST_CONDITION_BYTES: usize = 512 << 10;

/// For expressions over a plan that only projects a remote table.
pub struct Translator<'a> {
    plan: &'a LogicalPlan,
    table: RemoteTable,
}

/// How deep a condition lies, and whether false would do there in place of NULL.
#[derive(Clone, Copy)]
struct Depth {
    levels: usize,
    is_filter: bool,
}

const TOP: Depth = Depth { levels: 0, is_filter: true };

/// Whether every value stays the same number, so that the remote needs no cast.
fn widens(from: &DataType, to: &DataType) -> bool {
    let digits = |ty: &DataType| match *ty {
        DataType::Int16 => Some((5, 0)),
        DataType::Int32 => Some((10, 0)),
        DataType::Int64 => Some((19, 0)),
        DataType::Decimal128(precision, scale) => Some((i16::from(precision) - i16::from(scale), scale)),
        _ => None,
    };
    match digits(from).zip(digits(to)) {
        Some((own, wider)) => own.0 <= wider.0 && own.1 <= wider.1 && (from.is_integer() || !to.is_integer()),
        None => from == to || (from, to) == (&DataType::Float32, &DataType::Float64),
    }
}

impl<'a> Translator<'a> {
    /// `None` for any other plan, and if the table's rows are limited already.
    pub fn over(plan: &'a LogicalPlan) -> Option<Self> {
        let mut below = plan;
        while let LogicalPlan::Projection(_) = below {
            below = below.inputs()[0];
        }
        let LogicalPlan::TableScan(scan) = below else { return None };
        let table = RemoteTable::scanned_by(scan)?;
        (table.takes_work && table.limit.is_none() && scan.fetch.is_none()).then_some(Self { plan, table })
    }

    /// The column whose value `expr` has over `plan`, and whether by its key.
    #[recursive::recursive]
    fn column_in(&self, plan: &LogicalPlan, expr: &Expr) -> Option<(&RemoteColumn, bool)> {
        match (expr, plan) {
            (Expr::Alias(alias), _) => self.column_in(plan, &alias.expr),
            (Expr::Cast(cast), _) => {
                let from = cast.expr.get_type(plan.schema()).ok()?;
                let to = expr.get_type(plan.schema()).ok()?;
                self.column_in(plan, &cast.expr).filter(|_| widens(&from, &to))
            }
            (Expr::Column(column), LogicalPlan::TableScan(_)) => {
                self.table.columns.iter().find(|own| own.name == column.name && own.ty.is_ok()).map(|own| (own, false))
            }
            (Expr::Column(column), LogicalPlan::Projection(projection)) => {
                self.column_in(&projection.input, &projection.expr[plan.schema().maybe_index_of_column(column)?])
            }
            _ => match identify(expr)? {
                (Identity::FloatKey, [value]) => self.column_in(plan, value).map(|(column, _)| (column, true)),
                _ => None,
            },
        }
    }

    fn column(&self, expr: &Expr) -> Option<&RemoteColumn> {
        self.column_in(self.plan, expr).map(|(column, _)| column)
    }

    /// A remote compares floats as we compare their keys, and not their bits.
    fn compared(&self, expr: &Expr) -> Option<&str> {
        let (column, is_key) = self.column_in(self.plan, expr)?;
        column.exact.as_deref().filter(|_| is_key || !column.ty.as_ref().is_ok_and(SqlType::is_float))
    }

    fn sorted(&self, expr: &Expr) -> Option<&str> {
        self.compared(expr).filter(|_| self.column(expr).is_some_and(|column| column.is_sortable))
    }

    fn operand(&self, expr: &Expr) -> Option<String> {
        match expr.as_literal() {
            Some(value) => self.table.dialect().constant(value),
            None => self.compared(expr).map(Into::into),
        }
    }

    /// `test` is the SQL after the subject, and has `others` in it.
    fn comparison(
        &self,
        subject: &Expr,
        test: &str,
        others: &[Expr],
        operator: Operator,
        depth: Depth,
    ) -> Option<String> {
        let (column, exact) = (self.column(subject)?, self.compared(subject)?);
        // MariaDB would round 0.1 to look it up in an index of integers, and take what it found for equal.
        if self.table.dialect() == Dialect::Mysql
            && let Ok(ty) = &column.ty
            && subject.get_type(self.plan.schema()).ok()? != ty.to_arrow()
        {
            return Some(format!("({exact} + 0 {test})"));
        }
        let is_ascii = |other: &Expr| other.as_literal().and_then(|own| own.try_as_str()?).is_some_and(str::is_ascii);
        let may_look_up = match column.lookups {
            Lookups::None => false,
            Lookups::EqualToAscii => operator == Operator::Eq && others.iter().all(is_ascii),
            Lookups::EqualToOne => operator == Operator::Eq && others.len() == 1,
            Lookups::Equal => operator == Operator::Eq,
            Lookups::All => operator != Operator::NotEq,
        };
        Some(match may_look_up && depth.is_filter && others.iter().all(|other| other.as_literal().is_some()) {
            true => format!("({} {test} AND {exact} {test})", self.table.dialect().column(&column.name)),
            false => format!("({exact} {test})"),
        })
    }

    /// The pattern's escape is the backslash.
    fn like(&self, text: &Expr, pattern: &Expr) -> Option<String> {
        let dialect = self.table.dialect();
        let exact = self.compared(text)?;
        let pattern = pattern.as_literal()?.try_as_str()??;
        let mut chars = pattern.chars();
        let mut respelled = String::new();
        while let Some(c) = chars.next() {
            match c {
                '\\' => match chars.next().filter(|escaped| matches!(escaped, '%' | '_' | '\\'))? {
                    '\\' => respelled.push('\\'),
                    wildcard => respelled.extend(['!', wildcard]),
                },
                '!' => respelled.push_str("!!"),
                other => respelled.push(other),
            }
        }
        let pattern = dialect.constant(&ScalarValue::Utf8View(Some(respelled)))?;
        Some(match dialect {
            Dialect::Postgres => format!("({exact} LIKE {pattern} ESCAPE '!')"),
            // Among bytes, `_` would match a part of a character.
            Dialect::Mysql => format!("(CONVERT({exact} USING utf8mb4) COLLATE utf8mb4_bin LIKE {pattern} ESCAPE '!')"),
        })
    }

    fn binary(&self, left: &Expr, operator: Operator, right: &Expr, depth: Depth) -> Option<String> {
        use Operator::*;
        match (operator, self.table.dialect()) {
            (And | Or, _) => {
                Some(format!("({} {operator} {})", self.condition(left, depth)?, self.condition(right, depth)?))
            }
            _ if left.as_literal().is_some() && right.as_literal().is_none() => {
                self.binary(right, operator.swap()?, left, depth)
            }
            (Eq | NotEq | Lt | LtEq | Gt | GtEq, _) => {
                let test = format!("{operator} {}", self.operand(right)?);
                self.comparison(left, &test, std::slice::from_ref(right), operator, depth)
            }
            (IsNotDistinctFrom, dialect) => {
                let symbol = if dialect == Dialect::Mysql { "<=>" } else { "IS NOT DISTINCT FROM" };
                let test = format!("{symbol} {}", self.operand(right)?);
                self.comparison(left, &test, std::slice::from_ref(right), Eq, depth)
            }
            (IsDistinctFrom, _) => {
                let same = self.binary(left, IsNotDistinctFrom, right, Depth { is_filter: false, ..depth })?;
                Some(format!("(NOT {same})"))
            }
            _ => None,
        }
    }

    fn condition(&self, expr: &Expr, depth: Depth) -> Option<String> {
        let depth = Some(Depth { levels: depth.levels + 1, ..depth }).filter(|own| own.levels <= DEEPEST_CONDITION)?;
        let inside = Depth { is_filter: false, ..depth };
        let tested = |inner: &Expr, test: &str| {
            let value = self.column(inner).map(|column| column.value.clone()).or_else(|| self.condition(inner, inside));
            Some(format!("({} IS {test})", value?))
        };
        match expr {
            Expr::Literal(ScalarValue::Boolean(None), _) => Some("NULL".into()),
            Expr::Literal(ScalarValue::Boolean(_), _) | Expr::Column(_) => self.operand(expr),
            Expr::BinaryExpr(both) => self.binary(&both.left, both.op, &both.right, depth),
            Expr::Not(inner) => Some(format!("(NOT {})", self.condition(inner, inside)?)),
            Expr::IsNull(inner) | Expr::IsUnknown(inner) => tested(inner, "NULL"),
            Expr::IsNotNull(inner) | Expr::IsNotUnknown(inner) => tested(inner, "NOT NULL"),
            Expr::IsTrue(inner) => tested(inner, "TRUE"),
            Expr::IsFalse(inner) => tested(inner, "FALSE"),
            Expr::IsNotTrue(inner) => tested(inner, "NOT TRUE"),
            Expr::IsNotFalse(inner) => tested(inner, "NOT FALSE"),
            Expr::InList(list) if !list.list.is_empty() => {
                let items = list.list.iter().map(|item| self.table.dialect().constant(item.as_literal()?));
                let items = items.collect::<Option<Vec<_>>>()?;
                let not = if list.negated { "NOT " } else { "" };
                self.comparison(
                    &list.expr,
                    &format!("{not}IN ({})", items.join(", ")),
                    &list.list,
                    if list.negated { Operator::NotEq } else { Operator::Eq },
                    depth,
                )
            }
            Expr::Like(like) if !like.case_insensitive && like.escape_char.is_none() => {
                self.like(&like.expr, &like.pattern).map(|sql| if like.negated { format!("(NOT {sql})") } else { sql })
            }
            _ => match identify(expr)? {
                (Identity::Like, [text, pattern]) => self.like(text, pattern),
                (Identity::Unchanged, [inner]) => self.condition(inner, depth),
                _ => None,
            },
        }
    }

    /// The table under the `conditions` that it can take, and then those and the rest.
    pub fn filtered(&self, conditions: Vec<&Expr>) -> Option<(RemoteTable, Vec<Expr>, Vec<Expr>)> {
        let mut table = self.table.clone();
        let mut taken = Vec::new();
        let mut rest = Vec::new();
        let mut room = MOST_CONDITION_BYTES;
        for condition in conditions {
            match self.condition(condition, TOP).filter(|sql| sql.len() <= room && table.groups.is_none()) {
                Some(sql) => {
                    room -= sql.len();
                    table.conditions.push(sql);
                    taken.push(condition.clone());
                }
                None => rest.push(condition.clone()),
            }
        }
        (!taken.is_empty()).then_some((table, taken, rest))
    }

    /// The table's first `rows` in `order`.
    pub fn limited(&self, order: &[SortExpr], rows: usize) -> Option<RemoteTable> {
        let keys = order.iter().map(|key| {
            let value = self.sorted(&key.expr)?;
            let direction = if key.asc { "ASC" } else { "DESC" };
            Some(match (self.table.dialect(), key.nulls_first) {
                (Dialect::Postgres, true) => format!("{value} {direction} NULLS FIRST"),
                (Dialect::Postgres, false) => format!("{value} {direction} NULLS LAST"),
                (Dialect::Mysql, true) => format!("{value} IS NOT NULL, {value} {direction}"),
                (Dialect::Mysql, false) => format!("{value} IS NULL, {value} {direction}"),
            })
        });
        let mut table = self.table.clone();
        (table.order, table.limit) = (keys.collect::<Option<_>>()?, Some(i64::try_from(rows).map(|_| rows).ok()?));
        Some(table)
    }

    /// The call, and the column that it is of.
    fn call(&self, expr: &Expr) -> Option<(String, Option<&RemoteColumn>)> {
        let call = match expr {
            Expr::Alias(alias) => return self.call(&alias.expr),
            Expr::AggregateFunction(call) if call.params.order_by.is_empty() => call,
            _ => return None,
        };
        let ([argument], is_distinct) = (call.params.args.as_slice(), call.params.distinct) else { return None };
        let column = self.column(argument);
        let ty = column.and_then(|column| column.ty.as_ref().ok());
        // A sum of floats depends on the order of the rows.
        let is_exact = ty.is_some_and(|ty| ty.is_number() && !ty.is_float());
        let is_ordered = is_exact || ty.is_some_and(|ty| ty.is_text() || ty.is_instant() || *ty == SqlType::Time);
        let kind = AggregateKind::of(&call.func)?;
        let value = match (kind, is_distinct) {
            (AggregateKind::Count, false) if argument.as_literal().is_some_and(|value| !value.is_null()) => "1",
            (AggregateKind::Count, false) => column?.value.as_str(),
            (AggregateKind::Count, true) if is_ordered => self.sorted(argument)?,
            (AggregateKind::Sum, false) if is_exact => self.compared(argument)?,
            (AggregateKind::Min | AggregateKind::Max, false) if is_ordered => self.sorted(argument)?,
            _ => return None,
        };
        let value = match &call.params.filter {
            Some(filter) => format!("CASE WHEN {} THEN {value} END", self.condition(filter, TOP)?),
            None => value.into(),
        };
        let sql = format!("{}({}{value})", kind.sql_name(), if is_distinct { "DISTINCT " } else { "" });
        (sql.len() <= MOST_CONDITION_BYTES).then_some((sql, column))
    }

    /// A table with the aggregate's rows, and its columns under other names.
    pub fn grouped(&self, aggregate: &Aggregate) -> Option<RemoteTable> {
        let keys = aggregate.group_expr.iter().map(|key| {
            // Of 0 and -0, the remote would give whichever it met first.
            let column = self.column(key).filter(|column| !column.ty.as_ref().is_ok_and(SqlType::is_float))?;
            Some((self.sorted(key)?.to_owned(), Some(column)))
        });
        let parts = keys.chain(aggregate.aggr_expr.iter().map(|call| self.call(call))).collect::<Option<Vec<_>>>()?;
        let columns = parts.iter().zip(aggregate.schema.fields()).enumerate().map(|(at, ((sql, source), field))| {
            // Bare `numeric` refuses the digits that another type of its form would round away.
            let own = source.and_then(|source| source.ty.clone().ok());
            let mut types = own.into_iter().chain(from_arrow(field.data_type()).ok());
            let ty = types.find(|ty| ty.to_arrow() == *field.data_type())?;
            Some(RemoteColumn::plain(&format!("column {}", at + 1), ty, sql.clone()))
        });
        let mut table = self.table.clone();
        table.columns = columns.collect::<Option<_>>()?;
        let keys = parts.into_iter().take(aggregate.group_expr.len()).map(|(sql, _)| sql);
        table.groups.replace(keys.collect()).is_none().then_some(table)
    }
}
