//! The encoder that Ollama's converter has put in a model's own file, under the keys and names of an mmproj file.

use std::collections::BTreeMap;

use serde_json::Value;

use super::mmproj::PREFIX;
use crate::gguf::read::header::{Array, Header};
use crate::gguf::read::ollama::is_for_pictures;
use crate::{Error, Tensor};

/// How Ollama stores one family.
struct Dialect {
    architectures: &'static [&'static str],
    /// The keys that it leaves out, or may, as JSON.
    defaults: &'static str,
    /// The same for the colours' mean and deviation.
    colours: [[f32; 3]; 2],
    /// Parts of its tensors' names, and llama.cpp's.
    names: &'static [(&'static str, &'static str)],
}

const DIALECTS: [Dialect; 4] = [
    Dialect {
        architectures: &["gemma3"],
        defaults: r#"{"clip.projector_type": "gemma3"}"#,
        colours: [[0.5; 3]; 2],
        names: &[
            ("_embedding.", "_embd."),
            ("post_layernorm", "post_ln"),
            ("layer_norm", "ln"),
            ("attn_output", "attn_out"),
            ("mlp.fc1", "ffn_up"),
            ("mlp.fc2", "ffn_down"),
            ("mm.mm_", "mm."),
        ],
    },
    Dialect {
        architectures: &["gemma4"],
        defaults: r#"{"clip.projector_type": "gemma4v"}"#,
        colours: [[0.0; 3], [1.0; 3]],
        names: &[],
    },
    Dialect {
        architectures: &["qwen3vl", "qwen3vlmoe", "qwen35", "qwen35moe"],
        defaults: r#"{"clip.projector_type": "qwen3vl_merger", "clip.vision.attention.layer_norm_epsilon": 1e-6}"#,
        colours: [[0.5; 3]; 2],
        names: &[
            ("pos_embed", "position_embd"),
            ("patch_embed", "patch_embd"),
            ("v.merger.norm", "v.post_ln"),
            ("v.merger.linear_fc1", "mm.0"),
            ("v.merger.linear_fc2", "mm.2"),
            ("mlp.linear_fc1", "ffn_up"),
            ("mlp.linear_fc2", "ffn_down"),
            ("linear_fc", "fc"),
            ("norm1", "ln1"),
            ("norm2", "ln2"),
        ],
    },
    Dialect {
        architectures: &["mistral3"],
        defaults: r#"{"clip.projector_type": "pixtral", "clip.use_silu": true,
            "clip.vision.attention.layer_norm_epsilon": 1e-5}"#,
        colours: [
            [0.481_454_66, 0.457_827_5, 0.408_210_73],
            [0.268_629_54, 0.261_302_6, 0.275_777_1],
        ],
        names: &[
            ("patch_conv", "patch_embd"),
            ("encoder_norm", "pre_ln"),
            ("attn_output", "attn_out"),
            ("attn_norm", "ln1"),
            ("ffn_norm", "ln2"),
            ("mm.linear_", "mm."),
            (".merging_layer", ""),
            ("mm.norm", "mm.input_norm"),
        ],
    },
];

/// Ollama's keys under the architecture's name, and those of an mmproj file, where more than the prefix differs.
const KEYS: [(&str, &str); 4] = [
    ("embedding_length", "projection_dim"),
    ("spatial_merge_size", "spatial_merge_size"),
    ("vision.shortest_edge", "image_min_pixels"),
    ("vision.longest_edge", "image_max_pixels"),
];

/// Adds an mmproj file's keys to `header`, and gives the encoder's tensors among the `stored` ones.
pub(super) fn translate(
    header: &mut Header,
    mut stored: BTreeMap<String, Tensor>,
) -> Result<BTreeMap<String, Tensor>, Error> {
    const ARCHITECTURE: &str = "general.architecture";
    let architecture = header.metadata.require::<&str>(ARCHITECTURE)?.to_owned();
    let dialect = DIALECTS.iter().find(|it| it.architectures.contains(&&*architecture));
    let dialect = dialect.ok_or_else(|| header.metadata.unsupported(ARCHITECTURE))?;
    let deepstack =
        match header.arrays.get(&format!("{architecture}.vision.deepstack_visual_indexes")) {
            Some(Array::Integers(layers)) => layers.clone(),
            _ => Vec::new(),
        };

    // This packs Gemma 4's bounds, which also lie beside their matrices.
    if stored.contains_key("v.blk.0.attn_q.input_min") {
        stored.remove("v.clamp_data");
    }
    let own = stored.into_iter().filter(|(name, _)| is_for_pictures(name));
    let tensors =
        BTreeMap::from_iter(own.map(|(name, it)| (dialect.respell(name, &deepstack), it)));

    add_numbers(header, &architecture, &tensors)?;
    header.metadata.fill(dialect.defaults);
    for (key, usual) in ["image_mean", "image_std"].into_iter().zip(dialect.colours) {
        let colours = match header.arrays.get(&format!("{architecture}.vision.{key}")) {
            Some(Array::Floats(own)) if !own.is_empty() => own.clone(),
            _ => usual.into(),
        };
        header.arrays.insert(format!("{PREFIX}{key}"), Array::Floats(colours));
    }
    // No encoder has more layers than this.
    let flags = (0..256).map(|layer| i64::from(deepstack.contains(&layer))).collect();
    header.arrays.insert(format!("{PREFIX}is_deepstack_layers"), Array::Integers(flags));
    Ok(tensors)
}

impl Dialect {
    /// Ollama counts DeepStack's projectors, where llama.cpp gives each the number of its layer.
    fn respell(&self, name: String, deepstack: &[i64]) -> String {
        let by_layer = || {
            let (index, rest) = name.strip_prefix("v.deepstack_merger.")?.split_once('.')?;
            Some(format!("v.deepstack.{}.{rest}", deepstack.get(index.parse::<usize>().ok()?)?))
        };
        let name = by_layer().unwrap_or(name);
        self.names.iter().fold(name, |name, (theirs, usual)| name.replace(theirs, usual))
    }
}

fn add_numbers(
    header: &mut Header,
    architecture: &str,
    tensors: &BTreeMap<String, Tensor>,
) -> Result<(), Error> {
    let all = header.metadata.with_prefix(&format!("{architecture}."));
    let mut keys = all.with_prefix("vision.");
    for (theirs, usual) in KEYS {
        keys.values.extend(all.value(theirs).map(|value| (usual.into(), value.clone())));
    }
    // The converter writes a zero for what the model's config leaves out.
    keys.values.retain(|_, value| value.as_f64() != Some(0.0));
    if let Some(up) = tensors.get("v.blk.0.ffn_up.weight") {
        keys.values.entry("feed_forward_length").or_insert(up.rows().into());
    }
    if let Some(tokens) = all.get::<usize>("mm.tokens_per_image")? {
        let (side, patch) = (keys.require::<usize>("image_size")?, keys.require("patch_size")?);
        let merge = side.checked_div(tokens.isqrt().saturating_mul(patch));
        keys.values.insert("projector.scale_factor".into(), Value::from(merge));
    }
    let renamed = keys.values.into_iter().map(|(key, value)| (format!("{PREFIX}{key}"), value));
    header.metadata.values.extend(renamed);
    Ok(())
}
