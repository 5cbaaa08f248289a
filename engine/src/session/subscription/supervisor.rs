//! Keeps a follower running for each enabled subscription.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{AbortHandle, abortable};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tarn_binder::Parameters;
use tarn_common::access::Key;
use tarn_common::{Error, Result, SqlState};
use tarn_storage::Records;

use super::follower::Follower;
use super::{Definition, Status};
use crate::session::Session;

const LOOK_INTERVAL: Duration = Duration::from_millis(250);
const REST_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Whether trying again would only fail again.
fn is_lasting(error: &Error) -> bool {
    !["08", "40", "53", "57", "58"].iter().any(|class| error.state.code().starts_with(class))
        && error.state != SqlState::UNAVAILABLE
}

/// A follower is restarted when one of these changes: its URL, its slot, and the count of its copies.
type Start = (String, Option<String>, u32);

fn wanted(records: &Records) -> Result<HashMap<String, Start>> {
    let start = |(name, own): (String, Definition)| {
        let url = Key::Publisher(&name).get(records)?.unwrap_or_default();
        Ok((name, (url, own.slot, own.copies)))
    };
    Definition::all(records)?.into_iter().filter(|(_, definition)| definition.is_running()).map(start).collect()
}

impl Session {
    pub(crate) async fn subscribe_forever(self) {
        let mut running = HashMap::<String, (_, AbortHandle)>::new();
        let (mut followers, mut seen) = (FuturesUnordered::new(), Records::default());
        loop {
            let look = async {
                self.pause(LOOK_INTERVAL).await;
                self.read_catalog(false).await
            };
            let follow = async {
                while followers.next().await.is_some() {}
                std::future::pending().await
            };
            let state = tokio::select! { state = look => state, never = follow => never };
            let Some(records) = state.ok().map(|own| own.records.clone()).filter(|own| !Arc::ptr_eq(own, &seen)) else {
                continue;
            };
            seen = records;
            let Ok(wanted) = wanted(&seen) else { continue };
            running.retain(|name, (own, follower)| {
                let stays = wanted.get(name) == Some(own);
                if !stays {
                    follower.abort();
                    self.engine.subscriptions.0.lock().remove(name);
                }
                stays
            });
            for (name, own) in wanted {
                running.entry(name.clone()).or_insert_with(|| {
                    let (follower, handle) = abortable(self.follow_forever(name).boxed());
                    followers.push(follower);
                    (own, handle)
                });
            }
        }
    }

    async fn follow_forever(&self, name: String) {
        loop {
            match self.follow(&name).await {
                Err(error) if error.state == SqlState::COMMIT_CONFLICT => self.pause(LOOK_INTERVAL).await,
                Err(error) => {
                    self.engine.subscriptions.set(&name, Status::Retrying(error.message));
                    self.pause(REST_AFTER_FAILURE).await;
                }
                Ok(()) => self.pause(LOOK_INTERVAL).await,
            }
        }
    }

    /// For as long as one connection lasts. A lasting error pauses the subscription.
    async fn follow(&self, name: &str) -> Result<()> {
        let (job, running) = self.unlogged(Parameters::default()).await?;
        let records = job.statement_context.latest.records.clone();
        let Some(definition) = Key::Subscription(name).get(&records)?.filter(Definition::is_running) else {
            return Ok(());
        };
        let url = Key::Publisher(name).get(&records)?.unwrap_or_default();
        let started = (definition.slot.clone(), definition.copies);
        let error = match running.run(Follower::run(job, name.to_owned(), definition, url)).await {
            Err(error) if is_lasting(&error) => error,
            outcome => return outcome,
        };
        tracing::warn!("subscription {name} is paused: {error}");
        let ((job, running), name) = (self.unlogged(Parameters::default()).await?, name.to_owned());
        let pause = async move {
            let mut transaction = job.pin();
            let definition = Key::Subscription(&name).get::<Definition>(&transaction.state().records)?;
            let Some(definition) = definition.filter(|own| (own.slot.clone(), own.copies) == started) else {
                return Ok(());
            };
            Key::Subscription(&name).put(&mut transaction, &Definition { pause: Some(error.message), ..definition })?;
            job.commit(transaction).await
        };
        running.run(pause).await
    }
}
