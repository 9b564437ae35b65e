//! Makes any stored history fit to send to any model. The result depends only on the messages so far,
//! so each request extends the one before it.

use std::borrow::Cow;
use std::collections::HashSet;

use midwatch_protocol::{Image, Message, Stop, ToolCall, ToolResult, Turn};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::json::{filled, items};
use super::{Dialect, Target};

const GO_ON: &str = "Continue.";
const NO_RESULT: &str = "The call was interrupted and its effect is unknown.";
const NO_OUTPUT: &str = "(no output)";
const NO_IMAGES: &str = "(The result holds an image, which this model cannot see.)";

pub(super) struct History<'a> {
    /// Begins with a user's message, and ends with one or with results, unless the turn was paused.
    pub steps: Vec<Step<'a>>,
    /// Roughly, in bytes.
    pub size: usize,
}

pub(super) enum Step<'a> {
    User(&'a str),
    Reply(Reply<'a>),
}

/// A turn that has text or calls, with exactly one result for each call.
pub(super) struct Reply<'a> {
    pub text: Option<&'a str>,
    /// The dialect's own form, if the target wrote this turn.
    pub native: Option<&'a Value>,
    pub calls: Vec<Call<'a>>,
}

pub(super) enum Piece<'a> {
    Native(&'a Value),
    Text(&'a str),
    /// With what the native form keeps of the call, or null.
    Call(&'a Call<'a>, &'a Value),
}

pub(super) struct Call<'a> {
    pub id: Cow<'a, str>,
    pub name: &'a str,
    /// A valid JSON object.
    pub arguments: &'a str,
    /// Never blank.
    pub result: Cow<'a, str>,
    pub is_error: bool,
    pub images: &'a [Image],
}

impl<'a> History<'a> {
    pub fn new(messages: &'a [Message], target: &Target<'_>) -> Self {
        let mut history = Self { steps: Vec::with_capacity(messages.len() + 1), size: 0 };
        let mut ids = HashSet::new();
        for group in messages.chunk_by(|_, next| !matches!(next, Message::Assistant(_))) {
            let mut rest: Vec<&Message> = group.iter().collect();
            let mut paused = false;
            if let Some(Message::Assistant(turn)) = group.first() {
                let reply = Reply::new(turn, &mut rest, &mut ids, target);
                paused = turn.stop == Stop::Pause && turn.model == target.name;
                paused &= target.dialect == Dialect::Anthropic;
                history.push_reply(reply);
            }
            for message in rest {
                match message {
                    // A result whose call is gone can only be told as text.
                    Message::User(text) | Message::Tool(ToolResult { text, .. }) => history.push_user(text),
                    Message::Assistant(_) => {}
                }
            }
            if !paused && matches!(history.steps.last(), Some(Step::Reply(last)) if last.calls.is_empty()) {
                history.push_user(GO_ON);
            }
        }
        if !matches!(history.steps.first(), Some(Step::User(_))) {
            history.steps.insert(0, Step::User(GO_ON));
        }
        history
    }

    fn push_user(&mut self, text: &'a str) {
        self.size += text.len() + 64;
        self.steps.extend(filled(text).map(Step::User));
    }

    fn push_reply(&mut self, reply: Reply<'a>) {
        if reply.text.is_some() || !reply.calls.is_empty() {
            let calls = reply.calls.iter().map(|call| call.arguments.len() + call.result.len() + 192);
            self.size += reply.text.map_or(0, str::len) + calls.sum::<usize>();
            self.steps.push(Step::Reply(reply));
        }
    }

    /// For dialects whose roles alternate: each reply, if any, and the user's messages that follow it.
    pub fn rounds(&self) -> Vec<Round<'_>> {
        let rounds = self.steps.chunk_by(|_, next| matches!(next, Step::User(_)));
        rounds
            .map(|steps| match steps {
                [Step::Reply(reply), said @ ..] => Round { reply: Some(reply), calls: &reply.calls, said },
                said => Round { reply: None, calls: &[], said },
            })
            .collect()
    }
}

pub(super) struct Round<'a> {
    pub reply: Option<&'a Reply<'a>>,
    pub calls: &'a [Call<'a>],
    said: &'a [Step<'a>],
}

impl Round<'_> {
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.said.iter().filter_map(|step| if let Step::User(text) = step { Some(*text) } else { None })
    }

    /// How many results and messages answer the reply.
    pub fn answers(&self) -> usize {
        self.calls.len() + self.said.len()
    }
}

impl<'a> Reply<'a> {
    /// Takes the results of the turn's calls out of `following`.
    fn new(
        turn: &'a Turn,
        following: &mut Vec<&'a Message>,
        ids: &mut HashSet<Cow<'a, str>>,
        target: &Target<'_>,
    ) -> Self {
        let own = turn.model == target.name;
        let calls = turn.calls.iter().map(|call| {
            let found = following.iter().enumerate().find_map(|(place, message)| match message {
                Message::Tool(result) if result.call_id == call.id => Some((place, result)),
                _ => None,
            });
            if let Some((place, _)) = found {
                following.remove(place);
            }
            let mut id = if own { Cow::Borrowed(call.id.as_str()) } else { portable_id(&call.id) };
            while id.is_empty() || !ids.insert(id.clone()) {
                id = portable_id(&format!("{id}{}", ids.len()));
            }
            Call::new(id, call, found.map(|(_, result)| result), target)
        });
        let native =
            turn.native.as_ref().filter(|_| own).and_then(|native| native.get(target.dialect.as_str()));
        Self { text: filled(&turn.text), native, calls: calls.collect() }
    }

    /// The turn in order. In the native form `is_call` marks where each call goes; calls are always
    /// written from `calls`, so that they match their results.
    pub fn pieces(&self, is_call: fn(&Value) -> bool) -> Vec<Piece<'_>> {
        let native = self.native.map_or(&[][..], items);
        let mut calls = self.calls.iter();
        let mut pieces = Vec::from_iter(self.text.filter(|_| native.is_empty()).map(Piece::Text));
        pieces.extend(native.iter().filter_map(|item| {
            Some(if is_call(item) { Piece::Call(calls.next()?, item) } else { Piece::Native(item) })
        }));
        pieces.extend(calls.map(|call| Piece::Call(call, &Value::Null)));
        pieces
    }

    pub fn images(&self) -> impl Iterator<Item = &Image> {
        self.calls.iter().flat_map(|call| call.images)
    }
}

impl<'a> Call<'a> {
    fn new(
        id: Cow<'a, str>,
        call: &'a ToolCall,
        result: Option<&'a ToolResult>,
        target: &Target<'_>,
    ) -> Self {
        let text = result.map_or(NO_RESULT, |result| filled(&result.text).unwrap_or(NO_OUTPUT));
        let images = result.map_or(&[][..], |result| &result.images);
        let unseen = !images.is_empty() && !target.images;
        let safe = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        let named_safely = (1..=64).contains(&call.name.len()) && call.name.bytes().all(safe);
        Self {
            id,
            name: if named_safely { &call.name } else { "unknown_tool" },
            arguments: if is_object(&call.arguments) { &call.arguments } else { "{}" },
            result: if unseen { format!("{text}\n{NO_IMAGES}").into() } else { text.into() },
            is_error: result.is_none_or(|result| result.is_error),
            images: if unseen { &[] } else { images },
        }
    }
}

fn is_object(json: &str) -> bool {
    // Skipping over text is quick, but it does not notice half a surrogate pair, which servers refuse.
    json.trim_start().starts_with('{')
        && if json.contains("\\u") {
            serde_json::from_str::<Value>(json).is_ok()
        } else {
            serde_json::from_str::<IgnoredAny>(json).is_ok()
        }
}

/// An id that every dialect accepts, from FNV-1a, which no release of the standard library can change.
fn portable_id(id: &str) -> Cow<'static, str> {
    let hash = id
        .bytes()
        .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3));
    short_id(hash).into()
}

/// Nine letters or digits, which is all that Mistral takes.
pub(crate) fn short_id(number: u64) -> String {
    const DIGITS: &[u8; 62] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    (0..9).map(|place| char::from(DIGITS[(number / 62u64.pow(place) % 62) as usize])).collect()
}
