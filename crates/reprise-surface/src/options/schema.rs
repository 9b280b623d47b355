//! Every option: its name, other servers' names for it, its type and its help.
//!
//! An option that is added here can be read from the server's and C's JSON, and gets a flag if its group has
//! flags. Give it a meaning in `meaning.rs`. A test then asks for its line in Python's `_options.py`.

use std::path::PathBuf;

use reprise::KvType;
use serde_json::{Map, Value};

use super::values::*;
use super::{Declaration, Group, Invalid, Source, declare};

declare! {
    /// How tokens are chosen. What is not given keeps the model's or the server's setting.
    SamplingOptions {
        /// Divides the logits. 0 always takes the best token.
        temperature: f32;
        /// Repeats an answer. Without it, or with -1, each answer gets a new one.
        seed: Seed;
        /// Keeps so many of the likeliest tokens. 0 or -1 is off.
        top_k: Limit;
        /// Keeps the likeliest tokens, up to this probability. 1 is off.
        top_p: f32;
        /// Keeps tokens that are at least this share as likely as the best. 0 is off.
        min_p: f32;
        /// Keeps the most typical tokens, up to this probability. 1 is off.
        typical_p | typ_p: f32;
        /// Keeps logits within so many standard deviations of the highest. 0 or -1 is off.
        top_n_sigma: f32;
        /// Adds to a token's logit, or bans the token.
        logit_bias: Biases;
        /// Weakens tokens that are in the context. 1 is off.
        repetition_penalty | repeat_penalty: f32;
        /// Is subtracted for each time that a token was generated.
        frequency_penalty: f32;
        /// Is subtracted if a token was generated at all.
        presence_penalty: f32;
        /// How many of the latest tokens the penalties and DRY look at. The default, -1, is all.
        repeat_last_n: Limit;
        /// Turns on DRY, which penalises repeated runs of tokens; try 0.8.
        dry_multiplier: f32;
        /// The growth of DRY's penalty with each further token. The default is 1.75.
        dry_base: f32, needs dry_multiplier;
        /// The shortest repeat that DRY counts. The default is 2.
        dry_allowed_length: usize, needs dry_multiplier;
        /// Texts that no repeat runs through. The defaults are newline, colon, quote and asterisk.
        dry_sequence_breakers: Vec<String>, needs dry_multiplier;
        /// A window for DRY alone, while no other penalty is on. 0 turns DRY off.
        dry_penalty_last_n: Limit, needs dry_multiplier;
        /// Turns on XTC, which removes the top choices with this probability; try 0.5.
        xtc_probability: f32;
        /// The probability that makes a top choice for XTC. The default is 0.1.
        xtc_threshold: f32, needs xtc_probability;
        /// 2 turns on Mirostat 2, and 0 is off.
        mirostat | mirostat_mode: MirostatMode;
        /// The surprise that Mirostat aims for, in bits. The default is 5.
        mirostat_tau: f32, needs mirostat;
        /// How fast Mirostat adapts. The default is 0.1.
        mirostat_eta: f32, needs mirostat;
    }

    /// When an answer ends.
    StopOptions {
        /// The most tokens in an answer. With -1, only the context limits it.
        max_tokens | max_completion_tokens | n_predict: Limit;
        /// Ends the answer before this text.
        stop: StopStrings;
        /// Ends the answer at this token.
        stop_token_ids: Vec<u32>;
        /// Goes on past the model's end tokens.
        ignore_eos: bool;
    }

    /// Classifier-free guidance.
    GuidanceOptions {
        /// Steers away from the answer that this prompt would get.
        negative_prompt: NegativePrompt;
        /// How hard to steer: 1 is off, and more is stronger.
        guidance_scale | cfg_scale: f32;
    }

    /// What the answer's text must match. A request may have one of these.
    FormatOptions {
        /// JSON that is valid under this JSON Schema.
        schema: JsonSchema;
        /// Text that this regular expression matches as a whole.
        regex: String;
        /// Text in this grammar, which is GBNF or Lark.
        grammar: GrammarText;
    }

    /// How many answers a prompt gets.
    ChoiceOptions {
        /// The number of answers. They share the prompt's work, and differ in their random numbers.
        n | n_cmpl: ChoiceCount;
    }

    /// What is reported about each token.
    LogprobOptions {
        /// Reports each token's log-probability, with so many of the likeliest tokens in its place.
        logprobs: AlternativeCount;
    }

    /// What else is reported about an answer.
    ReportOptions {
        /// Makes the log-probabilities those that each token was drawn with, after the grammar and the sampling settings.
        post_sampling_probs: bool;
        /// Adds a receipt with all that decided the answer, which `reprise verify` checks.
        return_receipt: bool;
    }

    /// What a chat takes beside its messages and tools, whose shape depends on the protocol.
    ChatOptions {
        /// Allows several calls in one answer.
        parallel_tool_calls: bool;
        /// Variables for the chat template.
        chat_template_kwargs: Map<String, Value>;
        /// Switches reasoning on or off.
        thinking: ThinkingSwitch;
        /// How hard the model reasons, such as low, medium or high.
        reasoning_effort: String;
        /// The most tokens of reasoning. -1 is no limit.
        thinking_budget_tokens | thinking_token_budget | reasoning_budget_tokens: Limit;
    }

    /// How texts are embedded.
    EmbedOptions {
        /// Puts this one of the model's prompts before each text, such as query or document.
        prompt_name: String;
        /// Keeps only the first so many values of each vector.
        dimensions: usize;
        /// Cuts a text that is too long, where otherwise that is an error.
        truncate | truncation: bool;
    }

    /// How documents are reranked.
    RerankOptions {
        /// Gives only so many of the best.
        top_n | top_k: usize;
        /// What counts as relevant, for a model that takes an instruction.
        instruction: String;
        /// Cuts a pair that is too long, where otherwise that is an error.
        truncate | truncation: bool;
        /// Cuts each document to so many tokens, and implies truncation.
        max_tokens_per_doc: usize;
    }

    /// How a model is loaded.
    LoadOptions {
        /// What the model runs on: cpu, gpu or gpu:N.
        device: String;
        /// Threads that compute.
        threads: usize;
        /// How K and V are stored.
        kv: KvType;
        /// A Jinja template in place of the model's.
        chat_template: String;
        /// The GGUF file with the model's vision encoder, or false to read only text.
        mmproj: PathOrFalse;
        /// The most tokens that a picture may come to.
        image_tokens: usize;
        /// The folder, GGUF file or hub id of the model's draft head, or false to load none.
        draft_head: PathOrFalse;
    }

    /// The limits of a context or an engine.
    LimitOptions {
        /// The most tokens in a prompt and its answer.
        context: usize;
        /// The most bytes of K, V and recurrent state.
        cache_size: u64;
        /// The most tokens in one step.
        batch_size: usize;
        /// Whether tokens are drafted, from the context and with the model's draft head.
        speculation: bool;
    }

    /// An engine's cache on disk.
    DiskCacheOptions {
        /// A folder that keeps prefixes across restarts.
        disk_cache: PathBuf, needs disk_cache_size;
        /// The most bytes to keep there.
        disk_cache_size: u64, needs disk_cache;
    }
}
