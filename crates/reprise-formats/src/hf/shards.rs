//! The safetensors files of a folder.

use std::cell::RefCell;
use std::collections::HashSet;
use std::collections::hash_map::{Entry, HashMap};
use std::path::{Component, Path};
use std::sync::Arc;

use safetensors::tensor::{Dtype, Metadata, TensorInfo};

use super::{INDEX, WEIGHTS};
use crate::file::{ModelFile, Remote};
use crate::settings::Settings;
use crate::{DType, Error, Tensor};

pub(crate) struct Shards {
    /// The file that holds each tensor. An index, if there is one, decides; other files and copies do not count.
    by_tensor: HashMap<String, Arc<Shard>>,
    /// The tensors that have been looked up.
    read: RefCell<HashSet<String>>,
}

struct Shard {
    file: Arc<ModelFile>,
    header: Metadata,
    data_start: u64,
}

impl Shards {
    pub fn open(folder: &Path, remote: Remote<'_>) -> Result<Self, Error> {
        if folder.join(INDEX).exists() {
            return Self::from_index(folder, &Settings::read(&folder.join(INDEX))?, remote);
        }
        Self::of_file(ModelFile::open_required(
            &folder.join(WEIGHTS),
            remote,
            "download it, or its shards with model.safetensors.index.json; convert PyTorch .bin weights first",
        )?)
    }

    pub fn of_file(file: ModelFile) -> Result<Self, Error> {
        let shard = Shard::read(file)?;
        let names = shard.header.offset_keys().into_iter();
        let by_tensor = names.map(|name| (name, shard.clone())).collect();
        Ok(Self { by_tensor, read: RefCell::default() })
    }

    fn from_index(folder: &Path, index: &Settings, remote: Remote<'_>) -> Result<Self, Error> {
        let map = index
            .object("weight_map")?
            .ok_or_else(|| index.expected("weight_map", "a list of tensors"))?;
        let (mut by_file, mut by_tensor) = (HashMap::new(), HashMap::new());
        for name in map.values.keys() {
            let file = Path::new(map.require::<&str>(name)?);
            if !file
                .components()
                .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
            {
                return Err(map.expected(name, "a file inside the model's folder"));
            }
            let shard = match by_file.entry(folder.join(file)) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    let shard = Shard::read(ModelFile::open_part(entry.key(), remote)?)?;
                    entry.insert(shard)
                }
            };
            by_tensor.insert(name.clone(), shard.clone());
        }
        Ok(Self { by_tensor, read: RefCell::default() })
    }

    pub fn contains(&self, name: &str) -> bool {
        self.by_tensor.contains_key(name)
    }

    /// Counts a tensor as read.
    pub fn accept(&self, name: &str) {
        self.read.borrow_mut().insert(name.into());
    }

    /// The names of the tensors that have not been read, in order.
    pub fn unread(&self) -> Vec<&str> {
        let read = self.read.borrow();
        let unread = self.by_tensor.keys().filter(|name| !read.contains(*name));
        let mut names: Vec<_> = unread.map(String::as_str).collect();
        names.sort_unstable();
        names
    }

    /// A tensor that is yet to be downloaded may be. One that cannot be read is not.
    pub fn may_be_all_zeros(&self, name: &str) -> bool {
        if self.by_tensor.get(name).is_some_and(|shard| shard.file.is_remote()) {
            return true;
        }
        let values = self.tensor(name).and_then(|tensor| tensor.to_f32());
        values.is_ok_and(|values| values.iter().all(|&value| value == 0.0))
    }

    /// A tensor's header entry, its file and its offset there.
    fn find(&self, name: &str) -> Result<(&TensorInfo, (Arc<ModelFile>, u64)), Error> {
        self.accept(name);
        let shard =
            self.by_tensor.get(name).ok_or_else(|| Error::MissingTensor { name: name.into() })?;
        let Some(info) = shard.header.info(name) else {
            return Err(Error::malformed(
                &shard.file.path,
                format!("it lacks {name}, which the index places in it"),
            ));
        };
        Ok((info, (shard.file.clone(), shard.data_start + info.data_offsets.0 as u64)))
    }

    /// A name that ends in `_blocks` gives MXFP4, with the exponents from its `_scales`. FP8 comes with its scales.
    pub fn tensor(&self, name: &str) -> Result<Tensor, Error> {
        if let Some(stem) = name.strip_suffix("_blocks") {
            return self.mxfp4(name, &format!("{stem}_scales"));
        }
        let tensor = self.plain(name)?;
        if tensor.dtype() != DType::FP8 {
            return Ok(tensor);
        }
        // Inputs stay in f32, so the scales for rounding them to FP8 are of no use.
        let module = name.strip_suffix("weight").map_or_else(|| format!("{name}_"), String::from);
        ["input_scale", "activation_scale"]
            .iter()
            .for_each(|part| self.accept(&format!("{module}{part}")));
        // Despite its name, `_scale_inv` is a factor too.
        let names = ["_scale_inv", "_scale"].map(|ending| format!("{name}{ending}"));
        let scales = names.iter().find(|name| self.contains(name)).unwrap_or(&names[1]);
        tensor.scaled(&self.plain(scales)?)
    }

    /// The weight of a table, which may be cut into `shard_0`, `shard_1` and so on. Those then have one scale.
    pub fn sharded(&self, module: &str) -> Result<Tensor, Error> {
        let names = (0..).map(|index| format!("{module}.shard_{index}.weight"));
        let parts = names.take_while(|name| self.contains(name)).map(|name| self.plain(&name));
        let parts = parts.collect::<Result<Vec<_>, _>>()?;
        if parts.is_empty() {
            return self.tensor(&format!("{module}.weight"));
        }
        match Tensor::joined(&parts)? {
            table if table.dtype() == DType::FP8 => {
                table.scaled(&self.plain(&format!("{module}.weight_scale"))?)
            }
            table => Ok(table),
        }
    }

    /// Refuses a tensor of this name unless it holds these 64-bit numbers, or is yet to be downloaded.
    pub fn expect_integers(&self, name: &str, expected: &[u64]) -> Result<(), Error> {
        let Ok((info, (file, offset))) = self.find(name) else { return Ok(()) };
        let expected = Vec::from_iter(expected.iter().flat_map(|it| it.to_le_bytes()));
        let mut stored = expected.clone();
        let fits = info.dtype == Dtype::I64 && info.shape == [expected.len() / 8];
        if fits && !file.is_remote() {
            file.read_at(offset, &mut stored)?;
        }
        match fits && stored == expected {
            true => Ok(()),
            false => {
                Err(Error::malformed(&file.path, format!("{name} is not what config.json implies")))
            }
        }
    }

    fn plain(&self, name: &str) -> Result<Tensor, Error> {
        let (info, (file, offset)) = self.find(name)?;
        let dtype = match info.dtype {
            Dtype::F32 => DType::F32,
            Dtype::F16 => DType::F16,
            Dtype::BF16 => DType::BF16,
            Dtype::F8_E4M3 => DType::FP8,
            other => {
                return Err(Error::UnsupportedTensorType {
                    tensor: name.into(),
                    dtype: other.to_string(),
                });
            }
        };
        let shape = if info.shape.is_empty() { &[1] } else { &info.shape[..] };
        Tensor::in_file(name, dtype, shape, &file, offset)
    }

    fn mxfp4(&self, name: &str, scales_name: &str) -> Result<Tensor, Error> {
        let ((blocks, nibbles), (scales, exponents)) = (self.find(name)?, self.find(scales_name)?);
        let fits = (blocks.dtype, scales.dtype) == (Dtype::U8, Dtype::U8)
            && blocks.shape.split_last() == Some((&16, &scales.shape));
        match scales.shape[..] {
            [experts, rows, groups] if fits => Tensor::in_mxfp4_parts(
                name,
                &[experts, rows, groups.saturating_mul(32)],
                [nibbles, exponents],
            ),
            _ => Err(Error::InvalidTensor {
                name: name.into(),
                problem: format!("it and {scales_name} are not MXFP4 blocks and their scales"),
            }),
        }
    }
}

impl Shard {
    fn read(file: ModelFile) -> Result<Arc<Self>, Error> {
        let mut start = [0; 9];
        file.read_at(0, &mut start)?;
        let [header_len @ .., b'{'] = start else {
            return Err(Error::malformed(&file.path, "it does not start like a safetensors file"));
        };
        let json = file.read_metadata(8, u64::from_le_bytes(header_len))?;
        // Parsing checks that sizes match shapes, and that tensors follow each other without overlap.
        let header: Metadata =
            serde_json::from_slice(&json).map_err(|error| Error::malformed(&file.path, error))?;
        let data_start = 8 + json.len() as u64;
        file.check_range(data_start, header.data_len() as u64)?;
        Ok(Arc::new(Self { file: Arc::new(file), header, data_start }))
    }
}
