//! A remote column's type here, and the remote SQL under which it follows our rules.

use serde::{Deserialize, Serialize};
use tarn_types::numeric::MAX_DIGITS;
use tarn_types::{Numeric, SqlType};

use super::dialect::Dialect;

/// MySQL sorts and groups by only the start of a value. It is told to use enough for this many characters.
const MYSQL_LONGEST_SORTED: i64 = 500;

/// A table as its database tells of it. A view keeps this, so a field is only ever added.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Description {
    pub(super) columns: Vec<DeclaredColumn>,
    pub(super) is_view: bool,
    /// An estimate.
    pub(super) rows: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct DeclaredColumn {
    pub name: String,
    pub ty: String,
    /// The column's in MySQL, and the database's in PostgreSQL.
    pub encoding: String,
}

/// The comparisons with a constant that are true of the plain column whenever they are of its exact form. They are
/// sent too, so that the remote can use an index.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lookups {
    None,
    /// The column's encoding may lack other characters, which is an error.
    EqualToAscii,
    /// With `=` but not `IN`, which would compare the column's text.
    EqualToOne,
    Equal,
    All,
}

#[derive(Clone, PartialEq)]
pub(super) struct RemoteColumn {
    pub name: String,
    /// The remote's name for the type, if it has none here.
    pub ty: Result<SqlType, String>,
    /// Gives its text, and is NULL where we take it to be.
    pub value: String,
    /// Compares as the value does here.
    pub exact: Option<String>,
    /// Whether `exact` also sorts and groups so.
    pub is_sortable: bool,
    pub lookups: Lookups,
    /// It is text here, and must not be compared.
    pub is_citext: bool,
}

/// `numeric(12,2) unsigned` gives `numeric unsigned`, and 12 and 2.
fn taken_apart(declared: &str) -> (String, Vec<i64>) {
    match declared.split_once('(').and_then(|(before, rest)| Some((before, rest.rsplit_once(')')?))) {
        Some((before, (inside, after))) => {
            (format!("{before}{after}"), inside.split(',').filter_map(|number| number.parse().ok()).collect())
        }
        None => (declared.to_owned(), Vec::new()),
    }
}

/// A precision past 38 is cut, so a value that needs it is an error.
fn numeric(numbers: &[i64]) -> Option<SqlType> {
    let [precision, scale] = *numbers else { return Some(SqlType::NUMERIC) };
    let digits = precision.saturating_sub(scale.min(0)).max(scale);
    let scale = u8::try_from(scale.max(0)).ok()?;
    (scale <= MAX_DIGITS).then(|| SqlType::Numeric(Numeric::exact(digits.clamp(1, MAX_DIGITS.into()) as u8, scale)))
}

/// Or an array of them, in whichever schema the extension is.
fn is_citext(name: &str) -> bool {
    name.trim_end_matches("[]").rsplit('.').next() == Some("citext")
}

fn postgres_type(name: &str, numbers: &[i64]) -> Option<SqlType> {
    let length = numbers.first().and_then(|length| u32::try_from(*length).ok());
    Some(match name {
        _ if let Some(element) = name.strip_suffix("[]") => SqlType::array_of(postgres_type(element, numbers)?),
        "boolean" => SqlType::Bool,
        "smallint" => SqlType::Int2,
        "integer" => SqlType::Int4,
        "bigint" | "oid" => SqlType::Int8,
        "numeric" => numeric(numbers)?,
        "real" => SqlType::Float4,
        "double precision" => SqlType::Float8,
        "text" | "name" | "\"char\"" | "enum" => SqlType::Text,
        _ if is_citext(name) => SqlType::Text,
        "character varying" => SqlType::Varchar(length),
        "character" | "bpchar" => SqlType::Char(length),
        "bytea" => SqlType::Bytea,
        "date" => SqlType::Date,
        "time without time zone" => SqlType::Time,
        "timestamp without time zone" => SqlType::Timestamp,
        "timestamp with time zone" => SqlType::Timestamptz,
        _ if name.split(' ').next() == Some("interval") => SqlType::Interval,
        "uuid" => SqlType::Uuid,
        "json" => SqlType::Json,
        "jsonb" => SqlType::Jsonb,
        _ => return None,
    })
}

/// For a type as `format_type` spells it.
pub(crate) fn of_postgres_name(declared: &str) -> Option<SqlType> {
    let (name, numbers) = taken_apart(declared);
    postgres_type(&name, &numbers)
}

impl RemoteColumn {
    /// One that the remote compares as we do.
    pub(super) fn plain(name: &str, ty: SqlType, value: String) -> Self {
        let exact = Some(value.clone());
        Self {
            name: name.into(),
            ty: Ok(ty),
            value,
            exact,
            is_sortable: true,
            lookups: Lookups::None,
            is_citext: false,
        }
    }

    fn uncompared(self) -> Self {
        Self { exact: None, is_sortable: false, ..self }
    }

    pub(super) fn all(dialect: Dialect, table: &Description) -> Vec<Self> {
        let each = table.columns.iter().map(|declared| {
            let known = match dialect {
                Dialect::Postgres => Self::of_postgres(declared),
                Dialect::Mysql => Self::of_mysql(declared, table.is_view),
            };
            known.unwrap_or_else(|| Self {
                ty: Err(declared.ty.clone()),
                ..Self::plain(&declared.name, SqlType::Text, String::new()).uncompared()
            })
        });
        each.collect()
    }

    fn of_postgres(declared: &DeclaredColumn) -> Option<Self> {
        let ((name, numbers), column) = (taken_apart(&declared.ty), Dialect::Postgres.column(&declared.name));
        let ty = postgres_type(&name, &numbers)?;
        let plain = Self::plain(&declared.name, ty.clone(), column.clone());
        Some(match ty {
            _ if is_citext(&name) => Self { is_citext: true, ..plain.uncompared() },
            // The cast drops a `char`'s trailing blanks. In UTF-8 alone, bytes are in the order of their code points.
            _ if ty.is_text() && declared.encoding == "UTF8" => Self {
                exact: Some(format!("{column}::text COLLATE \"C\"")),
                lookups: if ["enum", "\"char\""].contains(&name.as_str()) { Lookups::None } else { Lookups::Equal },
                ..plain
            },
            _ if ty.is_text() || ty.is_nested() || ty.is_json() || ty == SqlType::Interval => plain.uncompared(),
            _ if name == "oid" => Self::plain(&declared.name, ty, format!("{column}::int8")),
            _ => plain,
        })
    }

    fn of_mysql(declared: &DeclaredColumn, is_of_view: bool) -> Option<Self> {
        let ((words, numbers), column) = (taken_apart(&declared.ty), Dialect::Mysql.column(&declared.name));
        let name = words.split(' ').next()?;
        let is_unsigned = words.contains(" unsigned");
        let computed = |ty, value| Self::plain(&declared.name, ty, value);
        let plain = |ty| computed(ty, column.clone());
        let is_short = numbers.first().is_some_and(|length| *length <= MYSQL_LONGEST_SORTED);
        Some(match (name, is_unsigned) {
            ("tinyint", _) | ("smallint", false) => plain(SqlType::Int2),
            ("smallint" | "mediumint", _) | ("int", false) => plain(SqlType::Int4),
            ("int", true) | ("bigint", false) => plain(SqlType::Int8),
            ("bigint", true) => plain(numeric(&[20, 0])?),
            // A year would take 24 for 2024, and bits would come as bytes.
            ("year", _) => computed(SqlType::Int2, format!("({column} + 0)")),
            ("bit", _) if numbers == [1] => computed(SqlType::Bool, format!("({column} + 0)")),
            ("bit", _) => computed(numeric(&[20, 0])?, format!("CAST({column} AS UNSIGNED)")),
            // A view's quotient has more digits than it shows.
            ("decimal", _) if is_of_view => {
                computed(numeric(&numbers)?, format!("CAST({column} AS DECIMAL(65, {}))", numbers.get(1)?))
            }
            ("decimal", _) => plain(numeric(&numbers)?),
            // Alone, it would be printed and compared with fewer digits than it has.
            ("float", _) => computed(SqlType::Float4, format!("({column} + 0e0)")),
            ("double", _) => computed(SqlType::Float8, format!("({column} + 0e0)")),
            ("date" | "datetime" | "timestamp", _) => {
                let ty = match name {
                    "date" => SqlType::Date,
                    "datetime" => SqlType::Timestamp,
                    _ => SqlType::Timestamptz,
                };
                // A zero date, and any other that no calendar has, is NULL.
                let is_real = format!("YEAR({column}) > 0 AND DAY({column}) BETWEEN 1 AND DAY(LAST_DAY({column}))");
                Self { lookups: Lookups::All, ..computed(ty, format!("CASE WHEN {is_real} THEN {column} END")) }
            }
            // An index would drop a constant's finer digits.
            ("time", _) => Self {
                exact: Some(format!("CAST({column} AS TIME(6))")),
                lookups: Lookups::EqualToOne,
                ..plain(SqlType::Time)
            },
            ("char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" | "enum" | "set", _) => Self {
                // Bytes have no case, and their trailing blanks count.
                exact: Some(format!("CAST(CONVERT({column} USING utf8mb4) AS BINARY)")),
                is_sortable: name == "enum" || name != "set" && is_short,
                lookups: match declared.encoding.as_str() {
                    _ if ["enum", "set"].contains(&name) => Lookups::None,
                    "utf8mb4" => Lookups::Equal,
                    "utf8" | "utf8mb3" | "latin1" | "ascii" => Lookups::EqualToAscii,
                    _ => Lookups::None,
                },
                ..plain(SqlType::Text)
            },
            ("binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob", _) => Self {
                exact: Some(format!("CAST({column} AS BINARY)")),
                is_sortable: is_short,
                lookups: Lookups::Equal,
                ..plain(SqlType::Bytea)
            },
            ("json", _) => plain(SqlType::Json).uncompared(),
            ("uuid", _) => plain(SqlType::Uuid).uncompared(),
            _ => return None,
        })
    }
}
