//! Moves a checkpoint's tensors onto a back end, and notes the buffers that a graph asks for.

use std::collections::HashMap;

use reprise_backend::{
    Activation, Buffer, DRAFT_ROWS, Height, KvType, LayerNorm, Linear, Matrix, Norm,
    PIPELINED_ROWS, Plan, Recurrent, Vector, WeightStore,
};
use reprise_formats::{self as formats, Config, Mixer, Tensor, Weights};

use crate::Error;
use crate::layer::{self, Layer};
use crate::layout::{self, Place, Places};
use crate::rope::Rope;

/// Names leave out `.weight`, and within [`Loader::each_layer`] also the layer.
pub struct Loader<'a> {
    pub config: &'a Config,
    pub backend: &'a mut dyn WeightStore,
    pub plan: Plan,
    pub decode_bytes: u64,
    /// What multiplies a token's embedding. A picture's rows are taken as they are.
    pub embedding_scale: Option<f32>,
    pub ropes: Vec<(&'a formats::Rope, Rope)>,
    /// The matrices of [`Loader::linear`], by their tensors' names.
    pub projections: HashMap<String, Matrix>,
    /// The buffers beside the stream that a layer still needs after its mixer.
    pub carried: Vec<Buffer>,
    /// The rows in a step.
    pub height: Height,
    pub weights: Weights<'a>,
    places: Vec<Places>,
    shared: Vec<((&'static str, Height, usize), Buffer)>,
    /// The layer that is being loaded.
    index: Option<usize>,
}

impl<'a> Loader<'a> {
    pub fn new(weights: Weights<'a>, backend: &'a mut dyn WeightStore, kv: KvType) -> Self {
        Self::within(layout::plan(weights.config, kv), weights, backend)
    }

    /// Adds to a plan whose layers have these places.
    pub fn within(
        (plan, places): (Plan, Vec<Places>),
        weights: Weights<'a>,
        backend: &'a mut dyn WeightStore,
    ) -> Self {
        let (ropes, projections, shared, carried) = Default::default();
        Self {
            config: weights.config,
            backend,
            plan,
            decode_bytes: 0,
            embedding_scale: None,
            ropes,
            projections,
            carried,
            height: Height::Tokens,
            weights,
            places,
            shared,
            index: None,
        }
    }

    pub fn each_layer(
        &mut self,
        load: impl Fn(&mut Self) -> Result<Box<dyn Layer>, Error>,
    ) -> Result<Vec<Box<dyn Layer>>, Error> {
        let mut layers = Vec::new();
        for index in 0..self.config.layers.len() {
            self.index = Some(index);
            layers.push(load(self)?);
        }
        self.index = None;
        Ok(layers)
    }

    pub fn index(&self) -> usize {
        self.index.expect("a layer is being loaded")
    }

    pub fn layer(&self) -> &'a formats::Layer {
        &self.config.layers[self.index()]
    }

    pub fn attention(&self) -> Result<&'a formats::Attention, Error> {
        match &self.layer().mixer {
            Mixer::Attention(attention) => Ok(attention),
            _ => Err(Error::Layers),
        }
    }

    /// The place of the K and V of layer `from`, or of this one.
    pub fn kv_place(&self, from: Option<usize>) -> Place {
        self.places[from.unwrap_or(self.index())][0]
    }

    /// The place of the keys of this layer's indexer.
    pub fn indexer_place(&self) -> Place {
        self.places[self.index()][1]
    }

    /// The recurrent layers' shape, and this one's number among them.
    pub fn recurrent(&self) -> Result<(Recurrent, usize), Error> {
        Ok((self.plan.recurrent.ok_or(Error::Layers)?, self.places[self.index()][0].index))
    }

    /// Whether this layer writes state, and no later one does.
    pub fn is_last_writer(&self) -> bool {
        let writes = |layer: &formats::Layer| match &layer.mixer {
            Mixer::Attention(attention) => attention.kv_from.is_none(),
            Mixer::None => false,
            Mixer::Delta(_) | Mixer::Mamba(_) | Mixer::Convolution { .. } => true,
        };
        !self.plan.is_encoder && self.config.layers.iter().rposition(writes) == self.index
    }

    /// That of an encoder's MLPs.
    pub fn encoder_activation(&self) -> Result<Activation, Error> {
        layer::activation(self.config.encoder.ok_or(Error::Layers)?.activation)
    }

    /// Layers with equal settings share their angles.
    pub fn rope(&mut self, settings: &'a formats::Rope) -> Rope {
        self.ropes.iter().find(|known| known.0 == settings).map(|known| known.1).unwrap_or_else(
            || {
                let rope = Rope::load(settings.frequencies(), self.backend, &mut self.plan);
                self.ropes.push((settings, rope));
                rope
            },
        )
    }

    /// A buffer with a row for each token of a step.
    pub fn own_buffer(&mut self, width: usize) -> Buffer {
        self.plan.buffer(self.height, width)
    }

    /// The same, shared by all the layers that ask for this role and width.
    pub fn buffer(&mut self, role: &'static str, width: usize) -> Buffer {
        self.tall_buffer(role, self.height, width)
    }

    pub fn tall_buffer(&mut self, role: &'static str, height: Height, width: usize) -> Buffer {
        let key = (role, height, width);
        self.shared.iter().find(|known| known.0 == key).map(|known| known.1).unwrap_or_else(|| {
            let buffer = self.plan.buffer(height, width);
            self.shared.push((key, buffer));
            buffer
        })
    }

    pub fn has(&self, name: &str) -> bool {
        !matches!(self.weights.optional_tensor(&self.name(name, "weight"), &[]), Ok(None))
    }

    pub fn values(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>, Error> {
        Ok(self.weight(name, shape)?.to_f32()?)
    }

    /// The values of a table that is as wide as the stream, and has any number of rows.
    pub fn rows(&self, name: &str) -> Result<Vec<f32>, Error> {
        let width = self.config.hidden_size;
        match self.weights.find_tensor(&self.name(name, "weight")).map(Tensor::shape) {
            Some(&[rows, _]) => self.values(name, &[rows, width]),
            // GGUF may store a single row as a vector.
            _ => self.values(name, &[width]),
        }
    }

    pub fn vector(&mut self, name: &str, len: usize) -> Result<Vector, Error> {
        Ok(self.backend.load_vector(&self.values(name, &[len])?))
    }

    pub fn optional_vector(&mut self, name: &str, len: usize) -> Result<Option<Vector>, Error> {
        self.has(name).then(|| self.vector(name, len)).transpose()
    }

    /// A convolution's weights, in the back end's order. Zeros fill the gaps between taps that lie further `apart` than 1.
    pub fn taps(
        &mut self,
        name: &str,
        channels: usize,
        taps: usize,
        apart: usize,
    ) -> Result<Vector, Error> {
        let (by_channel, mut by_tap) =
            (self.values(name, &[channels, taps])?, vec![0.0; ((taps - 1) * apart + 1) * channels]);
        for (index, weight) in by_channel.into_iter().enumerate() {
            by_tap[index % taps * apart * channels + index / taps] = weight;
        }
        Ok(self.backend.load_vector(&by_tap))
    }

    /// A buffer that keeps a recurrent layer's tentative rows, until it is known which of them stay.
    pub fn tentative_buffer(&mut self, width: usize) -> Buffer {
        self.plan.buffer(Height::Fixed(DRAFT_ROWS.max(PIPELINED_ROWS)), width)
    }

    /// A projection of the stream, with a buffer for its result.
    pub fn projection(
        &mut self,
        name: &'static str,
        width: usize,
    ) -> Result<(Linear, Buffer), Error> {
        Ok((self.linear(name, width, self.config.hidden_size)?, self.buffer(name, width)))
    }

    /// A norm of the whole stream.
    pub fn norm(&mut self, name: &str) -> Result<Norm, Error> {
        self.norm_of(name, self.config.hidden_size)
    }

    pub fn norm_of(&mut self, name: &str, len: usize) -> Result<Norm, Error> {
        Ok(self.norm_with(&self.values(name, &[len])?))
    }

    pub fn norm_with(&mut self, weights: &[f32]) -> Norm {
        Norm { weight: self.backend.load_vector(weights), eps: self.config.norm_eps }
    }

    /// Of the whole stream. Without a bias in the checkpoint, it adds zeros.
    pub fn layer_norm(&mut self, name: &str) -> Result<LayerNorm, Error> {
        let (len, eps) = (self.config.hidden_size, self.config.norm_eps);
        let bias = self.weights.optional_tensor(&self.name(name, "bias"), &[len])?;
        let bias = bias.map_or(Ok(vec![0.0; len]), Tensor::to_f32)?;
        Ok(LayerNorm {
            weight: self.vector(name, len)?,
            bias: self.backend.load_vector(&bias),
            eps,
        })
    }

    /// A matrix that tokens look their rows up in.
    pub fn table(&mut self, name: &str, rows: usize, width: usize) -> Result<Matrix, Error> {
        Ok(self.backend.load_matrix(self.weight(name, &[rows, width])?)?)
    }

    /// A table that stays on disk. Its shape has been checked.
    pub fn table_on_disk(&mut self, name: &str) -> Result<Matrix, Error> {
        let tensor = self.weights.find_tensor(&format!("{name}.weight")).ok_or(Error::Layers)?;
        self.plan.reads_tokens = true;
        Ok(self.backend.load_table(tensor)?)
    }

    /// With a bias if the checkpoint has one.
    pub fn linear(&mut self, name: &str, outputs: usize, inputs: usize) -> Result<Linear, Error> {
        let tensor = self.weight(name, &[outputs, inputs])?;
        self.decode_bytes += tensor.byte_len() as u64;
        let bias = match self.weights.optional_tensor(&self.name(name, "bias"), &[outputs])? {
            Some(bias) => Some(self.backend.load_vector(&bias.to_f32()?)),
            None => None,
        };
        let weight = match tensor.is_expert() {
            true => self.backend.load_expert(tensor)?,
            false => self.backend.load_matrix(tensor)?,
        };
        self.projections.insert(self.name(name, "weight"), weight);
        Ok(Linear { weight, bias })
    }

    /// The output head, which may be the embedding.
    pub fn head(&mut self, embedding: Matrix) -> Result<Linear, Error> {
        let Config { vocab_size, hidden_size, .. } = *self.config;
        if self.has("output") {
            return self.linear("output", vocab_size, hidden_size);
        }
        self.decode_bytes += self.weight("embed", &[vocab_size, hidden_size])?.byte_len() as u64;
        Ok(Linear { weight: embedding, bias: None })
    }

    fn weight(&self, name: &str, shape: &[usize]) -> Result<&'a Tensor, Error> {
        Ok(self.weights.tensor(&self.name(name, "weight"), shape)?)
    }

    fn name(&self, name: &str, part: &str) -> String {
        match self.index {
            Some(index) => format!("layers.{index}.{name}.{part}"),
            None => format!("{name}.{part}"),
        }
    }
}
