//! SQL text to statements. [`parse`] gives an [`Ast`] for each, and resolves no names.
//!
//! Queries are sqlparser's trees. The statements around them have our own grammar, so that an unknown clause is an
//! error and can never be dropped.
//!
//! The text is tokenised, and its length and nesting are limited before a tree is built (`tokens`). Spellings that
//! sqlparser lacks are rewritten as tokens that it has (`respell`, `nested_casts`, `as_of`). `statement` then chooses
//! the grammar. After a syntax error, `unbuilt` checks whether the text uses PostgreSQL syntax that is not supported,
//! and reports that instead.

mod alter_table;
mod annotation;
mod as_of;
mod attach;
mod change;
mod columns;
mod copy;
mod create_table;
mod cursor;
mod dialect;
mod explain;
mod external;
mod forms;
mod govern;
mod long_insert;
mod nested_casts;
mod redaction;
mod respell;
mod statement;
mod subscription;
mod token_stream;
mod tokens;
mod transaction;
pub mod types;
mod unbuilt;
mod upkeep;
mod view;

use sqlparser::ast::{self, Ident, ObjectName};
use tarn_common::error::{fail, unsupported};
use tarn_common::{Result, SqlState};
use tarn_storage::{Name, Relation, TEMPORARY_SCHEMA};
use tarn_types::catalog::DATABASE;

pub use alter_table::{AlterTable, Alteration, ColumnChange, CreateReference};
pub use annotation::{Comment, CreateIndex};
pub use as_of::AsOf;
pub use attach::Attach;
pub use change::{Assignment, Change, ChangeKind, Insert, Merge, MergeAction, MergeMatchKind, OnConflict, bare_values};
pub use columns::{
    ColumnDefinition, ConstraintDefinition, ConstraintKind, columns_in, is_constant, parse_expr, with_columns_renamed,
};
pub use copy::{CopyRows, Direction};
pub use create_table::{CreateTable, LayoutTerm, parse_sort_terms};
pub use cursor::{FetchDirection, NestedStatement, PreparedOrCursor};
pub use explain::ExplainOptions;
pub use external::CreateExternal;
pub use govern::{
    ControlChange, CreatePolicy, Govern, GrantTarget, Password, PolicyTarget, Privileges, RoleName, RoleOption,
};
pub use redaction::holds_a_secret;
pub use redaction::{may_read_a_secret, up_to_any_secret, without_constants, without_salt, without_secrets};
pub use respell::Mark;
pub use statement::parse_query;
pub use subscription::{Subscription, SubscriptionAction};
pub use tarn_common::too_deep;
pub use token_stream::split_statements;
pub use transaction::{Modes, TransactionControl};
pub use upkeep::{Optimize, Restore, Vacuum};

#[derive(Debug)]
pub enum Ast {
    Query(Box<ast::Query>),
    Change(Box<Change>),
    Copy(Box<CopyRows>),
    Truncate {
        tables: Vec<WrittenName>,
        restarts: bool,
    },
    Comment(Comment),
    CreateIndex(CreateIndex),
    DropIndex {
        names: Vec<WrittenName>,
        if_exists: bool,
    },
    /// Statistics are gathered as rows are written, so this only checks the names.
    Analyze(Vec<WrittenName>),
    PreparedOrCursor(PreparedOrCursor),
    /// A statement, by its tag, whose work is always done already.
    Idle(&'static str),
    DiscardTemporary,
    AlterTable(AlterTable),
    CreateTable(Box<CreateTable>),
    CreateView(Box<CreateView>),
    CreateRollup(Box<CreateRollup>),
    CreateExternal(Box<CreateExternal>),
    Attach(Box<Attach>),
    Subscription(Box<Subscription>),
    Detach {
        name: String,
        if_exists: bool,
        cascade: bool,
    },
    Refresh(WrittenName),
    CreateSchema {
        name: String,
        if_not_exists: bool,
    },
    Drop(Drop),
    Undrop(WrittenName),
    Restore(Box<Restore>),
    Optimize(Box<Optimize>),
    Vacuum(Vacuum),
    Transaction(TransactionControl),
    /// `None` puts the default back.
    Set {
        name: String,
        values: Option<Vec<String>>,
        is_local: bool,
    },
    /// `None` is every setting, here and in the next two.
    Reset(Option<String>),
    Show(Option<String>),
    Deallocate(Option<String>),
    DiscardAll,
    Explain {
        options: ExplainOptions,
        statement: Box<Ast>,
    },
    Govern(Box<Govern>),
    /// `None` is the connection's last query.
    Replay(Option<String>),
}

impl Ast {
    /// What to call the statement, if it changes the warehouse.
    pub fn write_name(&self) -> Option<&'static str> {
        Some(match self {
            Self::Change(change) => match change.kind {
                ChangeKind::Insert(_) => "INSERT",
                ChangeKind::Update { .. } => "UPDATE",
                ChangeKind::Delete { .. } => "DELETE",
                ChangeKind::Merge(_) => "MERGE",
            },
            Self::Copy(copy) => return matches!(copy.direction, Direction::From { .. }).then_some("COPY FROM"),
            Self::Truncate { .. } => "TRUNCATE TABLE",
            Self::Comment(_) => "COMMENT",
            Self::CreateIndex(_) => "CREATE INDEX",
            Self::DropIndex { .. } => "DROP INDEX",
            Self::Analyze(_) | Self::PreparedOrCursor(_) | Self::Idle(_) | Self::DiscardTemporary => return None,
            Self::AlterTable(_) => "ALTER TABLE",
            Self::CreateTable(_) | Self::CreateExternal(_) => "CREATE TABLE",
            Self::CreateView(_) => "CREATE VIEW",
            Self::CreateRollup(_) => "CREATE MATERIALIZED VIEW",
            Self::Attach(_) => "ATTACH",
            Self::Subscription(statement) => statement.tag(),
            Self::Detach { .. } => "DETACH",
            Self::Refresh(_) => "REFRESH MATERIALIZED VIEW",
            Self::CreateSchema { .. } => "CREATE SCHEMA",
            Self::Drop(_) => "DROP",
            Self::Undrop(_) => "UNDROP TABLE",
            Self::Restore(_) => "RESTORE",
            Self::Optimize(_) => "OPTIMIZE",
            Self::Govern(statement) => statement.tag(),
            Self::Replay(_) => return None,
            Self::Vacuum(vacuum) => return (!vacuum.is_dry_run).then_some("VACUUM"),
            Self::Query(_) | Self::Explain { .. } | Self::Transaction(_) | Self::Show(_) => return None,
            Self::Set { .. } | Self::Reset(_) | Self::Deallocate(_) | Self::DiscardAll => return None,
        })
    }
}

#[derive(Debug)]
pub struct CreateView {
    pub name: WrittenName,
    pub or_replace: bool,
    pub columns: Vec<String>,
    pub query: Box<ast::Query>,
    pub sql: String,
}

#[derive(Debug)]
pub struct CreateRollup {
    pub view: CreateView,
    pub if_not_exists: bool,
    pub options: Vec<(String, String)>,
    pub with_data: bool,
}

#[derive(Debug)]
pub struct Drop {
    pub kind: ObjectType,
    pub names: Vec<WrittenName>,
    pub if_exists: bool,
    pub cascade: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ObjectType {
    Schema,
    Table,
    View,
    Rollup,
}

impl ObjectType {
    const ALL: [Self; 4] = [Self::Schema, Self::Table, Self::View, Self::Rollup];

    /// What SQL calls it.
    pub fn words(self) -> &'static str {
        ["schema", "table", "view", "materialized view"][self as usize]
    }

    pub fn of(relation: &Relation) -> Self {
        match relation {
            Relation::Table { rollup: None, .. } => Self::Table,
            Relation::Table { .. } => Self::Rollup,
            Relation::View(_) => Self::View,
        }
    }
}

/// A name as the statement gives it, before `search_path` is applied.
#[derive(Clone, Debug)]
pub struct WrittenName {
    pub schema: Option<String>,
    pub name: String,
}

/// Each statement, with its text.
pub fn parse(sql: &str) -> Result<Vec<(Ast, &str)>> {
    /// Explaining an error takes all of the text's tokens at once.
    const LONGEST_EXPLAINED_BYTES: usize = 256 << 10;
    let is_short = sql.len() <= LONGEST_EXPLAINED_BYTES;
    statement::parse(sql).map_err(|error| if is_short { unbuilt::explained(error, sql) } else { error })
}

/// Unquoted names fold to lower case.
pub fn name_of(ident: &Ident) -> String {
    if ident.quote_style.is_some() { ident.value.clone() } else { ident.value.to_ascii_lowercase() }
}

pub fn name_parts(name: &ObjectName) -> Result<Vec<String>> {
    name.0
        .iter()
        .map(|part| part.as_ident().map(name_of).ok_or_else(|| unsupported(format!("the name {name}"))))
        .collect()
}

/// The database and the table, if the name is of a table in another database.
pub fn remote_name(parts: &[String]) -> Option<(&String, Name)> {
    match parts {
        [database, schema, table] if database != DATABASE => Some((database, Name::new(schema, table))),
        _ => None,
    }
}

impl WrittenName {
    /// For a name after `CREATE TEMPORARY`.
    fn made_temporary(&mut self) -> Result<()> {
        if self.schema.get_or_insert_with(|| TEMPORARY_SCHEMA.into()) != TEMPORARY_SCHEMA {
            fail!(INVALID_DEFINITION, "cannot create temporary relation in non-temporary schema");
        }
        Ok(())
    }

    pub fn new(written: &ObjectName) -> Result<Self> {
        match name_parts(written)?.as_slice() {
            [name] => Ok(Self { schema: None, name: name.clone() }),
            [database, _, _] if database != DATABASE => Err(SqlState::UNSUPPORTED
                .error(format!("{written} is in another database, which is read-only"))
                .with_hint("Once that is attached, a query can have its tables in FROM.")),
            [schema, name] | [_, schema, name] => {
                let schema = if schema == "pg_temp" { TEMPORARY_SCHEMA } else { schema };
                Ok(Self { schema: Some(schema.to_owned()), name: name.clone() })
            }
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
