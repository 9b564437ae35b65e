use midwatch_supervisor::{Error, Result};

use crate::board::Overview;
use crate::context::Context;
use crate::exit::Exit;
use crate::tui::{terminal, top};

#[derive(clap::Args)]
pub struct Top {}

impl Top {
    pub fn run(self, context: &Context) -> Result<Exit> {
        if context.ui.wants_json() {
            context.ui.json(&Overview::read(context.home, &context.store()?)?);
        } else if terminal::is_present() {
            // The board says so if the settings are broken.
            top::run(context.home, &context.settings().unwrap_or_default().settings.tui)?;
        } else {
            return Err(Error::input(
                "`top` needs a terminal; `midwatch list` and `midwatch top --json` do not",
            ));
        }
        Ok(Exit::Success)
    }
}
