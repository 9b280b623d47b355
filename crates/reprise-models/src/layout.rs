//! Sorts a model's layers into groups that fill pages of one size.

use reprise_backend::{KvGroup, KvType, Plan, Recurrent, SideConvolution};
use reprise_formats::{Attention, Config, Delta, Mamba, Mixer};

/// Where a layer's state lies.
#[derive(Clone, Copy, Default)]
pub struct Place {
    /// Its group of pages. Recurrent layers have none.
    pub group: usize,
    /// Its number within the group, or among the recurrent layers.
    pub index: usize,
}

/// Those of a layer and of its indexer.
pub type Places = [Place; 2];

/// Attention layers of one shape.
struct Kind {
    /// A group of one such layer.
    one: KvGroup,
    /// Each layer's number, and which of its places this is.
    layers: Vec<(usize, usize)>,
}

/// A plan with the model's state in it, and each layer's places. Those of a layer that reads another's K and V are unused.
pub fn plan(config: &Config, kv: KvType) -> (Plan, Vec<Places>) {
    let mut plan = Plan { kv, is_encoder: config.encoder.is_some(), ..Plan::default() };
    let mut places = vec![Places::default(); config.layers.len()];
    let side = config
        .ngrams
        .as_ref()
        .map(|it| SideConvolution { channels: config.streams_width(), taps: it.reach() });
    let mut kinds: Vec<Kind> = Vec::new();
    for (index, layer) in config.layers.iter().enumerate() {
        match layer.mixer {
            Mixer::Attention(Attention {
                heads,
                kv_heads,
                head_dim,
                window,
                kv_from: None,
                indexer,
                ..
            }) => {
                let one = KvGroup { layers: 1, heads, kv_heads, head_dim, window };
                let indexer = indexer.map(|it| KvGroup {
                    heads: it.heads,
                    kv_heads: 1,
                    head_dim: it.head_dim,
                    ..one
                });
                for (part, one) in [one].into_iter().chain(indexer).enumerate() {
                    match kinds.iter_mut().find(|kind| kind.one == one) {
                        Some(kind) => kind.layers.push((index, part)),
                        None => kinds.push(Kind { one, layers: vec![(index, part)] }),
                    }
                }
            }
            ref other => {
                if let Some(shape) = recurrent(other, config.hidden_size) {
                    places[index][0].index = plan.recurrent.map_or(0, |it| it.layers);
                    plan.recurrent =
                        Some(Recurrent { layers: places[index][0].index + 1, side, ..shape });
                }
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
                .for_each(|(&(layer, part), index)| places[layer][part] = Place { group, index });
        }
    }
    (plan, places)
}

/// The shape of one layer's recurrent state, if it has any.
fn recurrent(mixer: &Mixer, hidden_size: usize) -> Option<Recurrent> {
    let shape =
        |[key_heads, key_dim]: [usize; 2], [value_heads, value_dim]: [usize; 2], taps, is_tiled| {
            Some(Recurrent {
                layers: 1,
                key_heads,
                value_heads,
                key_dim,
                value_dim,
                taps,
                is_tiled,
                side: None,
            })
        };
    match *mixer {
        Mixer::Delta(Delta {
            key_heads, value_heads, key_dim, value_dim, taps, is_tiled, ..
        }) => shape([key_heads, key_dim], [value_heads, value_dim], taps, is_tiled),
        Mixer::Mamba(Mamba { heads, head_dim, groups, state_size, taps }) => {
            shape([groups, state_size], [heads, head_dim], taps, false)
        }
        Mixer::Convolution { taps } => {
            Some(SideConvolution { channels: hidden_size, taps }.as_layer())
        }
        Mixer::Attention(_) | Mixer::None => None,
    }
}
