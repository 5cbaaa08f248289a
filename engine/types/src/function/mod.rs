//! A function as a value: what it is, and what may be assumed of it.
//!
//! The binder gives each kernel a [`Function`]. The optimiser, the expression compiler, rollups and workers ask that,
//! and never a kernel's name, which is only a label for plans.
//!
//! - [`Identity`] says what is computed, with the parameters that the kernel's closure captures.
//! - [`Properties`] are what it is declared to do. Each default is the cautious one, so a function can fail unless it
//!   is declared not to. DataFusion's functions have theirs in `borrowed`.
//! - [`Serialized`] is the form from which another process builds the same kernel.
//!
//! The invariant: two kernels with the same identity, session zone and result type give the same values for the same
//! arguments. DataFusion relies on it whenever it compares expressions.

mod borrowed;
mod failure;
mod identity;
mod serialized;

use std::sync::Arc;

use datafusion::common::ScalarValue;

pub use borrowed::{AggregateKind, WindowKind, properties_of};
pub use failure::{Failure, can_fail, failure};
pub use identity::{Identity, SquareTerm};
pub use serialized::Serialized;

use super::datetime::Zone;
use super::{SqlType, Typed};

/// The type of each argument, with its value if that is a constant.
type Overload = Arc<[(SqlType, Option<ScalarValue>)]>;

#[derive(Clone, Debug)]
pub struct Function {
    pub identity: Identity,
    pub properties: Properties,
    /// The session's, when it was bound.
    zone: Zone,
    /// The arguments that it was resolved for. For a builtin, those are as written, before any casts.
    overload: Option<Overload>,
}

/// What a function does with the text in its arguments. It matters for a type such as `citext`, which is held as
/// text but compares otherwise.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TextUse {
    /// It may compare or search it.
    Compared,
    /// The result is, or holds, the same value.
    PassedOn,
    /// It takes it as plain text, and gives a value of another type.
    Converted,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Properties {
    pub failure: Failure,
    /// The same arguments can give another value.
    pub is_volatile: bool,
    /// It does more than give a value, so it matters for which rows it is called.
    pub has_effect: bool,
    /// It is NULL exactly where an argument is.
    pub is_strict: bool,
    /// It never falls as its one argument rises, except where a time zone's offset changes.
    pub is_monotonic: bool,
    /// Small arguments can make it fill the memory.
    pub may_swell: bool,
    /// The session's time zone does not change its value.
    pub ignores_zone: bool,
    pub text_use: TextUse,
}

impl Properties {
    pub const UNKNOWN: Self = Self {
        failure: Failure::Any,
        is_volatile: false,
        has_effect: false,
        is_strict: false,
        is_monotonic: false,
        may_swell: false,
        ignores_zone: false,
        text_use: TextUse::Compared,
    };
    pub const STRICT: Self = Self { is_strict: true, ..Self::UNKNOWN };
    pub const INFALLIBLE: Self = Self::UNKNOWN.failing(Failure::Never);
    /// Strict, and never fails.
    pub const TOTAL: Self = Self::STRICT.failing(Failure::Never);
    pub const EFFECT: Self = Self { has_effect: true, ..Self::UNKNOWN };

    pub const fn failing(self, failure: Failure) -> Self {
        Self { failure, ..self }
    }

    pub const fn passing_on(self) -> Self {
        Self { text_use: TextUse::PassedOn, ..self }
    }

    pub const fn converting(self) -> Self {
        Self { text_use: TextUse::Converted, ..self }
    }
}

impl Function {
    pub fn with(self, properties: Properties) -> Self {
        Self { properties, ..self }
    }

    /// For one that reads the session's time zone.
    pub(crate) fn in_zone(self, zone: Zone) -> Self {
        Self { zone, ..self }
    }

    /// The session's time zone, if the value can depend on it.
    pub fn session_zone(&self) -> Option<Zone> {
        (!self.properties.ignores_zone).then_some(self.zone)
    }

    /// Notes the arguments, unless it has been resolved already.
    pub(crate) fn resolved_for(mut self, arguments: &[Typed]) -> Self {
        let overload = || arguments.iter().map(|own| (own.ty.clone(), own.literal().cloned())).collect();
        self.overload.get_or_insert_with(overload);
        self
    }
}

impl Identity {
    pub fn with(self, properties: Properties) -> Function {
        Function { identity: self, properties, zone: Zone::UTC, overload: None }
    }
}

impl From<Identity> for Function {
    fn from(identity: Identity) -> Self {
        identity.with(Properties::UNKNOWN)
    }
}

impl From<String> for Function {
    fn from(label: String) -> Self {
        Identity::opaque(label).into()
    }
}

impl From<&str> for Function {
    fn from(label: &str) -> Self {
        label.to_owned().into()
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.identity == other.identity && self.session_zone() == other.session_zone()
    }
}
