//! Which encoder a model gets, and when it is read.

use super::faithful::error;
use super::*;

#[test]
fn a_named_encoder_serves_either_format_and_must_be_the_models_own() {
    let folder = Folder::copy_of("vision/qwen3_vl");
    let eyes = folder.path("eyes.gguf");
    fs::rename(folder.path("mmproj-model.gguf"), &eyes).unwrap();
    assert_eq!(try_load(folder.path("model.gguf")).unwrap().info().vision_encoder, None);
    for file in ["model.gguf", ""] {
        let model = Model::loader(folder.path(file)).mmproj(&eyes).load().unwrap();
        assert_eq!(model.info().vision_encoder.as_ref(), Some(&eyes));
        assert!(error(&model, "qwen3_vl") < 0.02);
    }
    for (file, words) in [
        ("vision/gemma3/mmproj-model.gguf", "another model's vision encoder"),
        ("vision/qwen3_vl/model.gguf", "not a vision encoder"),
        ("vision/absent.gguf", "absent.gguf"),
    ] {
        assert_refused(loader("qwen3_vl").mmproj(fixture(file)).load(), &[words]);
    }
}

#[test]
fn an_encoder_that_cannot_be_used_costs_only_the_pictures() {
    type Spoil = fn(&Folder);
    let cases: [(&str, Spoil, &str); 4] = [
        (
            "model.gguf",
            |it| _ = it.edit_bytes("mmproj-model.gguf", |it| it.truncate(9000)),
            "download it again",
        ),
        (
            "",
            |it| fs::remove_file(it.path("preprocessor_config.json")).unwrap(),
            "preprocessor_config.json is missing",
        ),
        (
            "",
            |it| _ = it.set("preprocessor_config.json", json!({"do_pan_and_scan": true})),
            "do_pan_and_scan",
        ),
        (
            "",
            |it| {
                _ = it
                    .edit("config.json", |it| it["vision_config"]["intermediate_size"] = 16.into())
            },
            "[16, 32]",
        ),
    ];
    for (file, spoil, words) in cases {
        let folder = Folder::copy_of("vision/gemma3");
        spoil(&folder);
        let mut context = fresh(&try_load(folder.path(file)).unwrap(), &[]);
        assert_refused(context.chat(&question("wide.png", "Hm?")).map(drop), &[words]);
        assert!(context.chat(&request([Message::user("Hm?")])).unwrap().all(|event| event.is_ok()));
    }
}

#[test]
fn no_number_in_an_encoders_settings_makes_it_panic() {
    for name in ["idefics3", "qwen3_vl", "gemma3", "gemma4_unified", "mistral3"] {
        let folder = Folder::copy_of(&format!("vision/{name}"));
        let config: Value = serde_json::from_slice(&file(&format!("{name}/config.json"))).unwrap();
        let inner = config["vision_config"].as_object().unwrap().iter();
        let inner =
            inner.filter(|(_, it)| it.is_u64()).map(|(key, _)| format!("/vision_config/{key}"));
        let outer =
            ["/scale_factor", "/mm_tokens_per_image", "/spatial_merge_size"].map(String::from);
        for pointer in inner.chain(outer).filter(|it| config.pointer(it).is_some()) {
            for number in [0, 1, 5, 1_u64 << 62] {
                folder.edit("config.json", |json| {
                    *json = with(config.clone(), |it| {
                        *it.pointer_mut(&pointer).unwrap() = number.into()
                    });
                });
                let (model, mut picture) = (folder.load().unwrap(), part(file("tall.png")));
                picture["image_url"]["detail"] = "low".into();
                // Text goes on working, whether or not the picture does.
                let mut context = fresh(&model, &[3]);
                if let Ok(answer) = context.chat(&request([user(json!([picture]))])) {
                    answer.for_each(drop);
                }
                assert!(context.logits().is_ok(), "{name}: {pointer} = {number}");
            }
        }
    }
}

#[test]
fn an_encoder_that_was_written_over_is_refused_and_one_that_was_removed_still_runs() {
    let folder = Folder::copy_of("vision/gemma3");
    let [first, second] = [(); 2].map(|()| try_load(folder.path("model.gguf")).unwrap());
    let file = fs::File::options().write(true).open(folder.path("mmproj-model.gguf")).unwrap();
    fs::remove_file(folder.path("mmproj-model.gguf")).unwrap();
    assert!(error(&first, "gemma3") < 0.02);
    file.set_modified(std::time::SystemTime::UNIX_EPOCH).unwrap();
    assert_refused(
        fresh(&second, &[]).chat(&two_pictures()).map(drop),
        &["has changed", "load the model again"],
    );
    assert!(error(&first, "gemma3") < 0.02);
}
