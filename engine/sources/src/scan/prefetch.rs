//! Asking a bucket for a row group's columns all at once, and before its turn.

use tarn_storage::Prefetch;

use super::fetch::{self, Selection};
use super::morsel::Morsel;

impl Morsel {
    /// Whether it is sure enough to be read, unless the whole statement stops.
    fn is_worth_reading_ahead(&self) -> bool {
        let run = &self.file.run;
        let chunks = self.file.footer.metadata().row_group(self.group);
        let may_be_ruled_out =
            !run.scan.predicate.is_true() && chunks.columns().iter().any(|own| own.bloom_filter_offset().is_some());
        run.top.is_none() && run.scan.limit.is_none() && !may_be_ruled_out
    }

    /// Of the pages that statistics leave, in the columns that are not cached.
    pub(super) fn prefetch(&self, is_due: bool) -> Prefetch {
        let file = &self.file;
        let scan = &self.file.run.scan;
        if !file.is_remote || !is_due && !self.is_worth_reading_ahead() {
            return Prefetch::default();
        }
        let leaves = Vec::from_iter(file.leaves(|column| scan.reads(*column) && !self.is_cached(*column)));
        if leaves.is_empty() {
            return Prefetch::default();
        }
        let selection = Selection::new(&self.candidates());
        let ranges = leaves.into_iter().flat_map(|leaf| fetch::ranges(file, self.group, leaf, &selection));
        scan.source.store.prefetch(
            file.data().bytes(),
            &Vec::from_iter(ranges.filter(|_| !selection.runs.is_empty())),
            is_due,
        )
    }
}
