//! Functions that ask what a role may do.

use datafusion::common::ScalarValue;
use tarn_common::Result;
use tarn_common::access::{Controls, PUBLIC, Privilege, RoleId};
use tarn_common::error::fail;

use super::{Call, Resolved, text_at};
use crate::cast::cast;
use crate::catalog::Objects;
use crate::kernel::call_by_row;
use crate::{ObjectKind, SqlType, integer_of};

/// Privileges that PostgreSQL has and tarn grants to nobody.
const OWNERS_ONLY: [&str; 3] = ["references", "trigger", "maintain"];

/// An OID or a name.
fn oid(objects: &Objects, kind: ObjectKind, value: &ScalarValue) -> Result<i64> {
    match (integer_of(value), value.try_as_str().flatten().unwrap_or_default()) {
        (Some(oid), _) => Ok(oid as i64),
        (None, "public") if kind == ObjectKind::Role => Ok(PUBLIC),
        (None, name) if kind == ObjectKind::Class => objects.find(kind, name),
        (None, name) => objects.find(kind, &crate::quote_name(name)),
    }
}

/// Whether `allows` holds for any of a list of privileges.
fn any_of(list: &str, is_owner: bool, allows: impl Fn(Privilege) -> bool) -> Result<bool> {
    let mut any = false;
    for item in list.to_lowercase().split(',').map(str::trim) {
        let word = item.strip_suffix(" with grant option").unwrap_or(item);
        any |= match Privilege::named(word) {
            Some(privilege) if word == item => allows(privilege),
            None if !OWNERS_ONLY.contains(&word) => fail!(INVALID_PARAMETER, "unrecognized privilege type: \"{item}\""),
            _ => is_owner,
        };
    }
    Ok(any)
}

/// `arguments` come after the role. `None` if there is no such object.
fn answer(objects: &Objects, subject: &str, role: RoleId, arguments: &[ScalarValue]) -> Result<Option<bool>> {
    let rules = &objects.caller.rules;
    let list = text_at(arguments, arguments.len() - 1);
    let on = |controls: &Controls, column| {
        any_of(list, rules.owns(role, controls), |privilege| match subject {
            "any_column" => rules.allows_on_any_column(role, privilege, controls),
            _ => rules.allows(role, privilege, controls, column),
        })
    };
    match subject {
        "role" => Ok(Some(rules.has_rights_of(role, oid(objects, ObjectKind::Role, &arguments[0])?))),
        "schema" => match objects.schema_of(oid(objects, ObjectKind::Namespace, &arguments[0])?) {
            Some(schema) if objects.state.schemas.contains(schema) => on(rules.schema(schema), None).map(Some),
            other => other.map(|_| any_of(list, rules.is_superuser(role), |own| own == Privilege::Usage)).transpose(),
        },
        "table" | "any_column" | "column" => {
            let Some(name) = objects.relation_of(oid(objects, ObjectKind::Class, &arguments[0])?) else {
                return Ok(None);
            };
            let Some((controls, columns)) = objects.controls_of(name) else {
                let is_own = objects.state.relations.contains_key(name);
                return any_of(list, is_own, |own| is_own || own == Privilege::Select).map(Some);
            };
            if subject != "column" {
                return on(controls, None).map(Some);
            }
            let column = match integer_of(&arguments[1]) {
                Some(number) => columns.get((number as usize).wrapping_sub(1)),
                None => columns.iter().find(|(own, _)| own == text_at(arguments, 1)),
            };
            column.map(|(_, id)| on(controls, Some(*id))).transpose()
        }
        // Everyone may connect, make temporary tables, and use the built-in types and functions.
        _ => Ok(Some(rules.is_superuser(role) || !list.trim().eq_ignore_ascii_case("create"))),
    }
}

pub(super) fn resolve(call: &Call) -> Resolved {
    let subject = call.name.strip_prefix("has_").and_then(|rest| rest.strip_suffix("_privilege"));
    let Some(subject) = subject.or((call.name == "pg_has_role").then_some("role")).map(str::to_owned) else {
        return Ok(None);
    };
    let Some(roles @ (0 | 1)) = call.arguments.len().checked_sub(if subject == "column" { 3 } else { 2 }) else {
        return Ok(None);
    };
    if subject != "role" {
        call.context.note_unpinned("the catalog's privileges");
    }
    let arguments = call.arguments.iter().map(|own| match own.ty {
        SqlType::Unknown => cast(call.context, own.clone(), &SqlType::Text),
        _ => Ok(own.clone()),
    });
    let objects = call.context.objects.clone();
    Ok(Some(call_by_row(call.name, SqlType::Bool, arguments.collect::<Result<Vec<_>>>()?, move |values| {
        let role = if roles == 0 { objects.caller.role } else { oid(&objects, ObjectKind::Role, &values[0])? };
        Ok(answer(&objects, &subject, role, &values[roles..])?.into())
    })))
}
