//! Multi-head latent attention. A position keeps one small vector for all heads, and no head's key or value is ever
//! made of it: each query is taken into that vector's space, and each result out of it.

use reprise_backend::{Buffer, HeadProducts, Height, KvLayer, Linear, Norm};
use reprise_formats::Latent;

use crate::Error;
use crate::layer::{Output, Step};
use crate::layout::Place;
use crate::loader::Loader;

/// That of the two inner norms, whatever the model's others have.
const INNER_EPS: f32 = 1e-6;

pub struct LatentAttention {
    /// Of the queries or their own latent vector, of the key's rotated part, and of the latent vector.
    projections: [(Linear, Buffer); 3],
    /// From the queries' latent vector, if they have one.
    query_up: Option<(Norm, Linear)>,
    /// Each head's plain part, and then the part that is rotated.
    queries: Buffer,
    latent_norm: Norm,
    into_latent: HeadProducts,
    out_of_latent: HeadProducts,
    /// Each head of these three is a rotated part followed by a latent vector.
    latent_queries: Buffer,
    key: Buffer,
    attended: Buffer,
    rotations: Buffer,
    is_interleaved: bool,
    head_dim: usize,
    layer: KvLayer,
    output: Output,
    is_last_writer: bool,
}

impl LatentAttention {
    pub fn load(loader: &mut Loader<'_>) -> Result<Self, Error> {
        let shape = loader.attention()?;
        let (Latent { query_rank, key_dim, value_dim, is_interleaved }, rope) =
            shape.latent.zip(shape.rope.as_ref()).ok_or(Error::Layers)?;
        let (heads, head_dim, rank) = (shape.heads, shape.head_dim, shape.head_dim - rope.dims());
        let query_width = heads * (key_dim + rope.dims());
        let inner_norm = |loader: &mut Loader<'_>, name, len| {
            loader.norm_of(name, len).map(|it| Norm { eps: INNER_EPS, ..it })
        };
        let (query, query_up) = match query_rank {
            Some(rank) => {
                let up = (
                    inner_norm(loader, "attn.q_norm", rank)?,
                    loader.linear("attn.q", query_width, rank)?,
                );
                (loader.projection("attn.q_down", rank)?, Some(up))
            }
            None => (loader.projection("attn.q", query_width)?, None),
        };
        let Place { group, index } = loader.kv_place(None);
        Ok(Self {
            projections: [
                query,
                loader.projection("attn.k_rotated", rope.dims())?,
                loader.projection("attn.latent", rank)?,
            ],
            query_up,
            queries: loader.buffer("attn.q", query_width),
            latent_norm: inner_norm(loader, "attn.latent_norm", rank)?,
            into_latent: head_products(loader, "attn.k", 0, [key_dim, rank])?,
            out_of_latent: head_products(loader, "attn.v", rope.dims(), [rank, value_dim])?,
            latent_queries: loader.buffer("latent queries", heads * head_dim),
            key: loader.buffer("latent key", head_dim),
            attended: loader.buffer("latent results", heads * head_dim),
            rotations: loader.rope(rope).rotations,
            is_interleaved,
            head_dim,
            layer: KvLayer { group, index, scale: shape.scale, cap: None, sinks: None },
            output: Output {
                values: loader.buffer("attended", heads * value_dim),
                projection: loader.linear(
                    "attn.out",
                    loader.config.hidden_size,
                    heads * value_dim,
                )?,
            },
            is_last_writer: loader.is_last_writer(),
        })
    }

    /// Attends from `normed`, after storing every row's latent vector.
    pub fn apply(&self, step: &mut Step<'_>) -> Output {
        let [query, rotated, latent] = self.projections.map(|projection| projection.1);
        step.ops.linear(step.normed, &self.projections);
        step.ops.rms_norm(latent, self.latent_norm, latent);
        step.ops.join([rotated, latent], self.key);
        self.rotate(step, self.key);
        // The kernels read K and V in two layouts, so it is stored as both.
        step.ops.store_kv(step.batch, self.layer, self.key, self.key);
        if self.is_last_writer {
            step.keep_output_rows([query]);
        }

        if let Some((norm, up)) = self.query_up {
            step.ops.rms_norm(query, norm, query);
            step.ops.linear(query, &[(up, self.queries)]);
        }
        step.ops.per_head(self.queries, &self.into_latent, self.latent_queries);
        self.rotate(step, self.latent_queries);
        step.ops.attend(step.batch, step.rows, self.layer, self.latent_queries, self.attended);
        step.ops.per_head(self.attended, &self.out_of_latent, self.output.values);
        self.output
    }

    fn rotate(&self, step: &mut Step<'_>, x: Buffer) {
        match self.is_interleaved {
            true => step.ops.rotate_neighbours(x, self.head_dim, self.rotations),
            false => step.ops.rotate(x, self.head_dim, self.rotations),
        }
    }
}

fn head_products(
    loader: &mut Loader<'_>,
    name: &str,
    skipped: usize,
    [inputs, outputs]: [usize; 2],
) -> Result<HeadProducts, Error> {
    let heads = loader.attention()?.heads;
    let matrix = |head| Ok(loader.linear(&format!("{name}.{head}"), outputs, inputs)?.weight);
    let matrices = (0..heads).map(matrix).collect::<Result<_, Error>>()?;
    let scratch = [("head inputs", inputs), ("head outputs", outputs)]
        .map(|(role, width)| loader.tall_buffer(role, Height::PerToken(heads), width));
    Ok(HeadProducts { matrices, skipped, scratch })
}
