//! The values of `format` that are enforced, as patterns. To JSON Schema, any other is only a note.

const HEX: &str = "[0-9a-fA-F]";
const LABEL: &str = "[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?";
const POINTER: &str = "(?:/(?:[^/~]|~[01])*)*";
const HOUR_AND_MINUTE: &str = "(?:[01][0-9]|2[0-3]):[0-5][0-9]";

pub fn pattern(format: &str) -> Option<String> {
    let regex = match format {
        "date" => date(),
        "time" => time(),
        "date-time" => format!("{}[Tt]{}", date(), time()),
        "duration" => duration(),
        // The international forms are held to ASCII.
        "email" | "idn-email" => email(),
        "hostname" | "idn-hostname" => format!(r"{LABEL}(?:\.{LABEL})*"),
        "ipv4" => ipv4(),
        "ipv6" => ipv6(),
        "uri" | "iri" => uri(false),
        "uri-reference" | "iri-reference" => uri(true),
        "uri-template" => uri_template(),
        "json-pointer" => POINTER.into(),
        "relative-json-pointer" => format!("(?:0|[1-9][0-9]*)(?:#|{POINTER})"),
        "uuid" => format!("{HEX}{{8}}(?:-{HEX}{{4}}){{3}}-{HEX}{{12}}"),
        // Pydantic names the version.
        "uuid1" | "uuid3" | "uuid4" | "uuid5" | "uuid6" | "uuid7" | "uuid8" => {
            let version = &format[4..];
            format!("{HEX}{{8}}-{HEX}{{4}}-{version}{HEX}{{3}}-[89abAB]{HEX}{{3}}-{HEX}{{12}}")
        }
        _ => return None,
    };
    Some(format!("^(?:{regex})$"))
}

/// RFC 3339, without the year 0, which date libraries refuse.
fn date() -> String {
    let year = "(?:[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])";
    let day = "(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)";
    let multiple_of_four = "(?:0[48]|[2468][048]|[13579][26])";
    format!("(?:{year}-{day}|(?:[0-9]{{2}}{multiple_of_four}|{multiple_of_four}00)-02-29)")
}

/// RFC 3339, without leap seconds, which are valid only at a few moments.
fn time() -> String {
    format!(r"{HOUR_AND_MINUTE}:[0-5][0-9](?:\.[0-9]+)?(?:[Zz]|[+-]{HOUR_AND_MINUTE})")
}

/// RFC 3339, appendix A, where no unit may be skipped between two others.
fn duration() -> String {
    let units = |[a, b, c]: [char; 3]| {
        format!("[0-9]+(?:{a}(?:[0-9]+{b}(?:[0-9]+{c})?)?|{b}(?:[0-9]+{c})?|{c})")
    };
    let (date, time) = (units(['Y', 'M', 'D']), units(['H', 'M', 'S']));
    format!("P(?:{date}(?:T{time})?|T{time}|[0-9]+W)")
}

/// RFC 5321, without quoted names or numeric hosts.
fn email() -> String {
    let (atom, label) = ("[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]+", "[a-zA-Z0-9]+(?:-+[a-zA-Z0-9]+)*");
    format!(r"{atom}(?:\.{atom})*@{label}(?:\.{label})*")
}

fn ipv4() -> String {
    let byte = "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])";
    format!(r"{byte}(?:\.{byte}){{3}}")
}

/// Eight groups, or at most seven around `::`.
fn ipv6() -> String {
    let group = format!("{HEX}{{1,4}}");
    let up_to = |count: usize| match count {
        0 => String::new(),
        _ => format!("(?:{group}(?::{group}){{0,{}}})?", count - 1),
    };
    let short = (0..8).map(|before| format!("|{}::{}", up_to(before), up_to(7 - before)));
    format!("(?:{group}(?::{group}){{7}}{})", String::from_iter(short))
}

/// RFC 3986.
fn uri(may_be_relative: bool) -> String {
    let any_of = |more: &str| format!("(?:[a-zA-Z0-9._~!$&'()*+,;={more}-]|%{HEX}{{2}})");
    let (path, end) = (any_of(":@/"), any_of(":@/?"));
    let host = format!(r"(?:\[{}\]|{}*)", ipv6(), any_of(""));
    let authority = format!("//(?:{}*@)?{host}(?::[0-9]*)?(?:/{path}*)?", any_of(":"));
    let (scheme, segment) = ("[a-zA-Z][a-zA-Z0-9+.-]*:", format!("(?:{}{path}*)?", any_of(":@")));
    let start = match may_be_relative {
        false => format!("{scheme}(?:{authority}|/?{segment})"),
        true => format!(
            "(?:(?:{scheme})?(?:{authority}|/{segment})|{scheme}{segment}|(?:{}+(?:/{path}*)?)?)",
            any_of("@")
        ),
    };
    format!(r"{start}(?:\?{end}*)?(?:#{end}*)?")
}

/// RFC 6570.
fn uri_template() -> String {
    let variable = r"[a-zA-Z0-9_]+(?:\.[a-zA-Z0-9_]+)*(?:\*|:[1-9][0-9]{0,2})?";
    let expression = format!(r"\{{[+#./;?&]?{variable}(?:,{variable})*\}}");
    format!(r"(?:[a-zA-Z0-9._~!$&()*+,;=:@/?#\[\]-]|%{HEX}{{2}}|{expression})*")
}
