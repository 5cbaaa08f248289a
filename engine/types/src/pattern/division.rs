//! Divides a match among the groups as PostgreSQL does, for the patterns where the regex crate might not.
//!
//! A pass backwards finds, for each part, the places from which the rest can reach the end. A pass forwards then gives
//! each part the furthest or the nearest of those that it can reach. Each pass runs the part's automaton over all its
//! states at once, so the time is linear in the text, except that each round of a repeated group may look far ahead.

use std::ops::Range;

use regex_automata::nfa::thompson::{self, NFA, State, WhichCaptures};
use regex_automata::util::primitives::StateID;
use regex_syntax::hir::Hir;
use tarn_common::{Result, SqlState};

use super::Groups;
use super::syntax::invalid;
use super::tree::{NodeKind, PatternNode};

/// Bytes that may be passed over for one match: so many times its length, and this many more.
const MOST_PASSES: usize = 64;
const SPARE_STEPS: usize = 20_000_000;

/// For each offset in a span, its end included, whether it has some property.
type Places = Vec<bool>;

fn compile(pattern: &Hir, is_backward: bool) -> Result<NFA> {
    let config = thompson::Config::new().reverse(is_backward).which_captures(WhichCaptures::None);
    thompson::Compiler::new().configure(config).build_from_hir(pattern).map_err(|error| invalid(&error.to_string()))
}

fn automaton(part: &PatternNode, is_backward: bool) -> Result<&NFA> {
    let kept = &part.automata[usize::from(is_backward)];
    match kept.get() {
        Some(known) => Ok(known),
        None => compile(&part.pattern, is_backward).map(|new| kept.get_or_init(|| new)),
    }
}

struct Division<'a> {
    text: &'a [u8],
    groups: Groups,
    steps_left: usize,
    /// For each state, the value of `steps_left` when it was last entered.
    entered: Vec<usize>,
    pending: Vec<StateID>,
    waiting: Vec<StateID>,
}

impl Division<'_> {
    /// Moves to the states that wait for a byte at `at`, and tells whether a match ends there.
    fn settle(&mut self, nfa: &NFA, at: usize) -> bool {
        let mut is_match = false;
        while let Some(id) = self.pending.pop() {
            if std::mem::replace(&mut self.entered[id.as_usize()], self.steps_left) == self.steps_left {
                continue;
            }
            match nfa.state(id) {
                State::Union { alternates } => self.pending.extend(alternates.iter()),
                State::BinaryUnion { alt1, alt2 } => self.pending.extend([alt1, alt2]),
                State::Capture { next, .. } => self.pending.push(*next),
                State::Look { look, next } => {
                    let look = if nfa.is_reverse() { look.reversed() } else { *look };
                    self.pending.extend(nfa.look_matcher().matches(look, self.text, at).then_some(next));
                }
                State::Match { .. } => is_match = true,
                _ => self.waiting.push(id),
            }
        }
        is_match
    }

    fn consume(&mut self, nfa: &NFA, byte: u8) {
        self.pending.extend(self.waiting.drain(..).filter_map(|id| match nfa.state(id) {
            State::ByteRange { trans } => trans.matches_byte(byte).then_some(trans.next),
            State::Sparse(ranges) => ranges.matches_byte(byte),
            State::Dense(table) => table.matches_byte(byte),
            _ => None,
        }));
    }

    fn step(&mut self) -> Result<()> {
        self.steps_left -= 1;
        if self.steps_left == 0 {
            return Err(SqlState::TOO_COMPLEX
                .error("a match can be divided among the groups of its regular expression in too many ways")
                .with_hint("Write (?:...) for the groups that are not needed."));
        }
        Ok(())
    }

    fn start(&mut self, nfa: &NFA) {
        self.entered.resize(self.entered.len().max(nfa.states().len()), 0);
        self.pending.clear();
        self.waiting.clear();
    }

    /// The furthest or the nearest end of a match of `part` that starts the span, among those that are `allowed`.
    fn end_of(
        &mut self,
        part: &PatternNode,
        span: Range<usize>,
        allowed: impl Fn(usize) -> bool,
    ) -> Result<Option<usize>> {
        let nfa = automaton(part, false)?;
        self.start(nfa);
        self.pending.push(nfa.start_anchored());
        let mut best = None;
        for at in span.start..=span.end {
            self.step()?;
            if self.settle(nfa, at) && allowed(at) {
                best = Some(at);
            }
            if at == span.end || self.waiting.is_empty() || best.is_some() && part.is_lazy() {
                break;
            }
            self.consume(nfa, self.text[at]);
        }
        Ok(best)
    }

    fn matches(&mut self, part: &PatternNode, span: &Range<usize>) -> Result<bool> {
        Ok(self.end_of(part, span.clone(), |end| end == span.end)?.is_some())
    }

    /// The places from which a match of the backward automaton reaches one of `ends`.
    fn starts_of(&mut self, nfa: &NFA, span: &Range<usize>, ends: &Places) -> Result<Places> {
        self.start(nfa);
        let mut starts = vec![false; ends.len()];
        for at in (span.start..=span.end).rev() {
            self.step()?;
            self.pending.extend(ends[at - span.start].then_some(nfa.start_anchored()));
            starts[at - span.start] = self.settle(nfa, at);
            if at > span.start {
                self.consume(nfa, self.text[at - 1]);
            }
        }
        Ok(starts)
    }

    /// `part` matches all of `span`.
    fn divide(&mut self, part: &PatternNode, span: Range<usize>) -> Result<()> {
        match &part.kind {
            NodeKind::Plain => Ok(()),
            NodeKind::Group(number, inner) => {
                self.groups[*number] = Some(span.clone());
                self.divide(inner, span)
            }
            NodeKind::Alternatives(branches) => {
                for branch in branches {
                    if self.matches(branch, &span)? {
                        return self.divide(branch, span);
                    }
                }
                Ok(())
            }
            NodeKind::Sequence(parts) => self.divide_sequence(parts, span),
            NodeKind::Repeated(body, _) if span.is_empty() => match !body.is_lazy() && self.matches(body, &span)? {
                true => self.divide(body, span),
                false => Ok(()),
            },
            NodeKind::Repeated(body, Some(1)) => self.divide(body, span),
            NodeKind::Repeated(body, most) => {
                let start = self.start_of_last_round(part, body, *most, &span)?;
                self.divide(body, start..span.end)
            }
        }
    }

    fn divide_sequence(&mut self, parts: &[PatternNode], span: Range<usize>) -> Result<()> {
        let mut allowed_ends = vec![only_the_end(&span)];
        for part in parts[1..].iter().rev() {
            allowed_ends.push(self.starts_of(automaton(part, true)?, &span, &allowed_ends[allowed_ends.len() - 1])?);
        }
        let mut start = span.start;
        for (part, allowed) in parts.iter().zip(allowed_ends.iter().rev()) {
            let end = self.end_of(part, start..span.end, |end| allowed[end - span.start])?.ok_or_else(no_division)?;
            self.divide(part, start..end)?;
            start = end;
        }
        Ok(())
    }

    /// Each round takes some text.
    fn start_of_last_round(
        &mut self,
        all: &PatternNode,
        body: &PatternNode,
        most: Option<u32>,
        span: &Range<usize>,
    ) -> Result<usize> {
        // Where the rounds that are left can reach the end from, for none left, one, and so on.
        let mut allowed_ends = vec![only_the_end(span)];
        match most {
            None => allowed_ends[0] = self.starts_of(automaton(all, true)?, span, &allowed_ends[0])?,
            Some(most) => {
                for fewer in 0..most as usize - 1 {
                    let starts = self.starts_of(automaton(body, true)?, span, &allowed_ends[fewer])?;
                    allowed_ends.push(starts.iter().zip(&allowed_ends[fewer]).map(|(new, old)| new | old).collect());
                }
            }
        }
        let mut start = span.start;
        loop {
            let allowed = &allowed_ends[allowed_ends.len() - 1];
            let end = self.end_of(body, start..span.end, |end| end > start && allowed[end - span.start])?;
            match end.ok_or_else(no_division)? {
                end if end == span.end => return Ok(start),
                end => start = end,
            }
            allowed_ends.truncate(allowed_ends.len().max(2) - 1);
        }
    }
}

fn only_the_end(span: &Range<usize>) -> Places {
    (span.start..=span.end).map(|at| at == span.end).collect()
}

fn no_division() -> tarn_common::Error {
    SqlState::INTERNAL.error("a regular expression's match could not be divided among its groups")
}

/// The `count` groups of the match at `span`, which is the first of them.
pub(super) fn groups(pattern: &PatternNode, text: &str, span: Range<usize>, count: usize) -> Result<Groups> {
    let mut division = Division {
        text: text.as_bytes(),
        groups: vec![None; count],
        steps_left: span.len() * MOST_PASSES + SPARE_STEPS,
        entered: Vec::new(),
        pending: Vec::new(),
        waiting: Vec::new(),
    };
    division.groups[0] = Some(span.clone());
    division.divide(pattern, span)?;
    Ok(division.groups)
}
