//! Ctrl-C and SIGTERM.

use tarn_engine::{Result, SqlState};

/// Once this exists, the signals no longer kill the process, and none is missed.
pub(crate) struct Signals {
    streams: [tokio::signal::unix::Signal; 2],
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Signal {
    Interrupt,
    Terminate,
}

impl Signals {
    pub(crate) fn listen() -> Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        let listen = |kind| {
            signal(kind).map_err(|error| SqlState::IO_ERROR.error(format!("could not listen for signals: {error}")))
        };
        Ok(Self { streams: [listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?] })
    }

    pub(crate) async fn next(&mut self) -> Signal {
        let [interrupt, terminate] = &mut self.streams;
        tokio::select! {
            _ = interrupt.recv() => Signal::Interrupt,
            _ = terminate.recv() => Signal::Terminate,
        }
    }

    /// Runs `work`. A signal cancels it, and its own ending is still awaited, so that it cleans up.
    pub(crate) async fn cancelling<T>(
        &mut self,
        canceller: tarn_engine::Canceller,
        work: impl Future<Output = T>,
    ) -> (T, Option<Signal>) {
        let mut work = std::pin::pin!(work);
        let signal = tokio::select! {
            biased;
            result = &mut work => return (result, None),
            signal = self.next() => signal,
        };
        // The work may be between two statements, where a single cancel would find nothing to stop.
        loop {
            canceller.cancel();
            if let Ok(result) = tokio::time::timeout(std::time::Duration::from_millis(5), &mut work).await {
                return (result, Some(signal));
            }
        }
    }
}
