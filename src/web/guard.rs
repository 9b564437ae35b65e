//! Who gets in, and what a browser may do with the answer.
//!
//! A browser sends a host's cookies to every port of it, a development server's too. So the cookie only reads,
//! and a change takes a token, which the page keeps where only its own origin can see it.

use axum::extract::{Query, Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use serde::Deserialize;

use super::Shared;
use super::api::{Answer, Refusal};
use super::passes::{self, Right, SESSION_LIFE};

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// The secret that a request was let in with. A stream checks it again as it goes.
#[derive(Clone)]
pub struct Admitted(pub String);

fn text(headers: &HeaderMap, name: header::HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

pub async fn front_door(State(app): State<Shared>, request: Request, next: Next) -> Response {
    let host = text(request.headers(), header::HOST).unwrap_or_default();
    let is_foreign =
        text(request.headers(), header::ORIGIN).is_some_and(|origin| !app.site.is_own_origin(origin, host));
    let forbid = |why: &str| Refusal(StatusCode::FORBIDDEN, why.into()).into_response();
    let mut response = if !app.site.knows_host(host) {
        forbid("this server does not go by that name; `midwatch web --url` gives it one")
    } else if is_foreign {
        forbid("requests from other sites are refused")
    } else {
        next.run(request).await
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

pub async fn require_pass(State(app): State<Shared>, mut request: Request, next: Next) -> Answer<Response> {
    let needed = if request.method().is_safe() { Right::Read } else { Right::Change };
    let bearer = text(request.headers(), header::AUTHORIZATION).and_then(|value| value.split_once(' '));
    let bearer =
        bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    let cookie = text(request.headers(), header::COOKIE).filter(|_| needed == Right::Read).and_then(|all| {
        all.split(';').find_map(|cookie| cookie.trim().strip_prefix(&*app.cookie_name)?.strip_prefix('='))
    });
    let secret = bearer.or(cookie).unwrap_or_default().to_owned();
    request.extensions_mut().insert(Admitted(secret.clone()));
    match app.with_store(move |_, store| passes::right_of(store, &secret)).await? {
        Some(right) if right >= needed => Ok(next.run(request).await),
        Some(Right::Read) => Err(Refusal(StatusCode::FORBIDDEN, "this token only reads".into())),
        _ => Err(Refusal(
            StatusCode::UNAUTHORIZED,
            "open a link from `midwatch web link`, or send `Authorization: Bearer` with a `midwatch web token`".into(),
        )),
    }
}

#[derive(Deserialize)]
pub struct Link {
    #[serde(default)]
    token: String,
}

pub async fn sign_in(
    State(app): State<Shared>,
    method: Method,
    Query(link): Query<Link>,
) -> Answer<Response> {
    // A link checker must not use it up.
    if method == Method::HEAD {
        return Ok(StatusCode::OK.into_response());
    }
    let session = app.with_store(move |_, store| {
        let issue = |right| passes::issue(store, right, SESSION_LIFE);
        passes::redeem(store, &link.token)?
            .then(|| Ok((issue(Right::Read)?, issue(Right::Change)?)))
            .transpose()
    });
    let Some((cookie, token)) = session.await? else {
        let why =
            "This link has been used, or is more than 24 hours old. `midwatch web link` prints a new one.\n";
        return Ok((StatusCode::UNAUTHORIZED, why).into_response());
    };
    let cookie = format!(
        "{}={cookie}; Path=/; Max-Age={}; HttpOnly; SameSite=Strict{}",
        app.cookie_name,
        SESSION_LIFE.as_secs(),
        if app.site.is_secure() { "; Secure" } else { "" }
    );
    Ok(([(header::SET_COOKIE, cookie)], Redirect::to(&format!("/#token={token}"))).into_response())
}
