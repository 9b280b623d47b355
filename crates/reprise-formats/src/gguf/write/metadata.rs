//! A network's sizes as GGUF metadata.

use super::keys::Keys;
use super::rope;
use crate::gguf::spec::SIGMOID_GATING;
use crate::settings::Settings;
use crate::{Attention, Config, Error, Layer, Sigmoid, Tensor};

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
    layer.mixer.attention()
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
    pub fn sizes(&mut self, key: &str, size: impl Fn(&Layer) -> usize) {
        let sizes: Vec<_> = self.config.layers.iter().map(size).collect();
        if sizes.iter().all(|&size| size == sizes[0]) {
            self.keys.set(key, sizes[0]);
        } else {
            self.keys.set(key, sizes.iter().map(|&size| size as i32).collect::<Vec<_>>());
        }
    }

    /// For the families in which a layer without heads of keys and values is recurrent.
    pub fn kv_heads_by_layer(&mut self) {
        self.sizes("attention.head_count_kv", |layer| attention(layer).map_or(0, |it| it.kv_heads));
    }

    /// The keys of sigmoid routing, if the model has it.
    pub fn sigmoid_routing(&mut self) {
        let Some(experts) = self.config.layers.iter().find_map(|layer| layer.experts.as_ref())
        else {
            return;
        };
        let Some(Sigmoid { groups, used_groups, scale }) = experts.sigmoid else { return };
        self.keys.set("expert_gating_func", SIGMOID_GATING);
        self.keys.set("expert_group_count", groups);
        self.keys.set("expert_group_used_count", used_groups);
        self.keys.set("expert_weights_scale", scale);
        self.keys.set("expert_weights_norm", experts.normalise);
    }

    /// For the families in which only the first layers may lack experts.
    pub fn leading_dense_layers(&mut self) -> Result<(), Error> {
        let layers = &self.config.layers;
        let dense = layers.iter().take_while(|layer| layer.experts.is_none()).count();
        if layers[dense..].iter().any(|layer| layer.experts.is_none()) {
            return Err(Error::NotForGguf {
                what: "a layer without experts after one with them".into(),
            });
        }
        self.keys.set("leading_dense_block_count", dense);
        self.keys.set("feed_forward_length", layers[0].mlp_size.max(1));
        Ok(())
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
