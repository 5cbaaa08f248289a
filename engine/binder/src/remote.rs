//! Tables of attached databases.
//!
//! A view keeps their columns as they were when it was created. So its `*` keeps its meaning, and neither the catalog's
//! tables nor a materialized view's readers wait for a remote.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;
use serde::{Deserialize, Serialize};
use tarn_common::access::{Address, Key, denied};
use tarn_common::error::{fail, unsupported};
use tarn_common::{Result, SqlState};
use tarn_plan::Fence;
use tarn_sources::federation::{Description, Link, RemoteTable};
use tarn_storage::Name;

use super::{Binder, Relation};

/// Where they are among a view's resolved names, as JSON. No table's name is empty.
const REMOTE_TABLES: &str = "";

#[derive(Serialize, Deserialize)]
struct StoredRemoteTable {
    database: String,
    attachment_id: u64,
    table: Name,
    description: Description,
}

fn remembered(resolved_names: &BTreeMap<String, String>) -> Vec<StoredRemoteTable> {
    resolved_names.get(REMOTE_TABLES).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

/// Whether the view or policy that has these names reads that database.
pub fn reads_attached(resolved_names: &BTreeMap<String, String>, database: &str) -> bool {
    remembered(resolved_names).iter().any(|own| own.database == database)
}

impl Binder<'_> {
    fn check_may_read_remote(&self, database: &str, table: &Name) -> Result<()> {
        let rules = self.rules();
        let environment = self.environment;
        let attachment = rules.attachment(database).map_err(|mut missing| {
            // As PostgreSQL has it for a name in another database.
            missing.state = SqlState::UNSUPPORTED;
            missing
        })?;
        let may_read = |role: &_| rules.may_read_attached(*role, attachment, table);
        if !may_read(&self.rights.holder) {
            return Err(denied(format!("for table {database}.{table}")));
        }
        self.borrows_rights.set(self.borrows_rights.get() || !self.rights.bound.iter().all(may_read));
        if !self.rights.bound.is_empty() {
            let mut sources = environment.sources.lock();
            sources.roles.extend(&self.rights.bound);
            sources.keys.insert(Key::Attachment(database).text());
        }
        if self.context.caller().needs_ready_tables && environment.heeds_contracts() {
            return Err(denied(format!("for table {database}.{table}: it has no contract, and so is not ready")));
        }
        let is_in_the_past = self.context.settings.get("tarn.as_of").is_some_and(|time| !time.is_empty());
        if is_in_the_past && environment.rewrites && !environment.is_describing_views() {
            return Err(unsupported(format!("reading {database}.{table}, which has no history, under tarn.as_of"))
                .with_hint("RESET tarn.as_of, and put FOR TIMESTAMP AS OF on the other tables."));
        }
        Ok(())
    }

    fn link(&self, database: &str) -> Result<Arc<Link>> {
        let link = Link::new(database, Address::parse(self.rules().attached_url(database))?);
        if self.environment.is_describing_views() {
            return Ok(link);
        }
        self.context.note_unpinned("an attached database");
        Ok(self.environment.sources.lock().remotes.entry(database.to_owned()).or_insert(link).clone())
    }

    fn remote_description(&mut self, link: &Arc<Link>, database: &str, table: &Name) -> Result<Description> {
        let mut known = remembered(self.view.map_or(&self.resolved_names, |view| &view.resolved_names));
        let attachment_id = self.rules().attachment(database)?.id;
        if let Some(own) = known.iter().find(|own| own.database == database && own.table == *table) {
            if own.attachment_id != attachment_id {
                fail!(
                    INVALID_DEFINITION,
                    "a view or policy was made for another database than is now {database}; create it again"
                );
            }
            return Ok(own.description.clone());
        }
        if self.view.is_some() {
            fail!(INVALID_DEFINITION, "a view has lost the columns of {database}.{table}; create it again");
        }
        let description = self.context.interrupt.wait_for(link.describe(table))?;
        known.push(StoredRemoteTable {
            database: database.into(),
            attachment_id,
            table: table.clone(),
            description: description.clone(),
        });
        self.resolved_names.insert(REMOTE_TABLES.into(), serde_json::json!(known).to_string());
        Ok(description)
    }

    pub(crate) fn remote_table(&mut self, database: &str, name: Name) -> Result<Relation> {
        self.check_may_read_remote(database, &name)?;
        let link = self.link(database)?;
        let description = self.remote_description(&link, database, &name)?;
        let table = RemoteTable::new(link, name.clone(), &description, &self.environment.scan);
        let (columns, ignores_case) = (table.typed_columns(), table.ignores_case());
        let mut relation = self.scan(&name.name, Arc::new(table), columns)?;
        for column in &mut relation.columns {
            (column.database, column.ignores_case) = (Some(database.to_owned()), ignores_case);
            (column.schema, column.table) = (Some(name.schema.clone()), Some(name.name.clone()));
        }
        Ok(relation)
    }
}

fn scans_a_remote(plan: &LogicalPlan) -> bool {
    let is_remote = |node: &LogicalPlan| {
        let LogicalPlan::TableScan(scan) = node else { return Ok(false) };
        let fenced = source_as_provider(&scan.source)
            .is_ok_and(|own| own.downcast_ref().is_some_and(|own: &Fence| scans_a_remote(&own.plan)));
        Ok(fenced || RemoteTable::scanned_by(scan).is_some())
    };
    plan.exists(is_remote).unwrap_or(true)
}

/// A remote would apply a user's condition before those that stay here, and the rows that it sends can fail to be read.
pub(crate) fn hides_remote_rows(plan: &LogicalPlan) -> bool {
    use LogicalPlan::{Projection, TableScan};
    scans_a_remote(plan) && plan.exists(|node| Ok(!matches!(node, Projection(_) | TableScan(_)))).unwrap_or(true)
}
