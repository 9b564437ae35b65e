use midwatch_config::{ProjectFile, project_settings_file, revoke_trust, trust};
use midwatch_supervisor::{Error, Result};

use crate::context::Context;
use crate::exit::Exit;

#[derive(clap::Args)]
pub struct Trust {
    /// Withdraw the trust
    #[arg(long)]
    revoke: bool,
}

impl Trust {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let (paths, project, ui) = (&context.home.paths, context.project()?, context.ui);
        let file = project_settings_file(&project);
        if self.revoke {
            revoke_trust(paths, &project)?;
            ui.note(&format!("the files of {} can now only tighten your settings", project.display()));
        } else {
            let accepted = trust(paths, &project, &ProjectFile::ALL)?;
            if accepted.is_empty() {
                return Err(Error::Input(format!(
                    "there is no {} to trust; `midwatch init` writes one",
                    file.display()
                )));
            }
            for (file, text) in accepted {
                ui.progress(&crate::ui::Line::plain(text.trim_end()));
                ui.note(&format!("{} is trusted as shown above, until it changes", file.display()));
            }
        }
        super::cron::declare(context, project)?;
        if ui.wants_json() {
            ui.json(&serde_json::json!({ "file": file, "trusted": !self.revoke }));
        }
        Ok(Exit::Success)
    }
}
