//! The grammar of views, materialized or not.

use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use tarn_common::Result;
use tarn_common::error::unsupported;

use super::create_table::option;
use super::statement::{refuse_clause, written_name};
use super::tokens::{Words, text_since};
use super::{Ast, CreateRollup, CreateView, WrittenName};

fn name_and_columns(parser: &mut Parser) -> Result<(WrittenName, Vec<String>)> {
    let name = written_name(parser)?;
    Ok((name, if parser.peek_token_ref().token == Token::LParen { parser.list(Words::name)? } else { Vec::new() }))
}

fn as_query(
    parser: &mut Parser,
    sql: &str,
    (name, columns): (WrittenName, Vec<String>),
    or_replace: bool,
) -> Result<CreateView> {
    parser.expect("as")?;
    let start = parser.peek_token_ref().span.start;
    let query = parser.parse_query()?;
    Ok(CreateView { name, or_replace, columns, query, sql: text_since(parser, sql, start) })
}

pub(crate) fn create(parser: &mut Parser, sql: &str, or_replace: bool, is_temporary: bool) -> Result<Ast> {
    let mut names = name_and_columns(parser)?;
    if is_temporary {
        names.0.made_temporary()?;
    }
    refuse_clause(parser, "CREATE VIEW", &["with"])?;
    let view = as_query(parser, sql, names, or_replace)?;
    refuse_clause(parser, "CREATE VIEW", &["with"])?;
    Ok(Ast::CreateView(Box::new(view)))
}

pub(crate) fn create_materialized(parser: &mut Parser, sql: &str) -> Result<Ast> {
    let if_not_exists = parser.eat("if not exists");
    let names = name_and_columns(parser)?;
    let options = if parser.eat("with") { parser.list(option)? } else { Vec::new() };
    refuse_clause(parser, "CREATE MATERIALIZED VIEW", &["using", "tablespace", "partitioned"])?;
    let view = as_query(parser, sql, names, false)?;
    let with_data = parser.eat("with data") || !parser.eat("with no data");
    Ok(Ast::CreateRollup(Box::new(CreateRollup { view, if_not_exists, options, with_data })))
}

/// No refresh holds up a reader, so each is concurrent.
pub(crate) fn refresh(parser: &mut Parser) -> Result<Ast> {
    parser.eat("concurrently");
    let name = written_name(parser)?;
    if !parser.eat("with data") && parser.eat("with no data") {
        return Err(unsupported("REFRESH WITH NO DATA").with_hint("Drop the view, and create it WITH NO DATA."));
    }
    Ok(Ast::Refresh(name))
}
