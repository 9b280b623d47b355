//! Where the files of Ollama's converter differ from those of llama.cpp's.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::header::{Array, Header};
use crate::Tensor;
use crate::gguf::spec::EMBED;
use crate::gguf::spec::rope::{LONG, SHORT};
use crate::gguf::spec::text::CHARSMAP;
use crate::settings::Settings;

const ARCHITECTURE: &str = "general.architecture";
const PRE: &str = "tokenizer.ggml.pre";
const GEMMA_EMBEDDING: &str = "gemma-embedding";

/// Ollama's name for a key, and llama.cpp's.
pub(super) const SPELLINGS: [(&str, &str); 6] = [
    ("attention.head_dim", "attention.key_length"),
    ("norm_top_k_prob", "expert_weights_norm"),
    ("rope.global.freq_base", "rope.freq_base"),
    ("rope.local.freq_base", "rope.freq_base_swa"),
    ("rope.scaling.beta_fast", "rope.scaling.yarn_beta_fast"),
    ("rope.scaling.beta_slow", "rope.scaling.yarn_beta_slow"),
];

/// The same for the ends of tensors' names, each in the architectures that begin so.
const TENSOR_ENDINGS: [(&str, &str, &str); 9] = [
    ("qwen35", ".ssm_dt", ".ssm_dt.bias"),
    ("qwen3next", ".ssm_dt", ".ssm_dt.bias"),
    ("nemotron_h", ".ffn_latent_in.weight", ".ffn_latent_down.weight"),
    ("nemotron_h", ".ffn_latent_out.weight", ".ffn_latent_up.weight"),
    ("gemma4", ".ffn_gate_inp.per_expert_scale", ".ffn_down_exps.scale"),
    ("gpt-oss", ".attn_out.weight", ".attn_output.weight"),
    ("gpt-oss", ".attn_out.bias", ".attn_output.bias"),
    ("gpt-oss", ".attn_sinks", ".attn_sinks.weight"),
    ("gpt-oss", ".ffn_norm.weight", ".post_attention_norm.weight"),
];

/// The same for whole names in EmbeddingGemma.
const EMBEDDER_TENSORS: [(&str, &str); 3] = [
    ("dense.0.weight", "dense_2.weight"),
    ("dense.1.weight", "dense_3.weight"),
    ("norm.weight", "output_norm.weight"),
];

/// The vision encoder, which Ollama keeps in the model's own file.
const FOR_PICTURES: [&str; 3] = ["v.", "mm.", "model.vision_tower."];
/// So it does the encoder of sound and the draft head.
const OTHER_PARTS: [&str; 2] = ["a.", "mtp."];

pub(crate) fn is_for_pictures(tensor: &str) -> bool {
    FOR_PICTURES.iter().any(|part| tensor.starts_with(part))
}

/// Gives the architecture llama.cpp's name, and mends the tokenizer's keys.
pub(super) fn translate_header(header: &mut Header) {
    let is_embedder = header.tensors.iter().any(|tensor| tensor.name == EMBEDDER_TENSORS[0].0);
    match architecture(header) {
        "gptoss" => {
            rename_architecture(header, "gptoss", "gpt-oss");
            fill_original_context(&mut header.metadata);
        }
        "glm4moelite" => translate_glm(header),
        "lfm2" | "lfm2moe" => translate_lfm2(header),
        "gemma3" if is_embedder => {
            // Ollama's engine set these itself, whatever the file said.
            for key in ["gemma3.attention.causal", "gemma3.attention.sliding_window_pattern"] {
                header.metadata.values.remove(key);
            }
            rename_architecture(header, "gemma3", GEMMA_EMBEDDING);
        }
        _ => {}
    }
    // Ollama never writes this key, whose default is wrong for Gemma.
    if matches!(architecture(header), "gemma3" | GEMMA_EMBEDDING) {
        header.metadata.fill(r#"{"tokenizer.ggml.add_space_prefix": false}"#);
    }
    // Snowflake's embedder has it in Base64, with a string for each letter.
    if let Some(Array::Strings(letters)) = header.arrays.get(CHARSMAP)
        && let Ok(bytes) = BASE64_STANDARD.decode(letters.concat())
    {
        let bytes = bytes.into_iter().map(i64::from).collect();
        header.arrays.insert(CHARSMAP.into(), Array::Integers(bytes));
    }
    // A Phi-3 without LongRoPE gets empty factors.
    header.tensors.retain(|it| it.shape != [0] || ![LONG, SHORT].contains(&&*it.name));
}

/// The sizes of a head stand under the keys that llama.cpp has for the latent ones.
fn translate_glm(header: &mut Header) {
    rename_architecture(header, "glm4moelite", "deepseek2");
    let values = &mut header.metadata.values;
    for side in ["key", "value"] {
        let key = format!("deepseek2.attention.{side}_length");
        values.extend(values.get(&key).cloned().map(|size| (key + "_mla", size)));
    }
    values.insert(PRE.into(), "glm4".into());
}

/// The last norm has the usual name, and the MLP's size may be the config's, from before its adjustment.
fn translate_lfm2(header: &mut Header) {
    let size_key = format!("{}.feed_forward_length", architecture(header));
    let Some(norm) = header.tensors.iter_mut().find(|it| it.name == "output_norm.weight") else {
        return;
    };
    norm.name = "token_embd_norm.weight".into();
    let gate = header.tensors.iter().find(|it| it.name == "blk.0.ffn_gate.weight");
    let values = &mut header.metadata.values;
    values.extend(gate.and_then(|gate| gate.shape.first()).map(|&rows| (size_key, rows.into())));
    values.entry(PRE).and_modify(|name| {
        if name == "default" {
            *name = "lfm2".into();
        }
    });
}

fn architecture(header: &Header) -> &str {
    header.metadata.values.get(ARCHITECTURE).and_then(|it| it.as_str()).unwrap_or_default()
}

fn rename_architecture(Header { metadata, arrays, .. }: &mut Header, theirs: &str, usual: &str) {
    let rename = |key: String| match key.split_once('.') {
        Some((first, rest)) if first == theirs => format!("{usual}.{rest}"),
        _ => key,
    };
    let values = std::mem::take(&mut metadata.values).into_iter();
    metadata.values = values.map(|(key, value)| (rename(key), value)).collect();
    metadata.values.insert(ARCHITECTURE.into(), usual.into());
    *arrays = arrays.drain().map(|(key, array)| (rename(key), array)).collect();
}

/// The converter knows only OpenAI's name for the context that gpt-oss had before YaRN stretched it.
fn fill_original_context(metadata: &mut Settings) {
    const ORIGINAL: &str = "gpt-oss.rope.scaling.original_context_length";
    let number = |key| metadata.values.get(key)?.as_f64().filter(|&number| number > 0.0);
    if let [None, Some(context), Some(factor)] =
        [ORIGINAL, "gpt-oss.context_length", "gpt-oss.rope.scaling.factor"].map(number)
    {
        metadata.values.insert(ORIGINAL.into(), (context / factor).into());
    }
}

/// Adds llama.cpp's name for each key that lacks it. Two that disagree are refused later, as one stays unread.
pub(super) fn respell_keys(architecture: &str, keys: &mut Settings) {
    // Ollama takes RoPE's size from the hidden size, even for a Llama whose heads have a size of their own.
    if let Some(head_dim) =
        keys.values.get("attention.head_dim").filter(|_| architecture == "llama").cloned()
    {
        keys.values.insert("rope.dimension_count".into(), head_dim);
    }
    // A Gemma 3 that sees pictures comes without its epsilon, and without the scaling that gives it its long context.
    let context = keys.values.get("context_length").and_then(|it| it.as_u64());
    if architecture == "gemma3"
        && context >= Some(1 << 17)
        && !keys.values.contains_key("attention.layer_norm_rms_epsilon")
    {
        keys.fill(r#"{"rope.scaling.factor": 8}"#);
    }
    for (theirs, usual) in SPELLINGS {
        if let Some(value) = keys.values.get(theirs).cloned() {
            keys.values.entry(usual).or_insert(value);
        }
    }
}

/// Adds the settings that only the tensors' shapes tell. `keys` are those under the architecture's name.
pub(super) fn fill_from_shapes(
    architecture: &str,
    keys: &mut Settings,
    stored: &BTreeMap<String, Tensor>,
) {
    let shape = |name: &str| stored.get(name).map(Tensor::shape);
    let expert_size =
        match ["gate", "gate_up"].map(|it| shape(&format!("blk.0.ffn_{it}_exps.weight"))) {
            [Some(&[_, size, _]), _] => Some(size),
            [_, Some(&[_, both, _])] => Some(both / 2),
            _ => None,
        };
    if let Some(size) = expert_size {
        keys.values.entry("expert_feed_forward_length").or_insert(size.into());
    }
    let narrowing = stored.iter().find(|(name, _)| name.ends_with(".ffn_latent_down.weight"));
    if let Some((_, matrix)) = narrowing {
        keys.values.entry("moe_latent_size").or_insert(matrix.rows().into());
    }
    // Ollama says that RoPE turns the whole head, even where a part of it has no factors, as in Phi-4-mini.
    let number = |key: &str| keys.values.get(key)?.as_u64();
    let head_dim = number("embedding_length").zip(number("attention.head_count"));
    let head_dim = head_dim.and_then(|(width, heads)| width.checked_div(heads));
    if let ("phi3", Some(&[pairs])) = (architecture, shape(SHORT))
        && number("rope.dimension_count") == head_dim
    {
        keys.values.insert("rope.dimension_count".into(), (2 * pairs).into());
    }
}

/// Ollama marks Qwen3.5's recurrent layers by giving them no heads, and may say so nowhere else.
pub(super) fn mark_recurrent_layers(keys: &mut Settings, kv_heads: Option<&Array>) {
    if let Some(Array::Integers(counts)) = kv_heads
        && ["ssm.conv_kernel", "shortconv.l_cache"].iter().any(|key| keys.values.contains_key(*key))
        && counts.contains(&0)
    {
        let marks = counts.iter().map(|&count| u8::from(count == 0));
        keys.values.entry("attention.recurrent_layers").or_insert(marks.collect());
    }
}

/// Leaves the language model's tensors, under llama.cpp's names.
pub(super) fn respell_tensors(architecture: &str, stored: &mut BTreeMap<String, Tensor>) {
    stored.retain(|name, _| {
        !is_for_pictures(name) && !OTHER_PARTS.iter().any(|part| name.starts_with(part))
    });
    let mut renames = Vec::new();
    for (_, theirs, usual) in TENSOR_ENDINGS.iter().filter(|it| architecture.starts_with(it.0)) {
        let stems = stored.keys().filter_map(|name| name.strip_suffix(theirs));
        renames.extend(stems.map(|stem| (format!("{stem}{theirs}"), format!("{stem}{usual}"))));
    }
    if architecture == GEMMA_EMBEDDING {
        renames.extend(EMBEDDER_TENSORS.map(|(theirs, usual)| (theirs.into(), usual.into())));
    }
    for (theirs, usual) in renames {
        if !stored.contains_key(&usual) {
            let tensor = stored.remove(&theirs);
            stored.extend(tensor.map(|tensor| (usual, tensor)));
        }
    }
    if architecture == "llama" {
        unswap_experts(stored);
    }
}

/// The converter takes Mixtral's `w2` for the way up and `w3` for the way down. Their shapes give that away.
fn unswap_experts(stored: &mut BTreeMap<String, Tensor>) {
    for n in 0.. {
        let [gate, up, down] =
            ["gate", "up", "down"].map(|it| format!("blk.{n}.ffn_{it}_exps.weight"));
        let [Some(gates), Some(ups), Some(downs)] = [&gate, &up, &down].map(|it| stored.get(it))
        else {
            return;
        };
        if ups.shape() != gates.shape() && downs.shape() == gates.shape() {
            let swapped = [(up, downs.clone()), (down, ups.clone())];
            stored.extend(swapped);
        }
    }
}

/// How many of these tokens the model has. Gemma 3's list ends with one for pictures, which may have no embedding.
pub(super) fn token_count(tokens: &[String], stored: &BTreeMap<String, Tensor>) -> usize {
    match (tokens.split_last(), stored.get(EMBED)) {
        (Some((last, rest)), Some(embed))
            if last == "<image_soft_token>" && embed.rows() == rest.len() =>
        {
            rest.len()
        }
        _ => tokens.len(),
    }
}
