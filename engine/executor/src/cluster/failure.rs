//! Carries an error from a worker to the client. Only text crosses the network, so ours travel as JSON.

use datafusion::error::DataFusionError;
use serde::{Deserialize, Serialize};
use tarn_common::{Error, SqlState};

const MARK: &str = "tarn error ";

#[derive(Serialize, Deserialize)]
struct WireError {
    code: String,
    message: String,
    hint: Option<String>,
    is_lost_worker: bool,
}

pub(super) struct Failure {
    pub error: Error,
    /// Whether another run, on the workers that are left, may succeed.
    pub is_lost_worker: bool,
}

/// Why a worker could not be reached.
pub(super) fn cause(error: &DataFusionError) -> String {
    let mut deepest: &dyn std::error::Error = error;
    while let Some(deeper) = deepest.source() {
        deepest = deeper;
    }
    deepest.downcast_ref::<tonic::Status>().map_or_else(|| deepest.to_string(), |status| status.message().into())
}

impl Failure {
    pub(super) fn to_send(&self) -> DataFusionError {
        let Error { state, message, hint, .. } = self.error.clone();
        let sent = WireError { code: state.code().into(), message, hint, is_lost_worker: self.is_lost_worker };
        DataFusionError::Execution(format!("{MARK}{}", serde_json::to_string(&sent).unwrap_or_default()))
    }

    pub(super) fn received(error: DataFusionError) -> Self {
        let text = error.to_string();
        let json = text.split_once(MARK).map_or("", |(_, json)| json);
        if let Some(Ok(sent)) = serde_json::Deserializer::from_str(json).into_iter::<WireError>().next() {
            let mut error = SqlState::of_code(&sent.code).error(sent.message);
            error.hint = sent.hint;
            return Self { error, is_lost_worker: sent.is_lost_worker };
        }
        // The library's own operators can run out of memory or of disk.
        let reason = cause(&error);
        let own = Error::from(error);
        if own.state.code().starts_with("53") {
            return Self { error: own, is_lost_worker: false };
        }
        Self::lost(&reason)
    }

    pub(super) fn lost(reason: &str) -> Self {
        let error = SqlState::UNAVAILABLE.error(format!("a worker was lost during the query: {reason}"));
        Self { error: error.with_hint("Run it again."), is_lost_worker: true }
    }
}
