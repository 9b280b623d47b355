//! Small templates that fail on an untidy chat, or lose part of it, in the ways that real ones do.

const TOOLS: &str = "{% if tools %}(tools {{ tools | tojson }}){% endif %}";
const CALLS: &str = "{% for c in m.tool_calls or [] %}{{ '\n' if not loop.first }}\
                     <tool_call>\n{{ c.function | tojson }}\n</tool_call>{% endfor %}";

/// `start` comes before the turns, and `turn` writes the message `m`. Both may say TOOLS and CALLS.
pub fn template(start: &str, turn: &str) -> String {
    let parts = [start, "{% for m in messages %}", turn, "{% endfor %}(assistant "];
    parts.concat().replace("TOOLS", TOOLS).replace("CALLS", CALLS)
}

pub const TURN: &str = "({{ m.role }} {{ m.content }}CALLS)";

/// It takes anything, and shows no ids.
pub fn tolerant() -> String {
    template("TOOLS", TURN)
}

/// It takes the first message for the question, and shows no text beside a call.
pub fn first_is_the_question() -> String {
    template(
        "TOOLS",
        "{% if loop.index0 == (1 if messages[0].role == 'system' else 0) %}(user {{ m.content }})\
         {% elif m.tool_calls %}{{ raise_exception('one call') if m.tool_calls | length > 1 }}\
         (assistant CALLS){% else %}({{ m.role }} {{ m.content | tojson }}){% endif %}",
    )
}

/// It wants turns to alternate and to have text, and shows the system text only with a last question.
pub fn system_comes_last() -> String {
    template(
        "TOOLS{% set ns = namespace(user=true) %}",
        "{% if loop.first and m.role == 'system' %}{% elif m.tool_calls %}(assistant CALLS)\
         {% elif m.role == 'tool' %}(tool {{ m.tool_call_id }} {{ m.content }})\
         {% elif m.role != ('user' if ns.user else 'assistant') %}{{ raise_exception('take turns') }}\
         {% elif not m.content %}{{ raise_exception('say something') }}\
         {% else %}{% set ns.user = not ns.user %}({{ m.role }} \
         {{ messages[0].content ~ '\n\n' if loop.last and messages[0].role == 'system' }}\
         {{ m.content }}){% endif %}",
    )
}

/// It wants a question somewhere, and cuts old reasoning out of the assistant's text.
pub fn wants_a_question() -> String {
    template(
        "TOOLS{% set users = messages | selectattr('role', 'eq', 'user') | list %}\
         {{ raise_exception('no question') if not users }}{% set ns = namespace(old=users | length) %}",
        "{{ raise_exception('late system') if m.role == 'system' and not loop.first }}\
         {% set ns.old = ns.old - (1 if m.role == 'user' else 0) %}({{ m.role }} \
         {% if m.role == 'assistant' %}{{ '<think></think>' if not ns.old }}\
         {{ m.content.split('</think>')[-1] }}{% else %}{{ m.content | trim }}{% endif %}CALLS)",
    )
}

/// It looks ahead from each call for its results, and shows only the latest reasoning beside calls.
pub fn looks_ahead() -> String {
    template(
        "TOOLS",
        "{% if m.tool_calls %}{% set ns = namespace(results='', open=true, old=false) %}\
         {% for later in messages[loop.index:] %}{% if later.role == 'user' %}{% set ns.old = true %}\
         {% endif %}{% if not ns.open %}{% elif later.role != 'tool' %}{% set ns.open = false %}\
         {% else %}{% set ns.results = ns.results ~ '(tool ' ~ later.content ~ ')' %}{% endif %}\
         {% endfor %}(assistant {% if m.reasoning_content and not ns.old %}\
         <think>{{ m.reasoning_content }}</think>{% endif %}CALLS){{ ns.results }}\
         {% elif m.role != 'tool' %}({{ m.role }} {{ m.content }}){% endif %}",
    )
}

/// It wants one result for each call, at once.
pub fn counts_results() -> String {
    template(
        "TOOLS{% set ns = namespace(open=0) %}",
        &[
            "{% if (m.role == 'tool') != (ns.open > 0) %}{{ raise_exception('results') }}{% endif %}\
             {% set ns.open = ns.open - 1 if ns.open else m.tool_calls | default([]) | length %}",
            TURN,
        ]
        .concat(),
    )
}

/// It numbers calls and results apart.
pub fn numbers_results() -> String {
    template(
        "TOOLS{% set ns = namespace(results=0) %}",
        "{% if m.role == 'tool' %}{% set ns.results = ns.results + 1 %}\
         (result {{ ns.results }} {{ m.content }}){% else %}({{ m.role }} {{ m.content }}CALLS){% endif %}",
    )
}

/// It wants reasoning in each of the assistant's messages.
pub fn wants_reasoning() -> String {
    let check = "{{ raise_exception('think') if m.role == 'assistant' and m.reasoning_content is undefined }}";
    template("TOOLS", &[check, TURN].concat())
}

pub fn all() -> [(&'static str, String); 8] {
    [
        ("tolerant", tolerant()),
        ("first_is_the_question", first_is_the_question()),
        ("system_comes_last", system_comes_last()),
        ("wants_a_question", wants_a_question()),
        ("looks_ahead", looks_ahead()),
        ("counts_results", counts_results()),
        ("numbers_results", numbers_results()),
        ("wants_reasoning", wants_reasoning()),
    ]
}
