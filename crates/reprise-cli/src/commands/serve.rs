//! `reprise serve`: the HTTP server.

use std::net::TcpListener;
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::builder::NonEmptyStringValueParser;
use reprise::{Engine, EngineOptions};
use reprise_server::Options;

use crate::flags::{Access, ModelFlags, Runtime, SamplingFlags, parse};

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Serve {
    #[command(flatten)]
    model: ModelFlags,
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port to listen on. 0 takes a free one
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// The name that replies give the model [default: MODEL as it is written]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    alias: Option<String>,
    /// Keep prefixes across restarts in REPRISE_HOME/kv, up to this size
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    disk_cache: Option<u64>,
    /// How long running requests may go on after SIGTERM or SIGINT
    #[arg(long, value_name = "SECONDS", default_value_t = Options::default().drain_time.as_secs())]
    drain_time: u64,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    runtime: Runtime,
    #[command(flatten)]
    sampling: SamplingFlags,
}

impl Serve {
    pub fn execute(self) -> Result<()> {
        let (host, port, api_keys) = (self.host, self.port, self.access.keys()?);
        // A trial, so that a taken port shows before the model is loaded.
        TcpListener::bind((host.as_str(), port)).map_err(|cause| {
            anyhow!("cannot listen on {host}:{port}: {cause}; choose another --host or --port")
        })?;
        // Each connection takes a file descriptor, and the usual soft limit is 1,024 or less.
        if let Err(cause) = rlimit::increase_nofile_limit(u64::MAX) {
            tracing::warn!(
                "cannot raise the limit on open files: {cause}; raise it with ulimit -n"
            );
        }
        let mut options = EngineOptions::default();
        if let Some(size) = self.disk_cache {
            options.disk_cache = Some((reprise_hub::home::create()?.join("kv"), size));
        }
        let (model, limits) = self.runtime.load(&self.model)?;
        options.context = limits;
        let sampling = self.sampling.over(&model)?;
        let engine = Engine::new(&model, &options)?;
        let name = self.alias.unwrap_or_else(|| self.model.model.to_string_lossy().into_owned());
        let options = Options {
            host,
            port,
            name,
            sampling,
            api_keys,
            allowed_origins: self.access.allow_origin,
            allowed_hosts: self.access.allow_host,
            drain_time: Duration::from_secs(self.drain_time),
            ..Options::default()
        };
        Ok(reprise_server::serve(engine, options)?)
    }
}
