//! Bedrock's binary event stream.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::framing::{Sink, check_size};
use crate::{Fault, FaultKind};

/// Two lengths and their checksum.
const PRELUDE: usize = 12;
const CHECKSUM: usize = 4;

fn damaged() -> Fault {
    Fault::new(FaultKind::Cut, "sent a damaged frame")
}

/// Delivers the whole frames at the start of `bytes`, and returns how many bytes they took.
pub(super) fn read_frames(bytes: &[u8], sink: &mut Sink<'_>) -> Result<usize, Fault> {
    let mut rest = bytes;
    while let ([total, headers, checksum, ..], _) = rest.as_chunks::<4>() {
        let [total, headers] = [total, headers].map(|length| u32::from_be_bytes(*length) as usize);
        check_size(total)?;
        if crc32fast::hash(&rest[..8]).to_be_bytes() != *checksum || total < PRELUDE + CHECKSUM {
            return Err(damaged());
        }
        let Some((frame, after)) = rest.split_at_checked(total) else { break };
        let (frame, checksum) = frame.split_at(total - CHECKSUM);
        if crc32fast::hash(frame).to_be_bytes() != checksum {
            return Err(damaged());
        }
        let (headers, payload) = frame[PRELUDE..].split_at_checked(headers).ok_or_else(damaged)?;
        deliver(headers, &String::from_utf8_lossy(payload), sink)?;
        rest = after;
    }
    Ok(bytes.len() - rest.len())
}

fn deliver(headers: &[u8], payload: &str, sink: &mut Sink<'_>) -> Result<(), Fault> {
    let header = |name: &str| find_header(headers, name.as_bytes()).map(String::from_utf8_lossy);
    let json = || serde_json::from_str::<Value>(payload).unwrap_or_default();
    if let Some(kind) = header(":exception-type").or_else(|| header(":error-code")) {
        let message = header(":error-message").map_or_else(|| json()["message"].clone(), Value::from);
        return sink(&json!({ "error": { "type": kind, "message": message } }).to_string());
    }
    if header(":event-type").is_some_and(|kind| kind == "chunk") {
        let inner = json()["bytes"].as_str().and_then(|inner| BASE64_STANDARD.decode(inner).ok());
        return sink(&String::from_utf8_lossy(&inner.ok_or_else(damaged)?));
    }
    sink(payload)
}

fn find_header<'a>(mut headers: &'a [u8], wanted: &[u8]) -> Option<&'a [u8]> {
    loop {
        let (length, rest) = headers.split_first()?;
        let (name, rest) = rest.split_at_checked((*length).into())?;
        let (length, rest) = match rest.split_first()? {
            (6 | 7, [high, low, rest @ ..]) => (u16::from_be_bytes([*high, *low]).into(), rest),
            // The other types have fixed sizes: booleans, numbers, a time and a UUID.
            (kind, rest) => (*[0, 0, 1, 2, 4, 8, 0, 0, 8, 16].get(usize::from(*kind))?, rest),
        };
        let (value, rest) = rest.split_at_checked(length)?;
        if name == wanted {
            return Some(value);
        }
        headers = rest;
    }
}
