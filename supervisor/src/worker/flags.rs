//! Warnings for the reviewer that a green check cannot hide.

use midwatch_isolation::Repository;
use midwatch_protocol::AgentWork;

use crate::Result;

pub fn for_change(
    _repository: &Repository,
    _base: &str,
    _tip: &str,
    work: &AgentWork,
) -> Result<Vec<String>> {
    Ok(work.verify.is_none().then(|| "no verify command".to_owned()).into_iter().collect())
}
