//! Tasks that agents queued: who descends from whom, and who pays.

use jiff::Timestamp;
use midwatch_protocol::{Hold, TaskId};
use rusqlite::params;

use crate::error::refuse;
use crate::states::Move;
use crate::{Result, Store};

/// Generations below a task that a person or a routine queued.
const DEEPEST: usize = 2;
/// Tasks below it, in all.
const MOST_DESCENDANTS: usize = 50;

impl Store {
    /// The task, its parent, and so on up.
    pub fn lineage(&self, id: TaskId) -> Result<Vec<TaskId>> {
        let mut line = vec![id];
        while let Some(parent) =
            self.value("SELECT parent_id FROM tasks WHERE id = ?", [line[line.len() - 1]])?
        {
            line.push(parent);
        }
        Ok(line)
    }

    pub fn descendants(&self, id: TaskId) -> Result<Vec<TaskId>> {
        let (mut found, mut unvisited) = (Vec::new(), vec![id]);
        while let Some(parent) = unvisited.pop() {
            let children: Vec<TaskId> = self.values("SELECT id FROM tasks WHERE parent_id = ?", [parent])?;
            found.extend(&children);
            unvisited.extend(children);
        }
        found.sort_unstable();
        Ok(found)
    }

    pub fn check_room_below(&self, parent: TaskId) -> Result<()> {
        let line = self.lineage(parent)?;
        if line.len() > DEEPEST {
            refuse!("tasks may be queued at most {DEEPEST} levels deep, so this one can queue none");
        }
        let root = line[line.len() - 1];
        if self.descendants(root)?.len() >= MOST_DESCENDANTS {
            refuse!("task {root} has {MOST_DESCENDANTS} tasks below it, which is the limit");
        }
        Ok(())
    }

    /// From now on, the child spends from every budget that its parent does.
    pub fn adopt(&self, parent: TaskId, child: TaskId) -> Result<()> {
        self.check_room_below(parent)?;
        let sql = "UPDATE tasks SET (parent_id, batch_id, routine_id, chain) =
            (SELECT id, batch_id, routine_id, chain FROM tasks WHERE id = ?) WHERE id = ?";
        self.exec(sql, [parent, child]).map(drop)
    }

    /// Whether its next sleep ends early, once its children have ended.
    pub fn await_children(&self, id: TaskId, awaits: bool) -> Result<()> {
        self.exec("UPDATE tasks SET awaits_children = ? WHERE id = ?", params![awaits, id]).map(drop)
    }

    /// Leaves out children that come after the task itself, since they cannot end before it does.
    pub fn has_unfinished_children(&self, id: TaskId) -> Result<bool> {
        let sql = "SELECT 1 FROM tasks WHERE parent_id = ?1 AND ended_at IS NULL AND hold IS NOT 'dependency'
            AND NOT EXISTS (SELECT 1 FROM dependencies WHERE task_id = tasks.id AND after_id = ?1)";
        self.exists(sql, [id])
    }

    pub fn has_slept_enough(&self, id: TaskId) -> Result<bool> {
        Ok(self.exists("SELECT 1 FROM tasks WHERE id = ? AND awaits_children", [id])?
            && !self.has_unfinished_children(id)?)
    }

    /// Wakes this task or its parent, if it sleeps only until its children have ended.
    pub(crate) fn wake_if_children_ended(&self, id: TaskId, now: Timestamp) -> Result<()> {
        for id in self.lineage(id)?.into_iter().take(2) {
            let sleeps = "SELECT 1 FROM tasks WHERE id = ? AND hold = ?";
            if self.exists(sleeps, params![id, Hold::Sleep.as_str()])? && self.has_slept_enough(id)? {
                self.shift(id, Move::Queue { at: None }, now)?;
            }
        }
        Ok(())
    }
}
