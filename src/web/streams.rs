//! Server-sent events. A stream reads only when its viewer has taken all that came before, so nothing piles up.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::{Path, Query, State};
use axum::http::HeaderMap;
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::stream::unfold;
use midwatch_protocol::{Kind, State as TaskState, TaskId};
use midwatch_queue::Stretch;
use midwatch_supervisor::Error;
use tokio::sync::{Notify, watch};

use super::api::{Answer, Asked, Bound, Id};
use super::guard::Admitted;
use super::{Shared, passes};
use crate::board::{self, Draft, Pulse};

const RECONNECT: Duration = Duration::from_secs(1);
const BETWEEN_DRAFTS: Duration = Duration::from_millis(40);

/// Tells the streams of changes. With no viewer it sleeps.
pub async fn keep_watch(app: &Shared, mut pulse: Pulse) {
    loop {
        if app.changes.is_closed() {
            app.viewer_came.notified().await;
        }
        tokio::time::sleep(pulse.nap()).await;
        if pulse.has_beaten(&app.home) {
            app.changes.send_replace(());
        }
    }
}

struct Viewer {
    app: Shared,
    pass: Admitted,
    changes: watch::Receiver<()>,
}

impl Viewer {
    /// Its first change comes at once.
    fn new(app: Shared, pass: Admitted) -> Self {
        let mut changes = app.changes.subscribe();
        changes.mark_changed();
        app.viewer_came.notify_one();
        Self { app, pass, changes }
    }

    /// `None` once the pass is revoked or has run out.
    async fn check(&self) -> Option<()> {
        let Admitted(secret) = self.pass.clone();
        self.app.with_store(move |_, store| passes::right_of(store, &secret)).await.ok()?.map(drop)
    }
}

fn named(name: &str, data: impl serde::Serialize) -> Event {
    Event::default().event(name).retry(RECONNECT).data(serde_json::to_string(&data).unwrap_or_default())
}

pub async fn changes(State(app): State<Shared>, Extension(pass): Extension<Admitted>) -> Response {
    let events = unfold(Viewer::new(app, pass), |mut viewer| async {
        viewer.changes.changed().await.ok()?;
        viewer.check().await?;
        Some((Ok::<_, Infallible>(named("changed", jiff::Timestamp::now())), viewer))
    });
    Sse::new(events).into_response()
}

struct Follower {
    viewer: Viewer,
    id: TaskId,
    next: Stretch,
    draft: Option<Draft>,
    drafted: Arc<Notify>,
}

pub async fn log(
    State(app): State<Shared>,
    Extension(pass): Extension<Admitted>,
    id: Id,
    bound: Asked<Bound>,
    headers: HeaderMap,
) -> Answer {
    let (Path(id), Query(bound)) = (id?, bound?);
    let resumed = headers.get("last-event-id").map(|seq| seq.to_str().ok().and_then(|seq| seq.parse().ok()));
    let resumed =
        resumed.map(|seq| seq.ok_or_else(|| Error::input("Last-Event-ID must be a number"))).transpose()?;
    app.with_store(move |_, store| Ok(store.task(id)?)).await?;
    let next = resumed.or(bound.after).map_or(Stretch::Before(i64::MAX), Stretch::After);
    let follower =
        Follower { viewer: Viewer::new(app, pass), id, next, draft: None, drafted: Arc::default() };
    let events = unfold(follower, |mut follower| async {
        Some((Ok::<_, Infallible>(follower.next_event().await?), follower))
    });
    Ok(Sse::new(events).into_response())
}

impl Follower {
    async fn next_event(&mut self) -> Option<Event> {
        tokio::select! {
            changed = self.viewer.changes.changed() => changed.ok()?,
            () = self.drafted.notified() => {
                tokio::time::sleep(BETWEEN_DRAFTS).await;
                return Some(named("draft", self.draft.as_ref().map(Draft::text).unwrap_or_default()));
            }
        }
        self.viewer.check().await?;
        let (app, id, stretch) = (&self.viewer.app, self.id, self.next);
        let read = app.with_store(move |_, store| Ok((store.task(id)?, board::page(store, id, stretch)?)));
        let (task, page) = read.await.ok()?;
        if (task.kind, task.state) == (Kind::Agent, TaskState::InProgress)
            && self.draft.as_ref().is_none_or(Draft::is_over)
        {
            let drafted = self.drafted.clone();
            self.draft = Some(Draft::follow(&app.home, id, move || drafted.notify_one()));
        }
        if page.last < page.length {
            self.viewer.changes.mark_changed();
        }
        self.next = Stretch::After(page.last);
        // Even a comment shows whether the viewer is still there.
        Some(match self.next == stretch {
            true => Event::default().comment(""),
            false => named("log", &page).id(page.last.to_string()),
        })
    }
}
