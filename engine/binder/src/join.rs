//! Joins.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, JoinType, NullHandling, UnnestOptions};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Operator};
use sqlparser::ast::{self, JoinConstraint, JoinOperator};
use tarn_common::Result;
use tarn_common::error::{fail, refuse_any, unsupported};
use tarn_parser::{Mark, name_of, name_parts};
use tarn_plan::build::{filtered, joined};
use tarn_plan::draws_randomly;
use tarn_types::coerce::unify;
use tarn_types::compare::{compare, join_terms};
use tarn_types::{SqlType, functions, nested};

use super::expr::ExprScope;
use super::from::{FromItem, Lateral};
use super::relation::{Output, find};
use super::{Binder, Relation};

pub(crate) fn side_by_side(left: &[Output], right: &[Output]) -> Result<Vec<Output>> {
    let clashes = |a: &Output, b: &Output| {
        let is_same = (&a.database, &a.schema) == (&b.database, &b.schema);
        a.table.is_some() && a.table == b.table && (a.schema.is_none() || b.schema.is_none() || is_same)
    };
    let mut tables: Vec<_> = right.iter().collect();
    tables.dedup_by_key(|column| (&column.database, &column.schema, &column.table));
    if let Some(table) = tables.iter().find(|table| left.iter().any(|column| clashes(column, table))) {
        fail!(
            DUPLICATE_ALIAS,
            "table name \"{}\" specified more than once",
            table.table.as_deref().unwrap_or_default()
        );
    }
    Ok([left, right].concat())
}

/// The alias in `USING (columns) AS alias`, and the columns.
fn using_alias(names: &[ast::ObjectName]) -> (Option<String>, &[ast::ObjectName]) {
    use ast::ObjectNamePart::Identifier;
    match names.split_last().map(|(last, columns)| (last.0.as_slice(), columns)) {
        Some(([Identifier(mark), Identifier(alias)], columns)) if Mark::UsingAlias.is(mark) => {
            (Some(name_of(alias)), columns)
        }
        _ => (None, names),
    }
}

impl<'q> Binder<'q> {
    pub(crate) fn cross_join(&self, left: Relation, right: Relation) -> Result<Relation> {
        Ok(Relation {
            columns: side_by_side(&left.columns, &right.columns)?,
            plan: joined(left.plan, right.plan, JoinType::Inner, None)?,
        })
    }

    pub(crate) fn joins(&mut self, first: Relation, joins: &'q [ast::Join]) -> Result<Relation> {
        joins.iter().try_fold(first, |left, join| self.join(left, join))
    }

    fn join(&mut self, mut left: Relation, join: &'q ast::Join) -> Result<Relation> {
        let (join_type, constraint) = match &join.join_operator {
            _ if join.global => return Err(unsupported("GLOBAL JOIN")),
            JoinOperator::CrossJoin(JoinConstraint::None) => (JoinType::Inner, None),
            JoinOperator::Join(constraint) | JoinOperator::Inner(constraint) => (JoinType::Inner, Some(constraint)),
            JoinOperator::Left(constraint) | JoinOperator::LeftOuter(constraint) => (JoinType::Left, Some(constraint)),
            JoinOperator::Right(constraint) | JoinOperator::RightOuter(constraint) => {
                (JoinType::Right, Some(constraint))
            }
            JoinOperator::FullOuter(constraint) => (JoinType::Full, Some(constraint)),
            _ => return Err(unsupported("this kind of join")),
        };
        let mut factor = self.factor(&join.relation, &left.columns)?;
        left.columns
            .iter_mut()
            .for_each(|column| column.is_padded |= matches!(join_type, JoinType::Right | JoinType::Full));
        if let FromItem::Independent(right) = &mut factor {
            right
                .columns
                .iter_mut()
                .for_each(|column| column.is_padded |= matches!(join_type, JoinType::Left | JoinType::Full));
        }
        let is_dependent = matches!(factor, FromItem::Dependent(_));
        if is_dependent && !matches!(join_type, JoinType::Inner | JoinType::Left) {
            fail!(INVALID_COLUMN_REFERENCE, "the combining JOIN type must be INNER or LEFT for a LATERAL reference");
        }
        match (factor, constraint) {
            (_, Some(JoinConstraint::None)) => fail!(SYNTAX_ERROR, "JOIN needs ON or USING"),
            (FromItem::Independent(right), None) => self.cross_join(left, right),
            (FromItem::Independent(right), Some(JoinConstraint::On(condition))) => {
                let columns = side_by_side(&left.columns, &right.columns)?;
                let condition = self.condition(condition, &ExprScope::plain(&columns, "JOIN conditions"))?;
                Ok(Relation { plan: joined(left.plan, right.plan, join_type, Some(condition))?, columns })
            }
            (FromItem::Independent(right) | FromItem::Dependent(right), Some(JoinConstraint::Using(names))) => {
                let (alias, names) = using_alias(names);
                let names: Vec<_> = names.iter().map(|name| Ok(name_parts(name)?.join("."))).collect::<Result<_>>()?;
                let merged = names.len();
                let mut joined = self.join_using(left, right, join_type, is_dependent, names)?;
                joined.columns[..merged].iter_mut().for_each(|column| column.table.clone_from(&alias));
                side_by_side(&joined.columns[..merged], &joined.columns[merged..])?;
                Ok(joined)
            }
            (FromItem::Independent(right) | FromItem::Dependent(right), Some(JoinConstraint::Natural)) => {
                let shared = left.columns.iter().filter(|column| {
                    !column.is_hidden
                        && !column.is_system
                        && right.columns.iter().any(|other| !other.is_hidden && other.name == column.name)
                });
                let names = shared.map(|column| column.name.clone()).collect();
                self.join_using(left, right, join_type, is_dependent, names)
            }
            (lateral, None) => self.join_either_lateral(left, lateral, JoinType::Inner),
            (lateral, Some(JoinConstraint::On(condition))) if matches!(join_type, JoinType::Inner | JoinType::Left) => {
                let joined = self.join_either_lateral(left.clone(), lateral, join_type)?;
                match self.condition(condition, &ExprScope::plain(&joined.columns, "JOIN conditions"))? {
                    bound if join_type == JoinType::Inner => {
                        Ok(Relation { plan: filtered(joined.plan, [bound])?, ..joined })
                    }
                    bound if bound.as_literal() == Some(&true.into()) => Ok(joined),
                    _ => self.left_join_lateral(left, &join.relation, condition),
                }
            }
            _ => Err(unsupported("this kind of lateral join")),
        }
    }

    fn join_either_lateral(&self, left: Relation, lateral: FromItem, kind: JoinType) -> Result<Relation> {
        match lateral {
            FromItem::Lateral(function) => self.join_lateral(left, function, kind == JoinType::Left),
            FromItem::Dependent(right) | FromItem::Independent(right) => self.join_dependent(left, right, kind),
        }
    }

    /// `condition` is over both sides' columns, and has no subquery.
    fn join_dependent_on(&self, left: Relation, right: Relation, kind: JoinType, condition: Expr) -> Result<Relation> {
        refuse_any(&[(draws_randomly(&right.plan), "USING with a volatile LATERAL subquery")])?;
        let condition = condition.transform_up(|part| {
            let outer = left.columns.iter().find(|own| part.try_as_col() == Some(&own.column));
            Ok(outer.map_or(Transformed::no(part), |outer| Transformed::yes(outer.reference())))
        })?;
        self.join_dependent(left, Relation { plan: filtered(right.plan, [condition.data])?, ..right }, kind)
    }

    /// The named columns come first, merged into one each.
    fn join_using(
        &self,
        mut left: Relation,
        mut right: Relation,
        join_type: JoinType,
        is_dependent: bool,
        names: Vec<String>,
    ) -> Result<Relation> {
        let (mut equalities, mut merged) = (Vec::new(), Vec::new());
        for name in &names {
            let take = |side: &mut Relation, which: &str| {
                let Some(found) = find(&side.columns, &[], name)?.cloned() else {
                    fail!(
                        UNKNOWN_COLUMN,
                        "column \"{name}\" specified in USING clause does not exist in {which} table"
                    );
                };
                side.columns
                    .iter_mut()
                    .filter(|column| column.column == found.column)
                    .for_each(|column| column.is_hidden = true);
                Result::<_>::Ok(found.value())
            };
            let (from_left, from_right) = (take(&mut left, "left")?, take(&mut right, "right")?);
            equalities.push(compare(self.context, from_left.clone(), Operator::Eq, from_right.clone())?.expr);
            let (mut both, _) = unify(self.context, "JOIN/USING", vec![from_left, from_right])?;
            merged.push(match join_type {
                JoinType::Full => functions::call(self.context, "coalesce", both)?,
                _ => both.remove((join_type == JoinType::Right).into()),
            });
        }
        let condition = join_terms(equalities, Operator::And);
        let Relation { plan, columns: both } = match is_dependent {
            true => self.join_dependent_on(left, right, join_type, condition)?,
            false => Relation {
                columns: side_by_side(&left.columns, &right.columns)?,
                plan: joined(left.plan, right.plan, join_type, Some(condition))?,
            },
        };
        // Only a computed column needs a projection, which would keep the joins around it apart.
        let plain: Option<Vec<_>> = merged.iter().map(|value| value.expr.try_as_col().cloned()).collect();
        let (plan, columns) = match plain {
            Some(columns) => (plan, columns),
            None => self.extend(plan, "using", merged.iter().map(|value| value.expr.clone()).collect())?,
        };
        let merged = names
            .into_iter()
            .zip(columns)
            .zip(merged)
            .map(|((name, column), value)| Output::new(name, column, value.ty));
        Ok(Relation { plan, columns: merged.chain(both).collect() })
    }

    pub(crate) fn join_lateral(&self, left: Relation, lateral: Lateral, keeps_unmatched: bool) -> Result<Relation> {
        let Lateral { rows, function, alias, is_numbered } = lateral;
        let table = alias.map(|alias| name_of(&alias.name)).or(function.clone());
        let is_value = function.is_some_and(|name| name.starts_with("json") && name.contains("_array_elements"));
        let name = if is_value { "value".to_owned() } else { table.clone().unwrap_or_default() };
        let rows = if is_numbered {
            nested::zipped(vec![(name.clone(), rows)], Some(("ordinality", SqlType::Int8)))
        } else {
            rows
        };
        let SqlType::Array(element) = rows.ty else { fail!(INTERNAL, "a lateral item has no array of rows") };
        let is_single = !matches!(*element, SqlType::Struct(_));
        let (plan, added) = self.extend(left.plan, "rows", vec![rows.expr])?;
        let mut right = Relation {
            columns: vec![Output::new(name, added[0].clone(), *element)],
            plan: unnested(plan, added, keeps_unmatched)?,
        };
        for _ in 0..=usize::from(is_numbered) {
            let SqlType::Struct(fields) = right.columns[0].ty.clone() else { break };
            let exprs = fields
                .iter()
                .enumerate()
                .map(|(position, (_, ty))| nested::field_at(right.columns[0].value(), position, ty.clone()).expr);
            let (plan, columns) = self.extend(right.plan, "field", exprs.collect())?;
            let fields = fields.into_iter().zip(columns).map(|((name, ty), column)| Output::new(name, column, ty));
            right = Relation { plan, columns: fields.chain(right.columns.into_iter().skip(1)).collect() };
        }
        let mut right = right.named(table.as_deref(), &[])?.aliased(alias)?;
        right.columns.iter_mut().for_each(|own| (own.is_padded, own.is_whole_row) = (keeps_unmatched, is_single));
        Ok(Relation { columns: side_by_side(&left.columns, &right.columns)?, plan: right.plan })
    }

    /// The condition goes into the lateral item, so that a row to the left is kept if nothing passes it.
    fn left_join_lateral(
        &mut self,
        left: Relation,
        factor: &'q ast::TableFactor,
        condition: &'q ast::Expr,
    ) -> Result<Relation> {
        self.outer.push(left.columns.clone());
        let right = self.factor(factor, &[]).and_then(|factor| match factor {
            FromItem::Independent(right) => {
                Ok((self.condition(condition, &ExprScope::plain(&right.columns, "JOIN conditions"))?, right))
            }
            _ => Err(unsupported("this kind of lateral join")),
        });
        self.outer.pop();
        let (condition, right) = right?;
        self.join_dependent(left, Relation { plan: filtered(right.plan, [condition])?, ..right }, JoinType::Left)
    }
}

/// Turns the `arrays` into rows, side by side.
pub(crate) fn unnested(plan: LogicalPlan, arrays: Vec<Column>, keeps_empty: bool) -> Result<LogicalPlan> {
    let null_handling = if keeps_empty { NullHandling::PreserveAndExpandEmpty } else { NullHandling::Drop };
    Ok(LogicalPlanBuilder::from(plan)
        .unnest_columns_with_options(arrays, UnnestOptions { null_handling, recursions: Vec::new() })?
        .build()?)
}
