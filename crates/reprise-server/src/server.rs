//! The socket, the runtime and the routes.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{Method, StatusCode, Uri};
use axum::response::Response;
use axum::routing::get;
use axum::serve::ListenerExt;
use futures_util::future::select;
use reprise::Engine;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::runtime::{self, Runtime};

use crate::error::Error;
use crate::service::Service;
use crate::{Options, body, openai};

/// Requests that are parsed and tokenised at a time, which bounds the memory for that.
const PREPARING_THREADS: usize = 4;

/// A bound server, for callers that decide themselves when it stops. Others use [`serve`](crate::serve).
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    runtime: Runtime,
    service: Arc<Service>,
}

impl Server {
    /// Binds the address. Connections wait until the server runs.
    pub fn bind(engine: Arc<Engine>, options: Options) -> io::Result<Self> {
        let Options { host, port, name, sampling } = options;
        let runtime = runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(PREPARING_THREADS)
            .build()?;
        let listener = runtime.block_on(TcpListener::bind((&*host, port))).map_err(|cause| {
            let message =
                format!("cannot listen on {host}:{port}: {cause}; choose another host or port");
            io::Error::new(cause.kind(), message)
        })?;
        let service = Arc::new(Service::new(engine, name, sampling));
        Ok(Self { address: listener.local_addr()?, listener, runtime, service })
    }

    /// The address that was bound.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop` completes, then closes every connection and lets go of the engine.
    pub fn run_until(self, stop: impl Future) {
        let listener = self.listener.tap_io(|socket| {
            // This fails only on a socket that its peer has already closed.
            let _ = socket.set_nodelay(true);
        });
        let routes = routes().with_state(Arc::clone(&self.service));
        self.runtime.block_on(async {
            select(axum::serve(listener, routes).into_future(), pin!(stop)).await;
        });
        // The runtime's tasks hold the service too.
        drop(self.runtime);
    }

    /// Completes on SIGINT or SIGTERM, which are caught from now on.
    #[cfg(unix)]
    pub(crate) fn stop_signal(&self) -> io::Result<impl Future + use<>> {
        use tokio::signal::unix::{SignalKind, signal};

        let _runtime = self.runtime.enter();
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        Ok(async move {
            select(pin!(interrupt.recv()), pin!(terminate.recv())).await;
        })
    }

    /// Completes on Ctrl-C.
    #[cfg(not(unix))]
    pub(crate) fn stop_signal(&self) -> io::Result<impl Future + use<>> {
        Ok(tokio::signal::ctrl_c())
    }
}

fn routes() -> Router<Arc<Service>> {
    Router::new()
        .route("/health", get(health))
        .merge(openai::routes())
        .fallback(async |uri: Uri| openai::Failure(Error::UnknownRoute(uri.path().into())))
        .method_not_allowed_fallback(async |method: Method| {
            openai::Failure(Error::WrongMethod(method))
        })
}

async fn health(State(service): State<Arc<Service>>) -> Result<Response, openai::Failure> {
    service.check_health()?;
    Ok(body::json(StatusCode::OK, json!({ "status": "ok" }).to_string()))
}
