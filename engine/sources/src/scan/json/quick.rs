//! The tape of an ordinary row, in the one pass that also finds its end. Any other row, and every error, is left to the
//! general parser.

use super::tape::Node;

/// A longer or deeper row has limits to be checked.
const LONGEST: usize = 64 << 10;
const DEEPEST: usize = 32;

struct Parser<'a> {
    bytes: &'a [u8],
    nodes: &'a mut Vec<Node>,
}

/// Gives the length of the object that `bytes` start with.
pub(super) fn parse(bytes: &[u8], nodes: &mut Vec<Node>) -> Option<usize> {
    bytes.starts_with(b"{").then_some(())?;
    Parser { bytes: &bytes[..bytes.len().min(LONGEST)], nodes }.container(0, b'}', 0)
}

/// The lowest bit that is set marks the first quote, backslash or control character.
#[inline(always)]
fn first_special(bytes: [u8; 8]) -> u64 {
    let (word, each) = (u64::from_le_bytes(bytes), |byte| u64::from_le_bytes([byte; 8]));
    let below = |word: u64, limit| word.wrapping_sub(each(limit)) & !word;
    (below(word ^ each(b'"'), 1) | below(word ^ each(b'\\'), 1) | below(word, b' ')) & each(0x80)
}

impl Parser<'_> {
    /// The next byte that is no blank, and where it is.
    #[inline(always)]
    fn token(&self, mut at: usize) -> Option<(u8, usize)> {
        loop {
            match *self.bytes.get(at)? {
                b' ' | b'\n' | b'\r' | b'\t' => at += 1,
                byte => return Some((byte, at)),
            }
        }
    }

    #[inline(always)]
    fn push(&mut self, start: usize, end: usize, may_have_escapes: bool) -> usize {
        self.nodes.push(Node { span: start as u32..end as u32, nodes: 1, may_have_escapes });
        end
    }

    /// Like the others, it takes where its value starts, and gives where it ends.
    fn container(&mut self, start: usize, closer: u8, depth: usize) -> Option<usize> {
        let own = self.nodes.len();
        self.push(start, start, false);
        let (mut byte, mut at) = self.token(start + 1)?;
        let mut is_first = true;
        while byte != closer {
            if !std::mem::take(&mut is_first) {
                (byte, at) = self.token(at + 1).filter(|_| byte == b',')?;
            }
            if closer == b'}' {
                let key_end = self.string(at).filter(|_| byte == b'"')?;
                let (_, colon) = self.token(key_end).filter(|(byte, _)| *byte == b':')?;
                (byte, at) = self.token(colon + 1)?;
            }
            let end = match byte {
                b'"' => self.string(at)?,
                b'{' if depth < DEEPEST => self.container(at, b'}', depth + 1)?,
                b'[' if depth < DEEPEST => self.container(at, b']', depth + 1)?,
                b't' => self.word(at, b"true")?,
                b'f' => self.word(at, b"false")?,
                b'n' => self.word(at, b"null")?,
                _ => self.number(at)?,
            };
            (byte, at) = self.token(end)?;
        }
        self.nodes[own].span.end = at as u32 + 1;
        self.nodes[own].nodes = (self.nodes.len() - own) as u32;
        Some(at + 1)
    }

    #[inline(always)]
    fn word(&mut self, start: usize, word: &[u8]) -> Option<usize> {
        self.bytes[start..].starts_with(word).then(|| self.push(start, start + word.len(), false))
    }

    #[inline(always)]
    fn string(&mut self, start: usize) -> Option<usize> {
        let (mut at, mut has_escapes) = (start + 1, false);
        loop {
            let special = first_special(*self.bytes.get(at..)?.first_chunk()?);
            if special == 0 {
                at += 8;
                continue;
            }
            at += special.trailing_zeros() as usize / 8;
            at += match &self.bytes[at..] {
                [b'"', ..] => return Some(self.push(start, at + 1, has_escapes)),
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                [b'\\', b'u', code @ ..] if code.get(..4)?.iter().all(u8::is_ascii_hexdigit) => 6,
                _ => return None,
            };
            has_escapes = true;
        }
    }

    #[inline(always)]
    fn digits(&self, start: usize) -> Option<usize> {
        let count = self.bytes.get(start..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then_some(start + count)
    }

    #[inline(always)]
    fn number(&mut self, start: usize) -> Option<usize> {
        let mut at = start + usize::from(self.bytes[start] == b'-');
        at = if *self.bytes.get(at)? == b'0' { at + 1 } else { self.digits(at)? };
        if *self.bytes.get(at)? == b'.' {
            at = self.digits(at + 1)?;
        }
        if let b'e' | b'E' = self.bytes.get(at)? {
            at = self.digits(at + 1 + usize::from(matches!(self.bytes.get(at + 1)?, b'+' | b'-')))?;
        }
        Some(self.push(start, at, false))
    }
}
