use std::path::PathBuf;

use midwatch_supervisor::{Result, back_up, restore_backup};

use crate::context::Context;
use crate::exit::Exit;

#[derive(clap::Args)]
pub struct Backup {
    /// A new file to write, or with --restore the one to read
    file: PathBuf,
    /// Put this copy in place of the database, which is kept beside it
    #[arg(long)]
    restore: bool,
}

impl Backup {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let (ui, mut kept) = (context.ui, None);
        if self.restore {
            let folder = kept.insert(restore_backup(context.home, &self.file)?).display();
            ui.note(&format!("restored, and paused: look at `midwatch list`, then `midwatch resume`. The old database is in {folder}"));
        } else {
            back_up(&context.store()?, &self.file)?;
            ui.note(&format!("wrote {}", self.file.display()));
        }
        if ui.wants_json() {
            ui.json(&serde_json::json!({ "file": self.file, "old_database": kept }));
        }
        Ok(Exit::Success)
    }
}
