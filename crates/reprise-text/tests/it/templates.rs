//! Chat templates: transformers' environment, and the bounds on a run.

use reprise_text::Error;
use serde_json::json;

use super::*;

fn render(template: &str) -> Result<String, Error> {
    with_template("bpe.gguf", template).render_chat(&Chat::new([Message::user("the")]))
}

#[test]
fn rendering_equals_transformers() {
    let chat = chat(&EXPECTED["messages"])
        .tools(typed::<Vec<Value>>(&EXPECTED["tools"]))
        .variable("mood", "calm")
        .add_generation_prompt(false);
    for case in EXPECTED["templates"].as_array().unwrap() {
        let template = case["template"].as_str().unwrap();
        match with_template("digits", template).render_chat(&chat) {
            Ok(text) => assert_eq!(json!(text), case["text"], "{template}"),
            Err(Error::ChatRefused(message)) => assert_eq!(message, case["refused"]),
            Err(error) => assert!(case["error"].is_string(), "{template}: {error}"),
        }
    }
}

#[test]
fn strftime_now_formats_the_local_time() {
    let tokenizer = with_template("digits", "{{ strftime_now('%d %b %Y, %A %-d %B %H:%M') }}");
    let chat = Chat::new([]).at("2026-01-05T09:30:00".parse().unwrap());
    assert_eq!(tokenizer.render_chat(&chat).unwrap(), "05 Jan 2026, Monday 5 January 09:30");
    assert!(render("{{ strftime_now('%Y') }}").unwrap().parse::<u32>().unwrap() >= 2025);
}

#[test]
fn a_missing_or_broken_template_fails_only_chats() {
    let mut assets = assets("digits");
    assets.chat_template = None;
    let (missing, broken) = (Tokenizer::new(assets, None).unwrap(), with_template("digits", "{%"));
    assert!(!missing.has_chat_template());
    assert_eq!(missing.encode_chat(&Chat::new([])), Err(Error::NoChatTemplate));
    assert!(matches!(broken.encode_chat(&Chat::new([])), Err(Error::Template(_))));
    assert_eq!(missing.encode("the").unwrap(), broken.encode("the").unwrap());
}

#[test]
fn the_tool_template_serves_chats_with_tools() {
    let mut assets = assets("digits");
    assets.chat_template = Some("plain {{ tools }}".into());
    assets.tool_template = Some("tools {{ tools }}".into());
    let tokenizer = Tokenizer::new(assets, None).unwrap();
    assert_eq!(tokenizer.render_chat(&Chat::new([]).tools([])).unwrap(), "plain None");
    assert_eq!(tokenizer.render_chat(&Chat::new([]).tools([json!(1)])).unwrap(), "tools [1]");
    let error = tokenizer.render_chat(&Chat::new([]).variable("tools", 1)).unwrap_err();
    assert!(error.to_string().contains("`tools`"), "{error}");
}

#[test]
fn messages_keep_their_fields_in_order() {
    let json = r#"{"zone":1,"role":"tool","content":"x","amount":{"mode":2,"b":3}}"#;
    let message: Message = serde_json::from_str(json).unwrap();
    assert_eq!((message.role(), message.content()), ("tool", "x"));
    assert_eq!(serde_json::to_string(&message).unwrap(), json);
    assert!(serde_json::from_str::<Message>(r#"{"content":"x"}"#).is_err());
}

#[test]
fn steps_and_memory_are_bounded() {
    let grow = |start: &str, step: &str| {
        format!(
            "{{% set ns = namespace(x={start}) %}}{{% for _ in range(99) %}}\
             {{% set ns.x = {step} %}}{{% endfor %}}"
        )
    };
    for template in [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% set x = 'x' * 10**9 %}",
        "{% set x = ([0] * 10**8) | list %}",
        "{% set x = ('x' * 99999).replace('x', 'y' * 99999) %}",
        "{% set x = range(99999) | list | tojson(indent='x' * 99999) %}",
        "{% set x = '%999999999s' | format('x') %}",
        "{% set x = '{:999999999}'.format('x') %}",
        "{% set x = ('{0}' * 9999).format('x' * 99999) %}",
        "{% set x = ''.join(['x' * 99999] * 9999) %}",
        "{% set x = ('x\\n' * 9999) | indent('x' * 99999) %}",
        "{{ ([0] * 10**8).count(1) }}",
        &grow("'x'", "ns.x ~ ns.x"),
        &grow("[0]", "[ns.x, ns.x]"),
    ] {
        assert_eq!(render(template), Err(Error::TemplateBudget), "{template}");
    }
    let flood = "{% for _ in range(99) %}{{ 'x' * 10**6 }}{% endfor %}";
    assert!(matches!(render(flood), Err(Error::TextTooLong { .. })));
}

#[test]
fn depth_never_overflows_the_stack() {
    for template in [
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
        "{% set n = namespace() %}{% for _ in range(99999) %}{% set n.x = [n.x] %}{% endfor %}",
        &format!("{{{{ {} }}}}", "[".repeat(1000)),
        &format!("{{{{ x{} }}}}", "+1".repeat(9999)),
        &"x".repeat(300_000),
    ] {
        assert!(matches!(render(template), Err(Error::Template(_))), "{template:.80}");
    }
    let cycle = "{% set n = namespace() %}{% set n.x = n %}{{ n.x }}";
    assert_eq!(render(cycle).unwrap(), "{}");
    let nest = format!("{{% set x = {}x{} %}}", "[".repeat(50), "]".repeat(50));
    let nested = format!("{{% set x = 1 %}}{}{{{{ x }}}}", nest.repeat(2000));
    assert_eq!(render(&nested).unwrap().len(), 200_001);
}

#[test]
fn a_long_chat_fits_the_budget() {
    let tokenizer = tokenizer("digits");
    let chat = Chat::new(vec![Message::user("the heron <waits> ".repeat(20)); 5000]);
    assert_eq!(tokenizer.render_chat(&chat).unwrap().matches("<|stop|>").count(), 5000);

    let text = "x".repeat(17 << 20);
    assert!(matches!(tokenizer.encode(&text), Err(Error::TextTooLong { .. })));
    let chat = Chat::new([Message::user(text)]);
    assert!(matches!(tokenizer.encode_chat(&chat), Err(Error::TextTooLong { .. })));
}

#[test]
fn a_large_literal_compiles() {
    let table = Value::from_iter((0..5000).map(|i| (format!("k{i}"), json!([-i, true, "v"]))));
    assert_eq!(render(&format!("{{% set t = {table} %}}{{{{ t.k4999[0] }}}}")).unwrap(), "-4999");
    let chain = format!("{{{{ {table}{} }}}}", " + x".repeat(999));
    assert!(matches!(render(&chain), Err(Error::Template(_))));
}

#[test]
fn a_long_chat_may_take_quadratic_work_but_not_run_away() {
    let chat = Chat::new(vec![Message::user("a"); 2000]);
    let render = |template: &str| with_template("digits", template).render_chat(&chat);
    let scan = "{% for m in messages %}{% for later in messages[loop.index:] %}\
                {% if later.role == 'tool' %}!{% endif %}{% endfor %}{{ m.content }}{% endfor %}";
    assert_eq!(render(scan).unwrap(), "a".repeat(2000));
    for runaway in [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% for a in messages %}{% for b in messages %}{% for c in messages %}\
         {% endfor %}{% endfor %}{% endfor %}",
        "{% set ns = namespace(x='x') %}{% for m in messages[1000:] %}\
         {% set ns.x = ns.x ~ ns.x %}{% endfor %}",
    ] {
        assert_eq!(render(runaway), Err(Error::TemplateBudget), "{runaway}");
    }
}

#[test]
fn a_list_in_a_namespace_can_be_a_queue() {
    let template = "{% set q = namespace(list=[]) %}{% for i in range(4) %}\
                    {%- set _ = q.list.append((i, 'x')[0] * 2) -%} {% endfor %}\
                    {% set first = q.list.pop(0) %}{% set last = q.list.pop() %}\
                    {{ first }} {{ q.list }} {{ last }}";
    assert_eq!(render(template).unwrap(), "0 [2, 4] 6");
}

#[test]
fn a_search_that_a_flag_ends_stops_there() {
    let step = "{{ k }}{% set ns.done = k == 1 %}";
    let search = |length: usize, body: &str| {
        let start = "{% for _ in range(1000) %}{% set ns = namespace(done=false) %}";
        let head = format!("{{% for k in range({length}) %}}");
        render(&[start, &head, &body.replace("STEP", step), "{% endfor %}{% endfor %}"].concat())
    };
    // To idle through these would take far more than the budget.
    for body in [
        "{% if not ns.done %}STEP{% endif %}",
        "{%- if ns.done -%} {# over #} {%- elif k >= 0 -%} STEP {%- endif -%} ",
    ] {
        assert_eq!(search(99999, body).unwrap(), "01".repeat(1000), "{body}");
    }
    for (body, expected) in [
        ("{% if not ns.done %}STEP{% endif %}.", "0.1..."),
        ("{{ '.' }}{% if not ns.done %}STEP{% endif %}", ".0.1.."),
        ("{% if not ns.done %}STEP{% else %}.{% endif %}", "01.."),
        ("{% if ns.done %}.{% else %}STEP{% endif %}", "01.."),
        ("{% if not loop.first %}{{ k }}{% endif %}", "123"),
    ] {
        assert_eq!(search(4, body).unwrap(), expected.repeat(1000), "{body}");
    }
    let own = "{% for m in [{'x': 1}, {}] %}{% if not m.x %}shown{% endif %}{% endfor %}";
    assert_eq!(render(own).unwrap(), "shown");
}
