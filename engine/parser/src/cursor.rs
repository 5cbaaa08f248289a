//! The grammar of cursors and prepared statements.

use std::sync::Arc;

use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use tarn_common::Result;
use tarn_types::SqlType;

use super::statement::{parse_query, refuse_clause, starts_query, statement};
use super::tokens::{Words, text_since};
use super::{Ast, change, types};

/// A statement within another, with its own text.
pub type NestedStatement = (Arc<Ast>, String);

#[derive(Debug)]
pub enum PreparedOrCursor {
    Prepare {
        name: String,
        types: Vec<SqlType>,
        statement: NestedStatement,
    },
    /// The arguments are the one row of a query.
    Execute {
        name: String,
        arguments: Option<NestedStatement>,
    },
    Declare {
        name: String,
        holds: bool,
        query: NestedStatement,
    },
    Fetch {
        name: String,
        motion: FetchDirection,
        returns_rows: bool,
    },
    /// `None` is every cursor.
    Close(Option<String>),
}

#[derive(Clone, Copy, Debug)]
pub enum FetchDirection {
    /// This many rows. A negative count goes backwards.
    Forward(i64),
    /// The one row that is this far ahead, or has this number.
    Relative(i64),
    Absolute(i64),
}

pub(crate) fn parse(parser: &mut Parser, sql: &str) -> Result<Option<PreparedOrCursor>> {
    let returns_rows = parser.peek_word() == "fetch";
    Ok(Some(if parser.eat("prepare") {
        refuse_clause(parser, "PREPARE", &["transaction"])?;
        let name = parser.name()?;
        // A parameter's type has no length or scale.
        let declared = |parser: &mut Parser| types::parse(parser).map(|ty| ty.unconstrained());
        let types = if parser.peek_token_ref().token == Token::LParen { parser.list(declared)? } else { Vec::new() };
        parser.expect("as")?;
        PreparedOrCursor::Prepare { name, types, statement: inner(parser, sql, change::comes_next(parser))? }
    } else if parser.eat("execute") {
        PreparedOrCursor::Execute { name: parser.name()?, arguments: arguments(parser, sql)? }
    } else if parser.eat("declare") {
        let name = parser.name()?;
        while parser.eat("no scroll") || parser.eat("insensitive") || parser.eat("asensitive") {}
        refuse_clause(parser, "DECLARE", &["scroll", "binary"])?;
        parser.expect("cursor")?;
        let holds = !parser.eat("without hold") && parser.eat("with hold");
        parser.expect("for")?;
        PreparedOrCursor::Declare { name, holds, query: inner(parser, sql, false)? }
    } else if parser.eat("fetch") || parser.eat("move") {
        let motion = motion(parser)?;
        let _ = parser.eat("from") || parser.eat("in");
        PreparedOrCursor::Fetch { name: parser.name()?, motion, returns_rows }
    } else if parser.eat("close") {
        PreparedOrCursor::Close((!parser.eat("all")).then(|| parser.name()).transpose()?)
    } else {
        return Ok(None);
    }))
}

fn inner(parser: &mut Parser, sql: &str, is_change: bool) -> Result<NestedStatement> {
    if !is_change && (!starts_query(parser, 0) || change::comes_next(parser)) {
        return parser.mistake("a query");
    }
    let start = parser.peek_token_ref().span.start;
    Ok((Arc::new(statement(parser, sql)?), text_since(parser, sql, start)))
}

fn arguments(parser: &mut Parser, sql: &str) -> Result<Option<NestedStatement>> {
    if !parser.consume_token(&Token::LParen) {
        return Ok(None);
    }
    let start = parser.peek_token_ref().span.start;
    parser.separated(|parser| Ok(parser.parse_expr()?))?;
    let text = format!("SELECT {}", text_since(parser, sql, start));
    parser.expect_token(&Token::RParen)?;
    Ok(Some((Arc::new(Ast::Query(parse_query(&text)?)), text)))
}

fn motion(parser: &mut Parser) -> Result<FetchDirection> {
    let count = |parser: &mut Parser| match parser.peek_token_ref().token {
        Token::Number(..) | Token::Minus | Token::Plus => match parser.option_value()?.parse() {
            Ok(count) => Ok(count),
            Err(_) => parser.mistake("a whole number of rows"),
        },
        _ => Ok(if parser.eat("all") { i64::MAX } else { 1 }),
    };
    let words = [
        ("next", FetchDirection::Forward(1)),
        ("prior", FetchDirection::Forward(-1)),
        ("first", FetchDirection::Absolute(1)),
        ("last", FetchDirection::Absolute(-1)),
    ];
    Ok(match words.into_iter().find(|(word, _)| parser.eat(word)) {
        Some((_, motion)) => motion,
        None if parser.eat("absolute") => FetchDirection::Absolute(count(parser)?),
        None if parser.eat("relative") => FetchDirection::Relative(count(parser)?),
        None if parser.eat("backward") => FetchDirection::Forward(count(parser)?.saturating_neg()),
        None => {
            parser.eat("forward");
            FetchDirection::Forward(count(parser)?)
        }
    })
}
