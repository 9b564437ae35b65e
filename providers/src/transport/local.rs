//! What Ollama, llama.cpp, LM Studio and vLLM can tell of a model, and what they do in silence.

use std::time::Duration;

use midwatch_protocol::{Charge, Message, Turn};
use serde_json::{Value, json};

use super::Remote;
use crate::model::Facts;
use crate::wire::json::{count, items, text};
use crate::wire::{Dialect, Host};
use crate::{Fault, FaultKind, Model, Request};

/// Assumed until the server has said.
pub(crate) const USUAL_WINDOW: u64 = 8192;
/// Ollama sets memory aside for the whole window that is asked for.
const LARGEST_OLLAMA_WINDOW: u64 = 32_768;
/// Parameters.
const SMALL_BELOW: u64 = 5_000_000_000;
const DEADLINE: Duration = Duration::from_secs(30);
/// Prose and code take 3 to 5 bytes a token.
const MOST_BYTES_PER_TOKEN: u64 = 8;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Served {
    pub facts: Facts,
    /// The largest window there can be, whatever is configured.
    pub ceiling: Option<u64>,
    /// The server only passes requests on to a hosted model.
    pub forwarded: bool,
    pub lacks_tools: bool,
    pub lacks_thinking: bool,
}

/// Whether Ollama, by whichever of its routes, would pass this name on to its cloud.
pub(crate) fn is_cloud_name(id: &str) -> bool {
    let id = id.to_ascii_lowercase();
    id.ends_with(":cloud") || id.ends_with("-cloud")
}

/// `None` for any other kind of provider.
pub(crate) async fn inspect(remote: &Remote) -> Result<Option<Served>, Fault> {
    let endpoint = &remote.endpoint;
    // Older servers lack some of these routes, which is no reason to refuse them.
    let get = async |path: &str, query: &[(&str, &str)]| match endpoint
        .json(endpoint.url(path, query), None, DEADLINE)
        .await
    {
        Err(fault) if fault.kind == FaultKind::BadRequest => Ok(Value::Null),
        other => other,
    };
    let mut lacks_tools = false;
    let (window, images, parameters) = match endpoint.host {
        Host::Ollama => {
            let body = Some(json!({ "model": remote.id }));
            let shown = endpoint.json(endpoint.url("api/show", &[]), body, DEADLINE).await?;
            return Ok(Some(from_ollama(&shown, remote)));
        }
        Host::LlamaCpp => {
            let props = get("../props", &[("model", &remote.id)]).await?;
            let parameters = count(&entry(&get("models", &[]).await?, &remote.id)["meta"]["n_params"]);
            // With such a template it drops the tools from the prompt and says nothing.
            lacks_tools = props["chat_template_caps"]["supports_tools"] == false;
            let window = count(&props["default_generation_settings"]["n_ctx"]);
            (window, props["modalities"]["vision"] == true, parameters)
        }
        Host::LmStudio => {
            let list = get("../api/v0/models", &[]).await?;
            let model = entry(&list, &remote.id);
            (count(&model["loaded_context_length"]), model["type"] == "vlm", None)
        }
        Host::Vllm => (count(&entry(&get("models", &[]).await?, &remote.id)["max_model_len"]), false, None),
        _ => return Ok(None),
    };
    let ceiling = window.filter(|window| *window > 0);
    let small = parameters.is_some_and(|parameters| parameters < SMALL_BELOW);
    let facts = Facts { window: ceiling.or(Some(USUAL_WINDOW)), output: None, images, small };
    Ok(Some(Served { facts, ceiling, lacks_tools, ..Served::default() }))
}

/// A server with one model answers to any name.
fn entry<'a>(list: &'a Value, id: &str) -> &'a Value {
    match items(&list["data"]) {
        [only] => only,
        models => models.iter().find(|model| model["id"] == id).unwrap_or(&Value::Null),
    }
}

fn from_ollama(shown: &Value, remote: &Remote) -> Served {
    let info = &shown["model_info"];
    let trained = count(&info[format!("{}.context_length", text(&info["general.architecture"]))]);
    let trained = trained.filter(|window| *window > 0);
    let mut parameters = text(&shown["parameters"]).lines();
    let chosen =
        parameters.find_map(|line| line.strip_prefix("num_ctx")?.trim().parse().ok().filter(|n| *n > 0));
    let forwarded = is_cloud_name(&remote.id) || !text(&shown["remote_host"]).is_empty();
    let usual =
        if forwarded { trained } else { Some(trained.unwrap_or(USUAL_WINDOW).min(LARGEST_OLLAMA_WINDOW)) };
    let able =
        |ability: &str| shown["capabilities"].as_array().map(|all| all.iter().any(|one| one == ability));
    let small = count(&info["general.parameter_count"]).is_some_and(|n| (1..SMALL_BELOW).contains(&n));
    Served {
        facts: Facts { window: chosen.or(usual), output: None, images: able("vision") == Some(true), small },
        ceiling: trained,
        forwarded,
        lacks_tools: able("tools") == Some(false),
        lacks_thinking: able("thinking") != Some(true),
    }
}

/// Ollama answers a prompt that does not fit by cutting it, and only the token count shows it.
pub(super) fn check_truncation(
    remote: &Remote,
    model: &Model,
    request: &Request<'_>,
    body_size: usize,
    turn: &Turn,
) -> Result<(), Fault> {
    let Some(usage) = turn.usage else { return Ok(()) };
    let (read, size) = (usage.input_tokens, body_size as u64);
    let cut = if remote.dialect == Dialect::Ollama {
        read >= model.context_window
            || (size / 3 > model.context_window && read < size / MOST_BYTES_PER_TOKEN)
    } else {
        // Its compatible route keeps a window of its own, which we cannot ask for.
        model.local && read >= 2048 && read.is_power_of_two() && read < size / 5
    };
    let has_images =
        |message: &Message| matches!(message, Message::Tool(result) if !result.images.is_empty());
    if !cut || (read < model.context_window && model.images && request.messages.iter().any(has_images)) {
        return Ok(());
    }
    let problem = format!(
        "the server cut the prompt to {read} tokens without saying so; give the model a larger window and \
         set its context_window to match"
    );
    Err(Fault::new(FaultKind::Overflow, problem).billed(Charge::Used { usage, cost: turn.cost_usd }))
}
