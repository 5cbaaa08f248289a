//! The messages of `pgoutput`, in version 1 of its protocol: whole transactions, in the order of their commits.

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};
use tarn_storage::Name;

/// From 1970 to 2000, where PostgreSQL's times start.
const EPOCH_MICROS: i64 = 946_684_800_000_000;

/// A position in the publisher's write-ahead log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Lsn(pub u64);

impl Lsn {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (high, low) = text.split_once('/')?;
        Some(Self(u64::from_str_radix(high, 16).ok()? << 32 | u64::from_str_radix(low, 16).ok()?))
    }
}

impl std::fmt::Display for Lsn {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Null,
    /// A long value that the change left as it was, and so is not sent.
    Unchanged,
    Text(String),
}

pub type Tuple = Vec<Cell>;

pub struct Relation {
    pub id: u32,
    pub name: Name,
    /// Each one's name, type and type modifier, and whether it is part of the replica identity.
    pub columns: Vec<(String, (u32, i32), bool)>,
}

pub enum Message {
    Begin,
    /// With its time in microseconds.
    Commit(Lsn, i64),
    /// It comes before a table's first change, and again when the table may have been altered.
    Relation(Relation),
    Insert(u32, Tuple),
    /// The old row, or at least its key, comes only if that may have changed.
    Update(u32, Option<Tuple>, Tuple),
    Delete(u32, Tuple),
    Truncate(Vec<u32>),
    /// Every transaction that committed before this position has been sent. The publisher may want an answer.
    Keepalive(Lsn, bool),
    /// A type's or an origin's name.
    Other,
}

struct Reader(Bytes);

impl Reader {
    fn byte(&mut self) -> Option<u8> {
        self.0.try_get_u8().ok()
    }

    fn int(&mut self) -> Option<u32> {
        self.0.try_get_u32().ok()
    }

    fn long(&mut self) -> Option<u64> {
        self.0.try_get_u64().ok()
    }

    fn text(&mut self, length: usize) -> Option<String> {
        let text = str::from_utf8(self.0.get(..length)?).ok()?.to_owned();
        self.0.advance(length);
        Some(text)
    }

    fn name(&mut self) -> Option<String> {
        let name = self.text(memchr::memchr(0, &self.0)?)?;
        self.byte().map(|_| name)
    }

    fn tuple(&mut self) -> Option<Tuple> {
        let cells = (0..self.0.try_get_u16().ok()?).map(|_| match self.byte()? {
            b'n' => Some(Cell::Null),
            b'u' => Some(Cell::Unchanged),
            b't' => self.int().and_then(|length| self.text(length as usize)).map(Cell::Text),
            _ => None,
        });
        cells.collect()
    }

    /// After the letter that says which it is.
    fn marked_tuple(&mut self) -> Option<Tuple> {
        self.byte().and_then(|_| self.tuple())
    }

    fn relation(&mut self) -> Option<Relation> {
        let (id, name, _identity) = (self.int()?, Name::new(self.name()?, self.name()?), self.byte()?);
        let columns = (0..self.0.try_get_u16().ok()?).map(|_| {
            let is_key = self.byte()? & 1 == 1;
            Some((self.name()?, (self.int()?, self.int()? as i32), is_key))
        });
        Some(Relation { id, name, columns: columns.collect::<Option<_>>()? })
    }

    fn change(&mut self) -> Option<Message> {
        Some(match self.byte()? {
            b'B' => Message::Begin,
            b'C' => {
                let (_flags, _start, end, time) = (self.byte()?, self.long()?, self.long()?, self.long()?);
                Message::Commit(Lsn(end), (time as i64).saturating_add(EPOCH_MICROS))
            }
            b'R' => Message::Relation(self.relation()?),
            b'I' => Message::Insert(self.int()?, self.marked_tuple()?),
            b'U' => {
                let table = self.int()?;
                let old = if *self.0.first()? == b'N' { None } else { Some(self.marked_tuple()?) };
                Message::Update(table, old, self.marked_tuple()?)
            }
            b'D' => Message::Delete(self.int()?, self.marked_tuple()?),
            b'T' => {
                let (count, _options) = (self.int()?, self.byte()?);
                Message::Truncate((0..count).map(|_| self.int()).collect::<Option<_>>()?)
            }
            b'Y' | b'O' => Message::Other,
            _ => return None,
        })
    }
}

impl Message {
    pub(super) fn parse(data: Bytes) -> Option<Self> {
        let mut reader = Reader(data);
        let (kind, position, _) = (reader.byte()?, reader.long()?, reader.long()?);
        match kind {
            b'k' => Some(Self::Keepalive(Lsn(position), reader.byte()? == 1)),
            b'w' => reader.long().and_then(|_| reader.change()),
            _ => None,
        }
    }
}

/// Says that the log up to `kept` is no longer needed.
pub(super) fn status_update(received: Lsn, kept: Lsn, wants_reply: bool) -> Vec<u8> {
    let now = chrono::Utc::now().timestamp_micros() - EPOCH_MICROS;
    let numbers = [received.0, kept.0, kept.0, now as u64].map(u64::to_be_bytes);
    [b"r", numbers.as_flattened(), &[wants_reply.into()]].concat()
}
