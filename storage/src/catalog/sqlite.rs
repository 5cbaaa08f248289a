//! The embedded catalog: Iceberg's JDBC V1 tables in SQLite, with our own `tarn_*` tables beside them.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Params, TransactionBehavior, params};

use super::{CatalogState, Change, Name, Outcome, Relation};
use crate::{Error, Result};

const FORMAT_VERSION: i64 = 1;
const LOCK_WAIT: Duration = Duration::from_secs(30);

const CREATE_TABLES: &str = "
    CREATE TABLE IF NOT EXISTS iceberg_tables (
        catalog_name VARCHAR(255) NOT NULL, table_namespace VARCHAR(255) NOT NULL,
        table_name VARCHAR(255) NOT NULL, metadata_location VARCHAR(1000),
        previous_metadata_location VARCHAR(1000), iceberg_type VARCHAR(5),
        PRIMARY KEY (catalog_name, table_namespace, table_name));
    CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (
        catalog_name VARCHAR(255) NOT NULL, namespace VARCHAR(255) NOT NULL,
        property_key VARCHAR(255) NOT NULL, property_value VARCHAR(1000),
        PRIMARY KEY (catalog_name, namespace, property_key));
    CREATE TABLE tarn_version (version INTEGER NOT NULL);
    CREATE TABLE tarn_roots (path TEXT PRIMARY KEY);
    CREATE TABLE tarn_views (
        namespace TEXT NOT NULL, name TEXT NOT NULL, definition TEXT NOT NULL,
        PRIMARY KEY (namespace, name));
    CREATE TABLE tarn_dropped_tables (
        namespace TEXT NOT NULL, name TEXT NOT NULL, metadata_location TEXT NOT NULL,
        dropped_at_ms INTEGER NOT NULL);
    INSERT OR IGNORE INTO iceberg_namespace_properties VALUES ('tarn', 'public', 'exists', 'true');";

const SCHEMAS: &str = "
    SELECT namespace FROM iceberg_namespace_properties WHERE catalog_name = 'tarn'
    UNION SELECT table_namespace FROM iceberg_tables WHERE catalog_name = 'tarn'
    UNION SELECT namespace FROM tarn_views";

const RELATIONS: &str = "
    SELECT table_namespace AS namespace, table_name AS name FROM iceberg_tables WHERE catalog_name = 'tarn'
    UNION ALL SELECT namespace, name FROM tarn_views";

const ONE_TABLE: &str = "catalog_name = 'tarn' AND table_namespace = ?1 AND table_name = ?2";

pub(crate) struct SqliteCatalog {
    path: PathBuf,
    /// Separate connections, so that a commit waiting for another process holds up no query.
    reader: Mutex<Reader>,
    writer: Mutex<Connection>,
}

struct Reader {
    connection: Connection,
    /// The last state read, and SQLite's `data_version` at the time.
    cached: Option<(i64, Arc<CatalogState>)>,
}

impl SqliteCatalog {
    /// Opens or creates `root/catalog.db`, and gives the folders that it has been opened in.
    pub(crate) fn open(root: &Path) -> Result<(Self, Vec<PathBuf>)> {
        let path = root.join("catalog.db");
        let fail = |error| catalog_error("open the catalog", &path, error);
        let mut writer = connect(&path).map_err(fail)?;
        let version = initialise(&mut writer).map_err(fail)?;
        if version > FORMAT_VERSION {
            return Err(Error::Invalid(format!(
                "the catalog \"{}\" has format version {version}, and this tarn reads up to {FORMAT_VERSION}; use a newer tarn",
                path.display()
            )));
        }
        let roots = register_root(&writer, root).map_err(fail)?;
        let reader = Reader { connection: connect(&path).map_err(fail)?, cached: None };
        Ok((Self { path, reader: Mutex::new(reader), writer: Mutex::new(writer) }, roots))
    }

    pub(crate) fn state(&self) -> Result<Arc<CatalogState>> {
        self.reader.lock().state().map_err(|error| catalog_error("read the catalog", &self.path, error))
    }

    /// Makes all of `changes` or none. An error means none.
    pub(crate) fn commit(&self, changes: &[Change]) -> Result<Outcome> {
        let fail = |error| catalog_error("write the catalog", &self.path, error);
        let mut connection = self.writer.lock();
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate).map_err(fail)?;
        for change in changes {
            if !apply(&transaction, change).map_err(fail)? {
                return Ok(Outcome::Conflicted);
            }
        }
        match transaction.commit() {
            Ok(()) => Ok(Outcome::Committed),
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => Err(fail(error)),
            Err(error) => Ok(Outcome::Unknown(fail(error).to_string())),
        }
    }
}

impl Reader {
    fn state(&mut self) -> rusqlite::Result<Arc<CatalogState>> {
        let version = self.connection.prepare_cached("PRAGMA data_version")?.query_row([], |row| row.get(0))?;
        if let Some((cached_version, state)) = &self.cached
            && *cached_version == version
        {
            return Ok(state.clone());
        }
        let transaction = self.connection.transaction()?;
        let state = Arc::new(read_state(&transaction)?);
        self.cached = Some((version, state.clone()));
        Ok(state)
    }
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(LOCK_WAIT)?;
    // A rollback journal keeps the catalog one file, readable on a read-only disk. Its commit is the
    // journal's removal, which only EXTRA syncs.
    connection.pragma_update(None, "synchronous", "EXTRA")?;
    Ok(connection)
}

/// Creates the tables if they are missing, and gives the format version.
fn initialise(connection: &mut Connection) -> rusqlite::Result<i64> {
    let ours = "SELECT 1 FROM sqlite_master WHERE name = 'tarn_version'";
    if !exists(connection, ours, [])? {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        if !exists(&transaction, ours, [])? {
            transaction.execute_batch(CREATE_TABLES)?;
            transaction.execute("INSERT INTO tarn_version VALUES (?1)", [FORMAT_VERSION])?;
            // Another engine may have made the catalog first, in the V0 layout.
            if !exists(
                &transaction,
                "SELECT 1 FROM pragma_table_info('iceberg_tables') WHERE name = 'iceberg_type'",
                [],
            )? {
                transaction.execute("ALTER TABLE iceberg_tables ADD COLUMN iceberg_type VARCHAR(5)", [])?;
            }
        }
        transaction.commit()?;
    }
    connection.query_row("SELECT version FROM tarn_version", [], |row| row.get(0))
}

fn register_root(connection: &Connection, root: &Path) -> rusqlite::Result<Vec<PathBuf>> {
    let mut query = connection.prepare("SELECT path FROM tarn_roots")?;
    let roots = query.query_map([], |row| row.get::<_, String>(0).map(PathBuf::from))?;
    let roots = roots.collect::<rusqlite::Result<Vec<_>>>()?;
    if !roots.iter().any(|known| known == root) {
        let inserted = connection.execute("INSERT OR IGNORE INTO tarn_roots VALUES (?1)", [root.to_string_lossy()]);
        // A read-only copy gains no file, so no path will ever name its root.
        if let Err(error) = inserted
            && !matches!(error.sqlite_error_code(), Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen))
        {
            return Err(error);
        }
    }
    Ok(roots)
}

fn read_state(connection: &Connection) -> rusqlite::Result<CatalogState> {
    let mut state = CatalogState::default();
    for schema in connection.prepare_cached(SCHEMAS)?.query_map([], |row| row.get(0))? {
        state.schemas.insert(schema?);
    }
    let mut query = connection.prepare_cached(
        "SELECT namespace, name, definition, 1 FROM tarn_views
         UNION ALL SELECT table_namespace, table_name, metadata_location, 0 FROM iceberg_tables
         WHERE catalog_name = 'tarn' AND metadata_location IS NOT NULL AND coalesce(iceberg_type, 'TABLE') = 'TABLE'",
    )?;
    let mut rows = query.query([])?;
    while let Some(row) = rows.next()? {
        let (text, is_view): (String, bool) = (row.get(2)?, row.get(3)?);
        let relation = match is_view {
            true => Relation::View(serde_json::from_str(&text).map_err(json_error)?),
            false => Relation::Table { metadata_location: text },
        };
        state.relations.insert(Name { schema: row.get(0)?, name: row.get(1)? }, relation);
    }
    Ok(state)
}

fn exists(connection: &Connection, query: &str, parameters: impl Params) -> rusqlite::Result<bool> {
    Ok(connection.prepare_cached(query)?.query_row(parameters, |_| Ok(())).optional()?.is_some())
}

/// Applies one change, or gives `false` if the catalog is not as it expects.
fn apply(connection: &Connection, change: &Change) -> rusqlite::Result<bool> {
    let has_schema =
        |schema: &str| exists(connection, &format!("SELECT 1 FROM ({SCHEMAS}) WHERE namespace = ?1"), [schema]);
    let has_relation = |name: &Name| {
        let query = format!("SELECT 1 FROM ({RELATIONS}) WHERE namespace = ?1 AND name = ?2");
        exists(connection, &query, [&name.schema, &name.name])
    };
    if let Change::Create(_, Relation::View(view)) | Change::Replace { new: Relation::View(view), .. } = change {
        for needed in &view.depends_on {
            if !has_relation(needed)? {
                return Ok(false);
            }
        }
    }
    let changed = match change {
        Change::CreateSchema(schema) if has_schema(schema)? => 0,
        Change::CreateSchema(schema) => connection
            .execute("INSERT INTO iceberg_namespace_properties VALUES ('tarn', ?1, 'exists', 'true')", [schema])?,
        Change::DropSchema(schema) => {
            let delete = "DELETE FROM iceberg_namespace_properties WHERE catalog_name = 'tarn' AND namespace = ?1";
            connection.execute(delete, [schema])?;
            usize::from(!has_schema(schema)?)
        }
        Change::Create(name, _) if !has_schema(&name.schema)? || has_relation(name)? => 0,
        Change::Create(name, relation) => {
            let insert = match relation {
                Relation::View(_) => "INSERT INTO tarn_views VALUES (?1, ?2, ?3)",
                Relation::Table { .. } => {
                    "INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location, iceberg_type)
                     VALUES ('tarn', ?1, ?2, ?3, 'TABLE')"
                }
            };
            connection.execute(insert, params![name.schema, name.name, stored_text(relation)?])?
        }
        Change::Replace { name, old, new } => {
            let update = match new {
                Relation::View(_) => {
                    "UPDATE tarn_views SET definition = ?4 WHERE namespace = ?1 AND name = ?2 AND definition = ?3"
                        .to_owned()
                }
                Relation::Table { .. } => format!(
                    "UPDATE iceberg_tables SET metadata_location = ?4, previous_metadata_location = ?3
                     WHERE {ONE_TABLE} AND metadata_location = ?3"
                ),
            };
            connection.execute(&update, params![name.schema, name.name, stored_text(old)?, stored_text(new)?])?
        }
        Change::Drop(name) => drop_relation(connection, name)?,
    };
    Ok(changed == 1)
}

fn drop_relation(connection: &Connection, name: &Name) -> rusqlite::Result<usize> {
    let key = [&name.schema, &name.name];
    let dependent = "SELECT 1 FROM tarn_views, json_each(definition, '$.depends_on') AS needed
                     WHERE needed.value ->> 'schema' = ?1 AND needed.value ->> 'name' = ?2";
    if exists(connection, dependent, key)? {
        return Ok(0);
    }
    // The files stay, for queries that have pinned them; this row is how they are found again.
    let remember = format!(
        "INSERT INTO tarn_dropped_tables SELECT ?1, ?2, metadata_location, ?3 FROM iceberg_tables WHERE {ONE_TABLE}"
    );
    connection.execute(&remember, params![name.schema, name.name, chrono::Utc::now().timestamp_millis()])?;
    match connection.execute(&format!("DELETE FROM iceberg_tables WHERE {ONE_TABLE}"), key)? {
        0 => connection.execute("DELETE FROM tarn_views WHERE namespace = ?1 AND name = ?2", key),
        tables => Ok(tables),
    }
}

fn stored_text(relation: &Relation) -> rusqlite::Result<String> {
    match relation {
        Relation::Table { metadata_location } => Ok(metadata_location.clone()),
        Relation::View(view) => serde_json::to_string(view).map_err(json_error),
    }
}

fn json_error(error: serde_json::Error) -> rusqlite::Error {
    rusqlite::Error::ToSqlConversionFailure(error.into())
}

fn catalog_error(action: &'static str, path: &Path, error: rusqlite::Error) -> Error {
    let source = match error.sqlite_error_code() {
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => {
            return Error::corrupt(&path.to_string_lossy(), error);
        }
        Some(ErrorCode::ReadOnly) => io::Error::new(io::ErrorKind::ReadOnlyFilesystem, "the warehouse is read-only"),
        Some(ErrorCode::CannotOpen) => {
            io::Error::new(io::ErrorKind::PermissionDenied, "the warehouse is read-only, or permission is denied")
        }
        Some(ErrorCode::DiskFull) => io::Error::new(io::ErrorKind::StorageFull, error),
        _ => io::Error::other(error),
    };
    Error::io(action, path.display(), source)
}
