//! `GET /openapi.json`, made from `api.toml` and the shared options.
//!
//! Requests are read field by field, so there are no structs from which a crate could derive it.

mod schema;

use std::sync::LazyLock;

use axum::http::StatusCode;
use axum::response::Response;
use reprise_surface::options::{
    ChatOptions, ChoiceOptions, Declaration, EmbedOptions, FormatOptions, Group, GuidanceOptions,
    LogprobOptions, ReportOptions, RerankOptions, SamplingOptions, StopOptions,
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use self::schema::expand;
use crate::routes::HEALTH;
use crate::{anthropic, body, ollama, page};

const GROUPS: [(&str, &[Declaration]); 10] = [
    ("SamplingOptions", SamplingOptions::OPTIONS),
    ("StopOptions", StopOptions::OPTIONS),
    ("GuidanceOptions", GuidanceOptions::OPTIONS),
    ("FormatOptions", FormatOptions::OPTIONS),
    ("ChoiceOptions", ChoiceOptions::OPTIONS),
    ("LogprobOptions", LogprobOptions::OPTIONS),
    ("ReportOptions", ReportOptions::OPTIONS),
    ("ChatOptions", ChatOptions::OPTIONS),
    ("EmbedOptions", EmbedOptions::OPTIONS),
    ("RerankOptions", RerankOptions::OPTIONS),
];

#[derive(Deserialize)]
struct Api {
    description: String,
    errors: Map<String, Value>,
    routes: Vec<Route>,
    schemas: Map<String, Value>,
}

/// `api.toml` explains these.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Route {
    route: String,
    summary: String,
    #[serde(default)]
    parameters: Map<String, Value>,
    takes: Option<Value>,
    gives: Option<Value>,
    streams: Option<Value>,
    media: Option<String>,
}

pub async fn serve() -> Response {
    static TEXT: LazyLock<String> = LazyLock::new(|| document().to_string());
    body::json(StatusCode::OK, TEXT.clone())
}

fn document() -> Value {
    let api: Api = toml::from_str(include_str!("api.toml")).expect("a test reads this file");
    let mut paths = json!({});
    for route in &api.routes {
        let (method, path) = route.route.split_once(' ').expect("a route has a method and a path");
        paths[path][method.to_lowercase()] = operation(route, path, &api.errors);
    }
    let own = api.schemas.iter().map(|(name, short)| (name.clone(), expand(short)));
    let shared = GROUPS.map(|(name, options)| (name.into(), schema::of_options(options)));
    json!({
        "openapi": "3.1.0",
        "info": { "title": "reprise", "version": env!("CARGO_PKG_VERSION"), "description": api.description },
        // The empty entry stands for a server without keys.
        "security": [{ "bearer": [] }, { "apiKey": [] }, {}],
        "paths": paths,
        "components": {
            "securitySchemes": {
                "bearer": { "type": "http", "scheme": "bearer" },
                "apiKey": { "type": "apiKey", "in": "header", "name": "x-api-key" },
            },
            "schemas": Map::from_iter(own.chain(shared)),
        },
    })
}

fn operation(route: &Route, path: &str, errors: &Map<String, Value>) -> Value {
    const JSON: &str = "application/json";
    let (error, stream) = match path {
        _ if path.starts_with(ollama::PREFIX) => ("OllamaError", "application/x-ndjson"),
        _ if path.starts_with(anthropic::ROUTE) => ("AnthropicError", "text/event-stream"),
        _ => ("Error", "text/event-stream"),
    };
    let content = |short: &Value| json!({ "schema": expand(short) });
    let parameter = |(name, short): (&String, &Value)| {
        let is_in_path = path.contains(&format!("{{{name}}}"));
        let place = if is_in_path { "path" } else { "query" };
        json!({ "name": name, "in": place, "required": is_in_path, "schema": expand(short) })
    };
    let mut operation = json!({
        "operationId": route.route.to_lowercase().replace(['{', '}'], "").replace(" /", "_").replace(['/', '-', '.'], "_"),
        "summary": route.summary,
        "parameters": Vec::from_iter(route.parameters.iter().map(parameter)),
        "responses": { "200": { "description": "The reply." } },
    });
    if path == HEALTH || page::has(&path.replace("{file}", "icon.svg")) {
        operation["security"] = json!([]);
    }
    if let Some(takes) = &route.takes {
        operation["requestBody"] = json!({ "required": true, "content": { JSON: content(takes) } });
    }
    let responses = &mut operation["responses"];
    for (media, short) in
        [(route.media.as_deref().unwrap_or(JSON), &route.gives), (stream, &route.streams)]
    {
        short.iter().for_each(|short| responses["200"]["content"][media] = content(short));
    }
    for (status, meaning) in errors {
        responses[status] =
            json!({ "description": meaning, "content": { JSON: content(&error.into()) } });
    }
    operation
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::sync::Arc;

    use super::*;
    use crate::service::Service;
    use crate::{Models, Options, routes};

    /// tests/python/test_openapi.py checks the methods and the fields.
    #[test]
    fn its_paths_are_the_routers() {
        let options = Options::default();
        let service = Service::new(Models::on_demand(Vec::new(), 0), &options);
        // A router shows its paths in no other way.
        let router = format!("{:?}", routes::all(Arc::new(service), &options));
        let routed = router.split('"').filter(|text| text.starts_with('/'));
        let routed = routed.filter(|path| !path.contains("__private__axum")).map(|path| {
            if path.starts_with("/page/") { "/page/{file}".into() } else { path.replace('*', "") }
        });
        let document = document();
        let described = document["paths"].as_object().unwrap().keys().cloned();
        assert_eq!(BTreeSet::from_iter(routed), BTreeSet::from_iter(described));
    }
}
