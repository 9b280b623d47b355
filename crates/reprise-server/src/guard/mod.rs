//! Who may ask. Every request passes here before it reaches its route.

mod keys;
mod sites;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
    ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE, ACCESS_CONTROL_REQUEST_HEADERS, ORIGIN,
    VARY, WWW_AUTHENTICATE,
};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use self::keys::Keys;
use self::sites::Sites;
use crate::error::{Error, Result};
use crate::routes::{self, HEALTH, METRICS};
use crate::service::Service;
use crate::{Options, page};

pub struct Guard {
    service: Arc<Service>,
    sites: Sites,
    keys: Keys,
}

impl Guard {
    pub fn new(service: Arc<Service>, options: &Options) -> Self {
        Self { service, sites: Sites::new(options), keys: Keys::new(&options.api_keys) }
    }

    /// Gives the request the scope of its key.
    fn admit(&self, request: &mut Request) -> Result<()> {
        let path = request.uri().path();
        if path == HEALTH || page::has(path) {
            return Ok(());
        }
        let scope = self.keys.scope(request.headers())?;
        if path != METRICS {
            self.service.check_open()?;
        }
        request.extensions_mut().insert(scope);
        Ok(())
    }
}

fn refuse(request: &Request, error: Error) -> Response {
    let challenge = matches!(error, Error::Unauthorized).then_some([(WWW_AUTHENTICATE, "Bearer")]);
    (challenge, routes::refuse(request.uri().path(), error)).into_response()
}

pub async fn check(State(guard): State<Arc<Guard>>, mut request: Request, next: Next) -> Response {
    if let Err(error) = guard.sites.check(request.headers()) {
        return refuse(&request, error);
    }
    let origin = request.headers().get(ORIGIN).cloned();
    let mut response = if origin.is_some() && request.method() == Method::OPTIONS {
        preflight(&request)
    } else {
        match guard.admit(&mut request) {
            Ok(()) => next.run(request).await,
            Err(error) => refuse(&request, error),
        }
    };
    let headers = response.headers_mut();
    headers.append(VARY, ORIGIN.into());
    if let Some(origin) = origin {
        headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("*"));
    }
    response
}

/// A browser asks this before it sends a key, so it needs none. SDKs add headers of their own.
fn preflight(request: &Request) -> Response {
    let wanted = request.headers().get(ACCESS_CONTROL_REQUEST_HEADERS);
    let headers = wanted.map(|names| [(ACCESS_CONTROL_ALLOW_HEADERS, names.clone())]);
    let terms =
        [(ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, DELETE"), (ACCESS_CONTROL_MAX_AGE, "600")];
    (StatusCode::NO_CONTENT, headers, terms, ()).into_response()
}
