//! Scalar functions made from closures. The binder has already settled their argument types, so a
//! kernel only computes. What it is, and what may be assumed of it, is its [`Function`].

use std::borrow::Cow;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Datum, ListArray, PrimitiveArray, Scalar, StringViewArray,
    StringViewBuilder,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Field};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use tarn_common::Result;
use tarn_common::memory::{WidthGauge, check_room_for};

use super::compare::key_without_padding;
pub use super::function::{Failure, can_fail, failure};
use super::function::{Function, Identity, Properties, Serialized};
use super::{SqlType, Typed};

type Body = Arc<dyn Fn(&Arguments) -> Result<ArrayRef> + Send + Sync>;

/// Two kernels are the same if their functions and Arrow result types are.
#[derive(Clone)]
pub struct Kernel {
    function: Function,
    /// For plans.
    name: String,
    ty: SqlType,
    result: DataType,
    signature: Signature,
    body: Body,
    /// What it says in the place of its own errors.
    message: Option<String>,
    /// How many kernels deep its arguments were.
    depth: usize,
    /// What stands for a deep call in names. DataFusion names each part of an expression for each part above it.
    digest: Option<u64>,
    /// `None` if its values have a fixed size.
    gauge: Option<WidthGauge>,
}

const DEEPEST_SPELLED: usize = 16;

fn depth_of(expr: &Expr) -> usize {
    match expr {
        Expr::Cast(cast) => depth_of(&cast.expr),
        Expr::ScalarFunction(call) => call.func.inner().downcast_ref::<Kernel>().map_or(0, |own| own.depth + 1),
        _ => 0,
    }
}

/// Calls `body` on `arguments`. Constants are folded at once, unless that fails: the expression
/// may sit in a branch that never runs.
pub fn call(
    function: impl Into<Function>,
    ty: SqlType,
    arguments: impl IntoIterator<Item = Typed>,
    body: impl Fn(&Arguments) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Typed {
    let arguments = Vec::from_iter(arguments);
    let mut kernel = Kernel::new(function.into(), ty.clone(), &arguments, Arc::new(body));
    let arguments: Vec<_> = arguments.into_iter().map(|argument| argument.expr).collect();
    kernel.depth = arguments.iter().map(depth_of).max().unwrap_or(0);
    kernel.digest =
        (kernel.depth > DEEPEST_SPELLED).then(|| BuildHasherDefault::<DefaultHasher>::new().hash_one(&arguments));
    let constants: Option<Vec<_>> =
        arguments.iter().map(|a| a.as_literal().cloned().map(ColumnarValue::Scalar)).collect();
    match constants.map(|values| kernel.evaluate(&values, 1, true)) {
        Some(Ok(ColumnarValue::Scalar(value))) => Typed::new(lit(value), ty),
        _ => Typed::new(ScalarUDF::from(kernel).call(arguments), ty),
    }
}

/// Calls `body` for every row, even when its arguments are constant.
pub fn call_volatile(
    function: impl Into<Function>,
    ty: SqlType,
    arguments: impl IntoIterator<Item = Typed>,
    body: impl Fn(&Arguments) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Typed {
    let mut function = function.into();
    function.properties.is_volatile = true;
    let arguments = Vec::from_iter(arguments);
    let kernel = Kernel::new(function, ty.clone(), &arguments, Arc::new(body));
    Typed::new(ScalarUDF::from(kernel).call(arguments.into_iter().map(|argument| argument.expr).collect()), ty)
}

/// A function of one value at a time, for where speed does not matter. NULL in gives NULL out.
pub fn call_by_row(
    function: impl Into<Function>,
    ty: SqlType,
    arguments: impl IntoIterator<Item = Typed>,
    body: impl Fn(&[ScalarValue]) -> Result<ScalarValue> + Send + Sync + 'static,
) -> Typed {
    call(function, ty, arguments, move |arguments| {
        let rows = (0..arguments.rows).map(|row| {
            let values = arguments.row(row)?;
            if values.iter().any(ScalarValue::is_null) { Ok(ScalarValue::Null) } else { body(&values) }
        });
        arguments.collect(rows)
    })
}

/// The function and arguments of `expr`, if it calls a kernel.
pub fn as_kernel(expr: &Expr) -> Option<(&Function, &[Expr])> {
    let Expr::ScalarFunction(call) = expr else { return None };
    Some((function_of(&call.func)?, &call.args))
}

/// As [`as_kernel`], for patterns.
pub fn identify(expr: &Expr) -> Option<(&Identity, &[Expr])> {
    as_kernel(expr).map(|(function, arguments)| (&function.identity, arguments))
}

/// Whether any kernel in `expr` has a property.
pub fn any_kernel(expr: &Expr, has_it: impl Fn(&Properties) -> bool) -> bool {
    expr.exists(|part| Ok(as_kernel(part).is_some_and(|(function, _)| has_it(&function.properties)))).unwrap_or(true)
}

/// `None` unless it is a kernel.
pub fn function_of(function: &ScalarUDF) -> Option<&Function> {
    function.inner().downcast_ref::<Kernel>().map(|kernel| &kernel.function)
}

/// `None` unless it is a kernel.
pub fn serialized(function: &ScalarUDF) -> Option<Serialized> {
    let kernel = function.inner().downcast_ref::<Kernel>()?;
    Some(Serialized::new(&kernel.function, kernel.ty.clone(), kernel.message.clone()))
}

fn gauge_of(function: &ScalarUDF) -> Option<WidthGauge> {
    function.inner().downcast_ref::<Kernel>()?.gauge.clone()
}

/// Those of the kernels in `exprs` whose results can be of any size.
pub fn gauges_in<'e>(exprs: impl IntoIterator<Item = &'e Expr>) -> Result<Vec<WidthGauge>> {
    let mut gauges = Vec::new();
    for expr in exprs {
        expr.apply(|part| {
            if let Expr::ScalarFunction(call) = part {
                gauges.extend(gauge_of(&call.func));
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    Ok(gauges)
}

pub fn gauges_in_physical(expr: &Arc<dyn PhysicalExpr>) -> Result<Vec<WidthGauge>> {
    let mut gauges = Vec::new();
    expr.apply(|part| {
        gauges.extend(part.downcast_ref::<ScalarFunctionExpr>().and_then(|call| gauge_of(call.fun())));
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(gauges)
}

/// The same value, which the optimiser cannot see into.
pub fn unchanged(value: Typed) -> Typed {
    call(Identity::Unchanged.with(Properties::INFALLIBLE.passing_on()), value.ty.clone(), [value], |a| a.array(0))
}

/// The same value, whose kernels say only `message` when they fail.
pub fn with_error_message(value: Typed, message: &str) -> Result<Typed> {
    let expr = value.expr.clone().transform_up(|mut part| {
        if let Expr::ScalarFunction(function) = &mut part
            && let Some(known) = function.func.inner().downcast_ref::<Kernel>()
        {
            function.func = Arc::new(Kernel { message: Some(message.to_owned()), ..known.clone() }.into());
            return Ok(Transformed::yes(part));
        }
        Ok(Transformed::no(part))
    });
    Ok(Typed { expr: expr?.data, ..value })
}

/// The value of an expression of kernels and constants alone. `None` also if it fails.
pub fn constant_value(expr: &Expr) -> Option<ScalarValue> {
    let Expr::ScalarFunction(function) = expr else { return expr.as_literal().cloned() };
    let values: Vec<_> = function
        .args
        .iter()
        .map(|argument| constant_value(argument).map(ColumnarValue::Scalar))
        .collect::<Option<_>>()?;
    match function.func.inner().downcast_ref::<Kernel>()?.evaluate(&values, 1, false) {
        Ok(ColumnarValue::Scalar(value)) => Some(value),
        _ => None,
    }
}

impl Kernel {
    fn new(function: Function, ty: SqlType, arguments: &[Typed], body: Body) -> Self {
        let mut function = function.resolved_for(arguments);
        let may_hold_instants = |ty: &SqlType| *ty == SqlType::Timestamptz || ty.is_nested();
        function.properties.ignores_zone |= !arguments.iter().map(|own| &own.ty).chain([&ty]).any(may_hold_instants);
        let volatility = if function.properties.is_volatile { Volatility::Volatile } else { Volatility::Immutable };
        let result = ty.to_arrow();
        let has_fixed_size =
            result.is_primitive() || matches!(result, DataType::Boolean | DataType::FixedSizeBinary(_));
        Self {
            gauge: (!has_fixed_size).then(WidthGauge::default),
            name: function.identity.to_string(),
            function,
            ty,
            result,
            signature: Signature::user_defined(volatility),
            body,
            message: None,
            depth: 0,
            digest: None,
        }
    }

    fn evaluate(&self, values: &[ColumnarValue], rows: usize, is_binding: bool) -> Result<ColumnarValue> {
        let is_constant = !self.function.properties.is_volatile
            && values.iter().all(|value| matches!(value, ColumnarValue::Scalar(_)));
        if rows == 0 {
            return Ok(ColumnarValue::Array(arrow::array::new_empty_array(&self.result)));
        }
        let rows = if is_constant { 1 } else { rows };
        let result = (self.body)(&Arguments { values, rows, result: &self.result, is_binding });
        let result = result.map_err(|error| match &self.message {
            Some(message) => error.state.error(message.clone()),
            None => error,
        })?;
        if let Some(gauge) = self.gauge.as_ref().filter(|_| !is_constant) {
            gauge.note(&result);
        }
        Ok(match is_constant {
            true => ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?),
            false => ColumnarValue::Array(result),
        })
    }
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        &self.name
    }

    fn schema_name(&self, arguments: &[Expr]) -> datafusion::error::Result<String> {
        let spelled = || Vec::from_iter(arguments.iter().map(|own| own.schema_name().to_string())).join(",");
        Ok(format!("{}({})", self.name, self.digest.map_or_else(spelled, |digest| format!("{digest:x}"))))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    /// DataFusion then makes an outer join inner, and moves the filter below it, to rows that the join would have
    /// left out. So it hears only of functions that cannot fail on those.
    fn is_strict(&self) -> bool {
        self.function.properties.is_strict && self.function.properties.failure == Failure::Never
    }

    fn simplify(&self, arguments: Vec<Expr>, _: &SimplifyContext) -> datafusion::error::Result<ExprSimplifyResult> {
        let simpler = match (&self.function.identity, &self.ty, arguments.as_slice()) {
            (Identity::SortKey, SqlType::Text, [text]) => key_without_padding(text)?,
            _ => None,
        };
        Ok(simpler.map_or(ExprSimplifyResult::Original(arguments), ExprSimplifyResult::Simplified))
    }

    fn coerce_types(&self, types: &[DataType]) -> datafusion::error::Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::error::Result<DataType> {
        Ok(self.result.clone())
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
        // The optimizer tries conditions on untyped NULLs, and takes an error for "cannot tell".
        if arguments.args.iter().any(|value| value.data_type().is_null()) {
            return Err(tarn_common::SqlState::INTERNAL
                .error(format!("an argument of {} has no type", self.name))
                .into());
        }
        Ok(self.evaluate(&arguments.args, arguments.number_rows, false)?)
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.function == other.function && self.result == other.result
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
        self.result.hash(state);
    }
}

/// A kernel's arguments for one batch, and ways to build its result. The builders that take a
/// closure call it only for rows in which no argument is NULL.
pub struct Arguments<'a> {
    values: &'a [ColumnarValue],
    pub rows: usize,
    pub result: &'a DataType,
    /// Whether a failure only leaves the call to be made later.
    pub is_binding: bool,
}

impl Arguments<'_> {
    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub fn array(&self, position: usize) -> Result<ArrayRef> {
        Ok(self.values[position].to_array(self.rows)?)
    }

    pub fn constant(&self, position: usize) -> Option<&ScalarValue> {
        if let ColumnarValue::Scalar(value) = &self.values[position] { Some(value) } else { None }
    }

    pub fn datum(&self, position: usize) -> Result<Box<dyn Datum>> {
        Ok(match self.constant(position) {
            Some(value) => Box::new(Scalar::new(value.to_array()?)),
            None => Box::new(self.array(position)?),
        })
    }

    pub fn values<T: ArrowPrimitiveType>(&self, position: usize) -> Result<arrow::buffer::ScalarBuffer<T::Native>> {
        Ok(self.array(position)?.as_primitive::<T>().values().clone())
    }

    pub fn strings(&self, position: usize) -> Result<StringViewArray> {
        Ok(self.array(position)?.as_string_view().clone())
    }

    pub fn row(&self, row: usize) -> Result<Vec<ScalarValue>> {
        let value = |value: &ColumnarValue| match value {
            ColumnarValue::Scalar(value) => Ok(value.clone()),
            ColumnarValue::Array(array) => ScalarValue::try_from_array(array, row),
        };
        Ok(self.values.iter().map(value).collect::<Result<_, _>>()?)
    }

    /// The rows in which some argument is NULL.
    pub fn nulls(&self) -> Option<NullBuffer> {
        self.values.iter().fold(None, |nulls, value| match value {
            ColumnarValue::Scalar(value) if value.is_null() => Some(NullBuffer::new_null(self.rows)),
            ColumnarValue::Scalar(_) => nulls,
            ColumnarValue::Array(array) => {
                NullBuffer::union(nulls.as_ref(), array.nulls().filter(|n| n.null_count() > 0))
            }
        })
    }

    pub fn finish<T: ArrowPrimitiveType>(&self, values: Vec<T::Native>) -> ArrayRef {
        Arc::new(PrimitiveArray::<T>::new(values.into(), self.nulls()).with_data_type(self.result.clone()))
    }

    pub fn build<T: ArrowPrimitiveType>(&self, mut value: impl FnMut(usize) -> Result<T::Native>) -> Result<ArrayRef> {
        let mut values = vec![T::Native::default(); self.rows];
        let nulls = self.nulls();
        for (row, slot) in values.iter_mut().enumerate() {
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                *slot = value(row)?;
            }
        }
        Ok(self.finish::<T>(values))
    }

    /// Builds from the first argument alone.
    pub fn map<In: ArrowPrimitiveType, Out: ArrowPrimitiveType>(
        &self,
        value: impl Fn(In::Native) -> Result<Out::Native>,
    ) -> Result<ArrayRef> {
        let input = self.values::<In>(0)?;
        self.build::<Out>(|row| value(input[row]))
    }

    /// Builds from the first two arguments.
    pub fn zip<Left: ArrowPrimitiveType, Right: ArrowPrimitiveType, Out: ArrowPrimitiveType>(
        &self,
        value: impl Fn(Left::Native, Right::Native) -> Result<Out::Native>,
    ) -> Result<ArrayRef> {
        let (left, right) = (self.values::<Left>(0)?, self.values::<Right>(1)?);
        self.build::<Out>(|row| value(left[row], right[row]))
    }

    pub fn build_bool(&self, mut value: impl FnMut(usize) -> Result<bool>) -> Result<ArrayRef> {
        let nulls = self.nulls();
        let values = (0..self.rows)
            .map(|row| if nulls.as_ref().is_some_and(|n| n.is_null(row)) { Ok(false) } else { value(row) });
        Ok(Arc::new(BooleanArray::new(values.collect::<Result<_>>()?, nulls)))
    }

    /// `write` appends the row's text to an empty string.
    pub fn build_text(&self, mut write: impl FnMut(usize, &mut String) -> Result<()>) -> Result<ArrayRef> {
        let nulls = self.nulls();
        let mut text = String::new();
        let mut builder = StringViewBuilder::with_capacity(self.rows);
        let mut watch = Watch::default();
        for row in 0..self.rows {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                builder.append_null();
                continue;
            }
            text.clear();
            write(row, &mut text)?;
            watch.note(text.len())?;
            builder.try_append_value(&text)?;
        }
        Ok(Arc::new(builder.finish()))
    }

    pub fn each<T>(&self, mut value: impl FnMut(usize) -> Result<Option<T>>) -> Result<Vec<Option<T>>> {
        let nulls = self.nulls();
        let mut values = Vec::with_capacity(self.rows);
        for row in 0..self.rows {
            values.push(if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) { None } else { value(row)? });
        }
        Ok(values)
    }

    pub fn build_optional_text<'t>(
        &self,
        value: impl FnMut(usize) -> Result<Option<Cow<'t, str>>>,
    ) -> Result<ArrayRef> {
        Ok(Arc::new(self.each(value)?.into_iter().collect::<StringViewArray>()))
    }

    /// Builds from one scalar a row, where `ScalarValue::Null` stands for a NULL of the result type.
    pub fn collect(&self, rows: impl Iterator<Item = Result<ScalarValue>>) -> Result<ArrayRef> {
        array_of(self.result, rows)
    }
}

/// Lets a kernel be stopped halfway through a large result.
#[derive(Default)]
pub struct Watch {
    bytes: usize,
    checked: usize,
}

impl Watch {
    const PERIOD_BYTES: usize = 1 << 20;

    /// Before the result grows by `bytes`.
    #[inline]
    pub fn note(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        if self.bytes - self.checked < Self::PERIOD_BYTES {
            return Ok(());
        }
        self.checked = self.bytes;
        check_room_for(self.bytes)
    }
}

/// An array for each row. `build` turns all the rows' items together into values.
pub fn lists<Row: IntoIterator>(
    rows: Vec<Option<Row>>,
    build: impl FnOnce(Vec<Row::Item>) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    let nulls = Some(rows.iter().map(Option::is_some).collect::<NullBuffer>());
    let mut items = Vec::new();
    let offsets = OffsetBuffer::from_lengths(rows.into_iter().map(|row| {
        let before = items.len();
        row.into_iter().for_each(|row| items.extend(row));
        items.len() - before
    }));
    let values = build(items)?;
    Ok(Arc::new(ListArray::try_new(
        Arc::new(Field::new_list_field(values.data_type().clone(), true)),
        offsets,
        values,
        nulls,
    )?))
}

pub fn text_lists(a: &Arguments, items: impl FnMut(usize) -> Result<Option<Vec<Option<String>>>>) -> Result<ArrayRef> {
    lists(a.each(items)?, |texts| Ok(Arc::new(StringViewArray::from(texts))))
}

pub fn array_of(ty: &DataType, values: impl Iterator<Item = Result<ScalarValue>>) -> Result<ArrayRef> {
    let null = ScalarValue::try_new_null(ty)?;
    let values = values.map(|value| value.map(|value| if value.is_null() { null.clone() } else { value }));
    match values.collect::<Result<Vec<_>>>()? {
        values if values.is_empty() => Ok(arrow::array::new_empty_array(ty)),
        values => Ok(ScalarValue::iter_to_array(values)?),
    }
}
