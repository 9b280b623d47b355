//! Writes constants, numbers and strings.

use indexmap::IndexSet;
use serde_json::{Value, json};

use super::{Writer, Written, counted};
use crate::grammar::schema::graph::{Outcome, Refusal};
use crate::grammar::schema::number::{Bound, MAX_BOUND, MAX_EXACT, Number, Step};
use crate::grammar::schema::shape::Text;

/// llguidance spells a bound out digit by digit, so one that is nearer to zero than this is moved.
const MIN_BOUND: f64 = 1e-20;

/// One case for each type among the values.
pub fn listed(values: &IndexSet<Value>) -> Vec<Value> {
    let types: [fn(&Value) -> bool; 4] =
        [Value::is_string, Value::is_number, Value::is_boolean, Value::is_null];
    let case = |is_of_type: fn(&Value) -> bool| match Vec::from_iter(
        values.iter().filter(|value| is_of_type(value)),
    )
    .as_slice()
    {
        [] => None,
        [Value::Null] => Some(json!({ "type": "null" })),
        [Value::Bool(_), _] => Some(json!({ "type": "boolean" })),
        values => Some(json!({ "enum": values })),
    };
    types.into_iter().filter_map(case).collect()
}

pub fn number(number: &Number, refusals: &mut Vec<Refusal>) -> Option<Value> {
    // `inward` is 1 for a minimum, and -1 for a maximum.
    let writable = |Bound { value, is_exclusive }, inward: f64| {
        let turned = value * inward;
        let (turned, is_exclusive) = match turned {
            _ if turned < -MAX_BOUND => (-MAX_BOUND, false),
            // It may have been rounded outwards when it was read.
            _ if turned.abs() >= MAX_EXACT && turned != -MAX_BOUND => (turned.next_up(), false),
            _ if number.is_integer && is_exclusive => (turned.floor() + 1.0, false),
            _ if number.is_integer => (turned.ceil(), false),
            _ if turned > 0.0 && turned < MIN_BOUND => (MIN_BOUND, false),
            _ if turned < 0.0 && turned > -MIN_BOUND => (0.0, false),
            _ => (turned, is_exclusive),
        };
        Bound { value: turned * inward + 0.0, is_exclusive }
    };
    let minimum = number.minimum.map(|bound| writable(bound, 1.0));
    let maximum = number.maximum.map(|bound| writable(bound, -1.0));
    if (Number { minimum, maximum, ..number.clone() }).is_empty() {
        return None;
    }
    let mut case = json!({ "type": if number.is_integer { "integer" } else { "number" } });
    for (bound, names) in
        [(minimum, ["minimum", "exclusiveMinimum"]), (maximum, ["maximum", "exclusiveMaximum"])]
    {
        if let Some(Bound { value, is_exclusive }) = bound {
            case[names[usize::from(is_exclusive)]] = value.into();
        }
    }
    if let Some(((&first, others), place)) =
        number.multiple_of.split_first().zip(number.step_place.as_ref())
    {
        let step = others.iter().copied().try_fold(first, Step::and).unwrap_or_else(|| {
            refusals.push(Refusal::new(place, "with the other steps, it has too many digits"));
            first
        });
        case["multipleOf"] = step.value().into();
    }
    Some(case)
}

impl Writer<'_> {
    pub(super) fn text(&mut self, text: &Text, written: &mut Written) -> Outcome<()> {
        let mut text = text.clone();
        loop {
            match self.graph.has_text(&text)? {
                Some(true) => break,
                Some(false) => return Ok(()),
                None => {
                    let reason =
                        "it is too complex beside the string's other demands; use fewer of them";
                    written
                        .refusals
                        .extend(text.patterns.pop().map(|(_, place)| Refusal::new(&place, reason)));
                }
            }
        }
        let mut case = counted("string", text.length, "Length");
        // A schema has a keyword only once, so further patterns go under `allOf`.
        let mut patterns = self.graph.regexes(&text).into_iter().map(|regex| format!("^{regex}$"));
        if let Some(first) = patterns.next() {
            case["pattern"] = first.into();
        }
        if patterns.len() > 0 {
            case["allOf"] = patterns.map(|pattern| json!({ "pattern": pattern })).collect();
        }
        written.cases.push(case);
        Ok(())
    }
}
