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

/// Fills ChatML with calls that stand between `<calls>` and `</calls>`.
fn section(call: &str) -> String {
    chatml(&["{{ '<calls>' if loop.first }}", call, "{{ '</calls>' if loop.last }}"].concat(), "")
}

/// Keys and values each have tags, and only a tag ends the name.
pub fn pairs() -> String {
    section(
        "<call>{{ f.name }}{% for k, v in f.arguments | items %}<k>{{ k }}</k>\
         <v>{{ v if v is string else v | tojson }}</v>{% endfor %}</call>",
    )
}

/// The tags say which values are strings, and a special token stands within them.
pub fn typed() -> String {
    section(
        "{{ '\n' }}<[ARGS]use tool=\"{{ f.name }}\">{% for k, v in f.arguments | items %}\
         <[ARGS]set key=\"{{ k }}\" raw=\"{{ 'yes' if v is string else 'no' }}\">\
         {{ v if v is string else v | tojson }}</[ARGS]set>{% endfor %}</[ARGS]use>",
    )
}

/// Values are printed as Python prints them, and strings that look like markup are guarded.
pub fn guarded() -> String {
    section(
        "<run {{ f.name }}>{% for k, v in f.arguments | items %}<with {{ k }}>\
         {{ '<![CDATA[' ~ v ~ ']]>' if v is string and '<' in v else v }}</with>{% endfor %}</run>",
    )
}

/// It escapes nothing in an argument that is a string.
pub fn python() -> String {
    section(
        "{{ '[' if loop.first else ', ' }}{{ f.name }}({% for k, v in f.arguments | items %}\
         {{ ', ' if not loop.first }}{{ k }}={{ \"'\" ~ v ~ \"'\" if v is string else v }}{% endfor %})\
         {{ ']' if loop.last }}",
    )
}

/// Calls have numbers, and the template takes their arguments only as text.
pub fn numbered() -> String {
    section("<call>tools.{{ f.name }}:{{ loop.index0 }}{{ '<json>' + f.arguments }}</call>")
}

/// The name is a key, and JSON is sorted, has no spaces and is all ASCII.
pub fn keyed() -> String {
    section(
        "{{ '[' if loop.first else ',' }}\
         {{ {f.name: f.arguments} | tojson(separators=(',', ':'), sort_keys=true, ensure_ascii=true) }}{{ ']' if loop.last }}",
    )
}

/// The envelope has keys of its own, and is indented.
pub fn indented() -> String {
    section("{{ {'id': c.id, 'tool': f.name, 'input': f.arguments} | tojson(indent=2) }}")
}

/// Reasoning, text and each call are messages, whose header says whom they are for.
pub fn channels() -> String {
    "{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}\
     {% if m.role != 'assistant' %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>{% else %}\
     {% if m.thinking %}<|start|>model to=myself<|message|>{{ m.thinking }}<|end|>{% endif %}\
     {% if m.content %}<|start|>model to=reader<|message|>{{ m.content }}<|end|>{% endif %}\
     {% for c in m.tool_calls or [] %}<|start|>model to={{ c.function.name }}<|constrain|>\
     {{ c.function.arguments | tojson }}<|end|>{% endfor %}<|im_end|>{% endif %}{% endfor %}\
     {{ '<|start|>model' if add_generation_prompt }}"
        .into()
}

/// Reasoning and text have tags that no other template has.
pub fn framed() -> String {
    let frames = "{% if m.thinking %}<muse>{{ m.thinking }}</muse>{% endif %}\
                  {{ '<say>' ~ m.content ~ '</say>' if m.content and m.role == 'assistant' else m.content }}";
    pairs().replace("{{ m.role ~ '\n' ~ m.content }}", &["{{ m.role ~ '\n' }}", frames].concat())
}

pub fn all() -> [(&'static str, String); 17] {
    [
        ("generic", generic()),
        ("hermes", hermes()),
        ("xml", xml()),
        ("llama", llama()),
        ("gemma", gemma()),
        ("mistral_list", mistral_list()),
        ("mistral_named", mistral_named()),
        ("harmony", harmony()),
        ("pairs", pairs()),
        ("typed", typed()),
        ("guarded", guarded()),
        ("python", python()),
        ("numbered", numbered()),
        ("keyed", keyed()),
        ("indented", indented()),
        ("channels", channels()),
        ("framed", framed()),
    ]
}
