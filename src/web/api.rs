//! The JSON API: the board's reads and actions, each at an address.

use std::env::consts::{ARCH, OS};
use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use midwatch_config::explain_unknown;
use midwatch_protocol::TaskId;
use midwatch_queue::{Lane, Store, Stretch};
use midwatch_supervisor::{Client, Error, Result, morning};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{App, Shared};
use crate::board::{self, Action, Detail, Overview, Review, Row, Timeline};

const MOST_TASKS: usize = 1000;
const MOST_HOURS: u64 = 31 * 24;

pub struct Refusal(pub StatusCode, pub String);

pub type Answer<T = Response> = Result<T, Refusal>;
pub type Id = Result<Path<TaskId>, PathRejection>;
pub type Asked<T> = Result<Query<T>, QueryRejection>;

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let challenge = (self.0 == StatusCode::UNAUTHORIZED).then_some([("www-authenticate", "Bearer")]);
        (self.0, challenge, Json(json!({ "error": self.1 }))).into_response()
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::Store(midwatch_queue::Error::NoSuchTask(_)) => StatusCode::NOT_FOUND,
            error if error.is_bad_input() => StatusCode::BAD_REQUEST,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, error.to_string())
    }
}

macro_rules! refusals {
    ($($rejection:ty),+) => {$(
        impl From<$rejection> for Refusal {
            fn from(rejection: $rejection) -> Self {
                Self(rejection.status(), rejection.body_text())
            }
        }
    )+};
}

refusals!(BytesRejection, PathRejection, QueryRejection);

async fn answer<T: Serialize>(
    app: Shared,
    read: impl FnOnce(&App, &Store) -> Result<T> + Send + 'static,
) -> Answer {
    Ok(app.with_store(|app, store| Ok(Json(read(app, store)?).into_response())).await?)
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    let parsed = serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body));
    parsed.map_err(|error| match error.is_data() {
        true => Error::input(explain_unknown(&error.to_string())),
        false => Error::Input(format!("the body is not JSON: {error}")),
    })
}

pub async fn not_found() -> Refusal {
    Refusal(StatusCode::NOT_FOUND, "there is nothing at this address".into())
}

pub async fn health(State(app): State<Shared>) -> Response {
    let (code, status) = match app.with_store(|_, store| Ok(store.is_paused()?)).await {
        Ok(_) => (StatusCode::OK, "ok"),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "the database cannot be read"),
    };
    let build = format!("{ARCH}-{OS}-{}", if cfg!(debug_assertions) { "debug" } else { "release" });
    (code, Json(json!({ "status": status, "version": env!("CARGO_PKG_VERSION"), "build": build })))
        .into_response()
}

pub async fn board(State(app): State<Shared>) -> Answer {
    answer(app, |app, _| {
        let mut overview = Overview::read(&app.home, &Client::new(&app.home).open_store()?)?;
        overview.projects.retain(|project| *project != app.dir);
        overview.projects.insert(0, app.dir.clone());
        Ok(overview)
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reach {
    hours: Option<u64>,
}

pub async fn timeline(State(app): State<Shared>, reach: Asked<Reach>) -> Answer {
    let hours = within("hours", reach?.hours.unwrap_or(24), MOST_HOURS)?;
    answer(app, move |_, store| Timeline::read(store, Duration::from_secs(hours * 3600))).await
}

fn within<N: PartialOrd + From<u8> + std::fmt::Display>(name: &str, number: N, most: N) -> Result<N> {
    match number >= 1.into() && number <= most {
        true => Ok(number),
        false => Err(Error::Input(format!("`{name}` must be from 1 to {most}"))),
    }
}

pub async fn report(State(app): State<Shared>) -> Answer {
    answer(app, |app, store| morning::report(&app.home, store)).await
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Listing {
    lane: Option<Lane>,
    search: String,
    offset: usize,
    limit: Option<usize>,
}

pub async fn tasks(State(app): State<Shared>, listing: Asked<Listing>) -> Answer {
    let Query(Listing { lane, search, offset, limit }) = listing?;
    let limit = within("limit", limit.unwrap_or(100), MOST_TASKS)?;
    let listed = app.with_store(move |_, store| {
        let mut lineup = store.lineup(&search)?;
        lineup.retain(|(_, its)| lane.is_none_or(|lane| lane == *its));
        let rows = lineup.iter().skip(offset).take(limit).map(|&(id, lane)| Row::read(store, id, lane));
        Ok(([("x-total-count", lineup.len())], Json(rows.collect::<Result<Vec<_>>>()?)).into_response())
    });
    Ok(listed.await?)
}

pub async fn task(State(app): State<Shared>, id: Id) -> Answer {
    let Path(id) = id?;
    answer(app, move |_, store| Detail::read(store, id)).await
}

pub async fn review(State(app): State<Shared>, id: Id) -> Answer {
    let Path(id) = id?;
    answer(app, move |app, store| Review::read(&app.home, store, id)).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bound {
    pub after: Option<i64>,
    before: Option<i64>,
}

pub async fn log(State(app): State<Shared>, id: Id, bound: Asked<Bound>) -> Answer {
    let (Path(id), Query(Bound { after, before })) = (id?, bound?);
    let stretch = match (after, before) {
        (Some(_), Some(_)) => return Err(Error::input("give `after` or `before`, not both").into()),
        (Some(after), None) => Stretch::After(after),
        (None, before) => Stretch::Before(before.unwrap_or(i64::MAX)),
    };
    answer(app, move |_, store| board::page(store, store.task(id)?.id, stretch)).await
}

pub async fn add(State(app): State<Shared>, body: Result<Bytes, BytesRejection>) -> Answer {
    let body = body?;
    let added = answer(app, move |app, _| {
        crate::add_from_json::add(&app.home, app.dir.clone(), parse(&body)?, |_| Ok(()))
    });
    Ok((StatusCode::CREATED, added.await?).into_response())
}

pub async fn act(State(app): State<Shared>, body: Result<Bytes, BytesRejection>) -> Answer {
    let action: Action = parse(&body?)?;
    let done = app.with_store(|app, store| action.apply(&app.home, store, &|_| {})).await?;
    Ok((if done.ok { StatusCode::OK } else { StatusCode::CONFLICT }, Json(done)).into_response())
}
