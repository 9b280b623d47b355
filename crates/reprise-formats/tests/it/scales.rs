//! Scales beside a matrix follow it through every family's splits and stacks.

use reprise_formats::DType;
use safetensors::tensor::Dtype;
use serde_json::json;

use crate::gguf_writer::Gguf;
use crate::support::{Folder, assert_refused, weights};

const WEIGHTS: &str = "model.safetensors";

fn f32_bytes(values: impl Iterator<Item = f32>) -> Vec<u8> {
    values.flat_map(f32::to_le_bytes).collect()
}

/// A family's projections as FP8 with a scale for each `cell`, and the same values as F32.
fn twins(family: &str, cell: [usize; 2], ending: &str) -> [Folder; 2] {
    [true, false].map(|is_fp8| {
        let folder = Folder::copy_of(family);
        folder.edit_tensors(WEIGHTS, |stored| {
            let names =
                Vec::from_iter(stored.keys().filter(|name| name.ends_with("proj.weight")).cloned());
            for name in names {
                let shape = stored[&name].1.clone();
                let (cols, grid) = (shape[1], [0, 1].map(|i| shape[i].div_ceil(cell[i])));
                let bytes =
                    Vec::from_iter((0..shape[0] * cols).map(|i| (i * 37 % 251) as u8 & 0xbf));
                let scale = |index: usize| 0.01 * (1 + index) as f32;
                let mut values = vec![0.0; bytes.len()];
                DType::FP8.decode(&bytes, &mut values);
                let cell_of = |i: usize| i / cols / cell[0] * grid[1] + i % cols / cell[1];
                let products =
                    values.iter().enumerate().map(|(i, value)| value * scale(cell_of(i)));
                if is_fp8 {
                    let scales = f32_bytes((0..grid[0] * grid[1]).map(scale));
                    let grid = if grid == [1, 1] { Vec::new() } else { grid.into() };
                    stored.insert(format!("{name}{ending}"), (Dtype::F32, grid, scales));
                    stored.insert(
                        name.replace("weight", "input_scale"),
                        (Dtype::F32, vec![1], vec![1; 4]),
                    );
                    stored.insert(name, (Dtype::F8_E4M3, shape, bytes));
                } else {
                    stored.insert(name, (Dtype::F32, shape, f32_bytes(products)));
                }
            }
        });
        folder
    })
}

#[test]
fn fp8_is_read_with_a_scale_for_each_tensor_row_or_block() {
    let channels = json!({ "quant_method": "compressed-tensors", "format": "float-quantized" });
    for family in ["llama", "phi3", "qwen3_5", "qwen3_moe"] {
        for (cell, ending, config) in [
            ([usize::MAX; 2], "_scale", json!({ "quant_method": "modelopt", "quant_algo": "FP8" })),
            ([1, usize::MAX], "_scale", channels.clone()),
            (
                [16, 32],
                "_scale_inv",
                json!({ "quant_method": "fp8", "weight_block_size": [16, 32] }),
            ),
        ] {
            let [fp8, plain] = twins(family, cell, ending);
            fp8.set("config.json", json!({ "quantization_config": config }));
            assert!(
                weights(&fp8.open().unwrap()) == weights(&plain.open().unwrap()),
                "{family} {cell:?}"
            );
        }
    }
}

#[test]
fn fp8_without_scales_that_fit_is_refused() {
    assert_refused(twins("llama", [16, 32], "_factor")[0].open(), &["weight_scale"]);
    let [folder, _] = twins("llama", [16, 32], "_scale");
    let scale = "model.layers.0.mlp.up_proj.weight_scale";
    folder.edit_tensors(WEIGHTS, |stored| {
        _ = stored.insert(scale.into(), (Dtype::F32, vec![3], vec![0; 12]))
    });
    assert_refused(folder.open(), &[scale, "cannot be the scales"]);
    let groups = json!({ "a": { "weights": { "group_size": 96 } } });
    for odd in [
        json!({ "quant_method": "fp8", "weight_block_size": [96, 96] }),
        json!({ "quant_method": "compressed-tensors", "format": "float-quantized", "config_groups": groups }),
    ] {
        folder.set("config.json", json!({ "quantization_config": odd }));
        assert_refused(folder.open(), &["quantization_config"]);
    }
}

#[test]
fn a_gguf_matrix_is_multiplied_by_its_scale() {
    let scaled = Gguf::llama()
        .with_tensor("blk.0.attn_q.input_scale", &[1])
        .with_tensor("blk.0.attn_q.scale", &[1])
        .edit_tensor("blk.0.attn_q.scale", |scale| scale.values = vec![3.0]);
    let mut expected = weights(&Gguf::llama().open().unwrap());
    expected.get_mut("layers.0.attn.q.weight").unwrap().iter_mut().for_each(|value| *value *= 3.0);
    assert!(weights(&scaled.open().unwrap()) == expected);
    assert_refused(scaled.with_tensor("blk.0.attn_k.scale", &[2]).open(), &["blk.0.attn_k.scale"]);
}
