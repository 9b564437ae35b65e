//! Small JSON records about other machines and browsers, each kind with a type of its own.

use midwatch_protocol::TaskId;
use rusqlite::params;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::sql::Json;
use crate::{Result, Store};

/// Later releases read these, so a new field needs a default.
pub trait Record: Serialize + DeserializeOwned {
    const KIND: &'static str;
}

/// The kind of the records that say that the mesh is on or a pool is joined.
pub const MEMBERSHIP: &str = "membership";

/// A task's files as they last stood on another machine. The bundle is in the task's folder.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub start: String,
    pub tip: String,
}

impl Record for Checkpoint {
    const KIND: &'static str = "checkpoint";
}

impl Store {
    pub fn record<T: Record>(&self, name: impl ToString) -> Result<Option<T>> {
        let sql = "SELECT content FROM records WHERE kind = ? AND name = ?";
        Ok(self.value::<Json<T>>(sql, params![T::KIND, name.to_string()])?.map(|json| json.0))
    }

    pub fn records<T: Record>(&self) -> Result<Vec<T>> {
        let all = self.values::<Json<T>>("SELECT content FROM records WHERE kind = ?", [T::KIND])?;
        Ok(all.into_iter().map(|json| json.0).collect())
    }

    pub fn put_record<T: Record>(&self, name: impl ToString, record: &T) -> Result<()> {
        let sql = "REPLACE INTO records VALUES (?, ?, ?)";
        self.write(|| self.exec(sql, params![T::KIND, name.to_string(), Json(record)])).map(drop)
    }

    pub fn drop_record<T: Record>(&self, name: impl ToString) -> Result<()> {
        let sql = "DELETE FROM records WHERE kind = ? AND name = ?";
        self.write(|| self.exec(sql, params![T::KIND, name.to_string()])).map(drop)
    }

    /// Whether other machines count on this one's supervisor.
    pub fn has_memberships(&self) -> Result<bool> {
        self.exists("SELECT 1 FROM records WHERE kind = ?", [MEMBERSHIP])
    }

    pub fn checkpoint(&self, id: TaskId) -> Result<Option<Checkpoint>> {
        self.record(id)
    }
}
