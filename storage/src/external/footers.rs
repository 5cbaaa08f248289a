//! What a Parquet file's footer says of the whole file, for formats that record less.

use std::sync::Arc;

use arrow::datatypes::{DataType, Fields};
use futures::{StreamExt, TryStreamExt, stream};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::LogicalType;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::file::statistics::Statistics;

use super::{READS_AT_ONCE, spark};
use crate::iceberg::MetadataCache;
use crate::store::Stored;
use crate::{ColumnMetrics, Error, Result, Schema, Type, Value};

/// The footer's length, and the magic.
const TRAILER_BYTES: u64 = 8;
const FIRST_READ_BYTES: u64 = 16 << 10;

pub(super) struct Facts {
    pub fields: Fields,
    pub rows: u64,
    /// The names of the top-level columns that hold UUIDs.
    pub uuids: Vec<String>,
    /// For each Parquet column, whether it holds Spark's intervals.
    pub intervals: Vec<bool>,
    /// For each of `fields`, if it is an integer or a date and every row group says.
    ranges: Vec<Option<[i64; 2]>>,
}

fn range_of(metadata: &ParquetMetaData, leaf: usize) -> Option<[i64; 2]> {
    let each = metadata.row_groups().iter().map(|group| match group.columns().get(leaf)?.statistics()? {
        Statistics::Int32(own) => Some([own.min_opt()?, own.max_opt()?].map(|bound| i64::from(*bound))),
        Statistics::Int64(own) => Some([*own.min_opt()?, *own.max_opt()?]),
        _ => None,
    });
    let possible = each.map(|range| range.filter(|[least, most]| least <= most));
    possible.collect::<Option<Vec<_>>>()?.into_iter().reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])])
}

impl Facts {
    fn new(metadata: &ParquetMetaData) -> parquet::errors::Result<Self> {
        use DataType::{Date32, Int8, Int16, Int32, Int64};
        let descriptor = metadata.file_metadata().schema_descr();
        let fields = parquet_to_arrow_schema(descriptor, None)?.fields().clone();
        let leaf_of =
            |name: &String| descriptor.columns().iter().position(|leaf| leaf.path().parts() == [name.clone()]);
        let ranges = fields.iter().map(|field| {
            let is_signed = matches!(field.data_type(), Int8 | Int16 | Int32 | Int64 | Date32);
            let range = range_of(metadata, leaf_of(field.name()).filter(|_| is_signed)?)?;
            // The scan may rebase an earlier date.
            (*field.data_type() != Date32 || range[0] >= spark::FIRST_GREGORIAN_DAY.into()).then_some(range)
        });
        let is_uuid = |name: &String| {
            leaf_of(name).is_some_and(|leaf| descriptor.column(leaf).logical_type_ref() == Some(&LogicalType::Uuid))
        };
        Ok(Self {
            rows: metadata.row_groups().iter().map(|group| group.num_rows() as u64).fold(0, u64::saturating_add),
            uuids: fields.iter().map(|field| field.name().clone()).filter(is_uuid).collect(),
            intervals: spark::intervals(metadata.file_metadata()).iter().map(Option::is_some).collect(),
            ranges: ranges.collect(),
            fields,
        })
    }

    pub(super) fn metrics(&self, schema: &Schema) -> Vec<ColumnMetrics> {
        let each = schema.fields.iter().filter_map(|field| {
            let position = field.position_among(&self.fields)?;
            let fits = match (&field.ty, self.fields[position].data_type()) {
                (Type::Date, stored) => *stored == DataType::Date32,
                (Type::Int, DataType::Int64) | (_, DataType::Date32) => false,
                (ty, _) => matches!(ty, Type::Int | Type::Long),
            };
            let [lower, upper] =
                self.ranges[position].filter(|_| fits)?.map(|bound| Some(Value::Int(bound.into()).to_bytes(&field.ty)));
            Some(ColumnMetrics { field_id: field.id, lower, upper, ..ColumnMetrics::default() })
        });
        each.collect()
    }
}

async fn read_one(cache: &MetadataCache, file: &Stored) -> Result<Arc<Facts>> {
    let (location, size) = (file.location.as_str(), file.size);
    let not_parquet = |reason: String| Error::corrupt(location, format!("it is cut off or is not Parquet ({reason})"));
    let tail = async |length: u64| {
        let range = size.saturating_sub(length)..size;
        Result::<_>::Ok(cache.store.read_ranges(location, std::slice::from_ref(&range)).await?.remove(0))
    };
    let read = async {
        let mut bytes = tail(FIRST_READ_BYTES).await?;
        let length = bytes.strip_suffix(b"PAR1").and_then(<[u8]>::last_chunk).map(|own| u32::from_le_bytes(*own));
        let length = length.map(|own| u64::from(own) + TRAILER_BYTES).filter(|length| *length <= size);
        let length = length.ok_or_else(|| not_parquet("it has no footer".into()))?;
        if length > bytes.len() as u64 {
            bytes = tail(length).await?;
        }
        let footer = &bytes[bytes.len() - length as usize..bytes.len() - TRAILER_BYTES as usize];
        let metadata = ParquetMetaDataReader::decode_metadata(footer);
        metadata.and_then(|metadata| Facts::new(&metadata)).map_err(|error| not_parquet(error.to_string()))
    };
    cache.remembered(&file.cache_key(), |facts: &Facts| facts.fields.size(), read).await
}

pub(super) async fn read(cache: &MetadataCache, files: &[Stored]) -> Result<Vec<Arc<Facts>>> {
    let each = Vec::from_iter(files.iter().map(|file| read_one(cache, file)));
    stream::iter(each).buffered(READS_AT_ONCE).try_collect().await
}
