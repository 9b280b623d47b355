//! How embeddings of n-grams are stored. Both formats call them PLE, for per-layer embeddings.

use std::ops::Range;

use crate::config::within;
use crate::gguf::write::keys::Keys;
use crate::settings::Settings;
use crate::tensor_map::TensorMap;
use crate::{Error, Ngrams};

/// The one layer in a list, if it has any.
fn only_layer(keys: &Settings, key: &str) -> Result<Option<usize>, Error> {
    match keys.list(key)?.unwrap_or_default()[..] {
        [] => Ok(None),
        [layer] => Ok(Some(layer)),
        _ => Err(keys.unsupported(key)),
    }
}

pub(super) fn from_json(s: &Settings) -> Result<Option<Ngrams>, Error> {
    let Some(layer) = only_layer(s, "ple_layer_ids")? else { return Ok(None) };
    let bounded = |key: &str, limit| {
        let size = s.require(key)?;
        within(key, size, limit)
            .map(|()| size)
            .map_err(|problem| Error::malformed(&s.path, problem))
    };
    let (longest, least_rows) =
        (bounded("ngram_size", 8)?, bounded("ngram_vocab_size_base", 1 << 30)?);
    let heads = (longest - 1) * bounded("heads_per_ngram", 32)?;
    let width: usize = s.get("ple_embed_dim")?.unwrap_or(s.require("hidden_size")?);
    let end_tokens = s.list("eos_token_id").unwrap_or_default().unwrap_or_default();
    Ok(Some(Ngrams {
        // The config counts from one.
        layer: layer.wrapping_sub(1),
        multipliers: multipliers(
            s.require::<usize>("seed")? as u64,
            bounded("vocab_size", 1 << 24)? as u64,
            longest,
        ),
        heads: prime_ranges(least_rows).take(heads).collect(),
        head_dim: width.checked_div(heads).unwrap_or(0),
        taps: s.require("ple_conv_kernel_size")?,
        end_token: end_tokens.first().copied().map_or_else(|| s.require("eos_token_id"), Ok)?,
    }))
}

/// Odd numbers from SplitMix64, small enough that a product with any token fits 63 bits.
fn multipliers(seed: u64, vocab_size: u64, count: usize) -> Vec<u64> {
    let multiplier = |index: u64| {
        let x = seed.wrapping_add((index + 2).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        2 * ((x ^ (x >> 31)) % (i64::MAX as u64 / vocab_size / 2)) + 1
    };
    (0..count as u64).map(multiplier).collect()
}

/// Ranges that follow each other, and whose lengths are the primes from `least` on.
fn prime_ranges(least: usize) -> impl Iterator<Item = Range<usize>> {
    let primes = (least.max(2)..).filter(|&n| (2..=n.isqrt()).all(|divisor| n % divisor != 0));
    primes.scan(0, |end, len| {
        *end += len;
        Some(*end - len..*end)
    })
}

pub(super) fn from_gguf(keys: &Settings) -> Result<Option<Ngrams>, Error> {
    let Some(layer) = only_layer(keys, "ple.layers")? else { return Ok(None) };
    let list = |key: &str, len: usize| {
        let items = keys.list::<usize>(key)?.filter(|items| items.len() == len);
        items.ok_or_else(|| keys.expected(key, &format!("a list of {len} numbers")))
    };
    let longest: usize = keys.require("ple.ngram_size")?;
    let heads = longest.saturating_sub(1).saturating_mul(keys.require("ple.heads_per_ngram")?);
    let ranges =
        list("ple.head_offsets", heads)?.into_iter().zip(list("ple.head_vocab_sizes", heads)?);
    Ok(Some(Ngrams {
        layer,
        multipliers: list("ple.layer_multipliers", longest)?
            .into_iter()
            .map(|it| it as u64)
            .collect(),
        heads: ranges.map(|(start, len)| start..start.saturating_add(len)).collect(),
        head_dim: keys.require("embedding_length_per_layer_input")?,
        taps: keys.require("ple.conv_kernel")?,
        end_token: keys.require("ple.eos_token_id")?,
    }))
}

/// The multipliers, each head's first row, and each head's number of rows.
fn constants(ngrams: &Ngrams) -> [Vec<u64>; 3] {
    let each_head = |number: fn(&Range<usize>) -> usize| {
        ngrams.heads.iter().map(|it| number(it) as u64).collect()
    };
    [ngrams.multipliers.clone(), each_head(|rows| rows.start), each_head(Range::len)]
}

pub(super) fn to_gguf(ngrams: &Ngrams, keys: &mut Keys) {
    let longest = ngrams.multipliers.len();
    keys.set("ple.layers", vec![ngrams.layer as i32]);
    keys.set("ple.ngram_size", longest);
    keys.set("ple.heads_per_ngram", ngrams.heads.len() / (longest - 1));
    keys.set("ple.conv_kernel", ngrams.taps);
    keys.set("ple.eos_token_id", ngrams.end_token);
    keys.set("embedding_length_per_layer_input", ngrams.head_dim);
    let names = ["ple.layer_multipliers", "ple.head_offsets", "ple.head_vocab_sizes"];
    names.into_iter().zip(constants(ngrams)).for_each(|(name, values)| keys.set(name, values));
}

/// Those of the current layer, if it takes the n-grams.
pub(super) fn layer_tensors(map: &mut TensorMap) -> Result<(), Error> {
    let Some(ngrams) = map.config.ngrams.as_ref().filter(|it| map.layer == Some(it.layer)) else {
        return Ok(());
    };
    let width = map.config.streams_width();
    map.weight("ngram.key", "ple.key_proj", "ple_key")?;
    map.weight("ngram.value", "ple.value_proj", "ple_value")?;
    for part in ["key", "query", "conv"] {
        map.norm_of(
            width,
            &format!("ngram.{part}_norm"),
            &format!("ple.norm_{part}"),
            &format!("ple_norm_{part}"),
        )?;
    }
    let taps = map.take(map.by_format("ple.conv1d.weight", "ple_conv1d.weight"))?;
    map.put_weight("ngram.taps", "ple_conv1d.weight", taps.reshaped(&[width, ngrams.taps])?);
    // A folder repeats what follows from its config, and transformers goes by the copy.
    let names = ["layer_multipliers", "ngram_heads_offsets", "ngram_heads_vocab_sizes"];
    for (name, values) in names.into_iter().zip(constants(ngrams)) {
        map.expect_integers(&format!("ple.ple_embedding.{name}"), &values)?;
    }
    Ok(())
}

pub(super) fn table(map: &mut TensorMap) -> Result<(), Error> {
    const GGUF: &str = "per_layer_token_embd";
    let Some(ngrams) = map.config.ngrams.as_ref().filter(|_| !map.is_adapter()) else {
        return Ok(());
    };
    let module = format!("layers.{}.ple.ple_embedding.ngram_embedding", ngrams.layer);
    let table = map.take_sharded(map.by_format(&module, GGUF))?;
    let rows = ngrams.heads.iter().map(|rows| rows.end).fold(table.rows(), usize::max);
    table.expect_shape(&[rows, ngrams.head_dim])?;
    map.put_weight("ngram.table", &format!("{GGUF}.weight"), table);
    Ok(())
}
