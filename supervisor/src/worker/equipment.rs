//! What a task's options mean for its on-demand tools and MCP servers.

use midwatch_agent::Brief;
use midwatch_config::Settings;
use midwatch_isolation::Policy;
use midwatch_mcp::Surroundings;
use midwatch_protocol::{AgentWork, Network};
use midwatch_providers::Route;

use super::job::Job;
use super::policy::sandbox_network;

pub fn equip(brief: &mut Brief, job: &Job<'_>, work: &AgentWork, settings: &Settings, policy: Policy) {
    let paths = &job.seat.home.paths;
    let outbox = paths
        .state
        .join("sent")
        .join(paths.task(job.id(), job.task.created_at).file_name().unwrap_or_default());
    midwatch_toolkit::equip(brief, settings, surroundings(job, work, settings, policy), outbox);
    // The file would stay on its host.
    if job.spec.guest().is_some() {
        brief.extra_tools.retain(|tool| tool.spec().name != "send_file");
    }
    // A stranger's text must not steer servers that hold the user's rights.
    if work.foreign {
        brief.shelves.clear();
    }
}

pub fn surroundings(job: &Job<'_>, work: &AgentWork, settings: &Settings, policy: Policy) -> Surroundings {
    let Policy { workdir, write, scratch, caches, .. } = policy;
    let is_changeable = !work.read_only || work.checkout.is_some();
    let folders = write.into_iter().chain([scratch, caches]).chain(is_changeable.then_some(workdir));
    Surroundings {
        paths: job.seat.home.paths.clone(),
        env: job.whole_env.clone(),
        plain_env: job.plain_env.clone(),
        route: Route::from_env(&job.whole_env, settings.ca_bundle.as_deref()),
        network: sandbox_network(if work.unconfined { &Network::On } else { &work.network }),
        local_only: work.local_only,
        // With no sandbox there is nothing that a server could help the task out of.
        changeable: folders.filter(|_| !work.unconfined).collect(),
    }
}
