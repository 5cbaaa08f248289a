//! The catalog's pointers that are more than a file's name: to another engine's table, and a REST catalog's.

use std::fmt;

const POINTER_PREFIX: &str = "external:";

/// A REST catalog can use a metadata file's name again for another table, so its pointers end in `#` and the table's UUID.
pub(crate) fn uuid_in(pointer: &str) -> Option<&str> {
    const UUID_CHARS: usize = 36;
    let (file, uuid) = pointer.split_at_checked(pointer.len().checked_sub(UUID_CHARS)?)?;
    (file.ends_with('#') && uuid::Uuid::try_parse(uuid).is_ok()).then_some(uuid)
}

/// Without its [UUID](uuid_in).
pub(crate) fn file_of(pointer: &str) -> &str {
    uuid_in(pointer).map_or(pointer, |uuid| &pointer[..pointer.len() - uuid.len() - 1])
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Iceberg,
    Delta,
    Hudi,
    Paimon,
    Parquet,
}

impl Format {
    pub const ALL: [Self; 5] = [Self::Iceberg, Self::Delta, Self::Hudi, Self::Paimon, Self::Parquet];

    pub fn word(self) -> &'static str {
        match self {
            Self::Iceberg => "iceberg",
            Self::Delta => "delta",
            Self::Hudi => "hudi",
            Self::Paimon => "paimon",
            Self::Parquet => "parquet",
        }
    }
}

/// What the catalog has in the place of a metadata file's location.
#[derive(Clone, Copy, Debug)]
pub struct External<'a> {
    pub format: Format,
    /// Ours, and new each time that the table is declared.
    pub uuid: &'a str,
    /// A hash of what tells an Iceberg or Paimon table from others. Another table in its place would give its field ids to other columns.
    pub(crate) origin: &'a str,
    pub location: &'a str,
}

impl<'a> External<'a> {
    /// `None` for the location of a metadata file.
    pub fn parse(pointer: &'a str) -> Option<Self> {
        let mut parts = pointer.strip_prefix(POINTER_PREFIX)?.splitn(4, ':');
        let word = parts.next()?;
        let format = Format::ALL.into_iter().find(|format| format.word() == word)?;
        Some(Self { format, uuid: parts.next()?, origin: parts.next()?, location: parts.next()? })
    }
}

impl fmt::Display for External<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{POINTER_PREFIX}{}:{}:{}:{}", self.format.word(), self.uuid, self.origin, self.location)
    }
}
