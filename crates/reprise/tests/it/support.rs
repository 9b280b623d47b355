//! Fixtures, and short ways to run them.

use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use reprise::{
    Context, ContextOptions, Device, Engine, EngineOptions, Event, Finish, GenerateOptions, Miss,
    Model, Receipt, Reply, Request, Result, Sampling, Score, Speculation, Token,
};
use serde_json::Value;
use tempfile::TempDir;

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(name)
}

/// The tiny models of the families beside Llama.
pub const FAMILIES: [&str; 29] = [
    "deepseek_v3",
    "gemma2",
    "gemma3",
    "gemma4",
    "gemma4_moe",
    "glm4_moe",
    "glm4_moe_lite",
    "gpt_oss",
    "granite",
    "granite_hybrid",
    "granite_moe",
    "lfm2",
    "lfm2_moe",
    "lfm3",
    "ministral3",
    "mistral",
    "mixtral",
    "muse_glimmer",
    "nemotron_h",
    "nemotron_h_moe",
    "phi3",
    "qwen2",
    "qwen3",
    "qwen3_5",
    "qwen3_5_moe",
    "qwen3_moe",
    "qwen3_next",
    "qwen4_exp",
    "smollm3",
];

/// The tiny models with a draft head. The first has been trained with it.
pub const HEADS: [&str; 5] =
    ["heads/qwen3_5", "heads/qwen4_exp", "heads/glm4_moe", "heads/glm4_moe_lite", "heads/gemma4"];

/// On one thread, since tests run side by side.
pub fn try_load(path: impl AsRef<Path>) -> Result<Model> {
    Model::loader(path).threads(1).load()
}

/// Needs a GPU, or Mesa's software driver.
pub fn on_gpu(name: &str) -> Model {
    Model::loader(fixture(name)).device(Device::Gpu(0)).threads(1).load().unwrap()
}

pub fn load(name: &str) -> Model {
    try_load(fixture(name)).unwrap()
}

/// A tiny model with its family's adapter as `one`, and the same with another alpha as `other`.
pub fn adapted(name: &str, threads: usize) -> Model {
    adapted_on(Device::Cpu, name, threads)
}

pub fn adapted_on(device: Device, name: &str, threads: usize) -> Model {
    let own = format!("adapters/{}", name.split('/').next().unwrap());
    let other = Folder::copy_of(&own);
    other.set("adapter_config.json", serde_json::json!({"lora_alpha": 9}));
    let loader = Model::loader(fixture(name)).device(device).threads(threads);
    loader.adapter("one", fixture(&own)).adapter("other", other.path("")).load().unwrap()
}

/// What a request may ask of such a model.
pub const VARIANTS: [Option<&str>; 3] = [None, Some("one"), Some("other")];

/// A tiny model's tokens, and the logits that Python gave for them.
pub struct Expected {
    pub tokens: Vec<u32>,
    /// Positions, and the logits after each.
    pub rows: Vec<(usize, Vec<f32>)>,
}

pub fn expected(name: &str) -> Expected {
    let bytes = fs::read(fixture(name).join("expected.safetensors")).unwrap();
    let file = safetensors::SafeTensors::deserialize(&bytes).unwrap();
    let words = |name| -> Vec<u32> {
        let tensor = file.tensor(name).unwrap();
        tensor.data().as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()
    };
    let logits: Vec<_> = words("logits").into_iter().map(f32::from_bits).collect();
    let rows =
        words("positions").into_iter().zip(logits.chunks(logits.len() / words("positions").len()));
    Expected {
        tokens: words("tokens"),
        rows: rows.map(|(position, row)| (position as usize, row.to_vec())).collect(),
    }
}

/// Changes a default value, which is how non-exhaustive options are made.
pub fn with<T>(mut value: T, change: impl FnOnce(&mut T)) -> T {
    change(&mut value);
    value
}

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, end: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let x = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((x ^ (x >> 31)) % end as u64) as usize
    }
}

/// Ordinary tokens of the tiny models.
pub fn tokens(seed: u64, len: usize) -> Vec<u32> {
    let mut random = Random(seed);
    (0..len).map(|_| 3 + random.below(317) as u32).collect()
}

pub fn speculating(speculation: Speculation) -> ContextOptions {
    with(ContextOptions::default(), |options| options.speculation = speculation)
}

/// A cache of so many tokens in the layers that see all positions, and no drafts.
pub fn pool(model: &Model, tokens: usize) -> ContextOptions {
    let bytes = (tokens * model.info().cache_bytes_per_token) as u64;
    with(speculating(Speculation::Off), |options| options.cache_size = Some(bytes))
}

pub fn context_with(model: &Model, options: &ContextOptions, prompt: &[u32]) -> Context {
    with(Context::new(model, options).unwrap(), |context| context.append(prompt).unwrap())
}

/// A new context that makes no drafts, so its counts are exact.
pub fn fresh(model: &Model, prompt: &[u32]) -> Context {
    context_with(model, &speculating(Speculation::Off), prompt)
}

pub fn engine(model: &Model, context: ContextOptions) -> Engine {
    Engine::new(model, &with(EngineOptions::default(), |options| options.context = context))
        .unwrap()
}

/// Exactly `count` tokens, with log-probabilities, so that equal tokens show equal numbers.
pub fn exactly(count: usize, sampling: Sampling) -> GenerateOptions {
    with(GenerateOptions::new(sampling).max_tokens(count), |options| {
        (options.ignore_eos, options.logprobs) = (true, Some(2));
    })
}

pub fn seeded(seed: u64) -> Sampling {
    with(Sampling::default(), |sampling| sampling.seed = Some(seed))
}

/// Forces `script` from position `start` on, while the real model runs.
pub fn scripted(start: usize, script: &[u32]) -> Sampling {
    let script = script.to_vec();
    let force = move |logits: &mut [f32], history: &[u32]| {
        if let Some(&token) = script.get(history.len() - start) {
            logits.fill(f32::NEG_INFINITY);
            logits[token as usize] = 0.0;
        }
    };
    with(Sampling::greedy(), |sampling| sampling.stages.push(Arc::new(force)))
}

pub fn generate(context: &mut Context, options: &GenerateOptions) -> Vec<Token> {
    context.generate(options).unwrap().map(Result::unwrap).collect()
}

pub fn logits(context: &mut Context) -> Vec<f32> {
    context.logits().unwrap().to_vec()
}

pub fn ids(tokens: &[Token]) -> Vec<u32> {
    tokens.iter().map(Token::id).collect()
}

pub fn text(tokens: &[Token]) -> String {
    tokens.iter().map(Token::text).collect()
}

pub fn log_softmax(logits: &[f32]) -> Vec<f64> {
    let total: f64 = logits.iter().map(|&logit| f64::from(logit).exp()).sum();
    logits.iter().map(|&logit| f64::from(logit) - total.ln()).collect()
}

/// All the events of a reply.
#[derive(Debug, Default)]
pub struct Answer {
    pub cached: usize,
    pub scores: Vec<Score>,
    pub choices: Vec<Vec<Token>>,
    pub reasons: Vec<Finish>,
    pub misses: Vec<Miss>,
    pub receipts: Vec<Receipt>,
}

pub fn collect(reply: Reply) -> Answer {
    let mut events = reply.map(Result::unwrap);
    let Some(Event::Prompt { cached, scores, misses, .. }) = events.next() else {
        panic!("no prompt")
    };
    let mut answer = Answer { cached, scores, misses: misses.to_vec(), ..Answer::default() };
    for event in events {
        match event {
            Event::Token { choice, token, .. } => {
                answer.choices.resize(answer.choices.len().max(choice + 1), Vec::new());
                answer.choices[choice].push(token);
            }
            Event::Finished { reason, receipt, .. } => {
                answer.reasons.push(reason);
                answer.receipts.extend(receipt);
            }
            other => panic!("{other:?} came late"),
        }
    }
    answer
}

pub fn ask(engine: &Engine, prompt: &[u32], options: &GenerateOptions) -> Answer {
    collect(engine.submit(Request::new(prompt.to_vec(), options.clone())).unwrap())
}

#[track_caller]
pub fn assert_refused<T: Debug>(result: Result<T>, words: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}

fn copy(from: &Path, to: &Path) {
    if from.is_file() {
        fs::copy(from, to).unwrap();
        return;
    }
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        copy(&entry.path(), &to.join(entry.file_name()));
    }
}

/// A copy of a fixture, to alter.
pub struct Folder(TempDir);

impl Folder {
    pub fn copy_of(name: &str) -> Self {
        let folder = Self(TempDir::new().unwrap());
        copy(&fixture(name), folder.0.path());
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn load(&self) -> Result<Model> {
        try_load(self.0.path())
    }

    pub fn edit_bytes(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) -> &Self {
        fs::write(self.path(name), with(fs::read(self.path(name)).unwrap(), change)).unwrap();
        self
    }

    pub fn edit(&self, name: &str, change: impl FnOnce(&mut Value)) -> &Self {
        self.edit_bytes(name, |bytes| {
            *bytes = with(serde_json::from_slice(bytes).unwrap(), change).to_string().into();
        })
    }

    /// Overwrites these keys of a JSON file.
    pub fn set(&self, name: &str, keys: Value) -> &Self {
        self.edit(name, |json| {
            json.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        })
    }
}

/// The tiny model with two tokens' meanings swapped.
pub fn other_vocabulary() -> Model {
    let folder = Folder::copy_of("llama");
    folder.edit("tokenizer.json", |json| {
        let vocab = &mut json["model"]["vocab"];
        (vocab["X"], vocab["Y"]) = (vocab["Y"].clone(), vocab["X"].clone());
    });
    folder.load().unwrap()
}

/// Changes the first layer's weights, and neither the file's name nor its size.
pub fn replace_weights(folder: &Folder) {
    folder.edit_bytes("model.safetensors", |bytes| {
        let file = safetensors::SafeTensors::deserialize(bytes).unwrap();
        let tensor = file.tensor("model.layers.0.self_attn.v_proj.weight").unwrap();
        let start = tensor.data().as_ptr().addr() - bytes.as_ptr().addr();
        bytes[start + 1001] ^= 0x80;
    });
}

/// Runs the calling test again in a process whose writes fail past a few KiB of a file.
#[cfg(unix)]
pub fn on_a_full_disk(test: impl FnOnce()) {
    under_ulimit("-f 8", test);
}

/// Runs the calling test again in a process with this `limit`, as the shell's `ulimit` takes it.
#[cfg(unix)]
pub fn under_ulimit(limit: &str, test: impl FnOnce()) {
    const INSIDE: &str = "REPRISE_TEST_ULIMIT";
    if std::env::var_os(INSIDE).is_some() {
        return test();
    }
    let output = std::process::Command::new("sh")
        .args(["-c", &format!(r#"trap "" XFSZ; ulimit {limit}; exec "$0" --exact "$1""#)])
        .arg(std::env::current_exe().unwrap())
        .arg(std::thread::current().name().unwrap())
        .env(INSIDE, "1")
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("ok. 1 passed"), "{report}");
}

/// The model at `path` with room for about a third of its experts.
pub fn streamed(path: impl AsRef<Path>, threads: usize) -> Model {
    let checkpoint = reprise_formats::Checkpoint::open(path.as_ref()).unwrap();
    let experts: usize =
        checkpoint.tensors().filter(|it| it.is_expert()).map(|it| it.byte_len()).sum();
    Model::loader(&path).threads(threads).expert_cache(experts as u64 / 3).load().unwrap()
}
