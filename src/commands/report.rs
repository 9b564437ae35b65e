use midwatch_config::words;
use midwatch_supervisor::{Result, morning};

use crate::context::Context;
use crate::exit::Exit;
use crate::view;

words!(Format { Text = "text", Markdown = "markdown" | "md", Html = "html" });

#[derive(clap::Args)]
pub struct Report {
    /// text, markdown, or html for one self-contained page
    #[arg(long, default_value = "text")]
    format: Format,
    /// Afterwards, leave out of later reports the ended tasks that have nothing to accept
    #[arg(long)]
    clear: bool,
}

impl Report {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let (ui, store) = (context.ui, context.store()?);
        let report = morning::report(context.home, &store)?;
        match self.format {
            _ if ui.wants_json() => ui.json(&report),
            Format::Text => view::report::lines(&report).iter().for_each(|line| ui.line(line)),
            Format::Markdown => ui.text(&view::markdown::report(&report)),
            Format::Html => ui.text(&view::html::report(&report)),
        }
        if self.clear {
            let cleared = view::count(morning::clear(context.home, &store, &report)?, "task");
            ui.note(&format!("{cleared} cleared from the report; `midwatch list` still has them"));
        }
        Ok(Exit::Success)
    }
}
