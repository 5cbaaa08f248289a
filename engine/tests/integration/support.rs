use std::path::PathBuf;

use tarn_engine::{Engine, Error, Format, Options, Response, Result, Session, Statement};
use tempfile::TempDir;
use tokio::runtime::Runtime;

/// A session on a warehouse of its own, for tests that need not be async.
pub struct Lake {
    pub session: Session,
    pub folder: TempDir,
    runtime: Runtime,
}

impl Lake {
    pub fn new() -> Self {
        Self::with(|_| {})
    }

    pub fn with(adjust: impl FnOnce(&mut Options)) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut options = Options::new(folder.path().join("warehouse"));
        adjust(&mut options);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self { session: Engine::open(options).unwrap().session(), folder, runtime }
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
