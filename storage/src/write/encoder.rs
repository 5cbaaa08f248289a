//! Encoding row groups in memory, their columns in parallel.

use std::io::Write;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::errors::ParquetError;
use parquet::file::properties::{WriterProperties, WriterPropertiesPtr};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnPath, TypePtr};
use rayon::prelude::*;

use super::metrics::{Leaf, count_nans, leaves};
use super::parquet_schema::parquet_schema;
use crate::{Error, Properties, Result, Schema};

pub(super) struct Encoder {
    arrow_schema: SchemaRef,
    parquet_schema: TypePtr,
    properties: WriterPropertiesPtr,
    factory: ArrowRowGroupWriterFactory,
    pub leaves: Vec<Leaf>,
}

/// A chunk and a NaN count for each leaf column.
pub(super) struct EncodedRowGroup {
    pub chunks: Vec<ArrowColumnChunk>,
    pub nans: Vec<i64>,
}

fn encoding_error(error: ParquetError) -> Error {
    Error::Invalid(format!("could not encode the rows as Parquet: {error}"))
}

impl Encoder {
    pub(super) fn new(schema: &Schema, options: &Properties) -> Result<Self> {
        let mut properties = WriterProperties::builder()
            .set_compression(options.compression)
            .set_data_page_size_limit(options.page_bytes)
            .set_data_page_row_count_limit(options.page_rows)
            .set_write_batch_size(options.page_rows.min(1024))
            .set_dictionary_page_size_limit(options.dictionary_bytes);
        for column in &options.bloom_filter_columns {
            let path = ColumnPath::new(vec![column.clone()]);
            properties = properties
                .set_column_bloom_filter_fpp(path.clone(), 0.01)
                .set_column_bloom_filter_max_ndv(path, options.row_group_rows.min(1 << 20) as u64);
        }
        let properties = Arc::new(properties.build());
        let (arrow_schema, parquet_schema) =
            (Arc::new(schema.to_arrow()), parquet_schema(schema).map_err(encoding_error)?);
        let template = SerializedFileWriter::new(std::io::sink(), parquet_schema.clone(), properties.clone());
        let factory = ArrowRowGroupWriterFactory::new(&template.map_err(encoding_error)?, arrow_schema.clone());
        Ok(Self { arrow_schema, parquet_schema, properties, factory, leaves: leaves(schema) })
    }

    pub(super) fn arrow_schema(&self) -> &SchemaRef {
        &self.arrow_schema
    }

    pub(super) fn start_file<W: Write + Send>(&self, sink: W) -> Result<SerializedFileWriter<W>, ParquetError> {
        SerializedFileWriter::new(sink, self.parquet_schema.clone(), self.properties.clone())
    }

    pub(super) fn encode(&self, batches: &[RecordBatch]) -> Result<EncodedRowGroup> {
        let mut by_column: Vec<Vec<ArrowColumnWriter>> =
            self.arrow_schema.fields().iter().map(|_| Vec::new()).collect();
        for (writer, leaf) in
            self.factory.create_column_writers(0).map_err(encoding_error)?.into_iter().zip(&self.leaves)
        {
            by_column[leaf.column].push(writer);
        }
        let encode_column = |(column, mut writers): (usize, Vec<ArrowColumnWriter>)| {
            let mut nans = vec![0; writers.len()];
            for batch in batches {
                let values = compute_leaves(self.arrow_schema.field(column), batch.column(column))?;
                writers.iter_mut().zip(&values).try_for_each(|(writer, leaf)| writer.write(leaf))?;
                nans.iter_mut().zip(count_nans(batch.column(column), None)).for_each(|(total, count)| *total += count);
            }
            let chunks = writers.into_iter().map(ArrowColumnWriter::close).zip(nans);
            chunks.map(|(chunk, nans)| Ok((chunk?, nans))).collect::<Result<Vec<_>, ParquetError>>()
        };
        let columns = by_column.into_par_iter().enumerate().with_max_len(1).map(encode_column);
        let (chunks, nans) =
            columns.collect::<Result<Vec<_>, _>>().map_err(encoding_error)?.into_iter().flatten().unzip();
        Ok(EncodedRowGroup { chunks, nans })
    }
}
