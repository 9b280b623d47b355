//! The fields that steer generation on every route: the shared options, and what a server adds to them.

use reprise::GenerateOptions;
use reprise_surface::options;

use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::prompt::Prompt;
use crate::served::Served;
use crate::structured;

/// Each breaker is looked for in the whole vocabulary, so a client may not make that slow.
const MAX_BREAKER_BYTES: usize = 1024;

/// Other servers' fields that would change the output, each with the value that does not.
const UNSUPPORTED: &[(&str, &str)] = &[
    ("add_special_tokens", "true"),
    ("allowed_token_ids", "null"),
    ("bad_words", "[]"),
    ("dynatemp_range", "0"),
    ("include_stop_str_in_output", "false"),
    ("length_penalty", "1"),
    ("logits_processors", "[]"),
    ("lora", "[]"),
    ("min_keep", "0"),
    ("min_tokens", "0"),
    ("n_indent", "0"),
    ("n_probs", "0"),
    ("no_repeat_ngram_size", "0"),
    ("prompt_logprobs", "null"),
    ("return_tokens_as_token_ids", "false"),
    ("samplers", "null"),
    ("skip_special_tokens", "true"),
    ("t_max_predict_ms", "0"),
    ("tfs_z", "1"),
    ("top_a", "0"),
    ("truncate_prompt_tokens", "null"),
    ("use_beam_search", "false"),
];

/// Reads all but the choices and the log-probabilities. `max_tokens` holds unless the request has a cap.
pub fn read(
    served: &Served,
    fields: &mut Fields<'_>,
    max_tokens: Option<usize>,
) -> Result<GenerateOptions> {
    fields.refuse(UNSUPPORTED)?;
    // A value of the wrong type is the schema's to refuse.
    let breakers = fields.peek::<Vec<String>>("dry_sequence_breakers").unwrap_or_default();
    if breakers.iter().flatten().any(|breaker| breaker.len() > MAX_BREAKER_BYTES) {
        let problem = format!("must have {MAX_BREAKER_BYTES} bytes each at most");
        return Err(Error::invalid("dry_sequence_breakers", problem));
    }
    let mut defaults = served.defaults().generation.clone();
    defaults.max_tokens = max_tokens.or(defaults.max_tokens);
    defaults.grammar = structured::read(fields)?;
    options::read_generation(fields, defaults, |text| Prompt::Text(text).encode(served.tokenizer()))
}
