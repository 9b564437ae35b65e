use midwatch_supervisor::{Result, collect_garbage};

use crate::context::Context;
use crate::exit::Exit;

#[derive(clap::Args)]
pub struct Gc {
    /// Remove the checkout of every ended task, however recent
    #[arg(long)]
    all: bool,
}

impl Gc {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let limits = context.home.settings(None)?.settings.limits;
        let age = if self.all { std::time::Duration::ZERO } else { limits.keep_checkouts.0 };
        let swept = collect_garbage(context.home, &context.store()?, &limits, age)?;
        match context.ui.wants_json() {
            true => context.ui.json(&swept),
            false => context.ui.say(format!(
                "removed {} task folders, {} tool caches and {} old tasks; branches are kept",
                swept.checkouts, swept.caches, swept.tasks
            )),
        }
        Ok(Exit::Success)
    }
}
