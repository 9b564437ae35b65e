use std::net::SocketAddr;
use std::path::PathBuf;

use midwatch_config::Span;
use midwatch_supervisor::{Error, Result};
use qrcode::render::unicode::Dense1x2;
use serde_json::json;

use crate::context::Context;
use crate::exit::Exit;
use crate::ui::{DIM, Line};
use crate::web::passes::{self, Right};
use crate::web::{Certificate, Server, Site};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Web {
    /// Where to listen; any address but loopback needs TLS
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7718")]
    listen: SocketAddr,
    /// Where browsers find it, if by a name or through a proxy: https://HOST[:PORT]
    #[arg(long)]
    url: Option<String>,
    /// A certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// Use a certificate of its own making, and print the fingerprint to compare in the browser
    #[arg(long, conflicts_with = "cert")]
    self_signed: bool,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print another one-time link, for another browser
    Link,
    /// Print a token for scripts and Prometheus
    Token {
        /// It can change nothing
        #[arg(long)]
        read_only: bool,
        /// How long it is good for
        #[arg(long, value_name = "DURATION", default_value = "90d")]
        expires: Span,
    },
    /// Sign every browser out, and cancel all links and tokens
    Revoke,
}

impl Web {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let (store, ui) = (context.store()?, context.ui);
        match self.action {
            Some(Action::Link) => show_link(context, &passes::link(&store)?),
            Some(Action::Token { read_only, expires }) => {
                let token =
                    passes::issue(&store, if read_only { Right::Read } else { Right::Change }, expires.0)?;
                if ui.wants_json() { ui.json(&json!({ "token": token })) } else { ui.say(token) }
            }
            Some(Action::Revoke) => {
                let revoked = passes::revoke_all(&store)?;
                match ui.wants_json() {
                    true => ui.json(&json!({ "revoked": revoked })),
                    false => ui.note("all are signed out; `midwatch web link` signs you in again"),
                }
            }
            None => {
                let has_tls = self.cert.is_some() || self.self_signed;
                if !has_tls && !self.listen.ip().is_loopback() {
                    return Err(Error::Input(format!(
                        "other machines can reach {}, so it needs TLS; pass --cert and --key, or --self-signed",
                        self.listen
                    )));
                }
                let site = Site::new(self.listen.ip(), has_tls, self.url.as_deref())?;
                let certificate = match self.cert.zip(self.key) {
                    Some((chain, key)) => Some(Certificate::read(&chain, &key)?),
                    None => {
                        has_tls.then(|| Certificate::own(&context.home.paths, site.names())).transpose()?
                    }
                };
                let fingerprint =
                    certificate.as_ref().filter(|_| self.self_signed).map(Certificate::fingerprint);
                let server = Server::bind(self.listen, site, certificate)?;
                passes::note_origin(&store, server.origin())?;
                show_link(context, &passes::link(&store)?);
                drop(store);
                if let Some(fingerprint) = fingerprint {
                    ui.note(&format!(
                        "the browser will warn; go on only if it shows this SHA-256: {fingerprint}"
                    ));
                }
                ui.progress(&Line::new(
                    DIM,
                    "Serving until Ctrl-C. `midwatch web link` signs in another browser.",
                ));
                server.serve(context.home.clone(), context.cwd()?)?;
            }
        }
        Ok(Exit::Success)
    }
}

fn show_link(context: &Context, link: &str) {
    use std::io::IsTerminal;
    let ui = context.ui;
    if ui.wants_json() {
        ui.json(&json!({ "link": link }))
    } else {
        ui.say(link)
    }
    if let Some(code) = std::io::stderr()
        .is_terminal()
        .then(|| qrcode::QrCode::with_error_correction_level(link, qrcode::EcLevel::L).ok())
        .flatten()
    {
        // White on black whatever the theme, and with no colour it suits a dark terminal.
        let ink = anstyle::Ansi256Color(231).on(anstyle::Ansi256Color(16));
        let picture = code.render().dark_color(Dense1x2::Light).light_color(Dense1x2::Dark).build();
        picture.lines().for_each(|row| ui.progress(&Line::new(ink, row)));
    }
    ui.progress(&Line::new(
        DIM,
        "The link works once, within 24 hours. Whoever opens it can run commands as you.",
    ));
}
