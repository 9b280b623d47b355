//! GGUF metadata, encoded as it is set.

use crate::gguf::spec::{ARRAY, BOOL, F32, I32, STRING, U8, U32, U64};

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

    pub fn remove(&mut self, key: &str) {
        self.0.retain(|(other, _)| other != key);
    }

    /// Adds a key whose type and value are copied from another file.
    pub fn push_encoded(&mut self, key: &str, bytes: Vec<u8>) {
        self.0.push((key.into(), bytes));
    }

    pub fn nest(&mut self, prefix: &str, inner: Keys) {
        self.0.extend(inner.0.into_iter().map(|(key, value)| (format!("{prefix}.{key}"), value)));
    }
}

pub(super) fn put_size(size: usize, out: &mut Vec<u8>) {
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
    u8, U8, |it, out| out.push(*it);
    u32, U32, |it, out| out.extend(it.to_le_bytes());
    usize, U32, |it, out| u32::try_from(*it).unwrap_or(u32::MAX).encode(out);
    u64, U64, |it, out| out.extend(it.to_le_bytes());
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
