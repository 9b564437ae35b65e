//! `run`: one task in this process, with no supervisor.

use jiff::Timestamp;
use midwatch_protocol::{Answer, Changes, Op, Submission, Task, TaskId};
use midwatch_queue::Store;

use super::door::Door;
use super::job::{Job, Observer, Seat};
use crate::keyring::{Keyring, fingerprints};
use crate::link::Assignment;
use crate::{Error, Home, Result, launch, locks, ops};

pub enum Foreground {
    New(Submission),
    Resume { id: TaskId, message: Option<String>, changes: Box<Changes> },
}

impl Foreground {
    /// Returns the task as it stands afterwards, and whether a signal ended it.
    /// `observe` is told the task's id and where its journal stood before this run.
    pub fn run<O: Observer>(
        self,
        home: &Home,
        store: &Store,
        observe: impl FnOnce(TaskId, i64) -> O,
    ) -> Result<(Task, bool)> {
        crate::block_on(async {
            let terminated = launch::termination()?;
            let door = Door::open(home, true)?;
            let ran = async {
                let (id, assignment) = self.take_up(home, store, &door)?;
                if let Some(assignment) = assignment {
                    let observer = Both(&door, observe(id, store.journal_length(id)?));
                    let seat = Seat { home, store, door: &door, observer: &observer };
                    let ended = async {
                        tokio::select! { () = terminated => {}, () = observer.1.accompany() => {} }
                    };
                    door.attend(None, ended, Job::run(seat, assignment, &mut None)).await?;
                }
                Ok((store.task(id)?, door.is_terminated()))
            };
            let ran: Result<_> = ran.await;
            door.close();
            ran
        })?
    }

    /// Queues and claims in one step, so that no supervisor can come between. There is no assignment
    /// when the task's key names one that exists already.
    fn take_up(self, home: &Home, store: &Store, door: &Door) -> Result<(TaskId, Option<Assignment>)> {
        let (now, author) = (Timestamp::now(), home.person());
        let lease_length = midwatch_config::Limits::default().lease;
        store.begin_log()?;
        locks::bury_the_dead(&home.paths, store)?;
        let secrets = match &self {
            Self::New(new) => home.env.without(&new.env),
            Self::Resume { .. } => home.split_env_leniently().1,
        };
        let (id, lease) = store.write(|| {
            let id = match self {
                Self::New(new) => {
                    let newest = store.newest_id()?;
                    let id = ops::apply(store, &Op::Submit(new), &author, &secrets, now)?[0];
                    if Some(id) <= newest {
                        return Ok((id, None));
                    }
                    id
                }
                Self::Resume { id, message, changes } => {
                    store.resume(id, message.map(|text| Answer::Reply { text }).as_ref(), &changes, now)?;
                    store.forget_personal_holds()?;
                    store.rebind_secrets(id, &fingerprints(&secrets))?;
                    store.record_op(Some(id), &author, "run --resume", now)?;
                    id
                }
            };
            Ok((id, Some(store.claim(id, &door.runner, now + lease_length.0)?)))
        })?;
        let secrets = Keyring::of(&secrets).recall(&store.env(id).map_err(Error::from)?.secrets);
        Ok((id, lease.map(|lease| Assignment { lease, lease_length, secrets })))
    }
}

/// The terminal, and anyone who follows through a supervisor.
struct Both<'a, O>(&'a Door, O);

#[async_trait::async_trait(?Send)]
impl<O: Observer> Observer for Both<'_, O> {
    fn changed(&self, store: &Store) {
        self.0.changed(store);
        self.1.changed(store);
    }

    fn delta(&self, text: &str) {
        self.0.delta(text);
        self.1.delta(text);
    }

    async fn ask(&self, question: &midwatch_protocol::Question) -> Option<Answer> {
        self.1.ask(question).await
    }

    fn servers(&self) -> &[(String, midwatch_config::McpSettings)] {
        self.1.servers()
    }
}
