use std::time::{Duration, Instant};

use crate::support::{Model, Scene};

/// A scene that runs the binary under measurement, with limits far out of the way.
pub fn scene(model: Option<&Model>) -> Scene {
    let mut scene = Scene::new();
    if let Some(binary) = std::env::var_os("MIDWATCH_BINARY") {
        scene.binary = binary.into();
    }
    scene.set("PATH", "/usr/local/bin:/usr/bin:/bin");
    if let Some(model) = model {
        scene.set("OPENAI_COMPATIBLE_BASE_URL", &model.url);
        scene.set("MIDWATCH_MODEL", "openai-compatible/m");
        scene.configure(
            "defaults.max_turns = 100000\n[models.'openai-compatible/m']\ncontext_window = 10000000",
        );
    }
    scene
}

pub fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}

pub fn median(samples: impl IntoIterator<Item = Duration>) -> Duration {
    let mut samples: Vec<_> = samples.into_iter().collect();
    samples.sort();
    samples[samples.len() / 2]
}

pub fn median_run(scene: &Scene, runs: usize, arguments: &[&str]) -> Duration {
    median((0..runs).map(|_| timed(|| scene.ok(arguments))))
}

/// From the end of each reply to the arrival of the next request.
pub fn gaps(model: &Model) -> Vec<Duration> {
    model.exchanges().windows(2).map(|pair| pair[1].0.saturating_duration_since(pair[0].1)).collect()
}

pub fn report(figure: &str, time: Duration) {
    match time.as_secs_f64() {
        seconds @ 1.0.. => println!("| {figure} | {seconds:.1} s |"),
        seconds @ 0.02.. => println!("| {figure} | {:.0} ms |", seconds * 1000.0),
        seconds => println!("| {figure} | {:.1} ms |", seconds * 1000.0),
    }
}

/// Proportional memory, summed over the scene's processes once they have settled.
pub fn report_memory(figure: &str, scene: &Scene) {
    std::thread::sleep(Duration::from_secs(1));
    let kibibytes = |(pid, _): (i32, String)| {
        let rollup = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
        rollup.lines().find(|line| line.starts_with("Pss:"))?.split_whitespace().nth(1)?.parse::<f64>().ok()
    };
    println!(
        "| {figure} | {:.1} MiB |",
        scene.processes().into_iter().filter_map(kibibytes).sum::<f64>() / 1024.0
    );
}
