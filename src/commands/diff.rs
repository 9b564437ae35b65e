use std::path::{Path, PathBuf};

use midwatch_protocol::TaskId;
use midwatch_queue::Store;
use midwatch_supervisor::{Error, Result, morning};
use serde_json::json;

use crate::context::Context;
use crate::exit::Exit;
use crate::ui::{BAD, BOLD, BUSY, GOOD, Line, PLAIN};
use crate::view;

#[derive(clap::Args)]
pub struct Diff {
    id: TaskId,
    /// Only list the files
    #[arg(long)]
    stat: bool,
}

impl Diff {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let (ui, id) = (context.ui, self.id);
        let Some(diff) = morning::diff(context.home, &context.store()?, id)? else {
            if ui.wants_json() {
                ui.json(&json!({ "base": null, "tip": null, "files": [], "diff": "" }));
            }
            ui.note(&format!("task {id} has no branch; `midwatch show {id}` says how it stands"));
            return Ok(Exit::Success);
        };
        let text = if self.stat { String::new() } else { diff.text()? };
        if ui.wants_json() {
            ui.json(&json!({ "base": diff.base, "tip": diff.tip, "files": diff.files, "diff": text }));
        } else if self.stat {
            let rows = diff.files.iter().map(|file| {
                let (added, removed) = (format!("+{}", file.added), format!("-{}", file.removed));
                vec![Line::plain(&file.path), Line::new(GOOD, added), Line::new(BAD, removed)]
            });
            ui.table(&[], rows.collect());
        } else {
            for line in text.lines() {
                let styles = [("diff ", BOLD), ("+", GOOD), ("-", BAD), ("@", BUSY)];
                let style = styles
                    .iter()
                    .find(|(start, _)| line.starts_with(start))
                    .map_or(PLAIN, |(_, style)| *style);
                ui.line(&Line::new(style, midwatch_protocol::spelt_out(line)));
            }
        }
        Ok(Exit::Success)
    }
}

#[derive(clap::Args)]
pub struct Export {
    id: TaskId,
    /// Write the change to this file as a patch for `git apply`, in place of printing the conversation
    #[arg(long, value_name = "FILE")]
    patch: Option<PathBuf>,
}

impl Export {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let (ui, store) = (context.ui, context.store()?);
        let task = store.task(self.id)?;
        if let Some(file) = self.patch {
            let diff = write_patch(context, &store, task.id, &file)?;
            match &diff {
                _ if ui.wants_json() => ui.json(&diff),
                Some(diff) => ui.note(&format!("the patch applies to commit {:.12}", diff.base)),
                None => ui.note(&format!("task {} has no branch, so the patch is empty", task.id)),
            }
            return Ok(Exit::Success);
        }
        if !ui.wants_json() {
            ui.text(&view::markdown::heading(&task));
        }
        for entry in store.journal(task.id, 0).take_while(|_| !ui.is_closed()) {
            let entry = entry?;
            if ui.wants_json() { ui.json(&entry) } else { ui.text(&view::markdown::event(&entry.event)) }
        }
        Ok(Exit::Success)
    }
}

/// To a file, since a patch is bytes that the terminal's door would clean.
pub fn write_patch(
    context: &Context,
    store: &Store,
    id: TaskId,
    file: &Path,
) -> Result<Option<morning::Diff>> {
    let diff = morning::diff(context.home, store, id)?;
    let patch = diff.as_ref().map(morning::Diff::patch).transpose()?.unwrap_or_default();
    std::io::Write::write_all(
        &mut open_output(file, std::fs::File::options().write(true).truncate(true))?,
        &patch,
    )
    .map_err(Error::io(format!("write {}", file.display())))?;
    Ok(diff)
}

/// A link is refused: a task that worked in this folder could have put it there.
pub fn open_output(file: &Path, options: &mut std::fs::OpenOptions) -> Result<std::fs::File> {
    let cwd = std::env::current_dir().map_err(Error::io("find the current folder"))?;
    let (project, whole) = (midwatch_config::project_root(&cwd), cwd.join(file));
    if let Some(link) = whole.ancestors().find(|path| path.starts_with(project) && path.is_symlink()) {
        return Err(Error::Input(format!("{} is a link; name a plain file", link.display())));
    }
    options
        .create(true)
        .open(file)
        .map_err(|error| Error::Input(format!("cannot write {}: {error}", file.display())))
}
