//! A compiled regular expression. The regex crate finds where a match starts. It lets each quantifier and alternative
//! choose in turn, where PostgreSQL takes the longest match as a whole, or the shortest if the pattern's first
//! quantifier is lazy. So the end is found apart, and the groups are too wherever the two could differ.

use std::cell::OnceCell;
use std::ops::Range;

use regex_automata::{Anchored, Input, MatchKind, meta};
use tarn_common::Result;

use super::syntax::{Flags, TranslatedPattern, invalid, restate};
use super::tree::PatternNode;
use super::{Groups, division};

pub struct Regex {
    plain: meta::Regex,
    restated: TranslatedPattern,
    /// Made when a match is first found.
    refinement: OnceCell<Result<Refinement>>,
}

struct Refinement {
    tree: PatternNode,
    /// `None` if a match's start settles its end.
    every_end: Option<meta::Regex>,
    /// Must reach the end of the text that it is given. `None` if that could fool an assertion.
    to_the_end: OnceCell<Option<meta::Regex>>,
}

fn captures(regex: &meta::Regex, input: &Input) -> Option<Groups> {
    let mut groups = regex.create_captures();
    regex.search_captures(input, &mut groups);
    groups.is_match().then(|| groups.iter().map(|group| Some(group?.range())).collect())
}

impl Refinement {
    fn of(restated: &TranslatedPattern) -> Result<Self> {
        let too_complex = || invalid("regular expression is too complex");
        let tree = PatternNode::of(restated).ok_or_else(too_complex)?;
        // Those two engines need not stop at the earliest end.
        let config = meta::Regex::config().match_kind(MatchKind::All).backtrack(false).onepass(false);
        let build =
            || meta::Regex::builder().configure(config).build_from_hir(&tree.pattern).map_err(|_| too_complex());
        let every_end = tree.preference.is_lazy.is_some().then(build).transpose()?;
        Ok(Self { tree, every_end, to_the_end: OnceCell::new() })
    }

    fn extent(&self, text: &str, found: Range<usize>) -> Range<usize> {
        // No match is longer.
        if found.end == text.len() && !self.tree.is_lazy() {
            return found;
        }
        let input = Input::new(text).range(found.start..).anchored(Anchored::Yes).earliest(self.tree.is_lazy());
        let end = self.every_end.as_ref().and_then(|every_end| every_end.search_half(&input));
        found.start..end.map_or(found.end, |end| end.offset())
    }

    /// The crate's division of exactly `extent`.
    fn groups_within(&self, restated: &TranslatedPattern, text: &str, extent: &Range<usize>) -> Option<Groups> {
        let has_assertions = !self.tree.pattern.properties().look_set().is_empty();
        let build = || meta::Regex::new(&format!(r"{}(?:{})\z", restated.flags, restated.body)).ok();
        let to_the_end = self.to_the_end.get_or_init(|| (!has_assertions).then(build)?).as_ref()?;
        captures(to_the_end, &Input::new(&text[..extent.end]).range(extent.start..).anchored(Anchored::Yes))
    }
}

impl Regex {
    pub(super) fn new(pattern: &str, flags: Flags) -> Result<Self> {
        let restated = restate(pattern, flags)?;
        let plain = meta::Regex::new(&format!("{}{}", restated.flags, restated.body)).map_err(|error| {
            let reason = error.syntax_error().map_or("regular expression is too complex".into(), ToString::to_string);
            invalid(reason.rsplit("error: ").next().unwrap_or(&reason))
        })?;
        Ok(Self { plain, restated, refinement: OnceCell::new() })
    }

    /// Of its automata. Searching takes some more.
    pub(super) fn bytes(&self) -> usize {
        self.plain.memory_usage()
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.plain.is_match(text)
    }

    fn refinement(&self) -> Result<&Refinement> {
        self.refinement.get_or_init(|| Refinement::of(&self.restated)).as_ref().map_err(Clone::clone)
    }

    fn extent_from(&self, text: &str, start: usize) -> Result<Option<Range<usize>>> {
        let Some(found) = self.plain.search(&Input::new(text).range(start..)) else { return Ok(None) };
        Ok(Some(self.refinement()?.extent(text, found.range())))
    }

    fn groups_from(&self, text: &str, start: usize) -> Result<Option<Groups>> {
        let Some(found) = captures(&self.plain, &Input::new(text).range(start..)) else { return Ok(None) };
        let refinement = self.refinement()?;
        let count = found.len();
        let whole = found[0].clone().unwrap_or_default();
        let extent = refinement.extent(text, whole.clone());
        let alike = match refinement.tree.divides_alike {
            true if extent == whole => Some(found),
            true => refinement.groups_within(&self.restated, text, &extent),
            false => None,
        };
        alike.map_or_else(|| division::groups(&refinement.tree, text, extent, count), Ok).map(Some)
    }

    /// Each match with its groups, or without them unless `wants_groups`. Unlike the crate's iterators, this finds an
    /// empty match straight after another.
    pub fn matches(&self, text: &str, wants_groups: bool) -> impl Iterator<Item = Result<Groups>> {
        let mut next_start = Some(0);
        std::iter::from_fn(move || {
            let start = next_start.take().filter(|start| *start <= text.len())?;
            let found = match wants_groups && self.plain.captures_len() > 1 {
                true => self.groups_from(text, start).transpose()?,
                false => self.extent_from(text, start).transpose()?.map(|extent| vec![Some(extent)]),
            };
            next_start = found.as_ref().ok().and_then(|groups| groups[0].clone()).map(|whole| match whole.is_empty() {
                true => whole.end + text[whole.end..].chars().next().map_or(1, char::len_utf8),
                false => whole.end,
            });
            Some(found)
        })
    }
}
