//! Each row's frame, as ranges of positions. Neither end of a frame lies before that of the row before it.

use std::cell::OnceCell;
use std::ops::Range;

use tarn_common::Result;
use tarn_types::window::Exclusion;

use super::pages::PAGE_ROWS;
use super::ranges::{RangeOffset, RangeSearch};
use super::sorted::SortedRows;
use crate::pipeline::tasks::Cancellation;

#[derive(Clone)]
pub struct Frame {
    pub start: Edge,
    pub end: Edge,
    pub exclusion: Option<Exclusion>,
}

#[derive(Clone)]
pub enum Edge {
    /// `UNBOUNDED`
    Partition,
    /// So many rows, or sets of peers, after the row's own.
    Rows(isize),
    Groups(isize),
    Range(RangeOffset),
}

/// Some rows that get their results together.
pub(super) struct Morsel<'a> {
    pub sorted: &'a SortedRows,
    pub rows: Range<usize>,
    partitions: OnceCell<Vec<Range<usize>>>,
    peers: OnceCell<Vec<Range<usize>>>,
}

/// The frames of a bucket.
pub(super) struct FrameFinder {
    frame: Frame,
    /// For the start and the end, if they are offsets of a `RANGE`.
    searches: [Option<RangeSearch>; 2],
}

/// For each part of a frame, that part of each row's. An exclusion cuts a frame into two or three parts.
pub(super) type Frames = Vec<Vec<Range<usize>>>;

impl<'a> Morsel<'a> {
    pub(super) fn new(sorted: &'a SortedRows, rows: Range<usize>) -> Self {
        Self { sorted, rows, partitions: OnceCell::new(), peers: OnceCell::new() }
    }

    /// Each row, with its partition.
    pub(super) fn partitions(&self) -> impl Iterator<Item = (usize, &Range<usize>)> {
        self.rows.clone().zip(self.partitions.get_or_init(|| self.sorted.partitions.runs(self.rows.clone())))
    }

    pub(super) fn peers(&self) -> &[Range<usize>] {
        self.peers.get_or_init(|| self.sorted.peers.runs(self.rows.clone()))
    }
}

impl FrameFinder {
    pub(super) fn new(frame: &Frame, sorted: &SortedRows, cancellation: &Cancellation) -> Result<Self> {
        let search = |edge: &Edge| match edge {
            Edge::Range(offset) => RangeSearch::new(offset, sorted, cancellation).map(Some),
            _ => Ok(None),
        };
        Ok(Self { frame: frame.clone(), searches: [search(&frame.start)?, search(&frame.end)?] })
    }

    /// Whether all of a partition's frames start with it.
    pub(super) fn is_running(&self) -> bool {
        matches!(self.frame.start, Edge::Partition)
    }

    pub(super) fn may_hold_a_page(&self) -> bool {
        !matches!((&self.frame.start, &self.frame.end), (Edge::Rows(start), Edge::Rows(end)) if start.abs_diff(*end) < PAGE_ROWS - 1)
    }

    /// Each row's first position, or the one after its last.
    fn edges(&self, morsel: &Morsel, is_end: bool) -> Result<Vec<usize>> {
        let past = usize::from(is_end);
        let side = |rows: &Range<usize>| if is_end { rows.end } else { rows.start };
        let within = |position: usize, partition: &Range<usize>| position.max(partition.start).min(partition.end);
        Ok(match if is_end { &self.frame.end } else { &self.frame.start } {
            Edge::Partition => morsel.partitions().map(|(_, partition)| side(partition)).collect(),
            Edge::Rows(offset) => morsel
                .partitions()
                .map(|(row, partition)| within((row + past).saturating_add_signed(*offset), partition))
                .collect(),
            Edge::Groups(0) => morsel.peers().iter().map(side).collect(),
            Edge::Groups(offset) => {
                let peers = &morsel.sorted.peers;
                let mut selector = peers.selector();
                let group = |row| (peers.rank(row + 1) - 1 + past).saturating_add_signed(*offset);
                morsel.partitions().map(|(row, partition)| within(selector.select(group(row)), partition)).collect()
            }
            Edge::Range(_) => self.searches[past].as_ref().expect("it has a search").edges(morsel, is_end)?,
        })
    }

    pub(super) fn frames(&self, morsel: &Morsel) -> Result<Frames> {
        let edges = self.edges(morsel, false)?.into_iter().zip(self.edges(morsel, true)?);
        let whole = Vec::from_iter(edges.map(|(start, end)| start..end.max(start)));
        let own = || Vec::from_iter(morsel.rows.clone().map(|row| row..row + 1));
        let holes = match self.frame.exclusion {
            None => return Ok(vec![whole]),
            Some(Exclusion::CurrentRow) => own(),
            Some(Exclusion::Group | Exclusion::Ties) => morsel.peers().to_vec(),
        };
        let within = |kept: &mut dyn Iterator<Item = Range<usize>>| {
            let clamped = |(frame, kept): (&Range<usize>, Range<usize>)| {
                kept.start.clamp(frame.start, frame.end)..kept.end.clamp(frame.start, frame.end)
            };
            Vec::from_iter(whole.iter().zip(kept).map(clamped))
        };
        let mut parts = vec![within(&mut holes.iter().map(|hole| 0..hole.start))];
        parts.extend((self.frame.exclusion == Some(Exclusion::Ties)).then(|| within(&mut own().into_iter())));
        parts.push(within(&mut holes.iter().map(|hole| hole.end..usize::MAX)));
        Ok(parts)
    }
}
