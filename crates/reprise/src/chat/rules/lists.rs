//! Rules for an array's items and an object's members, without the brackets.

use super::lark::{EMPTY, Lark};

/// The rule for one entry of a list, and whether it must be there.
pub struct Entry {
    pub rule: String,
    pub is_required: bool,
}

/// Any number of like entries at a list's end.
pub struct Others {
    pub rule: String,
    pub least: u64,
    pub most: Option<u64>,
}

/// The rest of a list: as it goes on from the list's start, and as it goes on after an entry.
struct Rest {
    at_start: String,
    after_entry: String,
}

impl Rest {
    fn new(others: Option<Others>, separator: &str) -> Self {
        let Some(Others { rule, least, most }) = others.filter(|others| others.most != Some(0))
        else {
            return Self { at_start: EMPTY.into(), after_entry: EMPTY.into() };
        };
        let repeated = |least: u64, most: Option<u64>| match most {
            Some(0) => String::new(),
            Some(most) => format!("({separator} {rule}){{{least},{most}}}"),
            None => format!("({separator} {rule}){{{least},}}"),
        };
        let later = repeated(least.saturating_sub(1), most.map(|most| most - 1));
        let at_start = format!("({rule} {later}){}", if least == 0 { "?" } else { "" });
        Self { at_start, after_entry: repeated(least, most) }
    }
}

/// Members in this order, of which any that is not required may be left out.
pub fn members(
    lark: &mut Lark,
    members: &[Entry],
    others: Option<Others>,
    separator: &str,
) -> String {
    let mut rest = Rest::new(others, separator);
    if separator.is_empty() {
        let member = |Entry { rule, is_required }: &Entry| {
            format!("({rule}){} ", if *is_required { "" } else { "?" })
        };
        return String::from_iter(members.iter().map(member)) + &rest.at_start;
    }
    for Entry { rule, is_required } in members.iter().rev() {
        let given = format!("{rule} {}", rest.after_entry);
        let or = |other: &str| if *is_required { String::new() } else { format!(" | {other}") };
        rest = Rest {
            at_start: lark.rule(&format!("{given}{}", or(&rest.at_start))),
            after_entry: lark.rule(&format!("{separator} {given}{}", or(&rest.after_entry))),
        };
    }
    rest.at_start
}

/// Items in this order, which may end before any that is not required.
pub fn items(lark: &mut Lark, items: &[Entry], others: Option<Others>, separator: &str) -> String {
    let mut rest = Rest::new(others, separator);
    for Entry { rule, is_required } in items.iter().rev() {
        let given = lark.rule(&format!("{rule} {}", rest.after_entry));
        let optional = if *is_required { "" } else { "?" };
        rest = Rest {
            at_start: format!("{given}{optional}"),
            after_entry: format!("({separator} {given}){optional}"),
        };
    }
    rest.at_start
}
