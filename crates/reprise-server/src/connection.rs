//! Connections: how many there may be, how slow they may be, and how they close.

use std::io::ErrorKind;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use axum::Router;
use futures_util::future::{Either, select};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio_io_timeout::TimeoutWriter;

/// More wait to be accepted.
const MAX_CONNECTIONS: usize = 4096;
/// A connection's buffers, which must hold a request's headers.
const BUFFER_BYTES: usize = 64 << 10;
/// The wait after a failed accept. Its usual cause, a lack of file descriptors, does not pass at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// The least time between two warnings about that.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub struct Connections {
    routes: Router,
    patience: Duration,
    /// Each connection that is worth waiting for holds a receiver.
    is_closing: watch::Sender<bool>,
}

impl Connections {
    pub fn new(routes: Router, patience: Duration) -> Self {
        Self { routes, patience, is_closing: watch::Sender::new(false) }
    }

    /// Never completes.
    pub async fn accept(&self, listener: TcpListener) {
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        let mut last_warning = None;
        while let Ok(place) = Arc::clone(&places).acquire_owned().await {
            let socket = next_socket(&listener, &mut last_warning).await;
            let serving = self.serve(socket);
            tokio::spawn(async move {
                serving.await;
                drop(place);
            });
        }
    }

    /// Completes when the connections that are open now have sent the replies that they owe.
    pub async fn close(&self) {
        self.is_closing.send_replace(true);
        self.is_closing.closed().await;
    }

    fn serve(&self, socket: TcpStream) -> impl Future<Output = ()> + use<> {
        // This fails only on a socket that its peer has already closed.
        let _ = socket.set_nodelay(true);
        let mut socket = TimeoutWriter::new(socket);
        socket.set_timeout(Some(self.patience));
        let is_late = *self.is_closing.borrow();
        let closing = (!is_late).then(|| self.is_closing.subscribe());
        let routes = TowerToHyperService::new(self.routes.clone());
        let was_used = Arc::new(AtomicBool::new(false));
        let marker = Arc::clone(&was_used);
        let routes = service_fn(move |request| {
            marker.store(true, Ordering::Relaxed);
            routes.call(request)
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.patience)
            .max_buf_size(BUFFER_BYTES)
            .keep_alive(!is_late)
            .serve_connection(TokioIo::new(Box::pin(socket)), routes);
        async move {
            let (mut connection, mut closing) = (pin!(connection), closing);
            if let Some(closing) = &mut closing {
                match select(connection.as_mut(), pin!(closing.changed())).await {
                    Either::Left(_) => return,
                    Either::Right(_) => {}
                }
            }
            if was_used.load(Ordering::Relaxed) {
                connection.as_mut().graceful_shutdown();
            } else {
                // Its first request may be on the way, and is owed a refusal but no wait.
                drop(closing.take());
            }
            // A connection's failure is its client's business.
            let _ = connection.await;
        }
    }
}

/// Tries until a connection is accepted.
async fn next_socket(listener: &TcpListener, last_warning: &mut Option<Instant>) -> TcpStream {
    loop {
        let cause = match listener.accept().await {
            Ok((socket, _)) => return socket,
            Err(cause) => cause,
        };
        // That client gave up while it waited, and the next one is not affected.
        if matches!(cause.kind(), ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset) {
            continue;
        }
        if last_warning.is_none_or(|time| time.elapsed() >= WARNING_INTERVAL) {
            *last_warning = Some(Instant::now());
            tracing::warn!(
                "cannot accept a connection: {cause}; new clients wait meanwhile. If files are \
                 lacking, raise the hard limit on open files (ulimit -Hn)"
            );
        }
        tokio::time::sleep(ACCEPT_PAUSE).await;
    }
}
