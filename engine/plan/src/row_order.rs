//! The order of a plan's rows as columns, for when a join or a group would lose it.

use std::sync::Arc;

use arrow::array::{AsArray, Int32Array, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::datasource::{MemTable, source_as_provider};
use datafusion::functions_table::generate_series::GenerateSeriesTable;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, Sort, SortExpr, Union, Unnest, Window, WindowFrame, ident, lit,
};
use tarn_common::{Result, fail};
use tarn_types::function::{Function, Properties};
use tarn_types::kernel::call;
use tarn_types::window::{Over, row_number};
use tarn_types::{SqlType, Typed};

use super::build::{columns, extended, project, with_input};

pub struct Ordered {
    /// The plan's columns, and then those of the keys.
    pub plan: LogicalPlan,
    pub keys: Vec<SortExpr>,
}

/// An array of positions, as long as the longest of `arrays`.
fn positions(arrays: impl Iterator<Item = Expr>) -> Expr {
    let ty = SqlType::array_of(SqlType::Int4);
    let arrow_type = ty.to_arrow();
    let positions =
        call(Function::from("positions").with(Properties::INFALLIBLE), ty, arrays.map(Typed::boolean), move |a| {
            let DataType::List(item) = &arrow_type else { fail!(INTERNAL, "an array is not a list") };
            let mut lengths = vec![0; a.rows];
            for position in 0..a.len() {
                let array = a.array(position)?;
                let own = array.as_list::<i32>().offsets().lengths().enumerate();
                own.filter(|(row, _)| array.is_valid(*row)).for_each(|(row, own)| lengths[row] = own.max(lengths[row]));
            }
            let values = Int32Array::from_iter_values(lengths.iter().flat_map(|length| 0..*length as i32));
            Ok(Arc::new(ListArray::try_new(item.clone(), OffsetBuffer::from_lengths(lengths), Arc::new(values), None)?))
        });
    positions.expr
}

/// `None` unless people can rely on the order: that of `ORDER BY`, `VALUES`, an array or a series, or of a `UNION ALL` of
/// those. `new_name` gives a name that no column has.
#[recursive::recursive]
pub fn with_order_columns(plan: &LogicalPlan, new_name: &dyn Fn(&str) -> String) -> Result<Option<Ordered>> {
    let ascending = |name: &str| ident(name).sort(true, false);
    Ok(match plan {
        LogicalPlan::EmptyRelation(_) => Some(Ordered { plan: plan.clone(), keys: Vec::new() }),
        LogicalPlan::Sort(sort) => {
            let names = Vec::from_iter(sort.expr.iter().map(|_| new_name("order")));
            let named = || sort.expr.iter().zip(&names);
            let values = named().map(|(key, name)| key.expr.clone().alias(name));
            let input = extended((*sort.input).clone(), values.collect())?;
            let keys = Vec::from_iter(named().map(|(key, name)| key.with_expr(ident(name))));
            Some(Ordered {
                plan: LogicalPlan::Sort(Sort { expr: keys.clone(), input: input.into(), fetch: sort.fetch }),
                keys,
            })
        }
        LogicalPlan::TableScan(scan)
            if source_as_provider(&scan.source)
                .is_ok_and(|own| own.is::<MemTable>() || own.is::<GenerateSeriesTable>()) =>
        {
            let over = Over::new(Vec::new(), Vec::new(), WindowFrame::new(None));
            let (name, Expr::Cast(number)) = (new_name("order"), row_number(over).expr) else { return Ok(None) };
            let numbered = Window::try_new(vec![number.expr.alias(&name)], plan.clone().into())?;
            Some(Ordered { plan: LogicalPlan::Window(numbered), keys: vec![ascending(&name)] })
        }
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::Limit(_) | LogicalPlan::Unnest(_) => {
            let Some(Ordered { plan: input, mut keys }) = with_order_columns(plan.inputs()[0], new_name)? else {
                return Ok(None);
            };
            let plan = match plan {
                LogicalPlan::Projection(own) => {
                    project(input, own.expr.iter().chain(keys.iter().map(|key| &key.expr)).cloned().collect())?
                }
                LogicalPlan::Unnest(own) => {
                    let name = new_name("order");
                    let positions = positions(own.exec_columns.iter().cloned().map(Expr::Column)).alias(&name);
                    let input = extended(input, vec![positions])?;
                    keys.push(ascending(&name));
                    let arrays =
                        own.exec_columns.iter().cloned().chain([datafusion::common::Column::from_name(name)]).collect();
                    LogicalPlan::Unnest(Unnest::try_new(input.into(), arrays, own.options.clone())?)
                }
                other => with_input(other, input)?,
            };
            Some(Ordered { plan, keys })
        }
        LogicalPlan::Union(union) => branches_in_order(union, new_name)?,
        _ => None,
    })
}

/// By the number of the branch, and then by that branch's keys, which are NULL in the others.
fn branches_in_order(union: &Union, new_name: &dyn Fn(&str) -> String) -> Result<Option<Ordered>> {
    let branches = union.inputs.iter().map(|input| with_order_columns(input, new_name));
    let Some(branches) = branches.collect::<Result<Option<Vec<_>>>>()? else { return Ok(None) };
    let branch = new_name("order");
    let mut inputs = Vec::new();
    for (number, (input, own)) in union.inputs.iter().zip(&branches).enumerate() {
        let mut exprs = Vec::from_iter(columns(input).into_iter().chain([lit(number as i64).alias(&branch)]));
        for (owner, key) in branches.iter().flat_map(|owner| owner.keys.iter().map(move |key| (owner, &key.expr))) {
            let null = lit(ScalarValue::try_new_null(&key.get_type(owner.plan.schema())?)?);
            exprs.push(if std::ptr::eq(owner, own) { key.clone() } else { null.alias(key.schema_name().to_string()) });
        }
        inputs.push(Arc::new(project(own.plan.clone(), exprs)?));
    }
    let keys = [ident(branch).sort(true, false)].into_iter().chain(branches.into_iter().flat_map(|own| own.keys));
    Ok(Some(Ordered { plan: LogicalPlan::Union(Union::try_new_with_loose_types(inputs)?), keys: keys.collect() }))
}
