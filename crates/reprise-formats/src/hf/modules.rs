//! The files of sentence-transformers: modules.json, a folder for each module after the network, and two configs.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use serde::Deserialize;
use serde_json::{Value, json};

use super::CONFIG;
use super::shards::Shards;
use crate::file::{self, Remote, read_text};
use crate::settings::Settings;
use crate::{Activation, Error, Pooler, Pooling, Question, Stage, Task, Tensor};

const MODULES: &str = "modules.json";
const NETWORK_CONFIG: &str = "sentence_bert_config.json";
const MODEL_CONFIG: &str = "config_sentence_transformers.json";
/// Real models have five at most.
const MAX_MODULES: usize = 16;
/// PyTorch's default.
const NORM_EPS: f32 = 1e-5;

/// Older configs have a flag for each mode. The results are joined in this order.
const MODE_FLAGS: [(&str, Pooling); 6] = [
    ("pooling_mode_cls_token", Pooling::First),
    ("pooling_mode_max_tokens", Pooling::Max),
    ("pooling_mode_mean_tokens", Pooling::Mean),
    ("pooling_mode_mean_sqrt_len_tokens", Pooling::SumOverRoot),
    ("pooling_mode_weightedmean_tokens", Pooling::WeightedMean),
    ("pooling_mode_lasttoken", Pooling::Last),
];

#[derive(Deserialize)]
struct Module {
    path: String,
    #[serde(rename = "type")]
    class: String,
}

/// What the modules after the network do.
pub(crate) enum Modules {
    /// There are none.
    None,
    /// They pool, and have these tensors.
    Pooling(Box<Pooler>, BTreeMap<String, Tensor>),
    /// They take the logit of one token, less that of a second if there is one.
    Logits(Vec<usize>),
}

pub(crate) fn read(folder: &Path, remote: Remote<'_>) -> Result<Modules, Error> {
    let path = folder.join(MODULES);
    if !path.exists() {
        return Ok(Modules::None);
    }
    let modules: Vec<Module> =
        serde_json::from_str(&read_text(&path)?).map_err(|error| Error::malformed(&path, error))?;
    if modules.len() > MAX_MODULES {
        return Err(Error::unsupported(&path, format!("more than {MAX_MODULES} modules")));
    }
    let mut result = Modules::None;
    for (index, module) in modules.iter().enumerate() {
        if !Path::new(&module.path).components().all(|it| matches!(it, Component::Normal(_))) {
            return Err(Error::malformed(&path, "a module lies outside the model's folder"));
        }
        let (own, class) = (folder.join(&module.path), &module.class);
        let kind =
            class.strip_prefix("sentence_transformers.").and_then(|it| it.rsplit('.').next());
        match (kind.unwrap_or_default(), &mut result) {
            ("Transformer", _) if index == 0 => {}
            ("Pooling", Modules::None) => {
                result = Modules::Pooling(Box::new(pooling(&config(&own)?)?), BTreeMap::new());
            }
            ("LogitScore", Modules::None) => result = Modules::Logits(answers(&config(&own)?)?),
            ("Dropout", Modules::Pooling(..)) => {}
            ("Normalize", Modules::Pooling(pooler, _)) => pooler.stages.push(Stage::Normalize),
            ("Dense", Modules::Pooling(pooler, tensors)) => {
                let name = format!("dense_{index}");
                pooler.stages.push(Stage::dense(&name, dense_activation(&config(&own)?)?));
                tensors.extend(weights(&own, remote, "linear", &name)?);
            }
            ("LayerNorm", Modules::Pooling(pooler, tensors)) => {
                let name = format!("dense_{index}_norm");
                tensors.extend(weights(&own, remote, "norm", &name)?);
                pooler.stages.push(Stage::LayerNorm { name, eps: NORM_EPS });
            }
            _ => return Err(Error::unsupported(&path, format!("{class} as module {index}"))),
        }
    }
    Ok(result)
}

fn config(module: &Path) -> Result<Settings, Error> {
    let path = module.join(CONFIG);
    file::require(&path, "download it, since modules.json names its folder")?;
    Settings::read(&path)
}

fn pooling(config: &Settings) -> Result<Pooler, Error> {
    let mut pooler = Pooler::new(Task::Embed, Pooling::Mean, Vec::new());
    let mut modes = Vec::new();
    if let Some(named) = config.value("pooling_mode") {
        let list = if named.is_array() { named.clone() } else { json!([named]) };
        modes = Vec::deserialize(list).map_err(|_| config.unsupported("pooling_mode"))?;
    } else {
        for (flag, mode) in MODE_FLAGS {
            modes.extend((config.get(flag)? == Some(true)).then_some(mode));
        }
    }
    if !modes.is_empty() {
        pooler.modes = modes;
    }
    pooler.pools_prompt = config.get("include_prompt")?.unwrap_or(true);
    Ok(pooler)
}

fn answers(config: &Settings) -> Result<Vec<usize>, Error> {
    let (yes, no) = (config.require("true_token_id")?, config.get("false_token_id")?);
    Ok([yes].into_iter().chain(no).collect())
}

fn dense_activation(config: &Settings) -> Result<Activation, Error> {
    config.refuse_unless("use_residual", &[json!(false)])?;
    config.refuse_unless("module_input_name", &[json!("sentence_embedding")])?;
    Activation::read(config, "activation_function", Activation::Tanh)
}

/// A module's weight and any bias, which its file keeps under `stored`, by our names.
fn weights(
    module: &Path,
    remote: Remote<'_>,
    stored: &str,
    ours: &str,
) -> Result<Vec<(String, Tensor)>, Error> {
    let shards = Shards::open(module, remote)?;
    let has_bias = shards.contains(&format!("{stored}.bias"));
    let parts = ["weight"].into_iter().chain(has_bias.then_some("bias"));
    let take = |part| Ok((format!("{ours}.{part}"), shards.tensor(&format!("{stored}.{part}"))?));
    parts.map(take).collect()
}

/// Adds what the folder says about the model's inputs: their length, their case and their prompts.
pub(crate) fn read_inputs(folder: &Path, pooler: &mut Pooler) -> Result<(), Error> {
    let model = Settings::read(&folder.join(MODEL_CONFIG))?;
    match model.get("model_type")? {
        None | Some("SentenceTransformer") => {}
        Some("CrossEncoder") => pooler.task = Task::Rerank,
        Some(_) => return Err(model.unsupported("model_type")),
    }
    model.refuse_unless("truncate_dim", &[])?;
    if let Some(prompts) = model.object("prompts")? {
        for name in prompts.values.keys() {
            pooler.prompts.insert(name.clone(), prompts.get(name)?.unwrap_or("").into());
        }
    }
    if let Some(name) = model.get::<&str>("default_prompt_name")? {
        let unknown = || model.expected("default_prompt_name", "the name of one of its prompts");
        pooler.default_prompt = Some(pooler.prompts.get(name).ok_or_else(unknown)?.clone());
    }

    let network = Settings::read(&folder.join(NETWORK_CONFIG))?;
    // Where there is no limit, transformers writes 1e30.
    let of_tokenizer = Settings::read(&folder.join("tokenizer_config.json"))?
        .get::<f64>("model_max_length")?
        .map(|length| length as usize);
    pooler.max_tokens = network.get("max_seq_length")?.or(of_tokenizer);
    pooler.lowercases = network.get("do_lower_case")?.unwrap_or(false);
    for key in ["query_length", "document_length", "query_expansion"] {
        network.refuse_unless(key, &[])?;
    }
    let takes_chats =
        network.object("modality_config")?.is_some_and(|it| it.value("message").is_some());
    if takes_chats && pooler.task == Task::Embed {
        return Err(network.unsupported("modality_config"));
    }
    let with_prompt = json!({ "chat_template": { "add_generation_prompt": true } });
    let add_generation_prompt = network.value("processing_kwargs") == Some(&with_prompt);
    network
        .refuse_unless("processing_kwargs", &[with_prompt, Value::Object(Default::default())])?;
    if takes_chats {
        pooler.question = Some(Question::ChatTemplate { add_generation_prompt });
    }
    Ok(())
}
