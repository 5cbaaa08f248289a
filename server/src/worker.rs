//! `tarn worker`

use std::path::PathBuf;

use clap::Args;
use tarn_engine::{Result, SqlState, Worker};
use tokio::net::TcpListener;

use crate::config::Config;
use crate::shell;
use crate::signals::Signals;

#[derive(Args)]
pub(crate) struct Arguments {
    /// The address to listen on; port 0 picks a free one. It takes TARN_CLUSTER_SECRET
    #[arg(long, env = "TARN_LISTEN", value_name = "ADDR")]
    listen: String,
    #[command(flatten)]
    tls: TlsFiles,
}

#[derive(Args)]
pub(crate) struct TlsFiles {
    /// A PEM file of certificates, this machine's first. With it, other machines must use TLS
    #[arg(long, env = "TARN_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// A PEM file with that certificate's private key
    #[arg(long, env = "TARN_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
}

impl TlsFiles {
    /// The certificates' and the key's.
    pub(crate) fn paths(&self, config: &Config) -> Result<Option<[PathBuf; 2]>> {
        match (self.tls_cert.clone().or(config.tls_cert.clone()), self.tls_key.clone().or(config.tls_key.clone())) {
            (Some(certificates), Some(key)) => Ok(Some([certificates, key])),
            (None, None) => Ok(None),
            _ => Err(SqlState::INVALID_PARAMETER.error("TLS needs both --tls-cert and --tls-key")),
        }
    }
}

pub(crate) async fn run(config: &Config, arguments: Arguments, signals: &mut Signals) -> Result<()> {
    let identity = match arguments.tls.paths(config)? {
        Some([certificates, key]) => Some([crate::config::read_pem(&certificates)?, crate::config::read_pem(&key)?]),
        None => None,
    };
    let scheme = if identity.is_some() { "https" } else { "http" };
    let worker = Worker::open(config.options()?, config.has_warehouse(), identity)?;
    let failed = |error| SqlState::IO_ERROR.error(format!("could not listen on {}: {error}", arguments.listen));
    let listener = TcpListener::bind(&arguments.listen).await.map_err(failed)?;
    let address = listener.local_addr().map_err(failed)?;
    if scheme == "http" && !address.ip().is_loopback() {
        tracing::warn!("without --tls-cert, rows and the cluster secret cross the network in the clear");
    }
    eprintln!("Listening on {address}. Stop with Ctrl-C, or name this worker in --workers as:");
    let _ = shell::print(format!("{scheme}://{address}\n").as_bytes());
    tokio::select! {
        failed = worker.serve(listener) => failed,
        // At once: a task that was wound down could pass for one that had sent all its rows.
        _ = signals.next() => std::process::exit(0),
    }
}
