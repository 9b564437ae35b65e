//! Adding tasks, all or none.

use jiff::Timestamp;
use midwatch_protocol::{Author, Dependency, Kind, MAX_BATCH_TASKS, NewBatch, NewTask, Spec, TaskId};
use rusqlite::params;

use crate::error::refuse;
use crate::sql::{Json, Time};
use crate::{Result, Store, StoredEnv};

impl Store {
    /// Returns an id for each task, in order. A task whose key is already known gets that task's id.
    pub fn submit(
        &self,
        tasks: &[NewTask],
        batch: Option<&NewBatch>,
        env: &StoredEnv,
        author: &Author,
        now: Timestamp,
    ) -> Result<Vec<TaskId>> {
        self.write(|| {
            self.check_submission(tasks)?;
            let environment = self.intern_env(env)?;
            let batch = batch.map(|batch| self.insert_batch(batch)).transpose()?;
            let (mut ids, mut dependents) = (Vec::with_capacity(tasks.len()), Vec::new());
            for task in tasks {
                let known = task.key.as_ref().map(|key| self.task_with_key(key));
                if let Some(id) = known.transpose()?.flatten() {
                    ids.push(id);
                    continue;
                }
                let id = self.insert_task(task, batch, environment, now)?;
                self.record_op(Some(id), author, "add", now)?;
                dependents.extend((!task.after.is_empty()).then_some((id, task)));
                ids.push(id);
            }
            for (id, task) in &dependents {
                for dependency in &task.after {
                    let after = match *dependency {
                        Dependency::Task(id) => id,
                        Dependency::Sibling(index) => ids[index],
                    };
                    if after == *id {
                        refuse!("`{}` comes after a task with its own key; give it another key", task.title);
                    }
                    self.exec("INSERT OR IGNORE INTO dependencies VALUES (?, ?)", [*id, after])?;
                }
            }
            self.reconsider(dependents.iter().map(|(id, _)| *id).collect(), now)?;
            Ok(ids)
        })
    }

    /// Refuses too many tasks, and dependencies that can never be met.
    pub fn check_submission(&self, tasks: &[NewTask]) -> Result<()> {
        if tasks.len() > MAX_BATCH_TASKS {
            refuse!("a batch holds at most {MAX_BATCH_TASKS} tasks; split it");
        }
        if let Some(index) = find_cycle(tasks) {
            refuse!(
                "`{}` comes after itself through a cycle of dependencies; remove one",
                tasks[index].title
            );
        }
        for dependency in tasks.iter().flat_map(|task| &task.after) {
            match *dependency {
                Dependency::Task(id) => drop(self.task(id)?),
                Dependency::Sibling(index) if index < tasks.len() => {}
                Dependency::Sibling(index) => refuse!("the batch has no task number {}", index + 1),
            }
        }
        Ok(())
    }

    fn insert_batch(&self, batch: &NewBatch) -> Result<i64> {
        let budget = batch.budget.map(|usd| usd.0);
        self.exec("INSERT INTO batches (name, budget) VALUES (?, ?)", params![batch.name, budget])?;
        Ok(self.connection.last_insert_rowid())
    }

    fn insert_task(
        &self,
        task: &NewTask,
        batch: Option<i64>,
        environment: i64,
        now: Timestamp,
    ) -> Result<TaskId> {
        let agent = task.spec.agent();
        let due = task.at.filter(|at| *at > now);
        self.exec(
            "INSERT INTO tasks (title, kind, state, priority, tags, key, project, batch_id, environment_id, created_at,
                ready_at, due_at, deadline, retries, budget, max_turns, local_only, model, has_folder)
             VALUES (?, ?, 'pending', ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", params![ task.title,
                agent.map_or(Kind::Shell, |_| Kind::Agent).as_str(),
                task.priority as i64,
                (!task.tags.is_empty()).then_some(Json(&task.tags)),
                task.key,
                task.spec.project.to_string_lossy(),
                batch,
                environment,
                Time(now),
                (due.is_none() && task.after.is_empty()).then_some(Time(now)),
                due.map(Time),
                task.deadline.map(Time),
                task.spec.retries,
                agent.map(|work| work.budget.0),
                agent.map(|work| work.max_turns),
                task.spec.is_local_only(),
                agent.map(|work| &work.model), agent.is_some(),
            ],
        )?;
        let id = self.connection.last_insert_rowid();
        self.put_spec(id, &task.spec)?;
        if let Some(away) = task.spec.away() {
            let sql = "UPDATE tasks SET wish = ?, away_only = ?, has_folder = 1 WHERE id = ?";
            self.exec(sql, params![Json(&away.wish), !away.here_too, id])?;
        }
        Ok(id)
    }

    pub(crate) fn put_spec(&self, id: TaskId, spec: &Spec) -> Result<()> {
        self.exec("REPLACE INTO specs VALUES (?, ?)", params![id, Json(spec)]).map(drop)
    }

    /// Runs `apply` and syncs it to disk, unless `ticket` shows that it was applied already.
    pub fn apply_once(
        &self,
        ticket: i64,
        now: Timestamp,
        apply: impl FnOnce() -> Result<Vec<TaskId>>,
    ) -> Result<Vec<TaskId>> {
        self.write_durably(|| {
            if let Some(Json(ids)) = self.value("SELECT ids FROM tickets WHERE ticket = ?", [ticket])? {
                return Ok(ids);
            }
            let ids = apply()?;
            self.exec("INSERT INTO tickets VALUES (?, ?, ?)", params![ticket, Time(now), Json(&ids)])?;
            Ok(ids)
        })
    }

    pub fn record_op(&self, id: Option<TaskId>, author: &Author, op: &str, now: Timestamp) -> Result<()> {
        let sql = "INSERT INTO ops (task_id, at, author, op) VALUES (?, ?, ?, ?)";
        self.exec(sql, params![id, Time(now), author.to_string(), op]).map(drop)
    }
}

/// A task on a cycle of siblings, if there is one. Iterative, since a chain can be 100,000 long.
fn find_cycle(tasks: &[NewTask]) -> Option<usize> {
    #[derive(Clone, Copy)]
    enum Mark {
        Unseen,
        OnPath,
        Cleared,
    }
    let mut marks = vec![Mark::Unseen; tasks.len()];
    for start in 0..tasks.len() {
        let mut path = vec![(start, tasks[start].after.iter())];
        while let Some((index, rest)) = path.last_mut() {
            marks[*index] = Mark::OnPath;
            match rest.next() {
                Some(&Dependency::Sibling(next)) => match marks.get(next) {
                    Some(Mark::OnPath) => return Some(next),
                    Some(Mark::Unseen) => path.push((next, tasks[next].after.iter())),
                    Some(Mark::Cleared) | None => {}
                },
                Some(Dependency::Task(_)) => {}
                None => {
                    marks[*index] = Mark::Cleared;
                    path.pop();
                }
            }
        }
    }
    None
}
