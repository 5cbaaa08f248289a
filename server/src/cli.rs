//! The command line.

use std::io::IsTerminal;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, CommandFactory, Parser, Subcommand};
use futures::future::OptionFuture;
use tarn_engine::{Engine, Result, STACK_BYTES, SqlState};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

use crate::config::{Config, DEFAULT_LISTEN, not_supported, parse_size};
use crate::http::HttpServer;
use crate::signals::Signals;
use crate::wire::Tls;
use crate::{Server, demo, drift, shell, worker};

/// A lakehouse engine: Apache Iceberg tables, reached as if they were PostgreSQL.
#[derive(Parser)]
#[command(name = "tarn", version, after_help = "Start with `tarn demo`. Set TARN_LOG=debug for more logging.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    config: Config,
}

#[derive(Subcommand)]
enum Command {
    /// Load TPC-H, show a few timed queries, then serve it
    Demo {
        /// The TPC-H scale factor: 1 is six million line items, in about 300 MB
        #[arg(long, env = "TARN_SCALE", default_value_t = 1.0)]
        scale: f64,
        /// Stop after the queries, without serving
        #[arg(long, env = "TARN_NO_SERVE")]
        no_serve: bool,
        #[command(flatten)]
        serve: Serve,
    },
    /// Serve the warehouse to psql and other PostgreSQL clients
    Serve(Serve),
    /// Run parts of queries for servers that name it in --workers
    Worker(worker::Arguments),
    /// Run SQL without a server; a shell when given neither -c nor -f
    Sql(shell::Arguments),
    /// Read every file that a kept snapshot needs, and name those that are missing or damaged
    Check,
    /// Copy one instant of the warehouse, which may be in use, with its history
    Backup {
        /// A new or empty folder, here or in a bucket (s3://...). The copy is a warehouse like any other
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Run the most frequent logged queries again, and report the answers that have changed
    Replay {
        /// How many queries to run
        #[arg(long, env = "TARN_TOP", default_value_t = 100, value_name = "N")]
        top: usize,
    },
    /// Compare the tables, rules and roles of two environments
    #[command(subcommand)]
    Contracts(Contracts),
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
enum Contracts {
    /// Print them as JSON
    Export,
    /// Print how they differ from an export, and fail if they do
    Diff {
        #[arg(value_name = "FILE")]
        file: PathBuf,
    },
}

#[derive(Args)]
struct Serve {
    /// The address to listen on, which must be loopback until TARN_PASSWORD is set; port 0 picks a free one [default: 127.0.0.1:5439]
    #[arg(long, env = "TARN_LISTEN", value_name = "ADDR")]
    listen: Option<String>,
    /// The most that a round of background compaction rewrites of small files, and again of large; 0 turns it off [default: 512MB]
    #[arg(long, env = "TARN_OPTIMIZE_LIMIT", value_name = "SIZE")]
    optimize_limit: Option<String>,
    /// The pause between rounds of background compaction and VACUUM [default: 10]
    #[arg(long, env = "TARN_OPTIMIZE_INTERVAL", value_name = "SECONDS")]
    optimize_interval: Option<f64>,
    /// The pause between looks for materialized views that are behind; 0 turns that off [default: 1]
    #[arg(long, env = "TARN_REFRESH_INTERVAL", value_name = "SECONDS")]
    refresh_interval: Option<f64>,
    #[command(flatten)]
    tls: worker::TlsFiles,
    /// An address to serve HTTP on too. It takes TARN_PASSWORD
    #[arg(long, env = "TARN_HTTP", value_name = "ADDR")]
    http: Option<String>,
    /// How long a result is kept for HTTP clients to page through [default: 900]
    #[arg(long, env = "TARN_RESULT_LIFETIME", value_name = "SECONDS")]
    result_lifetime: Option<f64>,
    /// The `tarn worker` processes that large queries run on. It takes TARN_CLUSTER_SECRET
    #[arg(long, env = "TARN_WORKERS", value_name = "URL,URL")]
    workers: Option<String>,
    /// The most PostgreSQL clients at once [default: 1000]
    #[arg(long, env = "TARN_MAX_CONNECTIONS", value_name = "N")]
    max_connections: Option<NonZeroUsize>,
}

/// Servers that are ready to run.
struct Bound {
    server: Server,
    http: Option<HttpServer>,
    /// The interval and the limit of background compaction.
    background: (Duration, u64),
    refresh: Duration,
}

impl Serve {
    fn background(&self, config: &Config) -> Result<(Duration, u64)> {
        let invalid = |message: &str| SqlState::INVALID_PARAMETER.error(message);
        let seconds = self.optimize_interval.or(config.optimize_interval).unwrap_or(10.0);
        let interval = Duration::try_from_secs_f64(seconds).ok().filter(|interval| !interval.is_zero());
        let interval = interval.ok_or_else(|| invalid("--optimize-interval must be a positive number of seconds"))?;
        match self.optimize_limit.as_deref().or(config.optimize_limit.as_deref()).unwrap_or("512MB") {
            "0" => Ok((interval, 0)),
            size => match parse_size(size) {
                Some(bytes) => Ok((interval, bytes as u64)),
                None => Err(invalid("--optimize-limit must be 0, or a size such as 512MB")),
            },
        }
    }

    /// It binds first, so that a server which cannot start leaves the password and the log of a running one alone.
    async fn start(&self, config: &Config) -> Result<(Bound, Engine)> {
        let bound = self.bind(config).await?;
        let engine = config.open_coordinator(self.workers.as_deref().or(config.workers.as_deref()))?;
        if !engine.has_password()? {
            if bound.http.is_some() {
                return Err(not_supported("--http without a password").with_hint("Set TARN_PASSWORD."));
            }
            bound.server.check_needs_no_password()?;
        }
        Ok((bound, engine))
    }

    async fn bind(&self, config: &Config) -> Result<Bound> {
        let background = self.background(config)?;
        let refresh = Duration::try_from_secs_f64(self.refresh_interval.or(config.refresh_interval).unwrap_or(1.0));
        let refresh = refresh
            .map_err(|_| SqlState::INVALID_PARAMETER.error("--refresh-interval must be 0, or a number of seconds"))?;
        let tls = self.tls.paths(config)?.map(|[certificates, key]| Tls::load(&certificates, &key)).transpose()?;
        let address = self.listen.as_deref().or(config.listen.as_deref()).unwrap_or(DEFAULT_LISTEN);
        let http = match self.http.as_ref().or(config.http.as_ref()) {
            Some(address) => Some(
                HttpServer::bind(address, tls.as_ref().map(|tls| tls.acceptor.clone()), self.result_lifetime(config)?)
                    .await?,
            ),
            None => None,
        };
        let mut server = Server::bind_with(address, tls).await?;
        server.most_connections =
            self.max_connections.or(config.max_connections).map_or(server.most_connections, usize::from);
        Ok(Bound { server, http, background, refresh })
    }

    fn result_lifetime(&self, config: &Config) -> Result<Duration> {
        let lifetime = Duration::try_from_secs_f64(self.result_lifetime.or(config.result_lifetime).unwrap_or(900.0));
        let lifetime = lifetime.ok().filter(|own| !own.is_zero() && own.as_secs() <= u32::MAX.into());
        lifetime
            .ok_or_else(|| SqlState::INVALID_PARAMETER.error("--result-lifetime must be a positive number of seconds"))
    }
}

async fn serve(Bound { server, http, background, refresh }: Bound, engine: Engine, signals: &mut Signals) {
    let address = server.address();
    eprintln!("Listening on {address}. Stop with Ctrl-C, or connect with:");
    // Serving goes on even if nobody reads the output.
    http.iter().for_each(|http| _ = shell::print(format!("{}\n", http.url()).as_bytes()));
    let _ = shell::print(format!("psql -h {} -p {} -U tarn -d tarn\n", address.ip(), address.port()).as_bytes());
    let (interval, most_bytes) = background;
    let stopping = CancellationToken::new();
    let stop = async {
        let _stops = stopping.drop_guard_ref();
        tokio::select! {
            _ = signals.next() => {}
            () = engine.optimize_in_background(interval, most_bytes), if most_bytes > 0 => {}
            () = engine.vacuum_in_background(interval) => {}
            () = engine.subscribe_in_background() => {}
            () = engine.refresh_in_background(refresh), if !refresh.is_zero() => {}
        }
    };
    let http = OptionFuture::from(http.map(|http| http.run(engine.clone(), stopping.cancelled())));
    tokio::join!(server.run(engine.clone(), stop), http);
    eprintln!("Stopped.");
}

async fn check(engine: Engine) -> Result<()> {
    let report = engine.check().await?;
    report.problems.iter().try_for_each(|problem| shell::print(format!("{problem}\n").as_bytes()))?;
    if report.without_checksums > 0 {
        let count = report.without_checksums;
        eprintln!("Files from an earlier version or another engine, in which damage can go unseen: {count}");
    }
    match report.problems.len() {
        0 => shell::print(format!("All {} files are there.\n", report.files).as_bytes()),
        count => Err(SqlState::DAMAGED_DATA.error(format!("files that are missing or damaged: {count}"))),
    }
}

async fn back_up(engine: Engine, folder: PathBuf) -> Result<()> {
    let report = engine.back_up(&folder).await?;
    let place = folder.to_string_lossy();
    if place.contains("://") && !place.starts_with("file:") {
        eprintln!("Open it with --warehouse {place} --catalog sqlite:FILE, where FILE is new.");
    }
    shell::print(format!("Copied {} files to {place}.\n", report.files).as_bytes())
}

async fn until_signal(signals: &mut Signals, work: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::select! {
        result = work => result,
        _ = signals.next() => Err(SqlState::CANCELLED.error("stopped by a signal, before the end")),
    }
}

async fn run(cli: Cli) -> Result<()> {
    let (config, mut signals) = (cli.config.with_file()?, Signals::listen()?);
    match cli.command {
        Command::Sql(arguments) => shell::run(config.open_engine()?, arguments, &mut signals).await?,
        Command::Check => until_signal(&mut signals, check(config.open_existing()?)).await?,
        Command::Backup { folder } => until_signal(&mut signals, back_up(config.open_existing()?, folder)).await?,
        Command::Replay { top } => until_signal(&mut signals, drift::replay(config.open_existing()?, top)).await?,
        Command::Contracts(Contracts::Export) => {
            until_signal(&mut signals, drift::export(config.open_existing()?)).await?
        }
        Command::Contracts(Contracts::Diff { file }) => {
            until_signal(&mut signals, drift::diff(config.open_existing()?, &file)).await?
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "tarn", &mut script);
            shell::print(&script)?
        }
        Command::Worker(arguments) => worker::run(&config, arguments, &mut signals).await?,
        Command::Serve(arguments) => {
            let (bound, engine) = arguments.start(&config).await?;
            serve(bound, engine, &mut signals).await;
        }
        Command::Demo { scale, no_serve, serve: arguments } => {
            // A port in use is better found before the load than after it.
            let (server, engine) = match no_serve {
                true => (None, config.open_engine()?),
                false => arguments.start(&config).await.map(|(bound, engine)| (Some(bound), engine))?,
            };
            let mut session = engine.session();
            match (signals.cancelling(session.canceller(), demo::run(&mut session, scale)).await, server) {
                ((_, Some(_)), _) => eprintln!("Stopped. The tables that finished loading are kept."),
                ((result, None), Some(server)) => serve(result.map(|()| server)?, engine, &mut signals).await,
                ((result, None), None) => result?,
            }
        }
    }
    Ok(())
}

/// Connections and spill files can need more than the usual 1,024.
#[allow(unsafe_code, reason = "a bridge to system calls that the standard library lacks")]
fn allow_all_open_files() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls get a valid `rlimit`. If either fails, the limit stays as it is.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            limit.rlim_cur = limit.rlim_cur.max(limit.rlim_max.min(1 << 20));
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
        }
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    allow_all_open_files();
    let filter = EnvFilter::try_from_env("TARN_LOG").unwrap_or_else(|_| EnvFilter::new("error,tarn=warn"));
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .init();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_name("tarn-io")
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build();
    let result =
        runtime.map_err(|error| SqlState::IO_ERROR.error(format!("could not start: {error}"))).and_then(|runtime| {
            // A task, because the main thread's stack is not ours to size.
            let result = runtime.block_on(runtime.spawn(run(cli)));
            // The process ends now. A shutdown would wait for stdin, or detach threads as they end, which can crash glibc.
            std::mem::forget(runtime);
            result?
        });
    result.inspect_err(shell::report).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
