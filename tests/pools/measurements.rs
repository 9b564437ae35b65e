//! Figures for docs/pools.md. They run small unless `MIDWATCH_MEASURE` is set, and never fail on a time.

use std::time::Instant;

use super::brokers::*;
use crate::support::*;

#[test]
#[ignore = "needs nats-server"]
fn throughput_and_dispatch_latency() {
    let server = Server::new();
    let (ci, mut members) = (submitter(&server.url), Vec::new());
    for count in [1, 4, 16].into_iter().take(size(1, 3)) {
        members.extend(
            (members.len()..count)
                .map(|number| join(Scene::new(), &server.url, &format!("member{number}"), &[])),
        );
        let (tasks, started) = (size(10, 200), Instant::now());
        add_commands(&ci, tasks, "true");
        ci.ok(&["wait", "--all", "--timeout", "10m"]);
        let rate = tasks as f64 / started.elapsed().as_secs_f64();
        // From the moment that a task is stored to the moment that its command runs.
        let latency = || {
            let id = ci.add(&["--on", "pool:ci", "--repo", &ci.marks(), "--shell", "date +%s%3N"]);
            let added: jiff::Timestamp = text(&ci.finish(&id, 0)["created_at"]).parse().unwrap();
            text(&events(&ci, &id, "output")[0]["text"]).trim().parse::<i64>().unwrap()
                - added.as_millisecond()
        };
        let mut times: Vec<_> = std::iter::repeat_with(latency).take(size(3, 21)).collect();
        times.sort_unstable();
        println!(
            "{count} members: {rate:.1} tasks a second; dispatch {} ms at the median, {} ms at most",
            times[times.len() / 2],
            times[times.len() - 1]
        );
    }
}
