//! Who a memory is for. Each scope has a folder and an index of its own, so a task opens nothing of another's.

use std::path::Path;

use midwatch_config::digest;
use serde::Serialize;

const GLOBAL: &str = "global";
const LOCAL_ONLY: &str = ".local-only";

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Scope(pub(crate) String);

impl Scope {
    pub fn global() -> Self {
        Self(GLOBAL.into())
    }

    /// Where a task of this project writes.
    pub fn of(project: &Path, local_only: bool) -> Self {
        let name = project.file_name().unwrap_or_default().to_string_lossy();
        let name: String = name.chars().filter(|c| c.is_alphanumeric() || *c == '-').take(40).collect();
        let hash = digest(project.as_os_str().as_encoded_bytes());
        Self(format!("{name}-{hash:.16}{}", if local_only { LOCAL_ONLY } else { "" }))
    }

    /// What a task that writes here may read, narrowest first.
    pub fn view(&self) -> Vec<Self> {
        let shared = self.0.strip_suffix(LOCAL_ONLY).map(|name| Self(name.into()));
        [self.clone()].into_iter().chain(shared).chain((self.0 != GLOBAL).then(Self::global)).collect()
    }

    pub fn level(&self) -> &'static str {
        match self.0.as_str() {
            GLOBAL => GLOBAL,
            name if name.ends_with(LOCAL_ONLY) => "local-only",
            _ => "project",
        }
    }
}
