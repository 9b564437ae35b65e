use midwatch_supervisor::{Error, Result, try_channels};
use serde_json::json;

use crate::context::Context;
use crate::exit::Exit;

#[derive(clap::Args)]
pub struct Notify {
    #[arg(default_value = "Notifications reach you here.")]
    text: String,
}

impl Notify {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let results = try_channels(context.home, self.text)?;
        if results.is_empty() {
            return Err(Error::input(
                "there is no desktop here; set `webhook` or `command` under [notify] in your settings",
            ));
        }
        for (channel, sent) in &results {
            match sent {
                _ if context.ui.wants_json() => {
                    context.ui.json(&json!({ "channel": channel, "error": sent.as_ref().err() }))
                }
                Ok(()) => context.ui.say(format!("{channel}: sent")),
                Err(problem) => context.ui.error(&format!("{channel}: {problem}")),
            }
        }
        Ok(if results.iter().all(|(_, sent)| sent.is_ok()) { Exit::Success } else { Exit::Failed })
    }
}
