//! `count`, `min` and `max` of a whole table, from its manifests where those are exact.

use std::sync::Arc;

use arrow::array::Int64Array;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan};
use tarn_common::Result;
use tarn_sources::scan::Source;
use tarn_storage::Totals;
use tarn_vector::{Chunk, Column, Integers, Vector, is_integer_like};

use super::aggregates::as_function;
use crate::pipeline;
use tarn_types::function::AggregateKind;

enum Question {
    Rows,
    /// Each of a table column.
    Values(usize),
    Least(usize),
    Greatest(usize),
}

fn question(expr: &Expr, source: &Source) -> Option<Question> {
    let call = as_function(expr).filter(|call| !call.params.distinct && call.params.filter.is_none())?;
    let kind = AggregateKind::of(&call.func)?;
    let column = match call.params.args.as_slice() {
        [Expr::Literal(value, _)] if kind == AggregateKind::Count && !value.is_null() => return Some(Question::Rows),
        [Expr::Column(column)] => source.schema.fields.iter().position(|field| field.name == column.name)?,
        _ => return None,
    };
    let is_exact = is_integer_like(&source.types[column].to_arrow());
    match kind {
        AggregateKind::Count => Some(Question::Values(column)),
        AggregateKind::Min if is_exact => Some(Question::Least(column)),
        AggregateKind::Max if is_exact => Some(Question::Greatest(column)),
        _ => None,
    }
}

fn answer(question: &Question, source: &Source, totals: &Totals) -> Option<Option<i64>> {
    let fields = &source.schema.fields;
    let end = |column: usize, end: fn((i128, i128)) -> i128| {
        // Another engine may have written what a narrower declared type cannot hold.
        let is_held = |value: &i64| source.types[column] != tarn_types::SqlType::Int2 || i16::try_from(*value).is_ok();
        totals.range(&fields[column])?.map_or(Some(None), |range| end(range).try_into().ok().filter(is_held).map(Some))
    };
    match *question {
        Question::Rows => totals.rows().map(Some),
        Question::Values(column) => totals.values(&fields[column]).map(Some),
        Question::Least(column) => end(column, |range| range.0),
        Question::Greatest(column) => end(column, |range| range.1),
    }
}

pub(super) async fn totals(aggregate: &Aggregate) -> Result<Option<pipeline::Source>> {
    let LogicalPlan::TableScan(scan) = aggregate.input.as_ref() else { return Ok(None) };
    let provider = source_as_provider(&scan.source)?;
    let is_whole = aggregate.group_expr.is_empty() && scan.filters.is_empty() && scan.fetch.is_none();
    let Some(source) = provider.downcast_ref::<Source>().filter(|_| is_whole) else { return Ok(None) };
    let questions: Option<Vec<_>> = aggregate.aggr_expr.iter().map(|expr| question(expr, source)).collect();
    let (Some(questions), Some(table)) = (questions, source.whole_table().filter(|_| source.may_prune())) else {
        return Ok(None);
    };
    let Some(totals) = table.totals().await? else { return Ok(None) };
    let vectors = questions.iter().zip(aggregate.schema.fields()).map(|(question, field)| {
        let value = Integers::of_array(&Int64Array::from(vec![answer(question, source, &totals)?]))?;
        Some(Vector::whole(Arc::new(Column::of_integers(field.data_type().clone(), value))))
    });
    let row = vectors.collect::<Option<_>>().map(|vectors| Chunk { vectors, len: 1 });
    Ok(row.map(pipeline::Source::Metadata))
}
