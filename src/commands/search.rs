use midwatch_protocol::one_line;
use midwatch_supervisor::memory::search_tasks;
use midwatch_supervisor::{Error, Result};

use crate::context::Context;
use crate::exit::Exit;
use crate::ui::{BOLD, DIM, Line};
use crate::view;

#[derive(clap::Args)]
pub struct Search {
    #[command(flatten)]
    query: Query,
    /// Only the tasks of this project
    #[arg(long)]
    here: bool,
}

#[derive(clap::Args)]
pub struct Query {
    /// Words, or their beginnings
    #[arg(value_name = "QUERY", required = true)]
    words: Vec<String>,
    /// The most results to show
    #[arg(long, value_name = "N", default_value = "10")]
    pub limit: usize,
}

impl Query {
    pub fn text(&self) -> Result<String> {
        Some(self.words.join(" "))
            .filter(|text| !text.trim().is_empty())
            .ok_or_else(|| Error::input("say what to search for"))
    }
}

impl Search {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let (ui, project) = (context.ui, self.here.then(|| context.project()).transpose()?);
        let found = search_tasks(
            context.home,
            &context.store()?,
            &self.query.text()?,
            project.as_deref(),
            self.query.limit,
        )?;
        if ui.wants_json() {
            ui.json(&found);
            return Ok(Exit::Success);
        }
        for found in &found {
            let task = &found.task;
            let facts = format!(
                "  ({}, {}, {})",
                task.state,
                view::local_time(task.created_at),
                task.project.display()
            );
            ui.line(&Line::new(BOLD, format!("{:>4}  {}", task.id, task.title)).and(DIM, facts));
            ui.say(format!("      {}", one_line(&found.text, 200)));
        }
        if found.is_empty() {
            ui.note("no task matches; `midwatch memory search` looks through the notes");
        }
        Ok(Exit::Success)
    }
}
