//! `reprise serve`: the HTTP server.

mod config;
mod library;
mod source;

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use clap::builder::NonEmptyStringValueParser;
use reprise_server::{Models, Offer, Options, SharedResponses};

use self::config::Entry;
use self::library::LocalLibrary;
use self::source::{Resources, Settings};
use crate::flags::given::Given;
use crate::flags::{Access, DiskCache, parse};

/// The default budget is this share of the memory at hand. The rest is for requests and for other programs.
const BUDGET_SHARE: f64 = 0.8;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Serve {
    #[command(flatten)]
    given: Given,
    /// Hub ids, Ollama's names, folders or .gguf files. One is loaded at once, and answers to any name. Several load on
    /// demand [default: all that `reprise list` shows]
    #[arg(value_name = "MODEL")]
    models: Vec<PathBuf>,
    /// Offer the models of this TOML file, each with its own names, flags and defaults
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port to listen on. 0 takes a free one. Ollama's clients expect 11434
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// The name of the one MODEL [default: MODEL as it is written]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    alias: Option<String>,
    /// The memory that models share, such as 12G [default: 80% of the memory at hand; for one MODEL, no limit of its own]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    memory: Option<u64>,
    /// How long running requests may go on after SIGTERM or SIGINT
    #[arg(long, value_name = "SECONDS", default_value_t = Options::default().drain_time.as_secs())]
    drain_time: u64,
    /// Also log each request's arrival, and the polls of health, metrics and lists. RUST_LOG sets other levels
    #[arg(short, long)]
    pub verbose: bool,
    #[command(flatten)]
    disk_cache: DiskCache,
    /// Keep up to this size of /v1/responses in the --disk-cache-dir too, so that they outlive this server and others find them
    #[arg(long, value_name = "SIZE", value_parser = parse::size, help_heading = "Resources")]
    store_responses: Option<u64>,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    access: Access,
}

impl Serve {
    pub fn execute(self) -> Result<()> {
        let options = Options {
            host: self.host.clone(),
            port: self.port,
            api_keys: self.access.keys()?,
            allowed_origins: self.access.allow_origin.clone(),
            allowed_hosts: self.access.allow_host.clone(),
            allows_management: self.access.allow_management,
            shared_responses: self
                .store_responses
                .map(|size| self.shared_responses(size))
                .transpose()?,
            drain_time: Duration::from_secs(self.drain_time),
            ..Options::default()
        };
        // A trial, so that a taken port shows before a model is loaded.
        let (host, port) = (&self.host, self.port);
        TcpListener::bind((host.as_str(), port)).map_err(|cause| {
            anyhow!("cannot listen on {host}:{port}: {cause}; choose another --host or --port")
        })?;
        // Each connection takes a file descriptor, and the usual soft limit is 1,024 or less.
        if let Err(cause) = rlimit::increase_nofile_limit(u64::MAX) {
            tracing::warn!(
                "cannot raise the limit on open files: {cause}; raise it with ulimit -n"
            );
        }
        Ok(reprise_server::serve(self.models()?, options)?)
    }

    fn shared_responses(&self, size: u64) -> Result<SharedResponses> {
        let location = self.disk_cache.location()?;
        SharedResponses::open(&location, size).map_err(|cause| {
            anyhow!(
                "{}: cannot hold responses ({cause}); choose another --disk-cache-dir",
                reprise_store::shown(&location).display()
            )
        })
    }

    fn models(mut self) -> Result<Models> {
        let is_one = self.models.len() == 1 && self.config.is_none();
        let vision = &mut self.settings.runtime.vision;
        vision.is_cap_shared = !is_one;
        let has_cap = vision.image_tokens.is_some();
        for (flag, is_given) in [
            ("--alias", self.alias.is_some()),
            ("--mmproj", vision.encoder.mmproj.is_some()),
            ("--lora", !self.settings.lora.is_empty()),
        ] {
            ensure!(
                is_one || !is_given,
                "{flag} needs exactly one MODEL; for several, put it in a --config file"
            );
        }
        let usual_budget = || (reprise::memory_at_hand() as f64 * BUDGET_SHARE) as u64;
        let budget = self.memory.or_else(|| (!is_one).then(usual_budget));
        let resources = Resources {
            budget,
            memory_at_start: reprise::memory_at_hand(),
            disk_cache: self.disk_cache.place()?,
            needs_disk_cache: is_one && self.disk_cache.is_given(),
            is_shared: !is_one,
        };

        let settings = Arc::new(self.settings);
        let entry = |model: &PathBuf| Entry {
            name: self.alias.clone().unwrap_or_else(|| model.to_string_lossy().into_owned()),
            aliases: Vec::new(),
            model: model.clone(),
            settings: Arc::clone(&settings),
        };
        let mut entries: Vec<_> = self.models.iter().map(entry).collect();
        if let Some(path) = &self.config {
            entries.extend(config::read(path, &self.given)?);
        }
        config::check_names(&entries)?;
        match (&entries[..], budget) {
            ([], Some(budget)) => {
                Ok(Models::of_library(Arc::new(LocalLibrary::new(settings, resources)), budget))
            }
            (_, Some(budget)) if !is_one => {
                let offers = checked(&entries, &resources)?;
                ensure!(
                    !has_cap || entries.iter().any(|entry| resources.source(entry).sees()),
                    "--image-tokens has nothing to act on, since no model that can be loaded sees; leave it out"
                );
                Ok(Models::on_demand(offers, budget))
            }
            _ => {
                let loaded = resources.source(&entries[0]).start(&Arc::default())?;
                Ok(Models::one(resources.offer(&entries[0]), loaded))
            }
        }
    }
}

/// Downloads and checks the models now, so that no request has to. A model that is found but cannot run stops no other.
fn checked(entries: &[Entry], resources: &Resources) -> Result<Vec<Arc<Offer>>> {
    let (mut offers, mut can_run) = (Vec::new(), false);
    for entry in entries {
        let (offer, name) = (resources.offer(entry), &entry.name);
        match resources.source(entry).preview() {
            Ok(description) => {
                offer.remember(description);
                can_run = true;
            }
            Err(cause) if matches!(cause.downcast_ref(), Some(reprise::Error::Download(_))) => {
                bail!("{name}: {cause}")
            }
            Err(cause) => tracing::warn!("{name} cannot be loaded: {cause}"),
        }
        offers.push(Arc::new(offer));
    }
    ensure!(can_run, "none of the models can be loaded; the warnings say why");
    Ok(offers)
}
