//! The board's figures in Prometheus's text format.

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use midwatch_protocol::State as TaskState;
use midwatch_queue::Store;
use midwatch_supervisor::{Home, Result};

use super::Shared;
use super::api::Answer;
use crate::board::Overview;

pub async fn serve(State(app): State<Shared>) -> Answer {
    let text = app.with_store(|app, store| gauges(&app.home, store)).await?;
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response())
}

/// Every label's value is a word of our own, so none needs escaping.
fn gauges(home: &Home, store: &Store) -> Result<String> {
    let (board, states, mut text) = (Overview::read(home, store)?, store.count_by_state()?, String::new());
    let mut gauge = |name: &str, help: &str, samples: Vec<(String, f64)>| {
        text += &format!("# HELP midwatch_{name} {help}\n# TYPE midwatch_{name} gauge\n");
        text.extend(samples.iter().map(|(labels, value)| format!("midwatch_{name}{labels} {value}\n")));
    };
    let (one, label) =
        (|value: f64| vec![(String::new(), value)], |name, value| format!("{{{name}=\"{value}\"}}"));
    let in_state = |wanted| states.iter().find(|(state, _)| *state == wanted).map_or(0, |(_, count)| *count);
    let by_state =
        TaskState::ALL.iter().map(|state| (label("state", state.as_str()), in_state(*state).into()));
    let by_lane = board.lanes.iter().map(|(lane, count)| (label("lane", lane.as_str()), *count as f64));
    let busy = board.supervisor.as_ref().map_or(0, |status| status.busy);
    let active = board.peers.iter().filter(|peer| peer.state == "active").count();
    gauge(
        "build_info",
        "The version that serves this.",
        vec![(label("version", env!("CARGO_PKG_VERSION")), 1.0)],
    );
    gauge("supervisor_up", "Whether the supervisor runs.", one(board.supervisor.is_some().into()));
    gauge("paused", "Whether the user has paused the queue.", one(board.paused.into()));
    gauge("warnings", "Troubles that the board shows.", one(board.warnings.len() as f64));
    gauge("workers", "How many tasks may run at once.", one(board.workers.into()));
    gauge("workers_busy", "How many do.", one(busy as f64));
    gauge("tasks", "Tasks by state.", by_state.collect());
    gauge("lane_tasks", "Tasks by lane of the board.", by_lane.collect());
    gauge("spent_today_dollars", "Spending since local midnight.", one(board.spent_today_usd.dollars()));
    gauge("daily_budget_dollars", "The cap on that.", one(board.daily_budget_usd.dollars()));
    gauge("peers_active", "Teammates' machines and pools within reach.", one(active as f64));
    Ok(text)
}
