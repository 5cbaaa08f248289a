//! SQL text to statements. Queries are sqlparser's trees; the statements around them are ours, so
//! that a clause we do not know is an error and can never be dropped.

mod create_table;
mod dialect;
mod statement;
mod tokens;
pub(crate) mod types;

use sqlparser::ast::{self, Ident, ObjectName};
use sqlparser::parser::ParserError;

pub(crate) use create_table::{CreateTable, parse_sort_terms};
pub(crate) use statement::{parse, parse_query};
pub use tokens::split_statements;

use crate::error::{fail, unsupported};
use crate::postgres::catalog::DATABASE;
use crate::{Error, Result, SqlState};

#[derive(Debug)]
pub(crate) enum Ast {
    Query(Box<ast::Query>),
    Insert(Box<ast::Insert>),
    CreateTable(Box<CreateTable>),
    CreateView(Box<CreateView>),
    CreateSchema {
        name: String,
        if_not_exists: bool,
    },
    Drop(Drop),
    /// `None` puts the default back.
    Set {
        name: String,
        values: Option<Vec<String>>,
    },
    /// `None` is every setting, here and in the next two.
    Reset(Option<String>),
    Show(Option<String>),
    Deallocate(Option<String>),
    DiscardAll,
    Explain {
        analyze: bool,
        statement: Box<Ast>,
    },
}

#[derive(Debug)]
pub(crate) struct CreateView {
    pub name: WrittenName,
    pub or_replace: bool,
    pub columns: Vec<String>,
    pub query: Box<ast::Query>,
    pub sql: String,
}

#[derive(Debug)]
pub(crate) struct Drop {
    pub kind: DropKind,
    pub names: Vec<WrittenName>,
    pub if_exists: bool,
    pub cascade: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DropKind {
    Schema,
    Table,
    View,
}

/// A name as the statement gives it, before `search_path` is applied.
#[derive(Clone, Debug)]
pub(crate) struct WrittenName {
    pub schema: Option<String>,
    pub name: String,
}

/// Unquoted names fold to lower case.
pub(crate) fn name_of(ident: &Ident) -> String {
    if ident.quote_style.is_some() { ident.value.clone() } else { ident.value.to_ascii_lowercase() }
}

pub(crate) fn name_parts(name: &ObjectName) -> Result<Vec<String>> {
    name.0
        .iter()
        .map(|part| part.as_ident().map(name_of).ok_or_else(|| unsupported(format!("the name {name}"))))
        .collect()
}

impl WrittenName {
    pub(crate) fn new(written: &ObjectName) -> Result<Self> {
        match name_parts(written)?.as_slice() {
            [name] => Ok(Self { schema: None, name: name.clone() }),
            [database, _, _] if database != DATABASE => {
                Err(unsupported(format!("the reference {written} to another database")))
            }
            [schema, name] | [_, schema, name] => Ok(Self { schema: Some(schema.clone()), name: name.clone() }),
            _ => fail!(SYNTAX_ERROR, "improper qualified name (too many dotted names): {written}"),
        }
    }
}

impl std::fmt::Display for WrittenName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.schema.iter().try_for_each(|schema| write!(f, "{schema}."))?;
        f.write_str(&self.name)
    }
}

impl From<ParserError> for Error {
    fn from(error: ParserError) -> Self {
        let (ParserError::ParserError(text) | ParserError::TokenizerError(text)) = error else { return too_deep() };
        let Some((expected, found)) = text.strip_prefix("Expected: ").and_then(|text| text.split_once(", found: "))
        else {
            return SqlState::SYNTAX_ERROR.error(format!("syntax error: {text}"));
        };
        let (found, place) = found.rsplit_once(" at Line: ").unwrap_or((found, ""));
        let message = if found == "EOF" {
            "syntax error at end of input".into()
        } else {
            format!("syntax error at or near \"{found}\"")
        };
        let place =
            if place.is_empty() { String::new() } else { format!(" at line {}", place.replace("Column:", "column")) };
        SqlState::SYNTAX_ERROR.error(message).with_hint(format!("Expected {expected}{place}."))
    }
}

pub(crate) fn too_deep() -> Error {
    SqlState::TOO_COMPLEX
        .error("the statement is too deeply nested")
        .with_hint("Split it, or use IN for a long list of values.")
}
