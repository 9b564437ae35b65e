//! The client's side of one prompt in the Agent Client Protocol.

use std::path::Path;

use midwatch_isolation::{Reader, Writer};
use midwatch_protocol::one_line;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::Transcript;

const LONGEST_MESSAGE: u64 = 16 << 20;

struct Link<'a, 'b> {
    to: Writer,
    from: BufReader<Reader>,
    said: &'a mut Transcript<'b>,
}

pub async fn converse(
    to: Writer,
    from: Reader,
    folder: &Path,
    prompt: &str,
    said: &mut Transcript<'_>,
) -> Result<(), String> {
    let mut link = Link { to, from: BufReader::new(from), said };
    link.call(1, "initialize", json!({"protocolVersion": 1, "clientCapabilities": {}})).await?;
    let session =
        link.call(2, "session/new", json!({"cwd": folder.to_string_lossy(), "mcpServers": []})).await?;
    let request = json!({"sessionId": session["sessionId"], "prompt": [{"type": "text", "text": prompt}]});
    match &link.call(3, "session/prompt", request).await?["stopReason"] {
        reason if reason == "end_turn" => Ok(()),
        reason => Err(format!("it stopped with {}", one_line(&reason.to_string(), 80))),
    }
}

impl Link<'_, '_> {
    async fn send(&mut self, mut message: Value) -> Result<(), String> {
        message["jsonrpc"] = "2.0".into();
        let sent = self.to.write_all(format!("{message}\n").as_bytes()).await;
        sent.and(self.to.flush().await).map_err(|_| "it closed its input".into())
    }

    async fn call(&mut self, id: u8, method: &str, params: Value) -> Result<Value, String> {
        self.send(json!({"id": id, "method": method, "params": params})).await?;
        loop {
            let mut line = Vec::new();
            drop((&mut self.from).take(LONGEST_MESSAGE).read_until(b'\n', &mut line).await);
            if !line.ends_with(b"\n") {
                return Err(format!("its answer to {method} is missing or too long"));
            }
            let message: Value = serde_json::from_slice(&line).unwrap_or_default();
            match (message["method"].as_str(), message.get("id")) {
                (Some(method), Some(id)) => self.send(answer(id, method, &message["params"])).await?,
                (Some(_), None) if message["params"]["update"]["sessionUpdate"] == "agent_message_chunk" => {
                    self.said.push(
                        message["params"]["update"]["content"]["text"]
                            .as_str()
                            .unwrap_or_default()
                            .as_bytes(),
                    );
                }
                (None, Some(answered)) if *answered == id => {
                    return match message.get("error") {
                        Some(error) => Err(format!(
                            "it refused {method} with {}",
                            one_line(&error["message"].to_string(), 200)
                        )),
                        None => Ok(message["result"].clone()),
                    };
                }
                _ => {}
            }
        }
    }
}

/// The sandbox is what limits it, so each call that it asks about is allowed.
fn answer(id: &Value, method: &str, params: &Value) -> Value {
    if method != "session/request_permission" {
        return json!({"id": id, "error": {"code": -32601, "message": "Method not found"}});
    }
    let options = || params["options"].as_array().into_iter().flatten();
    let chosen = ["allow_once", "allow_always"]
        .iter()
        .find_map(|kind| options().find(|option| option["kind"] == *kind));
    let outcome = chosen.map(|option| json!({"outcome": "selected", "optionId": option["optionId"]}));
    json!({"id": id, "result": {"outcome": outcome.unwrap_or(json!({"outcome": "cancelled"}))}})
}
