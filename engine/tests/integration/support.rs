use std::path::{Path, PathBuf};
use std::sync::Arc;

use tarn_engine::{Engine, Error, Format, Options, Response, Result, Session, Statement};
use tempfile::TempDir;
use tokio::runtime::Runtime;

/// A session on a warehouse of its own, for tests that need not be async.
pub struct Lake {
    pub session: Session,
    pub engine: Engine,
    pub folder: Arc<TempDir>,
    pub runtime: Runtime,
}

impl Lake {
    pub fn new() -> Self {
        Self::with(|_| {})
    }

    pub fn with(adjust: impl FnOnce(&mut Options)) -> Self {
        Self::open(Arc::new(tempfile::tempdir().unwrap()), adjust)
    }

    pub fn open(folder: Arc<TempDir>, adjust: impl FnOnce(&mut Options)) -> Self {
        let warehouse = folder.path().join("warehouse");
        let mut options = if warehouse.join("catalog.db").exists() {
            Options::new(warehouse)
        } else {
            Options::for_tests(&warehouse)
        };
        adjust(&mut options);
        Self::on(Engine::open(options).unwrap(), folder)
    }

    fn on(engine: Engine, folder: Arc<TempDir>) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self { session: engine.session(), engine, folder, runtime }
    }

    /// Another session of the same engine.
    pub fn connect(&self) -> Self {
        Self::on(self.engine.clone(), self.folder.clone())
    }

    /// A session that shares only the files, as one in another process does.
    pub fn reopen(&self) -> Self {
        Self::open(self.folder.clone(), |_| {})
    }

    pub fn has_outside_catalog(&self) -> bool {
        !self.folder.path().join("warehouse/catalog.db").exists()
    }

    /// A backup has a catalog of its own.
    pub fn back_up(&self) -> Self {
        let folder = Arc::new(tempfile::tempdir().unwrap());
        self.runtime.block_on(self.engine.back_up(&folder.path().join("warehouse"))).unwrap();
        Self::open(folder, |_| {})
    }

    /// Opens a copy of the warehouse's files, or a backup if those lack the catalog.
    pub fn copy(&self, adjust: impl FnOnce(&mut Options)) -> Self {
        if self.has_outside_catalog() {
            return Self::open(self.back_up().folder, adjust);
        }
        let folder = tempfile::tempdir().unwrap();
        copy_folder(self.folder.path(), folder.path());
        Self::open(Arc::new(folder), adjust)
    }

    /// What `tarn check` would report.
    pub fn problems(&self) -> Vec<String> {
        self.runtime.block_on(self.engine.check()).unwrap().problems
    }

    #[track_caller]
    pub fn value(&mut self, sql: &str) -> String {
        self.run(sql).join(", ")
    }

    /// The last statement's rows, with blanks between values. `{}` in `sql` stands for the folder.
    pub fn try_run(&mut self, sql: &str) -> Result<Vec<String>> {
        let sql = sql.replace("{}", self.folder.path().to_str().unwrap());
        self.runtime.block_on(async {
            let mut lines = Vec::new();
            for statement in Statement::parse(&sql)? {
                lines.clear();
                let Response::Rows(mut rows) = self.session.execute(&statement, &[]).await? else { continue };
                while let Some(batch) = rows.next().await? {
                    let columns = (0..batch.num_columns())
                        .map(|column| rows.encode(&batch, column, Format::Text))
                        .collect::<Result<Vec<_>>>()?;
                    let line = |row| {
                        columns
                            .iter()
                            .map(|column| String::from_utf8_lossy(column.value(row).unwrap_or(b"NULL")))
                            .collect::<Vec<_>>()
                            .join(" ")
                    };
                    lines.extend((0..batch.num_rows()).map(line));
                }
            }
            Ok(lines)
        })
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) -> Vec<String> {
        self.try_run(sql).unwrap_or_else(|error| panic!("{error}, in: {sql:.2000}"))
    }

    /// Checks that `sql` fails with the SQLSTATE, and with a message that holds `cause`.
    #[track_caller]
    pub fn fails(&mut self, sql: &str, code: &str, cause: &str) -> Error {
        let error = self.try_run(sql).expect_err("the statement should fail");
        assert!(error.state.code() == code && error.message.contains(cause), "{error:?}");
        error
    }

    /// What `EXPLAIN ANALYZE` says of a scan's level, such as `files`.
    pub fn level(&mut self, level: &str, query: &str) -> String {
        let plan = self.run(&format!("EXPLAIN ANALYZE {query}"));
        plan.iter()
            .find_map(|line| line.trim().strip_prefix(level)?.strip_prefix(": "))
            .unwrap_or_else(|| panic!("{plan:#?}"))
            .to_owned()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.folder.path().join(name), contents).unwrap();
    }

    pub fn data_files(&self) -> Vec<PathBuf> {
        glob::glob(&format!("{}/warehouse/**/*.parquet", self.folder.path().display()))
            .unwrap()
            .map(std::result::Result::unwrap)
            .collect()
    }
}

pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = glob::glob(&format!("{}/**/*", folder.display())).unwrap().map(std::result::Result::unwrap);
    paths.filter(|path| path.is_file()).collect()
}

pub fn copy_folder(from: &Path, to: &Path) {
    for file in files_under(from) {
        let target = to.join(file.strip_prefix(from).unwrap());
        std::fs::create_dir_all(target.parent().unwrap()).unwrap();
        std::fs::copy(file, target).unwrap();
    }
}

/// `TARN_SEED`, if it is set.
pub fn seed() -> Option<u64> {
    std::env::var("TARN_SEED").ok().map(|seed| seed.parse().unwrap())
}
