//! The grammar of `ALTER TABLE`.

use sqlparser::ast::Expr;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use tarn_common::Result;
use tarn_common::error::unsupported;
use tarn_storage::ReferenceKind;
use tarn_types::SqlType;

use super::columns::{self, ColumnDefinition, ConstraintDefinition};
use super::create_table::{LayoutTerm, option, option_key, term};
use super::statement::{cascades, refuse_clause, written_name};
use super::tokens::Words;
use super::upkeep::{duration_ms, version_expr};
use super::{Ast, Govern, ObjectType, WrittenName, govern, types};

#[derive(Debug)]
pub struct AlterTable {
    pub name: WrittenName,
    pub if_exists: bool,
    pub kind: ObjectType,
    pub actions: Vec<Alteration>,
}

#[derive(Debug)]
pub enum Alteration {
    /// What is `None` stays.
    Move {
        schema: Option<String>,
        name: Option<String>,
    },
    AddColumn {
        column: ColumnDefinition,
        if_not_exists: bool,
    },
    Column {
        path: Vec<String>,
        change: ColumnChange,
    },
    AddConstraint(ConstraintDefinition),
    DropConstraint {
        name: String,
        if_exists: bool,
    },
    RenameConstraint {
        from: String,
        to: String,
    },
    Partition {
        dropped: Option<LayoutTerm>,
        added: Option<LayoutTerm>,
    },
    SetOptions(Vec<(String, String)>),
    ResetOptions(Vec<String>),
    CreateReference(CreateReference),
    DropReference {
        kind: ReferenceKind,
        name: String,
        if_exists: bool,
    },
    FastForward(Box<[Expr; 2]>),
}

#[derive(Debug)]
pub enum ColumnChange {
    Drop { if_exists: bool, cascade: bool },
    Rename(String),
    Type { ty: SqlType, using: Option<Box<Expr>>, cascade: bool },
    Default(Option<String>),
    NotNull(bool),
}

#[derive(Debug)]
pub struct CreateReference {
    pub kind: ReferenceKind,
    pub name: String,
    pub or_replace: bool,
    pub if_not_exists: bool,
    pub version: Option<Box<Expr>>,
    pub retention_ms: Option<i64>,
}

pub(crate) fn parse(parser: &mut Parser, sql: &str, kind: ObjectType) -> Result<Ast> {
    let if_exists = parser.eat("if exists");
    parser.eat("only");
    let name = written_name(parser)?;
    if let Some(change) = govern::control(parser)? {
        return Ok(Ast::Govern(Govern::Control { kind, name, if_exists, change }.into()));
    }
    let actions = if parser.eat("rename to") {
        let WrittenName { schema, name } = written_name(parser)?;
        vec![Alteration::Move { schema, name: Some(name) }]
    } else if parser.eat("set schema") {
        vec![Alteration::Move { schema: Some(parser.name()?), name: None }]
    } else if kind == ObjectType::View {
        return Err(unsupported("ALTER VIEW, other than RENAME TO, SET SCHEMA and OWNER TO,"));
    } else if parser.eat("set properties") {
        vec![Alteration::SetOptions(parser.separated(option)?)]
    } else {
        parser.separated(|parser| action(parser, sql))?
    };
    Ok(Ast::AlterTable(AlterTable { name, if_exists, kind, actions }))
}

/// `TAG` or `BRANCH`, unless it is the name of a column.
fn reference_kind(parser: &mut Parser) -> Option<ReferenceKind> {
    let has_name = matches!(parser.peek_nth_token_ref(1).token, Token::Word(_) | Token::SingleQuotedString(_));
    let kinds = [("tag", ReferenceKind::Tag), ("branch", ReferenceKind::Branch)];
    kinds.into_iter().find(|(word, _)| has_name && parser.eat(word)).map(|(_, kind)| kind)
}

fn action(parser: &mut Parser, sql: &str) -> Result<Alteration> {
    let verbs =
        ["add", "drop", "alter", "rename", "replace partition field", "set", "reset", "unset", "create", "execute"];
    let Some(verb) = verbs.into_iter().find(|verb| parser.eat(verb)) else {
        let others =
            ["owner", "enable", "disable", "force", "validate", "attach", "detach", "cluster", "replica", "write"];
        refuse_clause(parser, "ALTER TABLE", &others)?;
        return parser.mistake("ADD, DROP, ALTER, RENAME, SET, RESET, CREATE or EXECUTE");
    };
    Ok(match verb {
        "add" if parser.eat("partition field") => Alteration::Partition { dropped: None, added: Some(term(parser)?) },
        "add" if columns::starts_constraint(parser) => {
            Alteration::AddConstraint(columns::table_constraint(parser, sql)?)
        }
        "add" => {
            parser.eat("column");
            Alteration::AddColumn { if_not_exists: parser.eat("if not exists"), column: columns::column(parser, sql)? }
        }
        "drop" => drop(parser)?,
        "alter" => {
            refuse_clause(parser, "ALTER TABLE ALTER", &["constraint"])?;
            parser.eat("column");
            Alteration::Column { path: parser.path()?, change: column_change(parser, sql)? }
        }
        "rename" if parser.eat("constraint") => {
            Alteration::RenameConstraint { from: parser.name()?, to: new_name(parser)? }
        }
        "rename" => {
            parser.eat("column");
            Alteration::Column { path: parser.path()?, change: ColumnChange::Rename(new_name(parser)?) }
        }
        "replace partition field" => {
            let dropped = Some(term(parser)?);
            parser.expect("with")?;
            Alteration::Partition { dropped, added: Some(term(parser)?) }
        }
        "set" | "reset" | "unset" => {
            refuse_clause(
                parser,
                "ALTER TABLE SET",
                &["tablespace", "logged", "unlogged", "access", "without", "location"],
            )?;
            parser.eat("tblproperties");
            match verb {
                "set" => Alteration::SetOptions(parser.list(option)?),
                _ => Alteration::ResetOptions(parser.list(option_key)?),
            }
        }
        "create" => Alteration::CreateReference(create_reference(parser)?),
        _ if parser.eat("fast_forward") => match parser.list(|parser| Ok(parser.parse_expr()?))?.try_into() {
            Ok(branches) => Alteration::FastForward(branches),
            Err(_) => {
                tarn_common::error::fail!(UNKNOWN_FUNCTION, "fast_forward takes the branch to move, and where to")
            }
        },
        _ => {
            let hint = "The one procedure is fast_forward. OPTIMIZE, VACUUM and RESTORE are statements.";
            return Err(unsupported(format!("the procedure {}", parser.name()?)).with_hint(hint));
        }
    })
}

fn new_name(parser: &mut Parser) -> Result<String> {
    parser.expect("to")?;
    parser.name()
}

fn drop(parser: &mut Parser) -> Result<Alteration> {
    if parser.eat("partition field") {
        return Ok(Alteration::Partition { dropped: Some(term(parser)?), added: None });
    }
    if let Some(kind) = reference_kind(parser) {
        return Ok(Alteration::DropReference {
            kind,
            if_exists: parser.eat("if exists"),
            name: parser.option_value()?,
        });
    }
    if parser.eat("constraint") {
        let dropped = Alteration::DropConstraint { if_exists: parser.eat("if exists"), name: parser.name()? };
        // Nothing can depend on a constraint.
        cascades(parser);
        return Ok(dropped);
    }
    parser.eat("column");
    let if_exists = parser.eat("if exists");
    let path = parser.path()?;
    Ok(Alteration::Column { path, change: ColumnChange::Drop { if_exists, cascade: cascades(parser) } })
}

fn column_change(parser: &mut Parser, sql: &str) -> Result<ColumnChange> {
    Ok(if parser.eat("type") || parser.eat("set data type") {
        let ty = types::parse(parser)?;
        refuse_clause(parser, "ALTER COLUMN", &["collate"])?;
        let using = parser.eat("using").then(|| parser.parse_expr()).transpose()?.map(Box::new);
        ColumnChange::Type { ty, using, cascade: cascades(parser) }
    } else if parser.eat("set default") {
        ColumnChange::Default(Some(columns::default_text(parser, sql)?))
    } else if parser.eat("drop default") {
        ColumnChange::Default(None)
    } else if parser.eat("set not null") {
        ColumnChange::NotNull(true)
    } else if parser.eat("drop not null") {
        ColumnChange::NotNull(false)
    } else {
        return Err(unsupported("this change to a column").with_hint("Its type, default and NOT NULL can be changed."));
    })
}

fn create_reference(parser: &mut Parser) -> Result<CreateReference> {
    let or_replace = parser.eat("or replace");
    let Some(kind) = reference_kind(parser) else { return parser.mistake("TAG or BRANCH, and a name") };
    let if_not_exists = parser.eat("if not exists");
    let name = parser.option_value()?;
    let version = parser.eat("as of version").then(|| version_expr(parser)).transpose()?.map(Box::new);
    let retention_ms = parser.eat("retain").then(|| duration_ms(parser)).transpose()?;
    refuse_clause(parser, "CREATE BRANCH", &["with"])?;
    Ok(CreateReference { kind, name, or_replace, if_not_exists, version, retention_ms })
}
