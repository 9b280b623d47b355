//! The chat page, whose files are served as they lie in `files/`, and the renderer of its Markdown.

mod markdown;
mod render;

use std::sync::Arc;

use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::routing::{get, post};
use axum::{Extension, Router};

pub use self::render::ROUTE as RENDER;
use self::render::Renderer;
use crate::service::Service;

macro_rules! files {
    ($($name:literal),+) => {
        &[("/", include_str!("files/index.html")), $((concat!("/page/", $name), include_str!(concat!("files/", $name)))),+]
    };
}

/// Each file's path and text.
const FILES: &[(&str, &str)] = files![
    "answering.js",
    "api.js",
    "attachments.js",
    "chat.js",
    "composer.js",
    "conversation.js",
    "dom.js",
    "drafts.js",
    "failure.js",
    "icon.svg",
    "models.js",
    "prose.css",
    "prose.js",
    "settings.js",
    "sidebar.js",
    "store.js",
    "style.css",
    "tabs.js",
    "transcript.js",
    "transfer.js",
    "turn.js"
];

/// Nothing from elsewhere, nothing inline, and no string that is parsed as HTML.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

pub fn routes() -> Router<Arc<Service>> {
    let render = post(render::render).layer(Extension(Arc::new(Renderer::default())));
    FILES.iter().fold(Router::new().route(RENDER, render), |router, &(path, text)| {
        let headers = [
            (CONTENT_TYPE, media_type(path)),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (REFERRER_POLICY, "same-origin"),
            (CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get((headers, text)))
    })
}

fn media_type(path: &str) -> &'static str {
    match path.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    }
}

pub fn has(path: &str) -> bool {
    FILES.iter().any(|file| file.0 == path)
}
