//! One `SELECT`, clause by clause in the order that they take effect.

use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr, lit};
use sqlparser::ast;
use tarn_common::Result;
use tarn_common::error::{fail, refuse_any, unsupported};
use tarn_parser::{Mark, name_of, name_parts};
use tarn_plan::build::{filtered, project};
use tarn_types::compare::key;
use tarn_types::{SqlType, Typed, nested};

use super::effects::has_effect;
use super::expr::{ExprScope, column_name};
use super::query::{sort_key, sorted};
use super::relation::{NameIndex, Output};
use super::sets::has_set;
use super::{Binder, Relation};

/// A longer select list finds its columns in an index.
const MOST_SEARCHED_ITEMS: usize = 16;

/// The select list, then whatever else `ORDER BY` and `DISTINCT ON` need computed.
#[derive(Default)]
struct Items {
    values: Vec<(String, Typed)>,
    visible: usize,
}

impl Items {
    fn exprs(&mut self) -> Vec<&mut Expr> {
        self.values.iter_mut().map(|(_, value)| &mut value.expr).collect()
    }
}

/// `ORDER BY` and `DISTINCT ON`, by the positions of their items.
struct Order<'q> {
    items: Vec<usize>,
    written: &'q [ast::OrderByExpr],
    distinct_on: Vec<usize>,
}

impl Order<'_> {
    fn keys(&self, values: &[(String, Typed)]) -> Result<Vec<SortExpr>> {
        self.items.iter().zip(self.written).map(|(item, order)| sort_key(values[*item].1.clone(), order)).collect()
    }
}

/// The output that a number or a bare name in `clause` refers to, if any.
pub(crate) fn output_named(expr: &ast::Expr, outputs: &[(String, Typed)], clause: &str) -> Result<Option<usize>> {
    match expr {
        ast::Expr::Nested(inner) => output_named(inner, outputs, clause),
        ast::Expr::Value(value) => match &value.value {
            ast::Value::Number(digits, _) => match digits.parse::<usize>() {
                Ok(position) if (1..=outputs.len()).contains(&position) => Ok(Some(position - 1)),
                _ => fail!(INVALID_COLUMN_REFERENCE, "{clause} position {digits} is not in select list"),
            },
            ast::Value::SingleQuotedString(_) | ast::Value::Null => {
                fail!(SYNTAX_ERROR, "non-integer constant in {clause}")
            }
            _ => Ok(None),
        },
        ast::Expr::UnaryOp { op: ast::UnaryOperator::Minus, expr: number }
            if matches!(**number, ast::Expr::Value(_)) =>
        {
            fail!(INVALID_COLUMN_REFERENCE, "{clause} position {expr} is not in select list")
        }
        ast::Expr::Identifier(ident) => {
            let name = name_of(ident);
            let matches: Vec<_> = (0..outputs.len()).filter(|position| outputs[*position].0 == name).collect();
            if matches.iter().any(|position| outputs[*position].1 != outputs[matches[0]].1) {
                fail!(AMBIGUOUS_COLUMN, "{clause} \"{name}\" is ambiguous");
            }
            Ok(matches.first().copied())
        }
        _ => Ok(None),
    }
}

fn refuse_foreign_clauses(select: &ast::Select) -> Result<()> {
    refuse_any(&[
        (select.into.is_some(), "INTO in this place"),
        (select.top.is_some(), "TOP"),
        (select.qualify.is_some(), "QUALIFY"),
        (select.exclude.is_some(), "EXCLUDE"),
        (select.prewhere.is_some(), "PREWHERE"),
        (!select.lateral_views.is_empty(), "LATERAL VIEW"),
        (!select.connect_by.is_empty(), "CONNECT BY"),
        (
            !(select.cluster_by.is_empty() && select.distribute_by.is_empty() && select.sort_by.is_empty()),
            "CLUSTER, DISTRIBUTE or SORT BY",
        ),
        (select.select_modifiers.is_some() || select.value_table_mode.is_some(), "this modifier of SELECT"),
    ])
}

impl<'q> Binder<'q> {
    pub(crate) fn select(&mut self, select: &'q ast::Select, order_by: &'q [ast::OrderByExpr]) -> Result<Relation> {
        refuse_foreign_clauses(select)?;
        let Relation { mut plan, columns } = self.from(&select.from)?;
        if let Some(condition) = &select.selection {
            plan = filtered(plan, [self.condition(condition, &ExprScope::plain(&columns, "WHERE"))?])?;
        }
        let names = (select.projection.len() > MOST_SEARCHED_ITEMS).then(|| NameIndex::new(&columns));
        let place = ExprScope {
            names: names.as_ref(),
            allows_aggregates: true,
            allows_sets: true,
            windows: Some(&select.named_window),
            ..ExprScope::plain(&columns, "SELECT")
        };
        let mut items = Items::default();
        let enclosing_subqueries = std::mem::take(&mut self.subqueries);
        self.outer_aggregates.open_levels.push(self.outer.len());
        select.projection.iter().try_for_each(|item| self.select_item(item, &place, &mut items))?;
        if items.values.is_empty() {
            refuse_any(&[(self.outer.is_empty(), "a SELECT without columns")])?;
            items.values.push(("?column?".into(), Typed::int4(1)));
        }
        items.visible = items.values.len();
        let mut grouping = self.grouping(&select.group_by, &columns, &items.values)?;
        let sort_items = order_by
            .iter()
            .map(|item| self.item_for(&item.expr, "ORDER BY", &place, &mut items))
            .collect::<Result<Vec<_>>>()?;
        let distinct_items = match &select.distinct {
            Some(ast::Distinct::On(exprs)) => exprs
                .iter()
                .map(|expr| self.item_for(expr, "DISTINCT ON", &place, &mut items))
                .collect::<Result<_>>()?,
            _ => Vec::new(),
        };
        let having = select
            .having
            .as_ref()
            .map(|having| {
                self.condition(having, &ExprScope { windows: None, allows_sets: false, clause: "HAVING", ..place })
            })
            .transpose()?;
        self.outer_aggregates.open_levels.pop();
        self.subqueries = enclosing_subqueries;

        let mut exprs = items.exprs();
        let keys = grouping.keys.len();
        let mut all = Vec::from_iter(grouping.keys.iter_mut().map(|key| &mut key.expr));
        all.extend(exprs.iter_mut().map(|expr| &mut **expr));
        let plan = self.expand_sets(plan, &mut all, keys)?;
        let plan = self.aggregate(plan, grouping, having, &mut exprs, &columns)?;
        let plan = self.compute_windows(plan, &mut exprs)?;
        let order = Order { items: sort_items, written: order_by, distinct_on: distinct_items };
        self.finish_select(plan, items, &order, matches!(select.distinct, Some(ast::Distinct::Distinct)))
    }

    /// Computes the items, drops duplicates and sorts. As in PostgreSQL, sets and calls with an effect wait until after
    /// the sort, if it does not need them.
    fn finish_select(
        &self,
        mut plan: LogicalPlan,
        mut items: Items,
        order: &Order,
        is_distinct: bool,
    ) -> Result<Relation> {
        let key_items = [order.items.as_slice(), &order.distinct_on].concat();
        let among = |keys: bool, test: fn(&Expr) -> bool| {
            let mut all = items.values.iter().enumerate();
            all.any(|(item, (_, value))| key_items.contains(&item) == keys && test(&value.expr))
        };
        let is_sorted = !order.items.is_empty() && !is_distinct;
        let (has_key_set, has_other_set) = (among(true, has_set), among(false, has_set));
        let postpones =
            is_sorted && !has_key_set && (has_other_set && !order.distinct_on.is_empty() || among(false, has_effect));
        if postpones {
            let keys = key_items.iter().map(|item| items.values[*item].1.expr.clone()).collect();
            let (extended, columns) = self.extend(plan, "key", keys)?;
            key_items.iter().zip(columns).for_each(|(item, column)| items.values[*item].1.expr = Expr::Column(column));
            plan = self.first_of_each(extended, &items.values, items.visible, order)?;
            if !has_other_set {
                let plan = sorted(plan, order.keys(&items.values)?);
                items.values.truncate(items.visible);
                return self.project(plan, items.values);
            }
        }
        let count = items.values.len();
        plan = self.expand_sets(plan, &mut items.exprs(), count)?;
        // The members of a set stay in their order.
        let keeps_ties = is_sorted && (has_key_set || has_other_set);
        if keeps_ties {
            let (numbered, number) = self.number_rows(plan, Vec::new(), Vec::new())?;
            items.values.push(("order".into(), number));
            plan = numbered;
        }
        let mut relation = self.project(plan, items.values)?;
        if is_distinct && relation.columns.len() > items.visible {
            fail!(INVALID_COLUMN_REFERENCE, "for SELECT DISTINCT, ORDER BY expressions must appear in select list")
        } else if is_distinct {
            relation = self.distinct(relation)?;
        } else if !postpones {
            relation.plan = self.first_of_each(relation.plan.clone(), &relation.values(), items.visible, order)?;
        }
        let ties = relation.columns.last().filter(|_| keeps_ties).map(|number| number.value().expr.sort(true, false));
        let plan = sorted(relation.plan.clone(), order.keys(&relation.values())?.into_iter().chain(ties).collect());
        relation.columns.truncate(items.visible);
        if plan.schema().fields().len() == items.visible {
            return Ok(Relation { plan, ..relation });
        }
        Ok(Relation {
            plan: project(plan, relation.columns.iter().map(|column| column.value().expr).collect())?,
            ..relation
        })
    }

    /// Applies `DISTINCT ON`, if there is one.
    fn first_of_each(
        &self,
        plan: LogicalPlan,
        values: &[(String, Typed)],
        visible: usize,
        order: &Order,
    ) -> Result<LogicalPlan> {
        if order.distinct_on.is_empty() {
            return Ok(plan);
        }
        let is_key = |item| order.distinct_on.contains(&item);
        let leading = order.items.iter().take_while(|item| is_key(**item)).count();
        if leading == order.items.len() && !(0..visible).all(is_key) {
            self.context.note_may_differ("its ORDER BY does not say which row DISTINCT ON keeps");
        }
        if leading < order.items.len() && order.distinct_on.iter().any(|item| !order.items[..leading].contains(item)) {
            fail!(INVALID_COLUMN_REFERENCE, "SELECT DISTINCT ON expressions must match initial ORDER BY expressions");
        }
        let keys =
            order.distinct_on.iter().map(|item| Ok(key(values[*item].1.clone())?.expr)).collect::<Result<_>>()?;
        let (plan, number) = self.number_rows(plan, keys, order.keys(values)?)?;
        filtered(plan, [number.expr.eq(lit(1_i64))])
    }

    pub(crate) fn returning(
        &mut self,
        list: &'q [ast::SelectItem],
        columns: &[Output],
    ) -> Result<Vec<(String, Typed)>> {
        let mut items = Items::default();
        let bound = list
            .iter()
            .try_for_each(|item| self.select_item(item, &ExprScope::plain(columns, "RETURNING"), &mut items));
        bound.map_err(|error| {
            match ["table \"old\"", "table \"new\""].iter().any(|end| error.message.ends_with(end)) {
                true => unsupported("OLD or NEW in RETURNING").with_hint("Name the column alone, for its new value."),
                false => error,
            }
        })?;
        self.for_client(items.values)
    }

    fn select_item(&mut self, item: &'q ast::SelectItem, place: &ExprScope<'_, 'q>, items: &mut Items) -> Result<()> {
        use ast::SelectItemQualifiedWildcardKind as Starred;
        let (expr, name) = match item {
            ast::SelectItem::UnnamedExpr(expr) => (expr, column_name(expr)),
            ast::SelectItem::ExprWithAlias { expr, alias } => (expr, name_of(alias)),
            ast::SelectItem::Wildcard(options) | ast::SelectItem::QualifiedWildcard(_, options)
                if !options.to_string().is_empty() =>
            {
                return Err(unsupported(item));
            }
            ast::SelectItem::Wildcard(_) => return expand(place.columns, &[], items),
            ast::SelectItem::QualifiedWildcard(Starred::ObjectName(table), _) => {
                return expand(place.columns, &name_parts(table)?, items);
            }
            ast::SelectItem::QualifiedWildcard(Starred::Expr(_), _) | ast::SelectItem::ExprWithAliases { .. } => {
                return Err(unsupported(item));
            }
        };
        if let ast::Expr::CompoundFieldAccess { root, access_chain } = expr
            && matches!(access_chain.as_slice(), [ast::AccessExpr::Dot(ast::Expr::Identifier(name))] if Mark::EveryField.is(name))
        {
            return expand_fields(self.expr(root, place)?, items);
        }
        let value = self.expr(expr, place)?;
        let is_named_inside = matches!(item, ast::SelectItem::UnnamedExpr(expr) if is_subquery(expr));
        items.values.push((if is_named_inside { self.subquery_name.clone() } else { name }, value));
        Ok(())
    }

    /// The item that `expr` means, added as a hidden one if the select list lacks it.
    fn item_for(
        &mut self,
        expr: &'q ast::Expr,
        clause: &'static str,
        place: &ExprScope<'_, 'q>,
        items: &mut Items,
    ) -> Result<usize> {
        if let Some(position) = output_named(expr, &items.values[..items.visible], clause)? {
            return Ok(position);
        }
        let value = self.expr(expr, place)?;
        let same = (0..items.values.len()).find(|item| items.values[*item].1 == value);
        Ok(same.unwrap_or_else(|| {
            items.values.push(("order".into(), value));
            items.values.len() - 1
        }))
    }
}

fn is_subquery(expr: &ast::Expr) -> bool {
    match expr {
        ast::Expr::Nested(inner) | ast::Expr::Cast { expr: inner, .. } => is_subquery(inner),
        other => matches!(other, ast::Expr::Subquery(_)),
    }
}

fn expand_fields(record: Typed, items: &mut Items) -> Result<()> {
    let SqlType::Struct(fields) = &record.ty else {
        fail!(WRONG_OBJECT_TYPE, "type {} is not composite", record.ty.name())
    };
    let field = |(at, (name, ty)): (usize, &(String, SqlType))| {
        (name.clone(), nested::field_at(record.clone(), at, ty.clone()))
    };
    items.values.extend(fields.iter().enumerate().map(field));
    Ok(())
}

fn expand(columns: &[Output], qualifier: &[String], items: &mut Items) -> Result<()> {
    let before = items.values.len();
    items.values.extend(
        columns
            .iter()
            .filter(|column| column.belongs_to(qualifier) && !column.is_system)
            .map(|column| (column.name.clone(), column.value())),
    );
    match qualifier.last() {
        _ if items.values.len() > before => Ok(()),
        Some(table) => fail!(UNKNOWN_TABLE, "missing FROM-clause entry for table \"{table}\""),
        None => fail!(SYNTAX_ERROR, "SELECT * with no tables specified is not valid"),
    }
}
