//! The files under a folder.

use std::io;
use std::path::Path;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStoreExt};

use super::{Object, Place, REQUESTS_AT_ONCE, Store};
use crate::error::blocking;
use crate::{Error, Result};

/// Links can make a loop.
const DEEPEST_FOLDER: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Stored {
    pub location: String,
    pub size: u64,
    pub(crate) modified_ns: u128,
    /// Changes when it is overwritten.
    pub stamp: u128,
}

impl Stored {
    fn local(location: &str, facts: &std::fs::Metadata) -> Self {
        let modified = facts.modified().ok().and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
        let modified_ns = modified.unwrap_or_default().as_nanos();
        Self { location: location.into(), size: facts.len(), modified_ns, stamp: modified_ns }
    }

    fn object(location: String, facts: &ObjectMeta) -> Self {
        let modified_ns = facts.last_modified.timestamp_nanos_opt().unwrap_or(0) as u128;
        // Azure quotes a tag in a reply, and not in a list.
        let tag = facts.e_tag.as_ref().map(|tag| twox_hash::XxHash64::oneshot(0, tag.trim_matches('"').as_bytes()));
        let stamp = tag.map_or(facts.last_modified.timestamp() as u128, u128::from);
        Self { location, size: facts.size, modified_ns, stamp }
    }

    /// Tells it from any other file, and from an earlier one in its place.
    pub(crate) fn cache_key(&self) -> String {
        format!("{} {} {} {}", self.size, self.modified_ns, self.stamp, self.location)
    }

    pub(crate) fn name(&self) -> &str {
        self.location.rsplit('/').next().unwrap_or_default()
    }

    /// The names of the folders between `root` and it.
    pub(crate) fn folders_under(&self, root: &str) -> impl Iterator<Item = &str> {
        let folder = self.location.rsplit_once('/').and_then(|(folder, _)| folder.get(root.len()..));
        folder.unwrap_or_default().split('/').filter(|name| !name.is_empty())
    }

    pub(crate) fn modified_ms(&self) -> i64 {
        (self.modified_ns / 1_000_000) as i64
    }
}

fn walk(
    path: &Path,
    location: &str,
    depth: usize,
    enters: &dyn Fn(&str) -> bool,
    found: &mut Vec<Stored>,
) -> Result<()> {
    let failed = |error| Error::io("list", path.display(), error);
    let metadata = match path.metadata() {
        // Writers' temporary files come and go.
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) && !path.is_symlink() =>
        {
            return Ok(());
        }
        other => other.map_err(failed)?,
    };
    if metadata.is_file() {
        found.push(Stored::local(location, &metadata));
    } else if depth > DEEPEST_FOLDER {
        return Err(failed(io::Error::other("its folders are nested too deeply")));
    } else if metadata.is_dir() && (depth == 0 || location.rsplit('/').next().is_some_and(enters)) {
        for entry in path.read_dir().map_err(failed)? {
            let entry = entry.map_err(failed)?;
            let name =
                entry.file_name().into_string().map_err(|_| failed(io::Error::other("a name in it is not UTF-8")))?;
            walk(&entry.path(), &format!("{location}/{name}"), depth + 1, enters, found)?;
        }
    }
    Ok(())
}

type Enters = Arc<dyn Fn(&str) -> bool + Send + Sync>;

impl Store {
    pub async fn describe(&self, location: &str) -> Result<Stored> {
        match self.place_to_read(location)? {
            Place::Local(path) => {
                let facts = path.metadata().map_err(|error| Error::io("read", path.display(), error))?;
                Ok(Stored::local(location, &facts))
            }
            Place::Object(object) => {
                let facts = self.buckets.request("read", &object, async |store, path| store.head(&path).await).await?;
                Ok(Stored::object(location.into(), &facts))
            }
        }
    }

    async fn list_objects(&self, folder: &Object, location: &str, enters: Enters) -> Result<Vec<Stored>> {
        let top =
            self.buckets.request("list", folder, async |store, path| store.list_with_delimiter(Some(&path)).await);
        let (top, mut entered) = (top.await?, Vec::new());
        if top.objects.is_empty() && top.common_prefixes.is_empty() && !folder.key.is_empty() {
            return match self.describe(location).await {
                Err(error) if error.is_missing() => Ok(Vec::new()),
                file => Ok(vec![file?]),
            };
        }
        entered.extend(top.common_prefixes.iter().filter(|own| own.filename().is_some_and(&*enters)).cloned());
        let below = stream::iter(entered).map(|prefix| {
            let whole = async |store: Arc<dyn object_store::ObjectStore>, path| {
                store.list(Some(&path)).try_collect::<Vec<_>>().await
            };
            self.buckets.request("list", &folder.with_key(prefix), whole)
        });
        let below = below.buffer_unordered(REQUESTS_AT_ONCE).try_concat().await?;
        let files = top.objects.iter().chain(&below).filter_map(|facts| {
            // Some writers mark a folder with an empty object of its name.
            let rest = facts.location.as_ref().strip_prefix(&folder.key)?.trim_start_matches('/');
            let is_wanted = !rest.is_empty() && rest.rsplit('/').skip(1).all(&*enters);
            is_wanted.then(|| Stored::object(format!("{location}/{rest}"), facts))
        });
        Ok(files.collect())
    }

    /// In order, through the folders whose names it `enters`. A file lists itself, and a missing folder nothing.
    pub async fn list(
        &self,
        location: &str,
        enters: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> Result<Vec<Stored>> {
        let mut found = match self.place(location)? {
            Place::Object(folder) => self.list_objects(&folder, location, Arc::new(enters)).await?,
            Place::Local(path) => {
                let (location, mut found) = (location.to_owned(), Vec::new());
                blocking(move || walk(&path, &location, 0, &enters, &mut found).map(|()| found)).await?
            }
        };
        found.sort();
        Ok(found)
    }

    pub(crate) async fn has_objects(&self, folder: &Object) -> Result<bool> {
        let first = async |store: Arc<dyn object_store::ObjectStore>, path| store.list(Some(&path)).try_next().await;
        Ok(self.buckets.request("list", folder, first).await?.is_some())
    }

    /// Fails if the keys are wrong, or the bucket is missing.
    pub(crate) fn check_reach(&self, folder: &Object) -> Result<()> {
        let first =
            async |store: Arc<dyn object_store::ObjectStore>, path| store.list(Some(&path)).try_next().await.map(drop);
        crate::network::wait(self.buckets.request("open the warehouse", folder, first))
    }
}
