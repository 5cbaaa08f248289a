//! A long `INSERT ... VALUES`, as a dump has. Its tree would be a hundred times its text, so only its first row goes
//! into that. The others stay text, in pieces that are parsed and bound one at a time.

use std::ops::Range;

use sqlparser::ast;
use sqlparser::tokenizer::{Location, Span, Token};
use tarn_common::Result;

use super::change::bare_values;
use super::token_stream::TokenStream;
use super::tokens::{Words, parser, word};
use super::{Ast, ChangeKind};

const PIECE_BYTES: usize = 128 << 10;

/// Some rows of a `VALUES` list, from the comma before the first. None has a subquery.
#[derive(Debug)]
pub struct Piece {
    text: Box<str>,
    start: Location,
}

/// The rows of one list after its first.
pub(crate) struct Tail {
    place: Range<usize>,
    span: Span,
    pieces: Vec<Piece>,
}

impl Piece {
    pub fn parse(&self) -> Result<ast::Values> {
        let in_statement = |own: Location| match own.line {
            0 => own,
            1 => Location::new(self.start.line, self.start.column + own.column - 1),
            line => Location::new(self.start.line + line - 1, own.column),
        };
        let mut tokens = parser(&self.text)?.into_tokens();
        for token in &mut tokens {
            token.span = Span::new(in_statement(token.span.start), in_statement(token.span.end));
        }
        let mut parser = parser("")?.with_tokens_with_locations(tokens);
        parser.expect_token(&Token::Comma)?;
        let values = parser.parse_values(false, false)?;
        if parser.peek_token_ref().token == Token::EOF { Ok(values) } else { parser.mistake("a row") }
    }
}

fn location_after(start: Location, text: &str) -> Location {
    match text.rsplit_once('\n') {
        None => Location::new(start.line, start.column + text.chars().count() as u64),
        Some((_, last)) => {
            Location::new(start.line + text.matches('\n').count() as u64, 1 + last.chars().count() as u64)
        }
    }
}

/// Reads a statement's tokens. Gives where its first row ends, and then each piece, if it inserts a list of plain rows.
fn piece_ends(tokens: &mut impl Iterator<Item = (Token, Range<usize>)>) -> Option<Vec<usize>> {
    (word(&tokens.next()?.0)? == "insert").then_some(())?;
    tokens.find(|(token, _)| word(token).is_some_and(|word| word == "values"))?;
    let mut ends = Vec::new();
    let mut last_end = 0;
    while tokens.next().is_some_and(|(token, _)| token == Token::LParen) {
        let mut depth = 1;
        while depth > 0 {
            let (token, place) = tokens.next()?;
            depth += i32::from(token == Token::LParen) - i32::from(token == Token::RParen);
            last_end = place.end;
            if word(&token).is_some_and(|word| ["select", "values", "table"].contains(&word.as_str())) {
                return None;
            }
        }
        if ends.last().is_none_or(|end| last_end - end >= PIECE_BYTES) {
            ends.push(last_end);
        }
        if tokens.next().is_none_or(|(token, _)| token != Token::Comma) {
            break;
        }
    }
    ends.push(last_end);
    ends.dedup();
    Some(ends)
}

/// Those of the long lists in `sql`, in order.
pub(crate) fn tails(sql: &str) -> Vec<Tail> {
    if sql.len() < 2 * PIECE_BYTES {
        return Vec::new();
    }
    let mut tokens = TokenStream::new(sql).peekable();
    let mut tails = Vec::new();
    let mut offset = 0;
    let mut location = Location::new(1, 1);
    let mut move_to = |next: usize| {
        location = location_after(location, &sql[offset..next]);
        offset = next;
        location
    };
    while tokens.peek().is_some() {
        let mut statement = tokens.by_ref().take_while(|(token, _)| *token != Token::SemiColon).fuse();
        let ends = piece_ends(&mut statement);
        statement.for_each(drop);
        let Some(ends @ [first, .., last]) = ends.as_deref() else { continue };
        let start = move_to(*first);
        let pieces = ends.windows(2).map(|own| Piece { text: sql[own[0]..own[1]].into(), start: move_to(own[0]) });
        let pieces = pieces.collect();
        tails.push(Tail { place: *first..*last, span: Span::new(start, move_to(*last)), pieces });
    }
    tails
}

/// `sql` with a comment in the place of each tail. All else keeps its line and column.
pub(crate) fn without(sql: &str, tails: &[Tail]) -> String {
    let mut rest = String::new();
    let mut offset = 0;
    for Tail { place, span: Span { start, end }, .. } in tails {
        rest += &sql[offset..place.start];
        let mut columns = end.column - 1;
        match end.line - start.line {
            0 => columns -= start.column - 1,
            lines => rest += &format!("/*{}*/\n", "\n".repeat(lines as usize - 1)),
        }
        rest += &match (columns as usize).checked_sub("/**/".len()) {
            Some(inside) => format!("/*{}*/", "x".repeat(inside)),
            None => " ".repeat(columns as usize),
        };
        offset = place.end;
    }
    rest + &sql[offset..]
}

/// Gives each tail back to its statement, and checks its syntax. False if one was not the end of an `INSERT`'s whole
/// source after all, as under a `LIMIT`.
pub(crate) fn attach(tails: Vec<Tail>, statements: &mut [(Ast, &str)]) -> Result<bool> {
    let mut tails = tails.into_iter().peekable();
    for (statement, _) in statements {
        if let Ast::Change(change) = statement
            && let ChangeKind::Insert(insert) = &mut change.kind
            && let Some([row]) = insert.source.as_deref().and_then(bare_values).map(|values| values.rows.as_slice())
            && let Some(tail) = tails.next_if(|tail| tail.span.start == row.closing_token.0.span.end)
        {
            tail.pieces.iter().try_for_each(|piece| piece.parse().map(drop))?;
            insert.more_rows = tail.pieces;
        }
    }
    Ok(tails.next().is_none())
}
