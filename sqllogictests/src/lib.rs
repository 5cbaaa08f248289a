//! Runs `.slt` files against a tarn server, over a real socket.
//!
//! Values are compared as PostgreSQL's text with white space folded, NULL as `NULL` and the empty
//! string as `(empty)`. `statement error (22003)` names a SQLSTATE. Each file gets a new warehouse.

mod corpus;

use std::error::Error;
use std::path::Path;

use async_trait::async_trait;
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};
use tarn::Server;
use tarn_engine::{Engine, Options};
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage};

pub use corpus::Tally;

/// A file with this line starts with the TPC-H tables at [`TPCH_SCALE`].
const NEEDS_TPCH: &str = "# load: tpch";
const NOT_ON_REST: &str = "# from here: commits that a REST catalog refuses";
const TPCH_SCALE: f64 = 0.01;

struct Connection(Client);

#[derive(Debug)]
struct Failure(tokio_postgres::Error);

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.0.as_db_error() {
            Some(error) => write!(f, "{} ({})", error.message(), error.code().code()),
            None => self.0.fmt(f),
        }
    }
}

impl Error for Failure {}

#[async_trait]
impl AsyncDB for Connection {
    type Error = Failure;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Failure> {
        let (mut types, mut rows, mut count) = (None, Vec::new(), 0);
        for message in self.0.simple_query(sql).await.map_err(Failure)? {
            match message {
                SimpleQueryMessage::RowDescription(columns) => {
                    types = Some(vec![DefaultColumnType::Any; columns.len()])
                }
                SimpleQueryMessage::CommandComplete(affected) => count = affected,
                SimpleQueryMessage::Row(row) => {
                    let text = |value: Option<&str>| {
                        value.map_or("NULL", |text| if text.is_empty() { "(empty)" } else { text }).to_owned()
                    };
                    rows.push((0..row.len()).map(|column| text(row.get(column))).collect());
                }
                _ => {}
            }
        }
        Ok(types.map_or(DBOutput::StatementComplete(count), |types| DBOutput::Rows { types, rows }))
    }

    async fn shutdown(&mut self) {}

    fn engine_name(&self) -> &str {
        "tarn"
    }

    fn error_sql_state(error: &Failure) -> Option<String> {
        error.0.code().map(|state| state.code().to_owned())
    }
}

/// Those in `TARN_TEST_WORKERS`, which then run every query that they can.
fn workers() -> Vec<String> {
    std::env::var("TARN_TEST_WORKERS").iter().flat_map(|list| list.split(',')).map(String::from).collect()
}

/// Gives `work` a new server, and the way to connect to it.
async fn with_server<T>(has_tpch: bool, work: impl AsyncFnOnce(Config) -> T) -> Result<T, Box<dyn Error>> {
    let warehouse = tempfile::tempdir()?;
    let mut options = Options::for_tests(warehouse.path());
    options.workers = workers();
    options.cluster.secret = std::env::var("TARN_CLUSTER_SECRET").unwrap_or_default();
    let engine = Engine::open(options)?;
    if has_tpch {
        tarn::load_tpch(&mut engine.session(), TPCH_SCALE).await?;
    }
    let (server, mut config, mut result) = (Server::bind("127.0.0.1:0").await?, Config::new(), None);
    config.host("127.0.0.1").port(server.address().port()).user("tarn");
    if !workers().is_empty() {
        config.options("-c tarn.distribute=always");
    }
    server.run(engine, async { result = Some(work(config).await) }).await;
    Ok(result.ok_or("the server stopped early")?)
}

async fn connect(config: &Config) -> Result<Client, Failure> {
    let (client, connection) = config.connect(NoTls).await.map_err(Failure)?;
    tokio::spawn(connection);
    Ok(client)
}

/// Runs one file. Every connection starts with `switched_off`, if given, set to `off`.
pub async fn run_file(path: &Path, switched_off: Option<&str>) -> Result<(), Box<dyn Error>> {
    let mut script = std::fs::read_to_string(path)?;
    let has_tpch = script.lines().any(|line| line == NEEDS_TPCH);
    let is_on_rest = Options::for_tests(path).catalog.is_some_and(|url| url.starts_with("http"));
    if let Some(end) = script.find(NOT_ON_REST).filter(|_| is_on_rest) {
        println!("skipped the end of {}, which a REST catalog refuses", path.display());
        script.truncate(end);
    }
    let result = with_server(has_tpch, async |mut config: Config| {
        let usual = config.get_options().unwrap_or_default().to_owned();
        switched_off.iter().for_each(|setting| _ = config.options(format!("{usual} -c {setting}=off")));
        Runner::new(|| async { connect(&config).await.map(Connection) })
            .run_script_with_name_async(&script, path.to_string_lossy())
            .await
    });
    Ok(result.await?.map_err(|error| error.display(false).to_string())?)
}

pub async fn run_corpus_file(path: &Path) -> Result<Tally, Box<dyn Error>> {
    let script = std::fs::read_to_string(path)?;
    with_server(false, async |config: Config| Ok(corpus::run(&connect(&config).await?, &script).await)).await?
}
