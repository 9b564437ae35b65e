//! Warnings for the reviewer that a green check cannot hide.

use midwatch_isolation::{DIFF_CUT, Repository};
use midwatch_protocol::AgentWork;

use crate::Result;

fn for_change(repository: &Repository, base: &str, tip: &str, work: &AgentWork) -> Result<Vec<String>> {
    let diff = repository.diff(base, tip)?;
    let mut flags = midwatch_inspect::flags(&repository.changes(base, tip)?, &diff, work.verify.as_deref());
    flags.extend(diff.ends_with(DIFF_CUT).then(|| "its diff is too large to be inspected whole".into()));
    Ok(flags)
}

/// Like `for_change`, with a failure as a flag of its own.
pub fn flags_for(repository: &Repository, base: &str, tip: &str, work: &AgentWork) -> Vec<String> {
    for_change(repository, base, tip, work)
        .unwrap_or_else(|error| vec![format!("its diff could not be inspected: {error}")])
}
