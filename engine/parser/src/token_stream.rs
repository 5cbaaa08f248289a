//! The tokens of a text of any length. They take a hundred times its room, so they are made a window at a time.

use std::ops::Range;

use sqlparser::tokenizer::{Token, Tokenizer};

use super::dialect::Tarn;
use super::tokens::offsets;

const WINDOW_BYTES: usize = 64 << 10;

/// Each token but blanks and comments, with its place.
pub(crate) struct TokenStream<'a> {
    sql: &'a str,
    ready: std::vec::IntoIter<(Token, Range<usize>)>,
    /// Where the next window starts.
    start: usize,
    /// Whether the tokens ended early, as they do at a string that is never closed.
    has_failed: bool,
}

impl<'a> TokenStream<'a> {
    pub(crate) fn new(sql: &'a str) -> Self {
        Self { sql, ready: Vec::new().into_iter(), start: 0, has_failed: false }
    }

    /// A window can end inside a token, so only the tokens up to its last comma or semicolon count.
    fn read_window(&mut self) {
        let rest = &self.sql[self.start..];
        let mut tokens = Vec::new();
        let mut bytes = WINDOW_BYTES;
        let is_last = loop {
            let window = &rest[..rest.ceil_char_boundary(bytes)];
            tokens.clear();
            let has_failed = Tokenizer::new(&Tarn, window).tokenize_with_location_into_buf(&mut tokens).is_err();
            if window.len() == rest.len() {
                self.has_failed = has_failed;
                break true;
            }
            if let Some(last) = tokens.iter().rposition(|own| matches!(own.token, Token::Comma | Token::SemiColon)) {
                tokens.truncate(last + 1);
                break false;
            }
            bytes *= 4;
        };
        tokens.retain(|own| !matches!(own.token, Token::Whitespace(_)));
        let ends = offsets(rest, tokens.iter().flat_map(|own| [own.span.start, own.span.end]));
        let places = ends.chunks(2).map(|own| self.start + own[0]..self.start + own[1]);
        self.ready = Vec::from_iter(tokens.into_iter().map(|own| own.token).zip(places)).into_iter();
        self.start += ends.last().filter(|_| !is_last).unwrap_or(&rest.len());
    }
}

impl Iterator for TokenStream<'_> {
    type Item = (Token, Range<usize>);

    fn next(&mut self) -> Option<Self::Item> {
        if self.ready.as_slice().is_empty() && self.start < self.sql.len() {
            self.read_window();
        }
        self.ready.next()
    }
}

/// Splits a script after each semicolon that ends a statement. Gives the statements, and the
/// unfinished rest, which is empty if it holds only blanks and comments.
pub fn split_statements(script: &str) -> (Vec<&str>, &str) {
    let mut tokens = TokenStream::new(script);
    let mut statements = Vec::new();
    let mut start = 0;
    let mut has_rest = false;
    for (token, place) in &mut tokens {
        has_rest = token != Token::SemiColon;
        if !has_rest {
            statements.push(&script[start..place.end]);
            start = place.end;
        }
    }
    (statements, if has_rest || tokens.has_failed { &script[start..] } else { "" })
}
