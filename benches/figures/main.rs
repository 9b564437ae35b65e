//! midwatch's own figures, through the real binary against a scripted model: `cargo bench [WORD]`.
//! `MIDWATCH_BINARY` measures another build. Linux only, since memory is read from /proc.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::print_stdout)]

#[cfg(target_os = "linux")]
mod agent;
#[cfg(target_os = "linux")]
mod board;
#[cfg(target_os = "linux")]
mod chat;
#[cfg(target_os = "linux")]
mod large;
#[cfg(target_os = "linux")]
mod measure;
#[cfg(target_os = "linux")]
mod memory;
#[cfg(target_os = "linux")]
mod night;
#[cfg(target_os = "linux")]
mod queue;
#[cfg(target_os = "linux")]
#[path = "../../tests/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
mod support;

#[cfg(target_os = "linux")]
fn main() {
    let wanted = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    let groups: &[(&str, fn())] = &[
        ("board top", board::top),
        ("board web", board::web),
        ("board stalled", board::stalled_viewers),
        ("everyday chat", chat::launch),
        ("everyday agent", agent::loop_overhead),
        ("everyday task", agent::queued_task),
        ("crash", agent::resume_after_a_kill),
        ("everyday add", queue::add),
        ("everyday queue", queue::everyday),
        ("large queue", queue::many_tasks),
        ("night batches", night::batches),
        ("night schedules", night::idle_schedules),
        ("report", large::morning),
        ("large pool", queue::many_workers),
        ("large repository", large::repository),
        ("large file", large::file),
        ("large journal", large::journal),
        ("memory", memory::large),
        ("start-up", queue::start_up),
    ];
    println!("| Figure | Measured |\n|---|---|");
    groups.iter().filter(|(name, _)| name.contains(&wanted)).for_each(|(_, measure)| measure());
}

#[cfg(not(target_os = "linux"))]
fn main() {
    println!("The benchmarks need Linux.");
}
