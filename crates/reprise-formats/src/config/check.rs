//! The limits of a config, within which no size can overflow and every kernel can run.

use std::path::Path;

use super::{
    Attention, Clamp, Config, Delta, Experts, Indexer, Latent, Layer, Mamba, Mixer, Multipliers,
    Ngrams, Sigmoid, Streams,
};
use crate::Error;

const MAX_LAYERS: usize = 4096;
/// In all layers together: each is a few tensors, however small the file.
const MAX_EXPERTS_IN_ALL: usize = 1 << 16;
/// The most experts in a layer.
pub const MAX_EXPERTS: usize = 1024;

/// What is wrong with a config, if anything.
pub(crate) type Check = Result<(), String>;

pub(crate) fn within(name: &str, size: usize, limit: usize) -> Check {
    ensure((1..=limit).contains(&size), || {
        format!("the {name} is {size}, not between 1 and {limit}")
    })
}

pub(crate) fn positive(name: &str, value: f32) -> Check {
    ensure(value.is_normal() && value > 0.0, || format!("the {name} is {value}"))
}

pub(crate) fn ensure(holds: bool, problem: impl FnOnce() -> String) -> Check {
    if holds { Ok(()) } else { Err(problem()) }
}

/// Checks a number of layers before anything is made for each.
pub(crate) fn layer_count(count: usize, path: &Path) -> Result<usize, Error> {
    within("number of layers", count, MAX_LAYERS)
        .map_err(|problem| Error::malformed(path, problem))?;
    Ok(count)
}

impl Config {
    pub(super) fn check(&self) -> Check {
        within("vocabulary size", self.vocab_size, 1 << 24)?;
        within("hidden size", self.hidden_size, 1 << 17)?;
        within("context length", self.max_context, 1 << 30)?;
        within("per-layer embedding size", self.per_layer_size.max(1), 1 << 12)?;
        ensure((0.0..=1.0).contains(&self.norm_eps), || {
            format!("the norm epsilon is {}, not between 0 and 1", self.norm_eps)
        })?;
        self.logit_cap.map_or(Ok(()), |cap| positive("cap on logits", cap))?;
        let Multipliers { embedding, branches, logits } = self.scales;
        [embedding, branches, logits]
            .into_iter()
            .flatten()
            .try_for_each(|it| positive("multiplier", it))?;
        if let Some(Streams { count, rank }) = self.streams {
            within("number of residual streams", count, 16)?;
            within("rank of the streams' gates", rank, 4096)?;
            whole_vectors(self.hidden_size)?;
        }
        self.ngrams.as_ref().map_or(Ok(()), |ngrams| ngrams.check(&self.layers))?;
        let may_lack_mlp = self.layers.iter().any(|layer| layer.mixer == Mixer::None);
        for (n, layer) in self.layers.iter().enumerate() {
            layer.check(&self.layers[..n], self.hidden_size, may_lack_mlp)?;
        }
        let experts = self.layers.iter().flat_map(|layer| &layer.experts).map(|e| e.count);
        within("number of experts in all layers", experts.sum::<usize>().max(1), MAX_EXPERTS_IN_ALL)
    }
}

fn whole_vectors(hidden_size: usize) -> Check {
    ensure(hidden_size.is_multiple_of(16), || {
        format!("the hidden size {hidden_size} is not a multiple of 16")
    })
}

impl Ngrams {
    fn check(&self, layers: &[Layer]) -> Check {
        let (lengths, heads) = (self.multipliers.len().saturating_sub(1), self.heads.len());
        within("number of n-grams' lengths", lengths, 7)?;
        within("number of n-grams' heads", heads, 256)?;
        within("size of an n-gram's head", self.head_dim, 4096)?;
        within("length of the n-grams' convolution", self.taps, 8)?;
        within("reach of the n-grams' convolution", self.reach(), 17)?;
        self.heads
            .iter()
            .try_for_each(|rows| within("number of an n-gram's rows", rows.len(), 1 << 31))?;
        ensure(heads.is_multiple_of(lengths), || {
            format!("{lengths} lengths of n-gram cannot share {heads} heads")
        })?;
        let is_recurrent =
            matches!(layers.get(self.layer), Some(Layer { mixer: Mixer::Delta(_), .. }));
        ensure(is_recurrent, || {
            format!("layer {}, which takes the n-grams, is not recurrent", self.layer)
        })
    }
}

impl Indexer {
    fn check(&self) -> Check {
        within("number of the indexer's heads", self.heads, 64)?;
        within("indexer's head size", self.head_dim, 4096)?;
        within("number of blocks that the indexer chooses", self.blocks, 1 << 14)?;
        ensure(16usize.is_multiple_of(self.block), || {
            format!("the indexer's blocks of {} do not divide 16", self.block)
        })
    }
}

impl Layer {
    fn check(&self, earlier: &[Layer], hidden_size: usize, may_lack_mlp: bool) -> Check {
        match &self.mixer {
            Mixer::Attention(attention) => attention.check(earlier)?,
            &Mixer::Delta(Delta { key_heads, value_heads, key_dim, value_dim, taps, .. }) => {
                check_recurrent([key_heads, value_heads], [key_dim, value_dim], taps)?;
            }
            &Mixer::Mamba(Mamba { heads, head_dim, groups, state_size, taps }) => {
                check_recurrent([groups, heads], [state_size, head_dim], taps)?;
            }
            &Mixer::Convolution { taps } => {
                within("length of the convolution", taps, 8)?;
                whole_vectors(hidden_size)?;
            }
            Mixer::None => {}
        }
        let needs_mlp = self.experts.is_none() && (!may_lack_mlp || self.mixer == Mixer::None);
        if self.mlp_size > 0 || needs_mlp {
            within("intermediate size", self.mlp_size, 1 << 20)?;
        }
        self.experts.as_ref().map_or(Ok(()), Experts::check)
    }
}

impl Attention {
    fn check(&self, earlier: &[Layer]) -> Check {
        let Self { heads, kv_heads, head_dim, window, .. } = *self;
        within("number of heads", heads, 4096)?;
        within("number of key and value heads", kv_heads, 4096)?;
        within("head size", head_dim, 4096)?;
        within("sliding window", window.unwrap_or(1), 1 << 30)?;
        positive("attention scale", self.scale)?;
        ensure(heads.is_multiple_of(kv_heads), || {
            format!("{heads} heads cannot share {kv_heads} key and value heads evenly")
        })?;
        ensure(head_dim.is_multiple_of(2), || format!("the head size {head_dim} is odd"))?;
        self.cap.map_or(Ok(()), |cap| positive("cap on attention scores", cap))?;
        within(
            "period of the attention temperature",
            self.temperature.map_or(1, |it| it.period),
            1 << 30,
        )?;
        if let Some(Latent { query_rank, key_dim, value_dim, .. }) = self.latent {
            let rank =
                head_dim.saturating_sub(self.rope.as_ref().map_or(head_dim, |rope| rope.dims));
            for size in [rank, query_rank.unwrap_or(1), key_dim, value_dim] {
                within("size of a part of latent attention", size, 4096)?;
            }
        }
        if let Some(indexer) = self.indexer {
            indexer.check()?;
            self.rope
                .as_ref()
                .and_then(|rope| rope.problem(indexer.head_dim))
                .map_or(Ok(()), Err)?;
        }
        if let Some(from) = self.kv_from {
            let fits = matches!(
                earlier.get(from).map(|layer| &layer.mixer),
                Some(Mixer::Attention(it))
                    if (it.kv_heads, it.head_dim, it.window, it.kv_from) == (kv_heads, head_dim, window, None)
            );
            ensure(fits, || {
                format!("layer {} cannot read the keys and values of layer {from}", earlier.len())
            })?;
        }
        self.rope.as_ref().and_then(|rope| rope.problem(head_dim)).map_or(Ok(()), Err)
    }
}

fn check_recurrent([key_heads, value_heads]: [usize; 2], sizes: [usize; 2], taps: usize) -> Check {
    within("number of linear key heads", key_heads, 4096)?;
    within("number of linear value heads", value_heads, 4096)?;
    within("length of the convolution", taps, 8)?;
    for size in sizes {
        within("linear head size", size, 256)?;
        ensure(size.is_multiple_of(16), || {
            format!("the linear head size {size} is not a multiple of 16")
        })?;
    }
    ensure(value_heads.is_multiple_of(key_heads), || {
        format!("{value_heads} linear value heads cannot share {key_heads} key heads evenly")
    })
}

impl Experts {
    fn check(&self) -> Check {
        within("number of experts", self.count, MAX_EXPERTS)?;
        within("number of experts for each token", self.used, self.count.min(32))?;
        within("expert size", self.size, 1 << 20)?;
        within("size of the experts' input", self.narrow_size.unwrap_or(1), 1 << 17)?;
        if let Some(Sigmoid { groups, used_groups, scale }) = self.sigmoid {
            within("number of groups of experts", groups, self.count)?;
            within("number of groups for each token", used_groups, groups)?;
            positive("scale of the experts", scale)?;
            let (size, count, used) = (self.count / groups, self.count, self.used);
            let fits = size * groups == count
                && used <= size * used_groups
                && (size > 1 || used_groups == groups);
            ensure(fits, || {
                format!("{used_groups} of {groups} groups of {count} experts cannot give {used}")
            })?;
        }
        self.clamp.map_or(Ok(()), |Clamp { limit, alpha }| {
            positive("SwiGLU limit", limit).and(positive("SwiGLU alpha", alpha))
        })
    }
}
