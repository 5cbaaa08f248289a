//! `REPLAY`: a logged query, set up to run as it did.

use std::sync::Arc;

use tarn_common::access::{Caller, Key, Role, Rules};
use tarn_common::error::fail;
use tarn_common::{Result, SqlState};
use tarn_storage::CatalogState;
use tarn_types::SqlType;

use super::identity::StatementContext;
use super::settings::Settings;
use super::{Parameter, Session, Statement};
use crate::govern::{Record, ReplayContext, replay};

pub(super) struct Replay {
    pub statement: Statement,
    pub parameters: Vec<Parameter>,
    pub record: Record,
    pub started: (i64, i64),
    pub settings: Settings,
    pub catalog: Arc<CatalogState>,
    /// For a superuser who replays under the rules of then.
    pub past_caller: Option<Caller>,
}

/// What [`crate::Engine::replay_frequent`] found of one query.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Replayed {
    pub query_id: String,
    pub role: String,
    pub sql: String,
    pub runs: u64,
    /// False too if it cannot be compared, or may differ between runs anyway.
    pub has_changed: bool,
    /// `None` if the answer is the same.
    pub difference: Option<String>,
}

/// Where no policy applied, the role needs only its name, for `current_user`.
fn past_caller(record: &Record, moment: &ReplayContext) -> Result<Caller> {
    let mut records = moment.rules.clone();
    for (id, name) in [&record.role, &record.login].into_iter().filter(|_| moment.rules.is_empty()) {
        let role = Role { id: *id, name: name.clone(), is_superuser: true, ..Role::default() };
        records.insert(Key::Role(name).text(), serde_json::json!(role).to_string());
    }
    Ok(Caller { login: record.login.0, ..Caller::new(Arc::new(Rules::parse(records.into())?), record.role.0) })
}

impl Session {
    /// With no `id`, the session's last query.
    pub(super) async fn prepare_replay(
        &self,
        id: Option<&str>,
        statement_context: &StatementContext,
    ) -> Result<Replay> {
        let Some(id) = id.map(str::to_owned).or_else(|| self.ids.lock().last.as_deref().map(str::to_owned)) else {
            fail!(WRONG_STATE, "this connection has run no query yet");
        };
        let evidence = self.engine.evidence.clone();
        let caller = statement_context.caller.clone();
        let today = self.warehouse.statement_at(statement_context.latest.clone());
        let found = self.engine.resources.handle.spawn(async move {
            let found = tokio::task::block_in_place(|| evidence.queries.find(&id))?;
            let (record, moment) = replay::checked(found, &id, &caller)?;
            let catalog = replay::catalog_of(&record, &moment, &today, &caller).await?;
            Result::<_>::Ok((record, moment, catalog))
        });
        let (record, moment, catalog) = found.await??;
        let is_anothers =
            [record.role.0, record.login.0] != [statement_context.caller.role, statement_context.caller.login];
        let is_of_the_past = statement_context.caller.is_superuser() && (is_anothers || !moment.rules.is_empty());
        let mut settings = statement_context.settings.for_replay(&moment.settings);
        if is_of_the_past {
            settings.put("tarn.rollups", "off");
        }
        let parameters = moment.parameters.iter().map(|(ty, text)| Parameter {
            declared: ty.and_then(|(oid, modifier)| Some(SqlType::from_oid(oid)?.with_modifier(modifier))),
            text: text.clone(),
        });
        let statement = Statement::parse(&record.sql).map_err(tarn_common::Error::unlocated)?.pop();
        let statement = statement.filter(|own| matches!(*own.ast, tarn_parser::Ast::Query(_)));
        Ok(Replay {
            statement: statement.ok_or_else(|| SqlState::DAMAGED_DATA.error("the logged text is not a query"))?,
            parameters: parameters.collect(),
            past_caller: is_of_the_past.then(|| past_caller(&record, &moment)).transpose()?,
            started: moment.started,
            record,
            settings,
            catalog,
        })
    }

    /// In a session of the query's login. Gives how the answer differs, if it does.
    pub(crate) async fn compare_with(mut self, then: &Record) -> Result<Option<String>> {
        if then.role.0 != then.login.0 {
            let rules = self.caller_now()?.rules;
            self.set_default("role", rules.name_of(then.role.0))?;
        }
        let statement =
            Statement::new(tarn_parser::Ast::Replay(Some(then.id.clone())), &format!("REPLAY '{}'", then.id));
        let super::Response::Rows(mut rows) = self.execute(&statement, &[]).await? else { return Ok(None) };
        while rows.next().await?.is_some() {}
        let (is_same, verdict) = replay::verdict(then, &rows.entry.trace.record());
        Ok((!is_same).then_some(verdict))
    }
}
