use midwatch_config::TaskOptions;
use midwatch_protocol::TaskId;
use midwatch_supervisor::{Error, Result};

use crate::context::Context;
use crate::exit::Exit;
use crate::tui::chat::{self, Start};
use crate::tui::terminal;

#[derive(clap::Args, Default)]
pub struct Chat {
    /// Go on with an earlier conversation or task
    #[arg(long, value_name = "ID")]
    resume: Option<TaskId>,
    #[command(flatten)]
    options: TaskOptions,
}

impl Chat {
    pub fn run(self, context: &Context) -> Result<Exit> {
        if context.ui.wants_json() || !terminal::is_present() {
            return Err(Error::input("the chat needs a terminal; for a script, use `midwatch run PROMPT`"));
        }
        let Some(id) = self.resume else { return chat::run(context, self.options, Start::New) };
        if self.options != TaskOptions::default() {
            return Err(Error::input(
                "a resumed task keeps its options; /model, /effort and /budget change some",
            ));
        }
        context.home.open_store()?.task(id)?;
        chat::run(context, self.options, Start::Resume(id))
    }
}

#[derive(clap::Args)]
pub struct Acp {
    #[command(flatten)]
    options: TaskOptions,
}

impl Acp {
    pub fn run(self, context: &Context) -> Result<Exit> {
        crate::editors::acp::serve(context, self.options).map(|()| Exit::Success)
    }
}
