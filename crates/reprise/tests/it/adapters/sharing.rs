//! Adapters share a batch, and nothing that was computed.

use reprise::{
    ChatEvent, ChatRequest, Device, Engine, EngineOptions, Guidance, Message, Model, Reply,
    Request, Speculation,
};
use tempfile::TempDir;

use super::{fresh_with, load_with};
use crate::support::*;

fn submit(engine: &Engine, adapter: Option<&str>, prompt: &[u32]) -> Reply {
    let request = Request::new(prompt.to_vec(), exactly(12, seeded(1)));
    engine.submit(with(request, |it| it.adapter = adapter.map(String::from))).unwrap()
}

/// Checks the answer, and returns the tokens that were cached.
#[track_caller]
fn check(model: &Model, adapter: Option<&str>, prompt: &[u32], reply: Reply) -> usize {
    let (answer, alone) = (collect(reply), &mut fresh_with(model, adapter, prompt));
    assert!(answer.choices == [generate(alone, &exactly(12, seeded(1)))], "{adapter:?} differs");
    answer.cached
}

#[test]
fn the_base_model_keeps_its_numbers_and_its_fingerprint() {
    let [plain, with_adapters] = [load("llama"), adapted("llama", 1)].map(|model| {
        (
            logits(&mut fresh(&model, &tokens(0, 40))),
            engine(&model, Default::default()).fingerprint(),
        )
    });
    assert!(plain == with_adapters);
}

#[test]
fn a_batch_gives_each_request_what_it_gets_alone() {
    let on_cpu = ["llama", "gemma4", "qwen3_5_moe/model.gguf"].map(|name| adapted(name, 3));
    for model in on_cpu.into_iter().chain([adapted_on(Device::Gpu(0), "llama", 1)]) {
        let engine = engine(&model, speculating(Speculation::Draft(load("llama"))));
        let prompt = |index: usize| tokens(index as u64 / 3, 5 + 40 * (index / 3));
        let replies: Vec<_> =
            (0..9).map(|index| submit(&engine, VARIANTS[index % 3], &prompt(index))).collect();
        for (index, reply) in replies.into_iter().enumerate() {
            assert_eq!(check(&model, VARIANTS[index % 3], &prompt(index), reply), 0);
        }
    }
}

#[test]
fn a_negative_prompt_runs_with_its_streams_adapter() {
    let (model, prompt, negative) = (adapted("llama", 1), tokens(0, 9), tokens(1, 7));
    let [own, other] = [&prompt, &negative]
        .map(|it| log_softmax(&logits(&mut fresh_with(&model, Some("one"), it))));
    let guided = |token: &usize| other[*token] + 30.0 * (own[*token] - other[*token]);
    let best = (0..own.len()).max_by(|a, b| guided(a).total_cmp(&guided(b))).unwrap();
    let options = with(exactly(1, reprise::Sampling::greedy()), |it| {
        it.guidance = Some(Guidance::new(negative, 30.0))
    });
    assert_eq!(
        ids(&generate(&mut fresh_with(&model, Some("one"), &prompt), &options)),
        [best as u32]
    );
}

#[test]
fn cached_work_serves_only_the_same_contents_under_any_name() {
    let (own, prompt) = (fixture("adapters/phi3"), tokens(0, 50));
    let loader = Model::loader(fixture("phi3")).threads(1).adapter("one", &own);
    let model = loader.adapter("converted", own.join("adapter.gguf")).load().unwrap();
    assert_eq!(model.info().adapters, ["one", "converted"]);
    assert_eq!(model.info().adapter_bytes, load_with("phi3", own).unwrap().info().adapter_bytes);
    let engine = engine(&model, Default::default());
    let order = [None, Some("one"), Some("converted"), None];
    assert_eq!(
        order.map(|it| check(&model, it, &prompt, submit(&engine, it, &prompt))),
        [0, 0, 50, 50]
    );
    let [one, converted] = ["one", "converted"].map(|name| engine.fingerprint_with(name).unwrap());
    assert!(one == converted && one != engine.fingerprint());
}

#[test]
fn the_disk_cache_knows_an_adapter_by_its_contents() {
    let (folder, prompt) = (TempDir::new().unwrap(), tokens(0, 50));
    let visit = |model: &Model, adapter| {
        let options = with(EngineOptions::default(), |it| {
            it.disk_cache = Some((folder.path().into(), 1 << 24))
        });
        let engine = Engine::new(model, &options).unwrap();
        check(model, adapter, &prompt, submit(&engine, adapter, &prompt))
    };
    let model = adapted("llama", 1);
    assert_eq!(VARIANTS.map(|it| visit(&model, it)), [0; 3]);
    assert_eq!(VARIANTS.map(|it| visit(&model, it)), [50; 3]);
    assert_eq!(visit(&load("llama"), None), 50);

    let changed = Folder::copy_of("adapters/llama");
    assert_eq!(visit(&load_with("llama", changed.path("adapter.gguf")).unwrap(), Some("one")), 50);
    changed.edit_bytes("adapter_model.safetensors", |bytes| *bytes.last_mut().unwrap() ^= 0x80);
    assert_eq!(visit(&load_with("llama", changed.path("")).unwrap(), Some("one")), 0);
}

#[test]
fn a_state_file_is_reused_only_with_its_own_adapter() {
    let (model, folder, prompt) = (adapted("qwen3_5", 1), TempDir::new().unwrap(), tokens(0, 40));
    let path = folder.path().join("state");
    for saved in VARIANTS {
        with(fresh_with(&model, saved, &prompt), |it| _ = logits(it)).save(&path).unwrap();
        for loaded in VARIANTS {
            let mut context = fresh_with(&model, loaded, &[]);
            context.load(&path).unwrap();
            assert!(logits(&mut context) == logits(&mut fresh_with(&model, loaded, &prompt)));
            assert_eq!(context.usage().computed, if loaded == saved { 0 } else { 40 });
        }
    }
}

#[test]
fn a_context_changes_its_adapter_and_keeps_its_tokens() {
    let (model, prompt) = (adapted("llama", 1), tokens(0, 40));
    let mut context = fresh(&model, &prompt);
    for adapter in VARIANTS.into_iter().chain(VARIANTS) {
        context.set_adapter(adapter).unwrap();
        let alone = logits(&mut fresh_with(&model, adapter, &prompt));
        assert!(logits(&mut context) == alone && logits(&mut context.fork().unwrap()) == alone);
    }
    assert_eq!(context.usage().computed, 3 * 40);
}

#[test]
fn a_chat_takes_its_requests_adapter_or_else_its_contexts() {
    let model = adapted("llama", 1);
    let request = |adapter: Option<&str>| {
        with(ChatRequest::new([Message::user("Hello")]), |it| {
            (it.options, it.adapter) = (exactly(8, seeded(1)), adapter.map(String::from));
        })
    };
    let answer = |events: &mut dyn Iterator<Item = reprise::Result<ChatEvent>>| {
        format!("{:?}", Vec::from_iter(events.skip(1).map(Result::unwrap)))
    };
    let engine = engine(&model, Default::default());
    let [base, one, other] = VARIANTS.map(|it| answer(&mut engine.chat(&request(it)).unwrap()));
    assert!(base != one && one != other);
    for (own, unnamed) in [(None, &base), (Some("other"), &other)] {
        let mut context = fresh_with(&model, own, &[]);
        assert_eq!(answer(&mut context.chat(&request(Some("one"))).unwrap()), one);
        assert_eq!(answer(&mut context.chat(&request(None)).unwrap()), *unnamed);
    }

    let words = ["adapter", "\"third\"", "one, other"];
    assert_refused(engine.chat(&request(Some("third"))).map(drop), &words);
    assert_refused(fresh(&model, &[]).chat(&request(Some("third"))).map(drop), &words);
    assert_refused(fresh(&load("llama"), &[]).set_adapter(Some("one")), &["without adapters"]);
}
