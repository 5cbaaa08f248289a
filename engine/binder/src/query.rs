//! A whole query: `WITH`, its body and `ORDER BY`.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{LogicalPlan, SortExpr};
use sqlparser::ast;
use tarn_common::error::{fail, refuse_any, unsupported};
use tarn_common::{Result, SqlState};
use tarn_parser::{name_of, name_parts};
use tarn_plan::{Recursion, SharedResult, outer_references};
use tarn_types::compare::key;
use tarn_types::repeated::is_random;
use tarn_types::{SqlType, Typed, nested};

use super::effects::with_effects_kept;
use super::expr::ExprScope;
use super::{Binder, Relation};

/// A chain nests in the plan, though not in the text, and the optimiser's time grows faster than the depth.
const LONGEST_CHAIN: usize = 500;

pub(crate) struct Cte<'q> {
    name: String,
    definition: &'q ast::Cte,
    is_recursive: bool,
    /// How many enclosing queries its definition can see.
    outer_levels: usize,
    /// How many `WITH` queries rest on one another to make it, with itself.
    chain: usize,
    body: Body,
}

enum Body {
    /// Bound for its first use. Each later one binds it again, for columns of its own.
    Inline(Option<Box<Relation>>),
    Shared(Box<SharedResult>, Vec<(String, SqlType)>),
    /// Within a recursive query's step.
    LastRound(Box<Relation>),
}

/// How often each unqualified table name appears, at any depth.
fn count_uses(query: &ast::Query) -> HashMap<String, usize> {
    let mut uses = HashMap::new();
    let _ = ast::visit_relations(query, |name| {
        if let Ok([name]) = name_parts(name).as_deref() {
            *uses.entry(name.clone()).or_default() += 1;
        }
        ControlFlow::<()>::Continue(())
    });
    uses
}

/// Whether a second run could give other rows, or would repeat real work for few of them.
fn should_run_once(plan: &LogicalPlan, is_reused: bool) -> Result<bool> {
    let mut found = false;
    plan.apply(|node| {
        // A recursion may end only because its reader stops, which a shared query would not.
        if Recursion::of(node).is_some() {
            return Ok(TreeNodeRecursion::Jump);
        }
        let is_unstable = matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Limit(_) | LogicalPlan::Window(_));
        // Even a single use repeats, if it is in a correlated subquery.
        found = is_reused && is_unstable || node.expressions().iter().any(is_random);
        Ok(if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    Ok(found)
}

pub(crate) fn sort_key(value: Typed, item: &ast::OrderByExpr) -> Result<SortExpr> {
    refuse_any(&[(item.with_fill.is_some(), "WITH FILL")])?;
    let ascending = item.options.asc.unwrap_or(true);
    let nulls_first = item.options.nulls_first.unwrap_or(!ascending);
    let key = key(value)?;
    // Arrow would also move the NULLs inside an array or a row, which are always the greatest.
    if nulls_first == ascending && matches!(key.ty, SqlType::Array(_) | SqlType::Struct(_)) {
        let has_value = Typed::new(key.expr.clone().is_not_null(), SqlType::Bool);
        return Ok(SortExpr::new(nested::row(vec![has_value, key])?.expr, ascending, !ascending));
    }
    Ok(SortExpr::new(key.expr, ascending, nulls_first))
}

pub(crate) fn sorted(plan: LogicalPlan, keys: Vec<SortExpr>) -> LogicalPlan {
    if keys.is_empty() {
        plan
    } else {
        LogicalPlan::Sort(datafusion::logical_expr::Sort { expr: keys, input: plan.into(), fetch: None })
    }
}

impl<'q> Binder<'q> {
    pub(crate) fn query(&mut self, query: &'q ast::Query) -> Result<Relation> {
        let relation = self.used_query(query)?;
        if self.depth == 0 { Ok(relation) } else { with_effects_kept(relation) }
    }

    /// For a query whose columns are computed just if its user needs them.
    pub(crate) fn used_query(&mut self, query: &'q ast::Query) -> Result<Relation> {
        let ast::Query {
            with,
            body,
            order_by,
            limit_clause,
            fetch,
            locks,
            for_clause,
            settings,
            format_clause,
            pipe_operators,
        } = query;
        refuse_any(&[
            (!locks.is_empty(), "FOR UPDATE or FOR SHARE"),
            (
                for_clause.is_some() || settings.is_some() || format_clause.is_some() || !pipe_operators.is_empty(),
                "this clause after a query",
            ),
        ])?;
        let order_by = match order_by {
            None => &[],
            Some(ast::OrderBy { kind: ast::OrderByKind::Expressions(items), interpolate: None }) => items.as_slice(),
            Some(other) => return Err(unsupported(other)),
        };
        let visible_ctes = self.ctes.len();
        let relation = self.nested(|this| {
            if let Some(with) = with {
                let uses = count_uses(query);
                this.define_ctes(with, |name| uses.get(name).copied().unwrap_or(0))?;
            }
            let relation = match body.as_ref() {
                ast::SetExpr::Select(select) => this.select(select, order_by)?,
                other => this.body(other).and_then(|relation| this.sort_outputs(relation, order_by))?,
            };
            if order_by.is_empty() && (limit_clause.is_some() || fetch.is_some()) {
                this.context.note_may_differ("it has a LIMIT or an OFFSET without ORDER BY");
            }
            this.limit(relation, limit_clause.as_ref(), fetch.as_ref())
        });
        self.ctes.truncate(visible_ctes);
        relation
    }

    pub(crate) fn body(&mut self, body: &'q ast::SetExpr) -> Result<Relation> {
        match body {
            ast::SetExpr::Select(select) => with_effects_kept(self.select(select, &[])?),
            ast::SetExpr::Query(query) => self.query(query),
            ast::SetExpr::Values(values) => self.values(values, None),
            ast::SetExpr::SetOperation { .. } => self.nested(|this| this.set_operation(body)),
            ast::SetExpr::Table(_) => Err(unsupported("TABLE inside a query")),
            _ => Err(unsupported("a change to data inside a query")),
        }
    }

    fn sort_outputs(&mut self, relation: Relation, order_by: &'q [ast::OrderByExpr]) -> Result<Relation> {
        let outputs = relation.values();
        let keys = order_by.iter().map(|item| match super::select::output_named(&item.expr, &outputs, "ORDER BY")? {
            Some(position) => sort_key(outputs[position].1.clone(), item),
            None => sort_key(self.expr(&item.expr, &ExprScope::plain(&relation.columns, "ORDER BY"))?, item),
        });
        let keys = keys.collect::<Result<_>>()?;
        Ok(Relation { plan: sorted(relation.plan, keys), ..relation })
    }

    pub(crate) fn define_ctes(&mut self, with: &'q ast::With, uses_of: impl Fn(&str) -> usize) -> Result<()> {
        let first = self.ctes.len();
        for definition in &with.cte_tables {
            let name = name_of(&definition.alias.name);
            if self.ctes[first..].iter().any(|cte| cte.name == name) {
                fail!(DUPLICATE_ALIAS, "WITH query name \"{name}\" specified more than once");
            }
            let own_uses = if with.recursive { count_uses(&definition.query) } else { HashMap::new() };
            let is_recursive = own_uses.contains_key(&name);
            let looks_ahead = with.cte_tables[self.ctes.len() - first + 1..]
                .iter()
                .any(|later| own_uses.contains_key(&name_of(&later.alias.name)));
            refuse_any(&[
                (looks_ahead, "a WITH query that uses a later one"),
                (definition.from.is_some(), "FROM after a WITH query"),
            ])?;
            let enclosing_chain = std::mem::take(&mut self.longest_chain);
            let relation = self.defined(definition, is_recursive)?.aliased(Some(&definition.alias))?;
            let chain = std::mem::replace(&mut self.longest_chain, enclosing_chain) + 1;
            if chain > LONGEST_CHAIN {
                return Err(SqlState::TOO_COMPLEX
                    .error(format!("WITH query \"{name}\" ends a chain of more than {LONGEST_CHAIN}, the limit"))
                    .with_hint("Keep the rows of an earlier one in a temporary table."));
            }
            let is_reused_outside = is_recursive && uses_of(&name) > own_uses[&name] + 1;
            let is_wanted_once = match definition.materialized {
                Some(materialized) => materialized == ast::CteAsMaterialized::Materialized,
                None => is_recursive && is_reused_outside || should_run_once(&relation.plan, uses_of(&name) > 1)?,
            };
            let body = match is_wanted_once && outer_references(&relation.plan)?.is_empty() {
                true => self.share(&name, relation, definition.materialized.is_some())?,
                false => Body::Inline(Some(Box::new(relation))),
            };
            self.ctes.push(Cte { name, definition, is_recursive, outer_levels: self.outer.len(), chain, body });
        }
        Ok(())
    }

    fn defined(&mut self, definition: &'q ast::Cte, is_recursive: bool) -> Result<Relation> {
        if is_recursive { self.nested(|this| this.recursive_query(definition)) } else { self.query(&definition.query) }
    }

    /// Binds with the query's own name standing for `rows`.
    pub(crate) fn with_last_round(
        &mut self,
        definition: &'q ast::Cte,
        rows: Relation,
        bind: impl FnOnce(&mut Self) -> Result<Relation>,
    ) -> Result<Relation> {
        let name = name_of(&definition.alias.name);
        let body = Body::LastRound(Box::new(rows));
        self.ctes.push(Cte { name, definition, is_recursive: true, outer_levels: self.outer.len(), chain: 0, body });
        let step = bind(self);
        self.ctes.pop();
        step
    }

    fn share(&self, name: &str, relation: Relation, is_materialized: bool) -> Result<Body> {
        let relation = self.project(relation.plan.clone(), relation.values())?;
        let columns = relation.columns.into_iter().map(|column| (column.name, column.ty)).collect();
        let mut query = SharedResult::new(name, relation.plan, self.environment.planner.clone());
        query.is_materialized = is_materialized;
        Ok(Body::Shared(Box::new(query), columns))
    }

    /// A use of the innermost `WITH` query of this name, if there is one.
    pub(crate) fn cte(&mut self, name: &str) -> Result<Option<Relation>> {
        let Some(position) = self.ctes.iter().rposition(|cte| cte.name == name) else { return Ok(None) };
        let Cte { definition, is_recursive, outer_levels, chain, .. } = self.ctes[position];
        self.longest_chain = self.longest_chain.max(chain);
        let relation = match &mut self.ctes[position].body {
            Body::LastRound(rows) => (**rows).clone(),
            Body::Shared(query, columns) => {
                let table = query.for_reader();
                let columns = columns.clone();
                self.scan(name, table, columns)?
            }
            Body::Inline(bound) => match bound.take() {
                Some(relation) => *relation,
                None => {
                    self.environment.table_label(name)?;
                    let (later_ctes, inner_levels) =
                        (self.ctes.split_off(position), self.outer.split_off(outer_levels));
                    let relation = self.defined(definition, is_recursive);
                    self.ctes.extend(later_ctes);
                    self.outer.extend(inner_levels);
                    relation?
                }
            },
        };
        relation.aliased(Some(&definition.alias)).map(Some)
    }
}
