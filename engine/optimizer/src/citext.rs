//! Refuses to compare a remote `citext`.
//!
//! It arrives as text. The remote compares it without regard to case, by its own locale, and tarn has no type that does.
//! So its values are followed through the bound plan. They may be shown, stored, or given to a function that makes plain text
//! or a number of them in PostgreSQL too. Any other use is refused, so a function that is new here is refused as well.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::HashMap;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use tarn_common::error::unsupported;
use tarn_common::{Error, Result};
use tarn_plan::{DependentJoin, Fence, SharedResult, Subplan, SubplanKind};
use tarn_sources::federation::RemoteTable;
use tarn_types::function::{AggregateKind, Properties, TextUse, WindowKind, properties_of};

/// The remote column that a value comes from, if it is or holds a `citext`.
type Origin = Option<Arc<str>>;

fn refusal(column: &str) -> Error {
    unsupported(format!("comparing, sorting, grouping or searching {column}, whose type is citext,")).with_hint(
        "Use lower(column) to ignore case, or ILIKE for a pattern. column || '' is plain text, which minds case. \
         A view on that database can compare it there.",
    )
}

fn refuse(origin: Origin) -> Result<()> {
    origin.map_or(Ok(()), |column| Err(refusal(&column)))
}

#[derive(Default)]
struct Tracker {
    /// By the name of a column or an outer reference. The binder gives no two the same.
    origins: HashMap<String, Arc<str>>,
    /// The columns of each subquery and each plan that is read as a table, by its address. One can have many uses.
    tables: HashMap<usize, Vec<Origin>>,
}

impl Tracker {
    /// The first origin among `exprs`, all of which are checked.
    fn any<'a>(&mut self, exprs: impl IntoIterator<Item = &'a Expr>) -> Result<Origin> {
        exprs.into_iter().try_fold(None, |found, expr| Ok(self.expr(expr)?.or(found)))
    }

    fn refuse_any<'a>(&mut self, exprs: impl IntoIterator<Item = &'a Expr>) -> Result<()> {
        refuse(self.any(exprs)?)
    }

    fn call(&mut self, properties: Option<Properties>, arguments: &[Expr], is_distinct: bool) -> Result<Origin> {
        let Some(column) = self.any(arguments)? else { return Ok(None) };
        match properties.filter(|_| !is_distinct).map(|own| own.text_use) {
            Some(TextUse::PassedOn) => Ok(Some(column)),
            Some(TextUse::Converted) => Ok(None),
            _ => Err(refusal(&column)),
        }
    }

    fn subquery(&mut self, subplan: &Subplan, arguments: &[Expr]) -> Result<Origin> {
        let (outer, sought) = arguments.split_at(subplan.parameters.len().min(arguments.len()));
        for (parameter, value) in subplan.parameters.iter().zip(outer) {
            let origin = self.expr(value)?;
            self.origins.extend(origin.map(|origin| (parameter.clone(), origin)));
        }
        self.refuse_any(sought)?;
        let result = self.shared_plan(&subplan.plan)?.into_iter().flatten().next();
        match subplan.kind {
            SubplanKind::Exists | SubplanKind::Rows => Ok(None),
            SubplanKind::In => refuse(result).map(|()| None),
            _ => Ok(result),
        }
    }

    #[recursive::recursive]
    fn expr(&mut self, expr: &Expr) -> Result<Origin> {
        match expr {
            Expr::Column(_) if self.origins.is_empty() => Ok(None),
            Expr::Column(column) => Ok(self.origins.get(&column.flat_name()).cloned()),
            Expr::Placeholder(placeholder) => Ok(self.origins.get(&placeholder.id).cloned()),
            Expr::Alias(alias) => self.expr(&alias.expr),
            Expr::Cast(cast) => self.expr(&cast.expr),
            Expr::IsNull(inner) | Expr::IsNotNull(inner) => self.expr(inner).map(|_| None),
            Expr::Like(like) if like.case_insensitive => self.any([&*like.expr, &*like.pattern]).map(|_| None),
            Expr::Case(case) => {
                let (tests, results): (Vec<_>, Vec<_>) = case.when_then_expr.iter().map(|(a, b)| (&**a, &**b)).unzip();
                self.refuse_any(tests.into_iter().chain(case.expr.as_deref()))?;
                self.any(results.into_iter().chain(case.else_expr.as_deref()))
            }
            _ if let Some((subplan, arguments)) = Subplan::of(expr) => self.subquery(subplan, arguments),
            Expr::ScalarFunction(call) => self.call(Some(properties_of(&call.func)), &call.args, false),
            Expr::AggregateFunction(call) => {
                let own = &call.params;
                self.refuse_any(own.order_by.iter().map(|key| &key.expr).chain(own.filter.as_deref()))?;
                self.call(AggregateKind::of(&call.func).map(AggregateKind::properties), &own.args, own.distinct)
            }
            Expr::WindowFunction(call) => {
                let own = &call.params;
                let keys = own.order_by.iter().map(|key| &key.expr).chain(&own.partition_by);
                self.refuse_any(keys.chain(own.filter.as_deref()))?;
                self.call(WindowKind::of(&call.fun).map(WindowKind::properties), &own.args, own.distinct)
            }
            other => {
                other.apply_children(|part| Ok(self.refuse_any([part]).map(|()| TreeNodeRecursion::Continue)?))?;
                Ok(None)
            }
        }
    }

    fn each(&mut self, exprs: &[Expr]) -> Result<Vec<Origin>> {
        exprs.iter().map(|expr| self.expr(expr)).collect()
    }

    fn shared_plan(&mut self, plan: &LogicalPlan) -> Result<Vec<Origin>> {
        let address = std::ptr::from_ref(plan).addr();
        if let Some(known) = self.tables.get(&address) {
            return Ok(known.clone());
        }
        let columns = self.plan(plan)?;
        self.tables.insert(address, columns.clone());
        Ok(columns)
    }

    fn scan(&mut self, scan: &TableScan) -> Result<Vec<Origin>> {
        let Ok(provider) = source_as_provider(&scan.source) else { return Ok(Vec::new()) };
        let fenced = provider.downcast_ref::<Fence>().map(|fence| &fence.plan);
        let all = match fenced.or_else(|| provider.downcast_ref::<SharedResult>().map(|shared| &shared.plan)) {
            Some(plan) => self.shared_plan(plan)?,
            None => provider.downcast_ref().map(RemoteTable::citext_columns).unwrap_or_default(),
        };
        let picked = |positions: &Vec<usize>| positions.iter().map(|at| all.get(*at).cloned().flatten()).collect();
        Ok(scan.projection.as_ref().map_or_else(|| all.clone(), picked))
    }

    /// The origin of each column.
    #[recursive::recursive]
    fn plan(&mut self, plan: &LogicalPlan) -> Result<Vec<Origin>> {
        let inputs = plan.inputs().into_iter().map(|input| self.plan(input)).collect::<Result<Vec<_>>>()?;
        let made = match plan {
            LogicalPlan::TableScan(scan) => self.scan(scan)?,
            LogicalPlan::Projection(projection) => self.each(&projection.expr)?,
            LogicalPlan::Union(_) => {
                let of_column = |at: usize| inputs.iter().find_map(|input| input.get(at)?.clone());
                (0..plan.schema().fields().len()).map(of_column).collect()
            }
            LogicalPlan::Unnest(unnest) => {
                unnest.dependency_indices.iter().map(|at| inputs[0].get(*at).cloned().flatten()).collect()
            }
            LogicalPlan::Values(values) => {
                vec![self.any(values.values.iter().flatten())?; plan.schema().fields().len()]
            }
            LogicalPlan::Aggregate(aggregate) => {
                self.refuse_any(&aggregate.group_expr)?;
                self.each(&aggregate.aggr_expr)?
            }
            LogicalPlan::Window(window) => self.each(&window.window_expr)?,
            // These compare whole rows, or feed them back to themselves.
            LogicalPlan::Extension(_) | LogicalPlan::Distinct(_) if DependentJoin::of(plan).is_none() => {
                refuse(inputs.into_iter().flatten().flatten().next()).map(|()| Vec::new())?
            }
            other => {
                other.apply_expressions(|expr| Ok(self.refuse_any([expr]).map(|()| TreeNodeRecursion::Continue)?))?;
                Vec::new()
            }
        };
        // A node's new columns are its last. The others keep their names.
        for (origin, at) in made.into_iter().rev().zip((0..plan.schema().fields().len()).rev()) {
            let (table, field) = plan.schema().qualified_field(at);
            if let Some(origin) =
                origin.filter(|_| field.data_type().is_nested() || *field.data_type() == DataType::Utf8View)
            {
                self.origins.insert(datafusion::common::Column::from((table, field)).flat_name(), origin);
            }
        }
        if self.origins.is_empty() {
            return Ok(Vec::new());
        }
        Ok(plan.schema().columns().iter().map(|column| self.origins.get(&column.flat_name()).cloned()).collect())
    }
}

/// For a plan as it was bound.
pub(crate) fn check(plan: &LogicalPlan) -> Result<()> {
    Tracker::default().plan(plan).map(drop)
}
