//! The environment that each task was submitted with, stored once however many tasks share it.

use std::collections::BTreeMap;

use midwatch_config::{Env, digest};
use midwatch_protocol::TaskId;
use serde::{Deserialize, Serialize};

use crate::sql::Json;
use crate::{Error, Result, Store};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredEnv {
    pub plain: Env,
    /// Each secret variable's name, with a fingerprint by which to know its value again.
    pub secrets: BTreeMap<String, String>,
}

impl Store {
    pub(crate) fn intern_env(&self, env: &StoredEnv) -> Result<i64> {
        let content = serde_json::json!(env).to_string();
        let digest = digest(&content);
        if let Some(id) = self.value("SELECT id FROM environments WHERE digest = ?", [&digest])? {
            return Ok(id);
        }
        self.exec("INSERT INTO environments (digest, content) VALUES (?, ?)", [&digest, &content])?;
        Ok(self.connection.last_insert_rowid())
    }

    pub fn env(&self, id: TaskId) -> Result<StoredEnv> {
        let sql = "SELECT content FROM tasks JOIN environments e ON e.id = environment_id WHERE tasks.id = ?";
        Ok(self.value::<Json<_>>(sql, [id])?.ok_or(Error::NoSuchTask(id))?.0)
    }

    /// Gives a task these secrets in place of those of the same names, so that a retry can bring a new key.
    pub fn rebind_secrets(&self, id: TaskId, secrets: &BTreeMap<String, String>) -> Result<()> {
        let mut env = self.env(id)?;
        env.secrets.extend(secrets.clone());
        self.exec("UPDATE tasks SET environment_id = ? WHERE id = ?", [self.intern_env(&env)?, id]).map(drop)
    }
}
