//! The hub's HTTP interface.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::http::{Response, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body, Proxy};

use super::rate_limit;
use super::url::{host, join, origin, parse_url};
use crate::hub::Patience;
use crate::listing::{Entry, Listing};
use crate::{Error, Hub};

const MAX_REDIRECTS: usize = 10;
/// A page lists 1,000 files and folders.
const MAX_PAGES: usize = 100;
const MAX_JSON_BYTES: u64 = 16 << 20;
const ESCAPED_IN_NAMES: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const ESCAPED_IN_PATHS: &AsciiSet = &ESCAPED_IN_NAMES.remove(b'/');

/// Requests about one repository.
#[derive(Clone)]
pub(crate) struct Client {
    pub hub: Hub,
    repo: String,
    endpoint: String,
    /// The only origin that gets the token.
    origin: String,
    direct: Agent,
    proxied: Option<Agent>,
}

/// The bytes of a file from `start` on, and before any `end`.
#[derive(Clone, Copy)]
pub(crate) struct Part {
    pub start: u64,
    pub end: Option<u64>,
}

impl Part {
    fn range_header(self) -> String {
        let last = self.end.map(|end| (end - 1).to_string());
        format!("bytes={}-{}", self.start, last.unwrap_or_default())
    }
}

/// A response and where it came from.
struct Fetched {
    uri: Uri,
    response: Response<Body>,
}

/// A file's bytes on their way.
pub(crate) struct Transfer {
    /// Where in the file they start: 0 if the server does not do ranges.
    pub start: u64,
    /// How many the server announced.
    pub length: Option<u64>,
    uri: Uri,
    reader: ureq::BodyReader<'static>,
}

impl Client {
    pub fn new(hub: &Hub, repo: &str) -> Result<Self, Error> {
        let endpoint = hub.endpoint.trim_end_matches('/');
        let origin = parse_url(endpoint).as_ref().map(origin).ok_or(Error::BadSetting {
            variable: "HF_ENDPOINT",
            expected: "an address that starts with https:// or http://",
        })?;
        if hub.token.as_ref().is_some_and(|token| !token.bytes().all(|c| c.is_ascii_graphic())) {
            return Err(Error::BadToken);
        }
        let proxy =
            hub.proxy.as_deref().map(Proxy::new).transpose().or(Err(Error::BadSetting {
                variable: "the proxy (HTTPS_PROXY, HTTP_PROXY or ALL_PROXY)",
                expected: "an address such as http://host:port",
            }))?;
        let tls = system_tls();
        let agent = |proxy| {
            Agent::config_builder()
                .user_agent(concat!("reprise/", env!("CARGO_PKG_VERSION")))
                .tls_config(tls.clone())
                .proxy(proxy)
                .http_status_as_error(false)
                .max_redirects(0)
                .timeout_resolve(Some(hub.timeout))
                .timeout_connect(Some(hub.timeout))
                .timeout_per_read(Some(hub.timeout))
                .timeout_per_write(Some(hub.timeout))
                .build()
                .new_agent()
        };
        let proxied = proxy.map(|proxy| agent(Some(proxy)));
        let (repo, endpoint) = (repo.into(), endpoint.into());
        Ok(Self { hub: hub.clone(), repo, endpoint, origin, direct: agent(None), proxied })
    }

    pub fn newest_commit(&self, revision: &str, patience: Patience) -> Result<String, Error> {
        #[derive(Deserialize)]
        struct Revision {
            sha: String,
        }
        let revision = utf8_percent_encode(revision, ESCAPED_IN_NAMES);
        let url = format!("{}/api/models/{}/revision/{revision}", self.endpoint, self.repo);
        let reply = match patience {
            Patience::Wait => self.get(&url, None),
            Patience::GiveUp => self.get_once(&url, None),
        };
        Ok(reply?.json::<Revision>()?.sha)
    }

    /// The files at `commit`, which `revision` names or once named.
    pub fn listing_of(&self, revision: &str, commit: &str) -> Result<Listing, Error> {
        match self.listing(commit) {
            Err(Error::NoSuchRepository { .. }) => self.branch_listing(revision, commit),
            listing => listing,
        }
    }

    fn listing(&self, revision: &str) -> Result<Listing, Error> {
        let Self { endpoint, repo, .. } = self;
        let revision = utf8_percent_encode(revision, ESCAPED_IN_NAMES);
        let mut url = format!("{endpoint}/api/models/{repo}/tree/{revision}?recursive=true");
        let mut files = BTreeMap::new();
        for _ in 0..MAX_PAGES {
            let page = self.get(&url, None)?;
            let next = page.next_page();
            files.extend(page.json::<Vec<TreeItem>>()?.into_iter().filter_map(TreeItem::into_file));
            match next {
                Some(next) => url = next,
                None => return Ok(Listing::new(files)),
            }
        }
        Err(Error::BadResponse { what: format!("a file list of more than {MAX_PAGES} pages") })
    }

    /// For mirrors that list only branches. The branch must stay at `commit`, under which the list will be stored.
    fn branch_listing(&self, branch: &str, commit: &str) -> Result<Listing, Error> {
        let listing = self.listing(branch)?;
        if self.newest_commit(branch, Patience::Wait)? != commit {
            return Err(Error::BadResponse { what: "the file list of another commit".into() });
        }
        Ok(listing)
    }

    pub fn open(&self, commit: &str, file: &str, part: Option<Part>) -> Result<Transfer, Error> {
        let path = utf8_percent_encode(file, ESCAPED_IN_PATHS);
        let url = format!("{}/{}/resolve/{commit}/{path}", self.endpoint, self.repo);
        let reply = self.get(&url, part)?;
        let start = part.filter(|_| reply.response.status() == 206).map_or(0, |part| part.start);
        let range = reply.header("content-range");
        if range.is_some_and(|range| !range.starts_with(&format!("bytes {start}-"))) {
            return Err(Error::BadResponse { what: format!("the wrong part of {file}") });
        }
        let body = reply.response.into_body();
        Ok(Transfer {
            start,
            length: body.content_length(),
            uri: reply.uri,
            reader: body.into_reader(),
        })
    }

    /// After a wait it starts from the first address again, since a signed one may have expired.
    fn get(&self, url: &str, part: Option<Part>) -> Result<Fetched, Error> {
        rate_limit::wait_out(&self.hub.cancel, || self.get_once(url, part))
    }

    /// Follows redirects itself, to choose the token and the proxy afresh for each address.
    fn get_once(&self, url: &str, part: Option<Part>) -> Result<Fetched, Error> {
        let mut url = url.to_owned();
        for _ in 0..=MAX_REDIRECTS {
            Error::check(&self.hub.cancel)?;
            let uri = parse_url(&url)
                .ok_or_else(|| Error::BadResponse { what: "an invalid address".into() })?;
            let is_hub = origin(&uri) == self.origin;
            let proxied = self.proxied.as_ref().filter(|_| !self.hub.bypasses_proxy(host(&uri)));
            let mut request =
                proxied.unwrap_or(&self.direct).get(&uri).header("accept-encoding", "identity");
            if let Some(token) = self.hub.token.as_ref().filter(|_| is_hub) {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            if let Some(part) = part {
                request = request.header("range", part.range_header());
            }
            let response = request.call().map_err(|error| network_error(&uri, error))?;
            let reply = Fetched { uri, response };
            match (reply.response.status().as_u16(), reply.header("location")) {
                (200 | 206, _) => return Ok(reply),
                (300..400, Some(location)) => url = join(&reply.uri, location),
                _ => return Err(self.refusal(&reply)),
            }
        }
        Err(Error::BadResponse { what: format!("more than {MAX_REDIRECTS} redirects") })
    }

    fn refusal(&self, reply: &Fetched) -> Error {
        let (repo, host) = (self.repo.to_owned(), host(&reply.uri).to_owned());
        let status = reply.response.status().as_u16();
        let message = reply.header("x-error-message");
        let is_api = reply.uri.path().contains("/api/models/");
        match (status, reply.header("x-error-code"), message) {
            (_, Some("GatedRepo"), _) => {
                Error::Gated { page: format!("{}/{repo}", self.endpoint), repo }
            }
            (401, _, Some("Invalid credentials in Authorization header")) => Error::BadToken,
            (_, Some("RepoNotFound"), _) => Error::NoSuchRepository { repo },
            (_, Some("RevisionNotFound"), _) => Error::NoSuchRevision { repo },
            // The hub answers 401 to strangers, so as not to reveal private repositories.
            (401 | 404, None, _) if is_api => Error::NoSuchRepository { repo },
            (429, _, _) => {
                let (quotas, retry_after) =
                    (reply.header("ratelimit"), reply.header("retry-after"));
                Error::RateLimited { host, seconds: rate_limit::seconds_left(quotas, retry_after) }
            }
            (408 | 500.., _, _) => Error::Unavailable { host, status },
            _ => {
                let detail = message.map(|message| format!(": {message}")).unwrap_or_default();
                Error::Refused { host, repo, reason: format!("status {status}{detail}") }
            }
        }
    }
}

impl Fetched {
    fn header(&self, name: &str) -> Option<&str> {
        self.response.headers().get(name)?.to_str().ok()
    }

    fn next_page(&self) -> Option<String> {
        let mut links = self.header("link")?.split('<').filter_map(|link| link.split_once('>'));
        let (target, _) = links.find(|(_, about)| about.replace('"', "").contains("rel=next"))?;
        Some(join(&self.uri, target))
    }

    fn json<T: DeserializeOwned>(self) -> Result<T, Error> {
        let mut json = Vec::new();
        let mut body = self.response.into_body().into_reader().take(MAX_JSON_BYTES);
        body.read_to_end(&mut json).map_err(|error| network_error(&self.uri, error.into()))?;
        serde_json::from_slice(&json)
            .map_err(|error| Error::BadResponse { what: format!("an unexpected answer ({error})") })
    }
}

impl Transfer {
    /// Reads at least one byte; an early end is an error.
    pub fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        let error = match self.reader.read(buffer) {
            Ok(0) => std::io::ErrorKind::UnexpectedEof.into(),
            Ok(count) => return Ok(count),
            Err(error) => error,
        };
        Err(network_error(&self.uri, error.into()))
    }
}

#[derive(Deserialize)]
struct TreeItem {
    #[serde(rename = "type")]
    kind: String,
    path: String,
    #[serde(default)]
    oid: String,
    size: Option<u64>,
    lfs: Option<Lfs>,
    #[serde(rename = "xetHash")]
    xet_hash: Option<String>,
}

#[derive(Deserialize)]
struct Lfs {
    oid: String,
    size: u64,
}

impl TreeItem {
    fn into_file(self) -> Option<(String, Entry)> {
        let (lfs_sha256, lfs_size) = self.lfs.map(|lfs| (lfs.oid, lfs.size)).unzip();
        let size = lfs_size.or(self.size)?;
        let entry =
            Entry { size, blob_id: self.oid, lfs_sha256, lfs_size, xet_hash: self.xet_hash };
        (self.kind == "file").then_some((self.path, entry))
    }
}

fn system_tls() -> TlsConfig {
    let found = rustls_native_certs::load_native_certs();
    if found.certs.is_empty() {
        tracing::warn!("found no root certificates; install the system's, or set SSL_CERT_FILE");
    }
    let roots = found.certs.iter().map(|der| Certificate::from_der(der).to_owned());
    #[allow(deprecated, reason = "the post-quantum provider, aws-lc, takes minutes more to build")]
    let provider = rustls::crypto::ring::default_provider();
    TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(provider))
        .root_certs(RootCerts::Specific(Arc::new(roots.collect())))
        .build()
}

/// Names only the host, since the rest of a download's address may be a signature.
fn network_error(uri: &Uri, error: ureq::Error) -> Error {
    let reason = match error {
        ureq::Error::Timeout(_) => "timed out".into(),
        ureq::Error::Io(error) => error.to_string(),
        other => other.to_string(),
    };
    Error::Network { host: host(uri).into(), reason }
}
