//! Matrices, repacked from their files into panels of 16 rows.

use std::any::TypeId;
use std::ops::Range;
use std::sync::{Mutex, OnceLock, PoisonError};

use bytemuck::{cast_slice, cast_slice_mut};
use reprise_backend::{Error, Matrix, Vector, matrix_identity};
use reprise_formats::{DType, Error as FileError, Tensor};
use xxhash_rust::xxh3::{Xxh3, xxh3_128_with_seed};

use crate::kernels::blocks::{self, Block};
use crate::kernels::dense::{self, Column};
use crate::kernels::inputs::{Biased, Input, Signed};
use crate::kernels::packing::{PackBytes, PackHalves};
use crate::kernels::quantised;
use crate::kernels::rows::AddScaledLanes;
use crate::memory::{Disjoint, Region};
use crate::pool::Pool;
use crate::scales::PanelScales;
use crate::simd::{Floats, Isa, LANES, MAX_PANELS};

/// Small matrices share regions of this size, so that they too lie in huge pages.
const REGION_BYTES: usize = 256 << 20;
/// Bytes read from a file at a time: few calls, and still in the cache when packed.
const READ_BYTES: usize = 128 << 10;

/// Evaluates `$dense` or `$quantised` with `$packed` as the packed form of `$dtype`.
macro_rules! with_packed {
    ($packed:ident = $dtype:expr, $dense:expr, $quantised:expr) => {
        with_packed!(@ $packed, $dtype, $dense, [F32 F16 BF16 FP8],
            $quantised, [Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2K Q3K Q4K Q5K Q6K IQ4NL IQ4XS MXFP4 NVFP4
                IQ1S IQ1M IQ2XXS IQ2XS IQ2S IQ3XXS IQ3S TQ1_0 TQ2_0 Q1_0 Q2_0])
    };
    (@ $packed:ident, $dtype:expr, $dense:expr, [$($d:ident)*], $quantised:expr, [$($q:ident)*]) => {
        match $dtype {
            $(DType::$d => { #[allow(unused)] type $packed = dense::$d; $dense })*
            $(DType::$q => { type $packed = blocks::$q; $quantised })*
        }
    };
}

#[derive(Default)]
pub struct PackedWeights {
    regions: Vec<Region<u8>>,
    /// Bytes taken in the last region.
    used: usize,
    matrices: Vec<Placement>,
    vectors: Vec<(usize, Vec<Floats>)>,
    digest: Xxh3,
}

struct Placement {
    dtype: DType,
    panel_bytes: usize,
    region: usize,
    bytes: Range<usize>,
    scales: Option<PanelScales>,
}

impl PackedWeights {
    pub fn add_matrix(&mut self, tensor: &Tensor, isa: Isa, pool: &Pool) -> Result<Matrix, Error> {
        let panel_bytes = LANES * tensor.row_bytes();
        let len = tensor.rows().div_ceil(LANES) * panel_bytes;
        if self.regions.last().is_none_or(|region| self.used + len > region.len()) {
            self.regions.push(Region::huge(len.max(REGION_BYTES))?);
            self.used = 0;
        }
        let (region, bytes) = (self.regions.len() - 1, self.used..self.used + len);
        self.used = bytes.end.next_multiple_of(64);
        let digest = pack(tensor, isa, pool, &mut self.regions[region][bytes.clone()])?;
        self.digest.update(matrix_identity(tensor, digest).as_bytes());
        let scales = PanelScales::of(tensor)?;
        scales.iter().for_each(|scales| self.digest.update(cast_slice(scales.all())));
        self.matrices.push(Placement { dtype: tensor.dtype(), panel_bytes, region, bytes, scales });
        Ok(Matrix(self.matrices.len() - 1))
    }

    pub fn add_vector(&mut self, values: &[f32]) -> Vector {
        let mut padded = vec![[0.0; LANES]; values.len().div_ceil(LANES)];
        padded.as_flattened_mut()[..values.len()].copy_from_slice(values);
        self.digest.update(cast_slice(values));
        self.vectors.push((values.len(), padded));
        Vector(self.vectors.len() - 1)
    }

    /// A hash of every value loaded.
    pub fn digest(&self) -> u128 {
        self.digest.digest128()
    }

    pub fn matrix(&self, matrix: Matrix) -> Panels<'_> {
        let Placement { dtype, panel_bytes, region, ref bytes, ref scales } =
            self.matrices[matrix.0];
        Panels {
            dtype,
            panel_bytes,
            bytes: &self.regions[region][bytes.clone()],
            scales: scales.as_ref(),
        }
    }

    /// A vector, padded with zeros to whole lanes.
    pub fn lanes(&self, vector: Vector) -> &[Floats] {
        &self.vectors[vector.0].1
    }

    pub fn values(&self, vector: Vector) -> &[f32] {
        &self.lanes(vector).as_flattened()[..self.vectors[vector.0].0]
    }
}

/// Packs on all threads, straight from the file, and hashes the bytes on the way.
fn pack(tensor: &Tensor, isa: Isa, pool: &Pool, out: &mut [u8]) -> Result<u128, Error> {
    let (dtype, row_bytes) = (tensor.dtype(), tensor.row_bytes());
    let panel_bytes = LANES * row_bytes;
    let group = (READ_BYTES / panel_bytes).max(1) * LANES;
    let (out, digest, failure) = (Disjoint::new(out), Mutex::new(0), OnceLock::new());
    pool.run(tensor.rows().div_ceil(group), &|groups, _| {
        let mut buffer = vec![0; group * row_bytes];
        for first in groups.map(|index| index * group) {
            let rows = first..tensor.rows().min(first + group);
            let file = &mut buffer[..rows.len() * row_bytes];
            if let Err(error) = tensor.read_rows(rows, file).and_then(|()| refuse_nan(tensor, file))
            {
                return drop(failure.set(error));
            }
            let hash = xxh3_128_with_seed(file, first as u64);
            *digest.lock().unwrap_or_else(PoisonError::into_inner) ^= hash;
            for (index, file) in file.chunks(panel_bytes).enumerate() {
                // SAFETY: each panel belongs to one item.
                let panel =
                    unsafe { out.slice(first * row_bytes + index * panel_bytes, panel_bytes) };
                let is_whole = file.len() == panel_bytes && tensor.cols().is_multiple_of(LANES);
                match dtype {
                    DType::Q8_0 if is_whole => {
                        isa.run(PackBytes { file, panel: cast_slice_mut(panel) })
                    }
                    DType::F16 | DType::BF16 if is_whole => {
                        isa.run(PackHalves { file, panel: cast_slice_mut(panel) })
                    }
                    _ => with_packed!(
                        P = dtype,
                        pack_panel(file, cast_slice_mut(panel), <P as Column>::pack),
                        pack_panel(file, cast_slice_mut(panel), <P as Block>::pack)
                    ),
                }
            }
        }
    });
    match failure.into_inner() {
        Some(error) => Err(error.into()),
        None => Ok(digest.into_inner().unwrap_or_else(PoisonError::into_inner)),
    }
}

/// The kernels would take FP8's NaN for a number.
fn refuse_nan(tensor: &Tensor, bytes: &[u8]) -> Result<(), FileError> {
    // A loop that never leaves early is vectorised.
    if tensor.dtype() == DType::FP8
        && bytes.iter().fold(false, |any, byte| any | (byte & 0x7f == 0x7f))
    {
        let problem = "it holds a NaN; download or convert the model again".into();
        return Err(FileError::InvalidTensor { name: tensor.name().into(), problem });
    }
    Ok(())
}

fn pack_panel<P>(file: &[u8], panel: &mut [P], pack: impl Fn(&mut P, usize, &[u8])) {
    let block_bytes = size_of::<P>() / LANES;
    // A few blocks at a time, so that the 16 passes over them stay in the first-level cache.
    let stretch = (4096 / size_of::<P>()).max(1);
    let row_bytes = panel.len() * block_bytes;
    for (index, blocks) in panel.chunks_mut(stretch).enumerate() {
        for (lane, row) in (0..LANES).zip(file.chunks_exact(row_bytes)) {
            let stored = row[index * stretch * block_bytes..].chunks_exact(block_bytes);
            blocks.iter_mut().zip(stored).for_each(|(block, stored)| pack(block, lane, stored));
        }
    }
}

/// Some tokens' inputs, in all the forms that products take.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    /// A row for each token, `stride` apart.
    pub floats: &'a [f32],
    pub stride: usize,
    /// `[run][token]`.
    pub biased: &'a [Biased],
    pub signed: &'a [Signed],
}

/// A packed matrix.
#[derive(Clone, Copy)]
pub struct Panels<'a> {
    dtype: DType,
    panel_bytes: usize,
    bytes: &'a [u8],
    scales: Option<&'a PanelScales>,
}

impl Panels<'_> {
    /// Whether its inputs take the form `I`.
    pub fn takes<I: Input>(&self) -> bool {
        with_packed!(
            P = self.dtype,
            false,
            TypeId::of::<<P as Block>::Input>() == TypeId::of::<I>()
        )
    }

    /// Writes 16 outputs for each token and each of these panels, as far as the instruction set takes them.
    /// `spare` is as long as `out`.
    pub fn multiply(
        &self,
        isa: Isa,
        panels: [usize; MAX_PANELS],
        inputs: Inputs<'_>,
        out: &mut [Floats],
        spare: &mut [Floats],
    ) {
        let whole = panels.map(|index| self.panel(index));
        let Some(scales) = self.scales else { return self.product(isa, whole, inputs, out) };
        let group_bytes =
            LANES * scales.columns / self.dtype.block_len() * self.dtype.block_bytes();
        out.fill([0.0; LANES]);
        for group in 0..scales.groups() {
            let bytes = group * group_bytes..self.panel_bytes.min((group + 1) * group_bytes);
            let inputs = Inputs { floats: &inputs.floats[group * scales.columns..], ..inputs };
            self.product(isa, whole.map(|panel| &panel[bytes.clone()]), inputs, spare);
            isa.run(AddScaledLanes {
                x: spare,
                factors: panels.map(|panel| scales.get(panel, group)),
                out,
            });
        }
    }

    fn product(
        &self,
        isa: Isa,
        panels: [&[u8]; MAX_PANELS],
        inputs: Inputs<'_>,
        out: &mut [Floats],
    ) {
        let Inputs { floats, stride, biased, signed } = inputs;
        with_packed!(
            P = self.dtype,
            isa.run(dense::Product::<P> {
                panels: panels.map(cast_slice),
                inputs: floats,
                stride,
                out
            }),
            isa.run(quantised::Product::<P> {
                panels: panels.map(cast_slice),
                inputs: Input::choose(biased, signed),
                out
            })
        );
    }

    fn panel(&self, index: usize) -> &[u8] {
        &self.bytes[index * self.panel_bytes..][..self.panel_bytes]
    }

    pub fn decode_row(&self, isa: Isa, row: usize, out: &mut [f32]) {
        let (panel, lane) = (self.panel(row / LANES), row % LANES);
        with_packed!(
            P = self.dtype,
            isa.run(dense::DecodeRow::<P> { panel: cast_slice(panel), lane, out }),
            isa.run(quantised::DecodeRow::<P> { panel: cast_slice(panel), lane, out })
        );
        if let Some(scales) = self.scales {
            for (group, values) in out.chunks_mut(scales.columns).enumerate() {
                let factor = scales.get(row / LANES, group)[lane];
                values.iter_mut().for_each(|value| *value *= factor);
            }
        }
    }
}
