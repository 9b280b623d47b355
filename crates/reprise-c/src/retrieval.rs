//! Embedding and reranking on an engine, for a caller that waits.

use std::pin::Pin;

use reprise::{Engine, Pending};
use reprise_surface::bindings::{Keys, Result, ranking_json, usage_json};

use crate::boundary::{Out, Text, export, export_json, reprise_free, required};
use crate::cancel::Cancel;
use crate::engine::Waiter;
use crate::status::{Status, guard};

fn wait<T>(mut pending: Pending<T>, cancel: Option<&Cancel>) -> Result<T> {
    Ok(Waiter::new(cancel).wait(|cx| Pin::new(&mut pending).poll(cx))??)
}

#[unsafe(no_mangle)]
extern "C" fn reprise_engine_embed(
    engine: Option<&Engine>,
    request: Text,
    cancel: Option<&Cancel>,
    vectors: Out<*mut f32>,
    count: Out<usize>,
    dimensions: Out<usize>,
    usage: Out<*mut u8>,
) -> Status {
    let (vectors, count, dimensions, usage) =
        (vectors.cleared(), count.cleared(), dimensions.cleared(), usage.cleared());
    guard(|| {
        let (engine, vectors) = (required("engine", engine)?, required("vectors", vectors)?);
        let (count, dimensions) = (required("count", count)?, required("dimensions", dimensions)?);
        let embeddings =
            wait(engine.embed(&request.options("request", Keys::embedding)?)?, cancel)?;
        let values = export(&embeddings.vectors.concat())?;
        if let Some(usage) = usage {
            // SAFETY: the values came from `export`, and the caller does not get them.
            *usage = export_json(&usage_json(&embeddings.usage))
                .inspect_err(|_| unsafe { reprise_free(values.cast()) })?;
        }
        (*vectors, *count, *dimensions) =
            (values, embeddings.vectors.len(), embeddings.vectors[0].len());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn reprise_engine_rerank(
    engine: Option<&Engine>,
    request: Text,
    cancel: Option<&Cancel>,
    ranking: Out<*mut u8>,
) -> Status {
    guard(|| {
        let (ranking, engine) =
            (required("ranking", ranking.cleared())?, required("engine", engine)?);
        let result = wait(engine.rerank(&request.options("request", Keys::reranking)?)?, cancel)?;
        *ranking = export_json(&ranking_json(&result))?;
        Ok(())
    })
}
