//! A row of JSON as a flat list of its values and keys, each before those that it holds.

use std::borrow::Cow;
use std::ops::Range;

use tarn_common::error::fail;
use tarn_common::{Error, Result, SqlState};
use tarn_storage::Buffer;
use tarn_types::json::{self, TokenKind};

use crate::scan::text_files::Limits;

/// Types are walked by recursion.
const DEEPEST: usize = 128;

struct Node {
    /// In the row's text, which is at most 1 GB.
    span: Range<u32>,
    /// With all that it holds.
    nodes: u32,
}

pub(super) struct Tape<'l> {
    nodes: Vec<Node>,
    /// The nodes of the containers that have not yet ended.
    open: Vec<usize>,
    limits: &'l Limits,
    reserved: Option<Buffer>,
}

#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    row: &'a str,
    /// Its own comes first.
    nodes: &'a [Node],
}

pub(super) fn too_many_values() -> Error {
    SqlState::LIMIT_EXCEEDED
        .error("it has too many values for --memory-limit; one object may wrap all the rows")
        .with_hint("Write one object for each row, or raise --memory-limit.")
}

impl<'l> Tape<'l> {
    pub(super) fn new(limits: &'l Limits) -> Self {
        Self { nodes: Vec::new(), open: Vec::new(), limits, reserved: None }
    }

    pub(super) fn parse<'a>(&'a mut self, row: &'a str) -> Result<Value<'a>> {
        let Self { nodes, open, limits, reserved } = self;
        let capacity = nodes.capacity();
        nodes.clear();
        open.clear();
        json::walk_with_nan(row, |role, token| {
            let start = (token.as_ptr().addr() - row.as_ptr().addr()) as u32;
            let end = start + token.len() as u32;
            match role {
                TokenKind::Colon | TokenKind::Comma => {}
                TokenKind::Close => {
                    let own = open.pop().unwrap_or_default();
                    nodes[own].span.end = end;
                    nodes[own].nodes = (nodes.len() - own) as u32;
                }
                _ if nodes.len() >= limits.longest_row / 8 => return Err(too_many_values()),
                TokenKind::Open if open.len() == DEEPEST => {
                    fail!(TOO_COMPLEX, "it is nested more than {DEEPEST} levels deep")
                }
                _ => {
                    if role == TokenKind::Open {
                        open.push(nodes.len());
                    }
                    nodes.push(Node { span: start..end, nodes: 1 });
                }
            }
            Ok(())
        })?;
        if nodes.capacity() > capacity {
            *reserved = Some(limits.reserve(nodes.capacity() * size_of::<Node>())?);
        }
        Ok(Value { row, nodes })
    }
}

fn unquote(token: &str) -> Result<Cow<'_, str>> {
    if !token.contains('\\') {
        return Ok(token[1..token.len() - 1].into());
    }
    let invalid = |_| SqlState::INVALID_TEXT.error("a Unicode surrogate lacks its other half");
    serde_json::from_str::<String>(token).map(Cow::Owned).map_err(invalid)
}

impl<'a> Value<'a> {
    /// As it was written.
    pub(super) fn raw(self) -> &'a str {
        let span = &self.nodes[0].span;
        &self.row[span.start as usize..span.end as usize]
    }

    /// It tells the value's kind.
    pub(super) fn first_byte(self) -> u8 {
        self.row.as_bytes()[self.nodes[0].span.start as usize]
    }

    /// An object's keys count too.
    pub(super) fn elements(self) -> impl Iterator<Item = Self> {
        let mut rest = &self.nodes[1..];
        std::iter::from_fn(move || {
            let length = rest.first()?.nodes as usize;
            Some(Self { row: self.row, nodes: rest.split_off(..length)? })
        })
    }

    pub(super) fn members(self) -> impl Iterator<Item = Result<(Cow<'a, str>, Self)>> {
        let mut elements = self.elements();
        std::iter::from_fn(move || elements.next().zip(elements.next()))
            .map(|(key, value)| Ok((unquote(key.raw())?, value)))
    }

    /// A string's own text, and anything else as JSON, the same however the file is laid out.
    pub(super) fn text(self) -> Result<Cow<'a, str>> {
        match self.first_byte() {
            b'"' => unquote(self.raw()),
            b'{' | b'[' => {
                let mut compact = String::new();
                json::walk_with_nan(self.raw(), |_, token| {
                    if token.starts_with('"') {
                        json::quote(&unquote(token)?, &mut compact);
                    } else {
                        compact.push_str(token);
                    }
                    Ok(())
                })?;
                Ok(compact.into())
            }
            _ => Ok(self.raw().into()),
        }
    }
}
