//! Who may see what: roles, grants, policies and masks as the catalog keeps them, and what they allow.
//!
//! [`Rules`] is one instant of them all, and a [`Caller`] is who runs a statement under those. The binder
//! enforces them, and `command` changes them. Whatever is missing or dangling here denies.

mod address;
mod attachments;
mod caller;
mod controls;
mod revocation;
mod roles;
mod rules;
pub mod secrets;

pub use address::{Address, Scheme};
pub use attachments::Attachment;
pub use caller::{Caller, denied};
pub use controls::{Clause, Controls, Grant, Mask, Policy, Privilege, Status, StatusKind};
pub use revocation::Clearance;
pub use roles::{ADMINISTRATOR, ADMINISTRATOR_ID, ATTACHES, PUBLIC, READS_FILES, Role, RoleId, Token, WRITES_FILES};
pub use rules::{Key, Rules};
