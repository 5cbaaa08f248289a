//! `IN`, `ANY` and `ALL` over a subquery, in terms of `EXISTS` and aggregates, which become joins.

use datafusion::functions_aggregate::expr_fn::max;
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator, case, lit, when};
use sqlparser::ast;
use tarn_common::Result;
use tarn_common::error::{fail, unsupported};
use tarn_plan::build::filtered;
use tarn_plan::{SubplanKind, correlated_calls, draws_randomly, outer_references};
use tarn_types::aggregates::{Modifiers, aggregate};
use tarn_types::compare::{self, compare, join_terms};
use tarn_types::repeated::is_random;
use tarn_types::{SqlType, Typed, nested};

use super::grouping::Grouping;
use super::relation::Output;
use super::subquery::Enclosing;
use super::{Binder, Relation};

/// A lookup reads its subquery at least twice, so each level of those would double the plan.
const MOST_REPEATED_CALLS: usize = 32;

/// SQL's logic, in which NULL may be any value. The optimiser knows this form.
fn found_or_in_doubt(is_found: Expr, is_in_doubt: Expr) -> Result<Typed> {
    let unknown = Typed::null(SqlType::Bool)?.expr;
    Ok(Typed::boolean(when(is_found, lit(true)).when(is_in_doubt, unknown).otherwise(lit(false))?))
}

fn lacks_part(row: &[Expr]) -> Expr {
    join_terms(row.iter().map(|part| part.clone().is_null()).collect(), Operator::Or)
}

impl<'q> Binder<'q> {
    /// `sought operator ANY (query)`, where `sought` is one value or a row of them.
    pub(crate) fn any_subquery(
        &mut self,
        sought: Vec<Typed>,
        operator: Operator,
        query: &'q ast::Query,
        columns: &[Output],
    ) -> Result<Typed> {
        let relation = self.subquery(query, columns)?;
        let enclosing = Enclosing::of(columns);
        // Such a one must not be repeated.
        let is_random = draws_randomly(&relation.plan) || sought.iter().any(|own| is_random(&own.expr));
        match (sought.as_slice(), relation.columns.as_slice()) {
            ([sought], [column])
                if operator == Operator::Eq && (is_random || outer_references(&relation.plan)?.is_empty()) =>
            {
                let (sought, member) = compare::keys(self.context, sought.clone(), "=", column.value())?;
                self.call_subplan(
                    SubplanKind::In,
                    self.only(relation.plan, member)?,
                    SqlType::Bool,
                    &enclosing,
                    Some(sought),
                )
            }
            _ if sought.len() != relation.columns.len() => {
                fail!(SYNTAX_ERROR, "subquery has the wrong number of columns")
            }
            _ if operator == Operator::Eq => self.row_in(sought, relation, enclosing),
            ([sought], [column]) => {
                let is_ranked = |ty: &SqlType| !ty.is_nested() && !matches!(ty, SqlType::Char(_));
                let extremes = ["min", "max"]
                    .map(|name| aggregate(self.context, name, vec![column.value()], &Modifiers::default()));
                match extremes {
                    [Ok(least), Ok(greatest)] if !is_random && is_ranked(&sought.ty) && is_ranked(&column.ty) => {
                        self.beyond_extremes(sought, operator, [least, greatest], &relation, &enclosing)
                    }
                    _ => {
                        let members = self.array_of_column(relation.plan.clone(), column.value(), &enclosing)?;
                        compare::any(self.context, sought.clone(), operator, members)
                    }
                }
            }
            _ => Err(unsupported("comparing a row with a subquery").with_hint("Use EXISTS.")),
        }
    }

    /// The subquery's value, which is `total` of all the rows of `plan`.
    pub(crate) fn total_of(&self, plan: LogicalPlan, mut total: Typed, enclosing: &Enclosing) -> Result<Typed> {
        let plan = self.aggregate(plan, Grouping::default(), None, &mut [&mut total.expr], &[])?;
        self.call_subplan(SubplanKind::Scalar, self.only(plan, total.expr)?, total.ty, enclosing, None)
    }

    /// A value is greater than some member if it is greater than the least, and so on.
    fn beyond_extremes(
        &self,
        sought: &Typed,
        operator: Operator,
        [least, greatest]: [Typed; 2],
        relation: &Relation,
        enclosing: &Enclosing,
    ) -> Result<Typed> {
        let has_null = any_row_with(relation.columns[0].value().expr.is_null())?;
        let summary = self.total_of(relation.plan.clone(), nested::row(vec![least, greatest, has_null])?, enclosing)?;
        let [least, greatest, has_null] = &nested::fields(summary)[..] else {
            fail!(INTERNAL, "a summary has lost a field");
        };
        let compared =
            |extreme: &Typed| compare(self.context, sought.clone(), operator, extreme.clone()).map(|own| own.expr);
        let is_found = match operator {
            Operator::Gt | Operator::GtEq => compared(least)?,
            Operator::Lt | Operator::LtEq => compared(greatest)?,
            _ => compared(least)?.or(compared(greatest)?),
        };
        found_or_in_doubt(is_found, is_in_doubt(sought.expr.clone(), has_null.expr.clone()))
    }

    /// Rows without NULLs are looked up. Only where a NULL leaves that in doubt are rows compared one by one.
    fn row_in(&self, sought: Vec<Typed>, relation: Relation, mut enclosing: Enclosing) -> Result<Typed> {
        let pairs = sought.into_iter().zip(&relation.columns);
        let pairs = pairs.map(|(sought, column)| compare::keys(self.context, sought, "=", column.value()));
        let (sought, members): (Vec<_>, Vec<_>) = pairs.collect::<Result<Vec<_>>>()?.into_iter().unzip();
        let mut equalities = Vec::new();
        for (sought, member) in sought.iter().zip(&members) {
            let id = self.environment.unique_name("sought");
            let field = arrow::datatypes::Field::new(&id, member.get_type(relation.plan.schema())?, true);
            enclosing.values.push((id.clone(), sought.clone()));
            equalities.push(member.clone().eq(Expr::Placeholder(Placeholder::new_with_field(id, Some(field.into())))));
        }
        if correlated_calls(&relation.plan) > MOST_REPEATED_CALLS {
            return self.best_match(join_terms(equalities, Operator::And), relation.plan, &enclosing);
        }
        let exists = |condition| {
            let plan = self.only(filtered(relation.plan.clone(), [condition])?, lit(true))?;
            Result::<_>::Ok(self.call_subplan(SubplanKind::Exists, plan, SqlType::Bool, &enclosing, None)?.expr)
        };
        let is_found = exists(join_terms(equalities.clone(), Operator::And))?;
        if let [sought] = sought.as_slice() {
            let has_null = self.total_of(relation.plan.clone(), any_row_with(lacks_part(&members))?, &enclosing)?;
            return found_or_in_doubt(is_found, is_in_doubt(sought.clone(), has_null.expr));
        }
        let may_agree = join_terms(equalities.into_iter().map(Expr::is_not_false).collect(), Operator::And);
        let by_members = exists(lacks_part(&members))?.and(exists(lacks_part(&members).and(may_agree.clone()))?);
        found_or_in_doubt(is_found, when(lacks_part(&sought), exists(may_agree)?).otherwise(by_members)?)
    }

    /// The same in one pass over the rows, which compares each with what is sought.
    fn best_match(&self, is_equal: Expr, rows: LogicalPlan, enclosing: &Enclosing) -> Result<Typed> {
        let [differs, in_doubt, equal] = [0, 1, 2].map(lit);
        let verdict =
            case(is_equal).when(lit(true), equal.clone()).when(lit(false), differs).otherwise(in_doubt.clone());
        let best = self.total_of(rows, Typed::new(max(verdict?), SqlType::Int4), enclosing)?;
        let unknown = Typed::null(SqlType::Bool)?.expr;
        Ok(Typed::boolean(case(best.expr).when(equal, lit(true)).when(in_doubt, unknown).otherwise(lit(false))?))
    }
}

/// An aggregate that is 1 if the condition holds for some row, 0 if for none, and NULL if there are no rows.
fn any_row_with(condition: Expr) -> Result<Typed> {
    Ok(Typed::new(max(when(condition, lit(1)).otherwise(lit(0))?), SqlType::Int4))
}

/// For a value that no member is known to match.
fn is_in_doubt(sought: Expr, has_null: Expr) -> Expr {
    has_null.clone().eq(lit(1)).or(sought.is_null().and(has_null.is_not_null()))
}
