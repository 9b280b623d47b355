//! Whether and how long a model reasons, and whether that is shown.

use anyhow::{Result, ensure};
use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
use reprise::{Model, Thinking};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Reasoning")]
pub struct Reasoning {
    /// Switch reasoning on or off [default: as the model's template has it]
    #[arg(long, value_name = "on|off", hide_possible_values = true)]
    #[arg(value_parser = BoolishValueParser::new())]
    thinking: Option<bool>,
    /// Ollama's flag: alone, or with `=` and a switch or a level
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = ["true", "false", "low", "medium", "high"], conflicts_with_all = ["thinking", "reasoning_effort"])]
    think: Option<String>,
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
        let level = self.think.clone().filter(|word| word.parse::<bool>().is_err());
        thinking.enabled = self.thinking.or(self.think.as_ref().map(|word| word != "false"));
        thinking.effort = self.reasoning_effort.clone().or(level);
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
        let Thinking { enabled, effort, budget, .. } = self.thinking().unwrap_or_default();
        let has_amount = effort.is_some_and(|it| it != "none") || budget.is_some_and(|it| it > 0);
        if enabled.unwrap_or(has_amount) && !model.reasons() {
            tracing::warn!("this model's template has no reasoning, so it answers without");
        }
    }
}
