//! Tensors from the converter's GGUF files against the safetensors files that they were made from.

use reprise_formats::{DType, Mixer, Tensor};
use serde_json::json;

use crate::gguf_writer::Gguf;
use crate::support::{
    Folder, assert_close, assert_refused, attention, floats, open, rope, weights,
};

const YARN_GGUF: &str = "llama-yarn/model-00001-of-00003.gguf";

#[test]
fn both_formats_give_the_same_model() {
    // The first pair is bf16 and f16, which differ below f16's smallest step.
    let pairs = [
        ("llama", "llama/model.gguf", 21, 2f32.powi(-25)),
        ("llama-yarn", YARN_GGUF, 34, 0.0),
        ("llama-linear", "llama-linear/model.gguf", 21, 0.0),
    ];
    for (folder, file, count, tolerance) in pairs {
        let (hf, gguf) = (open(folder), open(file));
        assert_eq!((hf.format(), gguf.format()), ("safetensors", "GGUF"));
        assert_eq!((hf.tensors().count(), gguf.tensors().count()), (count, count));
        for tensor in hf.tensors() {
            let converted = gguf.tensor(tensor.name(), tensor.shape()).unwrap().to_f32().unwrap();
            let mut values = tensor.to_f32().unwrap().into_iter().zip(converted);
            assert!(values.all(|(a, b)| (a - b).abs() <= tolerance), "{folder}: {tensor:?}");
        }
        let (a, b) = (rope(&hf.config), rope(&gguf.config));
        assert_close(
            &b.inverse_frequencies(false),
            &a.inverse_frequencies(false),
            4.0 * f32::EPSILON,
            folder,
        );
        assert_eq!(a.attention_factor(), b.attention_factor());
        let mut config = gguf.config.clone();
        for layer in &mut config.layers {
            if let Mixer::Attention(attention) = &mut layer.mixer {
                attention.rope = Some(a.clone());
            }
        }
        assert_eq!(config, hf.config);
    }
}

#[test]
fn sizes_and_types_are_the_stored_ones() {
    let model = open("llama-yarn");
    let (c, a) = (&model.config, attention(&model.config));
    assert_eq!(
        (c.vocab_size, c.hidden_size, c.layers[0].mlp_size, c.layers.len()),
        (320, 64, 72, 2)
    );
    assert_eq!(
        (a.heads, a.kv_heads, a.head_dim, c.max_context, c.norm_eps),
        (4, 1, 24, 2048, 1e-6)
    );
    assert_eq!(rope(c).to_string(), "base 10000, 24 dimensions, YaRN x16 from 128");
    let down = model.tensor("layers.1.mlp.down.weight", &[64, 72]).unwrap();
    assert_eq!(
        (down.dtype(), down.rows(), down.cols(), down.row_bytes()),
        (DType::F16, 64, 72, 144)
    );
    assert_eq!(
        open("llama-linear/model.gguf").tensor("output.weight", &[320, 64]).unwrap().dtype(),
        DType::Q8_0
    );

    assert!(model.optional_tensor("output.weight", &[320, 64]).unwrap().is_none());
    assert_refused(model.tensor("output.weight", &[320, 64]), &["no tensor output.weight"]);
    assert_refused(model.optional_tensor("norm.weight", &[65]), &["norm.weight", "[64]", "[65]"]);
}

#[test]
fn every_range_of_interleaved_rows_equals_the_original() {
    let name = "layers.1.attn.q.weight";
    let (original, gguf) = (&weights(&open("llama-yarn"))[name], open(YARN_GGUF));
    let tensor = gguf.tensor(name, &[96, 64]).unwrap();
    for start in 0..=96 {
        for end in start..=96 {
            let mut bytes = vec![0; (end - start) * tensor.row_bytes()];
            tensor.read_rows(start..end, &mut bytes).unwrap();
            assert!(floats(&bytes) == original[start * 64..end * 64], "{start}..{end}");
        }
    }
}

#[test]
fn only_rotated_rows_are_reordered() {
    let gguf = Gguf::llama()
        .set(json!({"llama.rope.dimension_count": 8}))
        .with_tensor("blk.0.attn_k.bias", &[32]);
    let expected: Vec<f32> =
        [0u8, 2, 4, 6, 1, 3, 5, 7].into_iter().chain(8..32).map(f32::from).collect();
    assert_eq!(weights(&gguf.open().unwrap())["layers.0.attn.k.bias"], expected);
}

#[test]
fn misuse_is_an_error() {
    assert_refused(
        Tensor::from_bytes("t", DType::F32, &[2, 2], vec![0; 15]),
        &["16 bytes, not 15"],
    );
    for shape in [&[][..], &[0, 32], &[2, 16], &[usize::MAX, 32]] {
        assert_refused(
            Tensor::from_bytes("t", DType::Q4_0, shape, vec![0; 18]),
            &["cannot be stored as Q4_0"],
        );
    }
    let tensor = Tensor::from_bytes("t", DType::F16, &[2, 1], vec![1, 2, 3, 4]).unwrap();
    let mut row = [0; 2];
    tensor.read_rows(1..2, &mut row).unwrap();
    assert_eq!(row, [3, 4]);
    for rows in [0..2, 2..3, 0..usize::MAX] {
        assert_refused(tensor.read_rows(rows, &mut row), &["cannot read rows"]);
    }
}

#[test]
fn a_file_cut_off_after_opening_is_an_error() {
    let folder = Folder::copy_of("llama");
    let model = folder.open().unwrap();
    folder.write("model.safetensors", "");
    assert_refused(model.tensor("norm.weight", &[96]).unwrap().to_f32(), &["model.safetensors"]);
}
