//! The expressions of policies and masks: binding one when it is made, and over a row when it applies.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tarn_common::access::{Clause, Mask};
use tarn_common::error::unsupported;
use tarn_common::{Result, SqlState};
use tarn_parser::parse_expr;
use tarn_storage::{Dependency, TEMPORARY_SCHEMA, Table, View};
use tarn_types::cast::cast;
use tarn_types::coerce::{assign, to_boolean};
use tarn_types::datetime::Zone;
use tarn_types::kernel::with_error_message;
use tarn_types::stored::columns_of;
use tarn_types::{Numeric, SqlType, Typed, rules};

use super::expr::ExprScope;
use super::guard::{GuardedRelation, Rights};
use super::{Binder, Environment, Output};

/// What the column of a mask on a tag is tried as. The mask must work for one of them.
const USUAL_TYPES: [SqlType; 5] = [SqlType::Text, SqlType::Int8, SqlType::Float8, SqlType::Date, SqlType::Timestamptz];

/// A clause that gives `ty`, over `columns` with their ids.
fn new_clause(
    environment: &Environment,
    table: &str,
    columns: &[((String, SqlType), i32)],
    sql: &str,
    ty: &SqlType,
) -> Result<Clause> {
    let expr = parse_expr(sql)?;
    let mut binder = Binder::new(environment);
    let row = columns.iter().map(|((name, ty), _)| Output {
        table: Some(table.to_owned()),
        is_used: Some(Arc::new(AtomicBool::new(false))),
        ..Output::new(name, binder.new_column(name), ty.clone())
    });
    let row: Vec<_> = row.collect();
    binder.typed_clause(&expr, &row, ty)?;
    if environment.uses_parameters() {
        return Err(unsupported("a parameter in a policy"));
    }
    let used =
        row.iter().zip(columns).filter(|(own, _)| own.is_used.iter().any(|is_used| is_used.load(Ordering::Relaxed)));
    let depends_on =
        binder.dependencies.finish().into_iter().map(|needed| match environment.identity_of(&needed.name)? {
            _ if needed.name.schema == TEMPORARY_SCHEMA => Err(unsupported("a policy that reads a temporary table")),
            identity => Ok((identity, needed)),
        });
    Ok(Clause {
        sql: sql.to_owned(),
        zone: environment.context.zone.to_string(),
        table: table.to_owned(),
        columns: used.map(|(own, (_, id))| (own.name.clone(), *id)).collect(),
        depends_on: depends_on.collect::<Result<_>>()?,
        resolved_names: binder.resolved_names,
    })
}

pub fn bind_clause(environment: &Environment, table: &Table, sql: &str, ty: &SqlType) -> Result<Clause> {
    let columns: Vec<_> = columns_of(table).into_iter().zip(rules::first_ids(table)).collect();
    new_clause(environment, &table.name().name, &columns, sql, ty)
}

/// For a mask on a tag, in which `column` with the id 0 stands for any.
pub fn bind_tag_clause(environment: &Environment, column: &str, sql: &str) -> Result<Clause> {
    let attempt = |ty: &SqlType| new_clause(environment, "", &[((column.to_owned(), ty.clone()), 0)], sql, ty);
    USUAL_TYPES[1..]
        .iter()
        .fold(attempt(&USUAL_TYPES[0]), |first, ty| first.or_else(|error| attempt(ty).or(Err(error))))
}

/// Fails unless a clause of `owner`'s table can be applied to it as it is now.
pub fn check_clause(environment: &Environment, table: &Table, clause: &Clause, ty: &SqlType) -> Result<()> {
    let binder = Binder::new(environment);
    let row = columns_of(table).into_iter().map(|(name, ty)| Output::new(&name, binder.new_column(&name), ty));
    let guarded = GuardedRelation {
        name: table.name().clone(),
        controls: binder.rules().relation(table.uuid()),
        ids: rules::first_ids(table),
        repeating: Vec::new(),
        successors: Default::default(),
    };
    let value = binder.clause_in(environment, &guarded, &row.collect::<Vec<_>>(), clause, ty)?;
    value.map(drop).ok_or_else(|| SqlState::UNKNOWN_COLUMN.error("it uses a column that would be gone"))
}

impl<'q> Binder<'q> {
    fn typed_clause(&mut self, expr: &'q sqlparser::ast::Expr, row: &[Output], ty: &SqlType) -> Result<Typed> {
        let value = self.expr(expr, &ExprScope::plain(row, "policies")).map_err(tarn_common::Error::unlocated)?;
        self.check_columns_used()?;
        match ty {
            SqlType::Bool => to_boolean(self.context, "POLICY", value),
            // A mask that is too long is cut, and does not fail the query.
            _ if value.ty.is_text() && ty.is_text() => cast(self.context, value, ty),
            // Nor does one with too many decimals.
            SqlType::Numeric(own) if !own.padded => {
                let rounded = SqlType::Numeric(Numeric::exact(own.precision, own.scale));
                cast(self.context, assign(self.context, value, "the masked column", &rounded)?, ty)
            }
            _ => assign(self.context, value, "the masked column", ty),
        }
    }

    /// `None` if this version of the table lacks a column that it uses.
    pub(crate) fn clause(
        &self,
        guarded: &GuardedRelation,
        row: &[Output],
        clause: &Clause,
        ty: &SqlType,
    ) -> Result<Option<Typed>> {
        let today = self.environment.for_policy(Zone::parse(&clause.zone)?);
        let value = self.clause_in(&today, guarded, row, clause, ty).map_err(|error| match error.state {
            SqlState::CANCELLED | SqlState::TOO_COMPLEX | SqlState::MISSING_FILE => error,
            _ => SqlState::DENIED.error(format!("a policy on {} cannot be applied: {error}", guarded.name)),
        })?;
        // An error could quote the value that the clause is there to hide.
        let message = format!("a policy or mask on {} failed on one of its rows", guarded.name);
        value.map(|value| with_error_message(value, &message)).transpose()
    }

    fn clause_in(
        &self,
        environment: &Environment,
        guarded: &GuardedRelation,
        row: &[Output],
        clause: &Clause,
        ty: &SqlType,
    ) -> Result<Option<Typed>> {
        let columns = clause.columns.iter().map(|(name, id)| {
            let stored = &row[guarded.ids.iter().position(|own| own == id)?];
            Some(Output {
                table: Some(clause.table.clone()),
                ..Output::new(name, stored.column.clone(), stored.ty.clone())
            })
        });
        let Some(columns) = columns.collect::<Option<Vec<_>>>() else { return Ok(None) };
        let depends_on = clause.depends_on.iter().map(|(identity, then)| {
            Ok(Dependency {
                name: environment.name_of(identity, &then.name)?,
                written: Some(then.name.clone()),
                ..then.clone()
            })
        });
        let depends_on = depends_on.collect::<Result<_>>()?;
        let resolved_names = clause.resolved_names.clone();
        let view = View { depends_on, resolved_names, ..View::default() };
        let expr = parse_expr(&clause.sql)?;
        let rights = Rights::of_role(self.rules(), guarded.controls.owner);
        let mut binder = Binder { view: Some(&view), rights, depth: self.depth + 1, ..Binder::new(environment) };
        binder.typed_clause(&expr, &columns, ty).map(Some)
    }

    /// `None` where it does not fit the column's type.
    pub(crate) fn mask_of_tag(&self, guarded: &GuardedRelation, column: &Output, mask: &Mask) -> Result<Option<Typed>> {
        // Only a superuser makes one, so its subqueries have those rights.
        let alone = GuardedRelation { controls: self.rules().relation(""), ids: vec![mask.column], ..guarded.clone() };
        self.clause(&alone, std::slice::from_ref(column), &mask.value, &column.ty)
            .or_else(|_| self.context.interrupt.check().map(|()| None))
    }
}
