//! The clients of object stores, and the requests that we make of them.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use object_store::ObjectStore;
use object_store::aws::AwsCredentialProvider;
use object_store::client::HttpError;
use object_store::path::Path;
use quick_cache::sync::Cache;

use super::blocks::Blocks;
use super::place::{Cloud, Object, Place};
use super::settings::Settings;
use crate::network::{self, Task, root_cause};
use crate::{Error, Result};

const MOST_CLIENTS: usize = 256;

#[derive(Clone, Default)]
pub struct StoreOptions {
    /// Under `s3`, `gcs`, `azure`, or a bucket's URL.
    pub by_store: BTreeMap<String, BTreeMap<String, String>>,
    /// For the bytes of data files.
    pub memory_bytes: usize,
    /// What that cache and the one of metadata count against.
    pub memory: Arc<crate::Memory>,
    /// A folder that keeps more of them, and how many.
    pub disk_cache: Option<(PathBuf, u64)>,
}

/// A catalog that hands out the keys to its tables.
#[async_trait]
pub(crate) trait Vendor: Send + Sync {
    async fn settings_for(&self, object: &Object) -> Result<Option<Settings>>;
    /// Whether it is in one of the catalog's tables.
    fn covers(&self, place: &Place) -> bool;
}

pub(crate) struct Buckets {
    /// By cloud.
    general: Vec<Settings>,
    particular: Vec<(Object, Settings)>,
    clients: Cache<(String, Settings), Arc<dyn ObjectStore>>,
    pub(super) blocks: Blocks,
    pub vendor: OnceLock<Arc<dyn Vendor>>,
}

impl std::fmt::Debug for Buckets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Buckets")
    }
}

impl Buckets {
    pub(crate) fn new(options: &StoreOptions) -> Result<Self> {
        let (mut general, mut particular) = (Vec::from(Cloud::ALL.map(Settings::from_environment)), Vec::new());
        for (store, given) in &options.by_store {
            let own = |cloud| Settings::new(cloud, given.iter().map(|(name, value)| (name.as_str(), value.as_str())));
            match (Cloud::ALL.into_iter().find(|cloud| cloud.word() == store), Place::parse(store)) {
                (Some(cloud), _) => general[cloud as usize] = general[cloud as usize].clone().under(&own(cloud)?),
                (None, Ok(Place::Object(bucket))) if bucket.key.is_empty() => {
                    particular.push((bucket.clone(), own(bucket.cloud)?))
                }
                _ => {
                    let reason = "a store's options go under s3, gcs, azure or a bucket's URL";
                    return Err(Error::Invalid(format!("{reason}, and not under \"{store}\"")));
                }
            }
        }
        let blocks = Blocks::new(options)?;
        Ok(Self { general, particular, clients: Cache::new(MOST_CLIENTS), blocks, vendor: OnceLock::new() })
    }

    fn settings(&self, object: &Object) -> Settings {
        let own = self.particular.iter().filter(|(bucket, _)| object.is_in_bucket_of(bucket));
        own.fold(self.general[object.cloud as usize].clone(), |all, (_, own)| all.under(own))
    }

    /// The keys and the region that sign requests to other services of AWS.
    pub(crate) fn aws_identity(&self) -> Result<(AwsCredentialProvider, String)> {
        let Place::Object(any) = Place::parse("s3://catalog")? else { unreachable!("it is a bucket's URL") };
        let settings = &self.general[Cloud::S3 as usize];
        if settings.get("anonymous").is_some() {
            return Err(Error::Invalid("SigV4 takes keys, and the options of s3 say anonymous".into()));
        }
        let region = settings.get("region").or(settings.get("default_region")).unwrap_or("us-east-1");
        Ok((settings.s3_client(&any)?.credentials().clone(), region.into()))
    }

    pub(super) async fn client(&self, object: &Object) -> Result<(Arc<dyn ObjectStore>, Path)> {
        let mut settings = self.settings(object);
        if let Some(vendor) = self.vendor.get()
            && let Some(vended) = vendor.settings_for(object).await?
        {
            settings = settings.with_vended(&vended);
        }
        let path = Path::parse(&object.key).map_err(|error| Error::Invalid(format!("\"{object}\": {error}")))?;
        let key = (object.bucket.clone(), settings);
        Ok((self.clients.get_or_insert_async(&key, async { key.1.client(object) }).await?, path))
    }

    /// The client retries throttling, timeouts and lost connections.
    pub(super) fn request<T: Send + 'static, F: Future<Output = object_store::Result<T>> + Send>(
        self: &Arc<Self>,
        action: &'static str,
        object: &Object,
        work: impl FnOnce(Arc<dyn ObjectStore>, Path) -> F + Send + 'static,
    ) -> Task<T> {
        let (buckets, object) = (self.clone(), object.clone());
        network::spawn(async move {
            let (client, path) = buckets.client(&object).await?;
            work(client, path).await.map_err(|error| failure(action, &object, &error))
        })
    }
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

/// `object_store` gives a reply's status and body only as text.
pub(super) fn failure(action: &'static str, object: &Object, error: &object_store::Error) -> Error {
    let text = error.to_string();
    let status = between(&text, "status code: ", " ").and_then(|digits| digits.parse::<u16>().ok());
    let status = status.or(matches!(error, object_store::Error::NotFound { .. }).then_some(404));
    let code = between(&text, "<Code>", "</Code>");
    let said = code.map(String::from).or(status.map(|status| format!("HTTP {status}")));
    let said = said.unwrap_or_else(|| root_cause(error));
    let mut causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    let (kind, reason) = match (status, code) {
        (_, Some("NoSuchBucket" | "ContainerNotFound")) => {
            (io::ErrorKind::NotFound, format!("the bucket \"{}\" does not exist", object.bucket))
        }
        (Some(404), _) => (io::ErrorKind::NotFound, "there is no such file".into()),
        (Some(401 | 403), _) | (_, Some("ExpiredToken" | "InvalidToken")) => {
            (io::ErrorKind::PermissionDenied, format!("the store refuses the keys ({said})"))
        }
        (Some(416), _) => return Error::corrupt(&object.to_string(), "it is cut off"),
        (Some(301), _) | (_, Some("AuthorizationHeaderMalformed")) => {
            (io::ErrorKind::InvalidInput, format!("the bucket is in another region ({said})"))
        }
        _ if matches!(status, Some(408 | 429 | 500..)) || causes.any(|cause| cause.is::<HttpError>()) => {
            return Error::Unavailable(format!("could not {action} \"{object}\": the store is not available ({said})"));
        }
        _ => (io::ErrorKind::Other, said),
    };
    Error::io(action, object, io::Error::new(kind, reason))
}
