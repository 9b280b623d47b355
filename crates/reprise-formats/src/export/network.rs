//! A network's sizes as GGUF metadata.

use crate::families::Family;
use crate::gguf::{self, Keys};
use crate::settings::Settings;
use crate::{Attention, Config, Error, Layer, Mixer, Tensor};

/// What a family writes its own keys from, and to.
pub(crate) struct Network<'a> {
    pub config: &'a Config,
    pub settings: &'a Settings,
    /// Those under the architecture's name.
    pub keys: Keys,
}

/// Adds the keys, and returns the tensors that are settings.
pub(super) fn write(
    family: &Family,
    settings: &Settings,
    all: &mut Keys,
) -> Result<Vec<Tensor>, Error> {
    // Unlike the checkpoint's, this config keeps the windows that hide nothing, which mark the kinds of layer.
    let config = &(family.from_json)(settings)?;
    let mut network = Network { config, settings, keys: Keys::default() };
    let factors = network.shared_keys()?;
    (family.to_gguf)(&mut network)?;
    all.nest(family.written_as, network.keys);
    Ok(factors)
}

fn attention(layer: &Layer) -> Option<&Attention> {
    match &layer.mixer {
        Mixer::Attention(attention) => Some(attention),
        Mixer::Delta(_) => None,
    }
}

impl<'a> Network<'a> {
    fn shared_keys(&mut self) -> Result<Vec<Tensor>, Error> {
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
        self.keys.set_some("attention.sliding_window", self.attention(true)?.window);
        self.keys.set_some("final_logit_softcapping", config.logit_cap);
        if let Some(experts) = config.layers.iter().find_map(|layer| layer.experts.as_ref()) {
            self.keys.set("expert_count", experts.count);
            self.keys.set("expert_used_count", experts.used);
            self.keys.set("expert_feed_forward_length", experts.size);
        }
        let rope = global.rope.as_ref();
        rope.map_or(Ok(Vec::new()), |rope| gguf::write_rope(rope, &mut self.keys))
    }

    /// That of the first layer with a window, or without one; failing that, of another layer.
    pub fn attention(&self, has_window: bool) -> Result<&'a Attention, Error> {
        let all = self.config.layers.iter().filter_map(attention);
        all.min_by_key(|it| (it.rope.is_none(), it.window.is_some() != has_window))
            .ok_or_else(|| Error::NotForGguf { what: "a network without attention".into() })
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
    pub fn marks(&mut self, key: &str, mark: impl Fn(Option<&Attention>) -> bool) {
        let marks: Vec<_> = self.config.layers.iter().map(attention).map(mark).collect();
        self.keys.set(key, marks);
    }

    /// For the families in which some layers have a window.
    pub fn windows(&mut self) -> Result<(), Error> {
        let local = self.attention(true)?;
        self.keys.set("attention.sliding_window", local.window.unwrap_or(self.config.max_context));
        self.marks("attention.sliding_window_pattern", |it| {
            it.is_some_and(|it| it.window.is_some())
        });
        Ok(())
    }
}
