//! The word-splitting rules that a GGUF file names in `tokenizer.ggml.pre`.
//!
//! The names are llama.cpp's. The rules are those of the models' own tokenizers, also where
//! llama.cpp approximates them: letter case outside ASCII in `gpt-4o` and `tekken`, whole words in
//! `gpt-4o` and `smaug-bpe` (SmolLM3's name), and Qwen's NFC.

use serde_json::Value;

/// How a byte-level vocabulary splits text into words.
#[derive(Debug)]
pub struct PreTokenizer {
    /// The first is the one that is written.
    names: &'static [&'static str],
    /// Applied in turn, each to the pieces that the one before left.
    pub patterns: &'static [&'static str],
    /// A word that is in the vocabulary skips the merges.
    pub whole_words: bool,
    /// Whether prompts start with BOS when the file does not say.
    pub add_bos: bool,
    /// Text is brought into Unicode's composed form first.
    pub nfc: bool,
}

const fn rule(names: &'static [&'static str], patterns: &'static [&'static str]) -> PreTokenizer {
    PreTokenizer { names, patterns, whole_words: false, add_bos: false, nfc: false }
}

impl PreTokenizer {
    /// The rules of this name.
    pub fn find(name: &str) -> Option<&'static Self> {
        TABLE.iter().find(|entry| entry.names.contains(&name))
    }

    /// The name for the patterns of these steps of tokenizer.json. The flags choose among several.
    pub(crate) fn name_for(steps: &[&Value], whole_words: bool, nfc: bool) -> Option<&'static str> {
        let mut patterns = Vec::new();
        for step in steps {
            // Keeping only the matches is the same as isolating them, since the known patterns match all text.
            let keeps_matches = step["behavior"] == "Removed" && step["invert"] == true;
            let pattern = match step["type"].as_str()? {
                "ByteLevel" if step["add_prefix_space"] != false => return None,
                "ByteLevel" if step["use_regex"] == false => continue,
                "ByteLevel" => GPT2_PATTERN,
                "Digits" if step["individual_digits"] == true => r"\p{N}",
                "Digits" => r"\p{N}+",
                "Split" if keeps_matches || step["behavior"] == "Isolated" => {
                    step["pattern"]["Regex"].as_str()?
                }
                _ => return None,
            };
            patterns.push(
                pattern.replace('\r', r"\r").replace('\n', r"\n").replace(CJK_AS_PUBLISHED, CJK),
            );
        }
        let fitting = TABLE.iter().filter(|entry| entry.patterns == patterns);
        Some(fitting.min_by_key(|it| (it.whole_words != whole_words, it.nfc != nfc))?.names[0])
    }

    const fn whole_words(self) -> Self {
        Self { whole_words: true, ..self }
    }

    const fn add_bos(self) -> Self {
        Self { add_bos: true, ..self }
    }

    const fn nfc(self) -> Self {
        Self { nfc: true, ..self }
    }
}

#[rustfmt::skip]
const TABLE: &[PreTokenizer] = &[
    rule(&["default"], &[r"[\p{P}$+<=>^~|]+", GPT2_PATTERN, r"\p{N}+", "[0-9]{3}"]),
    rule(&["gpt-2", "phi-2", "mpt", "olmo", "jais", "trillion", "granite-docling", "exaone4", "gigachat",
           "a.x-4.0", "mellum", "modern-bert", "roberta-bpe"], &[GPT2_PATTERN]),
    rule(&["smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b", "mellum2"],
         &[r"\p{N}", GPT2_PATTERN]),
    rule(&["falcon"], &[r"[\p{P}$+<=>^~|`]+", GPT2_PATTERN, "[0-9]{3}"]),
    rule(&["llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "midm-2.0", "lfm2"], &[LLAMA3])
        .whole_words().add_bos(),
    rule(&["dbrx", "chatglm-bpe"], &[LLAMA3]),
    rule(&["glm4", "glm5", "smaug-bpe"], &[LLAMA3]).whole_words(),
    rule(&["qwen2", "deepseek-r1-qwen"], &[QWEN2]).nfc(),
    rule(&["stablelm2", "hunyuan", "solar-open", "grok-2", "megrez", "kormo", "f2llmv2", "domyn-edge"],
         &[QWEN2]),
    rule(&["qwen35"], &[QWEN35]).nfc(),
    rule(&["gpt-4o", "llama4"], &[GPT4O]).whole_words(),
    rule(&["minimax-m2", "kanana2", "talkie"], &[GPT4O]),
    rule(&["tekken", "pixtral"], &[TEKKEN]).whole_words().add_bos(),
    rule(&["deepseek-llm"],
         &[r"[\r\n]", CASED_WORD, r"\s?[!-/:-\~！-／：-～‘-‟\u{3000}-。]+", r"\s+$", CJK, r"\p{N}+"]),
    rule(&["deepseek-coder"], &[r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", CJK, r"\p{N}"]),
    rule(&["deepseek-v3", "hunyuan-dense", "joyai-llm", "hy_v4"],
         &[r"\p{N}{1,3}", r"[\u{4E00}-\u{9FA5}\u{3040}-\u{30FF}]+", DEEPSEEK3]),
    rule(&["bloom", "poro-chat", "gpt3-finnish"], &[BLOOM]),
    rule(&["viking"], &[BLOOM, r"\p{N}"]),
];

/// GPT-2's rule, which the `ByteLevel` step of tokenizer.json applies.
pub const GPT2_PATTERN: &str =
    r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";

const LLAMA3: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

const QWEN2: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

const QWEN35: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}",
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

const GPT4O: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

const TEKKEN: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

const DEEPSEEK3: &str = concat!(
    r"[[:punct:]][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+",
    r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

/// Letters that have a case, less the blocks that DeepSeek's own list leaves out.
const CASED_WORD: &str = concat!(
    r"\s?[\p{Lu}\p{Ll}\p{Lt}&&[^\u{560}-\u{588}\u{10C7}-\u{10FF}\u{1C80}-\u{1C8F}\u{2D00}-\u{2D2D}",
    r"\u{A790}-\u{A7FF}\u{AB30}-\u{AB6F}\u{10570}-\u{105BC}\u{10D50}-\u{10D85}\u{16E40}-\u{1DFFF}]]+",
);

const CJK: &str = r"[\u{800}-\u{9FA5}\u{AC00}-\u{D7FF}]+";
const CJK_AS_PUBLISHED: &str = "[\u{4E00}-\u{9FA5}\u{800}-\u{4E00}\u{AC00}-\u{D7FF}]+";

const BLOOM: &str = r" ?[^(\s|.,!?…。，、।۔،)]+";
