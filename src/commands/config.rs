use midwatch_config::nearest;
use midwatch_supervisor::{Error, Result};

use crate::context::Context;
use crate::exit::Exit;
use crate::ui::{DIM, Line};

#[derive(clap::Args)]
pub struct Config {
    /// Only this setting, or this section
    key: Option<String>,
    /// Print the JSON Schema of a settings file, for editors
    #[arg(long, conflicts_with = "key")]
    schema: bool,
}

impl Config {
    pub fn run(self, context: &Context) -> Result<Exit> {
        if self.schema {
            context.ui.json(&midwatch_config::settings_schema());
            return Ok(Exit::Success);
        }
        let (all, ui) = (context.settings()?.listing(), context.ui);
        let is_wanted = |name: &str| {
            self.key.as_ref().is_none_or(|key| name == key || name.starts_with(&format!("{key}.")))
        };
        let shown: Vec<_> = all.iter().filter(|setting| is_wanted(&setting.key)).collect();
        if let Some(key) = self.key.as_ref().filter(|_| shown.is_empty()) {
            let likely = nearest(key, all.iter().map(|setting| &*setting.key));
            let hint = likely.map_or("`midwatch config` lists those that are".into(), |likely| {
                format!("did you mean `{likely}`?")
            });
            return Err(Error::Input(format!("`{key}` is not set; {hint}")));
        }
        if ui.wants_json() {
            ui.json(&shown);
        } else {
            let row = |setting: &&midwatch_config::Setting| {
                vec![
                    Line::plain(format!("{} = {}", setting.key, setting.value)),
                    Line::new(DIM, format!("# {}", setting.origin)),
                ]
            };
            ui.table(&[], shown.iter().map(row).collect());
            ui.note(&format!("your settings file is {}", context.home.paths.settings_file().display()));
        }
        Ok(Exit::Success)
    }
}
