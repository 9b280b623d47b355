//! A picture is encoded once, and its tokens are computed once.

use reprise::{EngineOptions, Request};
use tempfile::TempDir;

use super::*;

const LONG: &str = "Which colours are there, and where is each of them?";

/// Those that a text is known by, and one of each kind of state.
const KINDS: [&str; 4] = ["idefics3", "qwen3_5", "gemma3", "mistral3"];

#[test]
fn another_question_reuses_the_tokens_and_other_text_before_it_reuses_the_embeddings() {
    for name in KINDS {
        let model = seeing(name);
        let engine = engine(&model, pool(&model, 8192));
        let first = question("wide.png", "What is it?");
        assert_eq!(answer(&engine, &first).0, 0);
        let other = question("wide.png", LONG);
        let (reused, tokens) = answer(&engine, &other);
        let encoded = engine.stats().encoded_tokens;
        assert!(reused as u64 > encoded && tokens == alone(&model, &other), "{name}: {reused}");

        let moved = request([Message::system("Be brief."), first.messages[0].clone()]);
        let (reused, tokens) = answer(&engine, &moved);
        assert!(reused < 5 && tokens == alone(&model, &moved), "{name}");
        assert_eq!(engine.stats().encoded_tokens, encoded, "{name}");

        // Another scope learns nothing from its speed.
        assert_eq!(answer(&engine, &with(first, |it| it.scope = 1)).0, 0);
        assert_eq!(engine.stats().encoded_tokens, 2 * encoded, "{name}");
    }
}

#[test]
fn a_picture_is_known_by_its_pixels_and_not_by_its_placeholders() {
    let model = seeing("gemma3");
    let engine = engine(&model, pool(&model, 8192));
    let [wide, tall] = ["wide.png", "tall.png"].map(|name| question(name, LONG));
    let prompt = model.encode_chat(&wide).unwrap();
    assert_eq!(prompt, model.encode_chat(&tall).unwrap());
    let as_text = collect(engine.submit(Request::new(prompt, wide.options.clone())).unwrap());
    let [wide, tall] = [wide, tall].map(|request| {
        let (reused, tokens) = answer(&engine, &request);
        assert!(reused < 16 && tokens == alone(&model, &request));
        tokens
    });
    assert!(wide != tall && wide != as_text.choices[0]);
}

#[test]
fn requests_that_come_together_share_one_encoding() {
    let model = seeing("qwen3_vl");
    let engine = engine(&model, pool(&model, 8192));
    let asked =
        |text| request([Message::system(text), question("wide.png", LONG).messages[0].clone()]);
    let replies = ["a", "b", "c"].map(|text| engine.chat(&asked(text)).unwrap());
    replies.into_iter().flatten().for_each(|event| drop(event.unwrap()));
    assert_eq!(engine.stats().encoded_tokens, 152);
}

#[test]
fn the_disk_cache_serves_a_picture_after_a_restart_but_no_other_picture_or_encoder() {
    for name in KINDS {
        let folder = TempDir::new().unwrap();
        let ask = |model: &Model, request: &ChatRequest| {
            let mut options = EngineOptions::default();
            (options.context, options.disk_cache) =
                (pool(model, 4096), Some((folder.path().into(), 1 << 26)));
            let engine = Engine::new(model, &options).unwrap();
            let (reused, tokens) = answer(&engine, request);
            assert!(tokens == alone(model, request), "{name}");
            (reused, engine.stats().encoded_tokens)
        };
        let (_, encoded) = ask(&seeing(name), &question("wide.png", "What is it?"));
        let (reused, again) = ask(&seeing(name), &question("wide.png", LONG));
        assert!(reused as u64 > encoded && again == 0, "{name}: {reused}, {again}");
        assert!(ask(&seeing(name), &question("tall.png", LONG)).0 < 16, "{name}");

        let other = Folder::copy_of(&format!("vision/{name}"));
        other.set("preprocessor_config.json", json!({"image_mean": [0.4, 0.5, 0.5]}));
        assert!(ask(&other.load().unwrap(), &question("wide.png", LONG)).0 < 16, "{name}");
    }
}

#[test]
fn a_context_keeps_its_pictures_through_forks_rewinds_and_files() {
    for name in KINDS {
        let (model, folder) = (seeing(name), TempDir::new().unwrap());
        let mut context = holding(fresh(&model, &[]), &two_pictures());
        let (len, [lazy, whole]) =
            (context.usage().recorded, ["lazy", "whole"].map(|it| folder.path().join(it)));
        context.save(&lazy).unwrap();
        let expected = logits(&mut context);
        context.save_chat(&whole, &two_pictures().messages).unwrap();

        let mut fork = context.fork().unwrap();
        fork.feed(&[5, 6, 7]).unwrap();
        fork.rewind(len).unwrap();
        assert!(logits(&mut fork) == expected, "{name}");
        assert_refused(fork.rewind(len - 40), &["outside the picture from"]);

        for (path, computed) in [(&lazy, len), (&whole, 0)] {
            let mut loaded = fresh(&seeing(name), &[]);
            loaded.load(path).unwrap();
            assert!(logits(&mut loaded) == expected, "{name}");
            assert_eq!(loaded.usage().computed, computed as u64, "{name}");
        }

        // A model that cannot read the pictures gets the messages, and never the bare placeholders.
        let mut blind = fresh(&loader(name).no_mmproj().load().unwrap(), &[]);
        assert_refused(blind.load(&lazy), &["has pictures that this model cannot read"]);
        assert_eq!(blind.load(&whole).unwrap(), two_pictures().messages);
        assert!(blind.tokens().is_empty());
    }
}

/// `REPRISE_WRITE_FIXTURES` writes the file. Once it has been released, it must stay as it is.
#[test]
fn a_state_file_of_version_2_opens_with_its_picture() {
    let (model, path) =
        (loader("mistral3").image_tokens(12).load().unwrap(), fixture("version-2.state"));
    let request = question("wide.png", "Hm?");
    let mut context = holding(fresh(&model, &[]), &request);
    let expected = logits(&mut context);
    if !path.exists() && std::env::var_os("REPRISE_WRITE_FIXTURES").is_some() {
        context.save_chat(&path, &request.messages).unwrap();
    }
    let mut loaded = fresh(&model, &[]);
    assert_eq!(loaded.load(&path).unwrap(), request.messages);
    assert!(loaded.tokens() == context.tokens() && logits(&mut loaded) == expected);
}

#[test]
fn encoding_takes_many_short_steps_and_ends_when_the_answer_is_dropped() {
    let model = seeing("gemma4");
    let (mut context, request) = (fresh(&model, &[]), question("wide.png", LONG));
    let steps = |context: &mut Context, most| {
        let mut generation = context.chat(&request).unwrap();
        (0..most).take_while(|_| !generation.advance()).count()
    };
    assert_eq!(steps(&mut context, 3), 3);
    assert!(context.usage().processed < 16);
    // 2,340 patches make 9 pieces, for the embedder and for each of two layers. A step takes four, and nothing was kept.
    assert_eq!(steps(&mut context, 6), 6);
    assert!(context.usage().processed < 16);
    assert!(steps(&mut context, 100) < 10);
}

#[test]
fn saved_state_is_of_no_use_once_any_tensor_of_the_encoder_differs() {
    for name in ["qwen3_vl", "gemma4", "gemma4_both_ways"] {
        let (folder, request) =
            (Folder::copy_of(&format!("vision/{name}")), question("tall.png", "Hm?"));
        let load = || {
            fresh(&Model::loader(folder.path("")).threads(1).image_tokens(4).load().unwrap(), &[])
        };
        let mut context = holding(load(), &request);
        context.process().unwrap();
        context.save(folder.path("state")).unwrap();
        let is_reused = || {
            with(load(), |it| drop(it.load(folder.path("state")).unwrap())).usage().processed > 0
        };
        assert!(is_reused());

        let weights = fs::read(folder.path("model.safetensors")).unwrap();
        let (header, metadata) = safetensors::SafeTensors::read_metadata(&weights).unwrap();
        let is_judged =
            |name: &str| name.contains("vis") && !name.contains(".1.") && !name.contains(".2.");
        for (tensor, info) in metadata.tensors().into_iter().filter(|(name, _)| is_judged(name)) {
            let changed = with(weights.clone(), |it| it[8 + header + info.data_offsets.0] ^= 1);
            fs::write(folder.path("model.safetensors"), changed).unwrap();
            assert!(!is_reused(), "{name}: {tensor}");
        }
    }
}
