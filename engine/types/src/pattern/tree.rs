//! A pattern in the parts among which PostgreSQL divides a match. Its manual has the rules, under "Regular Expression
//! Matching Rules": each part takes the most text that it can, or the least if it is lazy, and earlier parts choose
//! first. A stretch that has no group, and no conflict between greedy and lazy, counts as one part.

use std::cell::OnceCell;

use regex_automata::nfa::thompson::NFA;
use regex_syntax::ast::{self, Ast, RepetitionKind, RepetitionRange};
use regex_syntax::hir::{Hir, Repetition};

use super::outline::{Outline, tries_ends_in_order};
use super::syntax::TranslatedPattern;

pub(super) enum NodeKind {
    /// Holds no group.
    Plain,
    Group(usize, Box<PatternNode>),
    Sequence(Vec<PatternNode>),
    Alternatives(Vec<PatternNode>),
    /// From none up to so many times.
    Repeated(Box<PatternNode>, Option<u32>),
}

#[derive(Clone, Copy, Default)]
pub(super) struct Preference {
    /// `None` if it leaves no choice.
    pub is_lazy: Option<bool>,
    is_mixed: bool,
}

impl Preference {
    fn of(is_lazy: bool) -> Self {
        Self { is_lazy: Some(is_lazy), is_mixed: false }
    }

    fn then(self, next: Self) -> Self {
        let conflicts = self.is_lazy.zip(next.is_lazy).is_some_and(|(own, other)| own != other);
        Self { is_lazy: self.is_lazy.or(next.is_lazy), is_mixed: self.is_mixed || next.is_mixed || conflicts }
    }
}

pub(super) struct PatternNode {
    pub kind: NodeKind,
    pub preference: Preference,
    /// Without its groups.
    pub pattern: Hir,
    /// Whether the regex crate is sure to divide any text that this matches as PostgreSQL does.
    pub divides_alike: bool,
    /// Whether each match sets all of its groups.
    sets_all_groups: bool,
    /// Forwards and backwards, made when first needed.
    pub automata: [OnceCell<NFA>; 2],
}

impl PatternNode {
    pub(super) fn of(restated: &TranslatedPattern) -> Option<Self> {
        Self::of_ast(&ast::parse::Parser::new().parse(&restated.body).ok()?, restated)
    }

    pub(super) fn is_lazy(&self) -> bool {
        self.preference.is_lazy == Some(true)
    }

    pub(super) fn has_groups(&self) -> bool {
        !matches!(self.kind, NodeKind::Plain)
    }

    fn plain(pattern: Hir, preference: Preference) -> Self {
        let automata = Default::default();
        Self { kind: NodeKind::Plain, preference, pattern, divides_alike: true, sets_all_groups: true, automata }
    }

    fn of_ast(ast: &Ast, restated: &TranslatedPattern) -> Option<Self> {
        let each = |asts: &[Ast]| asts.iter().map(|ast| Self::of_ast(ast, restated)).collect::<Option<Vec<_>>>();
        Some(match ast {
            Ast::Concat(parts) => Self::sequence(each(&parts.asts)?),
            Ast::Alternation(branches) => Self::alternatives(each(&branches.asts)?),
            Ast::Group(group) => {
                let inner = Self::of_ast(&group.ast, restated)?;
                let Some(number) = group.capture_index() else { return Some(inner) };
                let Self { divides_alike, sets_all_groups, .. } = inner;
                let plain = Self::plain(inner.pattern.clone(), inner.preference);
                Self { kind: NodeKind::Group(number as usize, inner.into()), divides_alike, sets_all_groups, ..plain }
            }
            Ast::Repetition(repeated) => Self::of_ast(&repeated.ast, restated)?.repeated(repeated),
            leaf => {
                let text = &restated.body[leaf.span().start.offset..leaf.span().end.offset];
                Self::plain(regex_syntax::parse(&format!("{}{text}", restated.flags)).ok()?, Preference::default())
            }
        })
    }

    fn sequence(atoms: Vec<Self>) -> Self {
        let mut parts = Vec::new();
        let mut stretch = Vec::new();
        let mut preference = Preference::default();
        for atom in atoms {
            let joined = preference.then(atom.preference);
            if atom.has_groups() || joined.is_mixed {
                parts.push(Self::plain(Hir::concat(std::mem::take(&mut stretch)), std::mem::take(&mut preference)));
                parts.push(atom);
            } else {
                stretch.push(atom.pattern);
                preference = joined;
            }
        }
        parts.push(Self::plain(Hir::concat(stretch), preference));
        parts.retain(|part| part.has_groups() || part.pattern != Hir::empty() || part.preference.is_lazy.is_some());

        let preference = parts.iter().fold(Preference::default(), |all, part| all.then(part.preference));
        let plain = Self::plain(Hir::concat(parts.iter().map(|part| part.pattern.clone()).collect()), preference);
        if !parts.iter().any(Self::has_groups) {
            return plain;
        }
        let mut rest = Outline::empty();
        let divides_alike = parts.iter().rev().all(|part| {
            let own = Outline::of(&part.pattern);
            let ends_alike = own.ends_before(&rest) || tries_ends_in_order(&part.pattern, !part.is_lazy());
            rest = own.then(rest.clone());
            part.divides_alike && ends_alike
        });
        let sets_all_groups = parts.iter().all(|part| part.sets_all_groups);
        Self { kind: NodeKind::Sequence(parts), divides_alike, sets_all_groups, ..plain }
    }

    fn alternatives(branches: Vec<Self>) -> Self {
        let preference = branches.iter().fold(Preference::of(false), |all, branch| all.then(branch.preference));
        let plain = Self::plain(Hir::alternation(branches.iter().map(|own| own.pattern.clone()).collect()), preference);
        if !branches.iter().any(Self::has_groups) {
            return plain;
        }
        let divides_alike = branches.iter().all(|branch| branch.divides_alike);
        Self { kind: NodeKind::Alternatives(branches), divides_alike, sets_all_groups: false, ..plain }
    }

    fn repeated(self, written: &ast::Repetition) -> Self {
        let (min, max) = match written.op.kind {
            RepetitionKind::ZeroOrOne => (0, Some(1)),
            RepetitionKind::ZeroOrMore => (0, None),
            RepetitionKind::OneOrMore => (1, None),
            RepetitionKind::Range(RepetitionRange::Exactly(count)) => (count, Some(count)),
            RepetitionKind::Range(RepetitionRange::AtLeast(min)) => (min, None),
            RepetitionKind::Range(RepetitionRange::Bounded(min, max)) => (min, Some(max)),
        };
        let preference = match written.op.kind {
            _ if max == Some(0) => Preference::default(),
            RepetitionKind::Range(RepetitionRange::Exactly(_)) => self.preference,
            _ => Preference::of(!written.greedy).then(self.preference),
        };
        let times = |min, max| {
            let repetition = Repetition { min, max, greedy: written.greedy, sub: self.pattern.clone().into() };
            Self::plain(Hir::repetition(repetition), preference)
        };
        let plain = times(min, max);
        if !self.has_groups() || max == Some(0) {
            return plain;
        }
        let body = Outline::of(&self.pattern);
        let divides_alike = self.divides_alike
            && match max {
                Some(1) => min == 1 || !body.may_be_empty,
                // The crate keeps what an earlier round gave a group that the last one skips.
                _ => body.repeats_plainly() && self.sets_all_groups,
            };
        let sets_all_groups = self.sets_all_groups && min > 0;
        let kind = match min {
            0 => NodeKind::Repeated(self.into(), max),
            // Only the last round sets the groups, and those before it choose first.
            _ => NodeKind::Sequence(vec![times(min - 1, max.map(|max| max - 1)), self]),
        };
        Self { kind, divides_alike, sets_all_groups, ..plain }
    }
}
