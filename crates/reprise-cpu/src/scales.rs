//! A matrix's scales, by panel.

use reprise_backend::Error;
use reprise_formats::{DType, Tensor};

use crate::simd::{FP8_UNIT, Floats, LANES};

/// What the products with a matrix's stored values are multiplied by.
pub struct PanelScales {
    /// Columns that share a factor.
    pub columns: usize,
    groups: usize,
    /// Factors for a panel's group: 1 if its rows share one, and else a lane each.
    lanes: usize,
    /// `[panel][group][lane]`.
    factors: Vec<f32>,
}

impl PanelScales {
    pub fn of(tensor: &Tensor) -> Result<Option<Self>, Error> {
        let unit = if tensor.dtype() == DType::FP8 { FP8_UNIT } else { 1.0 };
        let (columns, by_row) = match tensor.scales() {
            Some(scales) => (scales.columns, scales.read()?),
            None if unit == 1.0 => return Ok(None),
            None => (tensor.cols(), vec![1.0; tensor.rows()]),
        };
        let groups = tensor.cols().div_ceil(columns);
        let panels = || by_row.chunks(LANES * groups);
        let is_shared =
            panels().all(|panel| panel.chunks(groups).all(|row| *row == panel[..groups]));
        let lanes = if is_shared { 1 } else { LANES };
        let mut factors = Vec::with_capacity(panels().len() * groups * lanes);
        for panel in panels() {
            let factor =
                |i: usize| panel.get(i % lanes * groups + i / lanes).map_or(0.0, |it| it * unit);
            factors.extend((0..groups * lanes).map(factor));
        }
        Ok(Some(Self { columns, groups, lanes, factors }))
    }

    /// The most bytes that those of this tensor take.
    pub fn most_bytes(tensor: &Tensor) -> usize {
        let groups = tensor.scales().map_or(usize::from(tensor.dtype() == DType::FP8), |it| {
            tensor.cols().div_ceil(it.columns)
        });
        tensor.rows().next_multiple_of(LANES) * groups * size_of::<f32>()
    }

    pub fn groups(&self) -> usize {
        self.groups
    }

    pub fn get(&self, panel: usize, group: usize) -> Floats {
        let factors = &self.factors[(panel * self.groups + group) * self.lanes..][..self.lanes];
        factors.try_into().unwrap_or([factors[0]; LANES])
    }

    pub fn all(&self) -> &[f32] {
        &self.factors
    }
}
