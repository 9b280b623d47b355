//! From patches to tokens: each square of patches is merged, and projected to the language model's width.

use reprise_backend::{Activation, Buffer, Executor};
use reprise_formats::{Merging, VisionConfig};

use super::encoding::read;
use super::loader::{Loader, Norm, Projection};
use crate::Error;

pub struct Projector {
    x: Buffer,
    patch_norm: Option<Norm>,
    /// What Gemma 4's large models take from each merged value, and what they then multiply it by.
    standard: Option<(Vec<f32>, Vec<f32>)>,
    merged: Buffer,
    norm: Option<Norm>,
    merger: Option<Projection>,
    /// A GELU follows it.
    up: Option<Projection>,
    out: Projection,
}

impl Projector {
    pub fn load(loader: &mut Loader<'_>, prefix: &str) -> Result<Self, Error> {
        let VisionConfig { hidden_size, merge, merging, projector_eps: eps, output_size, .. } =
            *loader.config;
        let name = |part: &str| format!("{prefix}.{part}");
        let merged = match merging {
            Merging::Mean(_) => hidden_size,
            Merging::ByPatch | Merging::ByValue => merge * merge * hidden_size,
        };
        let mut width = merged;
        let mut inner = |part: &'static str| {
            let Some(weight) = loader.find(&name(part)) else { return Ok(None) };
            let inputs = std::mem::replace(&mut width, weight.rows());
            loader.projection(&name(part), [width, inputs], part).map(Some)
        };
        let (merger, up) = (inner("merger")?, inner("up")?);
        let [shift, scale] =
            ["shift.weight", "scale.weight"].map(|it| loader.values(&name(it), merged));
        Ok(Self {
            x: loader.stream(),
            patch_norm: loader.optional_norm(&name("patch_norm"), hidden_size, eps)?,
            standard: shift?.zip(scale?),
            merged: loader.buffer("merged", merged),
            norm: loader.optional_norm(&name("norm"), merged, eps)?,
            merger,
            up,
            out: loader.projection(&name("out"), [output_size, width], "embeddings")?,
        })
    }

    /// Appends the embeddings of the tokens whose patches have this `stream`.
    pub fn apply(
        &self,
        ops: &mut dyn Executor,
        config: &VisionConfig,
        stream: &[f32],
        out: &mut Vec<f32>,
    ) -> Result<(), Error> {
        let (width, square) = (config.hidden_size, config.merge * config.merge);
        let mut patches = stream.to_vec();
        if let Some(norm) = self.patch_norm {
            ops.write(self.x, stream);
            norm.apply(ops, self.x, self.x);
            read(ops, self.x, &mut patches)?;
        }
        let mut merged = Vec::new();
        for token in patches.chunks(square * width) {
            let across = |value: usize| token[value..].iter().step_by(width).copied();
            match config.merging {
                Merging::ByPatch => merged.extend(token),
                Merging::ByValue => merged.extend((0..width).flat_map(across)),
                Merging::Mean(factor) => {
                    merged.extend(
                        (0..width).map(|it| across(it).sum::<f32>() / square as f32 * factor),
                    );
                }
            }
        }
        if let Some((shifts, scales)) = &self.standard {
            let all = merged.iter_mut().zip(shifts.iter().zip(scales).cycle());
            all.for_each(|(value, (shift, scale))| *value = (*value - shift) * scale);
        }

        ops.write(self.merged, &merged);
        self.norm.inspect(|norm| norm.apply(ops, self.merged, self.merged));
        let x = self.merger.map_or(self.merged, |merger| merger.apply(ops, self.merged));
        let x = self.up.map_or(x, |up| up.apply_activated(ops, x, Activation::ExactGelu));
        let (embeddings, start) = (self.out.apply(ops, x), out.len());
        out.resize(start + stream.len() / (square * width) * config.output_size, 0.0);
        read(ops, embeddings, &mut out[start..])
    }
}
