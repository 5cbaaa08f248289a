//! Names and constants in a remote's SQL, spelled so that none of its settings changes what they mean.

use chrono::Datelike;
use datafusion::common::ScalarValue;
use tarn_storage::Name;
use tarn_types::datetime::{SECOND, format, to_date, to_datetime};
use tarn_types::{Numeric, numeric_text};

/// MySQL drops the digits of a constant after these.
const MYSQL_FINEST_SCALE: i8 = 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Dialect {
    Postgres,
    Mysql,
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn written(write: impl FnOnce(&mut Vec<u8>)) -> Option<String> {
    let mut text = Vec::new();
    write(&mut text);
    String::from_utf8(text).ok()
}

/// Both kinds of database have these years, and spell them alike.
fn in_usual_years<T: Datelike>(time: tarn_common::Result<T>) -> Option<T> {
    time.ok().filter(|time| (1..=9999).contains(&time.year()))
}

impl Dialect {
    pub(crate) fn name(self, name: &str) -> String {
        let quote = ["\"", "`"][self as usize];
        format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
    }

    pub(crate) fn table(self, table: &Name) -> String {
        format!("{}.{}", self.name(&table.schema), self.name(&table.name))
    }

    /// With the table's alias, so that `ORDER BY` cannot take it for an output's name.
    pub(super) fn column(self, name: &str) -> String {
        format!("t.{}", self.name(name))
    }

    /// PostgreSQL has no spelling for a NUL.
    pub(crate) fn text(self, text: &str) -> String {
        let quoted = text.replace('\'', "''");
        match self {
            _ if !text.contains(['\\', '\0']) => format!("'{quoted}'"),
            Self::Postgres => format!("E'{}'", quoted.replace('\\', "\\\\")),
            Self::Mysql => format!("_utf8mb4 X'{}'", hex(text.as_bytes())),
        }
    }

    fn float(self, value: f64) -> Option<String> {
        match self {
            Self::Postgres => Some(format!("'{value:e}'::float8").replace("inf", "Infinity")),
            Self::Mysql => value.is_finite().then(|| format!("{value:e}")),
        }
    }

    /// `None` for NULL, and for a value that the remote may not hold exactly.
    pub(super) fn constant(self, value: &ScalarValue) -> Option<String> {
        let is_postgres = self == Self::Postgres;
        Some(match value {
            ScalarValue::Boolean(Some(value)) => if *value { "TRUE" } else { "FALSE" }.into(),
            ScalarValue::Int16(Some(value)) => value.to_string(),
            ScalarValue::Int32(Some(value)) => value.to_string(),
            ScalarValue::Int64(Some(value)) => value.to_string(),
            ScalarValue::Decimal128(Some(value), precision, scale) if is_postgres || *scale <= MYSQL_FINEST_SCALE => {
                let ty = Numeric::unpadded(*precision, u8::try_from(*scale).ok()?);
                written(|out| numeric_text::write(*value, ty, out))?
            }
            ScalarValue::Float32(Some(value)) => self.float((*value).into())?,
            ScalarValue::Float64(Some(value)) => self.float(*value)?,
            ScalarValue::Utf8View(Some(text)) if !text.contains('\0') => self.text(text),
            ScalarValue::Binary(Some(bytes)) if is_postgres => format!("decode('{}', 'hex')", hex(bytes)),
            ScalarValue::Binary(Some(bytes)) => format!("X'{}'", hex(bytes)),
            ScalarValue::FixedSizeBinary(16, Some(bytes)) if is_postgres => format!("'{}'::uuid", hex(bytes)),
            ScalarValue::Date32(Some(days)) => format!("DATE '{}'", in_usual_years(to_date(*days))?),
            // MySQL's `IN` compares times as text, so each has all six digits, as the column's exact form does.
            ScalarValue::Time64Microsecond(Some(time)) => {
                let fraction = time % SECOND;
                format!("TIME '{}.{fraction:06}'", written(|out| format::time(time - fraction, out))?)
            }
            ScalarValue::TimestampMicrosecond(Some(micros), zone) => match in_usual_years(to_datetime(*micros))? {
                time if is_postgres && zone.is_some() => format!("TIMESTAMPTZ '{time}+00'"),
                // A MySQL connection is in UTC.
                time => format!("TIMESTAMP '{time}'"),
            },
            _ => return None,
        })
    }
}
