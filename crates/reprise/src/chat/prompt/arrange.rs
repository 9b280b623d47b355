//! A client's turns, rearranged into what the model's template takes.
//!
//! Every text keeps its place, and a mend depends on the turns before it, so a longer chat begins with
//! the same tokens. The exceptions follow templates that rewrite earlier turns themselves, or that have no place
//! for the text beside a call.

use std::mem::take;

use super::Demands;
use super::generic::as_user_text;
use super::turn::{Kind, Link, Origin, Turn};

/// Joins the assistant's turns that the template cannot take one after the other.
pub fn join_calls(turns: Vec<Turn>, demands: &Demands) -> Vec<Turn> {
    let (mut joined, mut turns) = (Vec::<Turn>::new(), turns.into_iter().peekable());
    while let Some(turn) = turns.next() {
        let must_join = match (joined.last().map(Turn::kind), turn.kind()) {
            (Some(last @ (Kind::Answer | Kind::Calls)), Kind::Calls) => {
                demands.refuses(last, Kind::Calls)
            }
            (Some(Kind::Calls), Kind::Answer) => {
                turns.peek().is_some_and(|next| next.kind() == Kind::Result)
                    && (demands.refuses(Kind::Calls, Kind::Answer)
                        || demands.refuses(Kind::Answer, Kind::Result))
            }
            _ => false,
        };
        match joined.last_mut() {
            Some(last) if must_join => last.join(turn),
            _ => joined.push(turn),
        }
    }
    joined
}

pub fn arrange(turns: Vec<Turn>, demands: &Demands) -> Vec<Turn> {
    // Whether a text can stay beside its call depends on the turns that the first pass makes.
    let turns = connect(open(turns, demands), demands);
    let mut turns = connect(free_texts(turns, demands), demands);

    let has_instructions = turns.first().is_some_and(|turn| turn.kind() == Kind::System);
    if demands.needs_user && turns.iter().all(|turn| turn.kind() != Kind::User) {
        turns.insert(has_instructions.into(), Turn::new("user", BLANK, Origin::default()));
    }
    if has_instructions
        && demands.shows_system_in_last_turn
        && let Some(user) = turns.iter().rposition(|turn| turn.kind() == Kind::User)
        && user + 1 < turns.len()
    {
        // This is where it stood while that turn was the last.
        let question = turns.remove(user);
        turns[0].role = "user".into();
        turns[0].join(question);
        turns[..user].rotate_left(1);
    }
    for turn in &mut turns {
        if turn.content.is_empty() && demands.needs_text.contains(&turn.kind()) {
            turn.content = BLANK.into();
        }
    }
    turns
}

/// The text of a turn that has nothing to say.
const BLANK: &str = " ";

/// Makes one turn of the system messages at the start.
fn open(turns: Vec<Turn>, demands: &Demands) -> Vec<Turn> {
    let mut turns = turns.into_iter().peekable();
    let mut first = turns.next_if(|turn| turn.kind() == Kind::System);
    if let Some(first) = &mut first {
        while let Some(more) = turns.next_if(|turn| turn.kind() == Kind::System) {
            first.join(more);
        }
        if !demands.takes_first_system {
            first.role = "user".into();
            if let Some(question) = turns.next_if(|turn| turn.kind() == Kind::User) {
                first.join(question);
            }
        }
    }
    first.into_iter().chain(turns).collect()
}

/// Mends each place where the template refuses one kind of turn after another.
fn connect(turns: Vec<Turn>, demands: &Demands) -> Vec<Turn> {
    let mut chain = Chain { turns: Vec::new(), demands };
    turns.into_iter().for_each(|turn| chain.push(turn));
    chain.prepare_for(Kind::Edge);
    chain.turns
}

struct Chain<'a> {
    turns: Vec<Turn>,
    demands: &'a Demands,
}

impl Chain<'_> {
    fn push(&mut self, mut turn: Turn) {
        let is_refused = self.refuses(turn.kind());
        match (turn.kind(), turn.link) {
            (Kind::System, _) if self.turns.is_empty() => {}
            (Kind::System, _) if is_refused || !self.demands.takes_later_system => {
                turn.role = "user".into();
            }
            (Kind::Result, Link::Direct) if matches!(self.last(), Kind::Calls | Kind::Result) => {}
            (Kind::Result, Link::Late)
                if self.last() == Kind::User && self.demands.takes_late_result => {}
            // Where results are counted, a stray one would take the place of an open call's.
            (Kind::Result, _)
                if self.last() == Kind::Calls
                    && self.demands.refuses(Kind::Result, Kind::Result) =>
            {
                turn = as_user_text(turn);
            }
            (Kind::Result, _) if is_refused => turn = as_user_text(turn),
            _ => {}
        }
        let kind = turn.kind();
        if matches!(kind, Kind::User | Kind::Answer)
            && self.refuses(kind)
            && let Some(last) = self.turns.last_mut().filter(|last| last.kind() == kind)
        {
            return last.join(turn);
        }
        if matches!(kind, Kind::User | Kind::Answer | Kind::Calls) {
            self.prepare_for(kind);
        }
        self.turns.push(turn);
    }

    /// Adds the turns that the template wants to see before one of this kind.
    fn prepare_for(&mut self, next: Kind) {
        let origin = self.turns.last().map_or(Origin::default(), |last| last.origin);
        if self.last() == Kind::Calls && self.refuses(next) {
            let calls = self.turns.last().into_iter().flat_map(|last| &last.calls);
            let results = Vec::from_iter(calls.map(|call| Turn::missing_result(call, origin)));
            self.turns.extend(results);
        }
        let role = match (self.last(), next) {
            (Kind::Result, Kind::User) => "assistant",
            (Kind::User | Kind::Result, _) | (_, Kind::User) => return,
            _ => "user",
        };
        if self.refuses(next) {
            // Some templates know the last question by comparing messages, so no two may be equal.
            let blank = Turn::new(role, BLANK, origin);
            let rest = blank.rest.with_field("position", self.turns.len());
            self.turns.push(Turn { rest, ..blank });
        }
    }

    fn refuses(&self, next: Kind) -> bool {
        self.demands.refuses(self.last(), next)
    }

    fn last(&self) -> Kind {
        match &self.turns[..] {
            [] => Kind::Edge,
            [only] if only.kind() == Kind::System => Kind::Instructions,
            [.., last] => last.kind(),
        }
    }
}

/// Moves the text beside a call in front of it, wherever the template would not show it.
fn free_texts(turns: Vec<Turn>, demands: &Demands) -> Vec<Turn> {
    let hides = |turn: &Turn| demands.hides_text_before.contains(&turn.kind());
    let shown_from = match demands.shows_text_beside_calls {
        true => turns.iter().rposition(hides).unwrap_or(0),
        false => turns.len(),
    };
    let mut freed: Vec<Turn> = Vec::new();
    for (index, mut turn) in turns.into_iter().enumerate() {
        if index < shown_from && turn.kind() == Kind::Calls && !turn.content.trim().is_empty() {
            let mut text = Turn::new("assistant", take(&mut turn.content), turn.origin);
            match freed.last_mut().filter(|_| !demands.takes_answer_before_calls) {
                Some(last) if last.kind() == Kind::Answer => last.join(text),
                // A blank question in between would teach the model to stop before it calls. It would
                // also move whatever the template shows with the last question.
                Some(last) if matches!(last.kind(), Kind::User | Kind::Result) => {
                    text.content = format!("[The assistant then said: {}]", text.content);
                    last.join(text);
                }
                _ => freed.push(Turn { reasoning: take(&mut turn.reasoning), ..text }),
            }
        }
        freed.push(turn);
    }
    freed
}
