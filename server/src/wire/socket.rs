//! One client's socket, with a buffer each way.

use std::time::Duration;

use bytes::BytesMut;
use pgwire::messages::response::{ErrorResponse, NoticeResponse};
use pgwire::messages::{DecodeContext, Message, PgWireFrontendMessage as Incoming};
use tarn_engine::{Canceller, Error, SqlState};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

const LARGEST_MESSAGE_BYTES: usize = 256 << 20;
/// How much of a pipelining client's input is read ahead while a statement runs.
const READ_AHEAD_BYTES: usize = 1 << 20;
const READ_BYTES: usize = 16 << 10;

pub(super) enum Failure {
    /// The statement failed, and the connection goes on.
    Statement(Error),
    /// The connection must close, after saying why if there is anyone to hear.
    Fatal(Option<Error>),
}

pub(super) type Result<T> = std::result::Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Statement(error)
    }
}

pub(super) fn violation(problem: impl std::fmt::Display) -> Failure {
    Failure::Fatal(Some(SqlState::PROTOCOL_VIOLATION.error(format!("invalid message: {problem}"))))
}

fn stopping() -> Failure {
    Failure::Fatal(Some(SqlState::SHUTDOWN.error("terminating connection because the server is stopping")))
}

pub(super) struct Socket {
    stream: TcpStream,
    input: BytesMut,
    pub output: BytesMut,
    pub context: DecodeContext,
    stopping: CancellationToken,
}

impl Socket {
    pub(super) fn new(stream: TcpStream, stopping: CancellationToken) -> Self {
        // Without this the last packet of a reply can wait; nothing is wrong if it cannot be set.
        let _ = stream.set_nodelay(true);
        let context = DecodeContext::new(pgwire::messages::ProtocolVersion::PROTOCOL3_0);
        Self { stream, input: BytesMut::new(), output: BytesMut::new(), context, stopping }
    }

    /// False when the client has gone.
    async fn fill(stream: &mut TcpStream, input: &mut BytesMut) -> bool {
        input.reserve(READ_BYTES);
        matches!(stream.read_buf(input).await, Ok(1..))
    }

    /// Whether the next message is whole and its SQL is not UTF-8, which pgwire would silently mend.
    fn inspect_next(&self) -> Result<bool> {
        let Some(([kind, length @ ..], rest)) =
            self.input.split_first_chunk::<5>().filter(|_| !self.context.awaiting_frontend_startup)
        else {
            return Ok(false);
        };
        let length = u32::from_be_bytes(*length) as usize;
        if length > LARGEST_MESSAGE_BYTES {
            return Err(Failure::Fatal(Some(
                SqlState::LIMIT_EXCEEDED.error(format!("a message can have at most {LARGEST_MESSAGE_BYTES} bytes")),
            )));
        }
        let body = rest.get(..length.saturating_sub(4)).filter(|_| matches!(kind, b'Q' | b'P')).unwrap_or_default();
        Ok(body.split(|byte| *byte == 0).take(2).any(|text| str::from_utf8(text).is_err()))
    }

    /// The next message, with an error if its text must not be used.
    pub(super) async fn receive(&mut self) -> Result<(Incoming, Option<Error>)> {
        loop {
            let is_garbled = self.inspect_next()?;
            if let Some(message) = Incoming::decode(&mut self.input, &self.context).map_err(violation)? {
                return Ok((
                    message,
                    is_garbled.then(|| SqlState::INVALID_ENCODING.error("invalid byte sequence for encoding \"UTF8\"")),
                ));
            }
            self.wait_for_input().await?;
        }
    }

    async fn wait_for_input(&mut self) -> Result<()> {
        tokio::select! {
            is_open = Self::fill(&mut self.stream, &mut self.input) => if is_open { Ok(()) } else { Err(Failure::Fatal(None)) },
            () = self.stopping.cancelled() => Err(stopping()),
        }
    }

    /// Whether a Sync follows, with at most Flush and Close before it. A client can expect no reply
    /// until it sends one more message, so waiting for that one is safe.
    pub(super) async fn sync_comes_next(&mut self) -> Result<bool> {
        if self.input.is_empty() {
            self.wait_for_input().await?;
        }
        let mut rest = &self.input[..];
        while let Some(([b'H' | b'C', length @ ..], _)) = rest.split_first_chunk::<5>() {
            rest = rest.get(1 + u32::from_be_bytes(*length) as usize..).unwrap_or_default();
        }
        Ok(rest.first() == Some(&b'S'))
    }

    /// Runs `work`, and cancels it if the client goes or the server stops. Its ending is still
    /// awaited, so that a write cleans up and a commit is acknowledged.
    pub(super) async fn attend<T>(
        &mut self,
        canceller: &Canceller,
        work: impl Future<Output = tarn_engine::Result<T>>,
    ) -> Result<T> {
        if self.stopping.is_cancelled() {
            return Err(stopping());
        }
        let mut work = std::pin::pin!(work);
        let gone = async {
            while self.input.len() < READ_AHEAD_BYTES {
                if !Self::fill(&mut self.stream, &mut self.input).await {
                    return;
                }
            }
            std::future::pending().await
        };
        let reason = tokio::select! {
            biased;
            result = &mut work => return Ok(result?),
            () = gone => Failure::Fatal(None),
            () = self.stopping.cancelled() => stopping(),
        };
        canceller.cancel();
        work.await.map_err(|_| reason)
    }

    pub(super) fn send(&mut self, message: impl Message) -> Result<()> {
        let start = self.output.len();
        message.encode(&mut self.output).map_err(|error| {
            self.output.truncate(start);
            SqlState::LIMIT_EXCEEDED.error(error.to_string()).into()
        })
    }

    pub(super) fn send_error(&mut self, severity: &str, error: &Error) -> Result<()> {
        let mut fields = report(severity, error.state.code(), &error.message);
        fields.extend(error.hint.as_deref().map(|hint| (b'H', field_text(hint))));
        self.send(ErrorResponse::new(fields))
    }

    pub(super) fn send_notice(&mut self, message: &str) -> Result<()> {
        self.send(NoticeResponse::new(report("NOTICE", "00000", message)))
    }

    pub(super) async fn flush(&mut self) -> Result<()> {
        let overdue = async {
            self.stopping.cancelled().await;
            tokio::time::sleep(Duration::from_millis(200)).await;
        };
        tokio::select! {
            biased;
            written = self.stream.write_all_buf(&mut self.output) => written.map_err(|_| Failure::Fatal(None)),
            () = overdue => Err(Failure::Fatal(None)),
        }
    }
}

/// A message can quote any amount of the user's text, and a zero byte would end the field.
fn field_text(text: &str) -> String {
    const MOST_CHARACTERS: usize = 2000;
    text.chars().take(MOST_CHARACTERS).map(|c| if c == '\0' { ' ' } else { c }).collect()
}

fn report(severity: &str, code: &str, message: &str) -> Vec<(u8, String)> {
    vec![(b'S', severity.into()), (b'V', severity.into()), (b'C', code.into()), (b'M', field_text(message))]
}
