//! `VERSION AS OF` and `TIMESTAMP AS OF` after a table's name. sqlparser knows only some spellings,
//! so each becomes an argument list, which it accepts there, with a first argument that no text can spell.

use sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, TokenWithSpan};
use tarn_common::Result;

use super::tokens::{Words, word};

/// The dialect has no such quote.
const MARK: char = '`';

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AsOf {
    Version,
    Timestamp,
}

const SPELLINGS: [(&str, AsOf); 4] = [
    ("version", AsOf::Version),
    ("system_version", AsOf::Version),
    ("timestamp", AsOf::Timestamp),
    ("system_time", AsOf::Timestamp),
];

impl AsOf {
    /// The clause that a table's arguments stand for, if they do.
    pub fn from_arguments(arguments: &[FunctionArg]) -> Option<(Self, &Expr)> {
        use {FunctionArg::Unnamed, FunctionArgExpr::Expr as Plain};
        let [Unnamed(Plain(Expr::Identifier(mark))), Unnamed(Plain(value))] = arguments else { return None };
        let (_, kind) = SPELLINGS.iter().find(|(name, _)| mark.quote_style == Some(MARK) && mark.value == *name)?;
        Some((*kind, value))
    }
}

pub(crate) fn may_occur(tokens: &[TokenWithSpan]) -> bool {
    tokens.iter().any(|token| matches!(&token.token, Token::Word(word) if word.value.eq_ignore_ascii_case("of")))
}

pub(crate) fn as_arguments(mut parser: Parser) -> Result<Vec<TokenWithSpan>> {
    let mut tokens = Vec::new();
    let mut follows_name = false;
    while parser.peek_token_ref().token != Token::EOF {
        let span = parser.peek_token_ref().span;
        let mut eats = |name: &str| parser.eat(&format!("for {name} as of")) || parser.eat(&format!("{name} as of"));
        let Some((name, _)) = SPELLINGS.iter().find(|(name, _)| follows_name && eats(name)) else {
            let token = parser.next_token();
            follows_name = matches!(token.token, Token::Word(_))
                && word(&token.token).is_none_or(|word| !tarn_common::words::is_reserved(&word));
            tokens.push(token);
            continue;
        };
        let start = parser.index();
        parser.parse_expr()?;
        let added = |token| TokenWithSpan::new(token, span);
        tokens.extend([Token::LParen, Token::make_word(name, Some(MARK)), Token::Comma].map(added));
        tokens.extend((start..parser.index()).map(|index| parser.token_at(index).clone()));
        tokens.push(added(Token::RParen));
        follows_name = false;
    }
    Ok(tokens)
}
