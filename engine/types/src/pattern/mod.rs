//! `LIKE`, `SIMILAR TO` and regular expressions.

mod division;
mod matcher;
mod outline;
mod syntax;
mod tree;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use datafusion::logical_expr::{Expr, Like};
use memchr::memmem::Finder;
use tarn_common::Result;
use tarn_common::error::fail;

use matcher::Regex;
pub use syntax::Flags;

use super::function::{Identity, Properties};
use super::kernel::{Arguments, call};
use super::{SqlType, Typed};

/// Respells a pattern so that its escape character is the backslash.
fn with_backslash_escapes(pattern: &str, escape: Option<char>, out: &mut String) -> Result<()> {
    let mut chars = pattern.chars();
    while let Some(c) = chars.next() {
        match (Some(c) == escape, c) {
            (true, _) => match chars.next() {
                Some(special @ ('%' | '_' | '\\')) => out.extend(['\\', special]),
                Some(plain) => out.push(plain),
                None => fail!(INVALID_ESCAPE, "LIKE pattern must not end with escape character"),
            },
            (false, '\\') => out.push_str("\\\\"),
            (false, c) => out.push(c),
        }
    }
    Ok(())
}

pub(crate) fn like_escape(pattern: Typed, escape: Option<char>) -> Typed {
    call(Identity::LikeEscape(escape).with(Properties::STRICT), SqlType::Text, [pattern], move |a| {
        let patterns = a.strings(0)?;
        a.build_text(|row, out| with_backslash_escapes(patterns.value(row), escape, out))
    })
}

/// Both arguments are text.
pub fn like(text: Typed, pattern: Typed, escape: Option<char>, ignore_case: bool) -> Typed {
    let pattern = like_escape(pattern, escape);
    // Arrow would compile a regular expression for a pattern with `%` in the middle.
    if let Some(literal) =
        pattern.literal_text().filter(|p| !ignore_case && !p.contains(['_', '\\']) && p.trim_matches('%').contains('%'))
    {
        let pieces: Vec<_> = literal.split('%').map(|piece| Finder::new(piece).into_owned()).collect();
        return call(Identity::Like.with(Properties::TOTAL), SqlType::Bool, [text, pattern], move |a| {
            let texts = a.strings(0)?;
            a.build_bool(|row| Ok(has_pieces(texts.value(row).as_bytes(), &pieces).is_some()))
        });
    }
    Typed::boolean(Expr::Like(Like::new(false, Box::new(text.expr), Box::new(pattern.expr), None, ignore_case)))
}

/// The first piece must start the text, the last must end it, and the rest come between in order.
fn has_pieces(text: &[u8], pieces: &[Finder]) -> Option<()> {
    let [first, middle @ .., last] = pieces else { return None };
    // Comparing with an empty needle is slow: its pointer dangles, and the masked load traps.
    let rest = if first.needle().is_empty() { text } else { text.strip_prefix(first.needle())? };
    let rest = if last.needle().is_empty() { rest } else { rest.strip_suffix(last.needle())? };
    middle.iter().try_fold(rest, |rest, piece| Some(&rest[piece.find(rest)? + piece.needle().len()..])).map(|_| ())
}

/// Writes the regular expression for a `SIMILAR TO` pattern. What stands between two escaped `"` becomes its one group.
pub fn similar_as_regex(pattern: &str, escape: Option<char>, out: &mut String) -> Result<()> {
    let mut chars = pattern.chars();
    let mut separators = ["){1,1}?(", "){1,1}(?:"].into_iter();
    // How many brackets are open, and where the members of the outermost start. A `]` there is one of them.
    let (mut depth, mut members) = (0, 0);
    out.push_str("^(?:");
    while let Some(c) = chars.next() {
        match c {
            _ if Some(c) == escape => match chars.next() {
                Some('"') if depth == 0 => match separators.next() {
                    Some(separator) => out.push_str(separator),
                    None => {
                        fail!(INVALID_REGEX, "a SIMILAR pattern may have at most two escape-double-quote separators")
                    }
                },
                escaped => out.extend(escaped.into_iter().flat_map(|escaped| ['\\', escaped])),
            },
            '\\' => out.push_str("\\\\"),
            '[' => {
                out.push(c);
                depth += 1;
                members = if depth == 1 { out.len() + usize::from(chars.as_str().starts_with('^')) } else { members };
            }
            _ if depth > 0 => {
                depth -= usize::from(c == ']' && out.len() > members);
                out.push(c);
            }
            '%' => out.push_str(".*"),
            '_' => out.push('.'),
            '(' => out.push_str("(?:"),
            '.' | '^' | '$' => out.extend(['\\', c]),
            _ => out.push(c),
        }
    }
    out.push_str(")$");
    Ok(())
}

pub fn similar_to_regex(pattern: Typed, escape: Option<char>) -> Typed {
    call(Identity::SimilarEscape(escape).with(Properties::STRICT), SqlType::Text, [pattern], move |a| {
        let patterns = a.strings(0)?;
        a.build_text(|row, out| similar_as_regex(patterns.value(row), escape, out))
    })
}

/// Where each group of one match is, the whole match first.
pub type Groups = Vec<Option<std::ops::Range<usize>>>;

/// Each thread keeps its last few, since compiling one can take longer than matching a batch.
fn compiled(pattern: &str, flags: Flags) -> Result<Rc<Regex>> {
    const MOST_KEPT: usize = 4;
    const LARGEST_KEPT_BYTES: usize = 512 << 10;
    thread_local! {
        static RECENT: RefCell<VecDeque<(String, Flags, Rc<Regex>)>> = const { RefCell::new(VecDeque::new()) };
    }
    RECENT.with_borrow_mut(|recent| {
        if let Some((.., regex)) = recent.iter().find(|own| own.0 == pattern && own.1 == flags) {
            return Ok(regex.clone());
        }
        let regex = Rc::new(Regex::new(pattern, flags)?);
        if pattern.len() + regex.bytes() <= LARGEST_KEPT_BYTES {
            recent.truncate(MOST_KEPT - 1);
            recent.push_front((pattern.to_owned(), flags, regex.clone()));
        }
        Ok(regex)
    })
}

/// The regular expression for each row, looked up again only when it changes.
pub struct Regexes {
    patterns: arrow::array::StringViewArray,
    flags: Flags,
    last: Option<(usize, Rc<Regex>)>,
}

impl Regexes {
    /// The pattern is the second argument.
    pub fn new(arguments: &Arguments, flags: Flags) -> Result<Self> {
        Ok(Self { patterns: arguments.strings(1)?, flags, last: None })
    }

    pub fn get(&mut self, row: usize) -> Result<&Regex> {
        let pattern = self.patterns.value(row);
        let kept = self.last.take().filter(|(last_row, _)| self.patterns.value(*last_row) == pattern);
        let entry = kept.map_or_else(|| compiled(pattern, self.flags).map(|regex| (row, regex)), Ok)?;
        Ok(&self.last.insert(entry).1)
    }
}

pub fn regex_match(text: Typed, pattern: Typed, ignore_case: bool) -> Typed {
    let flags = Flags::ignoring_case(ignore_case);
    let is_valid = pattern.literal_text().is_some_and(|constant| compiled(constant, flags).is_ok());
    let properties = if is_valid { Properties::TOTAL } else { Properties::STRICT };
    call(Identity::Regex { ignore_case }.with(properties), SqlType::Bool, [text, pattern], move |a| {
        let texts = a.strings(0)?;
        let mut regexes = Regexes::new(a, flags)?;
        a.build_bool(|row| Ok(regexes.get(row)?.is_match(texts.value(row))))
    })
}
