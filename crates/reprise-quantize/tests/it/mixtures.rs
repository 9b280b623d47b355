//! The expected types are those that llama-quantize gave the same models.

use std::path::Path;

use reprise_formats::export::Export;
use reprise_quantize::Scheme::{self, *};

use crate::generated::{Generated, SMALL};
use crate::{fixture, quantized};

/// For each of `roles`, the types of its tensors, layer by layer.
#[track_caller]
fn check(source: &Path, scheme: Scheme, roles: &[(&str, &str)]) {
    let folder = quantized(source, scheme);
    let file = Export::open(folder.path()).unwrap();
    for (role, expected) in roles {
        let name = format!(".{role}.weight");
        let tensors = file.tensors().iter().filter(|it| format!(".{}", it.name()).ends_with(&name));
        let types: Vec<_> = tensors.map(|tensor| tensor.dtype().name()).collect();
        assert_eq!(types.join(" "), *expected, "{role} in {scheme}");
    }
}

#[test]
fn names_are_read_in_any_case() {
    for scheme in Scheme::ALL {
        assert_eq!(Scheme::parse(&scheme.name().to_lowercase()), Some(scheme));
    }
    assert_eq!(["Q4_K_M", "Q4_K", ""].map(Scheme::parse), [Some(Q4_K_M), None, None]);
}

#[test]
fn the_output_gets_more_bits() {
    let (untied, tied) = (SMALL.write(), Generated { is_tied: true, ..SMALL }.write());
    for (scheme, usual) in Scheme::ALL.into_iter().zip(["Q8_0", "Q4_0", "Q4_K", "Q5_K", "Q6_K"]) {
        let more = if scheme == Q8_0 { "Q8_0" } else { "Q6_K" };
        check(untied.path(), scheme, &[("token_embd", usual), ("output", more), ("attn_q", usual)]);
        check(tied.path(), scheme, &[("token_embd", more), ("output", ""), ("attn_norm", "F32")]);
    }
}

#[test]
fn some_layers_get_more_bits() {
    let model = Generated { layers: 10, width: 32, ..SMALL }.write();
    let values = "Q6_K Q4_K Q4_K Q6_K Q4_K Q4_K Q6_K Q4_K Q6_K Q6_K";
    let down = "Q8_0 Q5_0 Q5_0 Q8_0 Q5_0 Q5_0 Q8_0 Q5_0 Q8_0 Q8_0";
    check(model.path(), Q4_K_M, &[("attn_v", values), ("ffn_down", down)]);
    check(model.path(), Q5_K_M, &[("ffn_down", &down.replace("Q5_0", "Q5_1"))]);
    check(model.path(), Q4_0, &[("attn_v", &["Q4_0"; 10].join(" "))]);
}

#[test]
fn eighty_layers_give_all_values_more_bits() {
    let model = Generated { layers: 80, width: 8, ..SMALL }.write();
    let (end, middle) = (["Q6_K"; 10].join(" "), "Q5_K Q5_K Q6_K ".repeat(20));
    let values = format!("{end} {middle}{end}");
    check(model.path(), Q4_K_M, &[("attn_v", &values), ("ffn_down", &["F16"; 80].join(" "))]);
}

#[test]
fn eight_experts_give_attention_more_bits() {
    let model = Generated { experts: 8, ..SMALL }.write();
    let roles = [("attn_k", "Q8_0"), ("attn_v", "Q8_0"), ("ffn_gate_inp", "F32")];
    check(model.path(), Q4_0, &roles);
    check(
        model.path(),
        Q4_K_M,
        &[("attn_output", "Q5_K"), ("ffn_up_exps", "Q4_K"), ("ffn_down_exps", "Q6_K")],
    );
}

#[test]
fn families_keep_their_special_tensors() {
    let roles = [
        ("attn_qkv", "Q5_0"),
        ("attn_v", "Q8_0"),
        ("ssm_conv1d", "F32"),
        ("ffn_down_shexp", "F16 F16"),
    ];
    check(&fixture("qwen3_5_moe/model.gguf"), Q4_K_M, &roles);
    let roles = [("per_layer_model_proj", "F16"), ("per_layer_token_embd", "Q8_0")];
    check(&fixture("gemma4/model.gguf"), Q4_0, &roles);
    check(&fixture("gpt_oss"), Q8_0, &[("ffn_up_exps", "MXFP4 MXFP4"), ("attn_q", "Q8_0 Q8_0")]);
}
