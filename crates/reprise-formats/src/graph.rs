//! The link between a family's files and the code that runs it.

/// The operations that a network's layers perform, and their order. Several families may share one, since sizes come
/// from the config, and extras such as biases from the tensors that a checkpoint has.
///
/// `reprise-models` matches on this, so a variant without an implementation there does not compile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Graph {
    /// Attention, then a SwiGLU.
    Llama,
    /// Attention, then routed experts. A layer without experts is Llama's.
    Mixtral,
    /// Gated DeltaNet or gated attention, then a SwiGLU, with or without experts beside it.
    Qwen3_5,
    /// The same on several residual streams, with an indexer for attention and with embeddings of n-grams.
    Qwen4,
    /// Attention, then a GeGLU, with a norm before and after each.
    Gemma3,
    /// Gemma 3's, with shared keys and values, and with experts or an embedding for each layer.
    Gemma4,
    /// Any mixer, then a SwiGLU, experts or both, each with or without a norm after it.
    Hybrid,
    /// The same with squared ReLUs and no gates. Each layer has only one of the two halves.
    NemotronH,
    /// An encoder's attention, then an MLP, with a layer norm of the stream after each.
    Bert,
    /// An encoder's attention, then a gated MLP, with a layer norm before each.
    ModernBert,
}
