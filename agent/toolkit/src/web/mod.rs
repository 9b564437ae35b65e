//! The web, under the task's network rule.

pub(crate) mod fetch;
pub(crate) mod search;

use std::time::Duration;

use midwatch_agent::ToolError;
use midwatch_providers::{read_up_to, root_cause};
use reqwest::Response;

const PATIENCE: Duration = Duration::from_secs(30);
const LARGEST_BODY: usize = 2 << 20;

fn failed(error: reqwest::Error) -> ToolError {
    ToolError::Failed(format!("The request failed: {}.", root_cause(&error)))
}

/// The start of a body, and whether there was more.
async fn body_of(response: Response) -> Result<(String, bool), ToolError> {
    let mut body = Vec::new();
    read_up_to(response, LARGEST_BODY + 1, &mut body).await.map_err(failed)?;
    Ok((String::from_utf8_lossy(&body).trim_start_matches('\u{feff}').into(), body.len() > LARGEST_BODY))
}

/// A refusal that the user hears of too, since only they can lift it.
fn refusal(why: String) -> midwatch_agent::ToolOutput {
    midwatch_agent::ToolOutput {
        is_error: true,
        note: Some(why.clone()),
        ..format!("Refused: {why}.").into()
    }
}
