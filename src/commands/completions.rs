use clap::CommandFactory;
use midwatch_supervisor::Result;

use crate::Cli;
use crate::context::Context;
use crate::exit::Exit;

#[derive(clap::Args)]
pub struct Completions {
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "midwatch", &mut script);
        context.ui.text(&String::from_utf8_lossy(&script));
        Ok(Exit::Success)
    }
}
