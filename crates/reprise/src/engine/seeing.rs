//! How requests with pictures take turns. The tests step the engine themselves, so no timing decides them.

use reprise_image::{Pixels, Size};

use super::admission::Submission;
use super::core::EngineCore;
use super::tests::arrived;
use crate::cache::Span;
use crate::runtime::Runtime;
use crate::support::*;
use crate::{Event, Model, Reply, Request, Sampling};

const LIMIT: usize = 1024;

struct Stepped {
    model: Model,
    runtime: Runtime,
    core: EngineCore,
}

impl Stepped {
    /// Its pool holds one context.
    fn new(name: &str) -> Self {
        let model = load(&format!("vision/{name}"));
        let pages = crate::cache::Geometry::new(model.network().plan()).pages_for(LIMIT, 288);
        let options = with(crate::ContextOptions::default(), |options| {
            options.context = Some(LIMIT);
            options.cache_size = Some((pages * model.network().plan().page_bytes()) as u64);
        });
        Self {
            runtime: Runtime::new(&model, &options).unwrap(),
            core: EngineCore::default(),
            model,
        }
    }

    /// Some text, and then plain squares, each with its shade and its tokens across.
    fn submit(&mut self, mut prompt: Vec<u32>, squares: &[(u8, usize)]) -> Reply {
        let (config, mut spans) = (self.model.sight().unwrap().config(), Vec::new());
        for &(shade, across) in squares {
            let side = across * config.patch * config.merge;
            let pixels =
                Pixels::from_rgb(Size { width: side, height: side }, vec![shade; 3 * side * side]);
            let tile =
                self.model.vision_encoder().unwrap().catalogue.tile(pixels.unwrap()).unwrap();
            spans.push(Span {
                positions: prompt.len()..prompt.len() + across * across,
                tile,
                first: 0,
            });
            prompt.extend(vec![3; across * across + 1]);
        }
        let request = Request { spans, ..Request::new(prompt, exactly(1, Sampling::greedy())) };
        let (submission, reply) = Submission::new(&self.model, LIMIT, request).unwrap();
        self.core.submit(submission);
        reply
    }

    /// Takes a step, and says whether that ended the request.
    fn step_ends(&mut self, reply: &mut Reply) -> bool {
        self.core.step(&mut self.runtime);
        arrived(reply).into_iter().any(|event| matches!(event, Event::Finished { .. }))
    }

    fn steps_for(&mut self, reply: &mut Reply) -> usize {
        (1..1000).find(|_| self.step_ends(reply)).expect("the request ends")
    }
}

#[test]
fn younger_prompts_take_no_pages_from_one_that_waits_for_the_encoder() {
    for name in ["qwen3_vl", "qwen3_5", "gemma4_both_ways"] {
        let mut engine = Stepped::new(name);
        let mut chat =
            engine.submit(tokens(0, 5), &Vec::from_iter((0..6).map(|shade| (shade, 12))));
        let mut others = Vec::new();
        let steps = (1..300).find(|&step| {
            others.push(engine.submit(tokens(step, 700), &[]));
            engine.step_ends(&mut chat)
        });
        assert!(steps.is_some(), "{name}");
        assert_eq!(engine.core.stats.encoded_tokens, 6 * 144, "{name}");
    }
}

#[test]
fn a_small_picture_passes_a_large_one() {
    let mut engine = Stepped::new("qwen3_vl");
    let mut large = engine.submit(tokens(0, 5), &[(0, 28)]);
    assert!(!engine.step_ends(&mut large));
    let mut small = engine.submit(tokens(1, 5), &[(0, 3)]);
    assert!(engine.steps_for(&mut small) < 8);
    assert!(engine.steps_for(&mut large) > 30);
}

#[test]
fn an_encoding_goes_on_as_long_as_anyone_waits_for_it() {
    let steps_after_cancel = |is_retried_first: bool| {
        let mut engine = Stepped::new("qwen3_vl");
        let mut first = engine.submit(tokens(0, 5), &[(0, 28)]);
        assert!((0..30).all(|_| !engine.step_ends(&mut first)));
        let early = is_retried_first.then(|| engine.submit(tokens(1, 5), &[(0, 28)]));
        assert!(!engine.step_ends(&mut first));
        drop(first);
        let mut retry = early.unwrap_or_else(|| engine.submit(tokens(1, 5), &[(0, 28)]));
        engine.steps_for(&mut retry)
    };
    assert!(steps_after_cancel(true) + 30 <= steps_after_cancel(false));
}
