//! Changes the header of a GGUF file.

use std::collections::BTreeMap;

use serde_json::{Value, json};

pub fn type_id(value: &Value) -> u32 {
    match value {
        Value::Number(number) if number.is_f64() => 6,
        Value::Number(_) => 5,
        Value::Bool(_) => 7,
        Value::String(_) => 8,
        _ => 9,
    }
}

pub fn put(out: &mut Vec<u8>, value: &Value) {
    match value {
        Value::Number(number) if number.is_f64() => {
            out.extend((number.as_f64().unwrap() as f32).to_le_bytes())
        }
        Value::Number(number) => out.extend((number.as_i64().unwrap() as i32).to_le_bytes()),
        Value::Bool(flag) => out.push(u8::from(*flag)),
        Value::String(text) => {
            out.extend((text.len() as u64).to_le_bytes());
            out.extend(text.as_bytes());
        }
        Value::Array(items) => {
            out.extend(type_id(&items[0]).to_le_bytes());
            out.extend((items.len() as u64).to_le_bytes());
            items.iter().for_each(|item| put(out, item));
        }
        other => panic!("GGUF cannot hold {other}"),
    }
}

/// The file with these keys set, or removed if null, and with other endings in its tensors' names. A new
/// architecture takes the keys of the old.
pub fn rewritten(file: &[u8], changes: Value, renames: &[(&str, &str)]) -> Vec<u8> {
    let mut keys = read_keys(file);
    let mut rest =
        &file[24 + keys.iter().map(|(key, it)| 8 + key.len() + it.len()).sum::<usize>()..];
    if let Some(new) = changes["general.architecture"].as_str() {
        let old = format!("{}.", str::from_utf8(&keys["general.architecture"][12..]).unwrap());
        let rename =
            |key: String| key.strip_prefix(&old).map(|it| format!("{new}.{it}")).unwrap_or(key);
        keys = keys.into_iter().map(|(key, bytes)| (rename(key), bytes)).collect();
    }
    for (key, value) in changes.as_object().unwrap() {
        keys.remove(key);
        if !value.is_null() {
            put(keys.entry(key.clone()).or_insert(type_id(value).to_le_bytes().into()), value);
        }
    }
    let mut out = [&file[..16], &(keys.len() as u64).to_le_bytes()].concat();
    for (key, bytes) in keys {
        put(&mut out, &json!(key));
        out.extend(bytes);
    }
    for _ in 0..number(&mut &file[8..], 8) {
        let len = number(&mut rest, 8);
        let name = str::from_utf8(rest.split_off(..len).unwrap()).unwrap();
        let renamed =
            renames.iter().find_map(|(old, new)| Some(name.strip_suffix(old)?.to_owned() + new));
        put(&mut out, &json!(renamed.unwrap_or(name.into())));
        let rank = usize::from(rest[0]);
        out.extend(rest.split_off(..16 + 8 * rank).unwrap());
    }
    out.resize(out.len().next_multiple_of(32), 0);
    out.extend(&file[(file.len() - rest.len()).next_multiple_of(32)..]);
    out
}

fn number(rest: &mut &[u8], len: usize) -> usize {
    let bytes = rest.split_off(..len).unwrap();
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte))
}

/// The bytes of each key's type and value.
pub fn read_keys(file: &[u8]) -> BTreeMap<String, Vec<u8>> {
    fn skip(rest: &mut &[u8], kind: usize) {
        let len = match kind {
            8 => number(rest, 8),
            9 => {
                let (kind, count) = (number(rest, 4), number(rest, 8));
                return (0..count).for_each(|_| skip(rest, kind));
            }
            _ => [1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8][kind],
        };
        *rest = &rest[len..];
    }
    let rest = &mut &file[16..];
    let entries = (0..number(rest, 8)).map(|_| {
        let len = number(rest, 8);
        let (key, start) = (str::from_utf8(rest.split_off(..len).unwrap()).unwrap(), *rest);
        let kind = number(rest, 4);
        skip(rest, kind);
        (key.into(), start[..start.len() - rest.len()].into())
    });
    entries.collect()
}
