//! Tensor types against gguf-py (tools/block_fixtures.py).

use reprise_formats::{DType, Tensor};
use safetensors::SafeTensors;

use crate::gguf_writer::Gguf;
use crate::support::{assert_refused, fixture, floats};

#[test]
fn every_type_decodes_to_gguf_pys_values() {
    let bytes = std::fs::read(fixture("blocks.safetensors")).unwrap();
    let file = SafeTensors::deserialize(&bytes).unwrap();
    for dtype in DType::ALL {
        let [blocks, values] =
            ["bytes", "values"].map(|part| file.tensor(&format!("{dtype}.{part}")).unwrap());
        assert_eq!(
            (blocks.shape()[1], values.shape()[1]),
            (dtype.block_bytes(), dtype.block_len())
        );
        let tensor =
            Tensor::from_bytes("blocks", dtype, values.shape(), blocks.data().into()).unwrap();
        assert_eq!(tensor.to_f32().unwrap(), floats(values.data()), "{dtype}");
    }
}

#[test]
fn every_type_id_is_read_or_refused_under_gguf_pys_name() {
    let (_, header) =
        SafeTensors::read_metadata(&std::fs::read(fixture("blocks.safetensors")).unwrap()).unwrap();
    let with_type = |id| {
        let name = "blk.0.ffn_down.weight";
        Gguf::llama()
            .with_tensor(name, &[32, 256])
            .edit_tensor(name, |entry| entry.type_id = id)
            .open()
    };
    let mut supported = 0;
    for (name, id) in header.metadata().as_ref().unwrap() {
        let result = with_type(id.parse().unwrap());
        if let Some(dtype) = DType::ALL.into_iter().find(|dtype| dtype.name() == name) {
            assert_eq!(
                result.unwrap().tensor("layers.0.mlp.down.weight", &[32, 256]).unwrap().dtype(),
                dtype
            );
            supported += 1;
        } else {
            assert_refused(
                result,
                &[&format!("the type {name},"), "blk.0.ffn_down.weight", "these types: F32"],
            );
        }
    }
    assert_eq!(supported, DType::ALL.len());
    assert_refused(with_type(999), &["type number 999"]);
}
