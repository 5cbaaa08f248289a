//! Where a database is, and how to log in. No error quotes the URL, because a mistake can put the password anywhere in it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use regex::Regex;
use url::Url;

use super::secrets::pattern;
use crate::{Error, Result, SqlState};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const SSL_MODES: [&str; 5] = ["disable", "prefer", "require", "verify-ca", "verify-full"];
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Clone, Copy, PartialEq)]
pub enum Scheme {
    Postgres,
    Mysql,
}

impl Scheme {
    pub fn name(self) -> &'static str {
        match self {
            Self::Postgres => "postgres",
            Self::Mysql => "mysql",
        }
    }
}

#[derive(Clone)]
pub struct Address {
    pub scheme: Scheme,
    /// An IPv6 address has its brackets.
    pub host: String,
    pub port: u16,
    /// Each is empty if it is not given.
    pub user: String,
    pub password: String,
    pub database: String,
    pub ssl_mode: Option<&'static str>,
    pub root_certificate: Option<String>,
    timeout_seconds: Option<u16>,
}

fn invalid(reason: &str) -> Error {
    SqlState::INVALID_PARAMETER.error(format!("the URL is not valid: {reason}")).with_hint(
        "Write postgres://user:password@host:port/database, or mysql://..., and percent-encode any of /?#@% in a password.",
    )
}

fn decoded(text: &str) -> Result<String> {
    let text = percent_decode_str(text).decode_utf8().ok().filter(|text| !text.contains('\0'));
    text.map(Into::into).ok_or_else(|| invalid("it encodes something other than text"))
}

impl Address {
    pub fn parse(text: &str) -> Result<Self> {
        let url = Url::parse(text).map_err(|error| invalid(&error.to_string()))?;
        let (scheme, usual_port) = match url.scheme() {
            "postgres" | "postgresql" => (Scheme::Postgres, 5432),
            "mysql" | "mariadb" => (Scheme::Mysql, 3306),
            _ => return Err(crate::error::unsupported("attaching anything but a postgres:// or mysql:// URL")),
        };
        // PostgreSQL's client would take an encoded path for a socket, where the server's own account may be let in.
        let host = url.host_str().filter(|host| !host.is_empty() && !host.contains(['%', ',']));
        let host = host.ok_or_else(|| invalid("it must name one host"))?;
        if url.fragment().is_some() || url.path().contains('@') {
            return Err(invalid("it has # or @ after its host"));
        }
        if [host, url.path()].iter().any(|part| part.contains(['&', ';', '=']))
            || decoded(url.username())?.contains(':')
        {
            return Err(invalid("its options must follow a ?, and its password a plain :"));
        }
        let mut address = Self {
            scheme,
            host: host.into(),
            port: url.port().unwrap_or(usual_port),
            user: decoded(url.username())?,
            password: decoded(url.password().unwrap_or_default())?,
            database: decoded(url.path().trim_start_matches('/'))?,
            ssl_mode: None,
            root_certificate: None,
            timeout_seconds: None,
        };
        for option in url.query().unwrap_or_default().split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or(("", ""));
            address.set(name, decoded(value)?)?;
        }
        match (scheme, address.ssl_mode, &address.root_certificate) {
            (Scheme::Mysql, Some("verify-ca"), _) => {
                Err(crate::error::unsupported("sslmode=verify-ca for MySQL").with_hint("Use verify-full."))
            }
            (_, None | Some("disable" | "prefer" | "require"), Some(_)) => {
                Err(invalid("sslrootcert needs sslmode=verify-ca or verify-full"))
            }
            _ => Ok(address),
        }
    }

    /// A PostgreSQL URL, or libpq's `host=... dbname=...`.
    pub fn of_conninfo(text: &str) -> Result<Self> {
        static OPTION: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"(?s)^\s*(\w+)\s*=\s*(?:'((?:\\.|[^'\\])*)'|((?:\\.|[^\s'\\])*))(?:\s+|$)"));
        static ESCAPE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?s)\\(.)"));
        if text.starts_with("postgres://") || text.starts_with("postgresql://") {
            return Self::parse(text);
        }
        let mistake = |reason: &str| {
            let hint =
                "Write host=... port=... dbname=... user=... password=..., with any value that has a blank in quotes.";
            SqlState::INVALID_PARAMETER.error(format!("the connection string is not valid: {reason}")).with_hint(hint)
        };
        let (mut rest, mut options) = (text.trim(), BTreeMap::new());
        while !rest.is_empty() {
            let option = OPTION.captures(rest).ok_or_else(|| mistake("it must be a list of name=value"))?;
            let value = option.get(2).or(option.get(3)).map_or("", |value| value.as_str());
            options.insert(option[1].to_owned(), ESCAPE.replace_all(value, "$1").into_owned());
            rest = &rest[option[0].len()..];
        }
        let [host, port, database] = ["host", "port", "dbname"].map(|name| options.remove(name).unwrap_or_default());
        if host.is_empty() || !host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:".contains(c)) {
            return Err(mistake("it must name one host, and no socket"));
        }
        let port: u16 =
            if port.is_empty() { Ok(5432) } else { port.parse() }.map_err(|_| mistake("its port is no number"))?;
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        let encoded = |text: &str| utf8_percent_encode(text, ESCAPED).to_string();
        let options = Vec::from_iter(options.iter().map(|(name, value)| format!("{name}={}", encoded(value))));
        Self::parse(&format!("postgres://{host}:{port}/{}?{}", encoded(&database), options.join("&")))
    }

    fn set(&mut self, option: &str, value: String) -> Result<()> {
        match option {
            "user" => self.user = value,
            "password" => self.password = value,
            "sslrootcert" => self.root_certificate = Some(value),
            "sslmode" => {
                let mode = SSL_MODES.into_iter().find(|mode| *mode == value);
                self.ssl_mode = Some(mode.ok_or_else(|| invalid(&format!("sslmode is {}", SSL_MODES.join(" or "))))?);
            }
            "connect_timeout" => {
                let seconds = value.parse().ok().filter(|seconds| *seconds > 0);
                self.timeout_seconds = Some(seconds.ok_or_else(|| invalid("connect_timeout is 1 to 65535 seconds"))?);
            }
            _ => return Err(invalid("its options can be user, password, sslmode, sslrootcert and connect_timeout")),
        }
        Ok(())
    }

    pub fn reads_a_file(&self) -> bool {
        self.root_certificate.is_some()
    }

    pub fn connect_timeout(&self) -> Duration {
        self.timeout_seconds.map_or(CONNECT_TIMEOUT, |seconds| Duration::from_secs(seconds.into()))
    }

    pub fn url_with_password(&self) -> String {
        self.url(&utf8_percent_encode(&self.password, ESCAPED).to_string())
    }

    fn url(&self, password: &str) -> String {
        let encoded = |text: &str| utf8_percent_encode(text, ESCAPED).to_string();
        let login = match (self.user.is_empty(), self.password.is_empty()) {
            (true, true) => String::new(),
            (false, true) => format!("{}@", encoded(&self.user)),
            (_, false) => format!("{}:{password}@", encoded(&self.user)),
        };
        let options = [
            self.ssl_mode.map(|mode| format!("sslmode={mode}")),
            self.root_certificate.as_ref().map(|path| format!("sslrootcert={}", encoded(path).replace("%2F", "/"))),
            self.timeout_seconds.map(|seconds| format!("connect_timeout={seconds}")),
        ];
        let options = Vec::from_iter(options.into_iter().flatten()).join("&");
        let scheme = self.scheme.name();
        let mark = if options.is_empty() { "" } else { "?" };
        format!("{scheme}://{login}{}:{}/{}{mark}{options}", self.host, self.port, encoded(&self.database))
    }
}

/// The URL, with stars for its password.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url("***"))
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
