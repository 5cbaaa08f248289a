//! A coordinator's workers, and which of them answer.

use std::sync::Arc;
use std::time::Duration;

use datafusion_distributed::GetWorkerInfoRequest;
use futures::future::join_all;
use parking_lot::Mutex;
use tarn_common::error::fail;
use tarn_common::{ClusterAccess, Result, SqlState};
use tokio::runtime::Handle;
use url::Url;

use super::channels::{CONNECT_TIMEOUT, Channels};
use super::failure;

/// How long a query that has other workers waits to hear whether one is back.
const BRIEF_WAIT: Duration = Duration::from_millis(50);

pub struct Members {
    all: Vec<Arc<Member>>,
    pub(super) channels: Channels,
    handle: Handle,
}

struct Member {
    url: Url,
    /// `None` until it has been asked. Otherwise, why it cannot be used.
    health: Mutex<Option<Result<(), String>>>,
    /// Held by whoever is asking it.
    asking: Arc<tokio::sync::Mutex<()>>,
}

fn parse_url(text: &str) -> Result<Url> {
    let url = Url::parse(&if text.contains("://") { text.into() } else { format!("http://{text}") }).ok();
    let is_plain =
        |url: &Url| url.username().is_empty() && url.password().is_none() && url.path() == "/" && url.query().is_none();
    match url.filter(|url| ["http", "https"].contains(&url.scheme()) && is_plain(url)) {
        Some(url) => Ok(url),
        // It is not shown, because people put passwords there.
        None => fail!(INVALID_PARAMETER, "each of --workers must be http://HOST:PORT or https://HOST:PORT"),
    }
}

impl Member {
    fn is_up(&self) -> bool {
        matches!(*self.health.lock(), Some(Ok(())))
    }

    async fn ask(&self, channels: &Channels) {
        let answer = async { channels.client(&self.url)?.get_worker_info(GetWorkerInfoRequest {}).await };
        let health = match tokio::time::timeout(2 * CONNECT_TIMEOUT, answer).await {
            Ok(answer) => answer.map(drop).map_err(|error| failure::cause(&error)),
            Err(_) => Err("it does not answer".into()),
        };
        match (self.health.lock().replace(health.clone()), health) {
            (None | Some(Ok(())), Err(reason)) => tracing::warn!("the worker {} is left out: {reason}", self.url),
            (Some(Err(_)), Ok(())) => tracing::warn!("the worker {} is back", self.url),
            _ => {}
        }
    }
}

impl Members {
    pub fn new(urls: &[String], access: &ClusterAccess, handle: Handle) -> Result<Self> {
        let channels = Channels::new(access, handle.clone())?;
        let mut all = Vec::<Arc<Member>>::new();
        for url in urls.iter().map(|text| parse_url(text.trim())) {
            let url = url?;
            if all.iter().any(|known| known.url == url) {
                fail!(INVALID_PARAMETER, "--workers names {url} twice");
            }
            channels.client(&url)?;
            all.push(Arc::new(Member { url, health: Mutex::default(), asking: Arc::default() }));
        }
        Ok(Self { all, channels, handle })
    }

    pub(super) fn count(&self) -> usize {
        self.all.len()
    }

    /// Those that answered last time, or do now. It fails if there is none.
    pub(super) async fn live(&self) -> Result<Vec<Url>> {
        let mut asked = Vec::new();
        let is_known = self.all.iter().all(|own| own.health.lock().is_some());
        let can_go_on = is_known && self.all.iter().any(|own| own.is_up());
        for member in self.all.iter().filter(|own| !own.is_up()).cloned() {
            let channels = self.channels.clone();
            let turn = member.asking.clone().try_lock_owned();
            match turn {
                Ok(turn) => asked.push(self.handle.spawn(async move { (member.ask(&channels).await, drop(turn)).0 })),
                Err(_) if !can_go_on => asked.push(self.handle.spawn(async move { drop(member.asking.lock().await) })),
                Err(_) => {}
            }
        }
        let _ = tokio::time::timeout(if can_go_on { BRIEF_WAIT } else { 3 * CONNECT_TIMEOUT }, join_all(asked)).await;
        let live = Vec::from_iter(self.all.iter().filter(|own| own.is_up()).map(|own| own.url.clone()));
        if live.is_empty() {
            let reasons =
                self.all.iter().filter_map(|own| Some(format!("{}: {}", own.url, own.health.lock().clone()?.err()?)));
            return Err(SqlState::UNAVAILABLE
                .error(format!("no worker can be used ({})", Vec::from_iter(reasons).join("; ")))
                .with_hint("Try again later, or SET tarn.distribute = never."));
        }
        Ok(live)
    }

    /// After a query has lost one of them.
    pub(super) async fn ask_all(&self) {
        join_all(self.all.iter().filter(|own| own.is_up()).map(|own| own.ask(&self.channels))).await;
    }
}
