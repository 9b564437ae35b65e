//! Cuts a byte stream into the payloads of its events, however the network delivers it.

use std::cell::Cell;
use std::convert::Infallible;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;

use eventsource_stream::{Event, EventStreamError, Eventsource};
use futures_util::{FutureExt, Stream, StreamExt, stream};

use super::frames::read_frames;
use crate::{Fault, FaultKind};

const MAX_EVENT: usize = 16 << 20;

pub(super) type Sink<'a> = dyn FnMut(&str) -> Result<(), Fault> + 'a;

pub(super) struct Framing {
    pending: Vec<u8>,
    kind: Kind,
}

enum Kind {
    Sse(Sse),
    /// One JSON value a line.
    Lines,
    Frames,
}

impl Framing {
    pub fn sse() -> Self {
        Self { pending: Vec::new(), kind: Kind::Sse(Sse::new()) }
    }

    pub fn lines() -> Self {
        Self { pending: Vec::new(), kind: Kind::Lines }
    }

    pub fn frames() -> Self {
        Self { pending: Vec::new(), kind: Kind::Frames }
    }

    pub fn push(&mut self, bytes: &[u8], sink: &mut Sink<'_>) -> Result<(), Fault> {
        if matches!(self.kind, Kind::Frames) {
            self.pending.extend_from_slice(bytes);
            let taken = read_frames(&self.pending, sink)?;
            self.pending.drain(..taken);
            return Ok(());
        }
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.pending.extend_from_slice(piece);
            check_size(self.pending.len())?;
            if piece.ends_with(b"\n") {
                self.end_line(sink)?;
            }
        }
        Ok(())
    }

    /// Delivers a last event that lacks its line ends.
    pub fn finish(&mut self, sink: &mut Sink<'_>) -> Result<(), Fault> {
        if matches!(self.kind, Kind::Frames) { Ok(()) } else { self.push(b"\n\n", sink) }
    }

    fn end_line(&mut self, sink: &mut Sink<'_>) -> Result<(), Fault> {
        let line = String::from_utf8_lossy(&self.pending);
        let line = line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
        let outcome = match &mut self.kind {
            Kind::Sse(sse) => sse.line(line, sink),
            _ => sink(line),
        };
        self.pending.clear();
        outcome
    }
}

pub(super) fn check_size(size: usize) -> Result<(), Fault> {
    if size > MAX_EVENT {
        return Err(Fault::new(FaultKind::Cut, format!("sent an event of over {} MiB", MAX_EVENT >> 20)));
    }
    Ok(())
}

/// Hands `eventsource-stream` one whole, valid line at a time: it panics on a byte order mark, holds
/// everything back after invalid UTF-8, and takes quadratic time over a line that comes in pieces.
struct Sse {
    next_line: Rc<Cell<Option<String>>>,
    events: Pin<Box<dyn Stream<Item = Result<Event, EventStreamError<Infallible>>>>>,
    size: usize,
}

impl Sse {
    fn new() -> Self {
        let next_line = Rc::new(Cell::new(None));
        let source = Rc::clone(&next_line);
        let lines =
            stream::poll_fn(move |_| source.take().map_or(Poll::Pending, |line| Poll::Ready(Some(Ok(line)))));
        Self { next_line, events: Box::pin(lines.eventsource()), size: 0 }
    }

    fn line(&mut self, line: &str, sink: &mut Sink<'_>) -> Result<(), Fault> {
        // Older llama.cpp servers report a failure in a field of their own.
        if let Some(error) = line.strip_prefix("error:") {
            return sink(&format!("{{\"error\":{error}}}"));
        }
        if !(line.is_empty() || line.starts_with("data:") || line.starts_with("event:")) {
            return Ok(());
        }
        self.size = if line.is_empty() { 0 } else { self.size + line.len() };
        check_size(self.size)?;
        self.next_line.set(Some(line.replace('\r', " ") + "\n"));
        match self.events.next().now_or_never().flatten() {
            Some(Ok(event)) if event.event == "error" => {
                let error =
                    serde_json::from_str(&event.data).unwrap_or(serde_json::Value::String(event.data));
                sink(&serde_json::json!({ "error": error }).to_string())
            }
            Some(Ok(event)) => sink(&event.data),
            Some(Err(_)) => Err(Fault::new(FaultKind::Cut, "sent a broken event stream")),
            None => Ok(()),
        }
    }
}
