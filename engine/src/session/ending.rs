//! How a session is ended from outside: by `pg_terminate_backend`, or by `idle_in_transaction_session_timeout`.

use std::time::{Duration, Instant};

use tarn_common::{Error, Result, SqlState};

use super::Session;
use super::settings::milliseconds;

fn idle_too_long() -> Error {
    SqlState::IDLE_TOO_LONG.error("terminating connection due to idle-in-transaction timeout")
}

impl Session {
    /// Gives the reason once it has been ended. Its owner should then drop it, which rolls back its transaction.
    pub fn ended(&self) -> impl Future<Output = Error> + use<> {
        let ending = self.activity.ending.clone();
        async move { ending.raised().await }
    }

    fn idle_limit(&self) -> Option<Duration> {
        self.block.as_ref().filter(|block| block.is_explicit)?;
        let limit = milliseconds(self.settings.get("idle_in_transaction_session_timeout"));
        limit.filter(|limit| *limit > 0).map(Duration::from_millis)
    }

    /// Waits for its client's next `message`, unless its transaction may not be idle for that long.
    pub async fn wait_for_client<T>(&mut self, message: impl Future<Output = T>) -> Result<T> {
        let message = match self.idle_limit() {
            Some(limit) => tokio::time::timeout(limit, message).await.map_err(|_| idle_too_long()),
            None => Ok(message.await),
        };
        self.last_active = Instant::now();
        message
    }

    /// For an owner that does not wait as above. It learns of the end from its next statement, and from every later one.
    pub(super) fn check_not_ended(&mut self) -> Result<()> {
        if self.idle_limit().is_some_and(|limit| self.last_active.elapsed().min(self.activity.idle_for()) > limit) {
            self.activity.ending.raise_with(idle_too_long);
        }
        self.activity.ending.check().inspect_err(|_| {
            self.block = None;
            self.kept.end_transaction(false);
        })
    }
}
