//! What each mend puts in the prompt.

use reprise::Result;

use super::*;

/// The turns of the prompt, with each call as its argument in brackets.
fn try_turns(template: &str, messages: &[Message]) -> Result<String> {
    let request = with(with_tools(), |request| request.messages = messages.to_vec());
    let prompt = speaking(template).model().render_chat(&request)?;
    let turns = prompt.split_once("}])").unwrap().1.strip_suffix("(assistant ").unwrap();
    let call = "<tool_call>\n{\"name\": \"note\", \"arguments\": ";
    let turns = turns.replace(call, "").replace("}\n</tool_call>", "");
    Ok(turns.replace("{\"text\": \"", "[").replace("\"}", "]"))
}

fn turns(template: &str, messages: &[Message]) -> String {
    try_turns(template, messages).unwrap()
}

fn notes(text: &str, notes: &[&str]) -> Message {
    calling(text, &Vec::from_iter(notes.iter().map(|note| ("note", json!({ "text": note })))))
}

fn user(text: &str) -> Message {
    Message::user(text)
}

#[test]
fn results_are_bound_by_id_where_the_model_sees_none() {
    let after_calls = |results: &[Message]| {
        let turns =
            turns(&picky::tolerant(), &[&[user("Go"), notes("", &["a", "b"])], results].concat());
        turns.strip_prefix("(user Go)(assistant [a]\n[b])").unwrap().to_owned()
    };
    assert_eq!(after_calls(&[result(1, "B"), result(0, "A")]), "(tool A)(tool B)");
    assert_eq!(after_calls(&[result(0, "A")]), "(tool A)");
    assert_eq!(
        after_calls(&[result(0, "A"), result(1, "B"), result(0, "Z")]),
        "(tool A\n\nZ)(tool B)"
    );
    assert_eq!(after_calls(&[result(1, "B")]), "(tool [no result was sent])(tool B)");
    assert_eq!(after_calls(&[result(1, "B"), result(7, "A")]), "(tool A)(tool B)");
    assert_eq!(
        after_calls(&[result(7, "X"), result(0, "A"), result(1, "B")]),
        "(tool [the result of an earlier call]\nX)(tool A)(tool B)"
    );
}

#[test]
fn late_results_are_sorted_and_say_what_they_answer() {
    let late = |calls: &[&str], results: &[Message]| {
        let turns = turns(
            &picky::tolerant(),
            &[&[user("Go"), notes("", calls), user("Hurry")], results].concat(),
        );
        turns.split_once("(user Hurry)").unwrap().1.to_owned()
    };
    assert_eq!(late(&["a"], &[result(0, "A")]), "(tool A)");
    assert_eq!(
        late(&["a", "b"], &[result(1, "B"), result(0, "A")]),
        "(tool [the result of note [a]]\nA)(tool [the result of note [b]]\nB)"
    );
}

#[test]
fn a_template_that_takes_an_untidy_chat_gets_it_as_it_is() {
    let messages =
        [result(5, "X"), Message::assistant(""), notes("So", &["a"]), user(""), user("On")];
    assert_eq!(
        turns(&picky::tolerant(), &messages),
        "(tool X)(assistant )(assistant So[a])(user )(user On)"
    );
}

#[test]
fn missing_turns_are_filled_in() {
    let trimmed = [Message::system("Do"), notes("", &["a"]), result(0, "A")];
    assert_eq!(
        turns(&picky::first_is_the_question(), &trimmed),
        "(system \"Do\")(user  )(assistant [a])(tool \"A\")"
    );
    assert_eq!(
        turns(&picky::wants_a_question(), &trimmed),
        "(system Do)(user )(assistant <think></think>[a])(tool A)"
    );
    assert_eq!(
        turns(&picky::system_comes_last(), &[user("Go"), notes("", &["a"]), user("Stop")]),
        "(user Go)(assistant [a])(tool call_0 [no result was sent])(assistant  )(user Stop)"
    );
    assert_eq!(
        turns(&picky::system_comes_last(), &[user("One"), Message::assistant(""), user("Two")]),
        "(user One)(assistant  )(user Two)"
    );
}

#[test]
fn a_cancelled_call_keeps_a_count_of_results_in_step() {
    let messages = [user("Go"), notes("", &["a"]), user("No"), notes("", &["b"]), result(0, "B")];
    assert_eq!(
        turns(&picky::numbers_results(), &messages),
        "(user Go)(assistant [a])(result 1 [no result was sent])(user No)(assistant [b])(result 2 B)"
    );
}

#[test]
fn texts_that_a_template_would_lose_move_to_where_it_shows_them() {
    let mut messages = vec![Message::system("Do"), user("Go"), notes("", &["a"]), result(0, "A")];
    assert_eq!(
        turns(&picky::system_comes_last(), &messages),
        "(user Do\n\nGo)(assistant [a])(tool call_0 A)"
    );
    messages.splice(..3, [user("Go"), notes("So", &["a"])]);
    let quoted = "(user Go\n\n[The assistant then said: So])(assistant [a])(tool call_0 A)";
    assert_eq!(turns(&picky::system_comes_last(), &messages), quoted);
    let opens_once =
        "{{ '(' ~ m.role ~ ' ' if loop.changed(m.role) }}{{ m.content if not m.tool_calls }}CALLS)";
    let template = picky::template("TOOLS", opens_once);
    assert_eq!(turns(&template, &messages), quoted.replace("call_0 ", ""));
    let template = picky::looks_ahead();
    assert_eq!(turns(&template, &messages), "(user Go)(assistant <think>So</think>[a])(tool A)");
    messages.extend([user("On"), result(7, "X")]);
    assert_eq!(
        turns(&template, &messages),
        "(user Go)(assistant So)(assistant [a])(tool A)(user On)\
         (user <tool_response>\nX\n</tool_response>)"
    );
}

#[test]
fn old_reasoning_is_dropped_but_a_mention_of_its_tag_is_text() {
    let answer =
        |text| turns(&picky::wants_a_question(), &[user("a"), Message::assistant(text), user("b")]);
    assert_eq!(answer("<think>Hm</think>Yes"), "(user a)(assistant Yes)(user b)");
    assert_eq!(answer("Hm\n</think>\nYes"), "(user a)(assistant \nYes)(user b)");
    for text in ["End with </think>.", "end = </think>\nYes", "Write:\n```\n</think>\n```"] {
        assert_eq!(answer(text), format!("(user a)(assistant {text})(user b)"));
    }
}

#[test]
fn a_switch_that_the_template_takes_out_is_no_loss() {
    let template = picky::template(
        "TOOLS",
        &picky::TURN.replace("m.content", "m.content.replace('/no_think', '')"),
    );
    assert_eq!(turns(&template, &[user("Be /no_think quick")]), "(user Be  quick)");
}

#[test]
fn arguments_that_are_json_all_arrive() {
    for (arguments, shown) in [
        (r#"{"text": "cut \ud83e"}"#, "[cut \u{fffd}]"),
        (r#""{\"text\": \"twice\"}""#, "[twice]"),
        ("[1]", r#"{"arguments": [1]}"#),
    ] {
        let messages = [user("Go"), calling("", &[("note", json!(arguments))]), result(0, "A")];
        assert_eq!(
            turns(&picky::tolerant(), &messages),
            format!("(user Go)(assistant {shown})(tool A)")
        );
    }
}

#[test]
fn a_message_that_no_mend_saves_is_named() {
    let messages =
        [user("Go"), notes("", &["a"]), result(0, "secret"), Message::assistant("So"), user("On")];
    for (reaction, cause) in
        [("", "leaves"), ("{{ raise_exception('hush') }}", "hush"), ("{{ m.a.b.c }}", "failed")]
    {
        let turn =
            ["{% if 'secret' in m.content %}", reaction, "{% else %}", picky::TURN, "{% endif %}"];
        assert_refused(
            try_turns(&picky::template("TOOLS", &turn.concat()), &messages),
            &["messages[2]", cause],
        );
    }
    let template = picky::template("{{ raise_exception('no mood') if mood }}", picky::TURN);
    let request =
        with(question(), |request| _ = request.variables.insert("mood".into(), true.into()));
    let error = speaking(&template).model().render_chat(&request).unwrap_err();
    assert!(error.to_string().ends_with("no mood"), "{error}");
}

#[test]
fn text_in_another_field_is_refused_unless_the_template_reads_it() {
    let message = serde_json::from_value(json!({ "role": "user", "text": "Name a river" }));
    let messages = [user("Go"), Message::assistant("So"), message.unwrap()];
    assert_refused(try_turns(&picky::tolerant(), &messages), &["messages[2]", "`text`"]);
    for stray in
        [json!({ "role": "tool", "output": "Ebb" }), json!({ "role": "assistant", "text": "Ebb" })]
    {
        let messages = [user("Go"), serde_json::from_value(stray).unwrap(), user("On")];
        assert_refused(try_turns(&picky::tolerant(), &messages), &["messages[1]"]);
    }
    let turn = picky::TURN.replace("m.content", "m.text or m.content");
    assert!(turns(&picky::template("TOOLS", &turn), &messages).ends_with("(user Name a river)"));
}

#[test]
fn a_schema_that_trips_the_template_keeps_its_meaning() {
    let shown = |parameter: &str, schema: Value| {
        let start = [
            "{% for t in tools or [] %}{{ t.function.name }}: {{ t.function.description }}\
             {% for name, p in t.function.parameters.properties | items if name != 'type' %} {{ name }} ",
            parameter,
            " {{ p.description }}{% endfor %};{% endfor %}",
        ];
        let mut request = question();
        let fine = json!({ "properties": { "b": { "type": "string", "default": "x" } } });
        request.tools = vec![Tool::new("f", json!({ "properties": schema })), Tool::new("g", fine)];
        let prompt =
            speaking(&picky::template(&start.concat(), picky::TURN)).model().render_chat(&request);
        prompt.unwrap().strip_suffix("(user Go)(assistant ").unwrap().to_owned()
    };
    let adds = "{{ '' + p.type }}{{ '=' + p.default if p.default is defined }}";
    let other = ";g:  b string=x ;";
    assert_eq!(
        shown(adds, json!({ "a": { "type": "integer", "default": 2 } })),
        format!("f:  a integer (default: 2){other}")
    );
    assert_eq!(
        shown(adds, json!({ "a": { "type": ["null", "integer"] } })),
        format!(r#"f:  a integer (type: ["null", "integer"]){other}"#)
    );
    assert_eq!(
        shown(adds, json!({ "type": { "type": "string" } })),
        format!(r#"f: Parameter type: {{"type": "string"}}{other}"#)
    );
    assert_eq!(
        shown(
            "{{ p.type }}",
            json!({ "a": { "anyOf": [{ "type": "integer" }, { "type": "null" }] } })
        ),
        r#"f:  a integer (anyOf: [{"type": "integer"}, {"type": "null"}]);g:  b string ;"#
    );
    let refuses = [adds, "{{ raise_exception('no') if p.pattern }}"].concat();
    assert_eq!(
        shown(&refuses, json!({ "a": { "pattern": "x" } })),
        format!(
            r#"f: Its parameters, as a JSON Schema: {{"properties": {{"a": {{"pattern": "x"}}}}}}{other}"#
        )
    );
}

#[test]
fn definitions_that_the_template_leaves_out_are_described() {
    let start = "{% for t in tools or [] %}{{ t.function.name }}: {{ t.function.description }}\
                 {% for name, p in t.function.parameters.properties | items %} {{ name }} {{ p.description }}\
                 {% endfor %}{% endfor %}";
    let schema = json!({ "properties": { "to": { "$ref": "#/$defs/Port" } }, "$defs": { "Port": { "enum": ["Cadiz"] } } });
    let request = with(question(), |request| request.tools = vec![Tool::new("f", schema)]);
    let prompt =
        speaking(&picky::template(start, picky::TURN)).model().render_chat(&request).unwrap();
    let expected = r##"f: Its $defs: {"Port": {"enum": ["Cadiz"]}} to ($ref: "#/$defs/Port")"##;
    assert!(prompt.starts_with(expected), "{prompt}");
}

#[test]
fn tools_that_the_template_leaves_out_are_listed_in_the_system_text() {
    let template =
        picky::template("{% if messages[0].role != 'system' %}TOOLS{% endif %}", picky::TURN);
    let request = with(with_tools(), |request| request.messages.insert(0, Message::system("Do")));
    let prompt = speaking(&template).model().render_chat(&request).unwrap();
    assert!(
        prompt.starts_with("(system Do\n\nYou can call") && prompt.contains("note_time"),
        "{prompt}"
    );
}

#[test]
fn an_effort_becomes_the_nearest_level_that_the_template_takes() {
    let refuses = "{{ raise_exception('no') if reasoning_effort is defined and reasoning_effort not in \
                   ['low', 'medium', 'xhigh'] }}{{ reasoning_effort }}";
    let replaces = "{{ reasoning_effort if reasoning_effort in ['low', 'high'] else 'high' }}";
    let has_one = "{{ 'hard' if reasoning_effort == 'max' else '-' }}";
    let has_off = "{{ raise_exception('no') if reasoning_effort is defined and reasoning_effort not in \
                   ['no_think', 'low', 'high'] }}{{ reasoning_effort }}";
    let passes_over = "{{ {'high': 2, 'max': 3}[reasoning_effort] or 1 }}";
    let renamed = refuses.replace("reasoning_effort", "thinking_effort");
    for (start, expected) in [
        (has_off, "no_think low low high high high high"),
        (passes_over, "1 1 1 1 2 3 3"),
        (&renamed, "low low low medium xhigh xhigh xhigh"),
        (refuses, "low low low medium xhigh xhigh xhigh"),
        (replaces, "high low low high high high high"),
        (has_one, "- - - - - - hard"),
    ] {
        let engine = speaking(&picky::template(start, picky::TURN));
        let levels = ["none", "minimal", "low", "medium", "high", "xhigh", "max"].map(|effort| {
            let request = with(question(), |request| request.thinking.effort = Some(effort.into()));
            engine.model().render_chat(&request).unwrap().replace("(user Go)(assistant ", "")
        });
        assert_eq!(levels.join(" "), expected);
        let request = with(question(), |request| request.thinking.effort = Some("auto".into()));
        engine.model().render_chat(&request).unwrap();
    }
}

#[test]
fn a_loop_of_two_thousand_calls_renders() {
    let round = |index: usize| [notes("", &[&format!("n{index}")]), result(0, "done")];
    let messages = Vec::from_iter([user("Go")].into_iter().chain((0..2000).flat_map(round)));
    let turns = turns(&picky::looks_ahead(), &messages);
    assert!(
        turns.ends_with("(assistant [n1999])(tool done)") && turns.matches("done").count() == 2000
    );
}
