//! The types of options, and the values that each takes: in JSON, and as the words of a flag.

use std::collections::BTreeMap;
use std::path::PathBuf;

use reprise::{Grammar, KvType};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::Invalid;

/// JSON that is not parsed until its type is known. A tree of token ids would take 30 times their text.
#[derive(Clone, Copy)]
pub struct Untyped<'a>(pub &'a RawValue);

impl Untyped<'_> {
    /// Its value, if it has this type.
    pub fn to<T: DeserializeOwned>(self) -> Option<T> {
        serde_json::from_str(self.0.get()).ok()
    }

    /// Its value for the option `name`.
    pub fn read<T: OptionValue>(self, name: &'static str) -> Result<T, Invalid> {
        T::from_json(self).ok_or_else(|| Invalid::new(name, format!("must be {}", T::EXPECTED)))
    }
}

/// How a flag takes a value. The text stands for the value in the help.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// The flag stands alone, and means true.
    Switch,
    /// It takes one word.
    Single(&'static str),
    /// It takes one word each time that it is given.
    Repeated(&'static str),
}

/// The type of an option.
pub trait OptionValue: Sized + PartialEq {
    /// Its type in JSON, in the notation of the server's `openapi/api.toml`, such as `string | string[]`.
    const JSON_TYPE: &str;
    /// Ends the sentence "it must be".
    const EXPECTED: &str;
    /// The same for a flag.
    const EXPECTED_WORD: &str = Self::EXPECTED;
    /// How a flag takes it.
    const SHAPE: Shape = Shape::Single("JSON");

    /// Reads it from JSON.
    fn from_json(json: Untyped<'_>) -> Option<Self>;

    /// Reads it from the words of a flag. Unless the type has a better way, the word is JSON.
    fn from_words(words: &[&str]) -> Option<Self> {
        Self::from_json(Untyped(serde_json::from_str(words.first()?).ok()?))
    }
}

/// A type that serde and `FromStr` read as it is.
macro_rules! plain {
    ($type:ty, $json_type:literal, $expected:literal, $shape:expr) => {
        impl OptionValue for $type {
            const JSON_TYPE: &str = $json_type;
            const EXPECTED: &str = $expected;
            const SHAPE: Shape = $shape;

            fn from_json(json: Untyped<'_>) -> Option<Self> {
                json.to()
            }

            fn from_words(words: &[&str]) -> Option<Self> {
                words.first()?.parse().ok()
            }
        }
    };
}

plain!(bool, "boolean", "true or false", Shape::Switch);
plain!(f32, "number", "a number", Shape::Single("X"));
plain!(usize, "integer", "a whole number, 0 or more", Shape::Single("N"));
plain!(u64, "integer", "a whole number, 0 or more", Shape::Single("N"));
plain!(String, "string", "a string", Shape::Single("TEXT"));
plain!(PathBuf, "string", "a path", Shape::Single("PATH"));

/// A type that some whole numbers stand for.
macro_rules! integer {
    ($type:ty, $expected:literal, $convert:expr) => {
        impl OptionValue for $type {
            const JSON_TYPE: &str = "integer";
            const EXPECTED: &str = $expected;
            const SHAPE: Shape = Shape::Single("N");

            fn from_json(json: Untyped<'_>) -> Option<Self> {
                json.to::<i128>().and_then($convert)
            }

            fn from_words(words: &[&str]) -> Option<Self> {
                words.first()?.parse::<i128>().ok().and_then($convert)
            }
        }
    };
}

/// A count, or `None` for no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit(pub Option<usize>);

integer!(Limit, "a whole number, 0 or more, or -1 for no limit", |number| match number {
    -1 => Some(Self(None)),
    _ => number.try_into().ok().map(|count| Self(Some(count))),
});

/// A seed, or `None` for a new one each time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seed(pub Option<u64>);

// OpenAI's seeds are signed, and clients of llama.cpp send -1 for a new one.
integer!(Seed, "a 64-bit integer", |number| match number {
    -1 => Some(Self(None)),
    ..0 => i64::try_from(number).ok().map(|seed| Self(Some(seed.cast_unsigned()))),
    _ => number.try_into().ok().map(|seed| Self(Some(seed))),
});

/// Which version of Mirostat runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MirostatMode {
    /// None.
    Off,
    /// Mirostat 2.
    Second,
}

integer!(MirostatMode, "0 for off, or 2 for Mirostat 2", |number| match number {
    0 => Some(Self::Off),
    2 => Some(Self::Second),
    _ => None,
});

/// How many answers one prompt gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChoiceCount(pub usize);

integer!(ChoiceCount, "from 1 to 64", |number| {
    (1..=64).contains(&number).then_some(Self(number as usize))
});

/// How many of the likeliest tokens are listed beside each token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AlternativeCount(pub usize);

integer!(AlternativeCount, "from 0 to 20", |number| {
    (0..=20).contains(&number).then_some(Self(number as usize))
});

impl OptionValue for Vec<String> {
    const JSON_TYPE: &str = "string[]";
    const EXPECTED: &str = "a list of strings";
    const SHAPE: Shape = Shape::Repeated("TEXT");

    fn from_json(json: Untyped<'_>) -> Option<Self> {
        json.to()
    }

    fn from_words(words: &[&str]) -> Option<Self> {
        Some(words.iter().map(|&word| word.into()).collect())
    }
}

impl OptionValue for Vec<u32> {
    const JSON_TYPE: &str = "integer[]";
    const EXPECTED: &str = "a list of token ids";
    const SHAPE: Shape = Shape::Repeated("ID");

    fn from_json(json: Untyped<'_>) -> Option<Self> {
        json.to()
    }

    fn from_words(words: &[&str]) -> Option<Self> {
        words.iter().map(|word| word.parse().ok()).collect()
    }
}

impl OptionValue for Map<String, Value> {
    const JSON_TYPE: &str = "object";
    const EXPECTED: &str = "an object";

    fn from_json(json: Untyped<'_>) -> Option<Self> {
        json.to()
    }
}

impl OptionValue for KvType {
    const JSON_TYPE: &str = "string";
    const EXPECTED: &str = "f16 or q8_0";
    const SHAPE: Shape = Shape::Single("TYPE");

    fn from_json(json: Untyped<'_>) -> Option<Self> {
        Self::from_words(&[&json.to::<String>()?])
    }

    fn from_words(words: &[&str]) -> Option<Self> {
        let name = words.first()?;
        [Self::F16, Self::Q8_0].into_iter().find(|kv| kv.name().eq_ignore_ascii_case(name))
    }
}

/// Where a part of a model comes from, or `None` if it is to be left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathOrFalse(pub Option<PathBuf>);

impl OptionValue for PathOrFalse {
    const JSON_TYPE: &str = "string | boolean";
    const EXPECTED: &str = "a path, or false to leave it out";

    fn from_json(json: Untyped<'_>) -> Option<Self> {
        match json.to() {
            Some(false) => Some(Self(None)),
            _ => json.to().map(|path| Self(Some(path))),
        }
    }
}

/// Texts that end an answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StopStrings(pub Vec<String>);

impl OptionValue for StopStrings {
    const JSON_TYPE: &str = "string | string[]";
    const EXPECTED: &str = "a string or a list of strings";
    const SHAPE: Shape = Shape::Repeated("TEXT");

    fn from_json(json: Untyped<'_>) -> Option<Self> {
        json.to().or_else(|| Some(vec![json.to()?])).map(Self)
    }

    fn from_words(words: &[&str]) -> Option<Self> {
        Vec::from_words(words).map(Self)
    }
}

/// Tokens, each with what is added to its logit.
#[derive(Clone, Debug, PartialEq)]
pub struct Biases(pub Vec<(u32, f32)>);

impl OptionValue for Biases {
    const JSON_TYPE: &str = "object | array[]";
    const EXPECTED: &str = "an object from token ids to numbers, or to false for a ban";
    const EXPECTED_WORD: &str = "a token id and a bias, like 42=-1.5 or 42=-inf";
    const SHAPE: Shape = Shape::Repeated("ID=BIAS");

    /// Takes OpenAI's object, or llama.cpp's list of pairs.
    fn from_json(json: Untyped<'_>) -> Option<Self> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Bias {
            Amount(f32),
            IsAllowed(bool),
        }
        let pairs = || json.to::<Vec<(u32, Bias)>>().map(BTreeMap::from_iter);
        let biases = json.to().or_else(pairs)?.into_iter().map(|(token, bias)| match bias {
            Bias::Amount(amount) => Some((token, amount)),
            Bias::IsAllowed(is_allowed) => (!is_allowed).then_some((token, f32::NEG_INFINITY)),
        });
        biases.collect::<Option<_>>().map(Self)
    }

    fn from_words(words: &[&str]) -> Option<Self> {
        let biases = words.iter().map(|word| {
            let (token, bias) = word.split_once('=')?;
            Some((token.parse().ok()?, bias.parse().ok()?))
        });
        biases.collect::<Option<_>>().map(Self)
    }
}

/// A prompt to steer away from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NegativePrompt {
    /// Its text.
    Text(String),
    /// Its token ids.
    Tokens(Vec<u32>),
}

impl OptionValue for NegativePrompt {
    const JSON_TYPE: &str = "string | integer[]";
    const EXPECTED: &str = "a string or a list of token ids";
    const SHAPE: Shape = Shape::Single("TEXT");

    fn from_json(json: Untyped<'_>) -> Option<Self> {
        json.to().map(Self::Text).or_else(|| json.to().map(Self::Tokens))
    }

    fn from_words(words: &[&str]) -> Option<Self> {
        String::from_words(words).map(Self::Text)
    }
}

/// A JSON Schema, or its text.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct JsonSchema(pub Value);

impl JsonSchema {
    /// The grammar that it stands for, when it is the value of the option `name`.
    pub fn grammar(self, name: &'static str) -> Result<Option<Grammar>, Invalid> {
        let schema = match self.0 {
            Value::String(text) => serde_json::from_str(&text)
                .map_err(|cause| Invalid::new(name, format!("is not JSON: {cause}")))?,
            schema => Some(schema),
        };
        Ok(schema.map(Grammar::json_schema))
    }
}

impl OptionValue for JsonSchema {
    const JSON_TYPE: &str = "object | string";
    const EXPECTED: &str = "a JSON Schema";

    fn from_json(json: Untyped<'_>) -> Option<Self> {
        json.to()
    }
}

/// A grammar in GBNF or in Lark.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct GrammarText(pub String);

impl GrammarText {
    /// The grammar, unless the text is empty. Its first rule tells the two notations apart.
    pub fn grammar(self) -> Option<Grammar> {
        let Self(text) = self;
        let mut lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
        match lines.find_map(|line| Some(line.split_once(':')?.1)) {
            Some(definition) if definition.starts_with(":=") => Some(Grammar::gbnf(text)),
            _ => (!text.is_empty()).then(|| Grammar::lark(text)),
        }
    }
}

impl OptionValue for GrammarText {
    const JSON_TYPE: &str = "string";
    const EXPECTED: &str = "a string";

    fn from_json(json: Untyped<'_>) -> Option<Self> {
        json.to()
    }
}

/// Whether a model reasons.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThinkingSwitch {
    /// Whether it does.
    pub is_on: bool,
    /// The most tokens of reasoning, which Anthropic's form can give too.
    pub budget: Option<usize>,
}

impl OptionValue for ThinkingSwitch {
    const JSON_TYPE: &str = "boolean | object";
    const EXPECTED: &str = "true, false, or an object with a type and perhaps budget_tokens";

    fn from_json(json: Untyped<'_>) -> Option<Self> {
        #[derive(Deserialize)]
        struct Anthropic {
            r#type: String,
            budget_tokens: Option<usize>,
        }
        json.to().map(|is_on| Self { is_on, budget: None }).or_else(|| {
            let Anthropic { r#type, budget_tokens } = json.to()?;
            Some(Self { is_on: r#type != "disabled", budget: budget_tokens })
        })
    }
}
