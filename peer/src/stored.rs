//! Owner-only JSON files that say which format they are in.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const FORMAT: u32 = 1;
const MAX_FILE: u64 = 16 << 20;

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    content: T,
}

pub fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    if !path.exists() {
        return Ok(None);
    }
    let text = midwatch_config::read_text(path, MAX_FILE).map_err(Error::local)?;
    let damaged =
        |error| Error::Local(format!("{} is damaged ({error}); restore or remove it", path.display()));
    let Stored::<serde_json::Value> { format, content } = serde_json::from_str(&text).map_err(damaged)?;
    if format > FORMAT {
        return Err(Error::Local(format!("{} is from a newer midwatch; upgrade", path.display())));
    }
    serde_json::from_value(content).map(Some).map_err(damaged)
}

pub fn save(path: &Path, content: &impl Serialize) -> Result<()> {
    let json = serde_json::to_vec(&Stored { format: FORMAT, content }).map_err(Error::local)?;
    midwatch_config::write_private(path, &json).map_err(Error::local)
}
