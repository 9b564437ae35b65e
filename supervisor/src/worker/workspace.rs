//! Where an agent task works: its checkout and sandbox, setup and verify, and bringing the work home.

use std::cell::{OnceCell, RefCell};
use std::fs::File;
use std::path::{Path, PathBuf};

use midwatch_config::{Settings, digest};
use midwatch_isolation::{Bundle, Checkout, CheckoutPlan, Output, Policy, Repository, Sandbox, branch_name};
use midwatch_protocol::{AgentWork, CheckoutSpec, Event, Network, Review, Step, TaskId};
use midwatch_queue::{Checkpoint, SavedWork, Store};

use super::job::Job;
use super::policy::{EMPTY, Site, run_check, sandbox_network};
use crate::morning::foundations;
use crate::{Error, Result, locks};

/// Holds the setup command that has run.
const SETUP_DONE: &str = "setup-done";
/// Present while the checkout may hold what verify wrote, which is not the task's work.
const VERIFYING: &str = "verifying";
/// Present once the checkout has all that was done on other machines.
const RESTORED: &str = "restored";

struct PrivateClone {
    repository: Repository,
    checkout: Checkout,
    branch: String,
}

/// It outlives the work that opens it, so that an interrupted task can still be saved.
pub struct Workspace<'a> {
    job: &'a Job<'a>,
    work: &'a AgentWork,
    settings: &'a Settings,
    folder: PathBuf,
    /// The folders of skills and plugins, which the task may read.
    pub readable: Vec<PathBuf>,
    private: OnceCell<PrivateClone>,
    sandbox: OnceCell<Sandbox>,
    /// The commit that verify is run on, until the model changes something again.
    checked: RefCell<Option<Option<Bundle>>>,
    turn_in_folder: OnceCell<File>,
}

/// What `save` brought home.
#[derive(Default)]
pub struct Saved {
    /// The repository, and the commits between which the work lies.
    pub change: Option<(Repository, String, String)>,
    pub notes: Vec<String>,
}

impl<'a> Workspace<'a> {
    pub fn new(job: &'a Job<'a>, work: &'a AgentWork, settings: &'a Settings) -> Self {
        Self {
            job,
            work,
            settings,
            folder: job.seat.home.paths.task(job.id(), job.task.created_at),
            readable: Vec::new(),
            private: OnceCell::new(),
            sandbox: OnceCell::new(),
            checked: RefCell::default(),
            turn_in_folder: OnceCell::new(),
        }
    }

    /// Makes or reopens the private checkout. In place, waits until no other queued task works there.
    pub async fn open(&self) -> Result<()> {
        match &self.work.checkout {
            Some(_) if self.private.get().is_some() => {}
            Some(wanted) => drop(self.private.set(self.clone_repository(wanted).await?)),
            None if self.job.spec.agent().is_none() => {
                midwatch_config::create_private_dir(&self.folder.join(EMPTY))?
            }
            None if self.work.read_only || self.job.is_foreground() => {}
            None => {
                let name = format!("folder-{}", digest(self.job.spec.project.as_os_str().as_encoded_bytes()));
                let path = self.job.seat.home.paths.locks().join(name);
                let lock = match locks::try_hold(&path)? {
                    Some(lock) => lock,
                    None => {
                        self.job.note("waiting for another task that works in this folder")?;
                        self.job.off_the_clock(blocking(move || locks::hold(&path))).await?
                    }
                };
                drop(self.turn_in_folder.set(lock));
            }
        }
        Ok(())
    }

    async fn clone_repository(&self, wanted: &CheckoutSpec) -> Result<PrivateClone> {
        let (job, store) = (self.job, self.job.seat.store);
        let (dir, env) = (job.spec.dir.clone(), job.plain_env.0.clone());
        let repository = blocking(move || Ok(Repository::discover(&dir, &env)?)).await?;
        self.follow_the_branch(&repository).await?;
        let task = store.task(job.id())?;
        let branch = task.branch.clone().unwrap_or_else(|| branch_name(job.shown_id(), &task.title));
        // A checkout that was cleaned up is made again from the branch that it left.
        let checkpoint = store.checkpoint(job.id())?;
        let (base, merge) =
            match checkpoint.as_ref().map(|checkpoint| checkpoint.start.clone()).or(task.commit) {
                Some(commit) => (commit, Vec::new()),
                None => (wanted.base.clone(), work_of_dependencies(store, job.id(), &job.spec.project)?),
            };
        let plan = CheckoutPlan {
            dir: self.folder.join("checkout"),
            base,
            merge,
            branch: branch.clone(),
            copy: wanted.copy.clone(),
        };
        midwatch_config::create_private_dir(&self.folder)?;
        let source = repository.clone();
        let checkout = blocking(move || Ok(Checkout::open_or_create(&source, &plan)?)).await?;
        store.note_checkout(job.lease, checkout.start_commit())?;
        Ok(PrivateClone { repository, checkout, branch })
    }

    /// If the user has committed to the task's branch since it was saved, the work goes on from there.
    async fn follow_the_branch(&self, repository: &Repository) -> Result<()> {
        let (job, store) = (self.job, self.job.seat.store);
        let task = store.task(job.id())?;
        let Some((branch, saved)) = task.branch.zip(task.commit) else { return Ok(()) };
        let tip = repository.resolve(&format!("refs/heads/{branch}")).unwrap_or_else(|_| saved.clone());
        if tip == saved || store.has_unsaved_work(job.id())? || store.checkpoint(job.id())?.is_some() {
            return Ok(());
        }
        let folder = self.folder.clone();
        blocking(move || {
            [SETUP_DONE, VERIFYING].iter().for_each(|marker| drop(std::fs::remove_file(folder.join(marker))));
            Checkout::remove(&folder.join("checkout")).map_err(Error::io("remove the old checkout"))
        })
        .await?;
        job.note(&format!("{branch} has changed since the task left it, so the task goes on from there"))?;
        Ok(store.note_saved(job.lease, &SavedWork { branch: Some((branch, tip)), left_behind: false })?)
    }

    pub fn policy(&self) -> Policy {
        let Job { seat, spec, plain_env, whole_env, .. } = self.job;
        let (work, settings, folder) = (self.work, self.settings, &self.folder);
        let mut policy = Site { paths: &seat.home.paths, spec, work, settings, plain_env, whole_env, folder }
            .policy(self.private.get().map(|private| (&private.repository, &private.checkout)));
        policy.read.extend(self.readable.iter().cloned());
        policy
    }

    /// Records the files of an in-place task as they are, without the user's index. Returns its change so far.
    pub async fn snapshot(&self) -> Result<Option<(Repository, String, String)>> {
        if !self.work.snapshots || self.work.checkout.is_some() {
            return Ok(None);
        }
        let (dir, env) = (self.job.spec.dir.clone(), self.job.plain_env.0.clone());
        let (repository, after) = blocking(move || {
            let repository = Repository::discover(&dir, &env)?;
            Ok((repository.clone(), repository.snapshot()?))
        })
        .await?;
        let before = match self.job.seat.store.last_entry(self.job.id(), "snapshot")?.map(|entry| entry.event)
        {
            Some(Event::Snapshot { before, .. }) => before,
            _ => after.clone(),
        };
        self.job.record(&Event::Snapshot { before: before.clone(), after: after.clone() })?;
        Ok(Some((repository, before, after)))
    }

    /// The work so far, read outside the sandbox, where the task has no say in how it looks.
    pub async fn diff(&self, message: &str) -> Result<String> {
        let Some(private) = self.private.get() else {
            let Some((repository, before, after)) = self.snapshot().await? else { return Ok(String::new()) };
            return blocking(move || Ok(repository.diff(&before, &after)?)).await;
        };
        if self.checked.borrow().is_none() {
            self.commit(message).await?;
        }
        let start = private.checkout.start_commit().to_owned();
        let base = self.counted_from(self.job.seat.store.task(self.job.id())?.base).unwrap_or(start.clone());
        let (repository, bundle) = (private.repository.clone(), self.checked.borrow().clone().flatten());
        blocking(move || {
            bundle.iter().try_for_each(|bundle| repository.receive_objects(bundle))?;
            Ok(repository.diff(&base, bundle.as_ref().map_or(start.as_str(), Bundle::tip))?)
        })
        .await
    }

    /// A repair answers for the work that it began with too.
    fn counted_from(&self, base: Option<String>) -> Option<String> {
        self.work.checkout.as_ref()?.repairs.as_ref().map(|repair| repair.onto.clone()).or(base)
    }

    /// Runs the setup command once for a checkout, with the network. Returns its output if it failed.
    pub async fn set_up(&self) -> Result<Option<Output>> {
        let marker = self.folder.join(SETUP_DONE);
        let is_done = |line: &str| std::fs::read_to_string(&marker).is_ok_and(|done| done == line);
        let Some(line) = self.work.setup.as_ref().filter(|line| !is_done(line)) else { return Ok(None) };
        // Dependencies must be installable in a private checkout even when the model may only read it.
        let read_only = self.work.read_only && self.private.get().is_none();
        let network =
            sandbox_network(self.job.spec.guest().map_or(&Network::On, |guest| &guest.setup_network));
        let sandbox = Sandbox::start(Policy { network, read_only, ..self.policy() })?;
        let output = self.check(&sandbox, Step::Setup, line).await?;
        if let Some(private) = self.private.get().filter(|_| output.exit.success()) {
            private.checkout.ignore_untracked(&sandbox).await?;
        }
        sandbox.close().await.iter().try_for_each(|note| self.job.note(note))?;
        if !output.exit.success() {
            return Ok(Some(output));
        }
        std::fs::write(marker, line).map_err(Error::io("note that setup is done"))?;
        Ok(None)
    }

    /// The sandbox, entered once for the whole task.
    pub async fn sandbox(&self) -> Result<&Sandbox> {
        let is_new = self.sandbox.get().is_none();
        let sandbox = self.starting_sandbox()?;
        sandbox.ready().await?;
        self.restore(sandbox).await?;
        if is_new {
            self.undo_verify(sandbox).await?;
        }
        Ok(sandbox)
    }

    /// Like `sandbox`, but a new `run` in place does not wait: it has nothing to restore, and its agent
    /// waits as it writes the first message.
    pub async fn sandbox_for_agent(&self) -> Result<&Sandbox> {
        let job = self.job;
        let is_new = job.is_foreground()
            && self.private.get().is_none()
            && job.task.attempts == 0
            && job.seat.store.first_message(job.id())?.is_none();
        if is_new { self.starting_sandbox() } else { self.sandbox().await }
    }

    fn starting_sandbox(&self) -> Result<&Sandbox> {
        if let Some(sandbox) = self.sandbox.get() {
            return Ok(sandbox);
        }
        let started = Sandbox::start(self.policy())?;
        Ok(self.sandbox.get_or_init(|| started))
    }

    /// Brings in the files as another machine left them, once. From then on the checkout is the newer.
    async fn restore(&self, sandbox: &Sandbox) -> Result<()> {
        let (job, store, marker) = (self.job, self.job.seat.store, self.folder.join(RESTORED));
        let Some(private) = self.private.get().filter(|_| job.spec.place != midwatch_protocol::Place::Here)
        else {
            return Ok(());
        };
        let Some(Checkpoint { start, tip }) = store.checkpoint(job.id())? else { return Ok(()) };
        if !marker.exists() {
            let (repository, bundle) =
                (private.repository.clone(), Bundle::received(&self.folder, &start, &tip)?);
            blocking(move || Ok(repository.receive_objects(&bundle)?)).await?;
            private.checkout.restore(sandbox, &tip).await?;
            std::fs::write(marker, "").map_err(Error::io("note that the checkpoint is restored"))?;
        }
        if job.spec.guest().is_none() {
            store.drop_record::<Checkpoint>(job.id())?;
        }
        Ok(())
    }

    /// A guest's files go home with its journal, so that another machine can take over at any call.
    pub async fn snapshot_for_owner(&self) -> Result<()> {
        let (job, store) = (self.job, self.job.seat.store);
        let (Some(private), Some(sandbox), Some(_)) =
            (self.private.get(), self.sandbox.get(), job.spec.guest())
        else {
            return Ok(());
        };
        let bundle = match private.checkout.portable_snapshot(sandbox).await {
            Ok(Some(bundle)) => bundle,
            Ok(None) => return Ok(()),
            Err(error) => {
                return Ok(job.note(&format!("no checkpoint could be made after this call: {error}"))?);
            }
        };
        bundle.move_to(&self.folder)?;
        std::fs::write(self.folder.join(RESTORED), "").map_err(Error::io("note the checkpoint"))?;
        let (old, start) = (store.checkpoint(job.id())?, private.checkout.start_commit().into());
        store.put_record(job.id(), &Checkpoint { start, tip: bundle.tip().into() })?;
        if let Some(old) = old.filter(|old| old.tip != bundle.tip()) {
            drop(std::fs::remove_file(Bundle::path_in(&self.folder, &old.tip)?));
        }
        Ok(())
    }

    async fn check(&self, sandbox: &Sandbox, step: Step, line: &str) -> Result<Output> {
        let mut output = run_check(sandbox, line, None).await?;
        output.text = self.job.masked(&output.text);
        let passed = output.exit.success();
        self.job.record(&Event::Check { step, command: line.into(), passed, output: output.text.clone() })?;
        if !passed {
            self.job.seat.store.note_errors(self.job.lease, &output.text)?;
        }
        Ok(output)
    }

    /// Commits the work and runs the check on exactly that, with nothing of the model's left running.
    pub async fn verify(&self, line: &str, message: &str) -> Result<Output> {
        self.commit(message).await?;
        self.check(self.sandbox().await?, Step::Verify, line).await
    }

    async fn commit(&self, message: &str) -> Result<()> {
        let sandbox = self.sandbox().await?;
        sandbox.end_processes().await?;
        if let Some(private) = self.private.get() {
            let bundle = private.checkout.save(sandbox, message).await?;
            self.checked.replace(Some(bundle));
            std::fs::write(self.folder.join(VERIFYING), "").map_err(Error::io("note that verify runs"))?;
        }
        Ok(())
    }

    /// Hands the checkout back to the model after a red check.
    pub async fn reopen(&self) -> Result<()> {
        self.undo_verify(self.sandbox().await?).await?;
        self.checked.take();
        Ok(())
    }

    async fn undo_verify(&self, sandbox: &Sandbox) -> Result<()> {
        let marker = self.folder.join(VERIFYING);
        if let Some(private) = self.private.get().filter(|_| marker.exists()) {
            private.checkout.discard_changes(sandbox).await?;
            std::fs::remove_file(marker).map_err(Error::io("note that verify has ended"))?;
        }
        Ok(())
    }

    pub async fn checkpoint(&self) {
        if let (Some(private), Some(sandbox)) = (self.private.get(), self.sandbox.get())
            && let Err(error) = private.checkout.checkpoint(sandbox).await
        {
            drop(self.job.note(&format!("no checkpoint could be made before this command: {error}")));
        }
    }

    /// Puts the work on the task's branch in the user's repository.
    pub async fn save(&self, message: &str) -> Result<Saved> {
        let (job, store) = (self.job, self.job.seat.store);
        let task = store.task(job.id())?;
        if self.work.checkout.is_none() {
            if let Some(sandbox) = self.sandbox.get().filter(|_| self.work.snapshots) {
                sandbox.end_processes().await?;
            }
            let change = self.snapshot().await?;
            return Ok(Saved { change, notes: Vec::new() });
        }
        if self.work.other_agent.is_none() && task.turns == 0 && job.spec.agent().is_some() {
            store.note_saved(job.lease, &SavedWork { branch: None, left_behind: false })?;
            return Ok(Saved::default());
        }
        self.open().await?;
        let (Some(private), sandbox) = (self.private.get(), self.sandbox().await?) else {
            return Ok(Saved::default());
        };
        sandbox.end_processes().await?;
        let bundle = match self.checked.take() {
            Some(checked) => checked,
            None => {
                self.undo_verify(sandbox).await?;
                private.checkout.save(sandbox, message).await?
            }
        };
        let left_behind = private.checkout.left_behind(sandbox).await.unwrap_or_default();
        let mut notes = bundle.as_ref().map_or_else(|| left_behind.clone(), |bundle| bundle.notes().to_vec());
        let is_guest = job.spec.guest().is_some();
        let branch = match bundle {
            Some(bundle) if is_guest => {
                bundle.move_to(&self.folder)?;
                Some((private.branch.clone(), bundle.tip().to_owned()))
            }
            Some(bundle) => {
                let (name, tip) = import(private, bundle, private.branch.clone(), task.commit).await?;
                if let Some(old) = task.branch.filter(|old| *old != name) {
                    notes.push(format!("{old} was changed or checked out meanwhile, so the work is on {name}, which may lack commits of yours"));
                }
                Some((name, tip))
            }
            None => {
                if !is_guest && let Some(checkpoints) = private.checkout.checkpoints(sandbox).await? {
                    let (name, _) =
                        import(private, checkpoints, format!("{}-checkpoints", private.branch), None).await?;
                    notes.push(format!("it discarded its own changes; they are on {name}"));
                }
                task.branch.zip(task.commit.filter(|commit| commit == private.checkout.start_commit()))
            }
        };
        store.note_saved(
            job.lease,
            &SavedWork { branch: branch.clone(), left_behind: !left_behind.is_empty() && !is_guest },
        )?;
        let base = self.counted_from(store.task(job.id())?.base);
        Ok(Saved {
            change: base.zip(branch).map(|(base, (_, tip))| (private.repository.clone(), base, tip)),
            notes,
        })
    }

    /// Ends every process of the task. Returns notes for the user.
    pub async fn close(self) -> Vec<String> {
        match self.sandbox.into_inner() {
            Some(sandbox) => sandbox.close().await,
            None => Vec::new(),
        }
    }
}

/// Returns the branch that was used, and its commit.
async fn import(
    private: &PrivateClone,
    bundle: Bundle,
    branch: String,
    previous: Option<String>,
) -> Result<(String, String)> {
    let repository = private.repository.clone();
    blocking(move || Ok((repository.import(&bundle, &branch, previous.as_deref())?, bundle.tip().to_owned())))
        .await
}

/// Runs slow work on another thread, so that the lease is renewed meanwhile.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Failed(error.to_string()))?
}

/// Of work that has been merged, the commit that was kept counts, not the branch that it came from.
pub fn work_of_dependencies(store: &Store, id: TaskId, project: &Path) -> Result<Vec<String>> {
    let mut commits = Vec::new();
    for task in foundations(store, id, project)? {
        let is_merged = matches!(task.review, Some(Review::Accepted | Review::Repaired));
        let last = store.decisions(Some(task.id))?.pop().map(|record| record.decision);
        commits.extend(
            last.filter(|last| is_merged && last.url.is_none()).and_then(|last| last.kept).or(task.commit),
        );
    }
    Ok(commits)
}
