//! Connections to workers, and what a caller must show them.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use async_trait::async_trait;
use base64::Engine as _;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{ChannelResolver, WorkerChannel};
use http::{HeaderMap, HeaderValue};
use parking_lot::Mutex;
use subtle::ConstantTimeEq;
use tarn_common::error::fail;
use tarn_common::{ClusterAccess, Result, SqlState};
use tokio::runtime::Handle;
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::transport::{Certificate, Channel, ClientTlsConfig};
use tonic::{Request, Status};
use url::Url;

const SECRET_HEADER: &str = "tarn-cluster-secret";
const VERSION_HEADER: &str = "tarn-version";
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A peer that hangs is given up after both of these.
pub(super) const PING_INTERVAL: Duration = Duration::from_secs(2);
pub(super) const PING_TIMEOUT: Duration = Duration::from_secs(8);
/// The connection's window is the largest, so that streams whose clients stall never hold up the others.
const STREAM_WINDOW_BYTES: u32 = 4 << 20;
const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;

#[derive(Clone)]
pub(super) struct Channels(Arc<Shared>);

struct Shared {
    credentials: HeaderMap,
    authority: Option<Certificate>,
    open: Mutex<HashMap<Url, Channel>>,
    /// Where the connections are served.
    handle: Handle,
}

#[derive(Clone)]
struct AuthenticatedChannel(Channel, HeaderMap);

impl Service<http::Request<Body>> for AuthenticatedChannel {
    type Response = http::Response<Body>;
    type Error = tonic::transport::Error;
    type Future = <Channel as Service<http::Request<Body>>>::Future;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        request.headers_mut().extend(self.1.clone());
        self.0.call(request)
    }
}

impl Channels {
    pub(super) fn new(access: &ClusterAccess, handle: Handle) -> Result<Self> {
        if access.secret.is_empty() {
            return Err(SqlState::INVALID_PARAMETER
                .error("a cluster needs a secret")
                .with_hint("Set TARN_CLUSTER_SECRET to the same long, random text for the server and its workers."));
        }
        // A digest, because a header cannot hold every text.
        let digest = base64::prelude::BASE64_STANDARD
            .encode(ring::digest::digest(&ring::digest::SHA256, access.secret.as_bytes()));
        let mut credentials = HeaderMap::new();
        for (name, text) in [(SECRET_HEADER, &digest), (VERSION_HEADER, &access.version)] {
            let Ok(value) = HeaderValue::from_str(text) else { fail!(INVALID_PARAMETER, "{name} is not valid") };
            credentials.insert(name, value);
        }
        let authority = access.authority.as_ref().map(Certificate::from_pem);
        Ok(Self(Arc::new(Shared { credentials, authority, open: Mutex::default(), handle })))
    }

    /// For a worker, of each call.
    pub(super) fn admit(&self, request: Request<()>) -> Result<Request<()>, Status> {
        let given = |name| request.metadata().get(name).map_or(&[][..], |value| value.as_encoded_bytes());
        let own = |name| self.0.credentials[name].as_bytes();
        if !bool::from(given(SECRET_HEADER).ct_eq(own(SECRET_HEADER))) {
            return Err(Status::unauthenticated("the cluster secret is wrong"));
        }
        if given(VERSION_HEADER) != own(VERSION_HEADER) {
            let [given, own] = [given(VERSION_HEADER), own(VERSION_HEADER)].map(String::from_utf8_lossy);
            return Err(Status::failed_precondition(format!("the worker has version {own}, and its caller {given}")));
        }
        Ok(request)
    }

    /// It connects when it is first used, and again after a failure.
    fn open(&self, url: &Url) -> Result<Channel> {
        let invalid = |error: &dyn std::error::Error| {
            SqlState::INVALID_PARAMETER
                .error(format!("could not use the worker {url}: {}", tarn_storage::root_cause(error)))
        };
        let mut endpoint = Channel::from_shared(url.to_string())
            .map_err(|error| invalid(&error))?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES);
        if url.scheme() == "https" {
            let Some(authority) = self.0.authority.clone() else {
                fail!(INVALID_PARAMETER, "the worker {url} uses TLS, which needs --cluster-ca")
            };
            endpoint = endpoint
                .tls_config(ClientTlsConfig::new().ca_certificate(authority))
                .map_err(|error| invalid(&error))?;
        }
        let _inside = self.0.handle.enter();
        Ok(endpoint.connect_lazy())
    }

    pub(super) fn client(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        let mut open = self.0.open.lock();
        let channel = open.get(url).cloned().map_or_else(|| self.open(url), Ok)?;
        open.insert(url.clone(), channel.clone());
        Ok(create_worker_client(BoxCloneSyncChannel::new(AuthenticatedChannel(channel, self.0.credentials.clone()))))
    }
}

#[async_trait]
impl ChannelResolver for Channels {
    async fn get_worker_client_for_url(&self, url: &Url) -> datafusion::error::Result<Box<dyn WorkerChannel>> {
        Ok(self.client(url)?)
    }
}
