//! How each format spells the tensors of each model family.

use crate::Error;

pub(crate) const EMBED: &str = "embed.weight";
pub(crate) const OUTPUT: &str = "output.weight";

pub(crate) struct Family {
    pub name: &'static str,
    /// `model_type` in config.json.
    pub hf: &'static str,
    /// `general.architecture` in GGUF.
    pub gguf: &'static str,
    layer: &'static [Module],
}

/// A weight with, perhaps, a bias. Names leave out `.weight` and `.bias`.
#[derive(Clone, Copy)]
pub(crate) struct Module<Name = &'static str> {
    pub name: Name,
    pub hf: Name,
    pub gguf: Name,
    /// The key in config.json that gives it a bias.
    pub bias: Option<&'static str>,
    /// Whether GGUF stores its rows with RoPE's pairs side by side.
    pub interleaved: bool,
}

const fn module(name: &'static str, hf: &'static str, gguf: &'static str) -> Module {
    Module { name, hf, gguf, bias: None, interleaved: false }
}

impl Module {
    const fn bias(self, key: &'static str) -> Self {
        Self { bias: Some(key), ..self }
    }

    const fn interleaved(self) -> Self {
        Self { interleaved: true, ..self }
    }

    fn under(&self, layers: &str, blocks: &str) -> Module<String> {
        Module {
            name: format!("{layers}{}", self.name),
            hf: format!("{layers}{}", self.hf),
            gguf: format!("{blocks}{}", self.gguf),
            bias: self.bias,
            interleaved: self.interleaved,
        }
    }
}

const FAMILIES: &[Family] = &[Family {
    name: "llama",
    hf: "llama",
    gguf: "llama",
    layer: &[
        module("attn_norm", "input_layernorm", "attn_norm"),
        module("attn.q", "self_attn.q_proj", "attn_q").bias("attention_bias").interleaved(),
        module("attn.k", "self_attn.k_proj", "attn_k").bias("attention_bias").interleaved(),
        module("attn.v", "self_attn.v_proj", "attn_v").bias("attention_bias"),
        module("attn.out", "self_attn.o_proj", "attn_output").bias("attention_bias"),
        module("mlp_norm", "post_attention_layernorm", "ffn_norm"),
        module("mlp.gate", "mlp.gate_proj", "ffn_gate").bias("mlp_bias"),
        module("mlp.up", "mlp.up_proj", "ffn_up").bias("mlp_bias"),
        module("mlp.down", "mlp.down_proj", "ffn_down").bias("mlp_bias"),
    ],
}];

const FINAL_NORM: Module = module("norm", "norm", "output_norm");

impl Family {
    /// The family that a format, whose column is `spelling`, calls `name`.
    pub fn find(name: &str, spelling: fn(&Family) -> &str) -> Result<&'static Family, Error> {
        let found = FAMILIES.iter().find(|family| spelling(family) == name);
        found.ok_or_else(|| Error::UnsupportedArchitecture { name: name.into() })
    }

    /// Every module between the embedding and the output. Those two may be tied, by rules of each format's own.
    pub fn modules(&self, layers: usize) -> impl Iterator<Item = Module<String>> {
        let layer = |n| {
            self.layer
                .iter()
                .map(move |module| module.under(&format!("layers.{n}."), &format!("blk.{n}.")))
        };
        (0..layers).flat_map(layer).chain([FINAL_NORM.under("", "")])
    }
}

pub(crate) fn names() -> String {
    FAMILIES.iter().map(|family| family.name).collect::<Vec<_>>().join(", ")
}
