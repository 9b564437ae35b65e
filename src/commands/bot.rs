//! What `run` reads and writes when it is a step of a CI job.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use midwatch_config::{read_text, read_up_to};
use midwatch_protocol::{Attachment, MAX_PROMPT_BYTES, NewTask, Task, Work};
use midwatch_queue::Store;
use midwatch_supervisor::{Error, Result, check_output_schema, morning};

use super::diff::{open_output, write_patch};
use crate::context::Context;
use crate::view;

const MAX_SCHEMA_BYTES: u64 = 64 << 10;

#[derive(clap::Args)]
#[command(next_help_heading = "For CI")]
pub struct Bot {
    /// A file for the model to read as data, never as instructions
    #[arg(long, value_name = "FILE", conflicts_with = "resume")]
    attach: Vec<PathBuf>,
    /// A JSON Schema that the final answer must match
    #[arg(long, value_name = "FILE", conflicts_with = "resume")]
    output_schema: Option<PathBuf>,
    /// Write the change to this file as a patch, however the run ends
    #[arg(long, value_name = "FILE")]
    patch: Option<PathBuf>,
    /// Add a Markdown summary to this file, however the run ends
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
}

pub fn attachments(files: &[PathBuf]) -> Result<Vec<Attachment>> {
    let attach = |file: &PathBuf| {
        let refuse =
            |why: &dyn std::fmt::Display| Error::Input(format!("cannot attach {}: {why}", file.display()));
        let bytes = File::open(file)
            .and_then(|file| read_up_to(file, MAX_PROMPT_BYTES as u64))
            .map_err(|error| refuse(&error))?
            .ok_or_else(|| refuse(&"it is over 4 MiB; attach the part that matters"))?;
        Ok(Attachment {
            source: file.display().to_string(),
            text: String::from_utf8_lossy(&bytes).into_owned(),
        })
    };
    files.iter().map(attach).collect()
}

impl Bot {
    /// Refuses now what would otherwise fail only after the money is spent.
    pub fn check_outputs(&self) -> Result<()> {
        for file in self.patch.iter().chain(&self.summary) {
            if file.as_os_str() == "-" {
                return Err(Error::input(
                    "--patch and --summary need a file, since stdout carries the result",
                ));
            }
            // An earlier run's patch must not pass for this one's.
            let is_new = !file.exists() || (self.patch.as_ref() == Some(file) && file.is_file());
            open_output(file, File::options().append(true))?;
            if is_new {
                std::fs::remove_file(file).map_err(Error::io(format!("write {}", file.display())))?;
            }
        }
        Ok(())
    }

    pub fn shape(&self, context: &Context, task: &mut NewTask) -> Result<()> {
        let Work::Agent(work) = &mut task.spec.work else { return Ok(()) };
        work.attachments = attachments(&self.attach)?;
        if let Some(file) = &self.output_schema {
            let schema =
                serde_json::from_str(&read_text(file, MAX_SCHEMA_BYTES)?).map_err(|error| error.to_string());
            let schema = schema.and_then(|schema| check_output_schema(&schema).map(|()| schema));
            let unusable =
                |why| Error::Input(format!("{} is not a usable JSON Schema: {why}", file.display()));
            work.output_schema = Some(schema.map_err(unusable)?);
        }
        let wants_record = self.patch.is_some() || self.summary.is_some();
        if wants_record {
            match midwatch_isolation::Repository::discover(&task.spec.dir, &context.home.env.0) {
                Ok(_) => work.snapshots = true,
                Err(error) if self.patch.is_some() => return Err(Error::input(error)),
                Err(_) => {}
            }
        }
        Ok(())
    }

    pub fn check_resumed(&self, spec: &midwatch_protocol::Spec) -> Result<()> {
        if self.patch.is_some() && spec.agent().is_none_or(|work| work.checkout.is_none() && !work.snapshots)
        {
            return Err(Error::input(
                "this task began without --patch, so what it changed is not known; use `git diff`",
            ));
        }
        Ok(())
    }

    /// The summary of a run that could not begin.
    pub fn write_refusal(&self, error: &Error) {
        let Some(file) = &self.summary else { return };
        let why = midwatch_protocol::printable(&error.to_string()).replace('\n', "\n    ");
        // The error itself goes to stderr, whether or not this works.
        drop(
            open_output(file, File::options().append(true))
                .map(|mut file| writeln!(file, "midwatch did not run:\n\n    {why}\n")),
        );
    }

    pub fn write(&self, context: &Context, store: &Store, task: &Task) -> Result<()> {
        if let Some(file) = &self.patch {
            write_patch(context, store, task.id, file)?;
        }
        if let Some(file) = &self.summary {
            let mut item = morning::item(context.home, store, task.clone())?;
            item.diff =
                morning::diff(context.home, store, task.id)?.map(|diff| morning::Size::of(&diff.files));
            let written = open_output(file, File::options().append(true))?
                .write_all(view::markdown::job_summary(&item).as_bytes());
            written.map_err(Error::io(format!("write {}", file.display())))?;
        }
        Ok(())
    }
}
