//! Reading tasks.

use midwatch_protocol::{OpRecord, Priority, Spec, State, Task, TaskId, Usage, Usd};
use rusqlite::{Row, params};
use serde::Serialize;

use crate::sql::{Json, Time, Word};
use crate::{Error, Result, Store};

macro_rules! select_tasks {
    ($rest:literal) => {
        concat!(
            "SELECT id, title, kind, state, reason, outcome, hold, priority, attempts, turns, model, key_source, host,
                worker_pid, branch, base_commit, tip_commit, verified, flags, result, errors, input_tokens, output_tokens,
                cache_read_tokens, cache_write_tokens, iif(cost_unknown, NULL, spent), tags, batch_id, project, review,
                created_at, iif(hold IS 'dependency', NULL, due_at), deadline, ended_at, running_ms FROM tasks ",
            $rest
        )
    };
}

const PAGE: usize = 512;

#[derive(Debug, Clone, Default)]
pub struct Filter {
    pub state: Option<State>,
    pub tag: Option<String>,
    pub batch: Option<i64>,
    /// Only tasks that the user has not accepted or rejected.
    pub unreviewed: bool,
    /// The removed tasks, in place of the others.
    pub removed: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Batch {
    pub id: i64,
    pub name: String,
    pub budget: Option<Usd>,
    pub spent: Usd,
}

impl Store {
    pub fn task(&self, id: TaskId) -> Result<Task> {
        match self.find_task(select_tasks!("WHERE id = ? AND removed_at IS NULL"), id)? {
            Some(task) => Ok(task),
            None if self.exists("SELECT 1 FROM tasks WHERE id = ?", [id])? => {
                Err(Error::Refused(format!("task {id} was removed; `midwatch restore {id}` brings it back")))
            }
            None => Err(Error::NoSuchTask(id)),
        }
    }

    pub fn task_even_if_removed(&self, id: TaskId) -> Result<Task> {
        self.find_task(select_tasks!("WHERE id = ?"), id)?.ok_or(Error::NoSuchTask(id))
    }

    fn find_task(&self, sql: &str, id: TaskId) -> Result<Option<Task>> {
        Ok(self.statement(sql)?.query_map([id], read_task)?.next().transpose()?)
    }

    /// Matching tasks by id, read a page at a time so that memory stays flat and no snapshot is held.
    pub fn tasks(&self, filter: &Filter) -> impl Iterator<Item = Result<Task>> {
        crate::sql::paged(
            0,
            PAGE,
            |task: &Task| task.id,
            move |after| {
                let mut statement = self.statement(select_tasks!(
                "NOT INDEXED WHERE id > ?1 AND (removed_at IS NOT NULL) = ?2 AND (?3 IS NULL OR state = ?3)
                    AND (?4 IS NULL OR ?4 IN (SELECT value FROM json_each(tags)))
                    AND (?5 IS NULL OR batch_id = ?5) AND (NOT ?6 OR review IS NULL) ORDER BY id LIMIT ?7"
            ))?;
                let state = filter.state.map(State::as_str);
                let params = params![
                    after,
                    filter.removed,
                    state,
                    filter.tag,
                    filter.batch,
                    filter.unreviewed,
                    PAGE as i64
                ];
                Ok(statement.query_map(params, read_task)?.collect::<rusqlite::Result<_>>()?)
            },
        )
    }

    /// The task that was added with this key.
    pub fn task_with_key(&self, key: &str) -> Result<Option<TaskId>> {
        self.value("SELECT id FROM tasks WHERE key = ?", [key])
    }

    pub fn spec(&self, id: TaskId) -> Result<Spec> {
        Ok(self
            .value::<Json<_>>("SELECT spec FROM specs WHERE task_id = ?", [id])?
            .ok_or(Error::NoSuchTask(id))?
            .0)
    }

    /// The tasks that this one comes after.
    pub fn dependencies(&self, id: TaskId) -> Result<Vec<TaskId>> {
        self.values("SELECT after_id FROM dependencies WHERE task_id = ?", [id])
    }

    pub fn ops(&self, id: TaskId) -> Result<Vec<OpRecord>> {
        let rows = self.rows("SELECT at, author, op FROM ops WHERE task_id = ? ORDER BY id", [id])?;
        Ok(rows.into_iter().map(|(Time(at), author, op)| OpRecord { at, author, op }).collect())
    }

    pub fn batch(&self, id: i64) -> Result<Option<Batch>> {
        let row: Option<(_, Option<i64>, _)> =
            self.row("SELECT name, budget, spent FROM batches WHERE id = ?", [id])?;
        Ok(row.map(|(name, budget, spent)| Batch { id, name, budget: budget.map(Usd), spent: Usd(spent) }))
    }
}

fn read_task(row: &Row<'_>) -> rusqlite::Result<Task> {
    let list = |column| {
        Ok::<_, rusqlite::Error>(row.get::<_, Option<Json<_>>>(column)?.map_or_else(Vec::new, |json| json.0))
    };
    let time = |column| Ok::<_, rusqlite::Error>(row.get::<_, Option<Time>>(column)?.map(|time| time.0));
    let number = |column| row.get::<_, i64>(column).map(i64::unsigned_abs);
    Ok(Task {
        id: row.get(0)?,
        title: row.get(1)?,
        kind: row.get::<_, Word<_>>(2)?.0,
        state: row.get::<_, Word<_>>(3)?.0,
        reason: row.get(4)?,
        outcome: row.get::<_, Option<Word<_>>>(5)?.map(|word| word.0),
        waiting_for: row.get::<_, Option<Word<_>>>(6)?.map(|word| word.0),
        priority: Priority::ALL.get(number(7)? as usize).copied().unwrap_or(Priority::Low),
        attempts: row.get(8)?,
        turns: row.get(9)?,
        model: row.get(10)?,
        key_source: row.get(11)?,
        host: row.get(12)?,
        worker_pid: row.get(13)?,
        branch: row.get(14)?,
        base: row.get(15)?,
        commit: row.get(16)?,
        verified: row.get(17)?,
        flags: list(18)?,
        result: row.get(19)?,
        errors: row.get(20)?,
        usage: Usage {
            input_tokens: number(21)?,
            output_tokens: number(22)?,
            cache_read_tokens: number(23)?,
            cache_write_tokens: number(24)?,
        },
        cost_usd: row.get::<_, Option<i64>>(25)?.map(Usd),
        tags: list(26)?,
        batch: row.get(27)?,
        project: row.get::<_, String>(28)?.into(),
        review: row.get::<_, Option<Word<_>>>(29)?.map(|word| word.0),
        created_at: row.get::<_, Time>(30)?.0,
        due_at: time(31)?,
        deadline: time(32)?,
        ended_at: time(33)?,
        running_ms: number(34)?,
    })
}
