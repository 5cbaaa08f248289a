//! Probes a join's table with one chunk, and gives the result a chunk at a time.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::BooleanArray;
use arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::common::JoinType;
use tarn_common::Result;
use tarn_vector::{Chunk, SelectionVector, Vector};

use super::alternatives::ByAlternatives;
use super::candidates::{AllPairs, ByKey, ByRange, Candidates, Pairs};
use super::keys::are_equal;
use super::{Join, JoinHashTable};

const MANY_ROWS: usize = 12;

/// The chunk's rows whose word is in the index, and each word's rank.
type Found = (Vec<u32>, Vec<u32>);

pub(in crate::pipeline) struct Probe {
    table: Arc<JoinHashTable>,
    chunk: Chunk,
    keys: Chunk,
    candidates: Candidates,
    /// Empty unless the result depends on which of the chunk's rows found a partner, and once those
    /// have been given.
    matched: Vec<bool>,
}

impl Probe {
    pub(in crate::pipeline) fn new(table: Arc<JoinHashTable>, chunk: Chunk) -> Result<Self> {
        let vectors = table.join.probe_keys.iter().map(|key| key.evaluate(&chunk)).collect::<Result<Vec<_>>>()?;
        let found = table.index.find(&table.packer.words(&vectors, chunk.len)?);
        let tracks = table.join.kind == JoinType::RightSemi || !Join::needs_partner(table.join.kind);
        let keys = Chunk { vectors, len: chunk.len };
        let matched = vec![false; if tracks { chunk.len } else { 0 }];
        let candidates = Candidates::Key(ByKey::new(Found::default()));
        let mut probe = Self { table, chunk, keys, candidates, matched };
        probe.candidates = probe.candidates_of(found)?;
        Ok(probe)
    }

    fn candidates_of(&mut self, found: Found) -> Result<Candidates> {
        let table = self.table.clone();
        if let Some(own) = ByAlternatives::new(&table.join.alternatives, &table.alternatives, &self.chunk) {
            return Ok(Candidates::Alternatives(own));
        }
        if let Some((ranges, bounds)) = table.ranges.as_ref().zip(table.join.bounds.as_ref())
            && let Some(windows) = ranges.windows(bounds, &table.index, &self.chunk, &found)
        {
            return Ok(Candidates::Range(ByRange::new(windows, self.needs_one())));
        }
        let found = match (table.join.conditions.is_empty(), table.packer.span()) {
            _ if self.gives_pairs() => found,
            (true, Some(_)) => {
                self.mark_found(found);
                Found::default()
            }
            (false, _) if self.matched.is_empty() => found,
            _ => self.settle_by_first_rows(found)?,
        };
        Ok(match table.keys.is_empty() {
            true => Candidates::All(AllPairs::new(found.0, table.rows)),
            false => Candidates::Key(ByKey::new(found)),
        })
    }

    fn gives_pairs(&self) -> bool {
        self.table.join.kind == JoinType::Inner || self.table.join.kind.is_outer()
    }

    /// Whether a probe row that has a partner needs no second one.
    fn needs_one(&self) -> bool {
        !self.gives_pairs() && !self.matched.is_empty()
    }

    /// For when an equal word is all that a partner needs, and no pairs are wanted.
    fn mark_found(&mut self, (places, ranks): Found) {
        let table = &self.table;
        if !self.matched.is_empty() {
            return places.iter().for_each(|place| self.matched[*place as usize] = true);
        }
        for rows in ranks.iter().map(|rank| table.index.rows(*rank)) {
            if !table.matched[rows[0] as usize].load(Relaxed) {
                rows.iter().for_each(|row| table.matched[*row as usize].store(true, Relaxed));
            }
        }
    }

    /// Where no pairs are wanted, a key that many build rows have is mostly settled by the first of them.
    fn settle_by_first_rows(&mut self, found: Found) -> Result<Found> {
        let (table, (places, ranks)) = (self.table.clone(), &found);
        if table.index.unique_rows().is_some() {
            return Ok(found);
        }
        let partners = ranks.iter().map(|rank| table.index.rows(*rank)).zip(places);
        let firsts = partners.filter(|(rows, _)| rows.len() >= MANY_ROWS).map(|(rows, place)| (rows[0], *place));
        let (build, probe) = firsts.unzip();
        let pairs = self.passing(Pairs { build, probe })?;
        let mut is_settled = vec![false; self.chunk.len];
        for (row, place) in pairs.build.into_iter().zip(pairs.probe) {
            // Whoever marks a first row goes on to mark the others.
            let was_marked = |first: &AtomicBool| first.load(Relaxed) || first.swap(true, Relaxed);
            is_settled[place as usize] = table.matched.get(row as usize).is_none_or(was_marked);
            self.matched.get_mut(place as usize).into_iter().for_each(|matched| *matched = true);
        }
        Ok(places.iter().zip(ranks).filter(|(place, _)| !is_settled[**place as usize]).unzip())
    }

    /// Those whose keys are really equal, and for which the conditions hold.
    fn passing(&self, mut pairs: Pairs) -> Result<Pairs> {
        let table = &self.table;
        for (position, key) in table.keys.iter().enumerate().filter(|_| table.packer.span().is_none()) {
            let own = Chunk { vectors: vec![self.keys.vectors[position].clone()], len: self.keys.len }
                .select(pairs.probe.clone());
            pairs.keep(&are_equal(
                &Vector::picked(key.clone(), SelectionVector::of(pairs.build.clone())),
                &own.vectors[0],
            )?);
        }
        for condition in &table.join.conditions {
            if !pairs.build.is_empty() {
                pairs.keep(&condition.test(&self.joined(&pairs))?);
            }
        }
        Ok(pairs)
    }

    fn next_pairs(&mut self) -> Pairs {
        let (needs_one, gives_pairs, table) = (self.needs_one(), self.gives_pairs(), &self.table);
        let is_settled = |place: u32| needs_one && self.matched[place as usize];
        let is_marked = |row: u32| !gives_pairs && table.matched.get(row as usize).is_some_and(|own| own.load(Relaxed));
        match &mut self.candidates {
            Candidates::Key(own) => own.next(&table.index, is_settled),
            Candidates::Range(own) => own.next(&table.index, table.ranges.as_ref().expect("it gave them"), is_settled),
            Candidates::Alternatives(own) => own.next(&table.alternatives, is_settled),
            Candidates::All(own) => own.next(is_settled, is_marked),
        }
    }

    fn joined(&self, Pairs { build, probe }: &Pairs) -> Chunk {
        let mut joined = Chunk::picked(self.table.own_columns(), &SelectionVector::of(build.clone()));
        let is_whole = probe.len() == self.chunk.len
            && (self.table.index.unique_rows().is_some() || probe.iter().copied().eq(0..probe.len() as u32));
        joined.vectors.extend(if is_whole {
            self.chunk.vectors.clone()
        } else {
            self.chunk.select(probe.clone()).vectors
        });
        joined
    }

    pub(super) fn has_pairs_left(&self) -> bool {
        self.candidates.any_left()
    }

    /// For a table that is only a part of the build side: the rows that found a partner in another part.
    pub(super) fn add_matched(&mut self, earlier: &BooleanBuffer) {
        earlier.set_indices().for_each(|row| self.matched[row] = true);
    }

    pub(super) fn into_matched(self) -> BooleanBuffer {
        self.matched.into()
    }

    /// The next part of the result, which may be empty.
    pub(in crate::pipeline) fn next(&mut self) -> Result<Option<Chunk>> {
        if !self.has_pairs_left() {
            return Ok(self.remaining_probe_rows());
        }
        let pairs = self.next_pairs();
        let table = self.table.clone();
        let pairs = self.passing(pairs)?;
        if !self.matched.is_empty() {
            pairs.probe.iter().for_each(|place| self.matched[*place as usize] = true);
        }
        if !table.matched.is_empty() {
            // Reading first keeps threads from fighting over a line that does not change.
            let unmarked =
                pairs.build.iter().map(|row| &table.matched[*row as usize]).filter(|matched| !matched.load(Relaxed));
            unmarked.for_each(|matched| matched.store(true, Relaxed));
        }
        Ok(Some(if self.gives_pairs() { self.joined(&pairs) } else { Chunk::default() }))
    }

    /// The chunk, with a column that says whether each row's key is `IN` the build side's.
    fn marked(&self, found: BooleanBuffer) -> Chunk {
        let seen = &self.table.join.seen;
        let known = match seen.null.load(Relaxed) {
            true => Some(NullBuffer::new(found.clone())),
            false => self.keys.vectors[0].nulls().filter(|_| seen.any.load(Relaxed)),
        };
        let mut chunk = self.chunk.clone();
        chunk.vectors.push(Vector::of_array(Arc::new(BooleanArray::new(found, known))));
        chunk
    }

    /// The chunk's rows that are in the result for having, or for lacking, a partner.
    fn remaining_probe_rows(&mut self) -> Option<Chunk> {
        let matched = Some(std::mem::take(&mut self.matched)).filter(|matched| !matched.is_empty())?;
        let kind = self.table.join.kind;
        if kind == JoinType::RightMark {
            return Some(self.marked(matched.into()));
        }
        let own = self
            .chunk
            .clone()
            .filter(&BooleanBuffer::collect_bool(matched.len(), |row| matched[row] == (kind == JoinType::RightSemi)));
        if !kind.is_outer() {
            return Some(own);
        }
        let absent = SelectionVector { rows: vec![0; own.len].into(), present: Some(NullBuffer::new_null(own.len)) };
        let mut joined = Chunk::picked(self.table.own_columns(), &Arc::new(absent));
        joined.vectors.extend(own.vectors);
        Some(joined)
    }
}
