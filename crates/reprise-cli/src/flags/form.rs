//! What an answer must match.

use clap::builder::TypedValueParser;
use reprise::Grammar;
use serde_json::Value;

use super::parse;

#[derive(clap::Args)]
#[command(next_help_heading = "Form of the answer")]
#[group(multiple = false)]
pub struct Form {
    /// JSON that is valid under the JSON Schema in this file
    #[arg(long, value_name = "FILE", value_parser = parse::source_file().try_map(json))]
    schema: Option<Value>,
    /// Text that this regular expression matches as a whole
    #[arg(long, value_name = "PATTERN", allow_hyphen_values = true)]
    regex: Option<String>,
    /// Text in the Lark grammar in this file
    #[arg(long, value_name = "FILE", value_parser = parse::source_file())]
    lark: Option<String>,
    /// Text in the GBNF grammar in this file
    #[arg(long, value_name = "FILE", value_parser = parse::source_file())]
    gbnf: Option<String>,
}

fn json(text: String) -> Result<Value, String> {
    serde_json::from_str(&text).map_err(|cause| format!("the file is not JSON: {cause}"))
}

impl Form {
    pub fn grammar(self) -> Option<Grammar> {
        (self.schema.map(Grammar::json_schema))
            .or(self.regex.map(Grammar::regex))
            .or(self.lark.map(Grammar::lark))
            .or(self.gbnf.map(Grammar::gbnf))
    }
}
