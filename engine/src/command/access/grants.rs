//! `GRANT` and `REVOKE` of privileges.

use tarn_common::Result;
use tarn_common::access::{Grant, Key, Privilege};
use tarn_common::error::{fail, unsupported};
use tarn_parser::{GrantTarget, Privileges};
use tarn_storage::Name;

use super::{AccessChange, OwnedObject};
use crate::command::attach::own_attachment;

impl AccessChange<'_> {
    fn subjects(&mut self, on: &GrantTarget) -> Result<Vec<OwnedObject>> {
        let objects = &self.environment.context.objects;
        let names = match on {
            GrantTarget::Schemas(schemas) => return schemas.iter().map(|schema| self.schema(schema)).collect(),
            GrantTarget::Attached(_) => Vec::new(),
            GrantTarget::Tables(tables) => {
                tables.iter().map(|table| self.environment.resolve(table)).collect::<Result<Vec<_>>>()?
            }
            GrantTarget::TablesIn(schemas) => {
                match schemas.iter().find(|schema| !objects.state.schemas.contains(*schema)) {
                    Some(schema) => fail!(UNKNOWN_SCHEMA, "schema \"{schema}\" does not exist"),
                    None => {
                        objects.state.relations.keys().filter(|name| schemas.contains(&name.schema)).cloned().collect()
                    }
                }
            }
        };
        names.into_iter().map(|name| self.relation(name)).collect()
    }

    fn change_readers(&mut self, statement: &Privileges, on: &[(String, Option<Name>)]) -> Result<()> {
        let is_reading = |(privilege, columns): &(Option<Privilege>, Vec<String>)| {
            privilege.is_none_or(|own| own == Privilege::Select) && columns.is_empty()
        };
        if !statement.privileges.iter().all(is_reading) {
            return Err(unsupported("a privilege on an attached database, other than SELECT on whole tables,")
                .with_hint("To show only some columns or rows, grant a view."));
        }
        let roles = self.role_ids(&statement.roles)?;
        for (database, _) in on {
            let mut attachment = own_attachment(self.environment.context.caller(), database)?.clone();
            let tables = on.iter().filter(|(own, _)| own == database).map(|(_, table)| table);
            for (role, table) in tables.flat_map(|table| roles.iter().map(move |role| (*role, table))) {
                let readers = &mut attachment.readers;
                if statement.grants {
                    readers.insert((role, table.clone()));
                } else if table.is_some() && readers.contains(&(role, None)) {
                    let refusal = unsupported("revoking one table of a grant on the whole database");
                    return Err(refusal.with_hint("Revoke that grant, then grant the other tables."));
                } else {
                    readers.retain(|(reader, own)| *reader != role || table.is_some() && own != table);
                }
            }
            Key::Attachment(database).put(self.transaction, &attachment)?;
        }
        Ok(())
    }

    pub(super) fn change_privileges(&mut self, statement: &Privileges) -> Result<()> {
        if let GrantTarget::Attached(on) = &statement.on {
            return self.change_readers(statement, on);
        }
        let roles = self.role_ids(&statement.roles)?;
        for mut subject in self.subjects(&statement.on)? {
            for (privilege, columns) in &statement.privileges {
                let (possible, kind): (&[_], _) = match (&subject.identity, columns.is_empty()) {
                    (None, true) => (&Privilege::OF_SCHEMAS, "schema"),
                    (None, false) => fail!(INVALID_GRANT, "a schema has no columns"),
                    (Some(_), true) => (&Privilege::OF_TABLES, "table"),
                    (Some(_), false) => (&Privilege::OF_COLUMNS, "column"),
                };
                if let Some(privilege) = privilege.filter(|own| !possible.contains(own)) {
                    fail!(INVALID_GRANT, "invalid privilege type {} for a {kind}", privilege.word());
                }
                let mut ids = columns.iter().map(|name| subject.column(name).map(Some)).collect::<Result<Vec<_>>>()?;
                ids.extend(columns.is_empty().then_some(None));
                let privileges = possible.iter().filter(|own| privilege.is_none_or(|named| named == **own));
                for (role, privilege) in privileges.flat_map(|privilege| roles.iter().map(|role| (*role, *privilege))) {
                    let grants = &mut subject.controls.grants;
                    if statement.grants {
                        grants.extend(ids.iter().map(|column| Grant { role, privilege, column: *column }));
                        continue;
                    }
                    if !columns.is_empty() && grants.contains(&Grant { role, privilege, column: None }) {
                        let refusal = unsupported("revoking one column of a grant on the whole table");
                        return Err(refusal.with_hint("Revoke that grant, then grant the other columns."));
                    }
                    grants.retain(|own| {
                        (own.role, own.privilege) != (role, privilege)
                            || !columns.is_empty() && !ids.contains(&own.column)
                    });
                }
            }
            self.save(&subject)?;
        }
        Ok(())
    }
}
