//! Parsed statements and their parameters.

use std::sync::Arc;

use tarn_common::Result;
use tarn_parser::{Ast, Direction, FetchDirection, PreparedOrCursor};
use tarn_sources::copy::CopyLayout;
use tarn_types::{SqlType, binary};

use super::Column;

/// A parsed statement. It is bound afresh, against the catalog of the moment, each time it runs.
#[derive(Clone, Debug)]
pub struct Statement {
    pub(super) ast: Arc<Ast>,
    /// Without any password.
    pub(super) sql: Arc<str>,
    /// Whether its text or its parameters hold one. The log then keeps nothing else that could show it.
    pub(super) has_secret: bool,
    pub(super) promised_columns: Option<Arc<[Column]>>,
}

impl Statement {
    /// Parses the statements in `sql`, which semicolons separate.
    pub fn parse(sql: &str) -> Result<Vec<Self>> {
        Ok(tarn_parser::parse(sql)?.into_iter().map(|(ast, text)| Self::new(ast, text)).collect())
    }

    pub(super) fn new(ast: impl Into<Arc<Ast>>, sql: &str) -> Self {
        let ast = ast.into();
        let (sql, has_secret) = match &*ast {
            Ast::Attach(attach) => (attach.to_string().into(), false),
            _ if let Some(blanked) = tarn_parser::without_secrets(&ast, sql) => (blanked.into(), true),
            _ => (sql.into(), false),
        };
        Self { ast, sql, has_secret, promised_columns: None }
    }

    /// The same statement, whose constants are all secrets.
    pub(super) fn secret(self) -> Self {
        Self { sql: tarn_parser::without_constants(&self.sql).into(), has_secret: true, ..self }
    }

    /// False for one that only concerns its connection, such as `SET`, `BEGIN` or `PREPARE`.
    pub fn is_logged(&self) -> bool {
        use Ast::{Deallocate, DiscardAll, Idle, Reset, Set, Transaction};
        !matches!(
            *self.ast,
            Transaction(_) | Set { .. } | Reset(_) | Deallocate(_) | DiscardAll | Ast::PreparedOrCursor(_) | Idle(_)
        )
    }

    /// Whether it is `COPY TO STDOUT`.
    pub fn copies_to_client(&self) -> bool {
        matches!(&*self.ast, Ast::Copy(copy) if copy.file.is_none() && matches!(copy.direction, Direction::To(_)))
    }

    /// The statement for a client that was told of these result columns. If their types have changed
    /// when it runs, it fails and changes nothing.
    pub fn promising(self, columns: &[Column]) -> Self {
        Self { promised_columns: Some(columns.into()), ..self }
    }

    /// Whether it is `COPY FROM STDIN`, which runs by [`super::Session::copy_in`].
    pub fn copies_from_client(&self) -> bool {
        matches!(&*self.ast, Ast::Copy(copy) if copy.file.is_none() && matches!(copy.direction, Direction::From { .. }))
    }

    /// The cursor that a `MOVE` names, and by how many rows it goes forward. Whoever keeps portals moves those.
    pub fn moves(&self) -> Option<(&str, usize)> {
        match self.ast.as_ref() {
            Ast::PreparedOrCursor(PreparedOrCursor::Fetch {
                name,
                motion: FetchDirection::Forward(count @ 1..),
                returns_rows: false,
            }) => Some((name, *count as usize)),
            _ => None,
        }
    }

    /// Which prepared statement this one removes, or `Some(None)` for all. Whoever keeps them by
    /// name does the removing.
    pub fn deallocates(&self) -> Option<Option<&str>> {
        match self.ast.as_ref() {
            Ast::Deallocate(name) => Some(name.as_deref()),
            Ast::DiscardAll => Some(None),
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Description {
    pub parameters: Vec<SqlType>,
    /// `None` if the statement returns no rows.
    pub columns: Option<Vec<Column>>,
    /// For `COPY FROM STDIN`, the data that [`super::Session::copy_in`] expects.
    pub copy_in: Option<CopyLayout>,
}

/// The value of one of `$1`, `$2`...
#[derive(Clone, Debug)]
pub struct Parameter {
    pub(super) declared: Option<SqlType>,
    pub(super) text: Option<String>,
}

impl Parameter {
    /// A value as text, or NULL. With no `declared` type it takes one from its use, as a quoted
    /// literal does.
    pub fn text(declared: Option<SqlType>, text: Option<&[u8]>) -> Result<Self> {
        Ok(Self { declared, text: text.map(|bytes| binary::utf8(bytes).map(str::to_owned)).transpose()? })
    }

    /// A value in PostgreSQL's binary format for `described`, its type in the [`Description`].
    pub fn binary(declared: Option<SqlType>, described: &SqlType, bytes: Option<&[u8]>) -> Result<Self> {
        Ok(Self { declared, text: bytes.map(|bytes| binary::to_text(bytes, described)).transpose()? })
    }
}
