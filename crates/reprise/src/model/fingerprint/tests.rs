use std::collections::HashSet;

use reprise_formats::Rope;

use super::*;

/// A layer of each kind, with every field that has a default at that default.
fn plain() -> Config {
    let attention = Attention {
        heads: 4,
        kv_heads: 2,
        head_dim: 4,
        scale: 0.5,
        window: None,
        rope: Some(Rope::new(16.0, 4)),
        kv_from: None,
        cap: None,
        temperature: None,
        latent: None,
        indexer: None,
    };
    let delta = Delta {
        key_heads: 1,
        value_heads: 2,
        key_dim: 16,
        value_dim: 32,
        taps: 4,
        is_tiled: false,
        has_sigmoid_gate: false,
    };
    let experts = Experts {
        count: 8,
        used: 2,
        size: 32,
        normalise: true,
        clamp: None,
        sigmoid: None,
        narrow_size: None,
    };
    Config {
        vocab_size: 320,
        hidden_size: 64,
        max_context: 2048,
        norm_eps: 0.25,
        layers: vec![
            Layer { mixer: Mixer::Attention(attention), mlp_size: 96, experts: None },
            Layer { mixer: Mixer::Delta(delta), mlp_size: 0, experts: Some(experts) },
        ],
        logit_cap: None,
        per_layer_size: 0,
        scales: Multipliers::default(),
        post_norm_eps: None,
        streams: None,
        ngrams: None,
        encoder: None,
    }
}

fn attention(config: &mut Config) -> &mut Attention {
    let Mixer::Attention(attention) = &mut config.layers[0].mixer else { unreachable!() };
    attention
}

fn delta(config: &mut Config) -> &mut Delta {
    let Mixer::Delta(delta) = &mut config.layers[1].mixer else { unreachable!() };
    delta
}

fn experts(config: &mut Config) -> &mut Experts {
    config.layers[1].experts.as_mut().unwrap()
}

fn after(change: fn(&mut Config)) -> u128 {
    let mut config = plain();
    change(&mut config);
    fingerprint("llama", &config, KvType::F16, 7)
}

#[test]
fn fields_at_their_defaults_are_not_listed() {
    let expected = "version=1 family=llama backend=7 vocab_size=320 hidden_size=64 norm_eps=1048576000
        layer=0 attention.heads=4 attention.kv_heads=2 attention.head_dim=4 attention.scale=1056964608
        rope.short=1065353216,1048576000 mlp_size=96
        layer=1 delta.key_heads=1 delta.value_heads=2 delta.key_dim=16 delta.value_dim=32 delta.taps=4
        experts.count=8 experts.used=2 experts.size=32";
    let found = list("llama", &plain(), KvType::F16, 7);
    assert_eq!(Vec::from_iter(found.lines()), Vec::from_iter(expected.split_whitespace()));
}

#[test]
fn the_limit_on_length_does_not_count() {
    assert_eq!(after(|config| config.max_context = 4096), after(|_| ()));
}

#[test]
fn each_field_that_decides_numbers_changes_it() {
    let changes: &[fn(&mut Config)] = &[
        |_| (),
        |it| it.vocab_size += 1,
        |it| it.hidden_size += 1,
        |it| it.norm_eps = it.norm_eps.next_up(),
        |it| it.logit_cap = Some(30.0),
        |it| it.logit_cap = Some(50.0),
        |it| it.per_layer_size = 8,
        |it| it.layers.reverse(),
        |it| it.layers.truncate(1),
        |it| it.layers[0].mlp_size += 1,
        |it| it.layers[1].mlp_size += 1,
        |it| it.layers[1].experts = None,
        |it| it.layers[0].experts = it.layers[1].experts.take(),
        |it| attention(it).heads += 1,
        |it| attention(it).kv_heads += 1,
        |it| attention(it).head_dim += 1,
        |it| attention(it).scale = 1.0,
        |it| attention(it).window = Some(1),
        |it| attention(it).window = Some(2),
        |it| attention(it).kv_from = Some(0),
        |it| attention(it).kv_from = Some(1),
        |it| attention(it).rope = None,
        |it| attention(it).rope = Some(Rope::new(17.0, 4)),
        |it| attention(it).rope = Some(Rope::new(16.0, 2)),
        |it| delta(it).key_heads += 1,
        |it| delta(it).value_heads += 1,
        |it| delta(it).key_dim += 1,
        |it| delta(it).value_dim += 1,
        |it| delta(it).taps += 1,
        |it| delta(it).is_tiled = true,
        |it| delta(it).has_sigmoid_gate = true,
        |it| attention(it).indexer = Some(Indexer { heads: 2, head_dim: 4, block: 4, blocks: 8 }),
        |it| it.streams = Some(Streams { count: 4, rank: 16 }),
        |it| {
            let (multipliers, heads) = (vec![3, 5], vec![0..7, 7..18]);
            it.ngrams =
                Some(Ngrams { layer: 1, multipliers, heads, head_dim: 8, taps: 4, end_token: 0 })
        },
        |it| experts(it).count += 1,
        |it| experts(it).used += 1,
        |it| experts(it).size += 1,
        |it| experts(it).normalise = false,
        |it| experts(it).narrow_size = Some(16),
        |it| experts(it).sigmoid = Some(Sigmoid { groups: 2, used_groups: 1, scale: 1.0 }),
        |it| attention(it).cap = Some(50.0),
        |it| attention(it).temperature = Some(Temperature { slope: 0.1, period: 16 }),
        |it| {
            attention(it).latent =
                Some(Latent { query_rank: None, key_dim: 2, value_dim: 2, is_interleaved: true })
        },
        |it| {
            it.layers[1].mixer =
                Mixer::Mamba(Mamba { heads: 2, head_dim: 32, groups: 1, state_size: 16, taps: 4 })
        },
        |it| it.layers[1].mixer = Mixer::Convolution { taps: 4 },
        |it| it.layers[1].mixer = Mixer::None,
        |it| it.scales.embedding = Some(2.0),
        |it| it.scales.branches = Some(2.0),
        |it| it.scales.logits = Some(2.0),
        |it| it.post_norm_eps = Some(2.0),
        |it| experts(it).clamp = Some(Clamp { limit: 7.0, alpha: 1.0 }),
        |it| experts(it).clamp = Some(Clamp { limit: 8.0, alpha: 1.0 }),
        |it| experts(it).clamp = Some(Clamp { limit: 7.0, alpha: 2.0 }),
    ];
    let beside_the_config = [
        fingerprint("gemma3", &plain(), KvType::F16, 7),
        fingerprint("llama", &plain(), KvType::Q8_0, 7),
        fingerprint("llama", &plain(), KvType::F16, 8),
    ];
    let mut seen = HashSet::new();
    for (case, found) in changes.iter().copied().map(after).chain(beside_the_config).enumerate() {
        assert!(seen.insert(found), "case {case} has the fingerprint of an earlier one");
    }
}

#[test]
fn each_part_of_rope_changes_it() {
    let changes: [fn(&mut RopeFrequencies); 5] = [
        |_| (),
        |it| it.short[1] = 0.5,
        |it| it.long[1] = 0.5,
        |it| it.long_above = Some(256),
        |it| it.attention_factor = 1.5,
    ];
    let lists = changes.map(|change| {
        let (mut frequencies, mut list) = (Rope::new(16.0, 4).frequencies(), List::default());
        change(&mut frequencies);
        list.rope(frequencies);
        list.0
    });
    assert_eq!(HashSet::from(lists).len(), changes.len());
}
