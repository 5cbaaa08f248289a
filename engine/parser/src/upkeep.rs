//! The grammar of `OPTIMIZE`, `VACUUM` and `RESTORE`.

use sqlparser::ast::{Expr, Value};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use tarn_common::Result;
use tarn_common::error::{fail, unsupported};

use super::change::condition_after;
use super::statement::{at_end, refuse_clause, written_name};
use super::tokens::Words;
use super::{AsOf, WrittenName, name_of};

#[derive(Debug)]
pub struct Optimize {
    pub table: WrittenName,
    pub condition: Option<Expr>,
    pub z_order: Vec<String>,
}

#[derive(Debug)]
pub struct Vacuum {
    /// Empty for all.
    pub tables: Vec<WrittenName>,
    pub retention_ms: Option<i64>,
    pub is_dry_run: bool,
}

#[derive(Debug)]
pub struct Restore {
    pub table: WrittenName,
    pub version: (AsOf, Expr),
}

pub(crate) fn optimize(parser: &mut Parser) -> Result<Optimize> {
    parser.eat("table");
    let table = written_name(parser)?;
    let condition = condition_after(parser, "where")?;
    let z_order = match parser.eat("zorder by") {
        true if parser.peek_token_ref().token == Token::LParen => parser.list(Words::name)?,
        true => parser.separated(Words::name)?,
        false => Vec::new(),
    };
    Ok(Optimize { table, condition, z_order })
}

pub(crate) fn vacuum(parser: &mut Parser) -> Result<Vacuum> {
    let options = ["full", "freeze", "verbose", "analyze", "analyse"];
    if options.contains(&parser.peek_word().as_str()) || parser.peek_token_ref().token == Token::LParen {
        return Err(unsupported("VACUUM with PostgreSQL's options").with_hint("OPTIMIZE rewrites a table's files."));
    }
    let is_clause = match (parser.peek_word().as_str(), &parser.peek_nth_token_ref(1).token) {
        ("retain", Token::Number(..) | Token::Minus) => true,
        ("dry", next) => super::tokens::word(next).is_some_and(|word| word == "run"),
        _ => at_end(parser),
    };
    let tables = if is_clause { Vec::new() } else { parser.separated(written_name)? };
    let retention_ms = parser.eat("retain").then(|| duration_ms(parser)).transpose()?;
    Ok(Vacuum { tables, retention_ms, is_dry_run: parser.eat("dry run") })
}

pub(crate) fn restore(parser: &mut Parser) -> Result<Restore> {
    parser.eat("table");
    let table = written_name(parser)?;
    parser.expect("to")?;
    let version = if parser.eat("timestamp as of") {
        (AsOf::Timestamp, parser.parse_expr()?)
    } else {
        parser.expect("version as of")?;
        (AsOf::Version, version_expr(parser)?)
    };
    refuse_clause(parser, "RESTORE", &["with"])?;
    Ok(Restore { table, version })
}

/// A bare name stands for the tag or branch of that name.
pub(crate) fn version_expr(parser: &mut Parser) -> Result<Expr> {
    Ok(match parser.parse_expr()? {
        Expr::Identifier(name) => Expr::value(Value::SingleQuotedString(name_of(&name))),
        other => other,
    })
}

pub(crate) fn duration_ms(parser: &mut Parser) -> Result<i64> {
    let count = parser.option_value()?;
    let unit = parser.peek_word();
    let units = [("day", 86_400_000.0), ("hour", 3_600_000.0), ("minute", 60_000.0), ("second", 1000.0)];
    let Some((_, unit_ms)) = units.iter().find(|(name, _)| unit.strip_suffix('s').unwrap_or(&unit) == *name) else {
        return parser.mistake("DAYS, HOURS, MINUTES or SECONDS");
    };
    parser.advance_token();
    match count.parse::<f64>() {
        Ok(count) if count >= 0.0 => Ok((count * unit_ms).ceil() as i64),
        _ => fail!(INVALID_PARAMETER, "RETAIN needs a number that is not negative, not {count}"),
    }
}
