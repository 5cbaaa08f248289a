//! What a view of one aggregate stores: its keys, and the states behind its calls. Those that are not
//! among its columns get hidden ones.

use arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, SortExpr, cast};
use tarn_types::SqlType;
use tarn_types::datetime::Zone;
use tarn_types::kernel::any_kernel;
use tarn_types::stored::{from_arrow, to_storage};

use super::block::{Block, ColumnDefinitions};
use super::plans::column;
use super::shape::Shape;
use super::states::{StateKind, companions, count_rows, derived};

/// A key or a state.
pub(super) struct RollupPart {
    pub expr: Expr,
    /// `None` for a key.
    pub kind: Option<StateKind>,
    pub ty: DataType,
    /// Its place among the table's columns.
    pub column: usize,
    /// Whether it would have another value in another time zone.
    pub is_zoned: bool,
}

pub(super) struct Definition {
    pub shape: Shape,
    pub zone: Zone,
    pub has_zoned_condition: bool,
    /// The keys come first.
    pub parts: Vec<RollupPart>,
    /// The view's columns and then the hidden ones, over columns that [`Self::name`] names.
    pub columns: Vec<Expr>,
    pub hidden_types: Vec<SqlType>,
    pub order: Vec<SortExpr>,
}

/// It may err only by saying yes.
fn is_zoned(expr: &Expr) -> bool {
    any_kernel(expr, |properties| !properties.ignores_zone)
}

/// A table has no type for a wide numeric, so such a part is kept whole as text.
pub(super) fn held_as(ty: &DataType) -> DataType {
    if let DataType::Decimal256(..) = ty { DataType::Utf8View } else { ty.clone() }
}

fn stored_type(ty: &DataType) -> Option<SqlType> {
    let own =
        if let DataType::FixedSizeBinary(length) = ty { SqlType::FixedBytes(*length) } else { from_arrow(ty).ok()? };
    (own.to_arrow() == *ty && to_storage(&own).is_ok()).then_some(own)
}

impl Definition {
    pub(super) fn name(part: usize) -> String {
        format!("part {part}")
    }

    /// Fails with the reason why the view's query is not one aggregate that can be kept in parts.
    pub(super) fn of(view: &LogicalPlan, zone: Zone) -> Result<Self, &'static str> {
        const UNSTABLE: &str = "it has a subquery or a volatile function";
        let mut meanings = ColumnDefinitions::default();
        let mut order = None;
        let mut plan = view;
        let aggregate = loop {
            match plan {
                LogicalPlan::Projection(projection) => meanings.add(&projection.expr),
                LogicalPlan::Sort(sort) if sort.fetch.is_none() => _ = order.get_or_insert(&sort.expr),
                LogicalPlan::Aggregate(aggregate) => break aggregate,
                LogicalPlan::Filter(filter) if matches!(*filter.input, LogicalPlan::Aggregate(_)) => {
                    return Err("it has HAVING");
                }
                LogicalPlan::Limit(_) => return Err("it has a LIMIT"),
                LogicalPlan::Window(_) => return Err("it has a window function"),
                _ => return Err("it does not end in an aggregate"),
            }
            plan = plan.inputs()[0];
        };
        let block = Block::of(aggregate).ok_or(UNSTABLE)?;
        if block.has_sets {
            return Err("it has grouping sets");
        }
        let shape = Shape::of(&block).ok_or("it aggregates more than filters and inner joins of tables")?;
        let mut definition = Self::with_parts(shape, zone).ok_or("one of its aggregates cannot be stored")?;
        let results = definition.results().ok_or(UNSTABLE)?;
        let grouped = aggregate.schema.columns();
        let mut over_parts = |expr: &Expr| {
            let result_of = |part: &Expr| grouped.iter().position(|own| part.try_as_col() == Some(own));
            let restated = meanings.spelled_out(expr)?.transform_up(|part| {
                Ok(result_of(&part).map_or(Transformed::no(part), |at| Transformed::yes(results[at].clone())))
            });
            restated.ok().map(|restated| restated.data)
        };
        for output in view.schema().columns() {
            definition.columns.push(over_parts(&Expr::Column(output)).ok_or(UNSTABLE)?);
        }
        for key in order.into_iter().flatten() {
            definition.order.push(key.with_expr(over_parts(&key.expr).ok_or(UNSTABLE)?));
        }
        definition.place_parts().ok_or("one of its keys or aggregates has a type that cannot be stored")?;
        Ok(definition)
    }

    fn with_parts(shape: Shape, zone: Zone) -> Option<Self> {
        let schema = shape.schema().ok()?;
        let mut states = vec![count_rows()];
        for call in &shape.calls {
            derived(call, &mut |state| {
                for needed in [state.clone()].into_iter().chain(companions(state, StateKind::of(state, &schema))) {
                    states.extend((!states.contains(&needed)).then_some(needed));
                }
                Some(state.clone())
            })?;
        }
        let keys = shape.keys.iter().map(|key| (key.clone(), None));
        let parts = keys.chain(states.iter().map(|state| (state.clone(), Some(StateKind::of(state, &schema))))).map(
            |(expr, kind)| {
                Some(RollupPart { ty: expr.get_type(&schema).ok()?, is_zoned: is_zoned(&expr), column: 0, expr, kind })
            },
        );
        let parts = parts.collect::<Option<_>>()?;
        let has_zoned_condition = shape.conditions.iter().any(is_zoned);
        Some(Self {
            shape,
            zone,
            has_zoned_condition,
            parts,
            columns: Vec::new(),
            hidden_types: Vec::new(),
            order: Vec::new(),
        })
    }

    /// The aggregate's own columns, over the parts.
    fn results(&self) -> Option<Vec<Expr>> {
        let keys = (0..self.shape.keys.len()).map(|key| Some(column(Self::name(key))));
        let calls =
            self.shape.calls.iter().map(|call| derived(call, &mut |state| Some(column(Self::name(self.find(state)?)))));
        keys.chain(calls).collect()
    }

    fn place_parts(&mut self) -> Option<()> {
        for (position, part) in self.parts.iter_mut().enumerate() {
            let own = Expr::Column(Column::new_unqualified(Self::name(position)));
            let held = held_as(&part.ty);
            let own = if held == part.ty { own } else { cast(own, held.clone()) };
            part.column = self.columns.iter().position(|shown| *shown == own).unwrap_or(self.columns.len());
            if part.column == self.columns.len() {
                self.hidden_types.push(stored_type(&held)?);
                self.columns.push(own);
            }
        }
        Some(())
    }

    pub(super) fn find(&self, state: &Expr) -> Option<usize> {
        self.parts.iter().position(|part| part.expr == *state)
    }

    /// The part that counts each group's rows.
    pub(super) fn rows(&self) -> usize {
        self.shape.keys.len()
    }
}
