//! The binary header of a GGUF file, versions 2 and 3.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use serde_json::{Map, Value};

use crate::Error;
use crate::file::ModelFile;
use crate::gguf::spec::{ALIGNMENT, ARRAY, BOOL, F32, I32, STRING, U32};
use crate::settings::Settings;

/// The most keys, or tensors, in one file. Real ones have a few thousand at most.
const MAX_ENTRIES: u64 = 1 << 16;
const READ_AHEAD: u64 = 1 << 16;

pub(crate) struct Header {
    pub file: Arc<ModelFile>,
    /// Every key. An array shows here as the word `array`, and has its items in `arrays`.
    pub metadata: Settings,
    pub arrays: HashMap<String, Array>,
    /// Where each key's type and value lie in the file.
    pub spans: Vec<(String, Range<u64>)>,
    pub tensors: Vec<TensorEntry>,
    pub data_start: u64,
}

pub(crate) enum Array {
    Strings(Vec<String>),
    Floats(Vec<f32>),
    /// Of any width. Also truth values, as 0 and 1.
    Integers(Vec<i64>),
}

pub(crate) struct TensorEntry {
    pub name: String,
    /// Outermost first.
    pub shape: Vec<usize>,
    pub type_id: u32,
    /// From the start of the data.
    pub offset: u64,
}

impl Header {
    pub fn read(file: ModelFile) -> Result<Self, Error> {
        let mut reader = Reader { file: &file, position: 0, buffer: Vec::new(), buffer_start: 0 };
        reader.magic_and_version()?;
        let (tensor_count, key_count) =
            (reader.entry_count("tensors")?, reader.entry_count("keys")?);

        let (mut values, mut arrays, mut spans) = (Map::new(), HashMap::new(), Vec::new());
        for _ in 0..key_count {
            let (key, start) = (reader.string()?, reader.position);
            let value = match reader.u32()? {
                ARRAY => {
                    arrays.insert(key.clone(), reader.array()?);
                    "array".into()
                }
                kind => reader.scalar(kind)?,
            };
            if values.insert(key.clone(), value).is_some() {
                return Err(Error::malformed(&file.path, format!("it has the key {key:?} twice")));
            }
            spans.push((key, start..reader.position));
        }
        let tensors = (0..tensor_count).map(|_| reader.tensor()).collect::<Result<_, _>>()?;

        let metadata = Settings::new(&file.path, values);
        let alignment: usize = metadata.get("general.alignment")?.unwrap_or(ALIGNMENT);
        if !alignment.is_power_of_two() {
            return Err(metadata.expected("general.alignment", "a power of two"));
        }
        let data_start = reader.position.next_multiple_of(alignment as u64);
        Ok(Self { file: Arc::new(file), metadata, arrays, spans, tensors, data_start })
    }
}

/// Reads forwards, and checks each size against the file before it allocates.
struct Reader<'a> {
    file: &'a ModelFile,
    position: u64,
    buffer: Vec<u8>,
    buffer_start: u64,
}

impl Reader<'_> {
    fn take(&mut self, len: u64) -> Result<&[u8], Error> {
        self.file.check_metadata_range(self.position, len)?;
        if self.position + len > self.buffer_start + self.buffer.len() as u64 {
            self.buffer.resize(len.max(READ_AHEAD).min(self.file.len - self.position) as usize, 0);
            self.file.read_at(self.position, &mut self.buffer)?;
            self.buffer_start = self.position;
        }
        let start = (self.position - self.buffer_start) as usize;
        self.position += len;
        Ok(&self.buffer[start..][..len as usize])
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let mut bytes = [0; N];
        bytes.copy_from_slice(self.take(N as u64)?);
        Ok(bytes)
    }

    fn u32(&mut self) -> Result<u32, Error> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64, Error> {
        self.bytes().map(u64::from_le_bytes)
    }

    /// Lossy, because published files have stray bytes in descriptions and in unused tokens.
    fn string(&mut self) -> Result<String, Error> {
        let len = self.u64()?;
        Ok(String::from_utf8_lossy(self.take(len)?).into_owned())
    }

    fn magic_and_version(&mut self) -> Result<(), Error> {
        let path = &self.file.path;
        if self.bytes()? != *b"GGUF" {
            return Err(Error::NotAModel { path: path.clone() });
        }
        match self.u32()? {
            2 | 3 => Ok(()),
            version if version.swap_bytes() == 3 => {
                Err(Error::unsupported(path, "big-endian GGUF"))
            }
            version => Err(Error::unsupported(path, format!("GGUF version {version}"))),
        }
    }

    fn entry_count(&mut self, what: &str) -> Result<u64, Error> {
        match self.u64()? {
            count @ ..=MAX_ENTRIES => Ok(count),
            count => {
                Err(self
                    .malformed(format!("it claims {count} {what}, and the limit is {MAX_ENTRIES}")))
            }
        }
    }

    fn scalar(&mut self, kind: u32) -> Result<Value, Error> {
        // JSON has no NaN or infinity, and a null would pass for an absent key.
        let float = |number: f64| {
            if number.is_finite() { number.into() } else { number.to_string().into() }
        };
        Ok(match kind {
            0 => u8::from_le_bytes(self.bytes()?).into(),
            1 => i8::from_le_bytes(self.bytes()?).into(),
            2 => u16::from_le_bytes(self.bytes()?).into(),
            3 => i16::from_le_bytes(self.bytes()?).into(),
            U32 => self.u32()?.into(),
            I32 => i32::from_le_bytes(self.bytes()?).into(),
            F32 => float(f32::from_le_bytes(self.bytes()?).into()),
            BOOL => (self.bytes()? != [0]).into(),
            STRING => self.string()?.into(),
            10 => self.u64()?.into(),
            11 => i64::from_le_bytes(self.bytes()?).into(),
            12 => float(f64::from_le_bytes(self.bytes()?)),
            _ => return Err(self.malformed(format!("a value has the unknown type {kind}"))),
        })
    }

    fn array(&mut self) -> Result<Array, Error> {
        let (kind, count) = (self.u32()?, self.u64()?);
        let least_item_bytes = match kind {
            0 | 1 | BOOL => 1,
            2 | 3 => 2,
            U32 | I32 | F32 => 4,
            STRING | 10..=12 => 8,
            _ => return Err(self.malformed(format!("an array has items of type {kind}"))),
        };
        let len = count.saturating_mul(least_item_bytes);
        self.file.check_metadata_range(self.position, len)?;
        Ok(match kind {
            STRING => Array::Strings((0..count).map(|_| self.string()).collect::<Result<_, _>>()?),
            F32 => Array::Floats(self.numbers(len, f32::from_le_bytes)?),
            12 => Array::Floats(self.numbers(len, |bytes| f64::from_le_bytes(bytes) as f32)?),
            BOOL => Array::Integers(self.numbers(len, |[byte]| i64::from(byte != 0))?),
            0 => Array::Integers(self.numbers(len, |bytes| u8::from_le_bytes(bytes).into())?),
            1 => Array::Integers(self.numbers(len, |bytes| i8::from_le_bytes(bytes).into())?),
            2 => Array::Integers(self.numbers(len, |bytes| u16::from_le_bytes(bytes).into())?),
            3 => Array::Integers(self.numbers(len, |bytes| i16::from_le_bytes(bytes).into())?),
            U32 | I32 => {
                Array::Integers(self.numbers(len, |bytes| i32::from_le_bytes(bytes).into())?)
            }
            _ => Array::Integers(self.numbers(len, i64::from_le_bytes)?),
        })
    }

    /// The numbers in the next `len` bytes.
    fn numbers<const N: usize, T>(
        &mut self,
        len: u64,
        decode: impl Fn([u8; N]) -> T,
    ) -> Result<Vec<T>, Error> {
        Ok(self.take(len)?.as_chunks().0.iter().copied().map(decode).collect())
    }

    fn tensor(&mut self) -> Result<TensorEntry, Error> {
        let (name, rank) = (self.string()?, self.u32()?);
        if rank > 4 {
            return Err(self.malformed(format!("a tensor claims {rank} dimensions")));
        }
        let mut shape = vec![0; rank as usize];
        for size in shape.iter_mut().rev() {
            *size = usize::try_from(self.u64()?).unwrap_or(usize::MAX);
        }
        Ok(TensorEntry { name, shape, type_id: self.u32()?, offset: self.u64()? })
    }

    fn malformed(&self, problem: String) -> Error {
        Error::malformed(&self.file.path, problem)
    }
}
