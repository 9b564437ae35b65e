//! The board as a web page and a JSON API. The page itself is in `page/`, and needs no build step.

mod api;
mod guard;
mod metrics;
pub mod passes;
mod site;
mod streams;
mod tls;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::from_fn_with_state;
use axum::routing::{get, post};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use midwatch_protocol::MAX_PROMPT_BYTES;
use midwatch_queue::Store;
use midwatch_supervisor::{Error, Home, Result, block_on, termination};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

pub use self::site::Site;
pub use self::tls::Certificate;
use crate::board::Pulse;

const MOST_CONNECTIONS: usize = 200;
/// For a handshake, and for the head of each request.
const PATIENCE: Duration = Duration::from_secs(15);
/// A stalled viewer loses its place in the end. A live one reconnects and goes on where it was.
const LONGEST_CONNECTION: Duration = Duration::from_secs(3600);

macro_rules! page {
    ($($kind:literal: $($name:literal)+;)+) => {
        &[$($((concat!("/", $name), $kind, include_str!(concat!("page/", $name))),)+)+]
    };
}

const PAGE: &[(&str, &str, &str)] = page! {
    "text/html; charset=utf-8": "index.html";
    "text/css; charset=utf-8": "style.css";
    "image/svg+xml": "icon.svg";
    "text/javascript; charset=utf-8": "add.js" "api.js" "charts.js" "diff.js" "dom.js" "format.js" "log.js" "main.js" "task.js";
};

pub struct Server {
    listener: std::net::TcpListener,
    site: Site,
    origin: String,
    tls: Option<TlsAcceptor>,
}

/// What every request is given.
struct App {
    home: Home,
    /// Where a task that names no repository is added.
    dir: PathBuf,
    site: Site,
    cookie_name: String,
    /// Touched whenever the board may have changed.
    changes: watch::Sender<()>,
    viewer_came: Notify,
}

type Shared = Arc<App>;

impl App {
    /// Does blocking work off the serving thread, with a store that is closed before anything is sent.
    async fn with_store<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&App, &Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let app = self.clone();
        let done = tokio::task::spawn_blocking(move || work(&app, &app.home.open_store_unexplained()?)).await;
        done.map_err(|error| Error::Failed(error.to_string()))?
    }
}

impl Server {
    pub fn bind(address: SocketAddr, site: Site, certificate: Option<Certificate>) -> Result<Self> {
        let tls = certificate.map(Certificate::acceptor).transpose()?;
        let bind = || {
            let listener = std::net::TcpListener::bind(address)?;
            listener.set_nonblocking(true)?;
            std::io::Result::Ok(Self {
                origin: site.origin(listener.local_addr()?.port()),
                listener,
                site,
                tls,
            })
        };
        bind().map_err(|error| {
            Error::Input(format!(
                "cannot listen on {address}: {error}; choose another with --listen, \
                 or get a link to a page that is being served with `midwatch web link`"
            ))
        })
    }

    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// Returns on Ctrl-C.
    pub fn serve(self, home: Home, dir: PathBuf) -> Result<()> {
        let Self { listener, site, origin, tls } = self;
        // Browsers share cookies between the ports of a host.
        let cookie_name = format!("midwatch-{}", &midwatch_config::digest(origin)[..8]);
        let pulse = Pulse::new(&home)?;
        let app = Arc::new(App {
            home,
            dir,
            site,
            cookie_name,
            changes: watch::Sender::new(()),
            viewer_came: Notify::new(),
        });
        block_on(async {
            let listener = TcpListener::from_std(listener).map_err(Error::io("listen"))?;
            tokio::select! {
                () = termination()? => {}
                () = accept(listener, tls, routes(&app)) => {}
                () = streams::keep_watch(&app, pulse) => {}
            }
            Ok(())
        })?
    }
}

fn routes(app: &Shared) -> Router {
    let private = Router::new()
        .route("/api/board", get(api::board))
        .route("/api/timeline", get(api::timeline))
        .route("/api/report", get(api::report))
        .route("/api/tasks", get(api::tasks).post(api::add))
        .route("/api/tasks/{id}", get(api::task))
        .route("/api/tasks/{id}/review", get(api::review))
        .route("/api/tasks/{id}/log", get(api::log))
        .route("/api/tasks/{id}/stream", get(streams::log))
        .route("/api/actions", post(api::act))
        .route("/api/changes", get(streams::changes))
        .route("/metrics", get(metrics::serve))
        .fallback(api::not_found)
        .layer(DefaultBodyLimit::max(2 * MAX_PROMPT_BYTES))
        .layer(from_fn_with_state(app.clone(), guard::require_pass));
    let open = Router::new().route("/healthz", get(api::health)).route("/login", get(guard::sign_in));
    let open = PAGE.iter().fold(open, |routes, &(path, kind, content)| {
        let path = path.trim_end_matches("index.html");
        routes.route(path, get(move || async move { ([(CONTENT_TYPE, kind)], content) }))
    });
    private.merge(open).layer(from_fn_with_state(app.clone(), guard::front_door)).with_state(app.clone())
}

/// Our own loop, because `axum::serve` has no TLS and bounds neither the number of connections nor their time.
async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, routes: Router) {
    let room = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(seat) = room.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely; some will be closed soon.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (tls, routes) = (tls.clone(), routes.clone());
        tokio::spawn(async move {
            let _seat = seat;
            stream.set_nodelay(true).ok()?;
            match tls {
                Some(tls) => {
                    converse(Box::new(timeout(PATIENCE, tls.accept(stream)).await.ok()?.ok()?), routes).await
                }
                None => converse(Box::new(stream), routes).await,
            }
        });
    }
}

trait Wire: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Wire for T {}

async fn converse(wire: Box<dyn Wire>, routes: Router) -> Option<()> {
    let connection = hyper::server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(PATIENCE)
        .serve_connection(TokioIo::new(wire), TowerToHyperService::new(routes));
    timeout(LONGEST_CONNECTION, connection).await.ok()?.ok()
}
