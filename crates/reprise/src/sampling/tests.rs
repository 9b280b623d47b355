//! Each stage beside its definition, worked out the slow way: sorted, and in f64.

use std::sync::Arc;

use super::math::{self, random_bits, uniform};
use super::*;

fn sampler(settings: &Sampling, vocab_size: usize) -> Sampler {
    settings.validate(vocab_size).unwrap();
    Sampler::with(settings, vocab_size, Arc::new([9]), settings.seed.unwrap_or(1))
}

fn random_logits(seed: u64, len: usize, spread: f64) -> Vec<f32> {
    (0..len as u64).map(|i| (-uniform(random_bits(seed, i)).ln() * spread) as f32).collect()
}

fn softmax(logits: impl Iterator<Item = f64> + Clone) -> Vec<f64> {
    let highest = logits.clone().fold(f64::MIN, f64::max);
    let total: f64 = logits.clone().map(|x| (x - highest).exp()).sum();
    logits.map(|x| (x - highest).exp() / total).collect()
}

/// The tokens that reach the draw.
fn survivors(settings: &Sampling, logits: &[f32]) -> Vec<u32> {
    let mut scratch = Scratch::default();
    let sampler = sampler(settings, logits.len());
    scratch.load(logits);
    sampler.edit(&[], &mut scratch).unwrap();
    sampler.narrow(sampler.plain_draw(0).key, math::highest(&scratch.logits), &mut scratch);
    scratch.candidates.tokens()
}

/// The logits after the stages that edit them, when the last `generated` of `history` were sampled.
fn edited(settings: &Sampling, logits: &[f32], history: &[u32], generated: usize) -> Vec<f32> {
    let (mut scratch, mut sampler) = (Scratch::default(), sampler(settings, logits.len()));
    sampler.sample(logits, &history[..history.len() - generated], &mut scratch).unwrap();
    sampler.sample(logits, history, &mut scratch).unwrap();
    scratch.logits
}

fn by_definition(settings: &Sampling, logits: &[f32]) -> Vec<u32> {
    let logit = |token: &u32| f64::from(logits[*token as usize]);
    let reach = |kept: &mut Vec<u32>, p: f32| {
        let probabilities = softmax(kept.iter().map(logit));
        let totals = probabilities.iter().scan(0.0, |sum, q| Some(*sum + q).inspect(|s| *sum = *s));
        kept.truncate(totals.take_while(|&sum| p >= 1.0 || sum < p.into()).count() + 1);
    };
    let mut kept: Vec<u32> = (0..logits.len() as u32).collect();
    let likelier = |a: &u32, b: &u32| logit(b).total_cmp(&logit(a)).then(a.cmp(b));
    kept.sort_by(likelier);
    if settings.top_n_sigma > 0.0 {
        let mean = kept.iter().map(logit).sum::<f64>() / kept.len() as f64;
        let variance =
            kept.iter().map(|t| (logit(t) - mean).powi(2)).sum::<f64>() / kept.len() as f64;
        let floor = logit(&kept[0]) - f64::from(settings.top_n_sigma) * variance.sqrt();
        kept.retain(|token| logit(token) >= floor);
    }
    if settings.top_k > 0 {
        kept.truncate(settings.top_k);
    }
    let probabilities = softmax(kept.iter().map(logit));
    let entropy: f64 = probabilities.iter().map(|p| -p * p.ln()).sum();
    let mut typical: Vec<_> =
        probabilities.iter().map(|p| (-p.ln() - entropy).abs()).zip(kept).collect();
    typical.sort_by(|a, b| a.0.total_cmp(&b.0));
    kept = typical.into_iter().map(|pair| pair.1).collect();
    reach(&mut kept, settings.typical_p);
    kept.sort_by(likelier);
    reach(&mut kept, settings.top_p);
    let best = logit(&kept[0]);
    kept.retain(|token| (logit(token) - best).exp() >= settings.min_p.into());
    if let Some(xtc) = &settings.xtc {
        let top =
            softmax(kept.iter().map(logit)).iter().filter(|&&p| p >= xtc.threshold.into()).count();
        kept.drain(..top.saturating_sub(1));
    }
    kept.sort_unstable();
    kept
}

#[test]
fn every_mix_of_filters_keeps_what_its_definition_keeps() {
    for seed in 0..600 {
        let pick = |counter, options: &[f32]| {
            options[random_bits(!seed, counter) as usize % options.len()]
        };
        let logits = random_logits(
            seed,
            pick(0, &[1.0, 7.0, 300.0, 2000.0]) as usize,
            pick(1, &[0.3, 2.0]).into(),
        );
        let settings = Sampling {
            top_n_sigma: pick(2, &[0.0, 0.0, 0.0, 1.0, 4.0]),
            top_k: pick(3, &[0.0, 0.0, 1.0, 40.0, 5000.0]) as usize,
            typical_p: pick(4, &[1.0, 1.0, 0.2, 0.9]),
            top_p: pick(5, &[1.0, 0.0, 0.5, 0.95]),
            min_p: pick(6, &[0.0, 0.0, 0.05, 1.0]),
            xtc: (pick(7, &[0.0, 0.0, 1.0]) > 0.0)
                .then_some(Xtc { probability: 1.0, threshold: 0.05 }),
            ..Sampling::default()
        };
        assert_eq!(
            survivors(&settings, &logits),
            by_definition(&settings, &logits),
            "{seed}: {settings:?}"
        );
    }
}

#[test]
fn draws_follow_the_heated_distribution_over_positions_seeds_and_choices() {
    const DRAWS: usize = 6000;
    let logits = [1.0, f32::NEG_INFINITY, 0.0, 2.5, -1.0];
    let settings = Sampling { temperature: 1.7, ..Sampling::default() };
    let expected = softmax(logits.iter().map(|&x| f64::from(x) / 1.7));
    let (mut scratch, history) = (Scratch::default(), [0; DRAWS]);
    for varied in 0..3 {
        let mut counts = [0.0; 5];
        for i in 0..DRAWS {
            let at = |axis| if axis == varied { i } else { 0 };
            let seeded = Sampling { seed: Some(at(0) as u64), ..settings.clone() };
            let token = sampler(&seeded, 5).for_choice(at(1)).sample(
                &logits,
                &history[..at(2)],
                &mut scratch,
            );
            counts[token.unwrap() as usize] += 1.0;
        }
        for (count, p) in counts.iter().zip(&expected) {
            let mean = p * DRAWS as f64;
            assert!((count - mean).abs() <= 4.0 * mean.sqrt(), "{counts:?} for {expected:?}");
        }
    }
}

#[test]
fn greedy_takes_the_lowest_of_equal_ids_and_never_the_padding() {
    let mut sampler = sampler(&Sampling::greedy(), 4);
    assert_eq!(
        sampler.sample(&[1.0, 3.0, f32::NAN, 3.0, 9.0], &[], &mut Scratch::default()).unwrap(),
        1
    );
}

#[test]
fn bias_and_penalties_have_their_usual_values() {
    let (logits, history) = ([4.0, -2.0, 1.0, 1.0], [0, 1, 2, 2, 0]);
    let with = |settings| edited(&settings, &logits, &history, 3);
    assert_eq!(
        with(Sampling { logit_bias: vec![(3, 2.5)], ..Sampling::default() }),
        [4.0, -2.0, 1.0, 3.5]
    );
    let repetition = Sampling { repetition_penalty: 2.0, ..Sampling::default() };
    assert_eq!(with(repetition.clone()), [2.0, -4.0, 0.5, 1.0]);
    assert_eq!(with(Sampling { penalty_window: Some(2), ..repetition }), [2.0, -2.0, 0.5, 1.0]);
    let counted =
        Sampling { frequency_penalty: 0.25, presence_penalty: 1.0, ..Sampling::default() };
    assert_eq!(with(counted), [2.75, -2.0, -0.5, 1.0]);
}

#[test]
fn dry_grows_with_the_repeat_and_stops_at_a_breaker() {
    let dry = Dry { multiplier: 1.0, base: 2.0, ..Dry::default() };
    let settings = Sampling { dry: Some(dry), ..Sampling::default() };
    let with = |history: &[u32]| edited(&settings, &[0.0; 10], history, 0);
    assert_eq!(with(&[1, 2, 3, 4, 2, 3, 5, 3, 6, 1, 2, 3])[4..7], [-2.0, -1.0, 0.0]);
    assert_eq!(with(&[1, 9, 3, 4, 1, 9, 3]), [0.0; 10]);
    assert_eq!(with(&[1, 2, 9, 1, 2]), [0.0; 10]);
}

#[test]
fn drawing_from_all_tokens_at_once_equals_gathering_them_first() {
    for seed in 0..300 {
        let mut logits = random_logits(seed, 400, 1.5);
        logits.iter_mut().step_by(3).for_each(|logit| *logit = f32::NEG_INFINITY);
        let temperature = [1e-38, 0.3, 1.0, 50.0][seed as usize % 4];
        let [direct, gathered] = [0, logits.len()].map(|top_k| {
            let settings = Sampling { temperature, top_k, seed: Some(seed), ..Sampling::default() };
            assert_eq!(settings.keeps_every_token(), top_k == 0);
            sampler(&settings, logits.len()).sample(&logits, &[], &mut Scratch::default()).unwrap()
        });
        assert_eq!(direct, gathered, "{seed}");
    }
}

#[test]
fn mirostat_holds_the_mean_surprise_at_its_target() {
    for tau in [2.0, 5.0] {
        let settings =
            Sampling { mirostat: Some(Mirostat { tau, eta: 0.1 }), ..Sampling::default() };
        let (mut sampler, mut scratch, mut total) =
            (sampler(&settings, 500), Scratch::default(), 0.0);
        for position in 0..1500 {
            let logits = random_logits(position as u64, 500, 0.7);
            let token = sampler.sample(&logits, &vec![0; position], &mut scratch).unwrap();
            let kept = scratch.candidates.tokens();
            let probabilities = softmax(kept.iter().map(|&t| f64::from(logits[t as usize])));
            total -= probabilities[kept.binary_search(&token).unwrap()].log2();
        }
        assert!((total / 1500.0 - f64::from(tau)).abs() < 0.1, "{} for {tau}", total / 1500.0);
    }
}

#[test]
fn log_probabilities_match_f64() {
    let logits = random_logits(3, 50_001, 1.5);
    let expected = softmax(logits.iter().map(|&x| x.into()));
    let Logprobs { own, best } = Logprobs::new(&logits, 77, MAX_ALTERNATIVES);
    assert!((f64::from(own) - expected[77].ln()).abs() < 3e-6);
    let mut order: Vec<u32> = (0..50_001).collect();
    order.sort_by(|&a, &b| logits[b as usize].total_cmp(&logits[a as usize]));
    assert!(best.iter().map(|entry| entry.token).eq(order[..MAX_ALTERNATIVES].iter().copied()));
    for x in (0..8700).map(|i| i as f32 / -100.0) {
        assert!((f64::from(math::exp(x)) / f64::from(x).exp() - 1.0).abs() < 4e-7, "{x}");
    }
    assert_eq!(math::exp(f32::NEG_INFINITY), 0.0);
}

#[test]
fn extreme_settings_and_logits_give_a_token_or_an_error() {
    let odd =
        [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::MIN, 1e-40, 0.0, 0.5, 1.0, 3.0];
    let (mut scratch, mut tokens) = (Scratch::default(), 0);
    for seed in 0..20_000 {
        let any = |counter| odd[random_bits(seed, counter) as usize % odd.len()];
        let or = |counter, usual| {
            if random_bits(!seed, counter).is_multiple_of(4) { any(counter) } else { usual }
        };
        let settings = Sampling {
            logit_bias: vec![(0, or(0, 0.0))],
            repetition_penalty: or(1, 1.0),
            frequency_penalty: or(2, 0.0),
            top_n_sigma: or(3, 0.0),
            top_k: or(4, 0.0) as usize,
            typical_p: or(5, 1.0),
            top_p: or(6, 0.9),
            min_p: or(7, 0.0),
            temperature: or(8, 1.0),
            xtc: Some(Xtc { probability: or(9, 0.5), threshold: or(10, 0.1) }),
            mirostat: Some(Mirostat { tau: or(11, 5.0), eta: or(12, 0.1) }),
            dry: Some(Dry { multiplier: or(13, 0.8), base: or(14, 2.0), ..Dry::default() }),
            ..Sampling::default()
        };
        if settings.validate(4).is_ok() {
            let (mut sampler, logits) =
                (sampler(&settings, 4), [20, 21, 22, 23].map(|i| or(i, i as f32)));
            for len in 4..7 {
                match sampler.sample(&logits, &[1; 7][..len], &mut scratch) {
                    Ok(token) => tokens += usize::from(!logits[token as usize].is_nan()),
                    Err(error) => assert!(matches!(error, Error::NoToken)),
                }
            }
        }
    }
    assert!(tokens > 5000);
}

#[cfg(feature = "gpu")]
#[test]
fn a_gpu_breaks_ties_and_passes_over_banned_tokens_as_the_host_does() {
    use reprise_backend::{Backend, Capacity, Height, Plan};

    use crate::support::{Random, load, seeded, with};

    let (model, mut random, mut plan) = (load("llama"), Random(5), Plan::default());
    let vocab_size = model.info().vocab_size;
    plan.buffer(Height::Tokens, vocab_size);
    let gpu = std::sync::Arc::new(reprise_gpu::Gpu::open(0, 1).unwrap());
    let mut ops = gpu.executor(&plan, Capacity { tokens: 1, pages: 0 }).unwrap();
    let device = ops.pipeline().unwrap();
    for round in 0..120 {
        let levels = [0.0, 0.0, -0.5, -2.0, -40.0, -1e30, f32::NEG_INFINITY, f32::NAN];
        let first = random.below(6);
        let row: Vec<_> =
            (0..vocab_size).map(|_| levels[first + random.below(8 - first)]).collect();
        let sampling = with(seeded(round), |s| {
            s.top_k = [0, 1, 7, 150, 9999][random.below(5)];
            s.top_p = [1.0, 0.0, 0.313, 0.937][random.below(4)];
            s.temperature = [0.0, 0.7, 50.0][random.below(3)];
        });
        let mut sampler = Sampler::new(&model, &sampling).unwrap();
        let expected = sampler.sample(&row, &[3], &mut Scratch::default()).unwrap();
        assert_eq!(
            device.draw_from(&row, sampler.draw(1).unwrap()).unwrap(),
            Some(expected),
            "{sampling:?}"
        );
    }
    assert_eq!(device.draw_from(&vec![f32::NEG_INFINITY; vocab_size], Draw::GREEDY).unwrap(), None);
}
