//! The user's own command, with no model and, unless it is meant for other machines, no sandbox.

use std::time::Duration;

use midwatch_config::Settings;
use midwatch_isolation::{Command, Exit, Sandbox};
use midwatch_protocol::{AgentWork, Conclusion, Event, Outcome};
use midwatch_queue::{Release, SavedWork};

use super::job::Job;
use super::workspace::Workspace;
use crate::Result;

/// Output is journalled as it comes up to here; after that only its end is kept.
const HEAD_BYTES: u64 = 8 << 20;
const TAIL_BYTES: usize = 64 << 10;
const BACKOFF: Duration = Duration::from_secs(2);

/// `shells` is kept between tasks, which saves starting a process for each.
pub async fn run(job: &Job<'_>, line: &str, shells: &mut Option<Sandbox>) -> Result<Release> {
    let mut transcript = Transcript::new(job);
    let release = match job.spec.sandboxed() {
        Some(work) => in_checkout(job, line, work, &mut transcript).await?,
        None => {
            let shell = shells.take().map_or_else(Sandbox::unconfined, Ok)?;
            let mut env = job.whole_env.0.clone();
            env.insert("MIDWATCH_TASK".into(), job.id().to_string());
            let command = Command::shell(line).cwd(&job.spec.dir).env(env);
            let release = job.unless_interrupted(transcript.follow(&shell, &command)).await?;
            if shell.end_processes().await.is_ok() {
                *shells = Some(shell);
            }
            release
        }
    };

    let (store, tail) = (job.seat.store, transcript.finish());
    if !matches!(&release, Release::End(ending) if ending.outcome == Outcome::Unverified) {
        store.note_errors(job.lease, &tail)?;
    }
    let lost = (!job.lost_secrets.is_empty() && job.spec.sandboxed().is_none()).then(|| {
        format!("ran without {}: secret variables do not survive a restart", job.lost_secrets.join(", "))
    });
    if lost.is_some() || !job.task.flags.is_empty() {
        store.note_result(job.lease, None, None, lost.as_slice())?;
    }
    Ok(release)
}

/// A command that may run on any machine sees the same everywhere: a checkout, inside the sandbox.
/// What it changes comes home as a branch if it succeeds.
async fn in_checkout(
    job: &Job<'_>,
    line: &str,
    work: &AgentWork,
    transcript: &mut Transcript<'_>,
) -> Result<Release> {
    let (settings, store) = (Settings::default(), job.seat.store);
    let workspace = Workspace::new(job, work, &settings);
    let run = async {
        workspace.open().await?;
        // The command can be run again, so nothing here needs saving unless it succeeds.
        let task = store.task(job.id())?;
        store
            .note_saved(job.lease, &SavedWork { branch: task.branch.zip(task.commit), left_behind: false })?;
        let command = Command::shell(format!("export MIDWATCH_TASK={}\n{line}", job.shown_id()));
        transcript.follow(workspace.sandbox().await?, &command).await
    };
    let mut release = job.unless_interrupted(run).await;
    if matches!(&release, Ok(Release::End(ending)) if ending.outcome == Outcome::Unverified) {
        release = job.renewing(workspace.save(&job.task.title)).await.and(release);
    }
    workspace.close().await;
    release
}

/// Turns a stream of bytes into masked journal entries of bounded total size.
pub struct Transcript<'a> {
    job: &'a Job<'a>,
    /// The start of a character, and text that may be the start of a secret.
    undecoded: Vec<u8>,
    unmasked: String,
    tail: String,
    total: u64,
}

impl<'a> Transcript<'a> {
    pub fn new(job: &'a Job<'a>) -> Self {
        Self { job, undecoded: Vec::new(), unmasked: String::new(), tail: String::new(), total: 0 }
    }

    async fn follow(&mut self, shell: &Sandbox, command: &Command) -> Result<Release> {
        Ok(match shell.stream(command, &mut |bytes| self.push(bytes)).await? {
            Exit::Code(0) => Release::End(Conclusion { outcome: Outcome::Unverified, reason: None }),
            exit => self.job.retry(&format!("the command failed: {exit}"), BACKOFF),
        })
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.undecoded.extend_from_slice(bytes);
        let unfinished = self.undecoded.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        let rest = self.undecoded.split_off(self.undecoded.len() - unfinished);
        self.unmasked.push_str(&String::from_utf8_lossy(&std::mem::replace(&mut self.undecoded, rest)));
        let mut text = self.job.masked(&self.unmasked);
        self.unmasked = text.split_off(text.len() - self.job.mask.borrow().unfinished_tail(&text));
        self.keep(text);
    }

    fn keep(&mut self, mut text: String) {
        self.tail.push_str(&text);
        if self.tail.len() > 2 * TAIL_BYTES {
            self.tail.drain(..self.tail.ceil_char_boundary(self.tail.len() - TAIL_BYTES));
        }
        let room = HEAD_BYTES.saturating_sub(self.total) as usize;
        self.total += text.len() as u64;
        text.truncate(text.floor_char_boundary(room));
        self.journal(text);
    }

    /// Output that cannot be stored, as on a full disk, is no reason to end the user's command.
    fn journal(&self, text: String) {
        if !text.is_empty() {
            drop(self.job.record(&Event::Output { text }));
        }
    }

    /// Returns the end of the output.
    pub fn finish(mut self) -> String {
        let rest = std::mem::take(&mut self.unmasked) + &String::from_utf8_lossy(&self.undecoded);
        self.keep(rest);
        let beyond = self.total.saturating_sub(HEAD_BYTES) as usize;
        let end = &self.tail[self.tail.floor_char_boundary(self.tail.len().saturating_sub(beyond))..];
        if beyond > end.len() {
            self.journal(format!("\n[{} bytes left out]\n", beyond - end.len()));
        }
        self.journal(end.into());
        self.tail
    }
}
