//! A row of JSON as a flat list of its values and keys, each before those that it holds.

use std::borrow::Cow;
use std::ops::Range;

use tarn_common::error::fail;
use tarn_common::{Error, Result, SqlState};
use tarn_storage::Buffer;
use tarn_types::json::{self, TokenKind};

use super::quick;
use crate::scan::text_files::Limits;

/// Types are walked by recursion.
const DEEPEST: usize = 128;

pub(super) struct Node {
    /// In the row's text, which is at most 1 GB.
    pub span: Range<u32>,
    /// With all that it holds.
    pub nodes: u32,
    /// False only for a string that surely has no backslash.
    pub may_have_escapes: bool,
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

    /// The object that `bytes` start with, if it is whole, short and ordinary.
    pub(super) fn parse_quickly<'a>(&'a mut self, bytes: &'a [u8]) -> Option<Value<'a>> {
        self.nodes.clear();
        let length = quick::parse(bytes, &mut self.nodes)?;
        Some(Value { row: str::from_utf8(&bytes[..length]).ok()?, nodes: &self.nodes })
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
                    nodes.push(Node { span: start..end, nodes: 1, may_have_escapes: true });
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
    #[inline]
    pub(super) fn raw(self) -> &'a str {
        let span = &self.nodes[0].span;
        &self.row[span.start as usize..span.end as usize]
    }

    /// It tells the value's kind.
    #[inline]
    pub(super) fn first_byte(self) -> u8 {
        self.row.as_bytes()[self.nodes[0].span.start as usize]
    }

    /// Where it holds `inner`.
    pub(super) fn offset_of(self, inner: Self) -> usize {
        (inner.nodes.as_ptr().addr() - self.nodes.as_ptr().addr()) / size_of::<Node>()
    }

    #[inline]
    pub(super) fn at(self, offset: usize) -> Self {
        Self { row: self.row, nodes: &self.nodes[offset..][..self.nodes[offset].nodes as usize] }
    }

    #[inline]
    fn unquoted(self) -> Result<Cow<'a, str>> {
        let raw = self.raw();
        if self.nodes[0].may_have_escapes { unquote(raw) } else { Ok(raw[1..raw.len() - 1].into()) }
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
            .map(|(key, value)| Ok((key.unquoted()?, value)))
    }

    /// A string's own text, and anything else as JSON, the same however the file is laid out.
    #[inline]
    pub(super) fn text(self) -> Result<Cow<'a, str>> {
        match self.first_byte() {
            b'"' => self.unquoted(),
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
