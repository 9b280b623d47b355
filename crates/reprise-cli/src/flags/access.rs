//! Who may use the server.

use std::env;

use anyhow::{Result, ensure};

const KEY_VARIABLE: &str = "REPRISE_API_KEY";

#[derive(clap::Args)]
#[command(next_help_heading = "Access")]
pub struct Access {
    /// Ask for this key. May be repeated, and each key has a cache of its own [default: REPRISE_API_KEY, with
    /// commas between keys]
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    api_key: Vec<String>,
    /// Let pages from this origin call the server, such as https://example.org, or * for all. May be repeated
    #[arg(long, value_name = "ORIGIN", value_delimiter = ',', value_parser = origin)]
    pub allow_origin: Vec<String>,
    /// Answer to this name beside localhost and IP addresses, or * for all. May be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = host)]
    pub allow_host: Vec<String>,
    /// Let clients pull and delete models, even with keys, these two flags or a --host beyond loopback
    #[arg(long)]
    pub allow_management: bool,
}

impl Access {
    /// An empty variable is refused, since it is more often a lost secret than a wish for an open server.
    pub fn keys(&self) -> Result<Vec<String>> {
        let (source, list) = match env::var_os(KEY_VARIABLE) {
            _ if !self.api_key.is_empty() => ("--api-key", self.api_key.join(",")),
            Some(list) => (KEY_VARIABLE, list.to_string_lossy().into_owned()),
            None => return Ok(Vec::new()),
        };
        let keys: Vec<String> = list.split(',').map(|key| key.trim().into()).collect();
        ensure!(
            keys.iter().all(|key| !key.is_empty() && key.bytes().all(|b| b.is_ascii_graphic())),
            "{source} has a key that is empty or cannot be sent; use ASCII without spaces"
        );
        Ok(keys)
    }
}

/// An origin as a browser spells it.
fn origin(text: &str) -> Result<String, &'static str> {
    let text = text.trim_end_matches('/');
    match text.split_once("://") {
        None if text == "*" => Ok(text.into()),
        Some((scheme, site)) if !scheme.is_empty() && !site.contains(['/', '*', ' ']) => {
            let usual_port = match scheme {
                "http" => ":80",
                "https" => ":443",
                _ => "",
            };
            Ok(text.strip_suffix(usual_port).unwrap_or(text).into())
        }
        _ => Err("must be a scheme and a host, like http://localhost:3000, or *"),
    }
}

fn host(text: &str) -> Result<String, &'static str> {
    let name = text.trim_end_matches('.');
    let is_name = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    if name == "*" || is_name && !name.is_empty() {
        Ok(name.into())
    } else {
        Err("must be a name without scheme or port, like llm.example.org, or *")
    }
}
