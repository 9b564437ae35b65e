//! Finds and ends the processes that descend from this one.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, getpid, kill_process};

/// How often to look again while processes are ending, where no signal announces their death.
pub const RECHECK: Duration = Duration::from_millis(25);

#[derive(Clone, Copy)]
pub struct Process {
    pid: i32,
    parent: i32,
    group: i32,
    started: u64,
}

impl Process {
    fn is_newer_than(&self, other: &Process) -> bool {
        (self.started, self.pid) > (other.started, other.pid)
    }
}

/// Our living descendants.
fn descendants() -> Vec<Process> {
    let table = system::table();
    let me = getpid().as_raw_pid();
    with_offspring(&table, |process| process.parent == me || system::is_our_orphan(process))
}

/// Whether `target`, a process, thread or negated group as `kill` takes it, lies beneath `ancestor`.
/// `None` when there is no such thing.
#[cfg(target_os = "linux")]
pub fn is_beneath(target: i32, ancestor: i32) -> Option<bool> {
    let first = match target {
        0.. => system::read(target),
        _ => system::table().into_iter().find(|process| -process.group == target),
    };
    Some(
        std::iter::successors(Some(first?), |process| system::read(process.parent))
            .any(|process| process.parent == ancestor),
    )
}

fn with_offspring(table: &[Process], is_root: impl Fn(&Process) -> bool) -> Vec<Process> {
    let mut children: HashMap<i32, Vec<Process>> = HashMap::new();
    let mut found = Vec::new();
    for process in table {
        if is_root(process) {
            found.push(*process)
        } else {
            children.entry(process.parent).or_default().push(*process)
        }
    }
    let mut next = 0;
    while let Some(process) = found.get(next) {
        found.extend(children.remove(&process.pid).unwrap_or_default());
        next += 1;
    }
    found
}

/// The processes of one command. Both sets are kept, since a process can leave its group at any moment.
struct Tree {
    groups: HashSet<i32>,
    pids: HashSet<i32>,
}

impl Tree {
    /// Its members among `all`, which it remembers.
    fn claim(&mut self, all: &[Process]) -> Vec<Process> {
        let members = with_offspring(all, |process| {
            self.groups.contains(&process.group) || self.pids.contains(&process.pid)
        });
        self.groups.extend(members.iter().map(|process| process.group));
        self.pids = members.iter().map(|process| process.pid).collect();
        members
    }
}

/// TERM, a grace, then KILL until nothing is left.
pub struct Ending {
    /// `None` is every descendant.
    tree: Option<Tree>,
    kill_at: Instant,
    warned: bool,
}

impl Ending {
    pub fn of_everything(grace: Duration) -> Ending {
        Ending { tree: None, kill_at: Instant::now() + grace, warned: false }
    }

    /// When the command is the only one running, this includes the daemons that it detached: groups with
    /// no member older than its shell.
    pub fn of_command(shell: i32, is_alone: bool, grace: Duration) -> Ending {
        let all = descendants();
        let mut tree = Tree { groups: HashSet::from([shell]), pids: HashSet::new() };
        if let Some(shell) = all.iter().find(|process| is_alone && process.pid == shell) {
            let older: HashSet<i32> = all
                .iter()
                .filter(|process| shell.is_newer_than(process))
                .map(|process| process.group)
                .collect();
            let orphans = all.iter().filter(|process| process.parent == shell.parent);
            tree.groups.extend(orphans.map(|process| process.group).filter(|group| !older.contains(group)));
        }
        tree.claim(&all);
        Ending { tree: Some(tree), ..Ending::of_everything(grace) }
    }

    /// Sends the signals that are due, and says whether all are dead.
    pub fn advance(&mut self) -> bool {
        let mut victims = descendants();
        if let Some(tree) = &mut self.tree {
            victims = tree.claim(&victims);
        }
        let signals: &[Signal] =
            match (Instant::now() >= self.kill_at, std::mem::replace(&mut self.warned, true)) {
                (true, _) => &[Signal::KILL],
                (false, false) => &[Signal::TERM, Signal::CONT],
                (false, true) => &[],
            };
        // One that became another user's, through sudo, can be neither ended nor waited for.
        let pids = victims.iter().filter_map(|process| Pid::from_raw(process.pid));
        let alive = pids.filter(|pid| {
            signals
                .iter()
                .all(|signal| matches!(kill_process(*pid, *signal), Ok(()) | Err(rustix::io::Errno::SRCH)))
        });
        alive.count() == 0
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::fs;

    use rustix::process::{WaitId, WaitIdOptions, waitid};

    use super::Process;

    /// Empty, and nearly free, when we have no children. Orphans are our children, as we are a subreaper.
    /// The dead stay listed until they are reaped, so none can hide a child that it has just forked.
    pub fn table() -> Vec<Process> {
        if waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT).is_err()
        {
            return Vec::new();
        }
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| read(entry.file_name().to_str()?.parse().ok()?)).collect()
    }

    pub fn read(pid: i32) -> Option<Process> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let after_name = std::str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
        let mut fields = after_name.split_whitespace().skip(1);
        let (parent, group) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        Some(Process { pid, parent, group, started: fields.nth(16)?.parse().ok()? })
    }

    pub fn is_our_orphan(_: &Process) -> bool {
        false
    }
}

#[cfg(target_os = "macos")]
mod system {
    use rustix::process::{Pid, getpid, getsid};

    use super::Process;

    const MAX_PROCESSES: usize = 100_000;

    pub fn table() -> Vec<Process> {
        let mut pids = vec![0i32; MAX_PROCESSES];
        // SAFETY: the buffer is as large as we say.
        let count =
            unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), size_of_val(&pids[..]) as i32) };
        pids.into_iter().take(count.max(0) as usize).filter_map(read).collect()
    }

    fn read(pid: i32) -> Option<Process> {
        let size = size_of::<libc::proc_bsdinfo>() as i32;
        // SAFETY: the structure is plain numbers, and as large as we say.
        let info = unsafe {
            let mut info: libc::proc_bsdinfo = std::mem::zeroed();
            (libc::proc_pidinfo(pid, libc::PROC_PIDTBSDINFO, 0, (&raw mut info).cast(), size) == size)
                .then_some(info)
        }?;
        let started = info.pbi_start_tvsec * 1_000_000 + info.pbi_start_tvusec;
        Some(Process { pid, parent: info.pbi_ppid as i32, group: info.pbi_pgid as i32, started })
    }

    /// Orphans go to launchd here, but keep the session that the keeper leads.
    pub fn is_our_orphan(process: &Process) -> bool {
        let (Some(pid), Ok(session)) = (Pid::from_raw(process.pid), getsid(None)) else { return false };
        process.parent == 1 && pid != session && pid != getpid() && getsid(Some(pid)) == Ok(session)
    }
}
