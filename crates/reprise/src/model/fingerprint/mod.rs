//! The fingerprint: a hash of an explicit list of everything that decides a model's numbers.
//!
//! Saved state is used only under the fingerprint that it was computed with. So the list must change whenever the
//! numbers can, and should change at no other time. Two rules see to that:
//!
//! - Every struct is taken apart without `..`, so a new field does not compile until it is listed or left out here.
//! - A field at its default adds nothing, so a new one leaves the fingerprints of existing models as they are.

mod parts;
#[cfg(test)]
mod tests;

use std::fmt::Display;

use reprise_backend::KvType;
use reprise_formats::{
    Attention, Clamp, Config, Delta, Encoder, Experts, Indexer, Latent, Layer, Mamba, Mixer,
    Multipliers, Ngrams, RopeFrequencies, Sigmoid, Streams, Temperature, VisionConfig,
};
use serde_json::json;
use xxhash_rust::xxh3::xxh3_128;

pub use self::parts::FingerprintParts;

/// Raise this when the same list comes to mean other numbers, as after a change to a graph in `reprise-models`.
/// A change to a kernel raises its back end's `NUMERICS_VERSION` instead.
const VERSION: u32 = 1;

/// `family` decides the graph and what each tensor is for. `backend` stands for the weights and the arithmetic.
pub fn fingerprint(family: &str, config: &Config, kv: KvType, backend: u128) -> u128 {
    xxh3_128(list(family, config, kv, backend).as_bytes())
}

/// That of a model with the fingerprint `base`, under the adapter whose contents have this `digest`.
pub fn adapted(base: u128, digest: u128) -> u128 {
    let mut list = List::default();
    list.add("base", base);
    list.add("adapter", digest);
    xxh3_128(list.0.as_bytes())
}

/// That of a vision encoder, with all that decides how the language model takes its embeddings. Of its weights, some are on
/// the back end and some on the host.
pub fn vision_fingerprint(config: &VisionConfig, [backend, host]: [u128; 2]) -> u128 {
    let VisionConfig {
        // The weights' shapes say these.
        hidden_size: _,
        mlp_size: _,
        layers: _,
        patch: _,
        output_size: _,
        // These show in a tile's pixels.
        sizing: _,
        filter: _,
        heads,
        attention_scale,
        norm_eps,
        projector_eps,
        activation,
        rope,
        merge,
        merging,
        ref deepstack,
        has_planar_patches,
        mean,
        std,
        axes,
        both_ways,
    } = *config;
    let mut list = List::default();
    list.add("version", VERSION);
    list.add("backend", backend);
    list.add("host", host);
    list.add(
        "layers",
        json!([heads, attention_scale.to_bits(), norm_eps.to_bits(), activation, rope]),
    );
    list.add("projector", json!([projector_eps.to_bits(), merge, merging, deepstack]));
    list.add("pixels", json!([has_planar_patches, mean.map(f32::to_bits), std.map(f32::to_bits)]));
    list.add("prompt", json!([axes, both_ways]));
    xxh3_128(list.0.as_bytes())
}

fn list(family: &str, config: &Config, kv: KvType, backend: u128) -> String {
    let mut list = List::default();
    list.add("version", VERSION);
    list.add("family", family);
    list.add("backend", backend);
    list.add_unless("kv", kv.name(), "f16");
    list.config(config);
    list.0
}

/// A line of `name=value` for each entry. Floats are written as their bits, so no text depends on how Rust prints them.
#[derive(Default)]
struct List(String);

impl List {
    fn config(&mut self, config: &Config) {
        let Config {
            vocab_size,
            hidden_size,
            // It only limits a sequence's length. Where it also scales RoPE, that shows in the frequencies.
            max_context: _,
            norm_eps,
            ref layers,
            logit_cap,
            per_layer_size,
            scales: Multipliers { embedding, branches, logits },
            post_norm_eps,
            streams,
            ref ngrams,
            encoder,
        } = *config;
        self.add("vocab_size", vocab_size);
        self.add("hidden_size", hidden_size);
        self.add("norm_eps", norm_eps.to_bits());
        self.add_some("logit_cap", logit_cap.map(f32::to_bits));
        self.add_some("scales.embedding", embedding.map(f32::to_bits));
        self.add_some("scales.branches", branches.map(f32::to_bits));
        self.add_some("scales.logits", logits.map(f32::to_bits));
        self.add_some("post_norm_eps", post_norm_eps.map(f32::to_bits));
        self.add_some("streams", streams.map(|Streams { count, rank }| json!([count, rank])));
        if let Some(Ngrams { layer, multipliers, heads, head_dim, taps, end_token }) = ngrams {
            self.add("ngrams", json!([layer, multipliers, heads, head_dim, taps, end_token]));
        }
        self.add_unless("per_layer_size", per_layer_size, 0);
        self.add_some(
            "encoder.activation",
            encoder.map(|Encoder { activation }| json!(activation)),
        );
        for (index, layer) in layers.iter().enumerate() {
            self.add("layer", index);
            self.layer(layer);
        }
    }

    fn layer(&mut self, layer: &Layer) {
        let Layer { mixer, mlp_size, experts } = layer;
        match mixer {
            Mixer::Attention(attention) => self.attention(attention),
            Mixer::Delta(delta) => self.delta(delta),
            Mixer::Mamba(Mamba { heads, head_dim, groups, state_size, taps }) => {
                self.add("mamba", json!([heads, head_dim, groups, state_size, taps]));
            }
            Mixer::Convolution { taps } => self.add("convolution.taps", taps),
            Mixer::None => {}
        }
        self.add_unless("mlp_size", *mlp_size, 0);
        if let Some(experts) = experts {
            self.experts(experts);
        }
    }

    fn attention(&mut self, attention: &Attention) {
        let Attention {
            heads,
            kv_heads,
            head_dim,
            scale,
            window,
            ref rope,
            kv_from,
            cap,
            temperature,
            latent,
            indexer,
        } = *attention;
        self.add("attention.heads", heads);
        self.add("attention.kv_heads", kv_heads);
        self.add("attention.head_dim", head_dim);
        self.add("attention.scale", scale.to_bits());
        self.add_some("attention.window", window);
        self.add_some("attention.kv_from", kv_from);
        self.add_some("attention.cap", cap.map(f32::to_bits));
        if let Some(Temperature { slope, period }) = temperature {
            self.add("attention.temperature", json!([slope.to_bits(), period]));
        }
        if let Some(Latent { query_rank, key_dim, value_dim, is_interleaved }) = latent {
            self.add("attention.latent", json!([query_rank, key_dim, value_dim, is_interleaved]));
        }
        if let Some(Indexer { heads, head_dim, block, blocks }) = indexer {
            self.add("attention.indexer", json!([heads, head_dim, block, blocks]));
        }
        if let Some(rope) = rope {
            self.rope(rope.frequencies());
        }
    }

    /// The network sees only the frequencies, so the settings that led to them do not count.
    fn rope(&mut self, frequencies: RopeFrequencies) {
        let RopeFrequencies { short, long, long_above, attention_factor } = frequencies;
        let [short, long] = [short, long]
            .map(|all| all.iter().map(|it| it.to_bits().to_string()).collect::<Vec<_>>().join(","));
        self.add("rope.short", &short);
        self.add_unless("rope.long", &long, &short);
        self.add_some("rope.long_above", long_above);
        self.add_unless("rope.attention_factor", attention_factor.to_bits(), 1f32.to_bits());
    }

    fn delta(&mut self, delta: &Delta) {
        let Delta { key_heads, value_heads, key_dim, value_dim, taps, is_tiled, has_sigmoid_gate } =
            *delta;
        self.add("delta.key_heads", key_heads);
        self.add("delta.value_heads", value_heads);
        self.add("delta.key_dim", key_dim);
        self.add("delta.value_dim", value_dim);
        self.add("delta.taps", taps);
        self.add_unless("delta.is_tiled", is_tiled, false);
        self.add_unless("delta.has_sigmoid_gate", has_sigmoid_gate, false);
    }

    fn experts(&mut self, experts: &Experts) {
        let Experts { count, used, size, normalise, clamp, sigmoid, narrow_size } = *experts;
        self.add("experts.count", count);
        self.add("experts.used", used);
        self.add("experts.size", size);
        self.add_unless("experts.normalise", normalise, true);
        self.add_some("experts.narrow_size", narrow_size);
        if let Some(Sigmoid { groups, used_groups, scale }) = sigmoid {
            self.add("experts.sigmoid", json!([groups, used_groups, scale.to_bits()]));
        }
        if let Some(Clamp { limit, alpha }) = clamp {
            self.add("experts.clamp.limit", limit.to_bits());
            self.add("experts.clamp.alpha", alpha.to_bits());
        }
    }

    fn add(&mut self, name: &str, value: impl Display) {
        self.0 += &format!("{name}={value}\n");
    }

    fn add_some(&mut self, name: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.add(name, value);
        }
    }

    fn add_unless<T: Display + PartialEq>(&mut self, name: &str, value: T, default: T) {
        if value != default {
            self.add(name, value);
        }
    }
}
