//! Taking a schedule's superseded branches out of the branch list, without losing their commits.

use midwatch_config::Env;
use midwatch_isolation::Repository;
use midwatch_protocol::{Task, TaskId};
use midwatch_queue::Store;

use crate::Result;

/// A branch that the user has moved or checked out is left alone.
pub fn retire_superseded_branches(store: &Store, newest: TaskId, env: &Env) -> Result<()> {
    for task in store.superseded_branches(newest)? {
        let Task { id, project, branch: Some(branch), commit: Some(commit), .. } = task else { continue };
        let repository = Repository::discover(&project, &env.0)?;
        let git = |arguments: &[&str]| {
            repository.git().args(arguments).output().is_ok_and(|ran| ran.status.success())
        };
        if repository.resolve(&format!("refs/heads/{branch}")).is_ok_and(|tip| tip == commit)
            && git(&["update-ref", &format!("refs/midwatch/superseded/{id}"), &commit])
            && git(&["branch", "-D", "--", &branch])
        {
            store.forget_superseded_branch(id)?;
        }
    }
    Ok(())
}
