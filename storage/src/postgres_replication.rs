//! A replication connection to PostgreSQL, which `tokio-postgres` cannot open. It takes simple queries too.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::network;
use crate::postgres::configured;

/// PostgreSQL's own limit.
const LONGEST_MESSAGE: usize = 1 << 30;
const READ_BYTES: usize = 256 << 10;

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub struct ReplicationConnection {
    socket: Box<dyn Socket>,
    received: BytesMut,
}

#[derive(Debug)]
pub struct Refusal {
    /// The server's SQLSTATE, or one of class 08 if the connection failed.
    pub code: String,
    pub message: String,
}

type Result<T> = std::result::Result<T, Refusal>;

impl Refusal {
    fn new(code: &str, message: impl ToString) -> Self {
        Self { code: code.into(), message: message.to_string() }
    }

    fn of_message(fields: &[u8]) -> Self {
        let field = |kind: u8| fields.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(&[kind]));
        let [code, message, detail] = [b'C', b'M', b'D'].map(|kind| field(kind).map(String::from_utf8_lossy));
        let detail = detail.map_or(String::new(), |detail| format!(" ({detail})"));
        Self::new(&code.unwrap_or_default(), format!("{}{detail}", message.unwrap_or_default()))
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::new("08006", error)
    }
}

fn unexpected() -> Refusal {
    Refusal::new("08P01", "it sent something unexpected")
}

async fn open_socket(config: &Config, mut tls: MakeRustlsConnect) -> Result<Box<dyn Socket>> {
    let (Some(Host::Tcp(host)), Some(port)) = (config.get_hosts().first(), config.get_ports().first()) else {
        return Err(Refusal::new("22023", "it needs a host and a port"));
    };
    let mut socket = TcpStream::connect((host.as_str(), *port)).await?;
    socket.set_nodelay(true)?;
    if config.get_ssl_mode() == SslMode::Disable {
        return Ok(Box::new(socket));
    }
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    socket.write_all(&request).await?;
    match socket.read_u8().await? {
        b'S' => {
            let connector = MakeTlsConnect::<TcpStream>::make_tls_connect(&mut tls, host);
            Ok(Box::new(connector.map_err(|error| Refusal::new("22023", error))?.connect(socket).await?))
        }
        _ if config.get_ssl_mode() == SslMode::Prefer => Ok(Box::new(socket)),
        _ => Err(Refusal::new("28000", "it does not offer TLS")),
    }
}

impl ReplicationConnection {
    /// Its socket is served by threads of its own, so any runtime can use it.
    pub async fn open(url: &str, settings: &'static [(&str, &str)]) -> Result<Self> {
        let (config, tls, timeout) = configured(url).map_err(|error| Refusal::new("22023", error))?;
        let open = async move {
            let mut connection = Self { socket: open_socket(&config, tls).await?, received: BytesMut::new() };
            connection.log_in(&config, settings).await.map(|()| connection)
        };
        let in_time = async move { Ok(tokio::time::timeout(timeout, open).await) };
        let outcome = network::spawn(in_time).await.map_err(|error| Refusal::new("08006", error))?;
        outcome.unwrap_or_else(|_| Err(Refusal::new("08001", "it does not answer")))
    }

    async fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        let mut message = BytesMut::new();
        write(&mut message)?;
        self.socket.write_all(&message).await?;
        Ok(self.socket.flush().await?)
    }

    /// Its kind and its body. Dropping this loses nothing.
    async fn receive(&mut self) -> Result<(u8, Bytes)> {
        loop {
            if let Some(&[kind, a, b, c, d]) = self.received.first_chunk() {
                let length = u32::from_be_bytes([a, b, c, d]) as usize;
                if !(4..=LONGEST_MESSAGE).contains(&length) {
                    return Err(unexpected());
                }
                if self.received.len() > length {
                    let body = self.received.split_to(1 + length).freeze().slice(5..);
                    match kind {
                        b'E' => return Err(Refusal::of_message(&body)),
                        // Notices, and settings that have changed.
                        b'N' | b'S' => continue,
                        _ => return Ok((kind, body)),
                    }
                }
            }
            if self.received.capacity() - self.received.len() < READ_BYTES / 8 {
                self.received.reserve(READ_BYTES);
            }
            if self.socket.read_buf(&mut self.received).await? == 0 {
                return Err(Refusal::new("08006", "it closed the connection"));
            }
        }
    }

    async fn log_in(&mut self, config: &Config, settings: &'static [(&'static str, &'static str)]) -> Result<()> {
        let user = config.get_user().ok_or_else(|| Refusal::new("28000", "no user is given"))?;
        let mut parameters = vec![("user", user), ("database", config.get_dbname().unwrap_or(user))];
        parameters.extend([("replication", "database"), ("application_name", "tarn")]);
        parameters.extend(settings);
        self.send(|message| frontend::startup_message(parameters, message)).await?;
        let password = || config.get_password().ok_or_else(|| Refusal::new("28P01", "it asks for a password"));
        let mut scram = None;
        loop {
            let (kind, mut body) = self.receive().await?;
            match (kind, body.try_get_u32().ok(), &mut scram) {
                (b'Z', _, None) => return Ok(()),
                (b'K', ..) | (b'R', Some(0), None) => {}
                (b'R', Some(3), None) => {
                    let password = password()?;
                    self.send(|message| frontend::password_message(password, message)).await?
                }
                (b'R', Some(5), None) => {
                    let hash = md5_hash(user.as_bytes(), password()?, *body.first_chunk().ok_or_else(unexpected)?);
                    self.send(|message| frontend::password_message(hash.as_bytes(), message)).await?
                }
                (b'R', Some(10), None) => {
                    let first = scram.insert(ScramSha256::new(password()?, ChannelBinding::unsupported())).message();
                    self.send(|message| frontend::sasl_initial_response(SCRAM_SHA_256, first, message)).await?
                }
                (b'R', Some(11), Some(exchange)) => {
                    exchange.update(&body)?;
                    self.send(|message| frontend::sasl_response(exchange.message(), message)).await?
                }
                (b'R', Some(12), Some(exchange)) => {
                    exchange.finish(&body)?;
                    scram = None;
                }
                _ => return Err(Refusal::new("28000", "it asks for a way of logging in that tarn lacks")),
            }
        }
    }

    /// The rows of all its statements.
    pub async fn query(&mut self, sql: &str) -> Result<Vec<Vec<Option<String>>>> {
        self.send(|message| frontend::query(sql, message)).await?;
        let mut rows = Vec::new();
        loop {
            match self.receive().await? {
                (b'Z', _) => return Ok(rows),
                (b'D', mut body) => {
                    let field = |body: &mut Bytes| match usize::try_from(body.try_get_i32().ok()?) {
                        Ok(length) if length > body.len() => None,
                        Ok(length) => String::from_utf8(body.split_to(length).into()).ok().map(Some),
                        Err(_) => Some(None),
                    };
                    let fields = (0..body.try_get_u16().map_err(|_| unexpected())?).map(|_| field(&mut body));
                    rows.push(fields.collect::<Option<_>>().ok_or_else(unexpected)?);
                }
                _ => {}
            }
        }
    }

    /// For `COPY TO STDOUT` and `START_REPLICATION`.
    pub async fn start_copy(&mut self, sql: &str) -> Result<()> {
        self.send(|message| frontend::query(sql, message)).await?;
        matches!(self.receive().await?.0, b'H' | b'W').then_some(()).ok_or_else(unexpected)
    }

    /// `None` at the end of the copy. Dropping this loses nothing.
    pub async fn copied(&mut self) -> Result<Option<Bytes>> {
        loop {
            match self.receive().await? {
                (b'd', data) => return Ok(Some(data)),
                (b'Z', _) => return Ok(None),
                _ => {}
            }
        }
    }

    pub async fn send_copied(&mut self, data: &[u8]) -> Result<()> {
        self.send(|message| frontend::CopyData::new(data).map(|data| data.write(message))).await
    }
}
