//! The grammar of `CREATE TABLE`.

use sqlparser::ast;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use tarn_common::Result;
use tarn_common::error::{fail, unsupported};
use tarn_storage::Transform;

use super::WrittenName;
use super::columns::{self, ColumnDefinition, ConstraintDefinition};
use super::statement::{refuse_clause, written_name};
use super::tokens::{Words, parser, word};

#[derive(Debug)]
pub struct CreateTable {
    pub name: WrittenName,
    pub if_not_exists: bool,
    pub columns: Vec<ColumnDefinition>,
    pub constraints: Vec<ConstraintDefinition>,
    pub partitioned_by: Vec<LayoutTerm>,
    pub options: Vec<(String, String)>,
    pub query: Option<Box<ast::Query>>,
    pub with_data: bool,
    /// For a temporary table: `drop` or `delete rows`.
    pub on_commit: Option<&'static str>,
}

/// A column, perhaps under a transform.
#[derive(Debug)]
pub struct LayoutTerm {
    pub path: Vec<String>,
    pub transform: Transform,
}

impl CreateTable {
    pub(crate) fn named(mut name: WrittenName, is_temporary: bool) -> Result<Self> {
        if is_temporary {
            name.made_temporary()?;
        }
        let (columns, constraints, partitioned_by, options) = Default::default();
        Ok(Self {
            name,
            if_not_exists: false,
            columns,
            constraints,
            partitioned_by,
            options,
            query: None,
            with_data: true,
            on_commit: None,
        })
    }
}

pub(crate) fn parse(parser: &mut Parser, sql: &str, is_temporary: bool) -> Result<CreateTable> {
    let if_not_exists = parser.eat("if not exists");
    let mut table = CreateTable { if_not_exists, ..CreateTable::named(written_name(parser)?, is_temporary)? };
    if parser.peek_token_ref().token == Token::LParen {
        if parser.peek_nth_token_ref(1).token == Token::RParen {
            return Err(unsupported("a table without columns"));
        }
        parser.list(|parser| {
            refuse_clause(parser, "CREATE TABLE", &["like"])?;
            match columns::starts_constraint(parser) {
                true => table.constraints.push(columns::table_constraint(parser, sql)?),
                false => table.columns.push(columns::column(parser, sql)?),
            }
            Ok(())
        })?;
    }
    loop {
        if table.partitioned_by.is_empty() && parser.eat("partitioned by") {
            table.partitioned_by = parser.list(term)?;
        } else if parser.eat("with") {
            table.options.extend(parser.list(option)?);
        } else if is_temporary && parser.eat("on commit") {
            table.on_commit = ["drop", "delete rows"].into_iter().find(|action| parser.eat(action));
            table.on_commit.map_or_else(|| parser.expect("preserve rows"), |_| Ok(()))?;
        } else if !parser.eat("using iceberg") {
            break;
        }
    }
    let others = [
        "using",
        "inherits",
        "partition",
        "tablespace",
        "on",
        "of",
        "like",
        "location",
        "stored",
        "comment",
        "tblproperties",
        "clustered",
        "cluster",
        "without",
    ];
    refuse_clause(parser, "CREATE TABLE", &others)?;
    if parser.eat("as") {
        table.query = Some(parser.parse_query()?);
        table.with_data = parser.eat("with data") || !parser.eat("with no data");
    } else if table.columns.is_empty() {
        return parser.mistake("columns or AS");
    }
    Ok(table)
}

pub(crate) fn option_key(parser: &mut Parser) -> Result<String> {
    let mut key = parser.option_value()?;
    while parser.consume_token(&Token::Period) {
        key = format!("{key}.{}", parser.option_value()?);
    }
    Ok(key)
}

pub(crate) fn option(parser: &mut Parser) -> Result<(String, String)> {
    let key = option_key(parser)?;
    parser.expect_token(&Token::Eq)?;
    if !parser.eat("array") {
        return Ok((key, parser.option_value()?));
    }
    parser.expect_token(&Token::LBracket)?;
    let items = parser.separated(Words::option_value)?;
    parser.expect_token(&Token::RBracket)?;
    Ok((key, items.join(", ")))
}

pub(crate) fn term(parser: &mut Parser) -> Result<LayoutTerm> {
    let function = word(&parser.peek_token_ref().token).filter(|_| parser.peek_nth_token_ref(1).token == Token::LParen);
    let Some(function) = function else {
        return Ok(LayoutTerm { path: parser.path()?, transform: Transform::Identity });
    };
    parser.advance_token();
    let (mut columns, mut numbers) = (Vec::new(), Vec::new());
    parser.list(|parser| match parser.peek_token_ref().token {
        Token::Word(_) => parser.path().map(|path| columns.push(path)),
        _ => parser.option_value().map(|number| numbers.push(number)),
    })?;
    let count = |text: &str| match text.parse::<i32>() {
        Ok(count @ 1..) => Ok(count as u32),
        _ => fail!(INVALID_PARAMETER, "{function}() needs a positive integer, not {text}"),
    };
    let count: &dyn Fn(&str) -> Result<u32> = &count;
    let transform = match (function.strip_suffix('s').unwrap_or(&function), columns.len(), numbers.as_slice()) {
        ("identity", 1, []) => Transform::Identity,
        ("year", 1, []) => Transform::Year,
        ("month", 1, []) => Transform::Month,
        ("day", 1, []) => Transform::Day,
        ("hour", 1, []) => Transform::Hour,
        ("void", 1, []) => Transform::Void,
        ("bucket", 1, [number]) => Transform::Bucket(count(number)?),
        ("truncate", 1, [number]) => Transform::Truncate(count(number)?),
        _ => {
            let hint = "Use a column, or year(c), month(c), day(c), hour(c), bucket(n, c), truncate(n, c) or void(c).";
            return Err(tarn_common::SqlState::UNKNOWN_FUNCTION
                .error(format!("{function}() with these arguments is not a transform"))
                .with_hint(hint));
        }
    };
    Ok(LayoutTerm { path: columns.remove(0), transform })
}

/// The value of `sorted_by`: each term, whether it descends, and whether NULLs come first.
pub fn parse_sort_terms(text: &str) -> Result<Vec<(LayoutTerm, bool, bool)>> {
    let mut parser = parser(text)?;
    let terms = parser.separated(|parser| {
        let term = term(parser)?;
        let descending = !parser.eat("asc") && parser.eat("desc");
        Ok((term, descending, parser.eat("nulls first") || !parser.eat("nulls last") && descending))
    })?;
    parser.expect_token(&Token::EOF)?;
    Ok(terms)
}
