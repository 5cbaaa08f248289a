//! A pipeline that runs once, however many others read its rows.

use std::sync::{Arc, OnceLock};

use datafusion::execution::memory_pool::MemoryReservation;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, stream};
use tarn_common::Result;
use tarn_common::memory::reserve_to_spill;
use tarn_sources::scan::Chunks;
use tarn_vector::Chunk;

use super::run::{Context, LazySpillFile, Sink, run, shared};
use super::{Pipeline, spill};

type Run = Shared<BoxFuture<'static, Result<Arc<[MaterializeSink]>>>>;

pub struct SharedRows {
    pub input: Arc<Pipeline>,
    /// A reader that gives up leaves the run to the others, because it cannot start again.
    run: OnceLock<Run>,
}

struct MaterializeSink {
    chunks: Vec<Chunk>,
    /// Those for which there was no room.
    spilled: Vec<Arc<spill::Run>>,
    memory: MemoryReservation,
    file: Arc<LazySpillFile>,
    context: Context,
}

impl Sink for MaterializeSink {
    async fn accept(&mut self, chunk: Chunk) -> Result<()> {
        let columns = chunk.vectors.iter().map(|vector| vector.compact().map(Arc::new)).collect::<Result<Vec<_>>>()?;
        if self.memory.try_grow(columns.iter().map(|column| column.own_bytes()).sum()).is_ok() {
            self.chunks.extend(Chunk::all_of(columns, chunk.len));
        } else {
            let file = self.context.spill_file(&self.file)?;
            self.spilled.push(Arc::new(spill::Run::write(file, &columns, vec![0, chunk.len], || Ok(()))?));
        }
        Ok(())
    }
}

impl SharedRows {
    pub fn new(input: Pipeline) -> Self {
        Self { input: Arc::new(input), run: OnceLock::new() }
    }

    /// A stream for each thread.
    pub(super) async fn read(&self, context: &Context) -> Result<Vec<Chunks>> {
        let start = || {
            let input = self.input.clone();
            let context = context.clone();
            let keep_all = async move {
                let file = Arc::<LazySpillFile>::default();
                let sink = || {
                    let memory = reserve_to_spill(&context.task, "a repeated subquery's result");
                    Ok(MaterializeSink {
                        chunks: Vec::new(),
                        spilled: Vec::new(),
                        memory,
                        file: file.clone(),
                        context: context.clone(),
                    })
                };
                run(&input, &context, sink).await.map(Arc::from)
            };
            keep_all.boxed().shared()
        };
        let kept = self.run.get_or_init(start).clone().await?;
        let chunks: Vec<_> = kept.iter().flat_map(|kept| kept.chunks.clone()).collect();
        let spilled: Vec<_> = kept.iter().flat_map(|kept| kept.spilled.clone()).collect();
        let held = shared(stream::iter(chunks).map(Ok).boxed(), context.threads);
        // Each thread reads its own runs from disk.
        let spilled = shared(stream::iter(spilled).boxed(), context.threads);
        let spilled = spilled.into_iter().map(|runs| runs.flat_map(|run| stream::iter(run.chunks(0..1))));
        Ok(held.into_iter().zip(spilled).map(|(held, spilled)| held.chain(spilled).boxed()).collect())
    }
}
