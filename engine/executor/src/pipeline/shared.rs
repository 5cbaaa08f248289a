//! A pipeline that runs once, however many others read its rows.

use std::sync::{Arc, OnceLock};

use datafusion::execution::memory_pool::MemoryReservation;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, stream};
use tarn_common::Result;
use tarn_common::memory::reserve_to_spill;
use tarn_vector::Chunk;

use super::run::{Context, LazySpillFile, Morsels, Sink, run};
use super::{Pipeline, spill};

type Run = Shared<BoxFuture<'static, Result<Arc<[MaterializeSink]>>>>;

pub struct SharedRows {
    pub input: Arc<Pipeline>,
    /// Whether its rows have an order, which it keeps.
    pub has_order: bool,
    /// A reader that gives up leaves the run to the others, because it cannot start again.
    run: OnceLock<Run>,
}

/// Some of the rows.
#[derive(Clone)]
enum Piece {
    Held(Chunk),
    /// There was no room for it.
    Spilled(Arc<spill::Run>),
}

struct MaterializeSink {
    pieces: Vec<Piece>,
    memory: MemoryReservation,
    file: Arc<LazySpillFile>,
    context: Context,
}

impl Sink for MaterializeSink {
    async fn accept(&mut self, chunk: Chunk) -> Result<()> {
        let columns = chunk.vectors.iter().map(|vector| vector.compact().map(Arc::new)).collect::<Result<Vec<_>>>()?;
        if self.memory.try_grow(columns.iter().map(|column| column.own_bytes()).sum()).is_ok() {
            self.pieces.extend(Chunk::all_of(columns, chunk.len).map(Piece::Held));
        } else {
            let file = self.context.spill_file(&self.file)?;
            self.pieces.push(Piece::Spilled(spill::Run::write(file, &columns, vec![0, chunk.len], || Ok(()))?.into()));
        }
        Ok(())
    }
}

impl SharedRows {
    pub fn new(mut input: Pipeline, has_order: bool) -> Self {
        input.is_ordered |= has_order;
        Self { input: Arc::new(input), has_order, run: OnceLock::new() }
    }

    /// They are in the order of the input, if that is ordered.
    pub(super) async fn morsels(&self, context: &Context) -> Result<Morsels> {
        let start = || {
            let input = self.input.clone();
            let context = context.clone();
            let keep_all = async move {
                let file = Arc::<LazySpillFile>::default();
                let sink = || {
                    let memory = reserve_to_spill(&context.task, "the rows of a WITH query or a repeated subquery");
                    Ok(MaterializeSink { pieces: Vec::new(), memory, file: file.clone(), context: context.clone() })
                };
                run(&input, &context, sink).await.map(Arc::from)
            };
            keep_all.boxed().shared()
        };
        let kept = self.run.get_or_init(start).clone().await?;
        let pieces = Vec::from_iter(kept.iter().flat_map(|kept| kept.pieces.clone()));
        let read = |piece| match piece {
            Piece::Held(chunk) => Ok(stream::iter([Ok(chunk)]).boxed()),
            Piece::Spilled(run) => Ok(stream::iter(run.chunks(0..1)).boxed()),
        };
        Ok(stream::iter(pieces).map(read).boxed())
    }
}
