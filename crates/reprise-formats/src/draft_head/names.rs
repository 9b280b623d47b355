//! Which files are named as a model's draft head.

const MARKS: [&str; 2] = ["mtp", "assistant"];

/// Those of the `files` that are named as the draft head of the GGUF file `model`, as in `mtp-Model-Q8_0.gguf` and
/// `MTP/Model-assistant-F16.gguf`. The smaller types come first, since a head must be quick.
pub fn draft_head_candidates(model: &str, files: &[&str]) -> Vec<String> {
    let is_head = |file: &&&str| {
        **file != model
            && file.to_lowercase().ends_with(".gguf")
            && words(file).any(|word| MARKS.contains(&&*word) && !words(model).any(|own| own == word))
            // A variant of a model, such as one that was trained for its quantisation, may share its head.
            && !series(file).is_empty()
            && series(model).starts_with(&series(file))
    };
    let mut heads = Vec::from_iter(files.iter().filter(is_head).map(|file| file.to_string()));
    heads.sort_by_key(|file| {
        let is_quantised = words(file).any(|word| word.starts_with('q') && is_type(&word));
        (series(file) != series(model), !is_quantised, file.clone())
    });
    heads
}

fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|c: char| !c.is_alphanumeric()).map(str::to_lowercase)
}

fn is_type(word: &str) -> bool {
    let rests = ["q", "iq", "tq", "f", "bf", "mxfp", "nvfp"].map(|start| word.strip_prefix(start));
    rests.into_iter().flatten().any(|rest| rest.parse::<u8>().is_ok())
}

/// The words of a file's name up to its number type, which a model shares with its head.
fn series(file: &str) -> Vec<String> {
    let is_ending = |word: &String| is_type(word) || ["ud", "00001", "gguf"].contains(&&**word);
    let name = file.rsplit('/').next().unwrap_or(file);
    words(name)
        .take_while(|word| !is_ending(word))
        .filter(|word| !MARKS.contains(&&**word))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_head_has_its_models_name_and_a_mark() {
        let files = [
            "Qwen3.5-9B-Q8_0.gguf",
            "mtp-Qwen3.5-9B-BF16.gguf",
            "mtp-Qwen3.5-9B-Q8_0.gguf",
            "mtp-Qwen3.5-4B-Q8_0.gguf",
            "MTP/gemma-4-E2B-it-F16-MTP.gguf",
            "gemma-4-E2B-it-assistant.Q4_K_M.gguf",
            "mtp-Qwen3.5-9B.txt",
        ];
        assert_eq!(
            draft_head_candidates("UD/Qwen3.5-9B-UD-Q4_K_XL-00001-of-00002.gguf", &files),
            [files[2], files[1]]
        );
        assert_eq!(draft_head_candidates("gemma-4-E2B-it-Q4_0.gguf", &files), [files[5], files[4]]);
        assert!(draft_head_candidates("gemma-4-E4B-it-Q4_0.gguf", &files).is_empty());
        assert_eq!(draft_head_candidates("gemma-4-E2B-it-qat-Q4_0.gguf", &files).len(), 2);
        assert!(
            draft_head_candidates("Code-Assistant-Q4_0.gguf", &["Code-Assistant-Q8_0.gguf"])
                .is_empty()
        );
    }
}
