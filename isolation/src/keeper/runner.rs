//! The process that starts commands, inside the confinement if there is one.

use std::io::Write;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Stdio};
use std::time::{Duration, Instant};
use std::{io, iter};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Access, access};
use rustix::io::Errno;
use rustix::process::{WaitOptions, wait};

use super::processes::{Ending, RECHECK};
use super::signals::Signals;
use super::wire::{self, Reply, Request};
use crate::enforcement::Mechanisms;
use crate::sandbox::Setup;
use crate::{Command, Exit};

const GRACE: Duration = Duration::from_secs(2);
/// Short, because the task's next attempt is waiting for the lock.
const LAST_GRACE: Duration = Duration::from_millis(500);

struct Job {
    channel: UnixStream,
    /// `None` for a lasting process, whose owner holds its pipes.
    output: Option<OwnedFd>,
    shell: i32,
    deadline: Option<Instant>,
    state: State,
}

enum State {
    Running,
    Ending(Ending),
    /// The owner is reading the last of the output.
    Answered,
}

struct Runner<'a> {
    setup: &'a Setup,
    mechanisms: Mechanisms,
    jobs: Vec<Job>,
    /// Commands whose caller stopped waiting.
    cancelled: Vec<Ending>,
    /// Requests to end every process.
    sweeps: Vec<(UnixStream, Ending)>,
    /// Pipes that only background processes still hold, and that must neither fill up nor break.
    leftovers: Vec<OwnedFd>,
}

/// Serves requests until the owner goes, then ends every descendant.
pub fn serve(control: &UnixStream, setup: &Setup, mechanisms: Mechanisms) -> io::Result<()> {
    let signals = Signals::catch()?;
    super::adopt_orphans();
    let mut runner = Runner {
        setup,
        mechanisms,
        jobs: Vec::new(),
        cancelled: Vec::new(),
        sweeps: Vec::new(),
        leftovers: Vec::new(),
    };
    loop {
        let watched = [control.as_fd(), signals.as_fd()].into_iter();
        let watched = watched.chain(runner.jobs.iter().map(|job| job.channel.as_fd()));
        let ready = wait_for(watched.chain(runner.leftovers.iter().map(AsFd::as_fd)), runner.next_deadline());
        let (hung_up, readable) = ready[2..].split_at(runner.jobs.len());
        if ready[1] {
            signals.clear();
        }
        runner.discard_output(readable);
        runner.reap();
        runner.drop_abandoned(hung_up);
        if ready[0] {
            match wire::receive_descriptors(control) {
                Some(descriptors) => runner.accept(descriptors),
                None => break,
            }
        }
        runner.advance_endings();
    }
    end_descendants(&signals, LAST_GRACE);
    Ok(())
}

/// Answers every request with the reason why nothing can run.
pub fn refuse(control: &UnixStream, why: &str) {
    while let Some(descriptors) = wire::receive_descriptors(control) {
        if let Some(channel) = descriptors.into_iter().next().map(UnixStream::from) {
            let _ = wire::read_frame::<Request>(&channel);
            answer(&channel, &Reply::CannotConfine(why.to_owned()));
        }
    }
}

pub fn end_descendants(signals: &Signals, grace: Duration) {
    let mut ending = Ending::of_everything(grace);
    while !ending.advance() {
        wait_for(iter::once(signals.as_fd()), Some(Instant::now() + RECHECK));
        signals.clear();
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
    }
}

/// Which of the descriptors can be read.
fn wait_for<'a>(descriptors: impl Iterator<Item = BorrowedFd<'a>>, deadline: Option<Instant>) -> Vec<bool> {
    let mut polled: Vec<_> =
        descriptors.map(|descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN)).collect();
    let timeout = deadline
        .and_then(|deadline| Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok());
    while poll(&mut polled, timeout.as_ref()) == Err(Errno::INTR) {}
    polled.iter().map(|descriptor| !descriptor.revents().is_empty()).collect()
}

/// The program itself where it is on the path, and otherwise the shell.
fn starter(command: &Command, path: Option<&String>) -> process::Command {
    let can_run =
        |file: &PathBuf| file.is_absolute() && access(file, Access::EXEC_OK).is_ok() && file.is_file();
    if let ([name, arguments @ ..], Some(path)) = (&command.words[..], path)
        && let Some(file) = std::env::split_paths(path).map(|folder| folder.join(name)).find(can_run)
    {
        let mut program = process::Command::new(file);
        program.args(arguments);
        return program;
    }
    let mut shell = process::Command::new("/bin/sh");
    shell.arg0("sh").args(["-c", "--", &command.line]);
    shell
}

/// Makes stdin the controlling terminal of a new session, so that Ctrl-C and job control work.
fn take_terminal() -> io::Result<()> {
    rustix::process::setsid()?;
    // SAFETY: stdin stays open for as long as this process lives.
    Ok(rustix::process::ioctl_tiocsctty(unsafe { BorrowedFd::borrow_raw(0) })?)
}

fn answer(mut channel: &UnixStream, reply: &Reply) {
    // An owner that stopped listening has cancelled the request.
    let _ = wire::frame(reply).and_then(|frame| channel.write_all(&frame));
    let _ = channel.shutdown(Shutdown::Write);
}

impl Runner<'_> {
    fn accept(&mut self, descriptors: Vec<OwnedFd>) {
        let mut descriptors = descriptors.into_iter();
        let Some(channel) = descriptors.next().map(UnixStream::from) else { return };
        let streams: Vec<_> = descriptors.collect();
        let (command, output, spawned) = match (wire::read_frame(&channel), &streams[..]) {
            (Ok(Request::Ready), _) => return answer(&channel, &Reply::Ready(self.mechanisms)),
            (Ok(Request::EndProcesses), _) => {
                return self.sweeps.push((channel, Ending::of_everything(GRACE)));
            }
            (Ok(Request::Run(command)), [_, writer]) => {
                let spawned = self.spawn(&command, None, [writer, writer], false);
                (command, streams.into_iter().next(), spawned)
            }
            (Ok(Request::Start { command, on_terminal }), [input, output, errors]) => {
                let spawned = self.spawn(&command, Some(input), [output, errors], on_terminal);
                (command, None, spawned)
            }
            _ => return answer(&channel, &Reply::CannotSpawn("too many open files".to_owned())),
        };
        match spawned {
            Ok(shell) => {
                // A sweep that its caller gave up on must not take new commands with it.
                self.sweeps
                    .retain(|(channel, _)| !wait_for(iter::once(channel.as_fd()), Some(Instant::now()))[0]);
                let deadline = command.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
                self.jobs.push(Job { channel, output, shell, deadline, state: State::Running });
            }
            Err(why) => answer(&channel, &Reply::CannotSpawn(why)),
        }
    }

    fn spawn(
        &self,
        command: &Command,
        input: Option<&OwnedFd>,
        [output, errors]: [&OwnedFd; 2],
        on_terminal: bool,
    ) -> Result<i32, String> {
        let cwd = self.setup.workdir.join(command.cwd.as_deref().unwrap_or(&self.setup.workdir));
        let env = command.env.as_ref().unwrap_or(&self.setup.env);
        let mut shell = starter(command, env.get("PATH"));
        shell.env_clear().envs(env).envs(&command.added_env).current_dir(&cwd);
        if on_terminal {
            // SAFETY: between fork and exec it makes two system calls and nothing else.
            unsafe { shell.pre_exec(take_terminal) };
        } else {
            shell.process_group(0);
        }
        let spawned = input.map(OwnedFd::try_clone).transpose().and_then(|input| {
            let input = input.map_or_else(Stdio::null, Stdio::from);
            shell.stdin(input).stdout(output.try_clone()?).stderr(errors.try_clone()?).spawn()
        });
        spawned.map(|child| child.id() as i32).map_err(|error| match error.kind() {
            io::ErrorKind::ArgumentListTooLong => {
                "it is too long for the system; put it in a file and run that".to_owned()
            }
            _ if !cwd.is_dir() => format!("the folder {} does not exist", cwd.display()),
            _ => error.to_string(),
        })
    }

    fn reap(&mut self) {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            let is_its_shell =
                |job: &&mut Job| job.shell == pid.as_raw_pid() && matches!(job.state, State::Running);
            if let Some(job) = self.jobs.iter_mut().find(is_its_shell) {
                let exit = status
                    .terminating_signal()
                    .map_or(Exit::Code(status.exit_status().unwrap_or(1)), Exit::Signal);
                answer(&job.channel, &Reply::Exited(exit));
                job.state = State::Answered;
            }
        }
    }

    fn discard_output(&mut self, readable: &[bool]) {
        let mut readable = readable.iter();
        self.leftovers.retain(|pipe| {
            readable.next() != Some(&true) || rustix::io::read(pipe, &mut [0; 16 << 10]) != Ok(0)
        });
    }

    fn drop_abandoned(&mut self, hung_up: &[bool]) {
        let alone = self.only_command();
        let mut hung_up = hung_up.iter();
        for job in self.jobs.extract_if(.., |_| hung_up.next() == Some(&true)) {
            match job.state {
                State::Running => {
                    self.cancelled.push(Ending::of_command(job.shell, alone == Some(job.shell), GRACE))
                }
                State::Ending(ending) => self.cancelled.push(ending),
                State::Answered => {}
            }
            self.leftovers.extend(job.output);
        }
    }

    fn advance_endings(&mut self) {
        let alone = self.only_command();
        for job in &mut self.jobs {
            if matches!(job.state, State::Running)
                && job.deadline.is_some_and(|deadline| deadline <= Instant::now())
            {
                job.state = State::Ending(Ending::of_command(job.shell, alone == Some(job.shell), GRACE));
            }
            if let State::Ending(ending) = &mut job.state
                && ending.advance()
            {
                answer(&job.channel, &Reply::Exited(Exit::TimedOut));
                job.state = State::Answered;
            }
        }
        self.cancelled.retain_mut(|ending| !ending.advance());
        for (channel, _) in self.sweeps.extract_if(.., |(_, ending)| ending.advance()) {
            answer(&channel, &Reply::Ended);
        }
    }

    /// The shell of the running command, if nothing runs beside it but older lasting processes.
    fn only_command(&self) -> Option<i32> {
        let running = self.jobs.iter().filter(|job| !matches!(job.state, State::Answered));
        let mut from_first = running.skip_while(|job| job.output.is_none());
        from_first.next().filter(|_| from_first.next().is_none()).map(|job| job.shell)
    }

    fn next_deadline(&self) -> Option<Instant> {
        let recheck = Instant::now() + RECHECK;
        let of_jobs = self.jobs.iter().filter_map(|job| match job.state {
            State::Running => job.deadline,
            State::Ending(_) => Some(recheck),
            State::Answered => None,
        });
        of_jobs.chain((!self.sweeps.is_empty() || !self.cancelled.is_empty()).then_some(recheck)).min()
    }
}
