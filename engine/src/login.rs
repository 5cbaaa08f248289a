//! From a password or a token to a session. Everything here blocks.

use std::sync::Arc;

use tarn_common::access::{ADMINISTRATOR_ID, Key, PUBLIC, Role, Rules, secrets};
use tarn_common::error::fail;
use tarn_common::{Error, Result, SqlState};
use tarn_storage::{Error as Storage, Outcome};

use crate::govern::{Event, EventKind};
use crate::session::Login;
use crate::{Engine, Session};

/// Of a name that someone tried to log in under.
const LONGEST_NAME_BYTES: usize = 255;

fn has_passed(valid_until: Option<i64>) -> bool {
    valid_until.is_some_and(|until| until <= chrono::Utc::now().timestamp_micros())
}

/// `None` until the administrator has a password.
fn verifier(rules: &Rules, name: &str) -> Option<String> {
    let secret = rules.password(ADMINISTRATOR_ID)?;
    let role = rules.find(name);
    let own =
        role.filter(|role| role.can_log_in && !has_passed(role.valid_until)).and_then(|role| rules.password(role.id));
    Some(own.cloned().unwrap_or_else(|| secrets::decoy(name, secret)))
}

impl Engine {
    fn rules(&self) -> Result<Arc<Rules>> {
        self.0.rules(&*self.0.warehouse.read_records()?)
    }

    fn session_of(&self, role: &Role, token: Option<String>) -> Result<Session> {
        let mut session = self.open_session(Login { id: role.id, name: role.name.clone(), token }, true);
        session.take_defaults_of(role).map(|()| session)
    }

    /// Sets the administrator's, for every server on the warehouse. It writes nothing if that is the
    /// password already, so that a read-only warehouse can be served.
    pub fn set_password(&self, password: &str) -> Result<()> {
        self.offer_password(password, true).map(drop)
    }

    /// As [`Self::set_password`], unless the administrator has another. Gives whether it is the password now.
    pub fn set_first_password(&self, password: &str) -> Result<bool> {
        self.offer_password(password, false)
    }

    fn offer_password(&self, password: &str, replaces: bool) -> Result<bool> {
        let role = (ADMINISTRATOR_ID, self.rules()?.name_of(ADMINISTRATOR_ID).to_owned());
        let events = move |detail| vec![Event::new(EventKind::Ddl, role.clone(), ADMINISTRATOR_ID, detail)];
        let warehouse = self.0.evidence.witness(self.0.warehouse.for_session(), events);
        loop {
            let old = self.rules()?.password(ADMINISTRATOR_ID).cloned();
            match &old {
                Some(old) if secrets::fits(password, old) => return Ok(true),
                Some(_) if !replaces => return Ok(false),
                _ => {}
            }
            let key = Key::Password(ADMINISTRATOR_ID).text();
            let summary = "the administrator's password was set".into();
            match warehouse.swap_record(key, old, secrets::new_verifier(password), summary)? {
                Outcome::Committed => return Ok(true),
                Outcome::Conflicted => {}
                Outcome::Unknown(reason) => return Err(Storage::CommitUnknown(reason).into()),
            }
        }
    }

    /// Whether the administrator has one. Until then, there is no other role.
    pub fn has_password(&self) -> Result<bool> {
        Ok(self.rules()?.password(ADMINISTRATOR_ID).is_some())
    }

    /// The SCRAM verifier to check a login against, or `None` while there are no passwords. A role that
    /// cannot log in gets one that nothing fits, so that a stranger cannot tell which roles exist.
    pub fn password_verifier(&self, role: &str) -> Result<Option<String>> {
        Ok(verifier(&*self.rules()?, role))
    }

    /// For a caller that has checked the password itself.
    pub fn session_as(&self, role: &str) -> Result<Session> {
        match self.rules()?.find(role) {
            Some(role) if role.can_log_in => self.session_of(role, None),
            Some(_) => fail!(INVALID_AUTHORIZATION, "role \"{role}\" is not permitted to log in"),
            None => Err(SqlState::INVALID_AUTHORIZATION
                .error(format!("role \"{role}\" does not exist"))
                .with_hint("Connect as tarn.")),
        }
    }

    /// Puts it in the audit trail, and gives the error for the client. `origin` says where it came from.
    pub fn failed_login(&self, role: &str, origin: &str) -> Error {
        let (role, id) = (
            &role[..role.floor_char_boundary(LONGEST_NAME_BYTES)],
            self.0.last_rules().find(role).map_or(PUBLIC, |role| role.id),
        );
        self.0.evidence.audit(&Event::new(EventKind::FailedLogin, (id, role.to_owned()), id, origin.to_owned()));
        SqlState::INVALID_PASSWORD.error(format!("password authentication failed for user \"{role}\""))
    }

    pub fn log_in_with_password(&self, role: &str, password: &str, origin: &str) -> Result<Session> {
        let rules = self.rules()?;
        match (verifier(&rules, role).is_some_and(|verifier| secrets::fits(password, &verifier)), rules.find(role)) {
            (true, Some(role)) => self.session_of(role, None),
            _ => Err(self.failed_login(role, origin)),
        }
    }

    pub fn log_in_with_token(&self, token: &str, origin: &str) -> Result<Session> {
        let rules = self.rules()?;
        let hash = secrets::token_hash(token);
        match rules.tokens.get(&hash).and_then(|token| Some((token, rules.roles.get(&token.role)?))) {
            Some((token, role)) if role.can_log_in && !has_passed(token.valid_until) => {
                self.session_of(role, Some(hash))
            }
            found => {
                let error =
                    self.failed_login(found.map_or("", |(_, role)| &role.name), &format!("{origin}, by a token"));
                Err(error.state.error("the token is unknown, expired or revoked"))
            }
        }
    }
}
