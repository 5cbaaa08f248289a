//! Scalar functions. Only those known to give PostgreSQL's answer are here; the rest are refused.

pub mod arrays;
mod bytes;
pub mod catalog;
mod choices;
mod collections;
mod conditional;
mod formats;
pub mod intervals;
pub mod json;
mod math;
mod privileges;
mod regexes;
pub mod sets;
mod system;
mod text;
mod time;

use std::sync::Arc;

use datafusion::logical_expr::ScalarUDF;
use tarn_common::error::unsupported;
use tarn_common::{Error, Result, SqlState, words};

pub use text::join_texts;
pub use time::rounded_time;

use super::cast::cast;
use super::coerce::is_implicit;
use super::function::{Function, Identity, Properties};
use super::repeated::is_random;
use super::{Context, SqlType, Typed};

/// A call that is looking for its function.
struct Call<'a> {
    context: &'a Context,
    name: &'a str,
    arguments: Vec<Typed>,
    /// What its kernels are.
    function: Function,
}

/// `None` if the function is not in this family, or does not take these arguments.
type Resolved = Result<Option<Typed>>;

pub fn call(context: &Context, name: &str, arguments: Vec<Typed>) -> Result<Typed> {
    let call = Call::new(context, name, Identity::Builtin { name: name.into(), variant: None }, arguments);
    let families = [
        conditional::resolve,
        math::resolve,
        bytes::resolve,
        regexes::resolve,
        text::resolve,
        intervals::resolve,
        time::resolve,
        formats::resolve,
        json::resolve,
        arrays::resolve,
        collections::resolve,
    ];
    for family in families {
        if let Some(result) = family(&call)? {
            if is_random(&result.expr) {
                context.note_unrepeatable();
                context.note_may_differ("it calls a volatile function");
            }
            return Ok(result);
        }
    }
    let call = Call::opaque(context, name, call.arguments);
    context.note_unrepeatable();
    if let Some(found) = system::resolve(&call)? {
        return Ok(found);
    }
    context.note_may_differ("it asks about the catalog");
    ["role", "search_path"].into_iter().for_each(|setting| context.assignments.note_use(setting));
    let found = privileges::resolve(&call)?.map_or_else(|| catalog::resolve(&call), |found| Ok(Some(found)))?;
    found.ok_or_else(|| no_function(name, &call.arguments))
}

pub fn no_function(name: &str, arguments: &[Typed]) -> Error {
    let signature = format!(
        "function {name}({})",
        arguments.iter().map(|argument| argument.ty.name()).collect::<Vec<_>>().join(", ")
    );
    if words::is_postgres_function(name) {
        return unsupported(signature);
    }
    SqlState::UNKNOWN_FUNCTION
        .error(format!("{signature} does not exist"))
        .with_hint("No function matches the given name and argument types. You might need to add explicit type casts.")
}

impl<'a> Call<'a> {
    fn new(context: &'a Context, name: &'a str, identity: Identity, arguments: Vec<Typed>) -> Self {
        let function = Function::from(identity).in_zone(context.zone).resolved_for(&arguments);
        Self { context, name, arguments, function }
    }

    /// For a function that a worker cannot bind, such as one that knows the catalog or the session.
    fn opaque(context: &'a Context, name: &'a str, arguments: Vec<Typed>) -> Self {
        Self::new(context, name, Identity::opaque(name), arguments)
    }

    /// The same function, with its arguments in another form.
    fn on(&self, arguments: Vec<Typed>) -> Self {
        Self { arguments, function: self.function.clone(), ..*self }
    }

    fn function(&self, properties: Properties) -> Function {
        self.function.clone().with(properties)
    }

    fn declared(&self, properties: Properties) -> Self {
        Self { function: self.function(properties), ..self.on(self.arguments.clone()) }
    }

    /// For one of several kernels that take the same arguments.
    fn variant(&self, which: impl std::fmt::Display) -> Self {
        let mut call = self.on(self.arguments.clone());
        match &mut call.function.identity {
            Identity::Builtin { variant, .. } => *variant = Some(which.to_string()),
            Identity::Opaque { name, variant: None } => call.function.identity = Identity::variant_of(&*name, which),
            other => *other = Identity::variant_of(other.to_string(), which),
        }
        call
    }

    /// The arguments as `types`, if they convert implicitly.
    fn matching(&self, types: &[SqlType]) -> Result<Option<Vec<Typed>>> {
        let pairs = || self.arguments.iter().zip(types);
        if types.len() != self.arguments.len() || !pairs().all(|(argument, ty)| is_implicit(&argument.ty, ty)) {
            return Ok(None);
        }
        pairs().map(|(argument, ty)| cast(self.context, argument.clone(), ty)).collect::<Result<_>>().map(Some)
    }

    /// Our own kernel, for arguments of `types`.
    fn kernel(
        &self,
        types: &[SqlType],
        result: SqlType,
        body: impl Fn(&super::kernel::Arguments) -> Result<arrow::array::ArrayRef> + Send + Sync + 'static,
    ) -> Resolved {
        Ok(self.matching(types)?.map(|arguments| super::kernel::call(self.function.clone(), result, arguments, body)))
    }

    /// As [`Self::kernel`], one value at a time.
    fn by_row(
        &self,
        types: &[SqlType],
        result: SqlType,
        body: impl Fn(&[datafusion::common::ScalarValue]) -> Result<datafusion::common::ScalarValue> + Send + Sync + 'static,
    ) -> Resolved {
        Ok(self
            .matching(types)?
            .map(|arguments| super::kernel::call_by_row(self.function.clone(), result, arguments, body)))
    }

    /// One of DataFusion's functions, for arguments of `types`.
    fn borrowed(&self, function: Arc<ScalarUDF>, types: &[SqlType], result: SqlType) -> Resolved {
        Ok(self
            .matching(types)?
            .map(|arguments| Typed::converted(function.call(arguments.into_iter().map(|a| a.expr).collect()), result)))
    }

    /// The first `self.arguments.len()` of `types`, for a function whose last arguments are optional.
    fn leading<'t>(&self, required: usize, types: &'t [SqlType]) -> &'t [SqlType] {
        &types[..self.arguments.len().clamp(required, types.len())]
    }

    /// An argument that chooses what the function does, and so must be known when binding.
    fn constant_text(&self, position: usize, while_describing: &'static str) -> Result<String> {
        let argument = cast(self.context, self.arguments[position].clone(), &SqlType::Text)?;
        let text = argument.literal_text().or(argument.parameter_name().map(|_| while_describing)).map(str::to_owned);
        text.ok_or_else(|| unsupported(format!("{} with argument {} not a constant", self.name, position + 1)))
    }
}

fn text_at(values: &[datafusion::common::ScalarValue], position: usize) -> &str {
    values[position].try_as_str().flatten().unwrap_or_default()
}

fn integer_at(values: &[datafusion::common::ScalarValue], position: usize) -> i64 {
    super::integer_of(&values[position]).unwrap_or_default() as i64
}

fn text_value(text: Option<String>) -> Result<datafusion::common::ScalarValue> {
    Ok(datafusion::common::ScalarValue::Utf8View(text))
}
