//! What the targets share. A find is a panic in tarn's code, an internal error, a hang or a runaway allocation.

use std::path::PathBuf;
use std::sync::{LazyLock, Once};

use tarn_engine::{Engine, Format, Options, Parameter, Response, Result, Session, SqlState, Statement};
use tempfile::TempDir;
use tokio::runtime::Runtime;

const SETUP: &str = "
    CREATE TABLE t (i int, n numeric(12, 3), x float8, s text, d date, z timestamptz, v interval, b bytea, a int[], j jsonb, u uuid);
    CREATE TABLE small AS SELECT n, n::text AS s FROM generate_series(1, 3) n";

pub struct Bench {
    folder: TempDir,
    engine: Engine,
    runtime: Runtime,
}

pub static BENCH: LazyLock<Bench> = LazyLock::new(|| {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let mut options = Options::new(folder.path().join("warehouse"));
    (options.memory_limit, options.log_limit) = (Some(512 << 20), 1 << 20);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    let bench = Bench { engine: Engine::open(options).expect("a warehouse"), folder, runtime };
    bench.try_with(async |session| run(session, SETUP, &[]).await);
    bench
});

/// libFuzzer stops at every panic, but one in a dependency is caught, and ends only its statement.
pub fn allow_caught_panics() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let stop = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if panic
                .location()
                .is_some_and(|place| !place.file().contains("/registry/") && !place.file().starts_with("/rustc/"))
            {
                stop(panic);
            }
        }));
    });
}

/// Reads every row, as a client would.
pub async fn run(session: &mut Session, sql: &str, parameters: &[Parameter]) -> Result<()> {
    for statement in Statement::parse(sql)? {
        let Response::Rows(mut rows) = session.execute(&statement, parameters).await? else { continue };
        while let Some(batch) = rows.next().await? {
            (0..batch.num_columns()).try_for_each(|column| rows.encode(&batch, column, Format::Text).map(drop))?;
        }
    }
    Ok(())
}

impl Bench {
    /// On a new session, whose open transaction is then rolled back.
    pub fn try_with(&self, work: impl AsyncFnOnce(&mut Session) -> Result<()>) {
        allow_caught_panics();
        if let Err(error) = self.runtime.block_on(work(&mut self.engine.session())) {
            assert_ne!(error.state, SqlState::INTERNAL, "{error}");
        }
    }

    /// Reads `bytes` as a file, with `read_csv` or one of its kin.
    pub fn read(&self, format: &str, bytes: &[u8]) {
        // Caches tell files apart by their names and times.
        let path: PathBuf =
            self.folder.path().join(format!("{:?}.{format}", std::time::UNIX_EPOCH.elapsed().unwrap_or_default()));
        std::fs::write(&path, bytes).expect("a file");
        self.try_with(async |session| {
            run(session, &format!("SELECT * FROM read_{format}('{}')", path.display()), &[]).await
        });
        std::fs::remove_file(path).expect("the file");
    }
}
