//! A checkpoint's pooler, from either format.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use serde::Deserialize;

use crate::families::classifier::{Classifier, LOGITS, Part};
use crate::families::qwen3;
use crate::file::Remote;
use crate::gguf::read::extras;
use crate::gguf::spec::{self, RANK_POOLING};
use crate::hf::modules::{self, Modules};
use crate::hf::shards::Shards;
use crate::settings::Settings;
use crate::tensor_map::{EMBED, OUTPUT};
use crate::{
    Activation, Checkpoint, DType, Error, Pooler, Pooling, Question, Stage, Task, Tensor,
    Vocabulary,
};

type Tensors = BTreeMap<String, Tensor>;

/// A pooler, and its tensors.
pub(super) type Found = Option<(Pooler, Tensors)>;

/// Gives `checkpoint` what was `found`. A decoder whose pooler is of no use still generates, so it keeps the reason.
pub(super) fn attach(
    checkpoint: &mut Checkpoint,
    path: &Path,
    found: Result<Found, Error>,
) -> Result<(), Error> {
    let found = match found {
        Ok(None) if qwen3::is_named(checkpoint.family, path, qwen3::RERANKER) => {
            by_name(checkpoint)
        }
        other => other,
    };
    match found.and_then(|found| insert(checkpoint, path, found)) {
        Err(error) if checkpoint.config.encoder.is_none() => {
            checkpoint.pooler_problem = Some(error.to_string());
            Ok(())
        }
        other => other,
    }
}

/// The same for a model without a language model's head, which is of no use without its pooler.
pub(super) fn attach_as_only_head(
    checkpoint: &mut Checkpoint,
    path: &Path,
    found: Result<Found, Error>,
) -> Result<(), Error> {
    let found = found?.map(|(pooler, tensors)| (Pooler { generates: false, ..pooler }, tensors));
    insert(checkpoint, path, found)
}

fn insert(checkpoint: &mut Checkpoint, path: &Path, found: Found) -> Result<(), Error> {
    let Some((mut pooler, tensors)) = found else { return Ok(()) };
    complete(&mut pooler, checkpoint, path)?;
    check_shapes(&pooler, &tensors, checkpoint, path)?;
    checkpoint
        .tensors
        .extend(tensors.into_iter().map(|(name, it)| (name.clone(), it.renamed(name))));
    checkpoint.pooler = Some(pooler);
    Ok(())
}

/// What a folder holds beside its network. `root` is what the names of the network's tensors start with.
pub(super) fn of_folder(
    checkpoint: &Checkpoint,
    folder: &Path,
    remote: Remote<'_>,
    settings: &Settings,
    (shards, root): (&Shards, &str),
) -> Result<Found, Error> {
    let classes = settings.list::<&str>("architectures")?.unwrap_or_default();
    let is_classifier = classes.iter().any(|class| class.ends_with("ForSequenceClassification"));
    let (mut pooler, tensors) = match (modules::read(folder, remote)?, checkpoint.family.classifier)
    {
        (Modules::Pooling(pooler, tensors), _) => (*pooler, tensors),
        (Modules::Logits(tokens), _) => answering(checkpoint, &tokens)?,
        (Modules::None, Some(classifier)) if is_classifier => {
            let (pooler, tensors) = classifying(classifier(settings)?, |part, suffix| {
                let names = [root, ""].map(|root| format!("{root}{}.{suffix}", part.module));
                let name = names.iter().find(|name| shards.contains(name));
                name.map(|name| shards.tensor(name)).transpose()
            })?;
            refuse_labels(&tensors[&format!("{LOGITS}.weight")], folder)?;
            (pooler, tensors)
        }
        // So does sentence-transformers take a network that comes without its files.
        (Modules::None, _) if checkpoint.config.encoder.is_some() => {
            (Pooler::new(Task::Embed, Pooling::Mean, Vec::new()), Tensors::new())
        }
        (Modules::None, _) => return Ok(None),
    };
    modules::read_inputs(folder, &mut pooler)?;
    Ok(Some((pooler, tensors)))
}

/// Takes the pooler's tensors out of `stored`. `keys` are those of `metadata` under the architecture's name.
pub(super) fn of_gguf(
    checkpoint: &Checkpoint,
    metadata: &Settings,
    keys: &Settings,
    stored: &mut Tensors,
) -> Result<Found, Error> {
    if let Some(pooler) = extras::pooler(metadata)? {
        let tensors = pooler.tensor_names().filter_map(|name| stored.remove_entry(&name)).collect();
        return Ok(Some((pooler, tensors)));
    }
    let (family, pooling_type) = (checkpoint.family, keys.get("pooling_type")?.unwrap_or(0));
    // The file of a cross-encoder that has lost all of its head still names its label.
    let is_classifier = pooling_type == RANK_POOLING
        || stored.keys().any(|name| name.starts_with("cls."))
        || pooling_type == 0 && keys.value("classifier.output_labels").is_some();
    if let Some(classifier) = family.classifier.filter(|_| is_classifier) {
        let (mut pooler, tensors) = classifying(classifier(keys)?, |part, suffix| {
            Ok(stored.remove(&format!("{}.{suffix}", part.stage.name().unwrap_or_default())))
        })?;
        let question = metadata.get::<&str>(spec::text::RERANK_TEMPLATE)?;
        // The converter writes Qwen's own question with the instruction in place, where no other could be given.
        let question = question.filter(|question| *question != qwen3::usual_question());
        pooler.question = question.map(|text| Question::Text(text.into()));
        // It has also put this head in place of the language model's.
        pooler.generates = false;
        return Ok(Some((pooler, tensors)));
    }
    let pooling = match pooling_type {
        0 if qwen3::is_named(family, &metadata.path, qwen3::EMBEDDER) => Pooling::Last,
        0 if checkpoint.config.encoder.is_none() => return Ok(None),
        0 => Pooling::Mean,
        number => spec::pooling(number).ok_or_else(|| keys.unsupported("pooling_type"))?,
    };
    // Only Ollama's files say whether to normalise. llama.cpp's server always does.
    let normalise = keys.get("normalize_embeddings")?.unwrap_or(true).then_some(Stage::Normalize);
    let dense = family.dense_layers.iter().map(|name| Stage::dense(name, Activation::Identity));
    let pooler = Pooler::new(Task::Embed, pooling, dense.chain(normalise).collect());
    let tensors = pooler.tensor_names().filter_map(|name| stored.remove_entry(&name)).collect();
    Ok(Some((pooler, tensors)))
}

/// A cross-encoder's head. `find` gives a part's `weight` or `bias`, if the model has it.
fn classifying(
    Classifier { pooling, parts }: Classifier,
    mut find: impl FnMut(&Part, &str) -> Result<Option<Tensor>, Error>,
) -> Result<(Pooler, Tensors), Error> {
    let mut tensors = Tensors::new();
    for part in &parts {
        for (suffix, is_needed) in [("weight", true), ("bias", part.needs_bias)] {
            let name = format!("{}.{suffix}", part.stage.name().unwrap_or_default());
            match find(part, suffix)? {
                Some(tensor) => drop(tensors.insert(name, tensor)),
                None if is_needed => {
                    let name = format!("{name} (transformers' {}.{suffix})", part.module);
                    return Err(Error::IncompleteHead { name });
                }
                None => {}
            }
        }
    }
    let stages = parts.into_iter().map(|part| part.stage).collect();
    Ok((Pooler::new(Task::Rerank, pooling, stages), tensors))
}

/// A head of the language model's own rows for these tokens.
fn answering(checkpoint: &Checkpoint, tokens: &[usize]) -> Result<(Pooler, Tensors), Error> {
    let head = checkpoint.tensors.get(OUTPUT).unwrap_or(&checkpoint.tensors[EMBED]);
    let mut bytes = Vec::new();
    for &token in tokens {
        bytes.extend(head.row(token)?.to_f32()?.into_iter().flat_map(f32::to_le_bytes));
    }
    let name = format!("{LOGITS}.weight");
    let rows = Tensor::from_bytes(&name, DType::F32, &[tokens.len(), head.cols()], bytes)?;
    let stages = vec![Stage::dense(LOGITS, Activation::Identity)];
    Ok((Pooler::new(Task::Rerank, Pooling::Last, stages), Tensors::from([(name, rows)])))
}

/// The first files of Qwen3-Reranker are those of a chat model, which answers with one of two words.
fn by_name(checkpoint: &Checkpoint) -> Result<Found, Error> {
    #[derive(Default, Deserialize)]
    struct File {
        model: Model,
    }
    #[derive(Default, Deserialize)]
    struct Model {
        vocab: HashMap<String, usize>,
    }
    let tokens = match &checkpoint.text.vocabulary {
        Vocabulary::Gguf(it) => {
            qwen3::ANSWERS.map(|word| it.tokens.iter().position(|it| it == word))
        }
        Vocabulary::Json { tokenizer, .. } => {
            let file: File = serde_json::from_str(tokenizer).unwrap_or_default();
            qwen3::ANSWERS.map(|word| file.model.vocab.get(word).copied())
        }
    };
    let [Some(yes), Some(no)] = tokens else { return Ok(None) };
    answering(checkpoint, &[yes, no]).map(Some)
}

/// Gives a decoder that reranks its question, and refuses what the engine cannot do with a decoder.
fn complete(pooler: &mut Pooler, checkpoint: &Checkpoint, path: &Path) -> Result<(), Error> {
    if checkpoint.config.encoder.is_some() {
        pooler.generates = false;
        return Ok(());
    }
    if pooler.modes != [Pooling::Last] {
        return Err(Error::unsupported(path, "a decoder that pools more than its last token"));
    }
    if pooler.task == Task::Rerank && pooler.question.is_none() {
        if checkpoint.family.name != qwen3::QWEN3.name {
            return Err(Error::unsupported(path, "a decoder that reranks without a template"));
        }
        pooler.question = Some(Question::Text(qwen3::QUESTION.into()));
        pooler.default_prompt.get_or_insert_with(|| qwen3::INSTRUCTION.into());
    }
    Ok(())
}

/// Checks that each stage takes what the one before it gives.
fn check_shapes(
    pooler: &Pooler,
    tensors: &Tensors,
    checkpoint: &Checkpoint,
    path: &Path,
) -> Result<(), Error> {
    if !(1..=6).contains(&pooler.modes.len()) || pooler.max_tokens == Some(0) {
        return Err(Error::malformed(
            path,
            "it must pool in one to six ways, and take some tokens",
        ));
    }
    let mut width = pooler.modes.len() * checkpoint.config.hidden_size;
    let mut last = None;
    for stage in &pooler.stages {
        let Some(name) = stage.name() else { continue };
        let weight = format!("{name}.weight");
        let weight = tensors.get(&weight).ok_or(Error::IncompleteHead { name: weight })?;
        match stage {
            // Some converters drop the first size of a matrix with one row.
            Stage::Dense { .. } if weight.shape() == [width] => width = 1,
            Stage::Dense { .. } => width = weight.expect_shape(&[weight.rows(), width])?.rows(),
            _ => drop(weight.expect_shape(&[width])?),
        }
        tensors.get(&format!("{name}.bias")).map(|it| it.expect_shape(&[width])).transpose()?;
        last = Some(weight);
    }
    // A decoder may have a logit for each of its two answers.
    let has_answers = checkpoint.config.encoder.is_none() && width == 2;
    match last {
        _ if pooler.task == Task::Embed || has_answers || width == 1 => Ok(()),
        Some(last) => refuse_labels(last, path),
        None => Err(Error::IncompleteHead { name: format!("{LOGITS}.weight") }),
    }
}

fn refuse_labels(logits: &Tensor, path: &Path) -> Result<(), Error> {
    match logits.rows() {
        1 => Ok(()),
        labels => {
            let feature = format!("a classifier of {labels} labels in place of one score");
            Err(Error::unsupported(path, feature))
        }
    }
}
