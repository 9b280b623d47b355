//! The flags that shape an answer, which `run` and `chat` share and `/set` changes.

use anyhow::Result;
use reprise::{ChatRequest, Model};
use reprise_surface::options::StopOptions;

use super::reasoning::Reasoning;
use super::sampling::SamplingFlags;
use super::schema::Flags;
use crate::turn::Echo;

#[derive(clap::Args)]
#[group(skip)]
pub struct AnswerFlags {
    #[command(flatten)]
    stopping: Flags<StopOptions>,
    #[command(flatten)]
    pub reasoning: Reasoning,
    #[command(flatten)]
    sampling: SamplingFlags,
}

impl AnswerFlags {
    /// A request that lacks only its messages.
    pub fn request(&self, model: &Model) -> Result<ChatRequest> {
        let mut request = ChatRequest::new([]);
        request.options = model.options();
        request.options.sampling = Some(self.sampling.for_answers(model)?);
        self.stopping.0.clone().apply(&mut request.options);
        request.thinking = self.reasoning.thinking()?;
        Ok(request)
    }

    pub fn echo(&self) -> Echo {
        if self.reasoning.hide_thinking { Echo::Text } else { Echo::All }
    }
}
