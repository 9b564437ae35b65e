//! The scripted model.

use midwatch_protocol::{Message, Turn, Usd};

use super::support::*;
use crate::{FaultKind, Model, ResolveError};

fn script(text: &str) -> Result<Model, ResolveError> {
    let world = World::new("", &[]);
    let file = world.home.path().join("turns.jsonl");
    std::fs::write(&file, text).unwrap();
    world.catalog().resolve(&format!("script/{}", file.display()))
}

#[tokio::test]
async fn the_history_decides_the_next_line() {
    let lines = [
        "\u{feff}{\"shell\": \"ls\", \"delay\": \"1ms\"}",
        "",
        r#"{"text": "Both.", "calls": [{"tool": "read", "args": {"path": "a"}}, {"tool": "glob"}]}"#,
        r#"{"tool": "edit", "args": {}}"#,
        r#"{"text": "Done."}"#,
    ];
    let model = script(&lines.join("\r\n")).unwrap();
    let next = async |history: &[Message]| model.complete(&request(history, &[]), &mut |_| {}).await;
    let mut history = vec![Message::Assistant(Turn { model: "another/model".into(), ..Turn::default() })];
    let mut played = Vec::new();
    for _ in 0..4 {
        let turn = next(&history).await.unwrap();
        assert_eq!(turn.cost_usd, Some(Usd::ZERO));
        let calls = turn.calls.iter().map(|call| format!("{}{}", call.name, call.arguments));
        played.push(turn.text.clone() + &calls.collect::<String>());
        history.push(Message::Assistant(turn));
    }
    assert_eq!(played, [r#"shell{"command":"ls"}"#, r#"Both.read{"path":"a"}glob{}"#, "edit{}", "Done."]);
    assert_eq!(next(&history[3..4]).await.unwrap().text, "Done.", "after the oldest turns were dropped");
    let fault = next(&history).await.unwrap_err();
    assert!(fault.kind == FaultKind::BadRequest && fault.message.contains("ran out after turn 4"));
}

#[test]
fn a_mistake_is_refused_with_its_line() {
    for (text, expected) in [
        ("{\"text\": \"a\"}\n\n{\"shel\": \"ls\"}", "line 3: unknown key `shel`; did you mean `shell`?"),
        ("{\"shell\": \"ls\", \"tool\": \"read\"}", "line 1: give only one of"),
        ("{\"text\": \"a\", \"delay\": \"soon\"}", "line 1: `soon` is not a duration"),
        ("{}", "line 1: a turn needs"),
        ("hello", "line 1: expected"),
        ("\n", "has no turns"),
    ] {
        let problem = script(text).unwrap_err().to_string();
        assert!(problem.contains(expected), "{problem}");
    }
}
