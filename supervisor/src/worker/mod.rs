//! Running tasks. A worker process and a foreground `run` share all of this code.

mod agent_task;
mod door;
mod equipment;
mod flags;
mod foreground;
mod gate;
mod goal;
mod hooks;
mod job;
mod memory;
mod other_agent;
mod policy;
mod rehearsal;
mod shell_task;
mod task_tools;
mod workspace;

use std::time::Duration;

use midwatch_isolation::Sandbox;

pub use self::agent_task::{binding_rules, results_of_dependencies};
use self::door::Door;
pub use self::flags::flags_for;
pub use self::foreground::Foreground;
pub use self::gate::{pass_gate, release_at};
pub use self::job::Observer;
use self::job::{Job, Seat};
pub(crate) use self::policy::{Site, run_check};
pub use self::rehearsal::{Finding, Trial, rehearse};
pub use self::workspace::{blocking, work_of_dependencies};
use crate::keyring::Keyring;
use crate::{Client, Home, Result, Role, launch, locks, log, socket};
pub use policy::sandbox_network;

/// How long a new worker waits for the supervisor that started it.
const FIRST_CONTACT: Duration = Duration::from_secs(5);
/// Keeps a supervisor that crashes as it starts from being restarted in a tight loop.
const BEFORE_REVIVING: Duration = Duration::from_millis(100);

/// A worker process: takes one task after another for as long as its supervisor keeps it.
pub async fn serve(home: &Home) -> Result<()> {
    launch::arrive();
    let store = home.open_store_unexplained()?;
    let door = Door::open(home, false)?;
    let terminated = launch::termination()?;
    launch::report_ready(&door.runner.name);

    let work = async {
        let mut shells: Option<Sandbox> = None;
        while let Some(assignment) = door.next_assignment().await {
            let seat = Seat { home, store: &store, door: &door, observer: &door };
            if let Err(error) = Job::run(seat, assignment, &mut shells).await {
                // The task is still leased to us. Our death is what hands it back.
                log::write(&home.paths, format!("worker {} gives up: {error}", door.runner.pid));
                return;
            }
            door.released().await;
        }
    };
    door.attend(Some(FIRST_CONTACT), terminated, work).await;

    let keyring = door.close();
    if let Some(keyring) = keyring
        && store.needs_supervisor()?
    {
        tokio::time::sleep(BEFORE_REVIVING).await;
        revive_supervisor(home, &keyring)?;
    }
    Ok(())
}

fn revive_supervisor(home: &Home, keyring: &Keyring) -> Result<()> {
    let answers = || socket::connect_blocking(&home.paths, socket::SUPERVISOR).is_ok();
    for _ in 0..3 {
        if Client::new(home).was_stopped() || (locks::is_held(&locks::supervisor(&home.paths)) && answers()) {
            break;
        }
        match launch::start(home, Role::Supervisor, keyring) {
            Err(crate::Error::Vanished(_)) => {}
            started => return started.map(drop),
        }
    }
    Ok(())
}
