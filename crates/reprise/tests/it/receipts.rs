//! Receipts are verified, and any change that matters is caught. The oracle for a changed setting is to generate with it.

use std::fs;

use reprise::{
    BuiltInStage, ChatEvent, ChatRequest, ContextOptions, Dry, Engine, GenerateOptions, Grammar,
    Guidance, KvType, Message, Mirostat, Model, Receipt, Request, Result, Sampling, Tool,
    ToolChoice, Verdict, Xtc,
};
use serde_json::{Value, json};

use crate::support::*;

const LEN: usize = 90;

fn options(change: impl FnOnce(&mut Sampling)) -> GenerateOptions {
    with(GenerateOptions::new(with(seeded(7), change)).max_tokens(LEN), |options| {
        (options.ignore_eos, options.return_receipt) = (true, true);
    })
}

fn usual(model: &Model) -> Engine {
    engine(model, ContextOptions::default())
}

/// An engine that cuts its work in other places than the usual one, and has little room.
fn cramped(model: &Model) -> Engine {
    engine(
        model,
        with(ContextOptions::default(), |it| (it.batch_size, it.context) = (Some(23), Some(1500))),
    )
}

fn receipt(model: &Model, options: &GenerateOptions) -> Value {
    json!(ask(&usual(model), &tokens(0, 40), options).receipts[0])
}

fn chat_receipt(model: &Model, request: &ChatRequest) -> Value {
    let request = with(request.clone(), |it| it.options.return_receipt = true);
    let last = |event: Option<Result<ChatEvent>>| match event {
        Some(Ok(ChatEvent::Finished { receipt: Some(receipt), .. })) => json!(receipt),
        other => panic!("{other:?}"),
    };
    let receipt = last(usual(model).chat(&request).unwrap().last());
    assert_eq!(receipt, last(model.context().unwrap().chat(&request).unwrap().last()));
    receipt
}

fn try_verify(engine: &Engine, receipt: &Value) -> Result<Verdict> {
    engine.verify(&Receipt::from_json(&receipt.to_string())?)?.wait()
}

fn verify(engine: &Engine, receipt: &Value) -> Verdict {
    try_verify(engine, receipt).unwrap()
}

fn answer(receipt: &Value) -> Vec<u32> {
    serde_json::from_value(receipt["tokens"].clone()).unwrap()
}

/// The index, the receipt's token and the model's.
#[track_caller]
fn difference(engine: &Engine, receipt: &Value) -> (usize, Option<u32>, Option<u32>) {
    match verify(engine, receipt) {
        Verdict::OtherToken { index, found, expected, .. } => (index, found, expected),
        other => panic!("{other}"),
    }
}

#[track_caller]
fn differing_part(engine: &Engine, receipt: &Value) -> &'static str {
    match verify(engine, receipt) {
        Verdict::OtherFingerprint { part, .. } => part,
        other => panic!("{other}"),
    }
}

/// It is verified, and a change to its first, middle or last token is found there.
#[track_caller]
fn check(engine: &Engine, receipt: &Value) {
    let (own, verdict) = (answer(receipt), verify(engine, receipt));
    assert!(
        matches!(verdict, Verdict::Verified { tokens, is_complete: true, .. } if tokens == own.len()),
        "{verdict}"
    );
    for index in [0, own.len() / 2, own.len() - 1] {
        let other = (own[index] + 1) % 300;
        let changed = with(receipt.clone(), |it| it["tokens"][index] = other.into());
        assert_eq!(difference(engine, &changed), (index, Some(other), Some(own[index])));
    }
}

/// Under the `other` receipt's settings, the first's tokens are caught exactly where the two answers part.
#[track_caller]
fn check_swapped(engine: &Engine, receipt: &Value, other: &Value) {
    let (own, others) = (answer(receipt), answer(other));
    let index =
        own.iter().zip(&others).position(|(a, b)| a != b).expect("the setting changes a token");
    let swapped = with(other.clone(), |it| it["tokens"] = receipt["tokens"].clone());
    assert_eq!(difference(engine, &swapped), (index, Some(own[index]), Some(others[index])));
}

#[test]
fn every_stage_of_sampling_is_verified_and_a_change_to_it_is_caught() {
    let model = load("llama");
    let engine = cramped(&model);
    let infill =
        |top_k| BuiltInStage::Infill { ends: vec![9], top_k, top_p: 1.0 }.build(&model, 0).unwrap();
    let repeating = |it: &mut Sampling| {
        (it.temperature, it.logit_bias) = (0.5, vec![(40, 9.0), (41, 9.0), (42, 9.0)])
    };
    type Change<'a> = &'a dyn Fn(&mut Sampling, bool);
    let changes: [Change<'_>; 17] = [
        &|it, other| it.seed = Some(u64::MAX - u64::from(other)),
        &|it, other| it.temperature = if other { 0.0 } else { 0.7 },
        &|it, other| {
            it.logit_bias = vec![(40, 5.0), (41, if other { 5.0 } else { f32::NEG_INFINITY })]
        },
        &|it, other| it.repetition_penalty = if other { 9.0 } else { 1.1 },
        &|it, other| it.frequency_penalty = if other { 2.0 } else { -0.5 },
        &|it, other| it.presence_penalty = if other { 2.0 } else { -0.5 },
        &|it, other| (it.presence_penalty, it.penalty_window) = (9.0, other.then_some(1)),
        &|it, other| {
            repeating(it);
            it.dry =
                Some(with(Dry::default(), |dry| dry.allowed_length = if other { 5 } else { 1 }));
        },
        &|it, other| it.top_n_sigma = if other { 0.2 } else { 2.0 },
        &|it, other| it.top_k = if other { 2 } else { 40 },
        &|it, other| it.typical_p = if other { 0.2 } else { 0.9 },
        &|it, other| it.top_p = if other { 0.2 } else { 0.9 },
        &|it, other| it.min_p = if other { 0.7 } else { 0.05 },
        &|it, other| {
            it.xtc =
                Some(with(Xtc::default(), |xtc| xtc.threshold = if other { 0.01 } else { 0.1 }))
        },
        &|it, other| {
            it.mirostat =
                Some(with(Mirostat::default(), |it| it.tau = if other { 2.0 } else { 5.0 }))
        },
        &|it, other| {
            it.mirostat =
                Some(with(Mirostat::default(), |it| it.eta = if other { 2.0 } else { 0.1 }))
        },
        &|it, other| it.stages.push(infill(if other { 1 } else { 4 })),
    ];
    for change in changes {
        let [own, other] =
            [false, true].map(|other| receipt(&model, &options(|it| change(it, other))));
        check(&engine, &own);
        check_swapped(&engine, &own, &other);
    }
}

#[test]
fn it_takes_one_pass_with_every_kind_of_layer_and_with_guidance() {
    let models =
        ["llama", "gemma3", "qwen3_5", "granite_hybrid", "heads/qwen3_5", "heads/gemma4"].map(load);
    for model in models.into_iter().chain([on_gpu("llama")]) {
        let guided = |scale| {
            with(options(|_| {}), |it| it.guidance = Some(Guidance::new(tokens(1, 70), scale)))
        };
        for (options, rows) in
            [(options(|_| {}), 40 + LEN - 1), (guided(2.5), 40 + 70 + 2 * (LEN - 1))]
        {
            let (receipt, engine) = (receipt(&model, &options), cramped(&model));
            assert!(verify(&engine, &receipt).is_verified());
            while engine.stats().running > 0 || engine.stats().computed_tokens == 0 {
                std::thread::yield_now();
            }
            assert_eq!(
                (engine.stats().computed_tokens, engine.stats().generated_tokens),
                (rows as u64, 0)
            );
            check(&engine, &receipt);
        }
        check_swapped(
            &cramped(&model),
            &receipt(&model, &guided(2.5)),
            &receipt(&model, &guided(6.0)),
        );
    }
}

#[test]
fn checks_that_are_preempted_beside_streams_give_the_same_verdicts() {
    let model = load("llama");
    let (engine, options) = (
        engine(&model, pool(&model, 256)),
        with(options(|_| {}), |it| it.guidance = Some(Guidance::new(tokens(9, 9), 2.0))),
    );
    let receipts =
        (0..4).map(|seed| ask(&usual(&model), &tokens(seed, 60), &options).receipts.remove(0));
    let receipts = Vec::from_iter(receipts);
    let stream = engine.submit(Request::new(tokens(5, 100), exactly(100, seeded(1)))).unwrap();
    let pending = Vec::from_iter(receipts.iter().map(|receipt| engine.verify(receipt).unwrap()));
    assert!(pending.into_iter().all(|pending| pending.wait().unwrap().is_verified()));
    assert_eq!(
        collect(stream).choices,
        [generate(&mut fresh(&model, &tokens(5, 100)), &exactly(100, seeded(1)))]
    );
}

#[test]
fn each_choice_has_its_own_and_the_defaults_in_effect_are_recorded() {
    let model = load("llama");
    let options = with(GenerateOptions::default().max_tokens(20), |it| it.return_receipt = true);
    let request = with(Request::new(tokens(0, 40), options), |it| it.choices = 3);
    let mut answer = collect(usual(&model).submit(request).unwrap());
    answer.receipts.sort_by_key(|receipt| json!(receipt)["choice"].as_u64());
    for (receipt, tokens) in answer.receipts.iter().zip(&answer.choices) {
        assert_eq!(receipt.tokens(), ids(tokens));
        assert_eq!(json!(receipt)["settings"]["temperature"], json!(model.sampling().temperature));
        let verdict = verify(&usual(&model), &json!(receipt));
        let Verdict::Verified { text: found, .. } = verdict else { panic!("{verdict}") };
        // The seed is drawn, so the answer may hold special tokens, which only the verdict shows.
        assert_eq!(found.replace("<|im_start|>", "").replace("<|im_end|>", ""), text(tokens));
    }
}

#[test]
fn an_answer_must_end_as_the_model_ends_it() {
    let model = load("llama");
    let (engine, whole) = (usual(&model), receipt(&model, &options(|_| {})));
    let own = answer(&whole);
    let cut = with(whole.clone(), |it| it["tokens"] = json!(own[..50]));
    assert_eq!(difference(&engine, &cut), (50, None, None));
    let mut context = fresh(&model, &tokens(0, 40));
    let mut generation = context.generate(&options(|_| {})).unwrap();
    generation.by_ref().take(50).for_each(drop);
    let verdict = verify(&engine, &json!(generation.receipt()));
    assert!(matches!(verdict, Verdict::Verified { tokens: 50, is_complete: false, .. }));

    let capped = with(whole.clone(), |it| it["settings"]["max_tokens"] = 50.into());
    assert_eq!(difference(&engine, &capped), (50, Some(own[50]), None));
    let first = own.iter().position(|&token| token == own[30]).unwrap();
    let stopped = with(whole.clone(), |it| it["settings"]["stop_tokens"] = json!([own[30]]));
    assert_eq!(difference(&engine, &stopped), (first + 1, Some(own[first + 1]), None));
    let by_string = receipt(&model, &with(options(|_| {}), |it| it.stop = vec!["e".into()]));
    assert_eq!(by_string["finish"], "stop_string");
    check(&engine, &by_string);
    assert!(verify(&engine, &receipt(&model, &options(|_| {}).max_tokens(0))).is_verified());
}

#[test]
fn grammars_tools_and_a_budget_for_reasoning_are_verified() {
    let model = load("llama");
    let engine = cramped(&model);
    let under = |grammar| receipt(&model, &with(options(|_| {}), |it| it.grammar = Some(grammar)));
    let schema = json!({ "properties": { "z": { "enum": [1, 2] }, "a": { "type": "boolean" } }, "required": ["z", "a"], "type": "object", "additionalProperties": false });
    let grammars = [
        Grammar::regex("[a-f]{9} is forced, and [0-9]{9}"),
        Grammar::json_schema(schema.clone()),
        Grammar::gbnf("root ::= [x-z]{20}"),
        Grammar::lark("start: /[k-p]{20}/"),
    ];
    let receipts = grammars.map(under);
    for (index, receipt) in receipts.iter().enumerate() {
        check(&engine, receipt);
        check_swapped(&engine, receipt, &receipts[(index + 1) % 4]);
    }

    let chat = with(ChatRequest::new([Message::user("Hello")]), |it| it.options = options(|_| {}));
    let calling = |name: &str| {
        with(chat.clone(), |it| {
            it.tools = ["first", "second"]
                .map(|name| with(Tool::new(name, schema.clone()), |it| it.strict = true))
                .into();
            it.tool_choice = ToolChoice::Named(name.into());
        })
    };
    let [first, second] = ["first", "second"].map(|name| chat_receipt(&model, &calling(name)));
    check(&engine, &first);
    check_swapped(&engine, &first, &second);

    let template = "{% for m in messages %}{{ m.content }}{% endfor %}<think>";
    let model = Model::loader(fixture("llama")).threads(1).chat_template(template).load().unwrap();
    let [short, long] = [5, 20].map(|budget| {
        chat_receipt(&model, &with(chat.clone(), |it| it.thinking.budget = Some(budget)))
    });
    check(&usual(&model), &short);
    check_swapped(&usual(&model), &short, &long);
    let forged =
        with(short, |it| it["settings"]["stages"][0]["reasoning_budget"]["forced"] = json!([5, 6]));
    assert_refused(try_verify(&usual(&model), &forged), &["closes reasoning in another way"]);
}

#[test]
fn pictures_are_verified_from_their_files() {
    for name in ["idefics3", "qwen3_vl", "gemma3", "mistral3"] {
        let model = load(&format!("vision/{name}"));
        let file = |name: &str| fs::read(fixture("vision").join(name)).unwrap();
        let question =
            Message::user("What?").with_picture(file("wide.png")).with_picture(file("tall.png"));
        let receipt = chat_receipt(
            &model,
            &with(ChatRequest::new([question]), |it| it.options = options(|_| {})),
        );
        let engine = usual(&load(&format!("vision/{name}")));
        check(&engine, &receipt);
        let swapped = with(receipt.clone(), |it| {
            it["pictures"][0]["data"] = receipt["pictures"][1]["data"].clone()
        });
        assert!(
            !try_verify(&engine, &swapped).is_ok_and(|verdict| verdict.is_verified()),
            "{name}"
        );
        let blind =
            Model::loader(fixture("vision").join(name)).threads(1).no_mmproj().load().unwrap();
        assert_eq!(differing_part(&usual(&blind), &receipt), "vision");
    }
}

#[test]
fn the_part_of_the_fingerprint_that_differs_is_named() {
    let own = receipt(&load("llama"), &options(|_| {}));
    let (weights, settings) = (Folder::copy_of("llama"), Folder::copy_of("llama"));
    replace_weights(&weights);
    settings.set("config.json", json!({ "rms_norm_eps": 0.01 }));
    for (model, part) in [
        (weights.load().unwrap(), "weights"),
        (settings.load().unwrap(), "architecture"),
        (other_vocabulary(), "vocabulary"),
        (Model::loader(fixture("llama")).kv(KvType::Q8_0).load().unwrap(), "kv"),
        (on_gpu("llama"), "arithmetic"),
    ] {
        assert_eq!(differing_part(&usual(&model), &own), part);
    }
    let phi = load("phi3");
    let short = engine(&phi, with(ContextOptions::default(), |it| it.context = Some(128)));
    assert_eq!(differing_part(&short, &receipt(&phi, &options(|_| {}))), "rope");

    let model = adapted("llama", 2);
    let request =
        with(Request::new(tokens(0, 40), options(|_| {})), |it| it.adapter = Some("other".into()));
    let with_adapter = json!(collect(usual(&model).submit(request).unwrap()).receipts[0]);
    [&own, &with_adapter].into_iter().for_each(|receipt| check(&usual(&model), receipt));
    let only_one =
        Model::loader(fixture("llama")).adapter("other", fixture("adapters/llama")).load().unwrap();
    for model in [load("llama"), only_one] {
        assert_eq!(differing_part(&usual(&model), &with_adapter), "adapter");
    }
    // A receipt that lies about its fingerprint is caught by its tokens.
    let forged = with(with_adapter, |it| it["fingerprint"] = own["fingerprint"].clone());
    difference(&usual(&model), &forged);
}

#[test]
fn a_verdict_shows_special_tokens_and_a_picture_keeps_to_the_models_cap() {
    let model = load("llama");
    let special = receipt(&model, &options(|it| it.logit_bias = vec![(1, 99.0)]).max_tokens(2));
    let verdict = verify(&usual(&model), &special);
    assert!(
        matches!(verdict, Verdict::Verified { text, .. } if text == "<|im_start|><|im_start|>")
    );

    let question =
        Message::user("What?").with_picture(fs::read(fixture("vision/wide.png")).unwrap());
    let large = chat_receipt(
        &load("vision/qwen3_vl"),
        &with(ChatRequest::new([question]), |it| it.options = options(|_| {})),
    );
    let capped = Model::loader(fixture("vision/qwen3_vl")).image_tokens(8).load().unwrap();
    assert_refused(
        try_verify(&usual(&capped), &large),
        &["picture 1 of the receipt", "--image-tokens"],
    );
}

#[test]
fn a_stage_of_the_callers_own_cannot_be_recorded() {
    let options = with(GenerateOptions::new(scripted(1, &[5])), |it| it.return_receipt = true);
    assert_refused(
        fresh(&load("llama"), &[5]).generate(&options).map(drop),
        &["return_receipt", "stage of your own"],
    );
}

/// One with every field in use.
fn full_receipt(model: &Model) -> Value {
    let question =
        Message::user("What?").with_picture(fs::read(fixture("vision/tall.png")).unwrap());
    let chat = with(ChatRequest::new([question]), |chat| {
        chat.options = options(|it| {
            (it.dry, it.xtc, it.mirostat) =
                (Some(Dry::default()), Some(Xtc::default()), Some(Mirostat::default()));
            (it.logit_bias, it.penalty_window) =
                (vec![(40, 1.5), (41, f32::NEG_INFINITY)], Some(32));
        })
        .max_tokens(12);
        (chat.options.stop, chat.options.stop_tokens) = (vec!["never".into()], vec![299]);
        chat.options.guidance = Some(Guidance::new(tokens(1, 4), 1.5));
        (chat.format, chat.thinking.budget) = (Some(Grammar::regex("[a-z ]*")), Some(2));
    });
    chat_receipt(model, &chat)
}

fn thinking_seer() -> Model {
    let template = "{% for m in messages %}{{ m.content }}{% endfor %}<think>";
    Model::loader(fixture("vision/qwen3_vl")).threads(1).chat_template(template).load().unwrap()
}

#[test]
fn a_receipt_of_version_1_is_read_whole_and_verified() {
    let (model, path) = (thinking_seer(), fixture("version-1.receipt.json"));
    if !path.exists() {
        fs::write(
            &path,
            Receipt::from_json(&full_receipt(&model).to_string()).unwrap().to_json() + "\n",
        )
        .unwrap();
    }
    let json = fs::read_to_string(path).unwrap();
    assert_eq!(Receipt::from_json(&json).unwrap().to_json(), json.trim_end());
    check(&usual(&model), &json.parse().unwrap());
}

#[test]
fn what_is_no_receipt_is_refused_in_words() {
    let own = receipt(&load("llama"), &options(|_| {}));
    let edit = |pointer: &str, value: Value| {
        with(own.clone(), |it| *it.pointer_mut(pointer).unwrap() = value).to_string()
    };
    let unknown = with(own.clone(), |it| it["settings"]["top_a"] = 1.into()).to_string();
    let engine = usual(&load("llama"));
    for (json, words) in [
        (own.to_string()[..200].into(), "is not JSON"),
        ("[1]".into(), "has no version"),
        (
            edit("/reprise_receipt", 2.into()),
            "version 2, and this reprise reads version 1; upgrade",
        ),
        (unknown, "unknown field `top_a`"),
        (edit("/settings/top_p", 7.into()), "top_p is 7"),
        (edit("/tokens/3", 9999.into()), "token 9999 is not in the vocabulary"),
        (edit("/tokens", json!([])), "has no tokens to check"),
        (edit("/prompt", json!([])), "the prompt is empty"),
        (edit("/tokens", json!(vec![5; 5000])), "do not fit the context"),
    ] {
        assert_refused(Receipt::from_json(&json).and_then(|it| engine.verify(&it)), &[words]);
    }
}

#[test]
fn no_value_in_any_place_stops_the_engine() {
    fn pointers(value: &Value, pointer: String, all: &mut Vec<String>) {
        let fields =
            value.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), value));
        let items = value
            .as_array()
            .into_iter()
            .flatten()
            .take(2)
            .enumerate()
            .map(|(at, value)| (at.to_string(), value));
        fields
            .chain(items)
            .for_each(|(key, value)| pointers(value, format!("{pointer}/{key}"), all));
        all.push(pointer);
    }
    let model = thinking_seer();
    let (own, engine, mut all) = (full_receipt(&model), usual(&model), Vec::new());
    pointers(&own, String::new(), &mut all);
    assert!(all.iter().any(|pointer| pointer.ends_with("reasoning_budget/forced/0")));
    let values = json!([
        null,
        0,
        1,
        -1,
        319,
        u32::MAX,
        u64::MAX,
        3e38,
        1e-40,
        1e300,
        "",
        "AAAA",
        [],
        {},
        true
    ]);
    for (pointer, value) in all
        .iter()
        .flat_map(|pointer| values.as_array().unwrap().iter().map(move |it| (pointer, it)))
    {
        let changed = with(own.clone(), |it| *it.pointer_mut(pointer).unwrap() = value.clone());
        let result = try_verify(&engine, &changed);
        let has_broken =
            matches!(result, Err(reprise::Error::Stopped | reprise::Error::StagePanicked));
        assert!(!has_broken && engine.is_running(), "{pointer} = {value}");
    }
    assert!(verify(&engine, &own).is_verified());
}
