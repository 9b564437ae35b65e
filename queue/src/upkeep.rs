//! Keeping the file small and sound: retention, backup and checks.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use midwatch_protocol::TaskId;

use crate::sql::Time;
use crate::{Error, Result, Store};

/// How long a removed task can be restored.
pub const RESTORE_WINDOW: Duration = Duration::from_secs(7 * 86_400);

impl Store {
    /// Tasks that ended by `before` and still have a folder, all of whose work is on a branch; and
    /// removed tasks that can no longer be restored.
    pub fn spare_folders(&self, before: Timestamp, now: Timestamp) -> Result<Vec<TaskId>> {
        let sql =
            "SELECT id FROM tasks WHERE has_folder AND ((ended_at <= ? AND NOT unsaved) OR removed_at <= ?)";
        self.values(sql, [Time(before), Time(now - RESTORE_WINDOW)])
    }

    /// Runs `take` and forgets the folder, unless the task was taken up again meanwhile.
    pub fn give_up_folder<T>(&self, id: TaskId, take: impl FnOnce() -> T) -> Result<Option<T>> {
        let sql = "UPDATE tasks SET has_folder = 0, unsaved = 0
            WHERE id = ? AND ended_at IS NOT NULL AND (NOT unsaved OR removed_at IS NOT NULL)";
        self.write(|| Ok((self.exec(sql, [id])? > 0).then(take)))
    }

    /// The project and base commit of every task that has, or will get, a folder.
    pub fn bases_in_use(&self) -> Result<Vec<(String, Option<String>)>> {
        let sql = "SELECT DISTINCT project, coalesce(spec ->> '$.work.agent.checkout.base', spec ->> '$.place.away.shell.checkout.base')
            FROM tasks JOIN specs ON task_id = id WHERE has_folder";
        self.rows(sql, [])
    }

    /// Tasks that ended by `before`, and removed ones past their restore window. A task with a folder, or that an
    /// unfinished task comes after, is not among them.
    pub fn purgeable(&self, before: Timestamp, now: Timestamp) -> Result<Vec<TaskId>> {
        let old = "SELECT id FROM tasks WHERE ended_at IS NOT NULL AND NOT has_folder
            AND iif(removed_at IS NULL, ended_at <= ?1, removed_at <= ?2)
            AND NOT EXISTS (SELECT 1 FROM tasks child WHERE child.parent_id = tasks.id)
            AND id NOT IN (SELECT parent_id FROM routines WHERE parent_id IS NOT NULL AND removed_at IS NULL)
            AND NOT EXISTS (SELECT 1 FROM dependencies JOIN tasks t ON t.id = task_id WHERE after_id = tasks.id AND t.ended_at IS NULL)";
        self.values(old, [Time(before), Time(now - RESTORE_WINDOW)])
    }

    /// Forgets the purgeable tasks. Spending stays in the daily totals.
    pub fn purge(&self, before: Timestamp, now: Timestamp) -> Result<usize> {
        self.write(|| {
            let ids = self.purgeable(before, now)?;
            ids.iter().try_for_each(|id| self.erase(*id))?;
            self.exec("DELETE FROM tickets WHERE at <= ?", [Time(now - Duration::from_secs(3600))])?;
            self.exec("DELETE FROM runs WHERE at <= ? AND (task_id IS NULL OR task_id NOT IN (SELECT id FROM tasks))", [Time(before)])?;
            // Some name commits that are on no branch, which git prunes in time.
            self.exec("DELETE FROM git_answers WHERE at <= ?", [Time(now - Duration::from_secs(86_400))])?;
            if !ids.is_empty() {
                self.exec(
                    "DELETE FROM ledger WHERE at <= ? AND task_id NOT IN (SELECT id FROM tasks)
                        AND NOT EXISTS (SELECT 1 FROM routines WHERE id = routine_id AND removed_at IS NULL)",
                    [Time(before)],
                )?;
                self.exec("DELETE FROM environments WHERE id NOT IN (SELECT environment_id FROM tasks UNION SELECT environment_id FROM routines WHERE removed_at IS NULL)", [])?;
            }
            Ok(ids.len())
        })
    }

    pub(crate) fn erase(&self, id: TaskId) -> Result<()> {
        for table in ["specs", "journal", "inbox", "ops", "dependencies"] {
            self.exec(&format!("DELETE FROM {table} WHERE task_id = ?"), [id])?;
        }
        self.drop_record::<crate::Checkpoint>(id)?;
        self.exec("DELETE FROM tasks WHERE id = ?", [id]).map(drop)
    }

    /// Writes a consistent copy to an empty or new file, while others go on working.
    pub fn backup(&self, to: &Path) -> Result<()> {
        self.exec("VACUUM INTO ?", [to.to_string_lossy()]).map(drop)
    }

    /// Reads the whole file.
    pub fn check(&self) -> Result<()> {
        match self.value::<String>("PRAGMA quick_check(1)", [])? {
            Some(verdict) if verdict != "ok" => Err(Error::Damaged(verdict)),
            _ => Ok(()),
        }
    }

    pub fn newest_id(&self) -> Result<Option<TaskId>> {
        self.value("SELECT seq FROM sqlite_sequence WHERE name = 'tasks'", [])
    }

    /// Makes every later id greater than `id`, which an earlier database gave out.
    pub fn skip_ids_through(&self, id: TaskId) -> Result<()> {
        self.write(|| {
            if self.exec("UPDATE sqlite_sequence SET seq = max(seq, ?) WHERE name = 'tasks'", [id])? == 0 {
                self.exec("INSERT INTO sqlite_sequence VALUES ('tasks', ?)", [id])?;
            }
            Ok(())
        })
    }
}
