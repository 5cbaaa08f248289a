//! A connection to PostgreSQL, from a URL as libpq takes it.

use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_rustls::rustls::client::WebPkiServerVerifier;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::{WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::{self, CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore};

use crate::network::{self, root_cause};
use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const KEEPALIVE_AFTER: Duration = Duration::from_secs(30);

/// It ends when it is dropped. Its socket is served by threads of its own, so any runtime can use it.
pub struct PostgresConnection {
    pub client: Client,
    tls: MakeRustlsConnect,
}

impl PostgresConnection {
    /// Asks the server to stop the running statement, and does not wait.
    pub fn cancel(&self) {
        let (token, tls) = (self.client.cancel_token(), self.tls.clone());
        network::detach(async move { _ = tokio::time::timeout(CONNECT_TIMEOUT, token.cancel_query(tls)).await });
    }
}

#[derive(Debug)]
struct Verifier {
    /// `None` if the connection is only encrypted.
    chain: Option<Arc<WebPkiServerVerifier>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.chain.as_ref().map(|chain| chain.verify_server_cert(own, others, name, ocsp, now)) {
            // The name is checked last.
            Some(Err(rustls::Error::InvalidCertificate(CertificateError::NotValidForNameContext { .. })))
                if !self.checks_name =>
            {
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict.unwrap_or(Ok(ServerCertVerified::assertion())),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, own, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, own, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<rustls::SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn tls(mode: &str, root_file: Option<&str>) -> Result<MakeRustlsConnect, Box<dyn std::error::Error>> {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but needs only a C compiler to build")]
    let (provider, mut chain) = (Arc::new(ring::default_provider()), None);
    if mode.starts_with("verify-") || root_file.is_some() {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match root_file {
            None | Some("system") => rustls_native_certs::load_native_certs().certs,
            Some(path) => CertificateDer::pem_file_iter(path)?.collect::<Result<_, _>>()?,
        });
        chain = Some(WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build()?);
    }
    // Anyone can get a certificate from the system's authorities, so with those only the name proves anything.
    let checks_name = mode == "verify-full" || root_file.is_none_or(|file| file == "system");
    let verifier = Verifier { chain, checks_name, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(MakeRustlsConnect::new(
        builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth(),
    ))
}

/// Removes a parameter from a URL's query, and gives its value.
pub(crate) fn take_parameter(url: &mut String, key: &str) -> Option<String> {
    let (start, query) = url.rsplit_once('?')?;
    let (own, others): (Vec<_>, Vec<_>) = query.split('&').partition(|pair| pair.split('=').next() == Some(key));
    let value = percent_decode_str(own.last()?.split_once('=')?.1).decode_utf8_lossy().into_owned();
    *url = if others.is_empty() { start.to_owned() } else { format!("{start}?{}", others.join("&")) };
    Some(value)
}

/// With the time that connecting may take. No error shows the URL, which may hold a password.
pub(crate) fn configured(url: &str) -> Result<(Config, MakeRustlsConnect, Duration)> {
    let mut url = url.to_owned();
    let [mode, root_file] = ["sslmode", "sslrootcert"].map(|key| take_parameter(&mut url, key));
    let invalid = |reason: String| Error::Invalid(format!("the PostgreSQL URL is not valid: {reason}"));
    let mut config: Config = url.parse().map_err(|error| invalid(root_cause(&error)))?;
    let mode = mode.as_deref().unwrap_or("prefer");
    config.ssl_mode(match mode {
        "disable" => tokio_postgres::config::SslMode::Disable,
        "allow" | "prefer" => tokio_postgres::config::SslMode::Prefer,
        "require" | "verify-ca" | "verify-full" => tokio_postgres::config::SslMode::Require,
        _ => return Err(invalid("sslmode must be disable, prefer, require, verify-ca or verify-full".into())),
    });
    let tls = tls(mode, root_file.as_deref()).map_err(|error| invalid(format!("its sslrootcert: {error}")))?;
    let timeout = config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
    config.keepalives_idle(config.get_keepalives_idle().min(KEEPALIVE_AFTER));
    if config.get_application_name().is_none() {
        config.application_name("tarn");
    }
    Ok((config, tls, timeout))
}

/// A server that cannot be reached is [`Error::Unavailable`].
pub async fn connect_postgres(url: &str) -> Result<PostgresConnection> {
    let (config, tls, timeout) = configured(url)?;
    network::spawn(async move {
        let unavailable = |reason: String| Error::Unavailable(format!("could not connect to PostgreSQL: {reason}"));
        let connected = tokio::time::timeout(timeout, config.connect(tls.clone())).await;
        let (client, connection) =
            connected.map_err(|_| unavailable("it does not answer".into()))?.map_err(|error| {
                match error.as_db_error() {
                    // Classes 53 and 57: it is full, starting or stopping.
                    Some(refusal) if !refusal.code().code().starts_with('5') => {
                        Error::Invalid(format!("PostgreSQL refused the connection: {}", refusal.message()))
                    }
                    _ => unavailable(root_cause(&error)),
                }
            })?;
        network::detach(async move { _ = connection.await });
        Ok(PostgresConnection { client, tls })
    })
    .await
}
