//! Taking addresses apart, and putting them together.

use ureq::http::Uri;

pub fn parse_url(url: &str) -> Option<Uri> {
    let uri: Uri = url.parse().ok()?;
    (matches!(uri.scheme_str(), Some("http" | "https")) && !host(&uri).is_empty()).then_some(uri)
}

pub fn host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default()
}

pub fn origin(uri: &Uri) -> String {
    let authority = uri.authority().map_or("", |authority| authority.as_str());
    format!("{}://{authority}", uri.scheme_str().unwrap_or_default())
}

/// The address that `reference` means in a response from `base`.
pub fn join(base: &Uri, reference: &str) -> String {
    if parse_url(reference).is_some() {
        reference.into()
    } else if reference.starts_with("//") {
        format!("{}:{reference}", base.scheme_str().unwrap_or_default())
    } else if reference.starts_with('/') {
        format!("{}{reference}", origin(base))
    } else {
        let (folder, _) = base.path().rsplit_once('/').unwrap_or_default();
        format!("{}{folder}/{reference}", origin(base))
    }
}
