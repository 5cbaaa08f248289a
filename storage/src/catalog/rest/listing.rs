//! Reading every table's pointer from the server, and making the mirror agree.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::super::layout::{Sql, read_state, sharing};
use super::super::{Database, changes};
use super::Rest;
use super::client::encoded;
use crate::store::Place;
use crate::{CatalogState, Error, Name, Relation, Result, network};

const REQUESTS_AT_ONCE: usize = 16;
const DEEPEST_NAMESPACE: usize = 8;

#[derive(Default)]
pub(super) struct Listing {
    /// Each with its levels.
    pub schemas: BTreeMap<String, Vec<String>>,
    pub tables: BTreeMap<Name, Listed>,
}

#[derive(Clone)]
pub(super) struct Listed {
    pointer: String,
    pub folder: Option<Place>,
    etag: Option<String>,
}

#[derive(Deserialize)]
struct Page<T> {
    #[serde(alias = "namespaces", alias = "identifiers")]
    items: Option<Vec<T>>,
    #[serde(rename = "next-page-token")]
    next: Option<String>,
}

#[derive(Deserialize)]
struct Identifier {
    name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Loaded {
    metadata_location: String,
    metadata: Identity,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Identity {
    table_uuid: Option<uuid::Uuid>,
    location: String,
}

enum Repair<'a> {
    Point(&'a Name, Option<&'a String>, Option<&'a String>),
    AddSchema(&'a str),
    RemoveSchema(&'a str),
}

impl Listing {
    /// An external table keeps its name. A schema stays while it has views, and `public` is made when it is first needed.
    fn repairs<'a>(&'a self, mirror: &'a CatalogState, unborn: &BTreeSet<String>) -> Vec<Repair<'a>> {
        let names = BTreeSet::from_iter(self.tables.keys().chain(mirror.own_tables().map(|(name, _)| name)));
        let moved = names.into_iter().filter_map(|name| {
            let (relation, new) = (mirror.relations.get(name), self.tables.get(name).map(|table| &table.pointer));
            let old = relation.and_then(Relation::metadata_location);
            (old != new && relation.and_then(Relation::external).is_none()).then_some(Repair::Point(name, old, new))
        });
        let new = self.schemas.keys().filter(|schema| !mirror.schemas.contains(*schema) && !unborn.contains(*schema));
        let ours = mirror.relations.iter().filter(|(_, own)| own.definition().is_some() || own.external().is_some());
        let kept = BTreeSet::from_iter(ours.map(|(name, _)| name.schema.as_str()).chain(["public"]));
        let gone = mirror
            .schemas
            .iter()
            .filter(|schema| !self.schemas.contains_key(*schema) && !kept.contains(schema.as_str()));
        moved.chain(new.map(|own| Repair::AddSchema(own))).chain(gone.map(|own| Repair::RemoveSchema(own))).collect()
    }
}

impl Rest {
    /// `path` ends where another parameter can follow.
    async fn pages<T: DeserializeOwned>(&self, path: &str, is_top: bool) -> Result<Vec<T>> {
        let (mut items, mut token, mut seen) = (Vec::new(), String::new(), BTreeSet::new());
        while seen.insert(token.clone()) {
            let reply = self.client.get(&format!("{path}pageToken={}", encoded(&token)), &[]).await?;
            // The namespace has just gone, is not ours to see, or can have none inside it.
            if !is_top && token.is_empty() && [400, 403, 404].contains(&reply.status) {
                return Ok(items);
            }
            let page: Page<T> = reply.parsed("list what it has")?;
            items.extend(page.items.unwrap_or_default());
            let Some(next) = page.next.filter(|next| !next.is_empty()) else { return Ok(items) };
            token = next;
        }
        Err(Error::Invalid("the REST catalog gives the same page of a list again".into()))
    }

    async fn list_namespaces(&self) -> Result<Vec<Vec<String>>> {
        let (mut all, mut parents) = (Vec::new(), self.pages::<Vec<String>>("namespaces?", true).await?);
        for _ in 0..DEEPEST_NAMESPACE {
            let leads_to_wanted = |levels: &Vec<String>| {
                let start = format!("{}.", levels.join("."));
                self.namespaces.as_ref().is_none_or(|only| only.iter().any(|schema| schema.starts_with(&start)))
            };
            let each = Vec::from_iter(parents.iter().filter(|own| leads_to_wanted(own)).map(|parent| async move {
                let path = format!("namespaces?parent={}&", encoded(&parent.join(&self.separator)));
                // Some servers ignore the parent.
                let is_child = |child: &Vec<String>| child.len() > parent.len() && child.starts_with(parent);
                Result::<_>::Ok(Vec::from_iter(self.pages(&path, false).await?.into_iter().filter(is_child)))
            }));
            let children = stream::iter(each).buffer_unordered(REQUESTS_AT_ONCE).try_concat().await?;
            all.extend(std::mem::replace(&mut parents, children));
        }
        all.retain(|levels| self.namespaces.as_ref().is_none_or(|only| only.contains(&levels.join("."))));
        Ok(all)
    }

    /// `None` if it has just gone, is not ours to see, or is not Iceberg.
    async fn load(&self, path: String, name: Name, last: &Listing) -> Result<Option<(Name, Listed)>> {
        let known = last.tables.get(&name);
        let unless = Vec::from_iter(known.and_then(|known| Some(("if-none-match", known.etag.as_deref()?))));
        let reply = self.client.get(&format!("{path}?snapshots=refs"), &unless).await?;
        let Loaded { metadata_location, metadata } = match reply.status {
            304 => return Ok(known.map(|known| (name, known.clone()))),
            400 | 403 | 404 => return Ok(None),
            _ => reply.parsed(&format!("load the table \"{name}\""))?,
        };
        let pointer =
            metadata.table_uuid.map(|uuid| format!("{metadata_location}#{uuid}")).unwrap_or(metadata_location);
        Ok(Some((name, Listed { pointer, folder: Place::parse(&metadata.location).ok(), etag: reply.etag })))
    }

    async fn list_all(self: Arc<Self>) -> Result<Arc<Listing>> {
        let (namespaces, last, rest) = (self.list_namespaces().await?, self.listing.lock().clone(), &self);
        let each = Vec::from_iter(namespaces.iter().map(|levels| async move {
            let path = format!("{}/tables", rest.namespace_path(levels));
            let tables = rest.pages::<Identifier>(&format!("{path}?"), false).await?.into_iter();
            let found = tables
                .map(|table| (format!("{path}/{}", encoded(&table.name)), Name::new(levels.join("."), table.name)));
            Result::<_>::Ok(Vec::from_iter(found))
        }));
        let names = stream::iter(each).buffer_unordered(REQUESTS_AT_ONCE).try_concat().await?;
        let each = Vec::from_iter(names.into_iter().map(|(path, name)| self.load(path, name, &last)));
        let tables: Vec<_> = stream::iter(each).buffer_unordered(REQUESTS_AT_ONCE).try_collect().await?;
        let schemas = namespaces.iter().map(|levels| (levels.join("."), levels.clone())).collect();
        let listing = Arc::new(Listing { schemas, tables: tables.into_iter().flatten().collect() });
        *self.listing.lock() = listing.clone();
        Ok(listing)
    }

    /// Under the database's lock.
    pub(super) fn repair(self: &Arc<Self>, sql: &dyn Sql) -> Result<()> {
        let (listing, mirror) = (network::wait(self.clone().list_all())?, read_state(sql)?);
        let repairs = listing.repairs(&mirror, &self.unborn.lock());
        repairs.into_iter().try_for_each(|repair| match repair {
            Repair::Point(name, old, new) => changes::point(sql, name, old, new).map(drop),
            Repair::AddSchema(schema) => changes::add_schema(sql, schema),
            Repair::RemoveSchema(schema) => changes::remove_schema(sql, schema),
        })
    }

    /// `mirror` was read before this is called. If the server still agrees with it, that is how both were at one instant.
    pub(in crate::catalog) fn refresh(
        self: &Arc<Self>,
        database: &(dyn Database + 'static),
        mirror: Arc<CatalogState>,
    ) -> Result<Arc<CatalogState>> {
        let folders =
            mirror.dropped.iter().filter_map(|table| Place::parse(&table.metadata_location).ok()?.parent()?.parent());
        *self.dropped_folders.lock() = folders.collect();
        if network::wait(self.clone().list_all())?.repairs(&mirror, &self.unborn.lock()).is_empty() {
            return Ok(mirror);
        }
        // Still under the lock, after which a commit can put names there that no file has.
        let repaired = database.write_surely(None, |sql| self.repair(sql).and_then(|()| read_state(sql)))?;
        Ok(sharing(repaired, Some(&mirror)))
    }
}
