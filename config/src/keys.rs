//! Finding and storing provider keys. They are read on each use, so a new one needs no restart.

use std::io::Read;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::files::{read_optional, remove_if_present};
use crate::{Env, Error, Paths, ProviderSettings, write_private};

const MAX_KEY: u64 = 64 << 10;
const KEY_COMMAND_DEADLINE: Duration = Duration::from_secs(30);

/// Text that must not be printed or serialised by accident.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(value: &str) -> Self {
        Self(value.trim().to_owned())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Secret(..)")
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Key {
    pub secret: Secret,
    /// `$VARIABLE`, `key_command` or `login`.
    pub source: String,
}

/// The one key that pays: the configured command if there is one; else the configured variable, or
/// the vendor's usual `variables`; else the key stored by `login`.
pub fn find_key(
    paths: &Paths,
    env: &Env,
    provider: &str,
    configured: Option<&ProviderSettings>,
    variables: &[&str],
) -> Result<Option<Key>, Error> {
    let key = |value: &str, source: String| Key { secret: Secret::new(value), source };
    if let Some(line) = configured.and_then(|settings| settings.key_command.as_deref()) {
        let printed = run_key_command(line, env)
            .map_err(|problem| Error::KeyCommand { provider: provider.into(), problem })?;
        return Ok(Some(key(&printed, "key_command".into())));
    }
    let named = configured.and_then(|settings| settings.key_env.as_deref());
    let variables = if named.is_some() { named.as_slice() } else { variables };
    if let Some(found) = variables.iter().find_map(|name| Some(key(env.get(name)?, format!("${name}")))) {
        return Ok(Some(found));
    }
    Ok(read_optional(&key_file(paths, provider)?, MAX_KEY)?.map(|stored| key(&stored, "login".into())))
}

pub fn store_key(paths: &Paths, provider: &str, key: &Secret) -> Result<(), Error> {
    write_private(&key_file(paths, provider)?, key.expose().as_bytes())
}

pub fn forget_key(paths: &Paths, provider: &str) -> Result<bool, Error> {
    remove_if_present(&key_file(paths, provider)?)
}

/// Every key that `login` stored, for masking.
pub fn stored_keys(paths: &Paths) -> Vec<Secret> {
    let entries = std::fs::read_dir(paths.keys()).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| std::fs::read_to_string(entry.path()).ok())
        .map(|key| Secret::new(&key))
        .collect()
}

fn key_file(paths: &Paths, provider: &str) -> Result<PathBuf, Error> {
    let plain = provider.starts_with(|c: char| c.is_ascii_alphanumeric())
        && provider.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    if plain { Ok(paths.keys().join(provider)) } else { Err(Error::BadProviderId(provider.into())) }
}

fn run_key_command(line: &str, env: &Env) -> Result<String, String> {
    let (shell, flag) = if cfg!(windows) { ("cmd", "/C") } else { ("sh", "-c") };
    let mut child = Command::new(shell)
        .args([flag, line])
        .env_clear()
        .envs(&env.0)
        // Never a project's folder: a relative name there could be a file that a task wrote.
        .current_dir(std::path::MAIN_SEPARATOR_STR)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .map_err(|error| format!("did not start ({error})"))?;
    let mut output = child.stdout.take().ok_or("has no output")?.take(MAX_KEY);
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let mut text = String::new();
        sender.send(output.read_to_string(&mut text).map(|_| text))
    });
    let printed = receiver.recv_timeout(KEY_COMMAND_DEADLINE);
    if printed.is_err() {
        drop(child.kill());
    }
    let status = child.wait().map_err(|error| error.to_string())?;
    let text =
        printed.map_err(|_| "took over 30 s")?.map_err(|error| format!("printed no text ({error})"))?;
    match text.lines().map(str::trim).find(|line| !line.is_empty()) {
        Some(key) if status.success() => Ok(key.to_owned()),
        None if status.success() => Err("printed nothing".into()),
        _ => Err(format!("failed ({status})")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_configured_source_pays() {
        let home = tempfile::tempdir().unwrap();
        let paths = Paths::under(home.path());
        let env: Env = [("USUAL", "usual"), ("MINE", "mine")].into_iter().collect();
        let find = |env: &Env, settings: ProviderSettings| {
            let key = find_key(&paths, env, "p", Some(&settings), &["USUAL"]).unwrap();
            key.map(|key| format!("{} from {}", key.secret.expose(), key.source))
        };
        let named = |name: &str| ProviderSettings { key_env: Some(name.into()), ..Default::default() };
        assert_eq!(find(&env, ProviderSettings::default()).unwrap(), "usual from $USUAL");
        assert_eq!(find(&env, named("MINE")).unwrap(), "mine from $MINE");
        assert_eq!(find(&env, named("UNSET")), None);
        let command = ProviderSettings { key_command: Some("echo printed".into()), ..Default::default() };
        assert_eq!(find(&env, command).unwrap(), "printed from key_command");
        store_key(&paths, "p", &Secret::new("stored\n")).unwrap();
        assert_eq!(find(&Env::default(), ProviderSettings::default()).unwrap(), "stored from login");
        assert!(store_key(&paths, "../p", &Secret::new("x")).is_err());
    }
}
