//! Writes the binary header of a GGUF file, version 3.

use super::header::{ARRAY, BOOL, F32, I32, STRING, U32};
use super::weights::type_id;
use crate::DType;
use crate::export::ALIGNMENT;

/// Metadata, in the order in which it was first set. Each value is encoded, after its type.
#[derive(Default)]
pub(crate) struct Keys(pub(super) Vec<(String, Vec<u8>)>);

impl Keys {
    pub fn set<T: Encode>(&mut self, key: &str, value: T) {
        let mut bytes = T::TYPE.to_le_bytes().to_vec();
        value.encode(&mut bytes);
        match self.0.iter_mut().find(|(other, _)| other == key) {
            Some((_, earlier)) => *earlier = bytes,
            None => self.0.push((key.into(), bytes)),
        }
    }

    pub fn set_some(&mut self, key: &str, value: Option<impl Encode>) {
        if let Some(value) = value {
            self.set(key, value);
        }
    }

    pub fn nest(&mut self, prefix: &str, inner: Keys) {
        self.0.extend(inner.0.into_iter().map(|(key, value)| (format!("{prefix}.{key}"), value)));
    }
}

/// For tensors with these names, shapes and types, whose bytes follow in the same order.
pub(crate) fn header_bytes<'a>(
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

fn put_size(size: usize, out: &mut Vec<u8>) {
    out.extend((size as u64).to_le_bytes());
}

/// A type that a key can have.
pub(crate) trait Encode {
    const TYPE: u32;
    fn encode(&self, out: &mut Vec<u8>);
}

macro_rules! encodings {
    ($($type:ty, $id:expr, |$value:ident, $out:ident| $encode:expr;)*) => {$(
        impl Encode for $type {
            const TYPE: u32 = $id;
            fn encode(&self, $out: &mut Vec<u8>) {
                let $value = self;
                $encode
            }
        }
    )*};
}

encodings! {
    bool, BOOL, |it, out| out.push(u8::from(*it));
    u32, U32, |it, out| out.extend(it.to_le_bytes());
    usize, U32, |it, out| u32::try_from(*it).unwrap_or(u32::MAX).encode(out);
    i32, I32, |it, out| out.extend(it.to_le_bytes());
    f32, F32, |it, out| out.extend(it.to_le_bytes());
    str, STRING, |it, out| {
        put_size(it.len(), out);
        out.extend(it.as_bytes());
    };
    String, STRING, |it, out| it.as_str().encode(out);
}

impl<T: Encode + ?Sized> Encode for &T {
    const TYPE: u32 = T::TYPE;
    fn encode(&self, out: &mut Vec<u8>) {
        T::encode(self, out);
    }
}

impl<T: Encode> Encode for Vec<T> {
    const TYPE: u32 = ARRAY;
    fn encode(&self, out: &mut Vec<u8>) {
        T::TYPE.encode(out);
        put_size(self.len(), out);
        self.iter().for_each(|item| item.encode(out));
    }
}
