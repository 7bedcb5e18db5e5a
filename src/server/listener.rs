//! Listening, and stopping without losing what was accepted.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::time::sleep;

use super::service::Service;
use super::{Models, ServerOptions, routes};
use crate::{Error, Result};

/// Each generating request has a thread.
const MAX_REQUESTS: usize = 4096;
/// How long a connection may be idle, or take over a request's head.
const HEAD_TIMEOUT: Duration = Duration::from_secs(75);
/// How long clients get to read their answers after the last of the work, when the server is stopping.
const LAST_READ: Duration = Duration::from_secs(10);
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// A bound address. It has its own threads, and is not for use within an async runtime.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    options: ServerOptions,
    stopper: Stopper,
    runtime: Runtime,
}

/// Stops a [`Server`] from another thread.
#[derive(Debug, Clone)]
pub struct Stopper(watch::Sender<usize>);

impl Stopper {
    /// The first call refuses new connections and lets accepted requests finish. A second cancels those.
    pub fn stop(&self) {
        self.0.send_modify(|calls| *calls += 1);
    }

    async fn called(&self, times: usize) {
        // Waiting fails only when no sender is left, and this is one.
        let _ = self.0.subscribe().wait_for(|calls| *calls >= times).await;
    }
}

fn failed_at(address: SocketAddr) -> impl Fn(std::io::Error) -> Error {
    move |source| Error::Io { path: address.to_string().into(), source: Arc::new(source) }
}

impl Server {
    /// Takes the address, so that a mistake shows before any model is loaded. Port 0 takes a free one.
    pub fn bind(address: SocketAddr, options: ServerOptions) -> Result<Self> {
        options.access.check_address(address)?;
        let ServerOptions { max_requests, .. } = options;
        if !(1..=MAX_REQUESTS).contains(&max_requests) {
            return Err(Error::Options(format!(
                "the queue must hold 1 to {MAX_REQUESTS} requests, not {max_requests}"
            )));
        }
        let failed = failed_at(address);
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        // Two more for the collectors.
        let runtime = runtime.max_blocking_threads(max_requests + 2).enable_all().build().map_err(&failed)?;
        let listener = runtime.block_on(TcpListener::bind(address)).map_err(&failed)?;
        let address = listener.local_addr().map_err(&failed)?;
        Ok(Self { listener, address, options, stopper: Stopper(watch::Sender::new(0)), runtime })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The way to make [`Self::run`] return.
    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// From now on, Ctrl-C and SIGTERM call [`Stopper::stop`] instead of ending the process.
    pub fn stop_on_signals(&self) -> Result<()> {
        let _context = self.runtime.enter();
        #[cfg(unix)]
        let signals = {
            use tokio::signal::unix::{SignalKind, signal};
            [signal(SignalKind::interrupt()), signal(SignalKind::terminate())]
        };
        #[cfg(windows)]
        let signals = [tokio::signal::windows::ctrl_c()];
        for signal in signals {
            let (mut signal, stopper) = (signal.map_err(failed_at(self.address))?, self.stopper());
            tokio::spawn(async move {
                while signal.recv().await.is_some() {
                    stopper.stop();
                }
            });
        }
        Ok(())
    }

    /// Answers requests until it is stopped.
    pub fn run(self, models: Models) {
        let Self { listener, options, stopper, runtime, .. } = self;
        runtime.block_on(async {
            let (service, connections) = (Arc::new(Service::start(models, options)), GracefulShutdown::new());
            tokio::select! {
                () = accept(listener, &service, &connections) => {}
                () = stopper.called(1) => {}
            }
            tokio::select! {
                () = connections.shutdown() => {}
                () = work_is_long_done(&service) => {}
                () = stopper.called(2) => {}
            }
        });
    }
}

async fn accept(listener: TcpListener, service: &Arc<Service>, connections: &GracefulShutdown) {
    let router = TowerToHyperService::new(routes::router(service));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT);
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            // Most likely out of file descriptors, until some connection closes.
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        // Tokens must not wait for the acknowledgement of earlier ones. Failing that, they are only late.
        let _ = socket.set_nodelay(true);
        tokio::spawn(connections.watch(http.serve_connection(TokioIo::new(socket), router.clone())));
    }
}

/// A client that neither reads nor leaves must not keep the server from stopping.
async fn work_is_long_done(service: &Service) {
    let (mut quiet, step) = (Duration::ZERO, Duration::from_millis(100));
    while quiet < LAST_READ {
        sleep(step).await;
        quiet = if service.requests_in_progress() == 0 { quiet + step } else { Duration::ZERO };
    }
}
