//! A small template for each format, with the demands that the real ones make.

/// Fills ChatML with the way one call is written.
fn chatml(call: &str, opening: &str) -> String {
    [
        "{% if tools %}<|im_start|>tools {{ tools | tojson }}<|im_end|>{% endif %}\
         {% for m in messages %}<|im_start|>{{ m.role ~ '\n' ~ m.content }}\
         {% for c in m.tool_calls or [] %}{% set f = c.function %}",
        call,
        "{% endfor %}<|im_end|>{% endfor %}<|im_start|>assistant{{ '\n' }}",
        opening,
    ]
    .concat()
}

pub fn generic() -> String {
    "{% for m in messages %}<|im_start|>{{ m.role ~ '\n' ~ m.content }}<|im_end|>{% endfor %}\
     <|im_start|>assistant{{ '\n' }}"
        .into()
}

pub fn hermes() -> String {
    chatml(
        "{{ '\n' if not loop.first }}<tool_call>\n{{ f | tojson }}\n</tool_call>",
        "{% if enable_thinking is false %}<think></think>{% endif %}",
    )
}

/// Its prompt always opens the reasoning.
pub fn xml() -> String {
    chatml(
        "{{ '\n' if not loop.first }}<tool_call>\n<function={{ f.name }}>\n\
         {% for k, v in f.arguments | items %}<parameter={{ k }}>\n\
         {{ v if v is string else v | tojson }}\n</parameter>\n{% endfor %}</function>\n</tool_call>",
        "<think>{{ '\n' }}",
    )
}

pub fn llama() -> String {
    let call = "{{ raise_exception('one call at a time') if loop.length > 1 }}\
                {{ {'name': f.name, 'parameters': f.arguments} | tojson }}";
    format!("<|start_header_id|>{}", chatml(call, ""))
}

pub fn gemma() -> String {
    let value = "{% macro w(v) %}{% if v is string %}<|\"|>{{ v }}<|\"|>\
         {% elif v is mapping %}{{ '{' }}{% for k, x in v | dictsort %}{{ ',' if not loop.first }}\
         {{ k }}:{{ w(x) }}{% endfor %}{{ '}' }}\
         {% elif v is iterable %}[{% for x in v %}{{ ',' if not loop.first }}{{ w(x) }}{% endfor %}]\
         {% else %}{{ v | tojson }}{% endif %}{% endmacro %}";
    let call = "<|tool_call>call:{{ f.name }}{{ w(f.arguments) }}<tool_call|>";
    [value, &chatml(call, "{{ '<|channel>thought\n<channel|>' if not enable_thinking }}")].concat()
}

fn mistral(calls: &str) -> String {
    [
        "{% set ns = namespace(user=true) %}{% if tools %}{{ tools | tojson }}{% endif %}\
         {% for m in messages %}{% if m.tool_calls %}",
        calls,
        "<|im_end|>{% elif m.role == 'tool' %}\
         {{ raise_exception('bad id') if m.tool_call_id | length != 9 }}({{ m.tool_call_id }} {{ m.content }})\
         {% elif m.role != ('user' if ns.user else 'assistant') %}{{ raise_exception('take turns') }}\
         {% else %}{% set ns.user = not ns.user %}[{{ m.content }}]{% endif %}{% endfor %}",
    ]
    .concat()
}

pub fn mistral_list() -> String {
    mistral(
        "[TOOL_CALLS][{% for c in m.tool_calls %}{{ ', ' if not loop.first }}\
         {{ dict(c.function, id=c.id) | tojson }}{% endfor %}]",
    )
}

pub fn mistral_named() -> String {
    mistral(
        "{% for c in m.tool_calls %}[TOOL_CALLS]{{ c.function.name }}[CALL_ID]{{ c.id }}\
         [ARGS]{{ c.function.arguments | tojson }}{% endfor %}",
    )
}

/// It drops system messages, and all but a message's first call.
pub fn harmony() -> String {
    "effort {{ reasoning_effort }}{% for t in tools or [] %}{{ t.function.name + t.function.description }}{% endfor %}\
     {% for m in messages if m.role != 'system' %}{% if m.tool_calls %}{% set f = m.tool_calls[0].function %}\
     {% if m.thinking %}<|start|>assistant<|channel|>analysis<|message|>{{ m.thinking }}<|end|>{% endif %}\
     <|start|>assistant to=functions.{{ f.name }}<|channel|>commentary json<|message|>\
     {{ f.arguments | tojson }}<|call|>\
     {% else %}<|start|>{{ m.name or m.role }}<|message|>{{ m.content }}<|end|>{% endif %}\
     {% endfor %}<|start|>assistant"
        .into()
}

pub fn all() -> [(&'static str, String); 8] {
    [
        ("generic", generic()),
        ("hermes", hermes()),
        ("xml", xml()),
        ("llama", llama()),
        ("gemma", gemma()),
        ("mistral_list", mistral_list()),
        ("mistral_named", mistral_named()),
        ("harmony", harmony()),
    ]
}
