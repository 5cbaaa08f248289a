//! Changing a column's type: in the metadata where Iceberg allows it, and otherwise by a rewrite.

use std::collections::BTreeMap;

use sqlparser::ast;
use tarn_common::error::unsupported;
use tarn_common::{Result, SqlState};
use tarn_storage::{DefaultKind, Field, Type};
use tarn_types::coerce::as_numeric;
use tarn_types::stored::{from_storage, record_declared, to_storage};
use tarn_types::{SqlType, rules};

use super::TableAlteration;
use super::columns::field_at;
use crate::command::{check_field_names, constraints};

/// From the cheapest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Widening {
    InMetadata,
    ByRewrite,
    /// Some value would be lost or changed.
    No,
}

fn widening(from: &SqlType, to: &SqlType) -> Widening {
    use SqlType::*;
    use Widening::*;
    match (from, to) {
        _ if from == to => InMetadata,
        (Array(from), Array(to)) => widening(from, to),
        (Map(from_key, from), Map(to_key, to)) => widening(from_key, to_key).max(widening(from, to)),
        (Struct(from), Struct(to)) if from.iter().map(|(name, _)| name).eq(to.iter().map(|(name, _)| name)) => {
            from.iter().zip(to).map(|(from, to)| widening(&from.1, &to.1)).max().unwrap_or(No)
        }
        (Int2, Int4) | (Int2 | Int4, Int8) | (Float4, Float8) => InMetadata,
        // Its past values would print and compare differently.
        (Char(Some(from)), Varchar(Some(to)) | Char(Some(to))) if from <= to => ByRewrite,
        (Text | Varchar(_) | Name | Flag, Text | Varchar(None)) => InMetadata,
        (Varchar(Some(from)), Varchar(Some(to))) if from <= to => InMetadata,
        (Numeric(from), Numeric(to)) if from.scale == to.scale && from.precision <= to.precision => InMetadata,
        (_, Text | Varchar(None)) | (FixedBytes(_), Bytea) => ByRewrite,
        (Int2, Float4) | (Int2 | Int4, Float8) | (Date, Timestamp) | (Date | Timestamp, Timestamptz) => ByRewrite,
        // Bare `numeric` stands for any number, and the rewrite fails on one that it cannot hold.
        (_, Numeric(to)) => match as_numeric(from) {
            Some(from) if from.scale <= to.scale && (from.integer_digits() <= to.integer_digits() || !to.padded) => {
                ByRewrite
            }
            _ => No,
        },
        _ => No,
    }
}

/// Gives the simple parts of `field` the types that they have in `wider`, and keeps their ids.
fn widen(field: &mut Field, wider: &Field) {
    for kind in [DefaultKind::Initial, DefaultKind::Write] {
        // The same digits would mean another number as a double.
        if let Some(real) = field.default_value(kind).and_then(|json| json.as_f64()).filter(|_| field.ty == Type::Float)
        {
            field.set_default_value(kind, Some(f64::from(real as f32).into()));
        }
    }
    if field.ty.is_primitive() {
        field.ty = wider.ty.clone();
    }
    field.ty.children_mut().iter_mut().zip(wider.ty.children()).for_each(|(part, wider)| widen(part, wider));
}

impl TableAlteration<'_> {
    pub(super) async fn retype(
        &mut self,
        column: usize,
        path: &[String],
        ty: &SqlType,
        using: Option<&ast::Expr>,
        cascade: bool,
    ) -> Result<()> {
        let before = self.table.clone();
        let mut schema = self.table.schema().clone();
        let field = field_at(&mut schema.fields, path).ok_or_else(|| self.no_such_column(path))?;
        let old = from_storage(field, before.properties());
        let mut new = Field::new(&field.name, to_storage(ty)?, field.required);
        check_field_names(ty)?;
        match (widening(&old, ty), using) {
            (_, Some(_)) if path.len() > 1 => {
                return Err(unsupported("USING for a nested field").with_hint("Give the whole column its new type."));
            }
            (Widening::No, None) => {
                let message = format!(
                    "column \"{}\" cannot be changed from {old} to {ty} without losing or changing values",
                    path.join(".")
                );
                return Err(SqlState::TYPE_MISMATCH.error(message).with_hint("Say how to convert them with USING."));
            }
            (Widening::InMetadata, None) => {
                widen(field, &new);
                record_declared(field, ty, self.table.properties_mut()?);
                return self.transition(&before, schema, cascade);
            }
            _ => {}
        }

        // Old files cannot be read as the new type, so the whole column gets new ids.
        new = self.table.with_new_ids(new)?;
        let mut declared: BTreeMap<_, _> = before.properties().clone();
        record_declared(&new, ty, &mut declared);
        *field = new;
        let old = &before.schema().fields[column];
        let whole = from_storage(&schema.fields[column], &declared);
        let field = self.table.with_new_ids(Field::new(&old.name, to_storage(&whole)?, old.required))?;
        record_declared(&field, &whole, self.table.properties_mut()?);
        for id in [old.id, field.id] {
            rules::store(&mut self.table, rules::rewritten_key(id), &rules::first_id(&before, old))?;
        }
        schema.fields[column] = field;
        self.transition(&before, schema, cascade)?;
        self.rewrite(&before, using).await?;
        constraints::check_all(self.environment, &self.table).await
    }
}
