//! Keeps the history inside the window: rarely, and in large steps, so that caches stay warm.

use midwatch_config::HookEvent;
use midwatch_protocol::{Compaction, Event, Message, Purpose};
use midwatch_providers::Fault;
use serde_json::json;

use crate::gate::{Patience, Retries, aside};
use crate::history::{self, History};
use crate::{Agent, Setback, clip, prompt};

/// A value kept under this key asks for a summary before the next turn.
pub const COMPACT: &str = "compact";

const HASTY_FOLDS: u32 = 4;
const SUMMARY_TOKENS: u64 = 8000;
/// More record than this makes a summary dearer, not better.
const RECORD_BYTES: usize = 300_000;
const SHORTEST_CLIP: usize = 120;
const SMALLEST_WINDOW: u64 = 500;

#[derive(Debug, PartialEq)]
enum Stage {
    Free(Compaction),
    Summarise { keep: usize },
}

/// The mildest stage that frees much of `room` while leaving the newest turn as it is.
fn gentle_stage(history: &History, room: usize) -> Option<Stage> {
    let keep = history.turns_within(room / 4).max(1);
    let clearable = history.clearable_size(keep);
    if clearable > 0 && history.loose_size() - clearable <= room / 2 {
        return Some(Stage::Free(Compaction::ResultsCleared { keep }));
    }
    (history.turns() > keep).then_some(Stage::Summarise { keep })
}

/// For a newest turn that does not fit even alone.
fn harsh_stage(history: &History, room: usize) -> Option<Stage> {
    let results = || History::results(history.messages());
    let others = history.messages().iter().filter(|message| !matches!(message, Message::Tool(_)));
    let spare = (room + history.pinned_size()).saturating_sub(others.map(history::size).sum());
    let bytes = (spare / 2 / results().count().max(1)).max(SHORTEST_CLIP);
    if results().any(|result| result.text.len() > bytes || !result.images.is_empty()) {
        return Some(Stage::Free(Compaction::ResultsClipped { bytes }));
    }
    (history.turns() > 0).then_some(Stage::Free(Compaction::TurnsDropped { keep: 0 }))
}

impl Agent<'_> {
    /// Compacts if the next request would come too near the window.
    pub(crate) async fn make_room(&mut self) -> Result<(), Setback> {
        let (meter, loose) = (self.meter(), self.state.history.loose_size());
        let Some(room) = meter.room() else {
            return Err(self.too_small("the task's text, its context and the tools"));
        };
        if self.state.kept.get(COMPACT).is_some_and(|value| !value.is_empty()) {
            self.take_stage(Some(Stage::Summarise { keep: 0 }), room, "manual").await?;
            self.record(Event::Kept { key: COMPACT.into(), value: String::new() })?;
            return self.shrink_to(room).await;
        }
        if loose <= room && meter.counted_too_many() {
            return self.take_stage(gentle_stage(&self.state.history, loose), loose, "auto").await;
        }
        self.shrink_to(room).await
    }

    /// Believes the provider over the settings, and over the estimate.
    pub(crate) async fn after_overflow(&mut self, fault: Fault) -> Result<(), Setback> {
        let (meter, history) = (self.meter(), &self.state.history);
        // Images can make a request too many bytes, which says nothing about the window.
        let has_images = history.suspect() == Some(Compaction::ImagesWithheld);
        let stated = stated_window(&fault.message);
        let guess = (!has_images && history.turns() > 0).then(|| meter.estimate());
        match stated.or(guess).filter(|tokens| *tokens < meter.window) {
            Some(tokens) => {
                Ok(self.record(Event::WindowLearned { model: self.model().name.clone(), tokens })?)
            }
            None if history.turns() == 0 => Err(Setback::unfit(fault.message)),
            None if has_images && stated.is_none() => {
                Ok(self.record(Event::Compacted(Compaction::ImagesWithheld))?)
            }
            None => self.shrink_to(history.loose_size() * 3 / 4).await,
        }
    }

    async fn shrink_to(&mut self, room: usize) -> Result<(), Setback> {
        while self.state.history.loose_size() > room {
            let history = &self.state.history;
            let stage = gentle_stage(history, room).or_else(|| harsh_stage(history, room));
            if stage.is_none() || self.state.hasty_folds >= HASTY_FOLDS {
                return Err(self.too_small("compaction makes no progress: the task and its latest turn"));
            }
            self.take_stage(stage, room, "auto").await?;
        }
        Ok(())
    }

    async fn take_stage(&mut self, stage: Option<Stage>, room: usize, trigger: &str) -> Result<(), Setback> {
        let Some(stage) = stage else { return Ok(()) };
        let details = |history: &History| json!({"trigger": trigger, "history_bytes": history.size()});
        self.announce(HookEvent::PreCompact, trigger, details(&self.state.history)).await?;
        match stage {
            Stage::Free(compaction) => self.record(Event::Compacted(compaction))?,
            Stage::Summarise { keep } => self.summarise(keep, room / 4).await?,
        }
        self.announce(HookEvent::PostCompact, trigger, details(&self.state.history)).await?;
        Ok(())
    }

    /// Drops the turns instead if no summary can be had.
    async fn summarise(&mut self, keep: usize, longest: usize) -> Result<(), Setback> {
        let (meter, model) = (self.meter(), self.model());
        let record =
            record_of(self.state.history.before(keep), meter.bytes(meter.window / 2).min(RECORD_BYTES));
        let max_output = SUMMARY_TOKENS.min(model.max_output).min(meter.window / 8).max(1);
        let retries = Retries::new(self.host, Patience::SHORT);
        let dropped = Compaction::TurnsDropped { keep };
        let reply =
            match aside(retries, model, Purpose::Compaction, prompt::NOTE_TAKER, record, max_output).await {
                Err(Setback::Outage(_) | Setback::Rejected(_)) => {
                    return Ok(self.record(Event::Compacted(dropped))?);
                }
                other => other?,
            };
        let event = Event::Compacted(match reply.text() {
            "" => dropped,
            text => {
                Compaction::Summarised { keep, text: clip::ends(text, longest.max(SHORTEST_CLIP)).into() }
            }
        });
        let charge = reply.charge();
        self.host.settle(reply.grant, charge, Some(&event))?;
        self.state.apply(event);
        Ok(())
    }

    fn too_small(&self, what: &str) -> Setback {
        Setback::unfit(format!(
            "{what} do not fit in the context window of {} ({} tokens); shorten the task or use a larger model",
            self.model().name,
            self.meter().window
        ))
    }
}

/// The messages as plain text of at most `bytes`. The longest pieces are cut first.
fn record_of(messages: &[Message], bytes: usize) -> String {
    let mut pieces: Vec<(&str, &str)> = Vec::new();
    for message in messages {
        match message {
            Message::User(text) => pieces.push(("user", text)),
            Message::Tool(result) => pieces.push(("result", &result.text)),
            Message::Assistant(turn) => {
                pieces.extend(Some(("agent", turn.text.as_str())).filter(|_| !turn.text.is_empty()));
                pieces.extend(turn.calls.iter().map(|call| (call.name.as_str(), call.arguments.as_str())));
            }
        }
    }
    // The task and the last summary matter most.
    let share = |label: &str, each: usize| if label == "user" { each.max(bytes / 6) } else { each };
    let total =
        |each| pieces.iter().map(|(label, text)| label.len() + 4 + text.len().min(share(label, each))).sum();
    let halves =
        std::iter::successors(Some(bytes), |each| Some(each / 2)).take_while(|each| *each > SHORTEST_CLIP);
    let each = halves.into_iter().find(|each| bytes >= total(*each)).unwrap_or(SHORTEST_CLIP);
    let lines =
        pieces.iter().map(|(label, text)| format!("[{label}] {}\n", clip::ends(text, share(label, each))));
    clip::ends(&lines.collect::<String>(), bytes).into()
}

/// Providers word it in many ways, but the largest number is the request and the next is the window.
fn stated_window(message: &str) -> Option<u64> {
    let words = message.split(|c: char| c.is_whitespace() || "()[]=<>".contains(c));
    let number = |word: &str| word.trim_end_matches(['.', ':', ';']).replace(',', "").parse().ok();
    let mut numbers: Vec<u64> = words.filter_map(number).filter(|number| *number > SMALLEST_WINDOW).collect();
    numbers.sort_unstable();
    numbers.dedup();
    numbers.iter().rev().take(2).next_back().copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_is_read_from_an_overflow_message() {
        let cases = [
            ("anthropic (400): prompt is too long: 213,462 tokens > 200,000 maximum", Some(200_000)),
            ("maximum context length is 8192. You requested 9000 (5000 in messages, 4000 more)", Some(8192)),
            ("request (3015 tokens) exceeds the available context size (2048 tokens)", Some(2048)),
            ("model-2027-01 exceeded model token limit: 262144", Some(262_144)),
            ("HTTP 413: Input is too long (request req_123456)", None),
        ];
        for (message, window) in cases {
            assert_eq!(stated_window(message), window, "{message}");
        }
    }
}
