//! The socket and the runtime, from binding to draining.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use axum::middleware;
use futures_util::future::select;
use reprise::Engine;
use tokio::net::TcpListener;
use tokio::runtime::{self, Runtime};
use tokio::time::timeout;

use crate::connection::Connections;
use crate::service::{PREPARING_THREADS, Service};
use crate::{Models, Options, log, routes};

pub fn runtime() -> io::Result<Runtime> {
    runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(PREPARING_THREADS)
        .build()
}

/// A bound server, for callers that decide themselves when it stops. Others use [`serve`](crate::serve).
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    runtime: Runtime,
    pub(crate) models: Models,
    options: Options,
}

impl Server {
    /// Binds the address, for one engine that stays in memory.
    pub fn bind(engine: Arc<Engine>, options: Options) -> io::Result<Self> {
        Self::bind_models(options.only(engine), options)
    }

    /// Binds the address. Connections wait until the server runs.
    pub fn bind_models(models: Models, mut options: Options) -> io::Result<Self> {
        let (host, port) = (options.host.as_str(), options.port);
        let runtime = runtime()?;
        let listener = runtime.block_on(TcpListener::bind((host, port))).map_err(|cause| {
            let message =
                format!("cannot listen on {host}:{port}: {cause}; choose another host or port");
            io::Error::new(cause.kind(), message)
        })?;
        let address = listener.local_addr()?;
        // A private server is one user's own, who may as well use the command line.
        options.allows_management |= address.ip().to_canonical().is_loopback()
            && options.api_keys.is_empty()
            && options.allowed_hosts.is_empty()
            && options.allowed_origins.is_empty();
        Ok(Self { address, listener, runtime, models, options })
    }

    /// The address that was bound.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until a call of `signal` completes, and then drains: it refuses new requests, and waits for
    /// the running ones, the time limit or a second signal. Then it closes every connection and lets go of
    /// the models.
    pub fn run(self, mut signal: impl AsyncFnMut()) {
        let Self { listener, runtime, models, options, .. } = self;
        let service = Arc::new(Service::new(models, &options));
        let routes =
            routes::all(Arc::clone(&service), &options).layer(middleware::from_fn(log::record));
        let connections = Connections::new(routes, options.patience);
        let lifetime = async {
            signal().await;
            service.drain();
            tracing::info!("draining for up to {:?}; a second signal ends it", options.drain_time);
            select(pin!(timeout(options.drain_time, connections.close())), pin!(signal())).await;
        };
        runtime.block_on(select(pin!(connections.accept(listener)), pin!(lifetime)));
        // The runtime's tasks hold the service too.
        drop(runtime);
    }

    /// Each call completes on the next SIGINT or SIGTERM, which are caught from now on.
    #[cfg(unix)]
    pub(crate) fn signals(&self) -> io::Result<impl AsyncFnMut() + use<>> {
        use tokio::signal::unix::{SignalKind, signal};

        let _runtime = self.runtime.enter();
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        Ok(async move || {
            select(pin!(interrupt.recv()), pin!(terminate.recv())).await;
        })
    }

    /// The same for Ctrl-C and for Ctrl-Break, which is what another process can send.
    #[cfg(windows)]
    pub(crate) fn signals(&self) -> io::Result<impl AsyncFnMut() + use<>> {
        use tokio::signal::windows::{ctrl_break, ctrl_c};

        let _runtime = self.runtime.enter();
        let (mut from_user, mut from_process) = (ctrl_c()?, ctrl_break()?);
        Ok(async move || {
            select(pin!(from_user.recv()), pin!(from_process.recv())).await;
        })
    }
}
