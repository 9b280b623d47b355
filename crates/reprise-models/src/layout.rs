//! Sorts a model's layers into groups that fill pages of one size.

use reprise_backend::{KvGroup, KvType, Plan, Recurrent};
use reprise_formats::{Attention, Config, Delta, Mixer};

/// A plan with the model's state in it, and each layer's group and place. Recurrent layers have only a place,
/// and a layer that reads another's K and V has neither.
pub fn plan(config: &Config, kv: KvType) -> (Plan, Vec<(usize, usize)>) {
    let (mut plan, mut places) =
        (Plan { kv, ..Plan::default() }, vec![(0, 0); config.layers.len()]);
    let mut kinds: Vec<(KvGroup, Vec<usize>)> = Vec::new();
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
                match kinds.iter_mut().find(|kind| kind.0 == one) {
                    Some(kind) => kind.1.push(index),
                    None => kinds.push((one, vec![index])),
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
                places[index].1 = layers - 1;
            }
        }
    }

    // The kind that takes the least sets the size, and the others are cut to fit it.
    let bytes = |kind: &(KvGroup, Vec<usize>)| plan.group_bytes(&kind.0) * kind.1.len();
    let page_bytes = kinds.iter().map(bytes).min().unwrap_or(0);
    kinds.sort_by_key(|kind| kind.0.window);
    for (one, layers) in kinds {
        for layers in layers.chunks((page_bytes / plan.group_bytes(&one)).max(1)) {
            let group = plan.group(KvGroup { layers: layers.len(), ..one });
            layers.iter().zip(0..).for_each(|(&layer, index)| places[layer] = (group, index));
        }
    }
    (plan, places)
}
