//! Figures for docs/mesh.md. They run small unless `MIDWATCH_MEASURE` is set, and never fail on a time.

use std::time::{Duration, Instant};

use super::lan::*;
use crate::support::*;

/// In hundredths of a second, for all of a process's threads.
fn processor_time(pid: &Value) -> u64 {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    stat.rsplit(") ")
        .next()
        .unwrap()
        .split(' ')
        .skip(11)
        .take(2)
        .map(|ticks| ticks.parse::<u64>().unwrap())
        .sum()
}

/// Packets and bytes.
fn sent(pid: &Value) -> [u64; 2] {
    let table = std::fs::read_to_string(format!("/proc/{pid}/net/dev")).unwrap();
    let fields: Vec<_> =
        table.lines().find(|line| line.contains("eth0")).unwrap().split_whitespace().collect();
    [10, 9].map(|place| fields[place].parse().unwrap())
}

fn time_for(hosts: usize, tasks: usize) -> f64 {
    let lan = Lan::new();
    let mut machines: Vec<_> = (0..hosts).map(|number| lan.machine(&format!("host{number}"))).collect();
    let play = playing([write("app.txt", "fixed\n"), shell("cat app.txt"), say("Done.")]);
    machines[0].pay_for(move |request| (std::thread::sleep(Duration::from_secs(1)), play(request)).1);
    machines[0].configure("workers = 1");
    form_team(&machines.iter().collect::<Vec<_>>());
    machines[1..].iter().for_each(|lender| lender.lend(&["--slots", "1"]));
    machines[0].write("../tasks.jsonl", "{\"prompt\": \"Fix the app\"}\n".repeat(tasks));
    let started = Instant::now();
    machines[0].ok(&[
        "add",
        "--wait",
        "--file",
        "../tasks.jsonl",
        "--on",
        "any",
        "--verify",
        "grep fixed app.txt",
    ]);
    let took = started.elapsed().as_secs_f64();
    assert_eq!(machines[0].tasks().iter().filter(|task| task["verified"] == true).count(), tasks);
    took
}

#[test]
#[ignore = "needs root, iproute2, nftables, curl and openssl"]
fn speed_of_five_hosts() {
    let tasks = size(5, 60);
    let (one, five) = (time_for(1, tasks), time_for(5, tasks));
    println!(
        "{tasks} tasks of 3 turns at 1 s a turn: 1 host {one:.1} s, 5 hosts {five:.1} s, {:.2} times as fast",
        one / five
    );
}

#[test]
#[ignore = "needs root, iproute2, nftables, curl and openssl"]
fn discovery_and_idling_of_many_hosts() {
    let (lan, hosts, idle) = (Lan::new(), size(4, 20), Duration::from_secs(size(1, 120) as u64));
    let machines: Vec<_> = (0..hosts).map(|number| lan.machine(&format!("host{number}"))).collect();
    let mut slowest = Duration::ZERO;
    for (earlier, machine) in machines.iter().enumerate() {
        let started = Instant::now();
        machine.share();
        until("it sees the others", || (machine.peers().len() == earlier).then_some(()));
        until("it is seen", || (machines[0].peers().len() == earlier).then_some(()));
        slowest = slowest.max(started.elapsed());
    }
    machines
        .iter()
        .for_each(|machine| until("all see all", || (machine.peers().len() == hosts - 1).then_some(())));
    form_team(&machines.iter().collect::<Vec<_>>());
    let pids: Vec<_> = machines.iter().map(|machine| machine.supervisor()).collect();
    let totals = || {
        pids.iter().fold([0; 3], |[time, packets, bytes], pid| {
            [time + processor_time(pid), packets + sent(pid)[0], bytes + sent(pid)[1]]
        })
    };
    let before = totals();
    std::thread::sleep(idle);
    let after = totals();
    let [time, packets, bytes] =
        [0, 1, 2].map(|place| (after[place] - before[place]) as f64 / hosts as f64 / idle.as_secs_f64());
    println!(
        "{hosts} hosts: the slowest was found in {slowest:.2?}; idle, each uses {time:.3} % of a core and sends {packets:.1} packets and {bytes:.0} bytes a second"
    );
}
