//! Where the files of an external table are, whatever paths it has recorded.

use std::io;
use std::path::{Path, PathBuf};

use super::{Place, Store};
use crate::{Error, Result};

#[derive(Clone, Debug, Default)]
pub(super) enum Outside {
    /// The store is the warehouse's own.
    #[default]
    No,
    Yes {
        /// Only if it was declared there. The warehouse's files have every row, whatever the policies.
        may_read_warehouse: bool,
        /// For a table that has been moved: the path that it records, and where it is now.
        moved: Option<(PathBuf, Place)>,
    },
}

impl Outside {
    pub(super) fn is_outside(&self) -> bool {
        !matches!(self, Self::No)
    }

    fn may_read_warehouse(&self) -> bool {
        !matches!(self, Self::Yes { may_read_warehouse: false, .. })
    }
}

/// Without a scheme and a host, which writers spell in many ways.
fn path_in(location: &str) -> &Path {
    Path::new(match location.split_once("://") {
        Some((_, rest)) => rest.find('/').map_or("/", |start| &rest[start..]),
        None => location.strip_prefix("file:").unwrap_or(location),
    })
}

impl Store {
    pub(super) fn outside_place(&self, location: &str) -> Result<Place> {
        let place = match &*self.outside {
            Outside::Yes { moved: Some((recorded, present)), .. } => match path_in(location).strip_prefix(recorded) {
                Ok(rest) => present.join(&rest.to_string_lossy()),
                Err(_) => {
                    let what = format!("reading \"{location}\", which is outside a table that has been moved,");
                    return Err(Error::Unsupported(what));
                }
            },
            _ => Place::parse(location)?,
        };
        if !self.outside.may_read_warehouse() && self.is_in_warehouse(&place) {
            let reason = "an external table cannot use the warehouse's own files";
            return Err(Error::io("read", place, io::Error::new(io::ErrorKind::PermissionDenied, reason)));
        }
        Ok(place)
    }

    /// It may err only by saying yes.
    pub(crate) fn is_in_warehouse(&self, place: &Place) -> bool {
        // Only a path too long to resolve could still be opened.
        let is_doubtful = |error: io::Error| error.kind() == io::ErrorKind::InvalidFilename;
        place.canonical().map_or_else(is_doubtful, |real| {
            real.may_be_under(self.root())
                || real.local().is_some_and(|path| path.starts_with(self.local_folder()))
                || self.buckets.vendor.get().is_some_and(|catalog| catalog.covers(&real))
        })
    }

    fn with(&self, may_read_warehouse: bool, moved: Option<(PathBuf, Place)>) -> Self {
        Self { outside: Outside::Yes { may_read_warehouse, moved }.into(), ..self.clone() }
    }

    /// For files that are in no table. It takes each location as it is.
    pub fn for_plain_files(&self) -> Self {
        self.with(true, None)
    }

    /// For the external table at `location`, which has no link in it.
    pub(crate) fn outside(&self, location: &str) -> Result<Self> {
        let place = Place::parse(location)?;
        let is_inside =
            place.may_be_under(self.root()) || place.local().is_some_and(|path| path.starts_with(self.local_folder()));
        Ok(self.with(is_inside, None))
    }

    /// For a table in the folder `present`, which says that it is at `recorded`.
    pub(crate) fn moved(&self, recorded: &str, present: &str) -> Result<Self> {
        let present = Place::parse(present)?;
        let real = self.place(recorded).ok().and_then(|place| place.canonical().ok());
        let is_in_place = real.is_some() && real == present.canonical().ok();
        Ok(self
            .with(self.outside.may_read_warehouse(), (!is_in_place).then(|| (path_in(recorded).to_owned(), present))))
    }
}
