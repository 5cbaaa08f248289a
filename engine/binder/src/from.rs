//! The items of `FROM`.

use datafusion::common::JoinType;
use sqlparser::ast::{self, TableFactor};
use sqlparser::tokenizer::Location;
use tarn_common::Result;
use tarn_common::error::{refuse_any, unsupported};
use tarn_parser::AsOf;
use tarn_plan::outer_references;
use tarn_types::Typed;

use super::relation::Output;
use super::{Binder, Relation};

pub(crate) enum FromItem<'q> {
    Independent(Relation),
    /// A query that refers to the row to its left.
    Dependent(Relation),
    /// A function of that row.
    Lateral(Lateral<'q>),
}

pub(crate) struct Lateral<'q> {
    /// The rows as an array, computed from the columns to the left.
    pub rows: Typed,
    /// The name of the function, which names the table and its column unless an alias does.
    pub function: Option<String>,
    pub alias: Option<&'q ast::TableAlias>,
    /// `WITH ORDINALITY`
    pub is_numbered: bool,
}

impl<'q> Binder<'q> {
    pub(crate) fn from(&mut self, items: &'q [ast::TableWithJoins]) -> Result<Relation> {
        let mut joined: Option<Relation> = None;
        for item in items {
            joined =
                Some(match (self.factor(&item.relation, joined.as_ref().map_or(&[], |left| &left.columns))?, joined) {
                    (FromItem::Independent(first), None) => self.joins(first, &item.joins)?,
                    (FromItem::Independent(first), Some(left)) => {
                        self.joins(first, &item.joins).and_then(|right| self.cross_join(left, right))?
                    }
                    (FromItem::Dependent(right), left) => {
                        let first =
                            self.join_dependent(left.map_or_else(Relation::unit, Ok)?, right, JoinType::Inner)?;
                        self.joins(first, &item.joins)?
                    }
                    (FromItem::Lateral(lateral), left) => {
                        let first = self.join_lateral(left.map_or_else(Relation::unit, Ok)?, lateral, false)?;
                        self.joins(first, &item.joins)?
                    }
                });
        }
        joined.map_or_else(Relation::unit, Ok)
    }

    /// `left` holds the columns that a lateral item may use.
    pub(crate) fn factor(&mut self, factor: &'q TableFactor, left: &[Output]) -> Result<FromItem<'q>> {
        let (relation, alias) = match factor {
            TableFactor::Table {
                name,
                alias,
                args,
                with_hints,
                version,
                with_ordinality,
                partitions,
                json_path,
                sample,
                index_hints,
            } => {
                refuse_any(&[
                    (version.is_some(), "AS OF"),
                    (*with_ordinality && args.is_none(), "WITH ORDINALITY of a table"),
                    (
                        !(with_hints.is_empty() && partitions.is_empty() && index_hints.is_empty())
                            || json_path.is_some(),
                        "a hint or partition list after a table",
                    ),
                    (args.as_ref().is_some_and(|args| args.settings.is_some()), "SETTINGS"),
                    (name.to_string().eq_ignore_ascii_case("only"), "ONLY in parentheses"),
                ])?;
                match args.as_ref().map(|arguments| (&arguments.args, AsOf::from_arguments(&arguments.args))) {
                    Some((arguments, None)) => {
                        refuse_any(&[(sample.is_some(), "TABLESAMPLE of a function")])?;
                        return self.table_function(name, arguments, (alias.as_ref(), *with_ordinality), left);
                    }
                    other => {
                        let start = name
                            .0
                            .first()
                            .and_then(|first| first.as_ident())
                            .map_or(Location::empty(), |first| first.span.start);
                        let table = self.table(name, alias.as_ref(), other.and_then(|(_, as_of)| as_of));
                        (self.sampled(table.map_err(|error| error.at(start))?, sample.as_ref())?, alias)
                    }
                }
            }
            TableFactor::Function { name, args, alias, with_ordinality, .. } => {
                return self.table_function(name, args, (alias.as_ref(), *with_ordinality), left);
            }
            TableFactor::UNNEST { alias, array_exprs, with_offset: false, with_ordinality, .. } => {
                return self.set_function(
                    "unnest",
                    array_exprs.iter().collect(),
                    (alias.as_ref(), *with_ordinality),
                    left,
                );
            }
            TableFactor::Derived { lateral: false, subquery, alias, sample: None } => {
                (self.query(subquery)?.named(None, &[])?, alias)
            }
            TableFactor::Derived { lateral: true, subquery, alias, sample: None } => {
                let relation = self.subquery(subquery, left)?.named(None, &[])?;
                let references = outer_references(&relation.plan)?;
                if left.iter().any(|column| references.contains_key(&column.reference_id())) {
                    return relation.aliased(alias.as_ref()).map(FromItem::Dependent);
                }
                (relation, alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                (self.nested(|this| this.from(std::slice::from_ref(table_with_joins)))?, alias)
            }
            other => return Err(unsupported(format!("\"{other}\" in FROM"))),
        };
        relation.aliased(alias.as_ref()).map(FromItem::Independent)
    }
}
