//! A subscription's tables. They are changed by ordinary statements, so constraints, history and rollups follow.

use std::collections::BTreeSet;

use arrow::array::{Array, AsArray};
use arrow::datatypes::Int32Type;
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tarn_common::error::fail;
use tarn_common::{Result, SqlState};
use tarn_sources::copy::Input;
use tarn_sources::replication::{Cell, Key, NetChanges, PublishedColumn, PublishedTable, Publisher, Tuple};
use tarn_storage::{Name, Transaction};
use tarn_types::stored::columns_of;
use tarn_types::{SqlType, quote_name};

use super::{Definition, FollowedTable};
use crate::session::Statement;
use crate::session::dispatch::Outcome;
use crate::session::lifecycle::Job;

const KEYS_IN_A_STATEMENT: usize = 10_000;
/// `COPY` drops a first one, which would otherwise be that of a value.
const BYTE_ORDER_MARK: &str = "\u{feff}";
const COPIED_BYTES: usize = 256 << 10;

pub(super) struct Tables<'a> {
    pub job: &'a Job,
    pub transaction: &'a mut Transaction,
}

/// A followed table as it is here and now.
struct Target<'a> {
    source: &'a PublishedTable,
    /// Quoted.
    name: String,
    /// Of the source's columns.
    types: Vec<SqlType>,
}

fn quoted(name: &Name) -> String {
    format!("{}.{}", quote_name(&name.schema), quote_name(&name.name))
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn listed<T>(items: impl IntoIterator<Item = T>, spell: impl FnMut(T) -> String) -> String {
    Vec::from_iter(items.into_iter().map(spell)).join(", ")
}

/// In `COPY`'s text format.
fn write_row(row: &Tuple, out: &mut Vec<u8>) {
    for cell in row {
        match cell {
            Cell::Text(text) => text.bytes().for_each(|byte| match byte {
                b'\\' => out.extend(b"\\\\"),
                b'\t' => out.extend(b"\\t"),
                b'\n' => out.extend(b"\\n"),
                b'\r' => out.extend(b"\\r"),
                _ => out.push(byte),
            }),
            _ => out.extend(b"\\N"),
        }
        out.push(b'\t');
    }
    out.pop();
    out.push(b'\n');
}

impl Target<'_> {
    /// The keys as a table `k`, which has each one's place too, and the condition that joins it to `t`.
    fn joined_to<'k>(&self, keys: impl Iterator<Item = (usize, &'k Key)>) -> (String, String) {
        let rows = listed(keys, |(place, key)| format!("({place}, {})", listed(key, |text| literal(text))));
        let columns =
            self.source.columns.iter().zip(&self.types).filter(|(own, _)| self.source.key.contains(&own.name));
        let tests = columns.enumerate().map(|(at, (own, ty))| format!("t.{} = k.key{at}::{ty}", quote_name(&own.name)));
        let names = listed(0..self.source.key.len(), |at| format!("key{at}"));
        (format!("(VALUES {rows}) k (place, {names})"), Vec::from_iter(tests).join(" AND "))
    }

    /// The columns that would round a number with too many digits after its point, and how many they keep.
    fn rounding_columns(&self) -> Vec<(usize, usize)> {
        let scale = |(at, (own, ty)): (usize, (&PublishedColumn, &SqlType))| {
            let element = if let SqlType::Array(element) = ty { element } else { ty };
            let SqlType::Numeric(numeric) = element else { return None };
            own.has_free_scale().then_some((at, numeric.scale.into()))
        };
        self.source.columns.iter().zip(&self.types).enumerate().filter_map(scale).collect()
    }

    /// `line` is one row in `COPY`'s text format.
    fn check_exact(&self, rounding: &[(usize, usize)], line: &[u8]) -> Result<()> {
        for (column, scale) in rounding {
            let field = line.split(|byte| *byte == b'\t').nth(*column).unwrap_or_default();
            let is_longer = |fraction: &[u8]| {
                fraction.iter().take_while(|byte| byte.is_ascii_digit()).skip(*scale).any(|digit| *digit != b'0')
            };
            if field.split(|byte| *byte == b'.').skip(1).any(is_longer) {
                let column = &self.source.columns[*column].name;
                fail!(OUT_OF_RANGE, "column \"{column}\" has a number with more than {scale} digits after its point");
            }
        }
        Ok(())
    }

    fn load(&self) -> String {
        format!("COPY {} ({}) FROM STDIN", self.name, listed(&self.source.columns, |own| quote_name(&own.name)))
    }
}

impl Tables<'_> {
    fn run(&mut self, sql: String, input: Option<Input>) -> BoxFuture<'_, Result<Outcome>> {
        async move { self.job.step(self.transaction, &Statement::parse(&sql)?[0], input).await }.boxed()
    }

    fn load(&mut self, sql: String, rows: Input) -> BoxFuture<'_, Result<Outcome>> {
        self.run(sql, Some(stream::iter([Ok(BYTE_ORDER_MARK.into())]).chain(rows).boxed()))
    }

    /// `None` if it has been dropped.
    async fn name_of(&self, table: &FollowedTable) -> Result<Option<Name>> {
        let state = self.transaction.state();
        let is_table = state.relations.get(&table.name).is_some_and(|own| own.definition().is_none());
        if is_table && self.transaction.table(&table.name).await?.uuid() == table.uuid {
            return Ok(Some(table.name.clone()));
        }
        Ok(self.job.environment(self.transaction.clone()).await?.name_of(&table.uuid, &table.name).ok())
    }

    async fn target<'t>(&self, table: &'t FollowedTable) -> Result<Target<'t>> {
        let source = &table.source;
        let Some(name) = self.name_of(table).await? else {
            fail!(UNKNOWN_TABLE, "the copy of {} has been dropped", source.name)
        };
        let columns = columns_of(&self.transaction.table(&name).await?);
        let ty = |column: &PublishedColumn| {
            let found = columns.iter().find(|(own, _)| *own == column.name).map(|(_, ty)| ty.clone());
            found.ok_or_else(|| SqlState::UNKNOWN_COLUMN.error(format!("{name} has no column \"{}\"", column.name)))
        };
        Ok(Target { source, name: quoted(&name), types: source.columns.iter().map(ty).collect::<Result<_>>()? })
    }

    async fn create(&mut self, name: &Name, source: &PublishedTable) -> Result<String> {
        if !self.transaction.state().schemas.contains(&name.schema) {
            self.run(format!("CREATE SCHEMA {}", quote_name(&name.schema)), None).await?;
        }
        let mut parts = listed(&source.columns, |own| format!("{} {}", quote_name(&own.name), own.ty()));
        if !source.key.is_empty() {
            parts += &format!(", PRIMARY KEY ({}) NOT ENFORCED", listed(&source.key, |own| quote_name(own)));
        }
        self.run(format!("CREATE TABLE {} ({parts}) WITH ('tarn.auto-vacuum' = true)", quoted(name)), None).await?;
        Ok(self.transaction.table(name).await?.uuid().to_owned())
    }

    /// Makes the tables and columns that are not yet here. It never drops or changes one.
    pub(super) async fn provide(&mut self, definition: &mut Definition, published: Vec<PublishedTable>) -> Result<()> {
        let mut tables = Vec::new();
        for mut source in published {
            if !source.key.iter().all(|name| source.columns.iter().any(|column| column.name == *name)) {
                source.key.clear();
            }
            let is_free = |own: &&FollowedTable| tables.iter().all(|taken: &FollowedTable| taken.uuid != own.uuid);
            let earlier = || definition.tables.iter().filter(is_free);
            let known = earlier().find(|own| own.source.name == source.name);
            let known = match known.or_else(|| earlier().find(|own| own.source.id == source.id)) {
                Some(known) => self.name_of(known).await?.map(|name| (known, name)),
                None => None,
            };
            let (uuid, name) = match known {
                None => {
                    let name = definition.name_here(&source);
                    (self.create(&name, &source).await?, name)
                }
                Some((known, name)) => {
                    let here = columns_of(&self.transaction.table(&name).await?);
                    for column in &source.columns {
                        let earlier = known.source.columns.iter().find(|own| own.name == column.name);
                        match here.iter().find(|(own, _)| *own == column.name) {
                            None => self.add_column(&quoted(&name), column).await?,
                            Some((_, ty)) if *ty != column.ty() && earlier.is_some_and(|own| own.ty() == *ty) => fail!(
                                TYPE_MISMATCH,
                                "column \"{}\" of {name} is {ty}, and the publisher's is now {}; alter or drop it here",
                                column.name,
                                column.ty()
                            ),
                            Some(_) => {}
                        }
                    }
                    (known.uuid.clone(), name)
                }
            };
            tables.push(FollowedTable { source, name, uuid });
        }
        definition.tables = tables;
        Ok(())
    }

    async fn add_column(&mut self, table: &str, column: &PublishedColumn) -> Result<()> {
        let add = format!("ALTER TABLE {table} ADD COLUMN {} {}", quote_name(&column.name), column.ty());
        self.run(add, None).await.map(drop)
    }

    /// The stored rows get the value that the publisher's older rows have.
    pub(super) async fn extend(&mut self, table: &mut FollowedTable, column: &PublishedColumn) -> Result<()> {
        let name = self.target(table).await?.name;
        self.add_column(&name, column).await?;
        table.source.columns.push(column.clone());
        if let Some(value) = &column.earlier_value {
            let (target, mut line) = (self.target(table).await?, Vec::new());
            write_row(&[vec![Cell::Null; target.types.len() - 1], vec![Cell::Text(value.clone())]].concat(), &mut line);
            target.check_exact(&target.rounding_columns(), &line)?;
            self.run(format!("UPDATE {name} SET {} = {}", quote_name(&column.name), literal(value)), None).await?;
        }
        Ok(())
    }

    /// Replaces its rows with the publisher's.
    pub(super) async fn copy(&mut self, table: &FollowedTable, publisher: &mut Publisher) -> Result<()> {
        let (target, interrupt) = (self.target(table).await?, self.job.interrupt.clone());
        self.run(format!("TRUNCATE {}", target.name), None).await?;
        interrupt.guard(publisher.start_copy(&table.source)).await?;
        let (sender, mut receiver) = tokio::sync::mpsc::channel(4);
        let (rounding, load) = (target.rounding_columns(), target.load());
        let pump = async move {
            let mut rows = Vec::new();
            while let Some(row) = publisher.next_row().await? {
                target.check_exact(&rounding, &row)?;
                rows.extend_from_slice(&row);
                // If the load has failed, its error is the one that counts.
                if rows.len() >= COPIED_BYTES && sender.send(Ok(Bytes::from(std::mem::take(&mut rows)))).await.is_err()
                {
                    return Ok(());
                }
            }
            _ = sender.send(Ok(rows.into())).await;
            Ok(())
        };
        let input = stream::poll_fn(move |context| receiver.poll_recv(context)).boxed();
        futures::try_join!(interrupt.guard(pump).boxed(), self.load(load, input)).map(drop)
    }

    /// Gives each added row the values that it shares with the stored row that it came from.
    async fn fill_unchanged(&mut self, target: &Target<'_>, changes: &mut NetChanges) -> Result<()> {
        let lacks = |row: &Tuple| Vec::from_iter((0..row.len()).filter(|column| row[*column] == Cell::Unchanged));
        let NetChanges { added, removed, .. } = changes;
        let mut rows = Vec::from_iter(added.iter_mut().flatten().filter(|(row, _)| row.contains(&Cell::Unchanged)));
        for rows in rows.chunks_mut(KEYS_IN_A_STATEMENT) {
            let columns = BTreeSet::from_iter(rows.iter().flat_map(|(row, _)| lacks(row)));
            let keys = rows.iter().enumerate().filter_map(|(place, (_, origin))| Some((place, &removed[(*origin)?])));
            let (keys, condition) = target.joined_to(keys);
            let values = listed(&columns, |own| format!("t.{}::text", quote_name(&target.source.columns[*own].name)));
            let query = format!("SELECT k.place, {values} FROM {} t JOIN {keys} ON {condition}", target.name);
            let Outcome::Rows { mut batches, .. } = self.run(query, None).await? else { continue };
            while let Some(batch) = batches.try_next().await? {
                for (found, place) in batch.column(0).as_primitive::<Int32Type>().values().iter().enumerate() {
                    for (texts, column) in batch.columns()[1..].iter().zip(&columns) {
                        let cell = &mut rows[*place as usize].0[*column];
                        if *cell == Cell::Unchanged && texts.is_valid(found) {
                            *cell = Cell::Text(texts.as_string_view().value(found).to_owned());
                        }
                    }
                }
            }
        }
        match rows.iter().any(|(row, _)| row.contains(&Cell::Unchanged)) {
            true => fail!(WRONG_STATE, "{} lacks a value that the publisher's row has", target.name),
            false => Ok(()),
        }
    }

    pub(super) async fn apply(&mut self, table: &FollowedTable, mut changes: NetChanges) -> Result<()> {
        let target = self.target(table).await?;
        if changes.is_truncated {
            self.run(format!("TRUNCATE {}", target.name), None).await?;
        }
        self.fill_unchanged(&target, &mut changes).await?;
        for keys in changes.removed.chunks(KEYS_IN_A_STATEMENT) {
            let (rows, condition) = target.joined_to(keys.iter().enumerate());
            let deleted =
                self.run(format!("DELETE FROM {} t USING {rows} WHERE {condition}", target.name), None).await?;
            if !matches!(deleted, Outcome::Done(done) if done.tag == format!("DELETE {}", keys.len())) {
                fail!(
                    WRONG_STATE,
                    "{} does not have just the rows that the publisher changed; was it changed here?",
                    target.name
                );
            }
        }
        let (rounding, mut lines) = (target.rounding_columns(), Vec::new());
        for (row, _) in changes.added.into_iter().flatten() {
            let start = lines.len();
            write_row(&row, &mut lines);
            target.check_exact(&rounding, &lines[start..])?;
        }
        if !lines.is_empty() {
            self.load(target.load(), stream::iter([Ok(lines.into())]).boxed()).await?;
        }
        Ok(())
    }
}
