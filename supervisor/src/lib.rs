//! The supervisor, the workers that it leases tasks to, and the client that front ends reach it with.
//! Knows nothing of how anything is drawn.

mod authority;
mod client;
pub mod conversation;
mod error;
mod home;
mod hooks;
mod keyring;
mod launch;
mod link;
mod locks;
mod log;
pub mod memory;
pub mod morning;
mod notifications;
mod ops;
mod own_command;
pub mod plugins;
mod power;
mod prepare;
mod remote;
mod routines;
mod server;
mod service;
mod socket;
mod upkeep;
mod worker;

pub use client::{Client, Subscription};
pub use error::{Error, Result};
pub use home::Home;
pub use launch::{Role, termination};
pub use midwatch_protocol::Wanted;
pub use notifications::try_channels;
pub use prepare::{CATCH_UP, Draft, Mode, Preparer, RoutineDraft, parse_time, zone_name};
pub use routines::{run_now, schedule_of};
pub use service::{Service, keys_lost_at_reboot, lingering_note};
pub use upkeep::{Swept, back_up, collect_garbage, restore_backup};
pub use worker::{Finding, Foreground, Observer, Trial, binding_rules, rehearse, sandbox_network};

/// Serves as the supervisor or a worker until it is time to exit.
pub fn serve(role: Role, home: &Home) -> Result<()> {
    let served = block_on(async {
        match role {
            Role::Supervisor => server::serve(home).await,
            Role::Worker => worker::serve(home).await,
        }
    });
    served.flatten().inspect_err(launch::report_failure)
}

/// Runs a future on a runtime of its own. One thread is enough: the work is done by other processes.
pub fn block_on<T>(future: impl Future<Output = T>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(Error::io("start the runtime"))?;
    let value = runtime.block_on(future);
    // Threads that wait on a lock or a terminal must not hold up the exit.
    runtime.shutdown_background();
    Ok(value)
}

/// Says why a value cannot be a task's output schema.
pub fn check_output_schema(schema: &serde_json::Value) -> Result<(), String> {
    midwatch_inspect::OutputSchema::compile(schema).map(drop)
}
