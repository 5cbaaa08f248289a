//! PostgreSQL's regular expressions, restated for the regex crate.

use std::fmt::Write;

use tarn_common::error::unsupported;
use tarn_common::{Error, Result, SqlState};

/// The letters that a function takes as its flags, and a pattern as a leading `(?...)`.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Flags {
    ignores_case: bool,
    /// Neither `.` nor `[^x]` matches a newline.
    stops_at_newline: bool,
    /// `^` and `$` match at each line.
    anchors_lines: bool,
    /// Blanks and comments mean nothing.
    is_expanded: bool,
    is_literal: bool,
}

impl Flags {
    pub fn ignoring_case(ignores_case: bool) -> Self {
        Self { ignores_case, ..Self::default() }
    }

    /// False if there is no such flag.
    pub fn set(&mut self, letter: char) -> Result<bool> {
        match letter {
            'i' | 'c' => self.ignores_case = letter == 'i',
            'x' | 't' => self.is_expanded = letter == 'x',
            'q' => self.is_literal = true,
            'n' | 'm' | 'p' | 'w' | 's' => {
                self.stops_at_newline = "nmp".contains(letter);
                self.anchors_lines = "nmw".contains(letter);
            }
            'b' | 'e' => return Err(unsupported("a regular expression in POSIX's basic or extended syntax")),
            _ => return Ok(false),
        }
        Ok(true)
    }
}

/// A pattern in the crate's syntax.
pub(super) struct TranslatedPattern {
    /// Such as `(?si)`. The body has none of its own.
    pub flags: String,
    pub body: String,
}

pub(super) fn invalid(reason: &str) -> Error {
    SqlState::INVALID_REGEX.error(format!("invalid regular expression: {reason}"))
}

/// What stands in a bracket, or after a backslash.
enum Member {
    Character(char),
    /// In the crate's syntax for a bracket. That of an escape can stand alone too.
    Class(&'static str),
}

/// As under the locale `C.UTF-8`.
fn named_class(name: &str) -> Result<&'static str> {
    Ok(match name {
        "alpha" => r"\p{Alphabetic}",
        "alnum" => r"\p{Alphabetic}0-9",
        "word" => r"\w",
        "upper" => r"\p{Uppercase}",
        "lower" => r"\p{Lowercase}",
        "digit" => "0-9",
        "xdigit" => "0-9A-Fa-f",
        "space" => r"\s",
        "blank" => r"\t\x20",
        "punct" => r"[\p{P}\p{S}--\p{Alphabetic}]",
        "cntrl" => r"\p{Cc}",
        "graph" => r"[^\s\p{Cc}\p{Cn}]",
        "print" => r"[^\s\p{Cc}\p{Cn}]\p{Zs}",
        "ascii" => "[:ascii:]",
        _ => return Err(invalid("invalid character class")),
    })
}

struct Translator<'a> {
    rest: &'a str,
    flags: Flags,
    out: String,
}

impl<'a> Translator<'a> {
    fn next(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    fn eat(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start).map(|rest| self.rest = rest).is_some()
    }

    fn until(&mut self, end: &str, what: &str) -> Result<&'a str> {
        let (before, after) = self.rest.split_once(end).ok_or_else(|| invalid(&format!("{what} not balanced")))?;
        self.rest = after;
        Ok(before)
    }

    fn push(&mut self, character: char) {
        regex_syntax::escape_into(character.encode_utf8(&mut [0; 4]), &mut self.out);
    }

    fn code_point(&mut self, radix: u32, fewest: usize, most: usize) -> Result<char> {
        let length = self.rest.chars().take(most).take_while(|c| c.is_digit(radix)).count();
        let (digits, rest) = self.rest.split_at(length);
        self.rest = rest;
        let number = u32::from_str_radix(digits, radix).ok().filter(|_| length >= fewest);
        number.and_then(char::from_u32).ok_or_else(|| invalid("invalid escape \\ sequence"))
    }

    fn escape(&mut self) -> Result<Member> {
        if self.rest.starts_with('0') {
            return self.code_point(8, 1, 3).map(Member::Character);
        }
        Ok(Member::Character(match self.next() {
            Some('d') => return Ok(Member::Class("[0-9]")),
            Some('D') => return Ok(Member::Class("[^0-9]")),
            Some('s') => return Ok(Member::Class(r"\s")),
            Some('S') => return Ok(Member::Class(r"\S")),
            Some('w') => return Ok(Member::Class(r"\w")),
            Some('W') => return Ok(Member::Class(r"\W")),
            Some('1'..='9') => return Err(unsupported("a back reference in a regular expression")),
            Some('a') => '\x07',
            Some('b') => '\x08',
            Some('B') => '\\',
            Some('e') => '\x1b',
            Some('f') => '\x0c',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('t') => '\t',
            Some('v') => '\x0b',
            Some('x') => self.code_point(16, 1, usize::MAX)?,
            Some('u') => self.code_point(16, 4, 4)?,
            Some('U') => self.code_point(16, 8, 8)?,
            Some('c') if let Some(letter) = self.next() => char::from(letter as u8 & 0x1f),
            Some(plain) if !plain.is_ascii_alphanumeric() => plain,
            _ => return Err(invalid("invalid escape \\ sequence")),
        }))
    }

    fn member(&mut self) -> Result<Member> {
        if self.eat("[:") {
            return named_class(self.until(":]", "brackets []")?).map(Member::Class);
        }
        if let Some((_, end)) = [("[.", ".]"), ("[=", "=]")].into_iter().find(|(start, _)| self.eat(start)) {
            let only = self.until(end, "brackets []")?.parse();
            return only.map(Member::Character).map_err(|_| unsupported("a character's name in a regular expression"));
        }
        match self.next() {
            Some('\\') => self.escape(),
            Some(plain) => Ok(Member::Character(plain)),
            None => Err(invalid("brackets [] not balanced")),
        }
    }

    fn bracket(&mut self) -> Result<()> {
        let is_negated = self.eat("^");
        self.out.push_str(if is_negated { "[^" } else { "[" });
        // A `]` that comes first is a member.
        loop {
            let first = self.member()?;
            let last = (!self.rest.starts_with("-]") && self.eat("-")).then(|| self.member()).transpose()?;
            match (first, last) {
                (Member::Class(class), None) => self.out.push_str(class),
                (Member::Character(only), None) => self.push(only),
                (Member::Character(first), Some(Member::Character(last))) if first <= last => {
                    self.push(first);
                    self.out.push('-');
                    self.push(last);
                }
                _ => return Err(invalid("invalid character range")),
            }
            if self.eat("]") {
                self.out.push_str(if is_negated && self.flags.stops_at_newline { r"\n]" } else { "]" });
                return Ok(());
            }
        }
    }

    fn assertion(&mut self) -> bool {
        let spellings = [
            ("^", "^"),
            ("$", "$"),
            (r"\A", r"\A"),
            (r"\Z", r"\z"),
            (r"\y", r"\b"),
            (r"\Y", r"\B"),
            (r"\m", r"\<"),
            (r"\M", r"\>"),
            ("[[:<:]]", r"\<"),
            ("[[:>:]]", r"\>"),
        ];
        spellings.into_iter().find(|(own, _)| self.eat(own)).map(|(_, theirs)| self.out.push_str(theirs)).is_some()
    }

    fn group(&mut self) -> Result<()> {
        if ["?=", "?!", "?<=", "?<!"].iter().any(|lookaround| self.rest.starts_with(lookaround)) {
            return Err(unsupported("lookahead or lookbehind in a regular expression"));
        }
        let opener = if self.eat("?:") { "(?:" } else { "(" };
        self.out.push_str(opener);
        Ok(())
    }

    fn quantifier(&mut self, first: char) -> Result<()> {
        self.out.push(first);
        if first == '{' {
            let counts = self.until("}", "braces {}")?;
            if counts.split(',').any(|count| count.trim().parse::<u8>().is_err() && !count.is_empty()) {
                return Err(invalid("invalid repetition count(s)"));
            }
            _ = write!(self.out, "{counts}}}");
        }
        if self.eat("?") {
            self.out.push('?');
        }
        Ok(())
    }

    fn pattern(&mut self) -> Result<()> {
        let mut has_operand = false;
        loop {
            if self.assertion() {
                has_operand = false;
                continue;
            }
            let Some(next) = self.next() else { return Ok(()) };
            let is_quantifier =
                "*+?".contains(next) || next == '{' && self.rest.starts_with(|c: char| c.is_ascii_digit());
            match next {
                _ if self.flags.is_expanded && next.is_whitespace() => continue,
                '#' if self.flags.is_expanded => {
                    self.rest = self.rest.split_once('\n').map_or("", |(_, rest)| rest);
                    continue;
                }
                '(' if self.eat("?#") => {
                    self.until(")", "parentheses ()")?;
                    continue;
                }
                _ if is_quantifier && !has_operand => return Err(invalid("quantifier operand invalid")),
                _ if is_quantifier => self.quantifier(next)?,
                '(' => self.group()?,
                '[' => self.bracket()?,
                ')' | '|' | '.' => self.out.push(next),
                '\\' => match self.escape()? {
                    Member::Character(plain) => self.push(plain),
                    Member::Class(class) => self.out.push_str(class),
                },
                plain => self.push(plain),
            }
            has_operand = !is_quantifier && !"(|".contains(next);
        }
    }

    fn leading_options(&mut self) -> Result<()> {
        if self.eat("***=") {
            self.flags.is_literal = true;
            return Ok(());
        }
        self.eat("***:");
        if self.rest.strip_prefix("(?").is_some_and(|rest| rest.starts_with(char::is_alphabetic)) {
            for letter in self.until(")", "parentheses ()")?["(?".len()..].chars() {
                if !self.flags.set(letter)? {
                    return Err(invalid("invalid embedded option"));
                }
            }
        }
        Ok(())
    }
}

pub(super) fn restate(pattern: &str, flags: Flags) -> Result<TranslatedPattern> {
    let mut restater = Translator { rest: pattern, flags, out: String::new() };
    if !restater.flags.is_literal {
        restater.leading_options()?;
    }
    if restater.flags.is_literal {
        restater.out = regex_syntax::escape(restater.rest);
    } else {
        restater.pattern()?;
    }
    let Flags { ignores_case, stops_at_newline, anchors_lines, .. } = restater.flags;
    let letters = [('i', ignores_case), ('s', !stops_at_newline), ('m', anchors_lines)];
    let letters: String = letters.into_iter().filter_map(|(letter, is_on)| is_on.then_some(letter)).collect();
    Ok(TranslatedPattern { flags: format!("(?u{letters})"), body: restater.out })
}
