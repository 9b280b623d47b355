//! Documents in the order of their relevance to a query.

use reprise_formats::{Question, Task};
use reprise_text::InputEncoder;

use super::{InputUsage, Inputs, Pending, prepared};
use crate::{Chat, Engine, Error, Message, Result, TextError, Tokenizer};

/// What to ask of [`Engine::rerank`]. The spellings of special tokens stay text in all its fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RerankRequest {
    /// What the documents should answer.
    pub query: String,
    /// At least one, and none of them empty.
    pub documents: Vec<String>,
    /// Gives only so many of the best.
    pub top_n: Option<usize>,
    /// What counts as relevant, for a model that takes an instruction. A cross-encoder gets it before the query.
    /// The default is the model's own.
    pub instruction: Option<String>,
    /// Cuts a pair that is longer than [`Engine::limit`], where otherwise that is an error.
    pub truncate: bool,
    /// Cuts each document to so many tokens. It implies `truncate`.
    pub max_tokens_per_doc: Option<usize>,
    /// Requests share cached work only within a scope.
    pub scope: u64,
}

impl RerankRequest {
    /// A request for the scores of all these documents.
    pub fn new(
        query: impl Into<String>,
        documents: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self {
            query: query.into(),
            documents: documents.into_iter().map(Into::into).collect(),
            top_n: None,
            instruction: None,
            truncate: false,
            max_tokens_per_doc: None,
            scope: 0,
        }
    }
}

/// The result of [`Engine::rerank`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Ranking {
    /// The best first, and of equal ones the earlier.
    pub results: Vec<Ranked>,
    /// What the pairs of the query and each document came to.
    pub usage: InputUsage,
}

/// One document's place in a [`Ranking`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Ranked {
    /// Its index in the request.
    pub index: usize,
    /// From 0 to 1: the sigmoid of the model's logit.
    pub score: f64,
}

impl Engine {
    /// Checks and tokenises the query with each document, and queues the pairs. A score depends on its own pair alone.
    pub fn rerank(&self, request: &RerankRequest) -> Result<Pending<Ranking>> {
        let RerankRequest {
            ref query,
            ref documents,
            top_n,
            truncate,
            max_tokens_per_doc,
            scope,
            ..
        } = *request;
        let (settings, tokenizer) =
            (&self.model().pooler_for(Task::Rerank)?.settings, self.model().tokenizer());
        Error::check("top_n", 0, top_n != Some(0), "1 or more")?;
        Error::check("max_tokens_per_doc", 0, max_tokens_per_doc != Some(0), "1 or more")?;
        if query.is_empty() {
            return Err(Error::EmptyInput { input: "query".into() });
        }
        let instruction = request.instruction.as_deref().or(settings.default_prompt.as_deref());
        let encoder =
            InputEncoder::new(tokenizer, self.limit(), truncate || max_tokens_per_doc.is_some());
        let longest = max_tokens_per_doc.unwrap_or(usize::MAX);

        let (template, query_tokens) = match &settings.question {
            Some(question) => {
                (Some(template(question, tokenizer, instruction.is_some())?), Vec::new())
            }
            None => {
                (None, encoder.query(&prepared(settings, instruction.unwrap_or_default(), query))?)
            }
        };
        let has_place = template.as_ref().is_none_or(|it| it.contains(INSTRUCTION));
        let remedy = "left out, since this model's template has no place for it";
        Error::check("instruction", "given", has_place || request.instruction.is_none(), remedy)?;
        let texts = [(INSTRUCTION, instruction.unwrap_or_default()), (QUERY, query)];
        let encode = |document: &str| match &template {
            Some(template) => encoder.question(template, &texts, document, longest),
            None => encoder.pair(&query_tokens, &prepared(settings, "", document), longest),
        };
        if let Err(TextError::TooManyTokens { tokens, limit }) = encode("") {
            let or_cut = if template.is_none() { ", or else truncated" } else { "" };
            let expected = format_args!("short enough to leave a document room in {limit}{or_cut}");
            Error::check(
                "query",
                format_args!("{tokens} tokens with the model's own"),
                false,
                expected,
            )?;
        }

        let mut inputs = Inputs::new("documents", documents.len(), scope)?;
        for document in documents {
            if document.is_empty() {
                return Err(inputs.empty());
            }
            inputs.push(encode(document), 0)?;
        }
        inputs.submit(self, move |logits, usage| Ranking { results: best(&logits, top_n), usage })
    }
}

const INSTRUCTION: &str = "{instruction}";
const QUERY: &str = "{query}";
const DOCUMENT: &str = "{document}";

/// A decoder's prompt, with places for the texts.
fn template(question: &Question, tokenizer: &Tokenizer, has_instruction: bool) -> Result<String> {
    let template = match *question {
        Question::Text(ref text) => text.clone(),
        Question::ChatTemplate { add_generation_prompt } => {
            let system = has_instruction.then(|| Message::system(INSTRUCTION));
            let pair = [Message::new("query", QUERY), Message::new("document", DOCUMENT)];
            let chat = Chat::new(system.into_iter().chain(pair));
            tokenizer.render_chat(&chat.add_generation_prompt(add_generation_prompt))?
        }
    };
    if !template.contains(QUERY) || !template.contains(DOCUMENT) {
        let problem =
            "the model's template leaves out the query or the document; download the model again";
        return Err(Error::Model(problem.into()));
    }
    Ok(template)
}

/// Each pair has one logit, or those of "yes" and of "no".
fn best(logits: &[&[f32]], top_n: Option<usize>) -> Vec<Ranked> {
    let odds = |logits: &[f32]| f64::from(logits[0]) - logits.get(1).map_or(0.0, |&no| no.into());
    let mut order: Vec<_> = logits.iter().copied().map(odds).enumerate().collect();
    order.sort_by(|a, b| b.1.total_cmp(&a.1));
    order.truncate(top_n.unwrap_or(usize::MAX));
    order
        .into_iter()
        .map(|(index, odds)| Ranked { index, score: 1.0 / (1.0 + libm::exp(-odds)) })
        .collect()
}
