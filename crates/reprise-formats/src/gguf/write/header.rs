//! The binary header of a GGUF file, version 3.

use super::keys::{Encode, Keys, put_size};
use crate::DType;
use crate::gguf::spec::{ALIGNMENT, type_id};

/// For tensors with these names, shapes and types, whose bytes follow in the same order.
pub(crate) fn encode<'a>(
    keys: &[&Keys],
    tensors: impl ExactSizeIterator<Item = (&'a str, &'a [usize], DType)>,
) -> Vec<u8> {
    let keys = keys.iter().flat_map(|keys| &keys.0);
    let mut out = b"GGUF".to_vec();
    out.extend(3u32.to_le_bytes());
    put_size(tensors.len(), &mut out);
    put_size(keys.clone().count(), &mut out);
    for (key, value) in keys {
        key.encode(&mut out);
        out.extend(value);
    }
    let mut offset = 0;
    for (name, shape, dtype) in tensors {
        name.encode(&mut out);
        shape.len().encode(&mut out);
        shape.iter().rev().for_each(|&size| put_size(size, &mut out));
        type_id(dtype).encode(&mut out);
        put_size(offset, &mut out);
        let blocks = shape.iter().product::<usize>() / dtype.block_len();
        offset += (blocks * dtype.block_bytes()).next_multiple_of(ALIGNMENT);
    }
    out.resize(out.len().next_multiple_of(ALIGNMENT), 0);
    out
}
