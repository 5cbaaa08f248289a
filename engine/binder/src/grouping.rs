//! `GROUP BY`, aggregates, `HAVING` and `DISTINCT`.
//!
//! `ROLLUP`, `CUBE` and `GROUPING SETS` are expanded into one list of sets over one list of keys. The select list and
//! `HAVING` are first bound over the input's columns. `Binder::aggregate` then builds the `Aggregate` node, and
//! replaces each grouping expression and aggregate call in them by its output column. An input column that remains is
//! an error, unless its table's primary key is grouped and there is one grouping set: then it is added as a key.
//!
//! Rows are grouped by comparison keys (`tarn_types::compare`). Where a key has another type than its value, the value
//! shown is that of the group's first row.

use std::collections::HashSet;

use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::find_aggregate_exprs;
use datafusion::logical_expr::{Aggregate, Expr, GroupingSet, LogicalPlan, Operator, binary_expr, cast, lit, when};
use sqlparser::ast;
use tarn_common::error::{fail, refuse_any, unsupported};
use tarn_common::{Result, SqlState};
use tarn_parser::{Mark, name_of};
use tarn_plan::build::filtered;
use tarn_types::aggregates::{Modifiers, first};
use tarn_types::compare::key;
use tarn_types::function::Identity;
use tarn_types::kernel::identify;
use tarn_types::{SqlType, Typed};

use super::expr::ExprScope;
use super::relation::{Output, find};
use super::select::output_named;
use super::{Binder, Relation};

const MOST_GROUPING_SETS: usize = 4096;
/// `GROUPING` takes its bits from one 64-bit column, which also numbers repeated sets.
const MOST_GROUPING_SET_KEYS: usize = 48;

#[derive(Default)]
pub(crate) struct Grouping {
    pub keys: Vec<Typed>,
    /// Positions in `keys`. Empty if there is no `GROUP BY`.
    sets: Vec<Vec<usize>>,
    /// For the first keys, which item of the select list each is, if any. Grouping sets tell equal items apart.
    items: Vec<Option<usize>>,
}

impl Grouping {
    /// Adds the ungrouped columns in `exprs` whose table's primary key is grouped, which makes no more groups.
    fn add_dependent<'e>(&mut self, exprs: impl Iterator<Item = &'e Expr>, columns: &[Output]) -> Result<()> {
        let ([set], keys) = (self.sets.as_mut_slice(), &mut self.keys) else { return Ok(()) };
        for expr in exprs {
            expr.apply(|part| {
                if matches!(part, Expr::AggregateFunction(_)) || keys.iter().any(|key| key.expr == *part) {
                    return Ok(TreeNodeRecursion::Jump);
                }
                let is_grouped = |key: &Column| keys.iter().any(|own| own.expr.try_as_col() == Some(key));
                let own = part.try_as_col().and_then(|column| columns.iter().find(|own| own.column == *column));
                if let Some(own) = own.filter(|own| own.key.as_ref().is_some_and(|key| key.iter().all(is_grouped))) {
                    set.push(keys.len());
                    keys.push(own.value());
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        Ok(())
    }

    pub(crate) fn by(values: impl IntoIterator<Item = Typed>) -> Self {
        let keys: Vec<_> = values.into_iter().collect();
        Self { sets: vec![(0..keys.len()).collect()], keys, items: Vec::new() }
    }
}

/// What the elements of `GROUP BY` can name, and the keys that they have so far.
struct KeyScope<'a> {
    columns: &'a [Output],
    outputs: &'a [(String, Typed)],
    has_sets: bool,
    grouping: Grouping,
}

fn check_count(sets: usize) -> Result<()> {
    if sets > MOST_GROUPING_SETS {
        fail!(TOO_COMPLEX, "too many grouping sets present (maximum {MOST_GROUPING_SETS})");
    }
    Ok(())
}

pub(crate) fn contains(expr: &Expr, is_it: impl Fn(&Expr) -> bool) -> bool {
    expr.exists(|part| Ok(is_it(part))).unwrap_or(false)
}

pub(crate) fn needs_groups(expr: &Expr) -> bool {
    contains(expr, |part| {
        matches!(part, Expr::AggregateFunction(_)) || matches!(identify(part), Some((Identity::Grouping, _)))
    })
}

impl<'q> Binder<'q> {
    pub(crate) fn grouping(
        &mut self,
        group_by: &'q ast::GroupByExpr,
        columns: &[Output],
        outputs: &[(String, Typed)],
    ) -> Result<Grouping> {
        let elements = match group_by {
            ast::GroupByExpr::Expressions(elements, modifiers) if modifiers.is_empty() => elements,
            other => return Err(unsupported(other)),
        };
        let (is_distinct, elements) = match elements.as_slice() {
            [ast::Expr::Identifier(first), rest @ ..] if Mark::DistinctSets.is(first) => (true, rest),
            all => (false, all),
        };
        let has_sets = elements
            .iter()
            .any(|element| matches!(element, ast::Expr::GroupingSets(_) | ast::Expr::Rollup(_) | ast::Expr::Cube(_)));
        let mut scope = KeyScope { columns, outputs, has_sets, grouping: Grouping::default() };
        let mut sets = if elements.is_empty() { Vec::new() } else { vec![Vec::new()] };
        for element in elements {
            let choices = self.grouping_sets(element, &mut scope)?;
            check_count(sets.len() * choices.len())?;
            sets = sets.iter().flat_map(|set| choices.iter().map(|choice| [set.as_slice(), choice].concat())).collect();
        }
        for set in &mut sets {
            set.sort_unstable();
            set.dedup();
        }
        let mut seen = HashSet::new();
        sets.retain(|set| !is_distinct || seen.insert(set.clone()));
        Ok(Grouping { sets, ..scope.grouping })
    }

    /// The sets that one element of `GROUP BY` or of `GROUPING SETS` stands for.
    fn grouping_sets(&mut self, element: &'q ast::Expr, scope: &mut KeyScope) -> Result<Vec<Vec<usize>>> {
        let mut each = |parts: &'q [Vec<ast::Expr>]| {
            parts.iter().flatten().map(|part| self.group_keys(part, scope)).collect::<Result<Vec<_>>>()
        };
        match element {
            ast::Expr::Rollup(parts) => {
                check_count(parts.len() + 1)?;
                each(parts).map(|parts| (0..=parts.len()).rev().map(|length| parts[..length].concat()).collect())
            }
            ast::Expr::Cube(parts) => each(parts)?.iter().try_fold(vec![Vec::new()], |sets, part| {
                check_count(sets.len() * 2)?;
                Ok(sets.into_iter().flat_map(|set| [[set.as_slice(), part].concat(), set]).collect())
            }),
            ast::Expr::GroupingSets(elements) => elements.iter().flatten().try_fold(Vec::new(), |mut sets, element| {
                sets.extend(self.grouping_sets(element, scope)?);
                check_count(sets.len()).map(|()| sets)
            }),
            other => Ok(vec![self.group_keys(other, scope)?]),
        }
    }

    /// Parentheses here make a list of keys, and not a row.
    fn group_keys(&mut self, expr: &'q ast::Expr, scope: &mut KeyScope) -> Result<Vec<usize>> {
        match expr {
            ast::Expr::Nested(inner) => self.group_keys(inner, scope),
            ast::Expr::Tuple(exprs) => {
                Ok(exprs.iter().map(|expr| self.group_keys(expr, scope)).collect::<Result<Vec<_>>>()?.concat())
            }
            single => Ok(vec![self.group_key(single, scope)?]),
        }
    }

    /// An input column's name wins over an output's.
    fn group_key(&mut self, expr: &'q ast::Expr, scope: &mut KeyScope) -> Result<usize> {
        let KeyScope { columns, outputs, has_sets, grouping: Grouping { keys, items, .. } } = scope;
        let is_input = matches!(expr, ast::Expr::Identifier(ident) if find(*columns, &[], &name_of(ident))?.is_some());
        let output = if is_input { None } else { output_named(expr, outputs, "GROUP BY")? };
        let value = output.map_or_else(
            || self.expr(expr, &ExprScope { allows_sets: true, ..ExprScope::plain(columns, "GROUP BY") }),
            |position| Ok(outputs[position].1.clone()),
        )?;
        if needs_groups(&value.expr) || contains(&value.expr, |part| matches!(part, Expr::WindowFunction(_))) {
            fail!(GROUPING_ERROR, "aggregate and window functions are not allowed in GROUP BY");
        }
        let item = output.or_else(|| outputs.iter().position(|(_, own)| *own == value)).filter(|_| *has_sets);
        Ok((0..keys.len()).find(|key| keys[*key] == value && items[*key] == item).unwrap_or_else(|| {
            keys.push(value);
            items.push(item);
            keys.len() - 1
        }))
    }

    /// Groups `input` if the query asks for it, and restates `exprs` over the groups. They start with the select list.
    pub(crate) fn aggregate(
        &self,
        input: LogicalPlan,
        mut grouping: Grouping,
        mut having: Option<Expr>,
        exprs: &mut [&mut Expr],
        columns: &[Output],
    ) -> Result<LogicalPlan> {
        if grouping.sets.is_empty() && having.is_none() && !exprs.iter().any(|expr| needs_groups(expr)) {
            return Ok(input);
        }
        grouping.add_dependent(exprs.iter().map(|expr| &**expr).chain(&having), columns)?;
        let has_sets = grouping.sets.len() > 1;
        let keys = grouping.keys.iter().cloned().map(key).collect::<Result<Vec<_>>>()?;
        refuse_any(&[(
            has_sets && (keys.is_empty() || keys.len() > MOST_GROUPING_SET_KEYS),
            "grouping sets with no keys or more than 48",
        )])?;
        let found = find_aggregate_exprs(exprs.iter().map(|expr| &**expr).chain(&having));
        let mut ordered = found.clone();
        let input = self.inherit_order(input, &mut ordered)?;
        let (input, key_columns) = self.extend(input, "key", keys.iter().map(|key| key.expr.clone()).collect())?;

        let mut calls = Vec::new();
        let mut add_call = |call: Expr| {
            let column = self.new_column("aggregate");
            calls.push(call.alias(&column.name));
            Expr::Column(column)
        };
        // A value that is grouped by a key of another type is that of the group's first row.
        let mut shown_keys = Vec::new();
        for ((value, key), column) in grouping.keys.iter().zip(&keys).zip(key_columns.iter().cloned().map(Expr::Column))
        {
            let mut of_first_row = || add_call(first(value, &Modifiers::default()).expr);
            shown_keys.push(match key.ty == value.ty {
                true => column,
                false if has_sets => when(column.is_not_null(), of_first_row()).end()?,
                false => of_first_row(),
            });
        }
        // What each expression below the grouping is above it. Among equal keys, an expression means the one that comes
        // first in the select list. A constant elsewhere in the query is just itself.
        let mut by_item: Vec<_> = (0..keys.len()).filter(|key| grouping.keys[*key].literal().is_none()).collect();
        by_item.sort_by_key(|key| grouping.items.get(*key).copied().flatten().unwrap_or(usize::MAX));
        let mut renames =
            Vec::from_iter(by_item.into_iter().map(|key| (grouping.keys[key].expr.clone(), shown_keys[key].clone())));

        // DataFusion needs something to compute, even for a bare HAVING.
        let filler =
            (found.is_empty() && keys.is_empty()).then(|| datafusion::functions_aggregate::count::count(lit(1_i64)));
        let all = found.into_iter().zip(ordered).chain(filler.clone().zip(filler));
        renames.extend(all.map(|(meaning, call)| (meaning, add_call(call))));

        let columns_of =
            |set: &Vec<usize>| set.iter().map(|key| Expr::Column(key_columns[*key].clone())).collect::<Vec<_>>();
        let group_exprs = match has_sets {
            true => vec![Expr::GroupingSet(GroupingSet::GroupingSets(grouping.sets.iter().map(columns_of).collect()))],
            false => grouping.sets.first().map(columns_of).unwrap_or_default(),
        };
        let aggregate = Aggregate::try_new(input.into(), group_exprs, calls)?;
        let environment = self.environment;
        let rewritten =
            if environment.rewrites { environment.services.rewrite(environment, &aggregate)? } else { None };
        let plan = rewritten.unwrap_or(LogicalPlan::Aggregate(aggregate));

        for (item, expr) in exprs.iter_mut().map(|expr| &mut **expr).chain(&mut having).enumerate() {
            if let Some(key) = grouping.items.iter().position(|own| has_sets && *own == Some(item)) {
                *expr = shown_keys[key].clone();
                continue;
            }
            let restated = std::mem::take(expr).transform_down(|part| {
                let replacement = match (renames.iter().find(|(meaning, _)| *meaning == part), identify(&part), &part) {
                    (Some((_, above)), ..) => above.clone(),
                    (_, Some((Identity::Grouping, arguments)), _) => grouping_bits(&grouping, arguments)?,
                    (_, _, Expr::Column(column)) => return Err(ungrouped(column, columns).into()),
                    _ => return Ok(Transformed::no(part)),
                };
                Ok(Transformed::new(replacement, true, TreeNodeRecursion::Jump))
            });
            *expr = restated?.data;
        }
        having.into_iter().try_fold(plan, |plan, having| filtered(plan, [having]))
    }

    pub(crate) fn distinct(&self, relation: Relation) -> Result<Relation> {
        let mut values = relation.values();
        let grouping = Grouping::by(values.iter().map(|(_, value)| value.clone()));
        let mut exprs: Vec<_> = values.iter_mut().map(|(_, value)| &mut value.expr).collect();
        let plan = self.aggregate(relation.plan, grouping, None, &mut exprs, &[])?;
        self.project(plan, values)
    }
}

fn ungrouped(column: &Column, columns: &[Output]) -> tarn_common::Error {
    let written = columns
        .iter()
        .find(|output| output.column == *column)
        .map(|output| output.table.iter().chain([&output.name]).cloned().collect::<Vec<_>>().join("."));
    let name = written.unwrap_or_else(|| column.name.clone());
    SqlState::GROUPING_ERROR
        .error(format!("column \"{name}\" must appear in the GROUP BY clause or be used in an aggregate function"))
}

/// A bit for each argument, set where the row's grouping set leaves it out.
fn grouping_bits(grouping: &Grouping, arguments: &[Expr]) -> Result<Expr> {
    // DataFusion numbers the keys as they first appear in the sets, the first one highest.
    let mut order = Vec::new();
    for key in grouping.sets.iter().flatten() {
        order.extend((!order.contains(key)).then_some(*key));
    }
    let id = cast(Expr::Column(Column::new_unqualified(Aggregate::INTERNAL_GROUPING_ID)), SqlType::Int8.to_arrow());
    let bits = arguments.iter().try_fold(lit(0_i64), |bits, argument| {
        let key = grouping.keys.iter().position(|key| key.expr == *argument);
        let Some(position) = order.iter().position(|own| Some(*own) == key) else {
            fail!(GROUPING_ERROR, "arguments to GROUPING must be grouping expressions of the associated query level");
        };
        let shifted = binary_expr(id.clone(), Operator::BitwiseShiftRight, lit((order.len() - 1 - position) as i64));
        Result::<_>::Ok(if grouping.sets.len() > 1 { bits * lit(2_i64) + (shifted & lit(1_i64)) } else { bits })
    });
    Ok(cast(bits?, SqlType::Int4.to_arrow()))
}
