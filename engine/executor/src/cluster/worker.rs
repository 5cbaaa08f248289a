//! A worker: it runs the tasks that coordinators send, and has no catalog, sessions or rules of its own.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use arrow::datatypes::SchemaRef;
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder};
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion_distributed::{DistributedExt, WorkerQueryContext};
use futures::{FutureExt, StreamExt, TryStreamExt};
use tarn_common::interrupt::Interrupt;
use tarn_common::memory::Account;
use tarn_common::{Error, Options, Result, SqlState};
use tarn_plan::{Planner, SingleUse};
use tarn_sources::scan::Meter;
use tarn_storage::{Reader, Setup, Warehouse};
use tokio::net::TcpListener;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, Server, ServerTlsConfig};

use super::channels::{Channels, PING_INTERVAL, PING_TIMEOUT};
use super::failure::Failure;
use super::stage::{Report, StageCodec, relabelled};
use super::task_spec::{Builder, TaskSpec};
use crate::planner::{PlanLimits, StatementPlanner};
use crate::resources::{Resources, store_options};

const BATCHES_AHEAD: usize = 2;
/// A task holds two streams of its coordinator's one connection, so a low limit would have them wait for each other.
const MOST_STREAMS: u32 = 1 << 20;

/// Public only for the `tarn` command.
#[doc(hidden)]
pub struct Worker {
    host: Arc<Host>,
    channels: Channels,
    server: Server,
}

pub(super) struct Host {
    resources: Resources,
    reader: Reader,
}

pub(super) struct Task {
    interrupt: Interrupt,
    meter: Arc<Meter>,
    rows: AtomicUsize,
    has_lost_a_worker: AtomicBool,
}

/// Stops the work that an aborted future would leave running.
struct StopOnDrop(Arc<Task>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl Task {
    pub(super) fn stop(&self) -> Report {
        self.interrupt.raise("the end of its query");
        Report { rows: self.rows.load(Relaxed), scanned: self.meter.by_table() }
    }
}

impl Host {
    pub(super) fn start(
        self: Arc<Self>,
        task_spec: TaskSpec,
        exchanges: Vec<SendableRecordBatchStream>,
        schema: SchemaRef,
    ) -> Result<(Arc<Task>, SendableRecordBatchStream)> {
        let terms = task_spec.terms;
        let meter = Arc::new(Meter::new(task_spec.terms.scan_bytes));
        let task =
            Arc::new(Task { interrupt: Interrupt::default(), meter, rows: 0.into(), has_lost_a_worker: false.into() });
        let exchanges = exchanges.into_iter().map(|rows| {
            let (schema, task) = (rows.schema(), task.clone());
            let received = rows.map_err(Failure::received).map_err(move |failure| {
                task.has_lost_a_worker.fetch_or(failure.is_lost_worker, Relaxed);
                failure.error
            });
            SingleUse::table(schema, received.boxed())
        });
        let exchanges = exchanges.collect::<Result<Vec<_>>>()?;
        let mut output = RecordBatchReceiverStream::builder(schema.clone(), BATCHES_AHEAD);
        let sender = output.tx();
        let own = StopOnDrop(task.clone());
        let threads = self.resources.threads_for(terms.is_low_priority);
        let account = Account::open(task.interrupt.clone());
        let work = async move {
            let (task, Self { resources, reader }) = (&own.0, &*self);
            let limits = PlanLimits { meter: task.meter.clone(), is_going_to_run: true, memory: terms.memory };
            let planner = StatementPlanner::new(
                resources.planner_state.clone(),
                terms.switches.tuned,
                task.interrupt.clone(),
                limits,
            );
            let run = async {
                let options = resources.scan_options(terms.switches, task.meter.clone());
                let is_ordered = task_spec.is_ordered;
                let plan = Builder { planner: &planner, reader, options, exchanges: exchanges.into_iter() }
                    .build(task_spec)
                    .await?;
                let mut batches =
                    tarn_plan::run(planner.plan_as_it_is(plan, is_ordered).await?, planner.task_context());
                while let Some(batch) = batches.try_next().await? {
                    task.rows.fetch_add(batch.num_rows(), Relaxed);
                    if batch.num_rows() > 0 && sender.send(Ok(relabelled(&batch, &schema)?)).await.is_err() {
                        break;
                    }
                }
                Ok(())
            };
            // The library would take a panic for the end of the rows.
            let ending = AssertUnwindSafe(task.interrupt.guard(run)).catch_unwind().await;
            let ending = ending.unwrap_or_else(|panic| Err(Error::from_panic(panic)));
            ending.map_err(|error| Failure { error, is_lost_worker: task.has_lost_a_worker.load(Relaxed) }.to_send())
        };
        output.spawn_on(account.charge(Box::pin(work)), &threads);
        Ok((task, output.build()))
    }
}

impl Worker {
    /// Unless it `has_warehouse`, it reads files where the coordinator has them. `identity` is a certificate chain and
    /// its key, as PEM.
    pub fn open(options: Options, has_warehouse: bool, identity: Option<[Vec<u8>; 2]>) -> Result<Self> {
        let stores = store_options(&options);
        let resources = Resources::new(&options, stores.memory.clone(), None)?;
        let channels = Channels::new(&options.cluster, resources.handle.clone())?;
        let reader = match options.catalog {
            None => Reader::new(has_warehouse.then_some(&options.warehouse), &stores)?,
            catalog => {
                let setup = Setup { catalog, state_folder: options.state_folder, stores, faults: options.faults };
                Reader::of_warehouse(Warehouse::open_with(&options.warehouse, setup)?)
            }
        };
        let mut server = Server::builder()
            .max_concurrent_streams(MOST_STREAMS)
            .http2_max_pending_accept_reset_streams(Some(MOST_STREAMS as usize))
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .http2_keepalive_timeout(Some(PING_TIMEOUT));
        if let Some([certificates, key]) = identity {
            server = server
                .tls_config(ServerTlsConfig::new().identity(Identity::from_pem(certificates, key)))
                .map_err(|error| {
                    SqlState::INVALID_PARAMETER
                        .error(format!("could not use the certificate for TLS: {}", tarn_storage::root_cause(&error)))
                })?;
        }
        Ok(Self { host: Arc::new(Host { resources, reader }), channels, server })
    }

    /// Ends only if the listener fails.
    pub async fn serve(self, listener: TcpListener) -> Result<()> {
        let Self { host, channels, mut server } = self;
        let runtime = host.resources.planner_state.runtime();
        let door = channels.clone();
        let session = move |mut context: WorkerQueryContext| {
            let config = context.builder.config().take().unwrap_or_default().with_extension(host.clone());
            let config =
                config.with_distributed_user_codec(StageCodec).with_distributed_channel_resolver(channels.clone());
            // Without DataFusion's functions, which a stage does not look for here.
            let state = SessionStateBuilder::new().with_config(config).with_runtime_env(runtime.clone()).build();
            std::future::ready(Ok(state))
        };
        let service = datafusion_distributed::Worker::from_session_builder(session).into_worker_server();
        let routes = server.add_service(InterceptedService::new(service, move |request| door.admit(request)));
        let served = routes.serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true))).await;
        served.map_err(|error| {
            SqlState::IO_ERROR.error(format!("the worker stopped: {}", tarn_storage::root_cause(&error)))
        })
    }
}
