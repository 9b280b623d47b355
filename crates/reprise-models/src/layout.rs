//! Sorts a model's layers into groups that fill pages of one size.

use reprise_backend::{KvGroup, KvType, Plan, Recurrent};
use reprise_formats::{Attention, Config, Delta, Mixer};

/// Where a layer's state lies.
#[derive(Clone, Copy, Default)]
pub struct Place {
    /// Its group of pages. Recurrent layers have none.
    pub group: usize,
    /// Its number within the group, or among the recurrent layers.
    pub index: usize,
}

/// Attention layers of one shape.
struct Kind {
    /// A group of one such layer.
    one: KvGroup,
    layers: Vec<usize>,
}

/// A plan with the model's state in it, and each layer's place. That of a layer that reads another's K and V is unused.
pub fn plan(config: &Config, kv: KvType) -> (Plan, Vec<Place>) {
    let mut plan = Plan { kv, is_encoder: config.encoder.is_some(), ..Plan::default() };
    let mut places = vec![Place::default(); config.layers.len()];
    let mut kinds: Vec<Kind> = Vec::new();
    for (index, layer) in config.layers.iter().enumerate() {
        match layer.mixer {
            Mixer::Attention(Attention {
                heads,
                kv_heads,
                head_dim,
                window,
                kv_from: None,
                ..
            }) => {
                let one = KvGroup { layers: 1, heads, kv_heads, head_dim, window };
                match kinds.iter_mut().find(|kind| kind.one == one) {
                    Some(kind) => kind.layers.push(index),
                    None => kinds.push(Kind { one, layers: vec![index] }),
                }
            }
            Mixer::Attention(_) => {}
            Mixer::Delta(Delta { key_heads, value_heads, key_dim, value_dim, taps, is_tiled }) => {
                let layers = plan.recurrent.map_or(0, |recurrent| recurrent.layers) + 1;
                plan.recurrent = Some(Recurrent {
                    layers,
                    key_heads,
                    value_heads,
                    key_dim,
                    value_dim,
                    taps,
                    is_tiled,
                });
                places[index].index = layers - 1;
            }
        }
    }

    // The kind that takes the least sets the size, and the others are cut to fit it.
    let bytes = |kind: &Kind| plan.group_bytes(&kind.one) * kind.layers.len();
    let page_bytes = kinds.iter().map(bytes).min().unwrap_or(0);
    kinds.sort_by_key(|kind| kind.one.window);
    for Kind { one, layers } in kinds {
        for layers in layers.chunks((page_bytes / plan.group_bytes(&one)).max(1)) {
            let group = plan.group(KvGroup { layers: layers.len(), ..one });
            layers
                .iter()
                .zip(0..)
                .for_each(|(&layer, index)| places[layer] = Place { group, index });
        }
    }
    (plan, places)
}
