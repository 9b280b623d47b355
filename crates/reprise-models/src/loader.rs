//! Moves a checkpoint's tensors onto a back end, and notes the buffers that a family asks for.

use reprise_backend::{Backend, Buffer, Height, Linear, Matrix, Plan, Vector};
use reprise_formats::{Checkpoint, Config, Tensor};

use crate::Error;

pub struct Loader<'a> {
    pub config: &'a Config,
    pub backend: &'a mut dyn Backend,
    pub plan: Plan,
    pub decode_bytes: u64,
    checkpoint: &'a Checkpoint,
    embedding: Option<Matrix>,
}

impl<'a> Loader<'a> {
    pub fn new(checkpoint: &'a Checkpoint, backend: &'a mut dyn Backend) -> Self {
        let (config, plan) = (&checkpoint.config, Plan::default());
        Self { config, backend, plan, decode_bytes: 0, checkpoint, embedding: None }
    }

    /// A buffer with a row for each token of a step.
    pub fn buffer(&mut self, width: usize) -> Buffer {
        self.plan.buffer(Height::Tokens, width)
    }

    pub fn vector(&mut self, name: &str, len: usize) -> Result<Vector, Error> {
        Ok(self.backend.load_vector(&self.checkpoint.tensor(name, &[len])?.to_f32()?))
    }

    /// `name.weight`, with `name.bias` if the checkpoint has one.
    pub fn linear(&mut self, name: &str, outputs: usize, inputs: usize) -> Result<Linear, Error> {
        let weight = self.checkpoint.tensor(&format!("{name}.weight"), &[outputs, inputs])?;
        self.decode_bytes += bytes(weight);
        let bias = match self.checkpoint.optional_tensor(&format!("{name}.bias"), &[outputs])? {
            Some(bias) => Some(self.backend.load_vector(&bias.to_f32()?)),
            None => None,
        };
        Ok(Linear { weight: self.backend.load_matrix(weight)?, bias })
    }

    /// The token embedding. It is loaded once, also where it serves as the head.
    pub fn embedding(&mut self) -> Result<Matrix, Error> {
        match self.embedding {
            Some(matrix) => Ok(matrix),
            None => Ok(*self.embedding.insert(self.backend.load_matrix(self.embedding_tensor()?)?)),
        }
    }

    pub fn head(&mut self) -> Result<Linear, Error> {
        let Config { vocab_size, hidden_size, .. } = *self.config;
        if self.checkpoint.optional_tensor("output.weight", &[vocab_size, hidden_size])?.is_some() {
            return self.linear("output", vocab_size, hidden_size);
        }
        self.decode_bytes += bytes(self.embedding_tensor()?);
        Ok(Linear { weight: self.embedding()?, bias: None })
    }

    fn embedding_tensor(&self) -> Result<&'a Tensor, Error> {
        let shape = [self.config.vocab_size, self.config.hidden_size];
        Ok(self.checkpoint.tensor("embed.weight", &shape)?)
    }
}

fn bytes(tensor: &Tensor) -> u64 {
    (tensor.rows() * tensor.row_bytes()) as u64
}
