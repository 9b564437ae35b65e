//! Calls over real sockets: connections, deadlines, limits, proxies and certificates.

use std::sync::Arc;

use midwatch_protocol::{Charge, Message, Usd};
use serde_json::json;

use super::server::{Answer, Server, Then, dead_address};
use super::streams::{chat, sse};
use super::support::*;
use crate::wire::Dialect;
use crate::{Fault, FaultKind, Request};

async fn fault_from(answer: Answer, settings: &str) -> Fault {
    let server = Server::always(answer).await;
    ask(&World::mock(&server.url, settings).model("mock/m")).await.unwrap_err()
}

fn begun(then: Then) -> Answer {
    Answer { then, ..Answer::new(200, sse(&[chat(json!({ "content": "So" }), None)])) }
}

#[tokio::test]
async fn turns_are_priced_and_named_and_share_one_connection() {
    let server = Server::always(Answer::of(Dialect::Chat)).await;
    let world = World::mock(
        &server.url,
        "[models.'mock/m']\ninput_price = 2\noutput_price = 10\ncache_read_price = 1",
    );
    let first = ask(&world.model("mock/m")).await.unwrap();
    assert_eq!((&*first.model, first.key_source.as_deref()), ("mock/m", Some("$MOCK_KEY")));
    assert_eq!(first.cost_usd, Some(Usd(30 * 2 + 70 + 20 * 10)));
    let history = [user("Go."), Message::Assistant(first.clone())];
    let second = world.model("mock/m").complete(&request(&history, &[]), &mut |_| {}).await.unwrap();
    assert!(second.calls.iter().all(|call| first.calls.iter().all(|earlier| earlier.id != call.id)));
    assert_eq!(ask(&world.model("mock/unpriced")).await.unwrap().cost_usd, None);
    assert_eq!(server.last().connection, 0);
}

#[tokio::test]
async fn a_gateways_cost_beats_the_catalog_and_cohere_is_priced_by_billed_units() {
    let server = Server::new(|seen| match seen.path.as_str() {
        "/chat" => Answer::of(Dialect::Cohere),
        _ => Answer::new(
            200,
            fixture_text(Dialect::Chat).replace("\"total_tokens\"", "\"cost\":0.25,\"total_tokens\""),
        ),
    })
    .await;
    let settings =
        format!("providers.cohere.base_url = '{0}'\nproviders.openrouter.base_url = '{0}'", server.url);
    let world = World::new(&settings, &[("OPENROUTER_API_KEY", KEY), ("CO_API_KEY", KEY)]);
    assert_eq!(ask(&world.model("openrouter")).await.unwrap().cost_usd, Some(Usd(250_000)));
    assert_eq!(ask(&world.model("cohere/command-a-03-2025")).await.unwrap().cost_usd, Some(Usd(25 + 50)));
}

#[tokio::test]
async fn a_wrong_key_names_the_fix_and_is_not_quoted() {
    let said = format!("Incorrect API key \u{1b}[31m{KEY}, or sk-test-01***ghij. {}", "x ".repeat(5000));
    let fault = fault_from(Answer::new(401, json!({ "error": { "message": said } }).to_string()), "").await;
    assert_eq!((fault.kind, fault.billed), (FaultKind::BadKey, Charge::Nothing));
    assert!(fault.message.starts_with("mock: HTTP 401: Incorrect API key [key] or [key] x x"), "{fault}");
    assert!(fault.message.ends_with("; check the key from $MOCK_KEY") && fault.message.len() < 400);
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let elsewhere = Server::always(Answer::of(Dialect::Chat)).await;
    let header = format!("location: {}/v1/chat/completions\r\n", elsewhere.url);
    let fault = fault_from(Answer { header, ..Answer::new(307, "") }, "").await;
    assert_eq!(fault.message, "mock: HTTP 307: a redirect, which is never followed; check its base_url");
    assert!(elsewhere.seen().is_empty());
}

#[tokio::test]
async fn pages_and_errors_inside_a_200_are_named() {
    let page = "<!doctype html>\n<title>Sign in</title>";
    for (status, body, kind, message) in [
        (200, page, FaultKind::BadRequest, "answered with a web page titled \"Sign in\"; check its base_url"),
        (502, page, FaultKind::Overloaded, "HTTP 502: a web page titled \"Sign in\""),
        (200, r#"{"error":{"code":429,"message":"Slow down"}}"#, FaultKind::Throttled, "Slow down"),
        (
            200,
            r#"{"choices":[]}"#,
            FaultKind::BadRequest,
            "answered without streaming; check its base_url and dialect",
        ),
        (200, "", FaultKind::Cut, "the reply ended before it was complete"),
    ] {
        let fault = fault_from(Answer::new(status, body), "").await;
        assert_eq!((fault.kind, fault.message), (kind, format!("mock: {message}")));
    }
}

#[tokio::test]
async fn only_a_call_that_may_have_run_is_billed() {
    let (_held, url) = dead_address();
    let refused = ask(&World::mock(&url, "").model("mock/m")).await.unwrap_err();
    assert_eq!((refused.kind, refused.billed), (FaultKind::Unreachable, Charge::Nothing));
    let cut = fault_from(begun(Then::HangUp), "").await;
    assert_eq!((cut.kind, cut.billed), (FaultKind::Cut, Charge::Unknown));
}

#[tokio::test]
async fn no_kind_of_silence_holds_a_request_for_ever() {
    let trickle = |text: &str| Then::Repeat(text.into(), 5);
    let word = String::from_utf8(begun(Then::End).body).unwrap();
    for (answer, setting) in [
        (Answer { then: Then::Silence, ..Answer::new(200, "") }, "first_byte_timeout"),
        (Answer { then: trickle(": ping\n\ndata: {}\n\n"), ..Answer::new(200, "") }, "first_byte_timeout"),
        (begun(Then::Silence), "idle_timeout"),
        (begun(trickle(&word)), "request_timeout"),
    ] {
        let fault = fault_from(answer, &format!("{setting} = '100ms'")).await;
        assert_eq!((fault.kind, fault.billed), (FaultKind::Stalled, Charge::Unknown));
        assert!(fault.message.contains("100ms") && fault.message.ends_with(setting), "{fault}");
    }
    let pings =
        fault_from(begun(trickle(": ping\n\n")), "idle_timeout = '200ms'\nfirst_byte_timeout = '300ms'")
            .await;
    assert_eq!(pings.kind, FaultKind::Stalled);
}

#[tokio::test]
async fn the_deadline_doubles_with_each_stall() {
    let server = Server::always(begun(Then::Silence)).await;
    let world = World::mock(&server.url, "idle_timeout = '20ms'");
    let fault =
        world.model("mock/m").complete(&Request { stalls: 2, ..request(&[], &[]) }, &mut |_| {}).await;
    assert!(fault.unwrap_err().message.contains("fell silent for 80ms"));
}

#[tokio::test]
async fn hidden_reasoning_gets_more_time() {
    let block =
        |kind| json!({ "type": "content_block_start", "content_block": { "type": kind, "text": "So" } });
    let answer = Answer { then: Then::Silence, ..Answer::new(200, sse(&[block("text"), block("thinking")])) };
    let fault =
        fault_from(answer, "dialect = 'anthropic'\nfirst_byte_timeout = '800ms'\nidle_timeout = '1s'").await;
    assert!(fault.message.contains("wrote nothing for 4s"), "{fault}");
}

#[tokio::test]
async fn a_finished_reply_counts_though_its_connection_stays_open() {
    let server = Server::always(Answer { then: Then::Silence, ..Answer::of(Dialect::Chat) }).await;
    assert_eq!(ask(&World::mock(&server.url, "").model("mock/m")).await.unwrap().calls.len(), 2);
}

#[tokio::test]
async fn endless_streams_lines_and_errors_are_cut_off() {
    let much = "x".repeat(1 << 20);
    let event = String::from_utf8(sse(&[chat(json!({ "content": much }), None)])).unwrap();
    let flood = fault_from(begun(Then::Repeat(event, 0)), "").await;
    assert_eq!(flood.message, "mock: kept sending far past the output limit");
    let line = fault_from(begun(Then::Repeat(much.clone(), 0)), "").await;
    assert_eq!((line.kind, &*line.message), (FaultKind::Cut, "mock: sent an event of over 16 MiB"));
    let error = fault_from(Answer { then: Then::Repeat(much, 0), ..Answer::new(500, "") }, "").await;
    assert!(error.kind == FaultKind::Overloaded && error.message.len() < 400);
}

#[tokio::test]
async fn the_proxy_comes_from_the_given_environment_and_loopback_bypasses_it() {
    let (proxy, direct) =
        (Server::always(Answer::of(Dialect::Chat)).await, Server::always(Answer::of(Dialect::Chat)).await);
    let address = proxy.url.replace("//", "//me:word@");
    // These names are reserved, and only the proxy ever hears of them.
    let settings = format!(
        "providers.far.base_url = 'http://model.invalid/v1'\nproviders.secure.base_url = 'https://model.invalid'\n\
         providers.near = {{ base_url = '{}', local = false }}",
        direct.url
    );
    let world = World::new(&settings, &[("HTTP_PROXY", &address), ("https_proxy", &address)]);
    ask(&world.model("far/m")).await.unwrap();
    assert_eq!(proxy.last().path, "http://model.invalid/v1/chat/completions");
    assert_eq!(proxy.last().headers["proxy-authorization"], "Basic bWU6d29yZA==");
    ask(&world.model("secure/m")).await.unwrap_err();
    assert_eq!(proxy.last().path, "model.invalid:443");
    ask(&world.model("near/m")).await.unwrap();
    assert_eq!((proxy.seen().len(), direct.seen().len()), (2, 1));
}

#[tokio::test]
async fn a_private_authority_is_trusted_only_through_ca_bundle() {
    let mut authority = rcgen::CertificateParams::default();
    authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "Test authority");
    let authority =
        rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate().unwrap()).unwrap();
    let key = rcgen::KeyPair::generate().unwrap();
    let leaf =
        rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    let config = rustls::ServerConfig::builder_with_provider(crate::transport::cryptography().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(vec![leaf.der().clone()], key.serialize_der().try_into().unwrap());
    let server =
        Server::start(Arc::new(|_| Answer::of(Dialect::Chat)), Some(Arc::new(config.unwrap()).into())).await;

    let fault = ask(&World::mock(&server.url, "").model("mock/m")).await.unwrap_err();
    assert!(fault.message.contains("ca_bundle") && server.seen().is_empty(), "{fault}");
    let folder = tempfile::tempdir().unwrap();
    let bundle = folder.path().join("ca.pem");
    let world =
        World::new(&format!("ca_bundle = {bundle:?}\nproviders.own.base_url = '{}'", server.url), &[]);
    std::fs::write(&bundle, "not a certificate").unwrap();
    assert!(world.catalog().check("own/m").await.unwrap_err().to_string().contains("save it as PEM"));
    std::fs::write(&bundle, format!("\u{feff}{}", authority.pem().replace('\n', "\r\n"))).unwrap();
    assert_eq!(ask(&world.model("own/m")).await.unwrap().calls.len(), 2);
}
