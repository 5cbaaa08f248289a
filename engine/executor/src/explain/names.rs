//! The user's names for a plan's tables and columns. The binder makes each name unique, as `hint#number`. A column that
//! the user named goes by that name, and any other by the expression that computes it.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column as PlanColumn, ScalarValue, TableReference};
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{Expr, LogicalPlan, ScalarUDFImpl, SortExpr, TableScan};
use tarn_plan::{Fence, PlannedLeaf, Recursion, SharedResult, Subplan, SubplanKind};
use tarn_sources::scan::Source;
use tarn_types::kernel::identify;
use tarn_types::quote_name;
use tarn_types::unparse::Unparser;

use super::Facts;
use super::parts::{provider, subplans_in};
use super::tree::Table;

/// A column whose expression has more parts goes by its hint, or a chain of them could double in length at each link.
const MOST_SPELLED_PARTS: usize = 60;

/// What the binder calls a result or a sort key that has no alias, and calls no function.
const UNNAMED: [&str; 3] = ["?column?", "case", "order"];

/// What stands for a column. The columns in it have the text to print for their names.
pub(super) type Column = Rc<Expr>;

/// The columns that a node's expressions can use.
pub(super) type Scope = HashMap<PlanColumn, Column>;

pub(super) struct Names {
    written: HashSet<String>,
    is_qualifying: bool,
    tables: HashMap<TableReference, String>,
    /// How many tables have each name.
    table_counts: HashMap<String, usize>,
    /// By the label of its last round: a recursion's name, and its columns'.
    recursions: HashMap<String, (String, Vec<String>)>,
    subqueries: RefCell<HashMap<String, usize>>,
    /// What each placeholder in a subquery stands for.
    pub outer: HashMap<String, Expr>,
}

pub(super) fn scope(node: &LogicalPlan, inputs: &[Rc<Facts>]) -> Scope {
    let each = node.inputs().into_iter().zip(inputs);
    each.flat_map(|(input, facts)| input.schema().columns().into_iter().zip(facts.columns.iter().cloned())).collect()
}

/// Whether a column needs its table's name.
#[recursive::recursive]
pub(super) fn has_several_tables(plan: &LogicalPlan) -> bool {
    match (PlannedLeaf::of(plan), plan.inputs().as_slice()) {
        (Some(leaf), _) => has_several_tables(&leaf.replaced),
        _ if !subplans_in(&plan.expressions()).is_empty() => true,
        _ if matches!(plan, LogicalPlan::TableScan(scan) if SharedResult::scanned_by(scan).is_some()) => true,
        (_, [input]) => has_several_tables(input),
        (_, inputs) => !inputs.is_empty(),
    }
}

/// `None` unless the binder made the name.
fn hint_of(name: &str) -> Option<&str> {
    let (hint, number) = name.rsplit_once('#')?;
    number.starts_with(|c: char| c.is_ascii_digit()).then_some(hint)
}

fn called(text: String) -> Expr {
    Expr::Column(PlanColumn::new_unqualified(text))
}

fn by_hint(name: &str) -> String {
    match hint_of(name).unwrap_or(name) {
        // DataFusion's own, such as a common subexpression.
        own if own.starts_with("__") => own.trim_start_matches('_').into(),
        own => quote_name(own),
    }
}

fn is_short(expr: &Expr) -> bool {
    let mut parts = 0;
    let is_long = expr.exists(|_| {
        parts += 1;
        Ok(parts > MOST_SPELLED_PARTS)
    });
    is_long.is_ok_and(|is_long| !is_long)
}

impl Names {
    pub(super) fn new(written: HashSet<String>, is_qualifying: bool) -> Self {
        let (tables, table_counts, recursions, subqueries, outer) = Default::default();
        Self { written, is_qualifying, tables, table_counts, recursions, subqueries, outer }
    }

    /// Its alias, or else its name. A second use of that is numbered, as by PostgreSQL.
    pub(super) fn table(&mut self, scan: &TableScan) -> String {
        let new_name = || {
            let label = scan.table_name.table();
            let name = match (provider::<Fence>(scan), self.recursions.get(label)) {
                (Some(fence), _) => Table::of_text(&fence.name).name,
                (_, Some((name, _))) => return name.clone(),
                _ => hint_of(label).unwrap_or(label).into(),
            };
            let count = self.table_counts.entry(name.clone()).or_default();
            *count += 1;
            if *count == 1 { name } else { format!("{name}_{}", *count - 1) }
        };
        self.tables.entry(scan.table_name.clone()).or_insert_with(new_name).clone()
    }

    pub(super) fn is_written(&self, name: &str) -> bool {
        self.written.contains(name)
    }

    /// Before its terms.
    pub(super) fn enter(&mut self, recursion: &Recursion) {
        let columns = recursion.first.schema().fields().iter().map(|field| by_hint(field.name())).collect();
        self.recursions.insert(recursion.work_table.clone(), (recursion.name.clone(), columns));
    }

    /// The recursion whose last round it reads.
    pub(super) fn recursion_of(&self, scan: &TableScan) -> Option<&str> {
        self.recursions.get(scan.table_name.table()).map(|(name, _)| name.as_str())
    }

    /// What the user calls one of the scan's columns.
    pub(super) fn column_of(&self, scan: &TableScan, name: &str) -> String {
        if let Some((_, columns)) = self.recursions.get(scan.table_name.table())
            && let Some(own) = scan.source.schema().index_of(name).ok().and_then(|position| columns.get(position))
        {
            return own.clone();
        }
        if provider::<Source>(scan).is_some() { quote_name(name) } else { by_hint(name) }
    }

    /// For a scan's own conditions, which need no table's name.
    pub(super) fn scope_of(&self, scan: &TableScan) -> Scope {
        let columns = scan.filters.iter().flat_map(Expr::column_refs);
        columns.map(|column| (column.clone(), called(self.column_of(scan, &column.name)).into())).collect()
    }

    pub(super) fn columns(&mut self, node: &LogicalPlan, scope: &Scope) -> Vec<Column> {
        let columns = node.schema().columns();
        let (first, last): (Vec<_>, &[_]) = match node {
            LogicalPlan::TableScan(scan) => {
                let table = quote_name(&self.table(scan));
                let names = columns.iter().map(|column| self.column_of(scan, &column.name));
                let names = names.map(|name| if self.is_qualifying { format!("{table}.{name}") } else { name });
                return names.map(|name| called(name).into()).collect();
            }
            _ if matches!(node, LogicalPlan::Union(_)) || Recursion::of(node).is_some() => {
                return columns.iter().map(|own| called(by_hint(&own.name)).into()).collect();
            }
            LogicalPlan::Projection(projection) => (Vec::new(), &projection.expr),
            LogicalPlan::Aggregate(groups) => {
                (grouping_set_to_exprlist(&groups.group_expr).unwrap_or_default(), &groups.aggr_expr)
            }
            LogicalPlan::Window(window) => (Vec::new(), &window.window_expr),
            _ => (Vec::new(), &[]),
        };
        let first_of_last = columns.len().saturating_sub(last.len());
        let each = columns.iter().enumerate().map(|(position, column)| {
            let definition = first.get(position).copied().or_else(|| last.get(position.checked_sub(first_of_last)?));
            let is_unnested = matches!(node, LogicalPlan::Unnest(unnest) if unnest.exec_columns.contains(column));
            match (definition, scope.get(column)) {
                (Some(Expr::Column(passed)), _) if let Some(known) = scope.get(passed) => known.clone(),
                (Some(definition), _) => self.defined(&column.name, self.resolved(definition, scope)).into(),
                (None, Some(_)) if is_unnested => called("element".into()).into(),
                (None, Some(known)) => known.clone(),
                (None, None) => called(by_hint(&column.name)).into(),
            }
        });
        each.collect()
    }

    fn defined(&self, name: &str, definition: Expr) -> Expr {
        let hint = by_hint(name);
        // No step shows a mere renaming. And a name given for want of an alias says no more than its expression.
        let is_default = || {
            definition.try_as_col().is_some()
                || UNNAMED.contains(&hint_of(name).unwrap_or(name))
                || self.printed(&definition).starts_with(&format!("{hint}("))
        };
        // Such as the mark that an outer join has found a partner.
        let is_mark = matches!(definition, Expr::Literal(ScalarValue::Boolean(_), _)) && !self.written.contains(name);
        if is_short(&definition) && !is_mark && (!self.written.contains(name) || is_default()) {
            definition
        } else {
            called(hint)
        }
    }

    pub(super) fn resolved(&self, expr: &Expr, scope: &Scope) -> Expr {
        let resolved = expr.clone().transform_down(|part| {
            let known = match &part {
                Expr::Column(column) => {
                    scope.get(column).map_or_else(|| called(by_hint(&column.name)), |known| Expr::clone(known))
                }
                Expr::Placeholder(outer) => {
                    self.outer.get(&outer.id).cloned().unwrap_or_else(|| called(by_hint(&outer.id)))
                }
                _ => return Ok(Transformed::no(part)),
            };
            Ok(Transformed::new(known, true, TreeNodeRecursion::Jump))
        });
        resolved.map_or_else(|_| called("?".into()), |resolved| resolved.data.unalias())
    }

    /// `id` is any that only this subquery has.
    pub(super) fn subquery(&self, id: &str) -> String {
        let mut numbers = self.subqueries.borrow_mut();
        let next = numbers.len() + 1;
        format!("subquery_{}", numbers.entry(id.into()).or_insert(next))
    }

    pub(super) fn sql(&self, expr: &Expr, scope: &Scope) -> String {
        self.printed(&self.resolved(expr, scope))
    }

    pub(super) fn sort_key(&self, key: &SortExpr, scope: &Scope) -> String {
        Unparser(&|part| self.leaf(part)).sort_key(&key.with_expr(self.resolved(&key.expr, scope)))
    }

    /// For an expression that is resolved.
    pub(super) fn printed(&self, expr: &Expr) -> String {
        Unparser(&|part| self.leaf(part)).text(expr)
    }

    fn leaf(&self, expr: &Expr) -> Option<String> {
        // The binder wraps a volatile subquery in a kernel that only passes its value on.
        if let Some((_, [inner])) = identify(expr)
            && Subplan::of(inner).is_some_and(|(subplan, _)| subplan.is_random)
        {
            return self.leaf(inner);
        }
        let Some((subplan, arguments)) = Subplan::of(expr) else { return Some(expr.try_as_col()?.name.clone()) };
        let name = self.subquery(subplan.name());
        Some(match subplan.kind {
            SubplanKind::Scalar => format!("({name})"),
            SubplanKind::Exists => format!("EXISTS ({name})"),
            SubplanKind::In => format!("({} IN ({name}))", self.printed(arguments.last()?)),
            _ => format!("ARRAY({name})"),
        })
    }
}
