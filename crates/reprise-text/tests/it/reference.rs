//! Checks against published vocabularies and templates, which are not ours to distribute.
//!
//!     REPRISE_VOCABULARIES=DIR REPRISE_TEMPLATES=DIR cargo test -p reprise-text -- --ignored

use std::fs::read_to_string;

use reprise_text::Error;
use tokenizers::NormalizedString;

use super::*;

fn folder(variable: &str) -> PathBuf {
    std::env::var_os(variable).unwrap_or_else(|| panic!("set {variable} to a folder")).into()
}

#[test]
#[ignore = "needs a folder of llama.cpp's vocabulary tests: NAME.gguf, NAME.gguf.inp, NAME.gguf.out"]
fn vocabularies_equal_llama_cpp() {
    let mut checked = 0;
    for entry in folder("REPRISE_VOCABULARIES").read_dir().unwrap() {
        let inputs = entry.unwrap().path();
        if inputs.extension().is_none_or(|extension| extension != "inp") {
            continue;
        }
        let mut assets = TextAssets::open(&inputs.with_extension("")).unwrap();
        let Vocabulary::Gguf(vocabulary) = &mut assets.vocabulary else { panic!("not GGUF") };
        vocabulary.add_bos = Some(false);
        let is_qwen = vocabulary.pre.as_ref().is_some_and(|name| name.starts_with("qwen"));
        let tokenizer = Tokenizer::new(assets, None).unwrap();
        let texts = read_to_string(&inputs).unwrap();
        let texts: Vec<_> = texts.split_terminator("\n__ggml_vocab_test__\n").collect();
        let outputs = read_to_string(inputs.with_extension("out")).unwrap();
        assert_eq!(texts.len(), outputs.lines().count());
        for (text, line) in texts.iter().zip(outputs.lines()) {
            if is_qwen && NormalizedString::from(*text).nfc().get() != *text {
                continue; // llama.cpp leaves out Qwen's normalisation.
            }
            let ids: Vec<u32> = line.split_whitespace().map(|id| id.parse().unwrap()).collect();
            assert_eq!(tokenizer.encode(text).unwrap(), ids, "{inputs:?}: {text:?}");
            assert_eq!(&tokenizer.decode(&ids), text, "{inputs:?}");
        }
        println!("{}: {} texts", inputs.display(), texts.len());
        checked += texts.len();
    }
    assert!(checked > 0);
}

#[test]
#[ignore = "needs a folder of chat templates, with what transformers renders in expected.json"]
fn templates_equal_transformers() {
    let folder = folder("REPRISE_TEMPLATES");
    let expected = read_json(&folder.join("expected.json"));
    let now = expected["now"].as_str().unwrap().parse().unwrap();
    let mut checked = 0;
    for (file, cases) in expected["rendered"].as_object().unwrap() {
        let tokenizer = with_template("digits", &read_to_string(folder.join(file)).unwrap());
        for (name, case) in cases.as_object().unwrap() {
            let settings = [&expected["variables"], &expected["conversations"][name]];
            let mut chat = chat(&settings[1]["messages"]).at(now);
            for (key, value) in settings.iter().flat_map(|map| map.as_object().unwrap()) {
                chat = match key.as_str() {
                    "messages" => chat,
                    "tools" => chat.tools(value.as_array().cloned().unwrap_or_default()),
                    "add_generation_prompt" => chat.add_generation_prompt(typed(value)),
                    _ => chat.variable(key, value.clone()),
                };
            }
            let wanted = match case["error"].as_str() {
                Some(message) => Err(Error::ChatRefused(message.into())),
                None => Ok(typed(&case["text"])),
            };
            assert_eq!(tokenizer.render_chat(&chat), wanted, "{file}: {name}");
            checked += 1;
        }
    }
    println!("{checked} renderings");
    assert!(checked > 0);
}
