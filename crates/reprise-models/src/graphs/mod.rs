//! What the layers compute: a file for each [`Graph`].

mod bert;
mod gemma3;
mod gemma4;
mod hybrid;
mod llama;
mod mixtral;
mod modern_bert;
mod qwen3_5;
mod qwen4;

use reprise_backend::Activation;
use reprise_formats::Graph;

use crate::Error;
use crate::layer::Layer;
use crate::loader::Loader;

/// Loads the layers, and whatever else lies between the embedding and the final norm. An encoder's include that norm.
pub fn load(graph: Graph, loader: &mut Loader<'_>) -> Result<Vec<Box<dyn Layer>>, Error> {
    match graph {
        Graph::Llama => llama::load(loader),
        Graph::Mixtral => mixtral::load(loader),
        Graph::Qwen3_5 => qwen3_5::load(loader),
        Graph::Qwen4 => qwen4::load(loader),
        Graph::Gemma3 => gemma3::load(loader),
        Graph::Gemma4 => gemma4::load(loader),
        Graph::Hybrid => hybrid::load(loader, Activation::Silu),
        Graph::NemotronH => hybrid::load(loader, Activation::SquaredRelu),
        Graph::Bert => bert::load(loader),
        Graph::ModernBert => modern_bert::load(loader),
    }
}
