//! Some models were trained to call tools in a form that their templates show only in part. For chats with tools, such a
//! template gets a prologue that rewrites the messages, as its authors expect a client to.

use minijinja::{Error, State, Value, context};

/// The name of [`with_calls_written`].
pub(super) const FILTER: &str = "_with_calls_written";
const CALLS_INTO_CONTENT: &str = "{%- set messages = messages | _with_calls_written(written) -%}";

/// LFM2 and the first LFM2.5 write a list of Python's calls.
const LFM2_CALLS: &str = r#"
    {%- macro written(calls) -%}
        <|tool_call_start|>[
        {%- for call in calls -%}
            {{- call.function.name + "(" -}}
            {%- for key, value in call.function.arguments.items() -%}
                {{- key + "=" + (value | string if value is boolean or value is none else value | tojson) -}}
                {{- "" if loop.last else ", " -}}
            {%- endfor -%}
            {{- ")" if loop.last else "), " -}}
        {%- endfor -%}
        ]<|tool_call_end|>
    {%- endmacro -%}"#;

/// Granite 3 writes a list of JSON objects.
const GRANITE_CALLS: &str = r#"
    {%- macro written(calls) -%}
        {{- "<|tool_call|>" + calls | map(attribute="function") | list | tojson -}}
    {%- endmacro -%}"#;

/// DeepSeek-V3.1's template writes calls, but leaves it to a system message to list the tools.
const DEEPSEEK_TOOLS: &str = r####"
    {%- macro listed() -%}
        {{- "## Tools\nThese tools are at hand:\n\n" -}}
        {%- for tool in tools | map(attribute="function") -%}
            {{- "### " + tool.name + "\nDescription: " + tool.description | default("") -}}
            {{- "\n\nParameters: " + tool.parameters | tojson + "\n\n" -}}
        {%- endfor -%}
        {{- "Call them in exactly this form, with the arguments as a JSON object:\n" -}}
        {{- "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>name<｜tool▁sep｜>arguments<｜tool▁call▁end｜><｜tool▁calls▁end｜>" -}}
    {%- endmacro -%}
    {%- set messages = messages | list + [{"role": "system", "content": listed()}] -%}"####;

/// The template to use with tools in place of `source`, if that is one of the incomplete ones.
pub(super) fn for_tools(source: &str) -> Option<String> {
    let has = |words: &[&str]| words.iter().all(|word| source.contains(word));
    let writes_calls = has(&["tool_calls"]);
    let parts: &[&str] = if !writes_calls && has(&["List of tools: ", "<|im_start|>"]) {
        &[LFM2_CALLS, CALLS_INTO_CONTENT]
    } else if !writes_calls && has(&["<|tool_call|>", "<|start_of_role|>"]) {
        &[GRANITE_CALLS, CALLS_INTO_CONTENT]
    } else if has(&["['name'] + '<｜tool▁sep｜>'", "system_prompt"]) && !has(&["tools"]) {
        &[DEEPSEEK_TOOLS]
    } else {
        return None;
    };
    // It takes no line of its own, so that errors give the template's line numbers.
    Some(parts.iter().flat_map(|part| part.lines()).map(str::trim).chain([source]).collect())
}

/// Adds each message's calls to its content, as the macro `written` spells them. In Jinja that would take quadratic time.
pub(super) fn with_calls_written(
    state: &mut State,
    messages: Vec<Value>,
    written: Value,
) -> Result<Vec<Value>, Error> {
    let amend = |message: Value| {
        let (calls, content) = (message.get_attr("tool_calls")?, message.get_attr("content")?);
        let Some(text) = content.as_str().filter(|_| calls.is_true()) else { return Ok(message) };
        let content = format!("{text}{}", written.call(state, &[calls])?);
        Ok(context! { content, ..message })
    };
    messages.into_iter().map(amend).collect()
}
