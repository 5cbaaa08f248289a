//! `LIKE`, `SIMILAR TO` and regular expressions.

use std::cell::OnceCell;

use datafusion::logical_expr::{Expr, Like};
use memchr::memmem::Finder;

use super::datetime::Zone;
use super::kernel::{Arguments, call};
use super::recipe::{Maker, record};
use super::regex_extent::Extent;
use super::{SqlType, Typed};
use crate::error::{fail, unsupported};
use crate::{Result, SqlState};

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

/// Both arguments are text.
pub(crate) fn like(text: Typed, pattern: Typed, escape: Option<char>, ignore_case: bool) -> Typed {
    let _recording = record(Maker::Like { escape, ignore_case }, Zone::UTC, [&text, &pattern]);
    let pattern = call(format!("like_escape[{escape:?}]"), SqlType::Text, [pattern], move |a| {
        let patterns = a.strings(0)?;
        a.build_text(|row, out| with_backslash_escapes(patterns.value(row), escape, out))
    });
    // Arrow would compile a regular expression for a pattern with `%` in the middle.
    if let Some(literal) =
        pattern.literal_text().filter(|p| !ignore_case && !p.contains(['_', '\\']) && p.trim_matches('%').contains('%'))
    {
        let pieces: Vec<_> = literal.split('%').map(|piece| Finder::new(piece).into_owned()).collect();
        return call("like", SqlType::Bool, [text, pattern], move |a| {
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

/// The regular expression for a `SIMILAR TO` pattern.
pub(crate) fn similar_to_regex(pattern: Typed, escape: Option<char>) -> Typed {
    let _recording = record(Maker::SimilarTo(escape), Zone::UTC, [&pattern]);
    call(format!("similar_escape[{escape:?}]"), SqlType::Text, [pattern], move |a| {
        let patterns = a.strings(0)?;
        a.build_text(|row, out| {
            let (mut chars, mut in_class) = (patterns.value(row).chars(), false);
            out.push_str("^(?:");
            while let Some(c) = chars.next() {
                match c {
                    _ if Some(c) == escape => out.extend(chars.next().into_iter().flat_map(|escaped| ['\\', escaped])),
                    '%' if !in_class => out.push_str(".*"),
                    '_' if !in_class => out.push('.'),
                    '.' | '^' | '$' | '\\' if !in_class => out.extend(['\\', c]),
                    _ => {
                        in_class = c == '[' || in_class && c != ']';
                        out.push(c);
                    }
                }
            }
            out.push_str(")$");
            Ok(())
        })
    })
}

/// Where each group of one match is, the whole match first.
pub(crate) type Groups = Vec<Option<std::ops::Range<usize>>>;

pub(crate) struct Regex {
    plain: regex::Regex,
    /// Made when a match is first found.
    extent: OnceCell<Option<Extent>>,
}

impl Regex {
    pub(crate) fn is_match(&self, text: &str) -> bool {
        self.plain.is_match(text)
    }

    fn first_from(&self, text: &str, start: usize) -> Option<Groups> {
        let found = self.plain.captures_at(text, start)?;
        let extent = self.extent.get_or_init(|| Extent::of(self.plain.as_str()));
        let other = extent.as_ref().and_then(|extent| extent.instead_of(text, found.get_match().range()));
        other.or_else(|| Some(found.iter().map(|group| Some(group?.range())).collect()))
    }
}

/// The first match, or all. Unlike the crate's iterators, this finds an empty match straight after another.
pub(crate) fn matches(regex: &Regex, text: &str, wants_all: bool) -> Vec<Groups> {
    let (mut all, mut start) = (Vec::new(), 0);
    while start <= text.len()
        && (wants_all || all.is_empty())
        && let Some(found) = regex.first_from(text, start)
    {
        let whole = found[0].clone().unwrap_or_default();
        start =
            whole.end + if whole.is_empty() { text[whole.end..].chars().next().map_or(1, char::len_utf8) } else { 0 };
        all.push(found);
    }
    all
}

fn compile(pattern: &str, ignore_case: bool) -> Result<Regex> {
    if ["(?=", "(?!", "(?<=", "(?<!"].iter().any(|lookaround| pattern.contains(lookaround)) {
        return Err(unsupported("lookahead or lookbehind in a regular expression"));
    }
    let (mut chars, mut translated) = (pattern.chars(), String::from(if ignore_case { "(?si)" } else { "(?s)" }));
    // Where the members of the open bracket start. A `]` there is one of them.
    let mut bracket = None;
    while let Some(c) = chars.next() {
        let rest = chars.as_str();
        match (c, bracket) {
            ('[', None) if rest.starts_with("[:<:]]") || rest.starts_with("[:>:]]") => {
                translated.extend(['\\', char::from(rest.as_bytes()[2])]);
                chars = rest["[:<:]]".len()..].chars();
                continue;
            }
            ('[', None) => bracket = Some(translated.len() + 1 + usize::from(rest.starts_with('^'))),
            ('[', Some(_)) if let Some(length) = rest.find(":]").filter(|_| rest.starts_with(':')) => {
                translated.extend(std::iter::once(c).chain(chars.by_ref().take(rest[..length].chars().count() + 2)));
                continue;
            }
            (']', Some(start)) if translated.len() > start => bracket = None,
            ('[' | ']' | '&' | '~', Some(_)) => translated.push('\\'),
            ('{', None) if !rest.starts_with(|next: char| next.is_ascii_digit()) => translated.push('\\'),
            _ => {}
        }
        if c != '\\' {
            translated.push(c);
            continue;
        }
        match chars.next() {
            Some('d') => translated.push_str("[0-9]"),
            Some('D') => translated.push_str("[^0-9]"),
            Some('y') => translated.push_str(r"\b"),
            Some('Y') => translated.push_str(r"\B"),
            Some('m') => translated.push_str(r"\<"),
            Some('M') => translated.push_str(r"\>"),
            Some('Z') => translated.push_str(r"\z"),
            Some('b') => translated.push_str(r"\x08"),
            Some('B') => translated.push_str(r"\\"),
            Some(plain @ ('<' | '>')) => translated.push(plain),
            Some('1'..='9') => return Err(unsupported("a back reference in a regular expression")),
            other => translated.extend(std::iter::once('\\').chain(other)),
        }
    }
    regex::Regex::new(&translated).map(|plain| Regex { plain, extent: OnceCell::new() }).map_err(|error| {
        let reason = error.to_string();
        SqlState::INVALID_REGEX
            .error(format!("invalid regular expression: {}", reason.rsplit("error: ").next().unwrap_or(&reason)))
    })
}

/// The regular expression for each row, compiled again only when it changes.
pub(crate) struct Regexes {
    patterns: arrow::array::StringViewArray,
    ignore_case: bool,
    last: Option<(usize, Regex)>,
}

impl Regexes {
    /// The pattern is the second argument.
    pub(crate) fn new(arguments: &Arguments, ignore_case: bool) -> Result<Self> {
        Ok(Self { patterns: arguments.strings(1)?, ignore_case, last: None })
    }

    pub(crate) fn get(&mut self, row: usize) -> Result<&Regex> {
        let pattern = self.patterns.value(row);
        let kept = self.last.take().filter(|(last_row, _)| self.patterns.value(*last_row) == pattern);
        let entry = kept.map_or_else(|| compile(pattern, self.ignore_case).map(|regex| (row, regex)), Ok)?;
        Ok(&self.last.insert(entry).1)
    }
}

pub(crate) fn regex_match(text: Typed, pattern: Typed, ignore_case: bool) -> Typed {
    let _recording = record(Maker::Regex { ignore_case }, Zone::UTC, [&text, &pattern]);
    call(if ignore_case { "regex_imatch" } else { "regex_match" }, SqlType::Bool, [text, pattern], move |a| {
        let (texts, mut regexes) = (a.strings(0)?, Regexes::new(a, ignore_case)?);
        a.build_bool(|row| Ok(regexes.get(row)?.is_match(texts.value(row))))
    })
}
