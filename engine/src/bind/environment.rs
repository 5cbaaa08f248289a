//! What one statement is bound against: a pinned catalog, settings and parameters.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;
use tarn_storage::{Name, Relation, Table, Warehouse};

use crate::error::fail;
use crate::operators::Planner;
use crate::postgres::Context;
use crate::scan::ScanOptions;
use crate::sql::{WrittenName, too_deep};
use crate::{Result, SqlState, SqlType};

/// Views and `WITH` queries are expanded at each use, which can multiply.
const MOST_TABLE_USES: usize = 10_000;

/// The declared type of each of `$1`, `$2`..., and its text unless the statement is only described.
#[derive(Clone, Default)]
pub(crate) struct Parameters {
    pub types: Vec<Option<SqlType>>,
    pub values: Option<Vec<Option<String>>>,
}

pub(crate) struct Environment {
    pub context: Context,
    pub warehouse: Arc<Warehouse>,
    pub scan: ScanOptions,
    pub planner: Arc<dyn Planner>,
    pub parameters: Parameters,
    highest_parameter: AtomicUsize,
    last_number: AtomicUsize,
    table_labels: Mutex<HashSet<String>>,
    is_describing_views: AtomicBool,
}

impl Environment {
    pub(crate) fn new(
        context: Context,
        warehouse: Arc<Warehouse>,
        scan: ScanOptions,
        planner: Arc<dyn Planner>,
        parameters: Parameters,
    ) -> Self {
        let (highest_parameter, last_number, table_labels, is_describing_views) = Default::default();
        Self {
            context,
            warehouse,
            scan,
            planner,
            parameters,
            highest_parameter,
            last_number,
            table_labels,
            is_describing_views,
        }
    }

    /// A name for the plan that nothing else in the statement has.
    pub(super) fn unique_name(&self, hint: &str) -> String {
        format!("{hint}#{}", self.last_number.fetch_add(1, Ordering::Relaxed) + 1)
    }

    /// As [`Self::unique_name`], but the first use of a table keeps its plain name.
    pub(super) fn table_label(&self, hint: &str) -> Result<String> {
        let mut labels = self.table_labels.lock();
        let is_free = !labels.contains(hint) && hint.chars().all(|c| c.is_alphanumeric() || c == '_');
        let label = if is_free { hint.to_owned() } else { self.unique_name(hint) };
        labels.insert(label.clone());
        if labels.len() > MOST_TABLE_USES { Err(too_deep()) } else { Ok(label) }
    }

    /// Runs `bind`, which wants only a view's column types.
    pub(super) fn describing_views<T>(&self, bind: impl FnOnce() -> T) -> T {
        self.is_describing_views.store(true, Ordering::Relaxed);
        let result = bind();
        self.is_describing_views.store(false, Ordering::Relaxed);
        result
    }

    pub(super) fn is_describing_views(&self) -> bool {
        self.is_describing_views.load(Ordering::Relaxed)
    }

    pub(super) fn note_parameter(&self, number: usize) {
        self.highest_parameter.fetch_max(number, Ordering::Relaxed);
    }

    pub(crate) fn uses_parameters(&self) -> bool {
        self.highest_parameter.load(Ordering::Relaxed) > 0
    }

    /// After binding: each parameter's declared or inferred type. One that nothing types is text.
    pub(crate) fn parameter_types(&self) -> Vec<SqlType> {
        let (declared, inferred) = (&self.parameters.types, self.context.inferred_parameters.lock());
        let ty = |position: usize| {
            declared.get(position).cloned().flatten().or_else(|| inferred.get(&format!("${}", position + 1)).cloned())
        };
        (0..self.highest_parameter.load(Ordering::Relaxed).max(declared.len()))
            .map(|position| ty(position).unwrap_or(SqlType::Text))
            .collect()
    }

    pub(crate) fn resolve(&self, written: &WrittenName) -> Result<Name> {
        if let Some(name) = self.context.objects.resolve(written.schema.as_deref(), &written.name) {
            return Ok(name);
        }
        if written.schema.as_deref() == Some("system") || written.name.contains('$') || written.name.starts_with("pg_")
        {
            return Err(crate::error::unsupported(format!("the system table \"{written}\"")));
        }
        Err(SqlState::UNKNOWN_TABLE.error(format!("relation \"{written}\" does not exist")))
    }

    /// The table as the pinned catalog has it. This blocks if its metadata is not cached.
    pub(crate) fn load_table(&self, name: &Name) -> Result<Table> {
        match self.context.objects.state.relations.get(name) {
            Some(Relation::Table { metadata_location }) => {
                self.context.interrupt.wait_for(async { Ok(self.warehouse.load_table(name, metadata_location).await?) })
            }
            Some(Relation::View(_)) => Err(crate::error::unsupported(format!("writing to the view \"{}\"", name.name))),
            None => fail!(DENIED, "permission denied: \"{}\" is a system table", name.name),
        }
    }
}
