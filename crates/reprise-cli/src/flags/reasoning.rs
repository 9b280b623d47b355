//! Whether and how long a model reasons, and whether that is shown.

use anyhow::{Result, ensure};
use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
use reprise::{Model, Thinking};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Reasoning")]
pub struct Reasoning {
    /// Switch reasoning on or off [default: as the model's template has it]
    #[arg(long, alias = "think", value_name = "on|off", hide_possible_values = true)]
    #[arg(value_parser = BoolishValueParser::new())]
    thinking: Option<bool>,
    /// How hard the model reasons, such as low, medium or high
    #[arg(long, value_name = "LEVEL", value_parser = NonEmptyStringValueParser::new())]
    reasoning_effort: Option<String>,
    /// The most tokens of reasoning, after which the answer follows. -1 is no limit
    #[arg(long, visible_alias = "thinking-budget", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(i64).range(-1..))]
    thinking_budget_tokens: Option<i64>,
    /// Let the model reason, but do not show that
    #[arg(long, alias = "hidethinking")]
    pub hide_thinking: bool,
}

impl Reasoning {
    /// The settings, unless they contradict each other.
    pub fn thinking(&self) -> Result<Thinking> {
        let mut thinking = Thinking::default();
        thinking.enabled = self.thinking;
        thinking.effort = self.reasoning_effort.clone();
        thinking.budget = self.thinking_budget_tokens.and_then(|most| most.try_into().ok());
        let wants_effort = thinking.effort.as_ref().map(|effort| effort != "none");
        ensure!(
            self.thinking.zip(wants_effort).is_none_or(|(switch, effort)| switch == effort),
            "--thinking and --reasoning-effort contradict each other; keep one"
        );
        Ok(thinking)
    }

    /// Warns if reasoning is asked of a model that has none.
    pub fn warn_if_in_vain(&self, model: &Model) {
        let has_effort = self.reasoning_effort.as_ref().is_some_and(|effort| effort != "none");
        if (self.thinking == Some(true) || has_effort) && !model.reasons() {
            tracing::warn!("this model's template has no reasoning, so it answers without");
        }
    }
}
