//! `ALTER TABLE` and `RESTORE`.

mod columns;
mod dropped;
mod references;
mod restore;
mod retype;
mod transition;

use tarn_binder::Environment;
use tarn_common::error::fail;
use tarn_common::{Result, SqlState};
use tarn_parser::{AlterTable, Alteration, ConstraintDefinition, LayoutTerm, ObjectType, WrittenName};
use tarn_storage::{Name, Relation, TEMPORARY_SCHEMA, Table, Transaction};
use tarn_types::rules::{self, Constraint};

pub(crate) use restore::restore;

use super::rollup::{rollup_named, take_refresh_option};
use super::{Done, already_exists, check_name, constraints, new_name, options};

/// A table in the course of one statement's changes.
struct TableAlteration<'a> {
    environment: &'a Environment,
    transaction: &'a mut Transaction,
    table: Table,
    notices: Vec<String>,
}

pub(crate) async fn alter(
    environment: &Environment,
    transaction: &mut Transaction,
    statement: &AlterTable,
) -> Result<Done> {
    let tag = &format!("ALTER {}", statement.kind.words().to_uppercase());
    let name = match environment.resolve(&statement.name) {
        Err(error) if statement.if_exists && error.state == SqlState::UNKNOWN_TABLE => {
            return Ok(Done::skipping(tag, error));
        }
        name => name?,
    };
    super::access::check_owns(environment, &name)?;
    match (transaction.state().relations.get(&name), statement.actions.as_slice()) {
        (Some(relation), _) if ![ObjectType::Table, ObjectType::of(relation)].contains(&statement.kind) => {
            fail!(WRONG_OBJECT_TYPE, "\"{}\" is not a {}", name.name, statement.kind.words())
        }
        (Some(_), [Alteration::Move { schema, name: to }]) => {
            let [schema, to] =
                [(schema, &name.schema), (to, &name.name)].map(|(new, old)| new.as_ref().unwrap_or(old).clone());
            rename(environment, transaction, &name, &WrittenName { schema: Some(schema), name: to })?;
            return Ok(Done::new(tag));
        }
        (Some(Relation::Table { rollup: Some(_), .. }), actions) => {
            return alter_rollup(environment, transaction, &name, actions).map(|()| Done::new(tag));
        }
        _ => {}
    }
    let table = environment.hold(environment.load_table(&name)?)?;
    table.check_is_own()?;
    let mut altering = TableAlteration { environment, transaction, table, notices: Vec::new() };
    for action in &statement.actions {
        altering.apply(action).await?;
        altering.transaction.put_table(altering.table.clone());
    }
    Ok(Done { tag: tag.into(), notices: altering.notices })
}

/// Its rows and columns are its query's, so only its options can change.
fn alter_rollup(
    environment: &Environment,
    transaction: &mut Transaction,
    name: &Name,
    actions: &[Alteration],
) -> Result<()> {
    let mut view = rollup_named(environment, name)?;
    let mut table = environment.load_table(name)?;
    for action in actions {
        let is_auto = match action {
            Alteration::SetOptions(given) => {
                let mut given = given.clone();
                let is_auto = take_refresh_option(&mut given)?;
                options::set(&mut table, &given).map(|()| is_auto)?
            }
            Alteration::ResetOptions(keys) => {
                let (own, others): (Vec<_>, Vec<_>) = keys.iter().cloned().partition(|key| key == "refresh");
                options::reset(&mut table, &others).map(|()| own.first().map(|_| true))?
            }
            _ => fail!(
                WRONG_OBJECT_TYPE,
                "only the name and the options of materialized view \"{}\" can be altered",
                name.name
            ),
        };
        view.materialized.iter_mut().for_each(|own| own.is_auto = is_auto.unwrap_or(own.is_auto));
    }
    transaction.put_table(table);
    transaction.put_rollup(name, view);
    Ok(())
}

fn rename(environment: &Environment, transaction: &mut Transaction, from: &Name, to: &WrittenName) -> Result<()> {
    let to = new_name(environment, to)?;
    if (from.schema == TEMPORARY_SCHEMA) != (to.schema == TEMPORARY_SCHEMA) {
        return Err(tarn_common::error::unsupported("moving into or out of the temporary schema"));
    }
    if transaction.state().relations.contains_key(&to) {
        return Err(already_exists(&to));
    }
    transaction.rename(from, to);
    Ok(())
}

impl TableAlteration<'_> {
    async fn apply(&mut self, action: &Alteration) -> Result<()> {
        match action {
            Alteration::Move { .. } => fail!(INTERNAL, "a rename came with other changes"),
            Alteration::AddColumn { column, if_not_exists } => self.add_column(column, *if_not_exists).await,
            Alteration::Column { path, change } => self.change_column(path, change).await,
            Alteration::AddConstraint(definition) => self.add_constraint(definition).await,
            Alteration::DropConstraint { name, if_exists } => match self.constraint(name) {
                Err(error) if *if_exists && error.state == SqlState::UNKNOWN_OBJECT => self.skip(error),
                constraint => constraints::remove(&mut self.table, name, &constraint?),
            },
            Alteration::RenameConstraint { from, to } => self.rename_constraint(from, to),
            Alteration::Partition { dropped, added } => self.repartition(dropped.as_ref(), added.as_ref()),
            Alteration::SetOptions(given) => options::set(&mut self.table, given),
            Alteration::ResetOptions(keys) => options::reset(&mut self.table, keys),
            Alteration::CreateReference(reference) => self.create_reference(reference).await,
            Alteration::DropReference { kind, name, if_exists } => self.drop_reference(*kind, name, *if_exists),
            Alteration::FastForward(branches) => self.fast_forward(branches).await,
        }
    }

    fn skip(&mut self, reason: impl std::fmt::Display) -> Result<()> {
        self.notices.push(format!("{reason}, skipping"));
        Ok(())
    }

    fn own_name(&self) -> &str {
        &self.table.name().name
    }

    fn constraint(&self, name: &str) -> Result<Constraint> {
        match rules::constraints(&self.table)?.into_iter().find(|(own, _)| own == name) {
            Some((_, constraint)) => Ok(constraint),
            None => fail!(UNKNOWN_OBJECT, "constraint \"{name}\" of relation \"{}\" does not exist", self.own_name()),
        }
    }

    /// Every branch is held to it, because any of them can become `main`.
    async fn add_constraint(&mut self, definition: &ConstraintDefinition) -> Result<()> {
        let (name, constraint) = constraints::add(self.environment, &mut self.table, definition)?;
        for branch in self.table.branches() {
            constraints::check(self.environment, &branch, &name, &constraint).await?;
        }
        Ok(())
    }

    fn rename_constraint(&mut self, from: &str, to: &str) -> Result<()> {
        let constraint = check_name(to).and(self.constraint(from))?;
        if self.constraint(to).is_ok() {
            return Err(constraints::duplicate(&self.table, to));
        }
        self.table.properties_mut()?.remove(&rules::constraint_key(from));
        rules::store(&mut self.table, rules::constraint_key(to), &constraint)
    }

    fn repartition(&mut self, dropped: Option<&LayoutTerm>, added: Option<&LayoutTerm>) -> Result<()> {
        let schema = self.table.schema();
        let mut terms = self.table.partitioned_by()?;
        let mut place = terms.len();
        if let Some(dropped) = dropped {
            let term = options::partition_term(schema, dropped)?;
            let Some(position) = terms.iter().position(|present| *present == term) else {
                fail!(
                    UNKNOWN_OBJECT,
                    "\"{}\" is not partitioned by {} of \"{}\"",
                    self.own_name(),
                    term.transform,
                    dropped.path.join(".")
                );
            };
            terms.remove(position);
            place = position;
        }
        if let Some(added) = added {
            terms.insert(place, options::partition_term(schema, added)?);
        }
        Ok(self.table.set_partitioning(&terms)?)
    }
}
