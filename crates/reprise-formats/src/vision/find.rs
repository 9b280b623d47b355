//! Finds the mmproj file that belongs to a GGUF model, among those beside it.
//!
//! A folder may hold many models, and an encoder with the right sizes may still be another's. So its name must fit too.

use std::cmp::Reverse;
use std::fs;
use std::path::Path;

use super::Vision;
use crate::Error;

/// The types that encoders are published in. Unless the model's name has one of them, the first is preferred.
const TYPES: [&str; 4] = ["f16", "bf16", "f32", "q8_0"];

/// What `open` makes of the best file, or the first failure if none opens.
pub(super) fn beside(
    model: &Path,
    open: impl Fn(&Path) -> Result<Vision, Error>,
) -> Result<Option<Vision>, Error> {
    let folder = model.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(".".as_ref());
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let names = entries.map(|entry| entry.file_name().to_string_lossy().into_owned());
    let mut failure = None;
    for name in candidates(&model.file_name().unwrap_or_default().to_string_lossy(), names) {
        match open(&model.with_file_name(name)) {
            Ok(vision) => return Ok(Some(vision)),
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    failure.map_or(Ok(None), Err)
}

/// The `names` that could be the encoder of the file called `model`, best first. One that names a model must name this one.
pub(crate) fn candidates(model: &str, names: impl Iterator<Item = String>) -> Vec<String> {
    let own = words(model);
    let rank = |name: &str| {
        let mut words = words(name);
        let is_encoder = words.iter().any(|it| it == "mmproj")
            && words.pop()? == "gguf"
            && !name.starts_with('.');
        let dtype = TYPES.iter().position(|dtype| words.iter().any(|it| it == dtype));
        words.retain(|word| {
            !["mmproj", "model", "fp16"].contains(&&**word) && !TYPES.contains(&&**word)
        });
        let is_own_type = dtype.is_some_and(|dtype| own.iter().any(|it| it == TYPES[dtype]));
        let fits = words.is_empty() || own.windows(words.len()).any(|it| it == words);
        (is_encoder && fits).then_some((Reverse(words.len()), !is_own_type, dtype.unwrap_or(0)))
    };
    let mut ranked = Vec::from_iter(names.filter_map(|name| Some((rank(&name)?, name))));
    ranked.sort();
    ranked.into_iter().map(|(_, name)| name).collect()
}

fn words(name: &str) -> Vec<String> {
    name.to_lowercase().split(['-', '.']).map(Into::into).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_encoder_is_the_one_that_names_the_model_or_names_none() {
        let names = [
            "mmproj-F32.gguf",
            "mmproj-model-f16.gguf",
            "mmproj-gemma-3-4b-it-Q8_0.gguf",
            "mmproj-gemma-3-4b-it-f16.gguf",
            "medgemma-4b-it.mmproj-f16.gguf",
            "._mmproj-F16.gguf",
            "mmproj-F16.gguf.part",
            "gemma-3-4b-it-Q4_0.gguf",
        ];
        for (model, order) in [
            ("gemma-3-4b-it-Q4_0.gguf", &[3, 2, 1, 0][..]),
            ("gemma-3-4b-it-Q8_0.gguf", &[2, 3, 1, 0]),
            ("medgemma-4b-it.Q4_K_M.gguf", &[4, 1, 0]),
            ("other-F32.gguf", &[0, 1]),
        ] {
            let expected = Vec::from_iter(order.iter().map(|&index| names[index]));
            assert_eq!(candidates(model, names.into_iter().map(Into::into)), expected, "{model}");
        }
    }
}
