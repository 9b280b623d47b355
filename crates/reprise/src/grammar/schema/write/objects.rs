//! Writes objects.

use std::rc::Rc;

use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use super::keys::FreeKeys;
use super::{Writer, Written, counted};
use crate::grammar::schema::alternatives::{MAX_ALTERNATIVES, TOO_MANY};
use crate::grammar::schema::graph::{
    ANYTHING, Fuel, Id, NOTHING, Outcome, Place, Refusal, text_fuel,
};
use crate::grammar::schema::shape::{Count, Key, Object};

/// Optional properties in a row. Any of them may come next, so the parser holds them all at each key.
const MAX_OPTIONAL: usize = 500;

/// An object as the normal form has it.
#[derive(Clone)]
struct Plain {
    /// A key that must be absent has [`NOTHING`].
    properties: IndexMap<Key, Id>,
    required: IndexSet<Key>,
    free: FreeKeys,
    size: Count,
}

impl Writer<'_> {
    pub(super) fn object(&mut self, object: &Object, written: &mut Written) -> Outcome<()> {
        let mut keys = IndexSet::<Key>::from_iter(object.keys().cloned());
        for (names, _) in &object.names {
            keys.extend(
                self.graph.outline(*names)?.values.iter().filter_map(Value::as_str).map(Key::from),
            );
        }
        let mut properties = IndexMap::new();
        for key in keys {
            let value = self.graph.value_of(object, &key)?;
            let is_empty = self.is_empty(value)?;
            if is_empty && object.required.contains(&key) {
                return Ok(());
            }
            properties.insert(key, if is_empty { NOTHING } else { value });
        }
        let free = self.free_keys(object, &properties, &mut written.refusals)?;
        let mut plain =
            Plain { properties, required: object.required.clone(), free, size: object.size };

        let mut refuse = |place: &Option<Place>, reason: &str| {
            written.refusals.push(Refusal::new(&place.clone().unwrap_or_default(), reason));
        };
        let optional = plain.most_optional_in_a_row();
        if optional > MAX_OPTIONAL {
            let reason = format!(
                "it has {optional} optional properties in a row, and the limit is {MAX_OPTIONAL}; \
                 make some required, or group them in inner objects"
            );
            refuse(&object.properties_place, &reason);
            plain.properties.retain(|key, _| object.required.contains(key));
            plain.free = FreeKeys::Any(ANYTHING);
        }
        let sized = plain.clone().sized(&self.graph.fuel).unwrap_or_else(|reason| {
            refuse(&object.size_place, reason);
            vec![Plain { size: Count::default(), ..plain }]
        });
        written.cases.extend(sized.iter().map(Plain::case));
        Ok(())
    }
}

impl Plain {
    fn optional(&self) -> impl Iterator<Item = &Key> {
        let is_optional =
            |&(key, &value): &(&Key, &Id)| value != NOTHING && !self.required.contains(key);
        self.properties.iter().filter(is_optional).map(|(key, _)| key)
    }

    fn most_optional_in_a_row(&self) -> usize {
        let allowed = self.properties.iter().filter(|&(_, &value)| value != NOTHING);
        let keys = Vec::from_iter(allowed.map(|(key, _)| key));
        keys.split(|key| self.required.contains(*key)).map(<[_]>::len).max().unwrap_or(0)
    }

    /// llguidance counts only free keys. So optional properties are decided one by one, until the size needs no more.
    fn sized(self, fuel: &Fuel) -> Result<Vec<Self>, &'static str> {
        let (mut open, mut done, mut needs_distinct_keys) = (vec![self], Vec::new(), false);
        while let Some(mut plain) = open.pop() {
            fuel.spend(plain.properties.keys().map(|key| text_fuel(key)).sum())?;
            let (required, optional) = (plain.required.len(), plain.optional().count());
            let first = plain.optional().next().map(Rc::clone);
            let missing = plain.size.least.saturating_sub(required);
            let room = plain.size.most.map(|most| most as isize - required as isize);
            // A grammar cannot keep free keys from repeating, so only one of them is sure to count.
            let has_free_keys = !plain.free.is_closed();
            if missing > optional + usize::from(has_free_keys)
                || room.is_some_and(|room| room < missing as isize)
            {
                needs_distinct_keys |= has_free_keys && missing > optional + 1;
            } else if optional == 0 {
                done.push(plain);
            } else if room == Some(0) {
                let required = &plain.required;
                plain
                    .properties
                    .iter_mut()
                    .filter(|(key, _)| !required.contains(*key))
                    .for_each(|(_, value)| *value = NOTHING);
                done.push(plain);
            } else if missing == 0 && room.is_none_or(|room| optional as isize <= room) {
                if room.is_some() {
                    plain.free = FreeKeys::Any(NOTHING);
                }
                done.push(Self { size: Count::default(), ..plain });
            } else if let Some(key) = first {
                let mut without = plain.clone();
                without.properties.insert(Rc::clone(&key), NOTHING);
                plain.required.insert(key);
                open.extend([without, plain]);
            }
            if done.len() > MAX_ALTERNATIVES {
                return Err(TOO_MANY);
            }
        }
        if done.is_empty() && needs_distinct_keys {
            return Err("a grammar cannot keep keys from repeating; name them under `properties`");
        }
        Ok(done)
    }

    fn case(&self) -> Value {
        let is_closed = self.free.is_closed();
        let mut case =
            counted("object", if is_closed { Count::default() } else { self.size }, "Properties");
        let shown = self.properties.iter().filter(|&(_, &value)| value != NOTHING || !is_closed);
        if shown.clone().next().is_some() {
            case["properties"] = shown.map(|(key, value)| (&**key, value.0)).collect();
        }
        if !self.required.is_empty() {
            case["required"] = self.required.iter().map(|key| &**key).collect();
        }
        match &self.free {
            FreeKeys::Any(ANYTHING) => {}
            FreeKeys::Any(value) => case["additionalProperties"] = value.0.into(),
            FreeKeys::Matching(patterns) => {
                case["patternProperties"] =
                    patterns.iter().map(|(regex, value)| (format!("^{regex}$"), value.0)).collect();
                case["additionalProperties"] = NOTHING.0.into();
            }
        }
        case
    }
}
