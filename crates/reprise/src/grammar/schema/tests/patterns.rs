//! Patterns mean what they do in ECMAScript.

use serde_json::json;

use super::assert_takes;
use crate::grammar::schema::graph::{Fuel, Side};
use crate::grammar::schema::pattern::Pattern;
use crate::support::Random;

#[test]
fn ecmascript_spellings_are_read() {
    for (pattern, valid, invalid) in [
        (r"^[^[\]]+$", json!(["a"]), json!(["[", "]"])),
        (r"^[\w-.]+$", json!(["a-."]), json!(["é", ","])),
        (r"^[a&&b~~+--]+$", json!(["a&b~,"]), json!(["c"])),
        (r"^[^]$|^a[]", json!(["\n"]), json!(["ab"])),
        (r"^{a}{2}x{,1}]$", json!(["{a}}]"]), json!(["{a}]"])),
        (r"^\/\<\cJ\0[\b]$", json!(["/<\n\u{0}\u{8}"]), json!(["/"])),
        (r"^\uD83E\uDD89[\u0041-\uDFFF]\u{42}$", json!(["🦉éB"]), json!(["🦉!B"])),
        (r"^(?<$name>a)(?<stop>b)$", json!(["ab"]), json!(["a"])),
        (r"^.$", json!(["é"]), json!(["\r", "\u{2028}"])),
        (r"^[\s\S][\w\W]$", json!(["\u{FEFF}é"]), json!(["a"])),
        // Python and Rust take these for a digit and a letter.
        (r"^\D\W$", json!(["a-", "é€"]), json!(["٣-", "aé", "1-"])),
        (r"(?is)\A[[:alpha:]]\p{Greek}.\z", json!(["Aβ\n"]), json!(["1β."])),
        (r"(^|-)a\b", json!(["a", "b-a."]), json!(["ba", "ab"])),
    ] {
        assert_takes(json!({ "type": "string", "pattern": pattern }), valid, invalid);
    }
}

#[test]
fn lookaheads_are_enforced() {
    for (pattern, valid, invalid) in [
        (r"^(?!-?\.?$)-?\d*\.?\d*$", json!(["-1.", ".5"]), json!(["", "-", "-."])),
        (r"^(?=.*\d)(?=.*[A-Z]).{4,40}$", json!(["a1bC"]), json!(["abcD", "a1bc", "1A"])),
        (r"^-?(?=[\d.]{1,5}$)\d+(\.\d+)?$", json!(["-12.45"]), json!(["123.45"])),
        (r"^((?!ab).)*$", json!(["ba", "aacb"]), json!(["cab"])),
        (r"^(?!(if|else|while)$)[a-z]+$", json!(["i", "iff"]), json!(["if", "while"])),
    ] {
        assert_takes(json!({ "type": "string", "pattern": pattern }), valid, invalid);
    }
}

fn random_pattern(random: &mut Random, depth: usize) -> String {
    const ATOMS: [&str; 9] = ["a", "b", "-", "[ab]", ".", "^", "$", r"\b", "a"];
    if depth == 0 {
        return ATOMS[random.below(ATOMS.len())].into();
    }
    let (a, b) = (random_pattern(random, depth - 1), random_pattern(random, depth - 1));
    match random.below(10) {
        0 => format!("(?={a}){b}"),
        1 => format!("(?!{a}){b}"),
        2 => format!("^(?!{a}){b}"),
        3 => format!("({a}|{b})"),
        4 => format!("({a}{b})*"),
        5 => format!("({a}b){{1,2}}{b}"),
        6 => format!("(({a})+)?{b}"),
        _ => a + &b,
    }
}

#[test]
fn random_patterns_match_what_a_backtracking_engine_finds() {
    let mut texts = vec![String::new()];
    for index in 0..121 {
        texts.extend(["a", "b", "-"].map(|last| format!("{}{last}", texts[index])));
    }
    let (mut random, mut compared) = (Random(1), 0);
    for _ in 0..300 {
        let depth = 1 + random.below(3);
        let source = random_pattern(&mut random, depth);
        // That engine refuses to repeat what reads nothing.
        let Ok(oracle) = fancy_regex::Regex::new(&source) else { continue };
        let Ok(pattern) = Pattern::new(&source, Side::Narrow, &Fuel::new()) else { continue };
        for text in &texts {
            assert_eq!(
                pattern.matches(text),
                oracle.is_match(text).unwrap(),
                "{source} on {text:?}"
            );
        }
        compared += 1;
    }
    assert!(compared > 250, "{compared}");
}

#[test]
fn rusts_operations_on_classes_are_read() {
    for pattern in ["^[a-z&&[^aeiou]]+$", "^[a-z--[aeiou]]+$"] {
        super::assert_takes(
            json!({ "type": "string", "pattern": pattern }),
            json!(["bcd"]),
            json!(["a]", "bad"]),
        );
    }
}
