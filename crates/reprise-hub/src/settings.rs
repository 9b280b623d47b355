//! Where the hub and the cache are, and how the environment says so.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;
use std::{env, fs};

/// A hub and the local cache of it.
// Not `Debug`, which would print the token and the proxy's password.
#[non_exhaustive]
#[derive(Clone)]
pub struct Hub {
    /// The folder that holds the `models--owner--repo` folders.
    pub cache: PathBuf,
    /// The hub's address.
    pub endpoint: String,
    /// An access token. Only the endpoint's own scheme, host and port ever get it.
    pub token: Option<String>,
    /// Whether to use the cache alone.
    pub offline: bool,
    /// The address of an HTTP or SOCKS proxy.
    pub proxy: Option<String>,
    /// Comma-separated hosts that, with their subdomains, bypass the proxy; `*` for all.
    pub no_proxy: String,
    /// How long a connection may stay silent.
    pub timeout: Duration,
    /// Ends a download once it is set. What has arrived is kept.
    pub cancel: Arc<AtomicBool>,
}

impl Hub {
    /// The public hub, with no token and no proxy, cached in `cache`.
    pub fn new(cache: impl Into<PathBuf>) -> Self {
        Self {
            cache: cache.into(),
            endpoint: "https://huggingface.co".into(),
            token: None,
            offline: false,
            proxy: None,
            no_proxy: String::new(),
            timeout: Duration::from_secs(30),
            cancel: Arc::default(),
        }
    }

    /// Reads the variables that `huggingface_hub` reads. In each row the first one set wins.
    ///
    /// | setting | from |
    /// | --- | --- |
    /// | home | `HF_HOME`, `$XDG_CACHE_HOME/huggingface`, `~/.cache/huggingface` |
    /// | cache | `HF_HUB_CACHE`, `HUGGINGFACE_HUB_CACHE`, `hub` in the home |
    /// | token | `HF_TOKEN`, `HUGGING_FACE_HUB_TOKEN`, the file `HF_TOKEN_PATH`, `token` in the home; none with `HF_HUB_DISABLE_IMPLICIT_TOKEN` |
    /// | endpoint | `HF_ENDPOINT` |
    /// | offline | `HF_HUB_OFFLINE`, `TRANSFORMERS_OFFLINE` |
    /// | proxy | `HTTPS_PROXY` (`HTTP_PROXY` for an http endpoint), `ALL_PROXY`; lower case first |
    /// | no_proxy | `no_proxy`, `NO_PROXY` |
    /// | timeout | `HF_HUB_DOWNLOAD_TIMEOUT`, in seconds |
    ///
    /// Certificates are always the system's, or those in `SSL_CERT_FILE` and `SSL_CERT_DIR`.
    pub fn from_env() -> Self {
        Self::from_variables(&env::home_dir().unwrap_or_default(), |name| env::var_os(name))
    }

    fn from_variables(user_home: &Path, variable: impl Fn(&str) -> Option<OsString>) -> Self {
        let first =
            |names: &[&str]| names.iter().filter_map(|n| variable(n)).find(|v| !v.is_empty());
        let text = |names: &[&str]| first(names).map(|v| v.to_string_lossy().trim().to_owned());
        let flag = |names: &[&str]| {
            text(names).is_some_and(|v| matches!(&*v.to_uppercase(), "1" | "ON" | "YES" | "TRUE"))
        };
        let path = |names: &[&str]| {
            let path = PathBuf::from(first(names)?);
            Some(path.strip_prefix("~").map_or_else(|_| path.clone(), |rest| user_home.join(rest)))
        };

        let caches = path(&["XDG_CACHE_HOME"]).unwrap_or(user_home.join(".cache"));
        let home = path(&["HF_HOME"]).unwrap_or(caches.join("huggingface"));
        let mut hub =
            Self::new(path(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]).unwrap_or(home.join("hub")));

        let token_file = path(&["HF_TOKEN_PATH"]).unwrap_or(home.join("token"));
        hub.token = text(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"])
            .or_else(|| Some(fs::read_to_string(token_file).ok()?.trim().to_owned()))
            .filter(|token| !token.is_empty() && !flag(&["HF_HUB_DISABLE_IMPLICIT_TOKEN"]));
        hub.endpoint = text(&["HF_ENDPOINT"]).unwrap_or(hub.endpoint);
        hub.offline = flag(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]);
        hub.proxy = if hub.endpoint.starts_with("http://") {
            text(&["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"])
        } else {
            text(&["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"])
        };
        hub.no_proxy = text(&["no_proxy", "NO_PROXY"]).unwrap_or_default();
        if let Some(seconds) = text(&["HF_HUB_DOWNLOAD_TIMEOUT"]) {
            match seconds.parse::<u32>() {
                Ok(seconds @ 1..) => hub.timeout = Duration::from_secs(seconds.into()),
                _ => tracing::warn!("HF_HUB_DOWNLOAD_TIMEOUT is not a positive whole number"),
            }
        }
        hub
    }

    pub(crate) fn bypasses_proxy(&self, host: &str) -> bool {
        let host = format!(".{}", host.trim_matches(['[', ']']).to_ascii_lowercase());
        self.no_proxy.split(',').map(str::trim).any(|entry| {
            let domain = entry.trim_start_matches(['*', '.']).to_ascii_lowercase();
            entry == "*" || (!domain.is_empty() && host.ends_with(&format!(".{domain}")))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hub(variables: &[(&str, &str)]) -> Hub {
        Hub::from_variables(Path::new("user"), |name| {
            variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.into())
        })
    }

    #[test]
    fn the_most_specific_cache_variable_wins() {
        let all = [("HF_HUB_CACHE", "c"), ("HF_HOME", "~/h"), ("XDG_CACHE_HOME", "x")];
        let caches = ["c", "user/h/hub", "x/huggingface/hub", "user/.cache/huggingface/hub"];
        for (skipped, cache) in caches.iter().enumerate() {
            assert_eq!(hub(&all[skipped..]).cache, Path::new(cache));
        }
    }

    #[test]
    fn the_token_variable_wins_over_the_file() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("token"), "stored\r\n").unwrap();
        let token = |other| hub(&[("HF_HOME", folder.path().to_str().unwrap()), other]).token;
        assert_eq!(token(("HF_TOKEN", "given")).unwrap(), "given");
        assert_eq!(token(("HF_TOKEN", "")).unwrap(), "stored");
        assert_eq!(token(("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")), None);
    }

    #[test]
    fn offline_takes_any_spelling_of_true() {
        for (value, offline) in [("1", true), ("yes", true), ("True", true), ("0", false)] {
            assert_eq!(hub(&[("HF_HUB_OFFLINE", value)]).offline, offline);
        }
    }

    #[test]
    fn the_proxy_follows_the_scheme_and_spares_listed_domains() {
        let all = [("HF_ENDPOINT", "http://hub.test"), ("HTTP_PROXY", "a"), ("HTTPS_PROXY", "b")];
        assert_eq!(hub(&all).proxy.unwrap(), "a");
        assert_eq!(hub(&all[1..]).proxy.unwrap(), "b");

        let hub = hub(&[("NO_PROXY", "::1, Hub.test,.cdn.test,")]);
        for host in ["[::1]", "hub.test", "files.hub.test", "eu.cdn.test"] {
            assert!(hub.bypasses_proxy(host), "{host}");
        }
        assert!(!hub.bypasses_proxy("github.test"));
    }
}
