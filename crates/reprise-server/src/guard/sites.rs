//! Keeps other sites' pages out. Such a page shows in `Origin`, or in `Host` if it has pointed its own name
//! at this server.

use std::net::IpAddr;

use axum::http::HeaderMap;
use axum::http::header::{HOST, ORIGIN};
use axum::http::uri::Authority;

use crate::Options;
use crate::error::{Error, Result};

pub struct Sites {
    hosts: Vec<String>,
    origins: Vec<String>,
}

impl Sites {
    pub fn new(options: &Options) -> Self {
        let hosts = options.allowed_hosts.iter().chain([&options.host]).cloned().collect();
        Self { hosts, origins: options.allowed_origins.clone() }
    }

    pub fn check(&self, headers: &HeaderMap) -> Result<()> {
        let text = |name| Some(String::from_utf8_lossy(headers.get(name)?.as_bytes()).into_owned());
        match (text(HOST), text(ORIGIN)) {
            (Some(value), _) if !self.has_host(&value) => {
                Err(Error::Forbidden { header: "host", value, flag: "--allow-host" })
            }
            (host, Some(value)) if !self.has_origin(&value, host.as_deref()) => {
                Err(Error::Forbidden { header: "origin", value, flag: "--allow-origin" })
            }
            _ => Ok(()),
        }
    }

    /// Nobody can point an address or `localhost` elsewhere.
    fn has_host(&self, host: &str) -> bool {
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let name = authority.host().trim_end_matches('.');
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || name.rsplit('.').next().is_some_and(|top| top.eq_ignore_ascii_case("localhost"))
            || lists(&self.hosts, name)
    }

    /// The server's own page may come through a proxy that adds TLS, so the scheme is free.
    fn has_origin(&self, origin: &str, host: Option<&str>) -> bool {
        let site = origin.strip_prefix("http://").or(origin.strip_prefix("https://"));
        site.zip(host).is_some_and(|(site, host)| site.eq_ignore_ascii_case(host))
            || lists(&self.origins, origin)
    }
}

fn lists(allowed: &[String], value: &str) -> bool {
    allowed.iter().any(|entry| entry == "*" || entry.eq_ignore_ascii_case(value))
}
