//! The grammar of statements.

use sqlparser::ast;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use tarn_common::error::unsupported;
use tarn_common::interrupt::Interrupt;
use tarn_common::memory::{Account, check_stopped};
use tarn_common::{Result, words};

use super::tokens::{Words, offsets, parser, word};
use super::{Ast, CreateTable, Drop, ExplainOptions, ObjectType, TransactionControl, WrittenName};
use super::{
    alter_table, annotation, attach, change, copy, create_table, cursor, govern, long_insert, transaction, upkeep, view,
};

/// Each statement, with its text. Its tree can be a hundred times as large, so parsing has an account of its own.
pub fn parse(sql: &str) -> Result<Vec<(Ast, &str)>> {
    Account::open(Interrupt::default()).enter(|| {
        let parsed = with_long_inserts_apart(sql);
        check_stopped().and(parsed)
    })
}

fn with_long_inserts_apart(sql: &str) -> Result<Vec<(Ast, &str)>> {
    let tails = long_insert::tails(sql);
    if !tails.is_empty() {
        let mut parsed = statements(parser(&long_insert::without(sql, &tails))?, sql)?;
        if long_insert::attach(tails, &mut parsed)? {
            return Ok(parsed);
        }
    }
    statements(parser(sql)?, sql)
}

fn statements<'s>(mut parser: Parser, sql: &'s str) -> Result<Vec<(Ast, &'s str)>> {
    let (mut statements, mut ends) = (Vec::new(), Vec::new());
    loop {
        check_stopped()?;
        while parser.consume_token(&Token::SemiColon) {}
        if parser.peek_token_ref().token == Token::EOF {
            let ends = offsets(sql, ends);
            return Ok(statements.into_iter().zip(ends.chunks(2).map(|own| sql[own[0]..own[1]].trim_end())).collect());
        }
        ends.push(parser.peek_token_ref().span.start);
        statements.push(statement(&mut parser, sql)?);
        ends.push(parser.peek_token_ref().span.start);
        if !at_end(&parser) {
            return parser.mistake("the end of the statement");
        }
    }
}

/// For the text of a view.
pub fn parse_query(sql: &str) -> Result<Box<ast::Query>> {
    parser(sql).and_then(|mut parser| Ok(parser.parse_query()?)).map_err(tarn_common::Error::unlocated)
}

/// Whether the token this far ahead starts a query.
pub(crate) fn starts_query(parser: &Parser, ahead: usize) -> bool {
    let token = &parser.peek_nth_token_ref(ahead).token;
    *token == Token::LParen || word(token).is_some_and(|word| ["select", "with", "values"].contains(&word.as_str()))
}

pub(crate) fn cascades(parser: &mut Parser) -> bool {
    !parser.eat("restrict") && parser.eat("cascade")
}

pub(crate) fn at_end(parser: &Parser) -> bool {
    matches!(parser.peek_token_ref().token, Token::SemiColon | Token::EOF)
}

pub(crate) fn written_name(parser: &mut Parser) -> Result<WrittenName> {
    if words::is_reserved(&parser.peek_word()) {
        return parser.mistake("a name");
    }
    WrittenName::new(&parser.parse_object_name(false)?)
}

/// Refuses the clause that comes next, if it starts with one of `starts`.
pub(crate) fn refuse_clause(parser: &Parser, statement: &str, starts: &[&str]) -> Result<()> {
    match parser.peek_word() {
        word if starts.contains(&word.as_str()) => {
            Err(unsupported(format!("{statement} with {}", word.to_uppercase())))
        }
        _ => Ok(()),
    }
}

pub(crate) fn statement(parser: &mut Parser, sql: &str) -> Result<Ast> {
    let first = parser.peek_word();
    if let Some(control) = transaction::parse(parser)? {
        return Ok(Ast::Transaction(control));
    }
    if change::comes_next(parser) {
        return Ok(Ast::Change(Box::new(change::parse(parser)?)));
    }
    if starts_query(parser, 0) {
        return query(parser.parse_query()?);
    }
    if let Some(kept) = cursor::parse(parser, sql)? {
        return Ok(Ast::PreparedOrCursor(kept));
    }
    if let Some(statement) = govern::parse(parser, sql)? {
        return Ok(Ast::Govern(statement.into()));
    }
    let all_or_setting = |parser: &mut Parser| (!parser.eat("all")).then(|| setting_name(parser)).transpose();
    match first.as_str() {
        _ if parser.eat("copy") => Ok(Ast::Copy(Box::new(copy::parse(parser)?))),
        _ if parser.eat("comment on") => annotation::comment(parser),
        _ if parser.eat("drop index") => annotation::drop_index(parser),
        _ if parser.eat("analyze") || parser.eat("analyse") => {
            Ok(Ast::Analyze(if at_end(parser) { Vec::new() } else { parser.separated(written_name)? }))
        }
        _ if parser.eat("discard temp") || parser.eat("discard temporary") => Ok(Ast::DiscardTemporary),
        _ if parser.eat("discard plans") => Ok(Ast::Idle("DISCARD PLANS")),
        _ if parser.eat("discard sequences") => Ok(Ast::Idle("DISCARD SEQUENCES")),
        _ if parser.eat("unlisten") => {
            if parser.consume_token(&Token::Mul) { Ok(()) } else { parser.name().map(|_| ()) }
                .map(|()| Ast::Idle("UNLISTEN"))
        }
        _ if parser.eat("create subscription") => super::subscription::parse(parser, "CREATE"),
        _ if parser.eat("alter subscription") => super::subscription::parse(parser, "ALTER"),
        _ if parser.eat("drop subscription") => super::subscription::parse(parser, "DROP"),
        _ if parser.eat("create") => create(parser, sql),
        _ if parser.eat("drop") => drop(parser),
        _ if parser.eat("undrop table") => Ok(Ast::Undrop(written_name(parser)?)),
        _ if parser.eat("alter table") => alter_table::parse(parser, sql, ObjectType::Table),
        _ if parser.eat("alter view") => alter_table::parse(parser, sql, ObjectType::View),
        _ if parser.eat("alter materialized view") => alter_table::parse(parser, sql, ObjectType::Rollup),
        _ if parser.eat("attach") => attach::attach(parser),
        _ if parser.eat("detach") => attach::detach(parser),
        _ if parser.eat("replay") => replay(parser),
        _ if parser.eat("refresh materialized view") => view::refresh(parser),
        _ if parser.eat("truncate") => truncate(parser),
        _ if parser.eat("restore") => Ok(Ast::Restore(Box::new(upkeep::restore(parser)?))),
        _ if parser.eat("optimize") => Ok(Ast::Optimize(Box::new(upkeep::optimize(parser)?))),
        _ if parser.eat("vacuum") => Ok(Ast::Vacuum(upkeep::vacuum(parser)?)),
        _ if parser.eat("set") => set(parser),
        _ if parser.eat("reset") => Ok(Ast::Reset(all_or_setting(parser)?)),
        _ if parser.eat("show") => Ok(Ast::Show(all_or_setting(parser)?)),
        _ if parser.eat("explain") => explain(parser, sql),
        _ if parser.eat("discard all") => Ok(Ast::DiscardAll),
        _ if parser.eat("deallocate prepare") || parser.eat("deallocate") => {
            Ok(Ast::Deallocate((!parser.eat("all")).then(|| parser.name()).transpose()?))
        }
        _ if parser.eat("alter default privileges") => Err(unsupported("ALTER DEFAULT PRIVILEGES")),
        word if word == "discard" || words::starts_statement(word) => Err(unsupported(word.to_uppercase())),
        _ => parser.mistake("a statement"),
    }
}

/// `SELECT INTO` creates a table.
fn query(mut query: Box<ast::Query>) -> Result<Ast> {
    let ast::SetExpr::Select(select) = query.body.as_mut() else { return Ok(Ast::Query(query)) };
    let Some(into) = select.into.take() else { return Ok(Ast::Query(query)) };
    let table = CreateTable::named(WrittenName::new(&into.name)?, into.temporary)?;
    Ok(Ast::CreateTable(Box::new(CreateTable { query: Some(query), ..table })))
}

fn other_kind<T>(parser: &Parser, verb: &str) -> Result<T> {
    match parser.peek_word() {
        kind if words::starts_object_kind(&kind) => Err(unsupported(format!("{verb} {}", kind.to_uppercase()))),
        _ => parser.mistake("SCHEMA, TABLE or VIEW"),
    }
}

fn create(parser: &mut Parser, sql: &str) -> Result<Ast> {
    let or_replace = parser.eat("or replace");
    let mut phrases =
        ["temp", "temporary", "local temp", "local temporary", "global temp", "global temporary"].into_iter();
    let is_temporary = phrases.any(|phrase| parser.eat(phrase));
    if parser.eat("view") {
        return view::create(parser, sql, or_replace, is_temporary);
    }
    if or_replace {
        refuse_clause(parser, "CREATE OR REPLACE", &["table", "schema", "materialized", "external"])?;
    // An unlogged table may be lost in a crash, and need not be.
    } else if parser.eat("table") || !is_temporary && parser.eat("unlogged table") {
        return Ok(Ast::CreateTable(Box::new(create_table::parse(parser, sql, is_temporary)?)));
    } else if is_temporary {
        return other_kind(parser, "CREATE TEMPORARY");
    } else if parser.eat("external table") {
        return Ok(Ast::CreateExternal(super::external::parse(parser)?.into()));
    } else if parser.eat("materialized view") {
        return view::create_materialized(parser, sql);
    } else if parser.eat("index") {
        return annotation::create_index(parser, false);
    } else if parser.eat("unique index") {
        return annotation::create_index(parser, true);
    } else if parser.eat("schema") {
        let if_not_exists = parser.eat("if not exists");
        refuse_clause(parser, "CREATE SCHEMA", &["authorization"])?;
        let name = parser.name()?;
        refuse_clause(parser, "CREATE SCHEMA", &["authorization", "create", "grant", "with", "location"])?;
        return Ok(Ast::CreateSchema { name, if_not_exists });
    }
    other_kind(parser, "CREATE")
}

fn drop(parser: &mut Parser) -> Result<Ast> {
    let Some(kind) = ObjectType::ALL.into_iter().find(|kind| parser.eat(kind.words())) else {
        return other_kind(parser, "DROP");
    };
    let if_exists = parser.eat("if exists");
    let names = parser.separated(|parser| match kind {
        ObjectType::Schema => Ok(WrittenName { schema: None, name: parser.name()? }),
        _ => written_name(parser),
    })?;
    let cascade = cascades(parser);
    refuse_clause(parser, "DROP", &["purge"])?;
    Ok(Ast::Drop(Drop { kind, names, if_exists, cascade }))
}

/// No table has a child or a foreign key, so the options about those change nothing.
fn truncate(parser: &mut Parser) -> Result<Ast> {
    parser.eat("table");
    let tables = parser.separated(|parser| {
        parser.eat("only");
        written_name(parser)
    })?;
    let restarts = !parser.eat("continue identity") && parser.eat("restart identity");
    cascades(parser);
    Ok(Ast::Truncate { tables, restarts })
}

fn replay(parser: &mut Parser) -> Result<Ast> {
    if parser.eat("last_query_id") {
        return Ok(parser
            .expect_token(&Token::LParen)
            .and(parser.expect_token(&Token::RParen))
            .map(|_| Ast::Replay(None))?);
    }
    match parser.peek_token_ref().token {
        Token::SingleQuotedString(_) => Ok(Ast::Replay(Some(parser.option_value()?))),
        _ => parser.mistake("a query's id in single quotes"),
    }
}

pub(crate) fn setting_name(parser: &mut Parser) -> Result<String> {
    let phrases = [
        ("time zone", "timezone"),
        ("transaction isolation level", "transaction_isolation"),
        ("session authorization", "session_authorization"),
    ];
    match phrases.into_iter().find(|(phrase, _)| parser.eat(phrase)) {
        Some((_, name)) => Ok(name.to_owned()),
        None => Ok(super::name_parts(&parser.parse_object_name(false)?)?.join(".").to_lowercase()),
    }
}

fn set(parser: &mut Parser) -> Result<Ast> {
    let is_local = !parser.eat("session") && parser.eat("local");
    if parser.eat("transaction") {
        return Ok(Ast::Transaction(TransactionControl::SetModes(transaction::modes(parser)?)));
    }
    if parser.eat("characteristics as transaction") {
        return Ok(Ast::Transaction(TransactionControl::SetDefaultModes(transaction::modes(parser)?)));
    }
    refuse_clause(parser, "SET", &["constraints"])?;
    let is_assigned = matches!(parser.peek_nth_token_ref(1).token, Token::Eq)
        || word(&parser.peek_nth_token_ref(1).token).is_some_and(|word| word == "to");
    let phrases = [
        ("time zone", "timezone"),
        ("names", "client_encoding"),
        ("schema", "search_path"),
        ("authorization", "session_authorization"),
        ("role", "role"),
    ];
    let name = match phrases.into_iter().find(|(phrase, _)| !is_assigned && parser.eat(phrase)) {
        Some((_, name)) => name.to_owned(),
        None => {
            let name = setting_name(parser)?;
            if !parser.consume_token(&Token::Eq) {
                parser.expect("to")?;
            }
            name
        }
    };
    if name == "timezone" {
        refuse_clause(parser, "SET TIME ZONE", &["interval"])?;
    }
    let is_default = parser.eat("default") || name == "timezone" && parser.eat("local");
    Ok(Ast::Set { name, is_local, values: (!is_default).then(|| parser.separated(Words::option_value)).transpose()? })
}

fn explain(parser: &mut Parser, sql: &str) -> Result<Ast> {
    let options = ExplainOptions::parse(parser)?;
    if ["explain", "attach"].contains(&parser.peek_word().as_str()) {
        return parser.mistake("a statement");
    }
    match statement(parser, sql)? {
        Ast::Subscription(own) => Err(unsupported(format!("EXPLAIN of {}", own.tag()))),
        explained => Ok(Ast::Explain { options, statement: Box::new(explained) }),
    }
}
