//! The catalog's pointer to another engine's table.

use std::fmt;

const POINTER_PREFIX: &str = "external:";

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
