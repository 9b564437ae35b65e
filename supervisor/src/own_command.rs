//! Running a short command of the user's own, with no sandbox but with a deadline.

use std::path::Path;
use std::time::Duration;

use midwatch_config::Env;
use midwatch_isolation::{Command, Output, Sandbox};

use crate::Result;

const DEADLINE: Duration = Duration::from_secs(120);

/// Nothing that it starts outlives it.
pub async fn run(line: &str, dir: &Path, env: Env) -> Result<Output> {
    let shell = Sandbox::unconfined()?;
    let output = shell.run(&Command::shell(line).cwd(dir).env(env.0).timeout(DEADLINE)).await;
    shell.close().await;
    Ok(output?)
}
