//! From a syntax tree to a DataFusion plan in which every expression already has PostgreSQL's type, casts and name.
//! Whatever is not handled here is refused here.
//!
//! A statement is bound against an [`Environment`]: its pinned catalog, settings and parameters. Each clause takes and
//! gives a `Relation`, which is a plan with the SQL names of its columns. `guard` applies privileges and policies where
//! a table is named, and [`rollup`] is offered each aggregate as it is bound.
//!
//! **Scopes.** An expression sees the columns of its `ExprScope`, and then those of the enclosing queries, innermost
//! first (`Binder::outer`). An outer column is bound as a placeholder, for its subquery to fill. `ExprScope` also says
//! whether aggregates, window functions and set-returning functions are allowed.
//!
//! Every column in a bound plan has a name that no other has, so no later step needs SQL's scoping rules. The names
//! that users see travel beside the plan, in [`Output`].

mod call;
mod change;
mod clause;
mod constants;
mod dependencies;
mod effects;
mod environment;
mod expr;
mod from;
mod grouping;
mod guard;
mod history;
mod inherited_order;
mod join;
mod limit;
mod load_ahead;
mod masks;
mod membership;
mod operator;
mod origins;
mod outer_aggregate;
mod pins;
mod query;
mod readiness;
mod recursion;
mod relation;
mod remote;
pub mod rollup;
mod rules;
mod sample;
mod select;
mod set_operation;
mod sets;
mod subquery;
mod table;
mod table_function;
mod values;
mod window;

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use datafusion::logical_expr::LogicalPlan;
use sqlparser::ast;
use tarn_common::Result;
use tarn_parser::too_deep;
use tarn_storage::{Dependency, Name, View};
use tarn_types::cast::cast;
use tarn_types::{Context, SqlType, Typed};

pub use change::{
    ApplyOptions, BoundChange, LoadSource, bind_addresses, bind_change, bind_load, check_may_truncate, loaded_columns,
    loaded_files,
};
pub use clause::{bind_clause, bind_tag_clause, check_clause};
pub use environment::{Environment, Parameters, PolicyView, ReadView, Reads, Services, Sources, SystemTable};
pub use guard::sees_counts;
pub use history::{bind_constant, bind_version};
pub use origins::{Origin, origins};
pub use pins::Pin;
pub use readiness::{freshness_seconds, missing_controls};
pub use remote::reads_attached;
pub use rules::{Rule, bind_default, bind_duplicates, bind_rewrite, bind_violations, columns_in_check};

use dependencies::Dependencies;
use guard::Rights;
use outer_aggregate::OuterAggregates;
use query::Cte;
use relation::{Output, Relation};

/// How deep expressions, queries and views may nest in all. The optimiser recurses as deeply.
const DEEPEST_NESTING: usize = 500;

pub struct BoundQuery {
    pub plan: LogicalPlan,
    pub columns: Vec<(String, SqlType)>,
    /// What a view of this query would depend on.
    pub depends_on: Vec<Dependency>,
    pub resolved_names: BTreeMap<String, String>,
}

pub fn bind_query(environment: &Environment, query: &ast::Query) -> Result<BoundQuery> {
    load_ahead::load_ahead(environment, query)?;
    let mut binder = Binder::new(environment);
    let relation = binder.query(query)?;
    let relation = binder.project(relation.plan.clone(), binder.for_client(relation.values())?)?;
    binder.check_columns_used()?;
    let columns = relation.columns.into_iter().map(|column| (column.name, column.ty)).collect();
    Ok(BoundQuery {
        plan: relation.plan,
        columns,
        depends_on: binder.dependencies.finish(),
        resolved_names: binder.resolved_names,
    })
}

/// The view's query, and its columns.
pub fn bind_view(environment: &Environment, name: &Name, view: &View) -> Result<(LogicalPlan, Vec<(String, SqlType)>)> {
    let binder = Binder::new(environment);
    let relation = binder.expand_view(name, view)?;
    let relation = binder.project(relation.plan.clone(), relation.values())?;
    Ok((relation.plan, relation.columns.into_iter().map(|column| (column.name, column.ty)).collect()))
}

pub fn view_columns(environment: &Environment, name: &Name, view: &View) -> Result<Vec<(String, SqlType)>> {
    Ok(environment.describing_views(|| bind_view(environment, name, view))?.1)
}

struct Binder<'q> {
    environment: &'q Environment,
    context: &'q Context,
    /// The columns of each enclosing query, outermost first.
    outer: Vec<Vec<Output>>,
    outer_aggregates: OuterAggregates,
    ctes: Vec<Cte<'q>>,
    /// The view whose text is being bound.
    view: Option<&'q View>,
    depth: usize,
    /// The longest chain of `WITH` queries under the one that is being defined.
    longest_chain: usize,
    dependencies: Dependencies,
    /// What `merge_action()` gives, where it may be called.
    merge_action: Option<Typed>,
    resolved_names: BTreeMap<String, String>,
    /// The column of the scalar subquery that was bound last, which its text does not show if it selects `*`.
    subquery_name: String,
    /// Those of the `SELECT` that is being bound, each with that name.
    subqueries: HashMap<&'q ast::Expr, (Typed, String)>,
    rights: Rights,
    /// Set once a column that is not granted has been used.
    denial: Arc<OnceLock<tarn_common::Error>>,
    /// Whether it has read a table that someone on the way here could not read whole.
    borrows_rights: Cell<bool>,
}

impl<'q> Binder<'q> {
    fn new(environment: &'q Environment) -> Self {
        Self {
            environment,
            context: &environment.context,
            outer: Vec::new(),
            outer_aggregates: OuterAggregates::default(),
            ctes: Vec::new(),
            view: None,
            subquery_name: String::new(),
            subqueries: HashMap::new(),
            rights: Rights::of(environment.context.caller()),
            denial: Arc::default(),
            borrows_rights: Cell::default(),
            depth: 0,
            longest_chain: 0,
            dependencies: Dependencies::default(),
            merge_action: None,
            resolved_names: BTreeMap::new(),
        }
    }

    /// A regclass and its kin leave the engine as names.
    fn for_client(&self, values: Vec<(String, Typed)>) -> Result<Vec<(String, Typed)>> {
        let outputs = values.into_iter().map(|(name, value)| match value.ty {
            SqlType::Object(_) => Ok((name, cast(self.context, value, &SqlType::Text)?)),
            _ => Ok((name, value)),
        });
        outputs.collect()
    }

    fn nested<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.context.interrupt.check()?;
        if self.depth >= DEEPEST_NESTING {
            return Err(too_deep());
        }
        self.depth += 1;
        let result = bind(self);
        self.depth -= 1;
        self.check_columns_used().and(result)
    }
}
