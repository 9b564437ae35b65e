//! A rule's events: all that have gathered become one run.

use std::time::Duration;

use midwatch_isolation::Repository;
use midwatch_protocol::{Cause, RunOutcome};

use super::Firing;
use super::attempt::Attempt;
use crate::Result;

/// How many runs may set each other off in a row.
const LONGEST_CHAIN: u32 = 5;
const AFTER_FAILURE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

impl Firing<'_> {
    pub(super) fn answer_events(&self, cause: &Cause, per_hour: u32) -> Result<()> {
        let (store, id, now) = (self.store, self.stored.id, self.now);
        let rested = store.nth_last_queued(id, per_hour)?.map(|at| at + HOUR).filter(|at| *at > now);
        if let Some(later) = [rested, self.hours()?.0, self.backing_off_until()].into_iter().flatten().max() {
            return self.commit(|_| store.plan_routine(id, Some(later), now));
        }
        if self.overlap()?.is_some() {
            // The end of that run makes the rule due again.
            return self.commit(|_| self.overlap()?.map_or(Ok(()), |_| store.plan_routine(id, None, now)));
        }

        let signals = store.signals(id)?;
        let (event, cursor) = match cause {
            Cause::Commit { branch, since, .. } => {
                self.new_commits(branch, self.stored.cursor.as_ref().unwrap_or(since)).unzip()
            }
            _ => (
                signals.iter().map(|signal| signal.text.clone()).reduce(|all, text| all + "\n" + &text),
                None,
            ),
        };
        // One event from outside is reason enough.
        let chain = signals.iter().map(|signal| signal.chain).min().unwrap_or(0);
        let attempt = match event {
            None => None,
            Some(_) if chain >= LONGEST_CHAIN => Some(Attempt::Skip(format!(
                "{LONGEST_CHAIN} runs in a row were set off by runs of rules, which looks like a loop"
            ))),
            Some(event) => Some(self.attempt_unattended(Some(&event))?),
        };
        self.commit(|_| {
            let run = attempt.map(|attempt| self.record(attempt, None, now, chain + 1, None)).transpose()?;
            // Events were accepted, so they wait until whatever is wrong has been put right.
            if run.is_some_and(|run| run.outcome == RunOutcome::Failed) {
                return store.plan_routine(id, Some(now + AFTER_FAILURE), now);
            }
            store.settle_signals(&self.stored, &signals, cursor.as_deref(), now)
        })
    }

    /// What is new on the branch, and its tip. A branch that is gone has nothing new.
    fn new_commits(&self, branch: &str, seen: &str) -> Option<(String, String)> {
        let repository = Repository::discover(&self.stored.routine.project, &self.home.env.0).ok()?;
        let tip = repository.resolve(&format!("refs/heads/{branch}")).ok().filter(|tip| tip != seen)?;
        let mut log = repository.git();
        log.args([
            "log",
            "--no-show-signature",
            "-50",
            "--format=%h %<(200,trunc)%s",
            &format!("{seen}..{tip}"),
            "--",
        ]);
        let log = log.output().map(|output| output.stdout).unwrap_or_default();
        let subjects: String =
            String::from_utf8_lossy(&log).lines().map(|line| format!("\n{}", line.trim_end())).collect();
        Some((format!("{branch} moved from {seen} to {tip}{subjects}"), tip))
    }
}
