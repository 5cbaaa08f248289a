//! Who a session is, worked out afresh for each statement so that a change reaches it at once.

use std::sync::Arc;

use tarn_common::access::{Caller, Clearance, Role, RoleId, Rules, denied};
use tarn_common::{Error, Result, SqlState};
use tarn_storage::CatalogState;

use super::limits::{Limits, check_is_within_ceiling, is_limit, under_ceilings};
use super::settings::{LOGIN, ROLE, Settings, WORKLOAD};
use super::{Rows, Session};
use crate::govern::EventKind;

#[derive(Clone)]
pub(crate) struct Login {
    pub id: RoleId,
    /// When it logged in.
    pub name: String,
    /// The hash of the token that it logged in by.
    pub token: Option<String>,
}

/// The catalog, caller, settings and limits that a statement starts with.
#[derive(Clone)]
pub(super) struct StatementContext {
    pub latest: Arc<CatalogState>,
    pub caller: Caller,
    /// With the ceilings applied.
    pub settings: Settings,
    pub limits: Limits,
}

impl Session {
    /// Starts from the role's own settings.
    pub(crate) fn take_defaults_of(&mut self, role: &Role) -> Result<()> {
        let mut defaults = role.settings.iter().filter(|(name, _)| role.is_superuser || !is_limit(name));
        defaults.try_for_each(|(name, value)| self.settings.set_default(name, value))
    }

    /// The role that logged in. No other has ever had this id in the warehouse.
    pub fn login_id(&self) -> i64 {
        self.login.id
    }

    fn caller(&self, rules: Arc<Rules>, settings: &Settings) -> Result<Caller> {
        let own = self.login.id;
        if rules.roles.get(&own).is_none_or(|role| !role.can_log_in)
            || self.login.token.as_ref().is_some_and(|hash| !rules.tokens.contains_key(hash))
        {
            return Err(denied(format!("to role \"{}\", whose login has been taken away", self.login.name)));
        }
        let login = match settings.get(LOGIN) {
            name if name == self.login.name => own,
            name if rules.is_superuser(own) => rules.role(name)?.id,
            name => return Err(denied(format!("to set session authorization \"{name}\""))),
        };
        let role = match settings.get(ROLE) {
            "none" => login,
            name => match rules.role(name) {
                Ok(role) if rules.has_rights_of(login, role.id) => role.id,
                Err(error) if rules.is_superuser(login) => return Err(SqlState::INVALID_PARAMETER.error(error.message)),
                _ => {
                    return Err(
                        denied(format!("to set role \"{name}\"")).with_hint("RESET ROLE goes back to the login.")
                    );
                }
            },
        };
        Ok(Caller { rules, role, login, needs_ready_tables: false, has_token: self.login.token.is_some() })
    }

    /// The latest, with any changes that the open transaction has made.
    fn rules(&self, latest: &CatalogState) -> Result<Arc<Rules>> {
        let own = self.block.as_ref().and_then(|block| block.transaction.as_ref());
        let Some((own, changed)) =
            own.map(|own| (own, own.changed_records())).filter(|(_, changed)| !changed.is_empty())
        else {
            return self.engine.rules(latest);
        };
        let mut records = (*latest.records).clone();
        records.retain(|key, _| !changed.contains(key));
        records
            .extend(changed.into_iter().filter_map(|key| Some((key.clone(), own.state().records.get(key)?.clone()))));
        Rules::parse(records.into()).map(Arc::new)
    }

    /// This blocks if anything has been committed since the last statement.
    fn rules_now(&self) -> Result<Arc<Rules>> {
        self.rules(&*self.warehouse.read_records()?)
    }

    pub(super) fn caller_now(&self) -> Result<Caller> {
        self.caller(self.rules_now()?, &self.settings)
    }

    fn shown_settings(&self, caller: &Caller) -> Settings {
        let mut settings = under_ceilings(&self.settings, caller);
        settings.put("is_superuser", if caller.is_superuser() { "on" } else { "off" });
        settings
    }

    /// The settings that PostgreSQL's protocol announces, with their present values.
    pub fn announced_settings(&self) -> Vec<(&'static str, String)> {
        let mut announced = self.settings.announced();
        let is_superuser =
            self.caller(self.engine.last_rules(), &self.settings).is_ok_and(|caller| caller.is_superuser());
        announced
            .iter_mut()
            .filter(|(name, _)| *name == "is_superuser" && !is_superuser)
            .for_each(|(_, value)| *value = "off".into());
        announced
    }

    fn outlook_on(&self, latest: Arc<CatalogState>) -> Result<StatementContext> {
        let mut caller =
            self.caller(self.rules(&latest)?, &self.settings).inspect_err(|error| self.note_denial(error))?;
        let settings = self.shown_settings(&caller);
        caller.needs_ready_tables = settings.is_on("tarn.ready_tables_only");
        let connection_state = &mut *self.activity.connection_state.lock();
        for (shown, id) in [(&mut connection_state.role, caller.role), (&mut connection_state.login, caller.login)] {
            shown.0 = id;
            caller.rules.name_of(id).clone_into(&mut shown.1);
        }
        settings.get("application_name").clone_into(&mut connection_state.application);
        Ok(StatementContext { limits: Limits::of(&settings, &self.engine)?, latest, caller, settings })
    }

    pub(super) async fn statement_context(&self) -> Result<StatementContext> {
        let latest = match self.warehouse.unchanged_catalog() {
            Some(latest) => latest,
            None => {
                let warehouse = self.warehouse.clone();
                self.engine.resources.handle.spawn_blocking(move || warehouse.read_catalog()).await??
            }
        };
        self.outlook_on(latest)
    }

    /// Shows it in `pg_stat_activity` as it is now.
    pub(crate) fn show_identity(&self) -> Result<()> {
        self.outlook_on(self.warehouse.read_records()?).map(drop)
    }

    fn note_denial(&self, error: &Error) {
        if error.state == SqlState::DENIED {
            self.engine.evidence.audit(&self.activity.event(EventKind::Denial, error.message.clone()));
        }
    }

    /// Fails unless the session may have `changed`, in which `name` has just been given a value.
    pub(super) fn check_may_set(&self, changed: &Settings, name: &str) -> Result<()> {
        if !is_limit(name) && ![ROLE, LOGIN].contains(&name) {
            return Ok(());
        }
        let checked = self.caller(self.rules_now()?, changed).and_then(|caller| match name {
            ROLE | LOGIN => Ok(()),
            WORKLOAD => {
                check_is_within_ceiling(changed, &caller, name).and(self.engine.queue(changed.get(name)).map(drop))
            }
            _ => check_is_within_ceiling(changed, &caller, name),
        });
        checked.inspect_err(|error| self.note_denial(error))
    }

    /// Fails if the rules and definitions that let the session see these rows have changed since their query began. A
    /// change of any table's rows does not count: an open cursor keeps its snapshot.
    pub fn check_may_go_on(&self, rows: &Rows) -> Result<()> {
        let Some(clearance) = rows.clearance() else { return Ok(()) };
        let latest = self.warehouse.read_records()?;
        clearance.check(&*self.rules(&latest)?, &latest).inspect_err(|error| self.note_denial(error))
    }

    /// As [`Self::check_may_go_on`], for rows that have been stored. It also fails if a table that their policies or
    /// masks read has changed.
    pub async fn check_clearance(&self, clearance: &Clearance) -> Result<()> {
        let StatementContext { latest, caller, .. } = self.statement_context().await?;
        let checked = match clearance.check(&caller.rules, &latest) {
            Ok(()) => clearance.check_entitlements(&self.warehouse.statement_at(latest)).await,
            failure => failure,
        };
        checked.inspect_err(|error| self.note_denial(error))
    }
}

impl Rows {
    /// What to check before these rows are handed over at a later time. `None` if no rule was asked.
    pub fn clearance(&self) -> Option<Clearance> {
        self.entry.trace.facts.lock().clearance.clone()
    }
}
