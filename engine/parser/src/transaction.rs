//! The grammar of transaction control.

use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;
use tarn_common::Result;

use super::statement::{at_end, refuse_clause};
use super::tokens::Words;

/// Each is a setting's name without `default_`, and its value.
pub type Modes = Vec<(&'static str, &'static str)>;

#[derive(Debug)]
pub enum TransactionControl {
    Begin { tag: &'static str, modes: Modes },
    End { commits: bool, chains: bool },
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    SetModes(Modes),
    SetDefaultModes(Modes),
}

pub(crate) fn modes(parser: &mut Parser) -> Result<Modes> {
    let mut modes = Modes::new();
    while !at_end(parser) {
        if parser.eat("isolation level") {
            let levels = ["serializable", "repeatable read", "read committed", "read uncommitted"];
            let level = levels.into_iter().find(|level| parser.eat(level));
            modes.push(("transaction_isolation", level.map_or_else(|| parser.mistake("an isolation level"), Ok)?));
        } else if let Some((_, value)) =
            [("read only", "on"), ("read write", "off")].iter().find(|mode| parser.eat(mode.0))
        {
            modes.push(("transaction_read_only", value));
        } else if !parser.eat("deferrable") && !parser.eat("not deferrable") {
            // A transaction that only reads never fails here, which is all that DEFERRABLE asks for.
            refuse_clause(parser, "SET TRANSACTION", &["snapshot"])?;
            return parser.mistake("a transaction mode");
        }
        let _ = parser.consume_token(&Token::Comma);
    }
    Ok(modes)
}

/// `None` if the statement is of another kind.
pub(crate) fn parse(parser: &mut Parser) -> Result<Option<TransactionControl>> {
    let starts = ["begin", "start transaction", "commit", "end", "rollback", "abort", "savepoint", "release"];
    let Some(start) = starts.into_iter().find(|start| parser.eat(start)) else { return Ok(None) };
    let savepoint = |parser: &mut Parser| {
        parser.eat("savepoint");
        parser.name()
    };
    Ok(Some(match start {
        "savepoint" => TransactionControl::Savepoint(parser.name()?),
        "release" => TransactionControl::Release(savepoint(parser)?),
        "start transaction" => TransactionControl::Begin { tag: "START TRANSACTION", modes: modes(parser)? },
        _ => {
            let _ = parser.eat("work") || parser.eat("transaction");
            refuse_clause(parser, &start.to_uppercase(), &["prepared"])?;
            match start {
                "begin" => TransactionControl::Begin { tag: "BEGIN", modes: modes(parser)? },
                "rollback" if parser.eat("to") => TransactionControl::RollbackTo(savepoint(parser)?),
                _ => TransactionControl::End {
                    commits: matches!(start, "commit" | "end"),
                    chains: !parser.eat("and no chain") && parser.eat("and chain"),
                },
            }
        }
    }))
}
