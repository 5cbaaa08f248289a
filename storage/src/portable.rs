//! What another process needs in order to read a table's data files, with neither its catalog nor its metadata.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::iceberg::{Draft, MetadataCache, Version};
use crate::metadata::TableMetadata;
use crate::schema::StoredAs;
use crate::store::{Buckets, Homes, Place, PortableStore};
use crate::{Error, Faults, Field, Name, Result, Schema, Store, StoreOptions, Table, Warehouse};

/// A schema, with how files know each of its fields, depth first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PortableSchema(Schema, Vec<Option<Arc<StoredAs>>>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PortableTable {
    name: Name,
    metadata_location: String,
    /// Without snapshots or schemas.
    metadata: TableMetadata,
    schemas: Vec<PortableSchema>,
    schema_id: i32,
    store: PortableStore,
    scope: String,
}

/// Opens the tables that other processes describe.
pub struct Reader {
    cache: Arc<MetadataCache>,
    /// Where the warehouse is for this process, if that is known.
    root: Option<Place>,
    /// For the keys that its catalog hands out.
    warehouse: Option<Warehouse>,
}

fn each_field(fields: &mut [Field], visit: &mut impl FnMut(&mut Field)) {
    for field in fields {
        visit(field);
        each_field(field.ty.children_mut(), visit);
    }
}

impl From<&Schema> for PortableSchema {
    fn from(schema: &Schema) -> Self {
        let (mut schema, mut stored) = (schema.clone(), Vec::new());
        each_field(&mut schema.fields, &mut |field| stored.push(field.stored_as.clone()));
        Self(schema, stored)
    }
}

impl From<PortableSchema> for Schema {
    fn from(PortableSchema(mut schema, stored): PortableSchema) -> Self {
        let mut stored = stored.into_iter();
        each_field(&mut schema.fields, &mut |field| field.stored_as = stored.next().flatten());
        schema
    }
}

impl Table {
    /// Only equality deletes need the schemas that it has had.
    pub fn portable(&self, with_former_schemas: bool) -> PortableTable {
        let (own, schema_id) = (&self.metadata, self.schema().schema_id);
        let schemas = own.schemas.iter().filter(|schema| with_former_schemas || schema.schema_id == schema_id);
        let properties = own.properties.iter().filter(|(key, _)| !key.starts_with(crate::DISTINCT_PREFIX));
        PortableTable {
            name: self.name.clone(),
            metadata_location: self.metadata_location.clone(),
            metadata: TableMetadata {
                format_version: own.format_version,
                table_uuid: own.table_uuid.clone(),
                location: own.location.clone(),
                current_schema_id: schema_id,
                properties: properties.map(|(key, value)| (key.clone(), value.clone())).collect(),
                ..TableMetadata::default()
            },
            schemas: schemas.map(PortableSchema::from).collect(),
            schema_id,
            store: self.store().portable(),
            scope: self.cache.scope.clone(),
        }
    }
}

impl Reader {
    /// `warehouse` is a folder or a URL. Without one, files are looked for where the other process has them.
    pub fn new(warehouse: Option<&Path>, stores: &StoreOptions) -> Result<Self> {
        let root = warehouse.map(|place| match place.to_str().filter(|text| text.contains("://")) {
            Some(url) => Place::parse(url),
            None => std::path::absolute(place)
                .map(|path| Place::Local(path.canonicalize().unwrap_or(path)))
                .map_err(|error| Error::io("open the warehouse", place.display(), error)),
        });
        let nowhere = Homes { root: Place::Local("/".into()), known_roots: Vec::new(), folder: "/".into() };
        let store = Store::new(nowhere, Buckets::new(stores)?.into(), Faults::default());
        let cache = MetadataCache::new(store, false, &stores.memory).into();
        Ok(Self { cache, root: root.transpose()?, warehouse: None })
    }

    pub fn of_warehouse(warehouse: Warehouse) -> Self {
        Self {
            cache: warehouse.cache.clone(),
            root: Some(warehouse.store().root().clone()),
            warehouse: Some(warehouse),
        }
    }

    /// It has no snapshot, so it plans no files. It reads those that it is given, with their deletes.
    pub async fn open(&self, table: PortableTable) -> Result<Table> {
        if let Some(warehouse) = self.warehouse.as_ref().filter(|own| own.catalog.rest.is_some()) {
            warehouse.catalog().await?;
        }
        let metadata =
            TableMetadata { schemas: table.schemas.into_iter().map(Schema::from).collect(), ..table.metadata };
        if metadata.schema_by_id(table.schema_id).is_none() {
            return Err(Error::Invalid(format!("the description of \"{}\" has no schema", table.name)));
        }
        let cache = self.cache.within(&table.scope, self.cache.store.like(table.store, self.root.as_ref())?);
        let opened = Table::new(table.name, table.metadata_location, metadata.into(), cache.into(), Draft::default());
        Ok(opened.with_version(Version::Past { snapshot: None, schema_id: table.schema_id }))
    }
}
