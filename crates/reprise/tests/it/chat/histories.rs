//! Histories that agents have trimmed, cancelled and reordered: every text arrives, in order, and a longer
//! chat begins with the same prompt.

use reprise::Chat;

use super::*;

/// A message whose texts each hold a word that no other has.
#[derive(Clone, Debug, Default)]
struct Entry {
    role: &'static str,
    text: String,
    word: Option<usize>,
    /// Each call's word, which is its id too.
    calls: Vec<usize>,
    answers: Option<usize>,
}

fn spelling(word: usize) -> String {
    format!("w{word}w")
}

impl Entry {
    fn message(&self) -> Message {
        let id = |call: usize| format!("id{call:07}");
        let calls = Vec::from_iter(self.calls.iter().map(|&call| {
            let function = json!({ "name": "note", "arguments": { "text": spelling(call) } });
            json!({ "id": id(call), "type": "function", "function": function })
        }));
        let reasons = self.calls.first().is_some_and(|call| call % 3 == 0 || !self.text.is_empty());
        Message::new(self.role, &self.text)
            .with_field("tool_call_id", self.answers.map(id))
            .with_field("tool_calls", Some(calls).filter(|calls| !calls.is_empty()))
            .with_field("reasoning_content", reasons.then_some("Hm."))
    }

    fn words(&self) -> impl Iterator<Item = usize> {
        self.word.into_iter().chain(self.calls.iter().copied())
    }
}

struct Author {
    random: Random,
    words: usize,
}

impl Author {
    fn word(&mut self) -> usize {
        self.words += 1;
        self.words
    }

    fn say(&mut self, role: &'static str) -> Entry {
        let endings =
            ["", "", "", " \"é\" \\ 'a' & b\n\n🦉 ", " ends at </think>, I see", "\r\n{[1]}"];
        let word = self.word();
        let text = spelling(word) + endings[self.random.below(endings.len())];
        Entry { role, text, word: Some(word), ..Entry::default() }
    }

    fn tidy(&mut self, turns: usize) -> Vec<Entry> {
        let mut history = Vec::from_iter((self.random.below(2) == 0).then(|| self.say("system")));
        for _ in 0..turns {
            history.push(self.say("user"));
            for _ in 0..self.random.below(3) {
                let calls = Vec::from_iter((0..1 + self.random.below(3)).map(|_| self.word()));
                let caller = match self.random.below(3) {
                    0 => self.say("assistant"),
                    _ => Entry { role: "assistant", ..Entry::default() },
                };
                history.push(Entry { calls: calls.clone(), ..caller });
                for call in calls {
                    history.push(Entry { answers: Some(call), ..self.say("tool") });
                }
            }
            history.push(self.say("assistant"));
        }
        history
    }

    fn damaged(&mut self) -> Vec<Entry> {
        let turns = 1 + self.random.below(3);
        let mut history = self.tidy(turns);
        for _ in 0..1 + self.random.below(4) {
            let at = self.random.below(history.len());
            let has_next = at + 1 < history.len();
            match self.random.below(8) {
                0 => _ = history.drain(usize::from(history[0].role == "system").min(at)..at),
                1 if has_next => _ = history.remove(at),
                2 | 3 if has_next => history.swap(at, at + 1),
                4 => (history[at].text, history[at].word) = (String::new(), None),
                5 => {
                    let role = ["system", "user", "assistant"][self.random.below(3)];
                    history.insert(at, self.say(role));
                }
                6 => history.insert(at, Entry { answers: history[at].answers, ..self.say("tool") }),
                _ => history.truncate(at + 1),
            }
        }
        history
    }
}

fn request(history: &[Entry], has_tools: bool) -> ChatRequest {
    let mut request = ChatRequest::new(history.iter().map(Entry::message));
    let text = json!({ "type": "string", "description": "What to note" });
    let schema = json!({ "type": "object", "properties": { "text": text }, "required": ["text"] });
    let tool = with(Tool::new("note", schema), |tool| tool.description = Some("Notes".into()));
    request.tools.extend(has_tools.then_some(tool));
    request
}

/// What the template makes of the history as it is.
fn unmended(model: &Model, history: &[Entry], has_tools: bool) -> Option<String> {
    let request = request(history, has_tools);
    let tools = request.tools.into_iter().map(|Tool { name, description, parameters, .. }| {
        let function =
            json!({ "name": name, "description": description, "parameters": parameters });
        json!({ "type": "function", "function": function })
    });
    model.tokenizer().render_chat(&Chat::new(request.messages).tools(tools)).ok()
}

/// Says which word is missing or out of place.
fn disorder(prompt: &str, history: &[Entry]) -> Option<String> {
    let place = |word| prompt.find(&spelling(word));
    if let Some(word) = history.iter().flat_map(Entry::words).find(|&word| place(word).is_none()) {
        return Some(format!("word {word} is lost"));
    }
    let is_sorted = |words: &[usize]| words.iter().map(|&word| place(word)).is_sorted();
    // Templates put the first system text where they like.
    let history = &history[history.iter().take_while(|entry| entry.role == "system").count()..];
    // A round is the assistant's messages and the results that follow them. Rounds never mix.
    let is_same_round = |a: &Entry, b: &Entry| {
        matches!((a.role, b.role), ("assistant", "assistant" | "tool") | ("tool", "tool"))
    };
    let mut end = None;
    for round in history.chunk_by(is_same_round) {
        let places = Vec::from_iter(round.iter().flat_map(Entry::words).map(place));
        let callers = Vec::from_iter(round.iter().filter(|entry| entry.role != "tool"));
        let texts = Vec::from_iter(callers.iter().filter_map(|entry| entry.word));
        let calls = Vec::from_iter(callers.iter().flat_map(|entry| entry.calls.clone()));
        let results =
            |call| round.iter().filter(move |e| e.answers == Some(call)).flat_map(|e| e.word);
        // Results are sorted among the calls that they follow directly.
        let latest = callers.iter().rev().take_while(|entry| !entry.calls.is_empty());
        let latest = &calls[calls.len() - latest.map(|entry| entry.calls.len()).sum::<usize>()..];
        let is_in_order = places.iter().all(|&place| place > end)
            && is_sorted(&texts)
            && is_sorted(&calls)
            && callers.iter().all(|entry| is_sorted(&Vec::from_iter(entry.words())))
            && is_sorted(&Vec::from_iter(latest.iter().flat_map(|&call| results(call))))
            && calls.iter().all(|&call| results(call).all(|result| is_sorted(&[call, result])));
        if !is_in_order {
            return Some(format!("out of order: {round:?}"));
        }
        end = places.into_iter().max().unwrap_or(end);
    }
    None
}

/// Whether `longer` repeats `prompt` up to the last of the words in `history`.
fn begins_with(longer: &str, prompt: &str, history: &[Entry]) -> bool {
    let ends = history.iter().flat_map(Entry::words).map(spelling);
    let end = ends.filter_map(|word| Some(prompt.find(&word)? + word.len())).max();
    longer.starts_with(&prompt[..end.unwrap_or(0)])
}

/// The lengths at which a client would have asked for an answer.
fn requests(history: &[Entry]) -> impl Iterator<Item = usize> {
    let asks = |len: usize| history.get(len).is_none_or(|next| next.role == "assistant");
    (1..=history.len()).filter(move |&len| history[len - 1].role != "assistant" && asks(len))
}

/// Whether the template itself keeps the prompt of the first `len` messages. Unknown if it fails, or
/// if it does so only by losing a text.
fn keeps(model: &Model, history: &[Entry], len: usize, has_tools: bool) -> Option<bool> {
    let longer = unmended(model, history, has_tools)?;
    let prompt = unmended(model, &history[..len], has_tools)?;
    let is_whole = disorder(&longer, history).or(disorder(&prompt, &history[..len])).is_none();
    Some(begins_with(&longer, &prompt, &history[..len])).filter(|&is_kept| is_whole || !is_kept)
}

#[derive(Debug, Default)]
struct Tally {
    histories: usize,
    refused: usize,
    prefixes: usize,
    faults: Vec<String>,
}

fn try_histories(model: &Model, count: u64) -> Tally {
    // A template that never rewrites a tidy chat must not rewrite a mended one either.
    let is_steady = [false, true].map(|has_tools| {
        let verdicts = (0..12).flat_map(|seed| {
            let history = Author { random: Random(seed), words: 0 }.tidy(2);
            let lengths = Vec::from_iter(requests(&history));
            let pairs = lengths.windows(2);
            Vec::from_iter(pairs.map(|pair| keeps(model, &history[..pair[1]], pair[0], has_tools)))
        });
        let verdicts = Vec::from_iter(verdicts);
        verdicts.contains(&Some(true)) && !verdicts.contains(&Some(false))
    });
    let mut tally = Tally::default();
    for seed in 0..count {
        let (history, has_tools) =
            (Author { random: Random(seed), words: 0 }.damaged(), seed % 4 > 0);
        let render = |len: usize| model.render_chat(&request(&history[..len], has_tools));
        tally.histories += 1;
        match render(history.len()) {
            Ok(prompt) => {
                let fault = disorder(&prompt, &history);
                tally.faults.extend(fault.map(|fault| format!("seed {seed}: {fault}\n{prompt}")));
            }
            Err(error) if error.to_string().contains("messages[") => tally.refused += 1,
            Err(error) => tally.faults.push(format!("seed {seed}: {error}")),
        }
        let prompts = requests(&history).filter_map(|len| Some((len, render(len).ok()?)));
        for pair in Vec::from_iter(prompts).windows(2) {
            let [(len, prompt), (longer_len, longer)] = pair else { unreachable!() };
            let itself = keeps(model, &history[..*longer_len], *len, has_tools);
            // A template may look up a result's call in the whole chat, and find one that comes later.
            let is_called_later = |entry: &Entry| {
                history[*len..]
                    .iter()
                    .any(|later| entry.answers.is_some_and(|call| later.calls.contains(&call)))
            };
            let is_steady =
                is_steady[usize::from(has_tools)] && !history[..*len].iter().any(is_called_later);
            if itself.unwrap_or(is_steady) {
                tally.prefixes += 1;
                if !begins_with(longer, prompt, &history[..*len]) {
                    tally
                        .faults
                        .push(format!("seed {seed}: rewritten\n{prompt}\n--- to\n{longer}"));
                }
            }
        }
    }
    tally
}

#[test]
fn damaged_histories_arrive_whole() {
    for (name, template) in picky::all().into_iter().chain(templates::all()) {
        let tally = try_histories(speaking(&template).model(), 150);
        assert!(tally.faults.is_empty(), "{name}, {}", tally.faults[0]);
        assert!(tally.refused == 0 && tally.prefixes > 0, "{name}: {tally:?}");
    }
}

#[test]
#[ignore = "needs REPRISE_TEMPLATES, the folder models/templates of llama.cpp"]
fn damaged_histories_arrive_whole_on_the_real_templates() {
    let folder = std::fs::read_dir(std::env::var_os("REPRISE_TEMPLATES").unwrap()).unwrap();
    let mut paths = Vec::from_iter(folder.map(|entry| entry.unwrap().path()));
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "jinja"));
    paths.sort();
    let (mut templates, mut total) = (0, Tally::default());
    for path in paths {
        let name = path.file_stem().unwrap().display();
        let engine = speaking(&std::fs::read_to_string(&path).unwrap());
        let plain = engine.model().tokenizer().render_chat(&Chat::new([Message::user("w0w")]));
        if !plain.as_ref().is_ok_and(|prompt| prompt.contains("w0w")) {
            println!("{name} renders no plain chat: {plain:?}");
            continue;
        }
        let Tally { histories, refused, prefixes, faults } = try_histories(engine.model(), 100);
        if refused > 0 || !faults.is_empty() {
            println!("{name}: {refused} of {histories} refused, {} faults", faults.len());
            faults.iter().take(1).for_each(|fault| println!("{fault}"));
        }
        templates += 1;
        total.histories += histories;
        total.refused += refused;
        total.prefixes += prefixes;
        total.faults.extend(faults);
    }
    let Tally { histories, refused, prefixes, faults } = total;
    println!(
        "{templates} templates: {refused} of {histories} refused; {prefixes} prefixes compared"
    );
    assert!(templates > 0 && faults.is_empty(), "{} faults", faults.len());
}
