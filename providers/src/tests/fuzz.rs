//! A seeded mutation fuzzer. `MIDWATCH_FUZZ_SECONDS` makes it run that long for each parser.

use std::time::{Duration, Instant};

use fastrand::Rng;
use midwatch_protocol::{Message, Turn};
use serde_json::{Value, json};

use super::support::*;
use crate::wire::classify_response;
use crate::wire::small::take_calls_from_text;

const QUICK_ROUNDS: u64 = 300;
const PIECES: &[&str] = &[
    "\n",
    "\r",
    "\n\n",
    "\u{feff}",
    "data: ",
    "event: error\n",
    "error: ",
    "[DONE]",
    "\\ud800",
    "\"",
    "{",
    "}",
    "[",
    "é",
    "<title>",
    "<tool_call>",
    "<function=read>",
    "</function>",
    "<parameter=",
    "```",
    "99999999999999999999",
    "-",
];

fn fuzz(name: &str, mut round: impl FnMut(&mut Rng)) {
    let seconds = std::env::var("MIDWATCH_FUZZ_SECONDS").map_or(0, |seconds| seconds.parse().unwrap());
    let end = Instant::now() + Duration::from_secs(seconds);
    let seeds = (0..).take_while(|seed| *seed < QUICK_ROUNDS || Instant::now() < end);
    println!("{name}: {} inputs", seeds.map(|seed| round(&mut Rng::with_seed(seed))).count());
}

fn mutate_bytes(bytes: &mut Vec<u8>, random: &mut Rng) {
    for _ in 0..random.usize(1..4) {
        let start = random.usize(..=bytes.len());
        let span = start..(start + random.usize(..40)).min(bytes.len());
        let insert = match random.u8(..4) {
            0 => vec![random.u8(..)],
            1 => bytes[span.clone()].repeat(random.usize(..6)),
            _ => random.choice(PIECES).unwrap().as_bytes().to_vec(),
        };
        bytes.splice(if random.bool() { span } else { start..start }, insert);
    }
}

/// Keeps the JSON valid, so that the damage reaches the dialect's parser.
fn mutate_value(value: &mut Value, random: &mut Rng) {
    let children: Vec<_> = match value {
        Value::Object(fields) => fields.values_mut().collect(),
        Value::Array(items) => items.iter_mut().collect(),
        _ => Vec::new(),
    };
    match random.choice(children).filter(|_| random.u8(..5) > 0) {
        Some(child) => mutate_value(child, random),
        None => {
            let odd =
                [json!(null), json!(""), json!("ü"), json!(-1), json!(1), json!(u64::MAX), json!(1e300)];
            let shapes = [json!([]), json!({}), json!([value]), json!(true)];
            *value = random.choice([&odd[..], &shapes].concat()).unwrap();
        }
    }
}

fn mutate_events(text: &str, random: &mut Rng) -> Vec<u8> {
    let mut lines: Vec<String> = text.lines().map(str::to_owned).collect();
    for _ in 0..random.usize(1..6) {
        let (at, other) = (random.usize(..lines.len()), random.usize(..lines.len()));
        let (field, json) = lines[at].split_at(lines[at].find('{').unwrap_or(0));
        match serde_json::from_str(json) {
            Ok(mut event) if random.u8(..4) > 0 => {
                mutate_value(&mut event, random);
                lines[at] = format!("{field}{event}");
            }
            _ if random.bool() => lines.swap(at, other),
            _ => lines.insert(at, lines[other].clone()),
        }
    }
    lines.join("\n").into()
}

#[test]
fn no_stream_breaks_a_parser_or_the_next_request() {
    for target in targets() {
        let text = fixture_text(target.dialect);
        fuzz(target.name, |random| {
            let mut bytes = mutate_events(&text, random);
            if random.u8(..4) == 0 {
                mutate_bytes(&mut bytes, random);
            }
            let mut bytes = encode(&target, &bytes);
            if random.u8(..4) == 0 {
                mutate_bytes(&mut bytes, random);
            }
            let whole = decode(&target, &bytes);
            assert_eq!(decode_in(&target, &bytes, || random.usize(1..200)), whole);
            if let Ok(turn) = whole {
                let next = body(&target, &[user("Go."), Message::Assistant(turn)]);
                assert!(next.to_string().len() < 2 * bytes.len() + 4096);
            }
        });
    }
}

#[test]
fn no_text_breaks_the_readers_of_errors_and_of_written_calls() {
    let (tools, headers) = (tools(), Default::default());
    let seeds = [
        r#"{"error":{"code":429,"message":"per day","details":[{"retryDelay":"48s"}],"resets_at":1}}"#,
        "<html><TITLE>İ Blocked</TITLE></html>",
        r#"Now <tool_call>[{"name":"read","arguments":{"path":"é"}}]</tool_call>"#,
        "<function=read>\n<parameter=path>\né\n</parameter>\n</function>",
    ];
    fuzz("errors and written calls", |random| {
        let mut bytes = random.choice(seeds).unwrap().into();
        mutate_bytes(&mut bytes, random);
        let text = String::from_utf8_lossy(&bytes).into_owned();
        assert!(classify_response(random.u16(300..600), &headers, &text).message.starts_with("HTTP "));
        let mut turn = Turn { text, ..Turn::default() };
        take_calls_from_text(&mut turn, &tools);
        assert!(turn.calls.iter().all(|call| call.name == "read"));
    });
}
