//! What ties a warehouse's commits to its audit trail. The catalog's outbox does the work, and these calls block.

use std::sync::Arc;

use crate::catalog::Witness;
use crate::{Journal, Result, Warehouse};

impl Warehouse {
    /// The same warehouse, each of whose commits adds to `trail` the `lines` for what it changes, its own first.
    pub fn witnessed_by(
        mut self,
        trail: Arc<Journal>,
        lines: impl Fn(String) -> Vec<String> + Send + Sync + 'static,
    ) -> Self {
        self.witness = Some(Arc::new(Witness { trail, sessions: vec![Arc::new(lines)] }));
        self
    }

    /// The lines of the latest commits, which the trail may lack.
    pub fn latest_audit_lines(&self) -> Result<String> {
        self.catalog.outbox_lines()
    }

    /// Appends the lines that a crash or a full disk has kept from `trail`.
    pub fn complete_audit_trail(&self, trail: &Journal) -> Result<()> {
        self.catalog.file_outbox(trail)
    }
}
