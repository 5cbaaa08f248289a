//! Tags and branches.

use sqlparser::ast;
use tarn_binder::{bind_constant, bind_version};
use tarn_common::error::{fail, unsupported};
use tarn_common::{Result, SqlState};
use tarn_parser::{AsOf, CreateReference};
use tarn_storage::{MAIN, ReferenceKind, Table};
use tarn_types::rules::unreadable_column;

use super::TableAlteration;
use crate::command::{check_name, constraints};

fn kind_name(kind: ReferenceKind) -> &'static str {
    if kind == ReferenceKind::Tag { "tag" } else { "branch" }
}

impl TableAlteration<'_> {
    fn is_a_head(&self, version: &Table) -> bool {
        self.table.branches().iter().any(|branch| branch.snapshot_id() == version.snapshot_id())
    }

    /// A branch is read under the present columns, which `version` must be able to fill.
    pub(super) fn check_can_be_head(&self, version: &Table) -> Result<()> {
        match unreadable_column(&self.table, version, true) {
            Some(column) => {
                Err(unsupported(format!("a branch at a version from across the rewrite of column \"{}\"", column.name))
                    .with_hint("Use a tag, or copy its rows with INSERT OVERWRITE."))
            }
            None => Ok(()),
        }
    }

    pub(super) async fn create_reference(&mut self, statement: &CreateReference) -> Result<()> {
        let CreateReference { kind, name, or_replace, if_not_exists, version, retention_ms } = statement;
        check_name(name)?;
        if name.is_empty() || name.parse::<i64>().is_ok() || *retention_ms == Some(0) {
            fail!(
                INVALID_PARAMETER,
                "a {} needs a name that is not a number, and a retention above 0",
                kind_name(*kind)
            );
        }
        let existing =
            if name == MAIN { Some(ReferenceKind::Branch) } else { self.table.references().get(name).map(|r| r.kind) };
        if let Some(existing) = existing.filter(|existing| !or_replace || existing != kind) {
            let error = SqlState::DUPLICATE_OBJECT.error(format!(
                "{} \"{name}\" of \"{}\" already exists",
                kind_name(existing),
                self.own_name()
            ));
            return if *if_not_exists { self.skip(error) } else { Err(error) };
        }
        self.table.seal().await?;
        let start = self.environment.read_view.branch.as_deref().filter(|branch| *branch != name);
        let mut version = match version {
            Some(version) => bind_version(self.environment, &self.table, AsOf::Version, version)?,
            None => self.table.on_branch(start.unwrap_or(MAIN))?,
        };
        if *kind == ReferenceKind::Tag && version.branch().is_some() {
            // A tag is read under its snapshot's columns, which must be those that the table has now.
            version.seal_columns().await?;
            self.table = version.on_branch(MAIN)?;
        }
        let is_unchecked = *kind == ReferenceKind::Branch && !self.is_a_head(&version);
        self.table.set_reference(name, *kind, version.snapshot_id(), *retention_ms).await?;
        if is_unchecked {
            self.check_can_be_head(&version)?;
            constraints::check_all(self.environment, &self.table.on_branch(name)?).await?;
        }
        Ok(())
    }

    pub(super) fn drop_reference(&mut self, kind: ReferenceKind, name: &str, if_exists: bool) -> Result<()> {
        if name == MAIN || self.table.references().get(name).is_some_and(|reference| reference.kind == kind) {
            return Ok(self.table.drop_reference(name)?);
        }
        let error = SqlState::UNKNOWN_OBJECT.error(format!(
            "{} \"{name}\" of \"{}\" does not exist",
            kind_name(kind),
            self.own_name()
        ));
        if if_exists { self.skip(error) } else { Err(error) }
    }

    pub(super) async fn fast_forward(&mut self, [branch, target]: &[ast::Expr; 2]) -> Result<()> {
        let branch = bind_constant(self.environment, branch)?;
        let target = bind_constant(self.environment, target)?;
        self.table.seal().await?;
        let version = self.environment.hold(self.table.at_version(&target)?)?;
        let is_unchecked = !self.is_a_head(&version);
        self.table.fast_forward(&branch, &target).await?;
        if is_unchecked {
            self.check_can_be_head(&version)?;
            constraints::check_all(self.environment, &self.table.on_branch(&branch)?).await?;
        }
        Ok(())
    }
}
