//! A network's sizes as GGUF metadata.

use super::keys::Keys;
use super::rope;
use crate::settings::Settings;
use crate::{Attention, Config, Error, Layer, Mixer, Tensor};

/// Writes the keys that describe a network. A family adds its own to the shared ones.
pub(crate) struct MetadataWriter<'a> {
    pub config: &'a Config,
    /// The language model's part of the folder's config.json.
    pub settings: &'a Settings,
    /// All of that file.
    pub outer: &'a Settings,
    /// Those under the architecture's name.
    pub keys: Keys,
}

fn attention(layer: &Layer) -> Option<&Attention> {
    match &layer.mixer {
        Mixer::Attention(attention) => Some(attention),
        Mixer::Delta(_) => None,
    }
}

impl<'a> MetadataWriter<'a> {
    /// Sets the keys that all families have, and returns the tensors that hold RoPE's settings.
    pub fn shared_keys(&mut self) -> Result<Vec<Tensor>, Error> {
        let (config, global) = (self.config, self.attention(false)?);
        self.keys.set("block_count", config.layers.len());
        self.keys.set("context_length", config.max_context);
        self.keys.set("embedding_length", config.hidden_size);
        self.keys.set("vocab_size", config.vocab_size);
        self.sizes("feed_forward_length", |layer| match &layer.experts {
            Some(experts) if layer.mlp_size == 0 => experts.size,
            _ => layer.mlp_size,
        });
        self.sizes("attention.head_count_kv", |it| attention(it).unwrap_or(global).kv_heads);
        self.keys.set("attention.head_count", global.heads);
        self.keys.set("attention.key_length", global.head_dim);
        self.keys.set("attention.value_length", global.head_dim);
        self.keys.set("attention.layer_norm_rms_epsilon", config.norm_eps);
        self.keys.set_some("attention.sliding_window", self.window()?);
        self.keys.set_some("attention.causal", config.encoder.map(|_| false));
        self.keys.set_some("final_logit_softcapping", config.logit_cap);
        if let Some(experts) = config.layers.iter().find_map(|layer| layer.experts.as_ref()) {
            self.keys.set("expert_count", experts.count);
            self.keys.set("expert_used_count", experts.used);
            self.keys.set("expert_feed_forward_length", experts.size);
        }
        let rope = global.rope.as_ref();
        rope.map_or(Ok(Vec::new()), |rope| rope::write(rope, &mut self.keys))
    }

    /// That of the first layer with a window, or without one; failing that, of another layer.
    pub fn attention(&self, has_window: bool) -> Result<&'a Attention, Error> {
        let all = self.config.layers.iter().filter_map(attention);
        all.min_by_key(|it| (it.rope.is_none(), it.window.is_some() != has_window))
            .ok_or_else(|| Error::NotForGguf { what: "a network without attention".into() })
    }

    /// For an encoder, it is the positions on both sides together.
    fn window(&self) -> Result<Option<usize>, Error> {
        let is_encoder = self.config.encoder.is_some();
        Ok(self.attention(true)?.window.map(|it| if is_encoder { 2 * (it - 1) } else { it }))
    }

    /// One number if all layers have the same, and otherwise a list.
    fn sizes(&mut self, key: &str, size: impl Fn(&Layer) -> usize) {
        let sizes: Vec<_> = self.config.layers.iter().map(size).collect();
        if sizes.iter().all(|&size| size == sizes[0]) {
            self.keys.set(key, sizes[0]);
        } else {
            self.keys.set(key, sizes.iter().map(|&size| size as i32).collect::<Vec<_>>());
        }
    }

    /// A truth value for each layer, from its attention if it has any.
    pub fn per_layer_flags(&mut self, key: &str, flag: impl Fn(Option<&Attention>) -> bool) {
        let flags: Vec<_> = self.config.layers.iter().map(attention).map(flag).collect();
        self.keys.set(key, flags);
    }

    /// For the families in which some layers have a window.
    pub fn windows(&mut self) -> Result<(), Error> {
        let window = self.window()?.unwrap_or(self.config.max_context);
        self.keys.set("attention.sliding_window", window);
        self.per_layer_flags("attention.sliding_window_pattern", |it| {
            it.is_some_and(|it| it.window.is_some())
        });
        Ok(())
    }
}
