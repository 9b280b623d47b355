//! Binds results to their calls, and puts them in the calls' order.
//!
//! Clients bind by id, but most templates show no id, so their models bind by position.

use std::collections::{HashMap, VecDeque};
use std::mem::take;

use super::Demands;
use super::generic::spaced;
use super::turn::{Call, Kind, Link, Turn};

/// The most characters of a call's arguments that the label of its result repeats.
const LABEL_ARGUMENTS: usize = 200;

pub fn bind(turns: Vec<Turn>, demands: &Demands) -> Vec<Turn> {
    let (mut bound, mut turns) = (Vec::new(), turns.into_iter().peekable());
    let mut earlier = EarlierCalls::default();
    // The ids of the latest round, unless the assistant has spoken since.
    let mut latest = Vec::new();
    while let Some(kind) = turns.peek().map(Turn::kind) {
        let mut run =
            |kind| Vec::from_iter(std::iter::from_fn(|| turns.next_if(|t| t.kind() == kind)));
        match kind {
            Kind::Calls => {
                let mut round = Round::new(run(Kind::Calls), run(Kind::Result), &earlier);
                round.sort(&earlier, demands);
                round.calls().for_each(|call| earlier.add(call));
                latest = round.calls().map(|call| call.id.clone()).collect();
                bound.extend(round.into_turns(demands));
            }
            Kind::Result => {
                let mut results = run(Kind::Result);
                results.sort_by_key(|result| earlier.of(result).map(|call| call.number));
                for result in &mut results {
                    earlier.name_tool(result);
                    if latest.last() == Some(&result.call_id) {
                        result.link = Link::Late;
                    }
                    // Only a sole call leaves no doubt about what a late result answers.
                    if earlier.of(result).is_some()
                        && (latest.len() > 1 || result.link != Link::Late)
                    {
                        earlier.label(result);
                    }
                }
                bound.extend(results);
            }
            _ => {
                if kind == Kind::Answer {
                    latest.clear();
                }
                bound.extend(run(kind));
            }
        }
    }
    bound
}

/// The calls of the rounds so far.
#[derive(Default)]
struct EarlierCalls {
    by_id: HashMap<String, EarlierCall>,
    count: usize,
}

struct EarlierCall {
    number: usize,
    name: String,
    /// Their beginning, as JSON.
    arguments: String,
}

impl EarlierCalls {
    fn add(&mut self, call: &Call) {
        let arguments = spaced(&call.object()).chars().take(LABEL_ARGUMENTS).collect();
        let known = EarlierCall { number: self.count, name: call.name.clone(), arguments };
        self.by_id.insert(call.id.clone(), known);
        self.count += 1;
    }

    fn of(&self, result: &Turn) -> Option<&EarlierCall> {
        self.by_id.get(&result.call_id)
    }

    fn name_tool(&self, result: &mut Turn) {
        if let Some(call) = self.of(result) {
            result.rest = result.rest.clone().with_field("name", call.name.as_str());
        }
    }

    /// Keeps a model from taking a result for that of another call.
    fn label(&self, result: &mut Turn) {
        let label = match self.of(result) {
            Some(EarlierCall { name, arguments, .. }) => {
                format!("[the result of {name} {arguments}]\n")
            }
            None => "[the result of an earlier call]\n".into(),
        };
        result.content.insert_str(0, &label);
    }
}

/// Turns of calls, and the results that follow them.
struct Round {
    callers: Vec<Turn>,
    /// Each with the index of its call in the round. A stray one has that of the result before it.
    results: Vec<(usize, Turn)>,
    /// For each call.
    is_answered: Vec<bool>,
}

impl Round {
    fn new(mut callers: Vec<Turn>, results: Vec<Turn>, earlier: &EarlierCalls) -> Self {
        let mut calls = Vec::from_iter(callers.iter_mut().flat_map(|turn| &mut turn.calls));
        // Calls that share an id, as when the client sends none, are answered in order.
        let mut by_id = HashMap::<String, VecDeque<usize>>::new();
        for (index, call) in calls.iter_mut().enumerate() {
            let sharing = by_id.entry(call.id.clone()).or_default();
            if !sharing.is_empty() {
                call.id = format!("{}_{index}", call.id);
            }
            sharing.push_back(index);
        }
        let places = results.iter().map(|result| {
            let sharing = by_id.get_mut(&result.call_id)?;
            if sharing.len() > 1 { sharing.pop_front() } else { sharing.front().copied() }
        });
        let places = Vec::from_iter(places);
        let mut is_answered = vec![false; calls.len()];
        places.iter().flatten().for_each(|&place| is_answered[place] = true);

        // A result whose id is unknown answers the first call that no other does.
        let mut open = VecDeque::from_iter((0..calls.len()).filter(|&i| !is_answered[i]));
        let mut previous = 0;
        let place_result = |(mut result, place): (Turn, Option<usize>)| {
            let is_unknown = earlier.of(&result).is_none() || result.call_id.is_empty();
            if let Some(Call { id, name, .. }) = place.map(|place| &*calls[place]) {
                result.call_id.clone_from(id);
                result.rest = result.rest.with_field("name", name.as_str());
            } else {
                earlier.name_tool(&mut result);
            }
            if let Some(place) = place.or_else(|| is_unknown.then(|| open.pop_front()).flatten()) {
                (result.link, is_answered[place], previous) = (Link::Direct, true, place);
            }
            (previous, result)
        };
        let results = results.into_iter().zip(places).map(place_result).collect();
        Self { callers, results, is_answered }
    }

    fn calls(&self) -> impl Iterator<Item = &Call> {
        self.callers.iter().flat_map(|turn| &turn.calls)
    }

    fn sort(&mut self, earlier: &EarlierCalls, demands: &Demands) {
        if demands.takes_several_calls {
            self.fill_gaps(demands);
        }
        let takes_extra_results = !demands.refuses(Kind::Result, Kind::Result);
        if !takes_extra_results {
            // A stray one becomes the user's text, which must not come between the others.
            let strays = self.results.iter_mut().filter(|(_, turn)| turn.link == Link::Stray);
            strays.for_each(|(place, _)| *place = usize::MAX);
        }
        self.results.sort_by_key(|(place, _)| *place);
        if !takes_extra_results || !demands.shows_ids {
            self.join_repeats();
        }
        let last_direct = self.results.iter().rposition(|(_, turn)| turn.link == Link::Direct);
        let is_complete = self.is_answered.iter().all(|&is_answered| is_answered);
        for (at, (_, result)) in self.results.iter_mut().enumerate() {
            let may_mislead = !is_complete || last_direct.is_some_and(|last| at < last);
            if result.link == Link::Stray && may_mislead && !demands.shows_ids {
                earlier.label(result);
            }
        }
    }

    /// Makes one of a call's several results, of which the second would pass for the next call's.
    fn join_repeats(&mut self) {
        for (place, result) in take(&mut self.results) {
            match self.results.last_mut() {
                Some((before, last))
                    if *before == place && [last.link, result.link] == [Link::Direct; 2] =>
                {
                    last.join(result);
                }
                _ => self.results.push((place, result)),
            }
        }
    }

    /// Gives a result to each call that would otherwise be taken to have the next call's.
    fn fill_gaps(&mut self, demands: &Demands) {
        let end = match self.is_answered.iter().rposition(|&is_answered| is_answered) {
            Some(_) if !demands.takes_partial_results => self.is_answered.len(),
            Some(last) if !demands.shows_ids => last,
            _ => return,
        };
        let (mut start, mut has_begun) = (0, false);
        for caller in &self.callers {
            let places = start..start + caller.calls.len();
            start = places.end;
            // Whole turns without a result were cancelled before the model called again.
            has_begun |= self.is_answered[places.clone()].contains(&true);
            for (place, call) in places.zip(&caller.calls) {
                if has_begun && place < end && !self.is_answered[place] {
                    self.results.push((place, Turn::missing_result(call, caller.origin)));
                }
            }
        }
    }

    /// If the template takes one call at a time, each gets a turn of its own, followed by its result.
    fn into_turns(self, demands: &Demands) -> Vec<Turn> {
        let mut results = self.results.into_iter().peekable();
        if demands.takes_several_calls {
            return self.callers.into_iter().chain(results.map(|(_, result)| result)).collect();
        }
        let (mut turns, mut place) = (Vec::new(), 0);
        for mut caller in self.callers {
            for call in take(&mut caller.calls) {
                let next = Turn::new("assistant", "", caller.origin);
                turns.push(Turn { calls: vec![call], ..std::mem::replace(&mut caller, next) });
                while let Some((_, result)) = results.next_if(|(its, _)| *its == place) {
                    turns.push(result);
                }
                place += 1;
            }
        }
        turns.extend(results.map(|(_, stray)| stray));
        turns
    }
}
