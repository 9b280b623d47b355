//! A pooler as llama.cpp's keys, which say only a part of it.

use super::keys::Keys;
use crate::gguf::spec::{POOLINGS, RANK_POOLING};
use crate::{Pooler, Stage, Task, Tensor};

/// Adds the keys under the `architecture`'s name to `all`. `weight` gives a stage's matrix.
pub(crate) fn write<'a>(
    pooler: &Pooler,
    architecture: &str,
    weight: impl Fn(&str) -> &'a Tensor,
    all: &mut Keys,
) {
    let mut keys = Keys::default();
    let pooling = POOLINGS.iter().find(|(_, mode)| pooler.modes == [*mode]).map(|it| it.0);
    let mut outputs = 0;
    for stage in &pooler.stages {
        let Stage::Dense { name, .. } = stage else { continue };
        outputs = weight(name).rows();
        if pooler.task == Task::Embed {
            keys.set(&format!("{name}_feat_in"), weight(name).cols());
            keys.set(&format!("{name}_feat_out"), outputs);
        }
    }
    match pooler.task {
        Task::Embed => keys.set_some("pooling_type", pooling),
        Task::Rerank => {
            keys.set("pooling_type", RANK_POOLING);
            keys.set_some("classifier.pooling_type", pooling.filter(|_| pooler.question.is_none()));
            let labels = if outputs == 2 { vec!["yes", "no"] } else { vec!["relevance"] };
            keys.set("classifier.output_labels", labels);
        }
    }
    all.nest(architecture, keys);
}
