//! Reads types, constants, and the keywords for strings and numbers.

use std::rc::Rc;

use serde_json::Value;

use super::{Keyword, Reader, Reading, formats};
use crate::grammar::schema::graph::{ANYTHING, Id, NOTHING, Node, Side};
use crate::grammar::schema::number::{Bound, MAX_BOUND, MAX_EXACT, Number, Step};
use crate::grammar::schema::shape::{Array, Count, Key, KeyRule, Keys, Kind, Object, Text};

impl<'a> Reader<'a> {
    pub(super) fn types(&mut self, types: &'a Value, side: Side) -> Reading {
        let node = match types.as_str() {
            None if types.is_object() && self.document.draft == 3 => {
                return self.schema(types, side);
            }
            None => {
                let list =
                    types.as_array().ok_or("it must be a type's name, or an array of them")?;
                let options: Result<Vec<_>, _> =
                    list.iter().map(|one| self.types(one, side)).collect();
                return Ok(self.graph.any(options?));
            }
            Some("any") => return Ok(ANYTHING),
            Some("null") => Node::Values(vec![Value::Null]),
            Some("boolean") => Node::Values(vec![true.into(), false.into()]),
            Some(name @ ("number" | "integer")) => Node::Only(Kind::Number(Number {
                is_integer: name == "integer",
                ..Number::default()
            })),
            Some("string") => Node::Only(Kind::Text(Text::default())),
            Some("array") => Node::Only(Kind::Array(Array::default())),
            Some("object") => Node::Only(Object::default().into()),
            Some(_) => {
                return Err(format!(
                    "{types} is no type; use null, boolean, integer, number, string, array or object"
                ));
            }
        };
        Ok(self.graph.add(node))
    }

    /// An array or an object becomes a shape, so that only scalars are ever compared.
    pub(super) fn constants(&mut self, constants: &[Value]) -> Reading {
        let (mut scalars, mut options) = (Vec::new(), Vec::new());
        for constant in constants {
            let mut single = |inner| self.constants(std::slice::from_ref(inner));
            let kind = match constant {
                Value::Array(items) => Kind::Array(Array {
                    length: Count { least: items.len(), most: Some(items.len()) },
                    prefix: items.iter().map(single).collect::<Result<_, _>>()?,
                    ..Array::default()
                }),
                Value::Object(members) => {
                    let mut object = Object::default();
                    for (key, inner) in members {
                        object.properties.insert(key.as_str().into(), single(inner)?);
                    }
                    object.required.extend(object.properties.keys().map(Rc::clone));
                    let keys = Keys::Other(sorted(members.keys()), Vec::new());
                    object.rules.push(KeyRule { keys, value: NOTHING });
                    object.into()
                }
                scalar => {
                    scalars.push(canonical(scalar)?);
                    continue;
                }
            };
            options.push(self.graph.add(Node::Only(kind)));
        }
        options.extend((!scalars.is_empty()).then(|| self.graph.add(Node::Values(scalars))));
        Ok(self.graph.any(options))
    }

    pub(super) fn text(&mut self, keyword: Keyword) -> Reading {
        let source = match keyword.name {
            "pattern" => keyword.value.as_str().ok_or("it must be a string")?.into(),
            "format" => match keyword.value.as_str().and_then(formats::pattern) {
                Some(source) => source,
                None => return Ok(ANYTHING),
            },
            _ => {
                return Ok(self
                    .constraint(Kind::Text(Text { length: count(keyword)?, ..Text::default() })));
            }
        };
        let patterns = vec![(self.graph.add_pattern(&source, keyword.side)?, self.place(keyword))];
        Ok(self.constraint(Kind::Text(Text { patterns, ..Text::default() })))
    }

    pub(super) fn bound(&mut self, Keyword { schema, name, value, .. }: Keyword) -> Reading {
        let (is_minimum, is_exclusive) = match name {
            // In draft 4, these are flags on the other two.
            "exclusiveMinimum" | "exclusiveMaximum" if value.is_boolean() => return Ok(ANYTHING),
            "minimum" => (true, schema["exclusiveMinimum"] == true),
            "maximum" => (false, schema["exclusiveMaximum"] == true),
            _ => (name == "exclusiveMinimum", true),
        };
        let bound = Bound { value: value.as_f64().ok_or("it must be a number")?, is_exclusive };
        let inward = if is_minimum { 1.0 } else { -1.0 };
        if bound.value * inward >= MAX_BOUND {
            return Err(format!("numbers beyond {MAX_BOUND:e} cannot be enforced; use a string"));
        }
        let (minimum, maximum) = (is_minimum.then_some(bound), (!is_minimum).then_some(bound));
        Ok(self.constraint(Kind::Number(Number { minimum, maximum, ..Number::default() })))
    }

    pub(super) fn multiple(&mut self, keyword: Keyword) -> Reading {
        let step = keyword
            .value
            .as_f64()
            .filter(|step| *step > 0.0)
            .ok_or("it must be a positive number")?;
        let step = Step::new(step).ok_or("this step cannot be enforced; use a rounder one")?;
        let (multiple_of, step_place) = (vec![step], Some(self.place(keyword)));
        Ok(self.constraint(Kind::Number(Number { multiple_of, step_place, ..Number::default() })))
    }

    pub(super) fn constraint(&mut self, kind: Kind) -> Id {
        self.graph.add(Node::Constraint(kind))
    }
}

/// The bound that a keyword such as `minItems` or `maxLength` sets.
pub(super) fn count(keyword: Keyword) -> Result<Count, String> {
    let count = keyword.value.as_f64().filter(|count| *count >= 0.0 && count.fract() == 0.0);
    let count = count.ok_or("it must be a whole number that is not negative")?;
    Ok(match keyword.name.starts_with("min") {
        true => Count::at_least(count as usize),
        // No answer is this long. Such a bound is how some languages say that there is none.
        false if count >= f64::from(i32::MAX) => Count::default(),
        false => Count::at_most(count as usize),
    })
}

pub(super) fn sorted<'a>(keys: impl IntoIterator<Item = &'a String>) -> Rc<[Key]> {
    let mut keys = Vec::from_iter(keys.into_iter().map(|key| Key::from(key.as_str())));
    keys.sort();
    keys.into()
}

/// To JSON Schema, 1.0 is 1.
fn canonical(scalar: &Value) -> Result<Value, String> {
    match scalar.as_f64() {
        Some(number) if number.abs() >= MAX_EXACT => {
            Err(format!("{scalar} is too large to be written exactly; make it a string"))
        }
        Some(number) if number.fract() == 0.0 => Ok((number as i64).into()),
        _ => Ok(scalar.clone()),
    }
}
