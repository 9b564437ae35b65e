//! What every command is given.

use std::path::PathBuf;

use midwatch_config::{Loaded, project_root, read_text, read_up_to, write_private};
use midwatch_protocol::{MAX_PROMPT_BYTES, Op, TaskId, Wanted};
use midwatch_queue::Store;
use midwatch_supervisor::{Client, Error, Home, Result};
use toml_edit::{DocumentMut, Item, Table, TableLike};

use crate::exit::Exit;
use crate::ui::Ui;

pub struct Context<'a> {
    pub home: &'a Home,
    pub ui: &'a Ui,
}

impl Context<'_> {
    pub fn client(&self) -> Client<'_> {
        Client::new(self.home)
    }

    pub fn store(&self) -> Result<Store> {
        self.client().open_store()
    }

    pub fn cwd(&self) -> Result<PathBuf> {
        std::env::current_dir().map_err(Error::io("find the current folder"))
    }

    pub fn project(&self) -> Result<PathBuf> {
        Ok(project_root(&self.cwd()?).to_owned())
    }

    /// The settings in force in this folder.
    pub fn settings(&self) -> Result<Loaded> {
        let loaded = self.home.settings(Some(&self.project()?))?;
        loaded.trust_note().iter().for_each(|note| self.ui.note(note));
        Ok(loaded)
    }

    /// Changes a table of the user's file. Keeps its comments and layout, and writes through a link to it.
    pub fn edit_settings(
        &self,
        table: &str,
        edit: impl FnOnce(&mut dyn TableLike) -> Result<()>,
    ) -> Result<()> {
        self.home.settings(None)?;
        let file = self.home.paths.settings_file();
        let file = file.canonicalize().unwrap_or(file);
        let text = if file.exists() { read_text(&file, 1 << 20)? } else { String::new() };
        let mut document: DocumentMut = text.parse().map_err(Error::input)?;
        let mut new = Table::new();
        new.set_implicit(true);
        let entry = document.entry(table).or_insert(Item::Table(new)).as_table_like_mut();
        edit(entry.ok_or_else(|| Error::Input(format!("`{table}` is not a table")))?)?;
        Ok(write_private(&file, document.to_string().as_bytes())?)
    }

    /// `-` stands for standard input, which is read only then.
    pub fn text_argument(&self, argument: String) -> Result<String> {
        if argument != "-" {
            return Ok(argument);
        }
        let read = read_up_to(std::io::stdin(), MAX_PROMPT_BYTES as u64);
        let bytes = read.map_err(Error::io("read standard input"))?.ok_or_else(|| {
            Error::input("the text is over the limit of 4 MiB; put the bulk in a file and name that")
        })?;
        let text = String::from_utf8(bytes).map_err(|_| Error::input("standard input is not UTF-8 text"))?;
        Ok(text.trim_start_matches('\u{feff}').to_owned())
    }

    pub fn wanted(&self, prompt: Option<String>, shell: Option<String>) -> Result<Wanted> {
        let prompt = prompt.map(|prompt| self.text_argument(prompt)).transpose()?;
        shell.map(Wanted::Shell).or(prompt.map(Wanted::Prompt)).ok_or_else(|| Error::input("say what to do"))
    }

    /// Applies an op about one task, and says how the task stands afterwards.
    pub fn change_task(&self, id: TaskId, op: Op) -> Result<Exit> {
        self.client().apply(op)?;
        self.report_task(id)
    }

    pub fn report_task(&self, id: TaskId) -> Result<Exit> {
        let task = self.home.open_store()?.task_even_if_removed(id)?;
        if self.ui.wants_json() {
            self.ui.json(&task)
        } else {
            self.ui.progress(&crate::view::summary(&task))
        }
        Ok(Exit::Success)
    }
}
