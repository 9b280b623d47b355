//! Misuse is a typed error that changes nothing.

use reprise::{
    Context, ContextOptions, Error, GenerateOptions, Guidance, Model, Request, Sampler, Sampling,
    Speculation,
};

use crate::support::*;

#[test]
fn a_context_refuses_and_stays_as_it_was() {
    let model = load("llama");
    let mut sampler = Sampler::new(&model, &Sampling::greedy()).unwrap();
    let mut context = context_with(&model, &pool(&model, 32), &[]);
    context.process().unwrap();
    assert!(matches!(context.logits(), Err(Error::EmptyPrompt)));
    assert!(matches!(context.sample(&mut sampler), Err(Error::EmptyPrompt)));
    assert!(matches!(context.score(&[3]), Err(Error::EmptyPrompt)));
    assert!(matches!(context.generate(&Default::default()), Err(Error::EmptyPrompt)));

    let text = tokens(0, 32);
    context.append(&text[..30]).unwrap();
    assert!(matches!(context.append(&[3, 320]), Err(Error::UnknownToken { token: 320, .. })));
    assert!(matches!(context.score(&[320]), Err(Error::UnknownToken { token: 320, .. })));
    assert!(matches!(context.rewind(31), Err(Error::RewindPastEnd { len: 31, recorded: 30, .. })));
    assert_refused(context.append(&[3; 5]), &["35 tokens", "context of 32"]);
    assert_refused(context.score(&[3; 3]), &["33 tokens", "context of 32"]);
    let mut stranger = fresh(&model, &text);
    let joined = Context::process_all([&mut context, &mut stranger]);
    assert!(matches!(joined, Err(Error::UnrelatedContexts)));

    let ban_all = (0..320).map(|token| (token, f32::NEG_INFINITY)).collect();
    let options = GenerateOptions::new(with(Sampling::default(), |s| s.logit_bias = ban_all));
    let results: Vec<_> = context.generate(&options).unwrap().collect();
    assert!(matches!(results[..], [Err(Error::NoToken)]));

    context.append(&text[30..]).unwrap();
    assert!(matches!(context.sample(&mut sampler), Err(Error::ContextFull { tokens: 33, .. })));
    assert_eq!((context.tokens(), logits(&mut context)), (text, logits(&mut stranger)));
}

#[test]
fn an_engine_refuses_bad_requests_by_name() {
    let model = load("llama");
    let engine = engine(&model, pool(&model, 32));
    let refuse = |words: &[&str], change: &dyn Fn(&mut Request)| {
        let request = with(Request::new(vec![3], GenerateOptions::default()), change);
        assert_refused(engine.submit(request).map(drop), words);
    };
    refuse(&["empty"], &|r| r.prompt.clear());
    refuse(&["token 320"], &|r| r.prompt.push(320));
    refuse(&["33 tokens", "context of 32"], &|r| r.prompt = vec![3; 33]);
    refuse(&["n is 0"], &|r| r.choices = 0);
    refuse(&["n is 65"], &|r| r.choices = 65);
    refuse(&["logprobs is 21"], &|r| r.options.logprobs = Some(21));
    refuse(&["stop string"], &|r| r.options.stop = vec![String::new()]);
    refuse(&["stop strings is 65"], &|r| r.options.stop = vec!["a".into(); 65]);
    refuse(&["token 999"], &|r| r.options.stop_tokens = vec![999]);
    refuse(&["top_p"], &|r| r.options.sampling = Some(with(seeded(1), |s| s.top_p = 2.0)));
    for (words, negative, scale) in [
        ("guidance_scale", vec![3], f32::NAN),
        ("negative prompt", vec![], 2.0),
        ("token 320", vec![320], 2.0),
        ("40 tokens", vec![3; 40], 2.0),
    ] {
        refuse(&[words], &|r| r.options.guidance = Some(Guidance::new(negative.clone(), scale)));
    }
    assert_eq!(ask(&engine, &[3], &exactly(2, seeded(1))).choices[0].len(), 2);
}

#[test]
fn bad_options_are_refused_by_name() {
    let model = load("llama");
    let refuse = |words: &[&str], change: &dyn Fn(&mut ContextOptions)| {
        assert_refused(Context::new(&model, &with(ContextOptions::default(), change)), words);
    };
    refuse(&["context is 0"], &|o| o.context = Some(0));
    refuse(&["context is 2049", "2048"], &|o| o.context = Some(2049));
    refuse(&["batch_size is 0"], &|o| o.batch_size = Some(0));
    refuse(&["cache_size is 100"], &|o| o.cache_size = Some(100));
    refuse(&["cache_size", "shorter"], &|o| (o.context, o.cache_size) = (Some(99), Some(20_000)));
    let other = other_vocabulary();
    refuse(&["vocabulary"], &|o| o.speculation = Speculation::Draft(other.clone()));
    assert_refused(Model::loader(fixture("llama")).threads(0).load(), &["threads is 0"]);
    assert_refused(Model::loader(fixture("llama")).isa("mmx").load(), &["mmx", "scalar"]);
}

#[test]
fn dropping_an_engine_ends_its_requests_with_an_error() {
    let engine = engine(&load("llama"), Default::default());
    // Far more work than can be done before the drop: only one of these runs at a time.
    let request = with(Request::new(vec![3], exactly(2000, seeded(1))), |r| r.choices = 64);
    let replies = [(); 2].map(|()| engine.submit(request.clone()).unwrap());
    assert!(engine.is_running());
    drop(engine);
    for reply in replies {
        assert!(matches!(reply.last(), Some(Err(Error::Stopped))));
    }
}

/// A later release must not take this back.
const _: () = {
    const fn shared<T: Send + Sync + 'static>() {}
    const fn movable<T: Send>() {}
    shared::<(reprise::Model, reprise::Engine, reprise::Tokenizer, reprise::Error)>();
    shared::<(reprise::Request, reprise::ChatRequest, reprise::Event, reprise::ChatEvent)>();
    movable::<(reprise::Context, reprise::Generation<'_>, reprise::Sampler, reprise::Scratch)>();
    movable::<(reprise::Reply, reprise::ChatReply)>();
};
