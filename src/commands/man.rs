use std::path::PathBuf;

use clap::CommandFactory;
use midwatch_supervisor::{Error, Result};

use crate::Cli;
use crate::context::Context;
use crate::exit::Exit;

#[derive(clap::Args)]
pub struct Man {
    /// Where they go, such as ~/.local/share/man/man1
    folder: PathBuf,
}

impl Man {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let written = std::fs::create_dir_all(&self.folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &self.folder));
        written.map_err(Error::io("write the manual pages"))?;
        context
            .ui
            .note(&format!("wrote {} and a page for each command", self.folder.join("midwatch.1").display()));
        Ok(Exit::Success)
    }
}
