//! The environment of a task's commands.

use std::collections::BTreeMap;
#[cfg(unix)]
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::git::config_file::{self, read_text};
use crate::git::{FALLBACK_IDENTITY, LFS_SETTINGS, program};
use crate::paths::Link;
use crate::policy::{Network, Policy, Scratch};
use crate::rules::defaults::{TOOLCHAIN_ROOTS, cargo_home, tool_root};

type Env = BTreeMap<String, String>;

/// Nobody is there to page, edit or type a password.
const UNATTENDED: &[(&str, &str)] = &[
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("MANPAGER", "cat"),
    ("EDITOR", "true"),
    ("VISUAL", "true"),
    ("GIT_EDITOR", "true"),
    ("GIT_SEQUENCE_EDITOR", "true"),
    ("GIT_ASKPASS", "false"),
    ("SSH_ASKPASS", "false"),
    ("SUDO_ASKPASS", "false"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GCM_INTERACTIVE", "never"),
    ("DEBIAN_FRONTEND", "noninteractive"),
    ("PIP_NO_INPUT", "1"),
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
];

/// Without these, tools spend a minute retrying a network that is not there.
const OFFLINE: &[(&str, &str)] =
    &[("CARGO_NET_OFFLINE", "true"), ("npm_config_fetch_retries", "0"), ("PIP_RETRIES", "0")];
/// They lead to things that the sandbox hides, and tools do better without them.
const UNREACHABLE: &[&str] = &[
    "SSH_AUTH_SOCK",
    "SSH_AGENT_PID",
    "GPG_AGENT_INFO",
    "DBUS_SESSION_BUS_ADDRESS",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XDG_RUNTIME_DIR",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
    "GIT_CONFIG_GLOBAL",
    "CARGO_TARGET_DIR",
    "RUSTC_WRAPPER",
    "GOBIN",
    "NPM_CONFIG_CACHE",
    "NPM_CONFIG_USERCONFIG",
    "npm_config_userconfig",
];
/// Variables that move a tool's cache, and its folder among the shared caches.
const CACHES: &[(&str, &str)] = &[
    ("XDG_CACHE_HOME", "xdg"),
    ("CARGO_HOME", "cargo"),
    ("npm_config_cache", "npm"),
    ("YARN_CACHE_FOLDER", "yarn"),
    ("PIP_CACHE_DIR", "pip"),
    ("UV_CACHE_DIR", "uv"),
    ("GOPATH", "go"),
    ("GOMODCACHE", "go/pkg/mod"),
    ("GOCACHE", "go-build"),
    ("GRADLE_USER_HOME", "gradle"),
    ("CCACHE_DIR", "ccache"),
];
/// Files in the home folder that name mirrors and tool versions.
const TOOL_SETTINGS: &[&str] = &[
    ".npmrc",
    ".config/pip/pip.conf",
    ".pip/pip.conf",
    ".config/uv/uv.toml",
    ".config/go/env",
    ".tool-versions",
];
const CARGO_SECTIONS: &[&str] = &["[source", "[registr", "[net", "[http"];
const GIT_SETTINGS: &[&str] = &["user.name", "user.email", "core.autocrlf", "core.eol", "init.defaultbranch"];

/// A file that a task's tools should find. It is made from inside the sandbox, since the task may have
/// left links there.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Seed {
    /// Left alone if it exists, so what setup configures stays.
    Once {
        path: PathBuf,
        text: String,
    },
    Always {
        path: PathBuf,
        text: String,
    },
    Link(Link),
}

impl Seed {
    #[cfg(unix)]
    pub fn plant(&self) -> std::io::Result<()> {
        let (Seed::Once { path, .. } | Seed::Always { path, .. } | Seed::Link(Link { path, .. })) = self;
        let folder = path.parent().unwrap_or(path);
        std::fs::create_dir_all(folder)?;
        match self {
            Seed::Once { text, .. } => std::fs::File::create_new(path)?.write_all(text.as_bytes()),
            Seed::Always { text, .. } => {
                let mut draft = tempfile::NamedTempFile::new_in(folder)?;
                draft.write_all(text.as_bytes())?;
                Ok(draft.persist(path).map(drop)?)
            }
            Seed::Link(link) => crate::paths::symlink(&link.target, path),
        }
    }
}

pub(crate) fn unattended(policy: &Policy) -> Env {
    let mut env = policy.env.clone();
    env.retain(|name, _| program::is_inherited(name));
    env.extend(UNATTENDED.iter().map(|(name, value)| (name.to_string(), value.to_string())));
    env
}

/// Points tools at a private home and the shared caches, and at the toolchains in the real home.
pub(crate) fn confine(env: &mut Env, policy: &Policy, scratch: &Scratch) -> Vec<Seed> {
    env.retain(|name, _| !UNREACHABLE.contains(&name.as_str()));
    let mut folders = vec![
        ("HOME", scratch.home()),
        ("TMPDIR", scratch.tmp()),
        ("TMP", scratch.tmp()),
        ("TEMP", scratch.tmp()),
    ];
    folders.extend(CACHES.iter().map(|(name, folder)| (*name, policy.caches.join(folder))));
    let roots = TOOLCHAIN_ROOTS.iter().chain(&[("PYTHONUSERBASE", ".local")]);
    folders.extend(
        roots.filter_map(|root| Some((root.0, tool_root(policy, *root).filter(|folder| folder.is_dir())?))),
    );
    env.extend(folders.iter().map(|(name, folder)| (name.to_string(), folder.display().to_string())));

    if policy.network == Network::Off {
        env.extend(OFFLINE.iter().map(|(name, value)| (name.to_string(), value.to_string())));
    }

    let mut seeds = git_seeds(policy, &scratch.home());
    seeds.extend(cargo_seeds(env, policy, scratch));
    seeds.extend(TOOL_SETTINGS.iter().filter_map(|name| {
        let text = without_credentials(read_text(&policy.home()?.join(name))?.lines());
        Some(Seed::Once { path: scratch.home().join(name), text })
    }));
    seeds
}

/// The user's identity and ignore list, but none of the config that runs programs or holds tokens.
fn git_seeds(policy: &Policy, private_home: &Path) -> Vec<Seed> {
    let usual = policy.home().into_iter().flat_map(|home| {
        [config_file::user_folder(&home, &policy.env).join("git/config"), home.join(".gitconfig")]
    });
    let files: Vec<_> =
        policy.env_path("GIT_CONFIG_GLOBAL").map_or_else(|| usual.collect(), |file| vec![file]);
    let theirs: Env = files.iter().flat_map(|file| config_file::read(file)).collect();
    let carried = GIT_SETTINGS.iter().filter_map(|key| Some((*key, theirs.get(*key)?.as_str())));
    let lfs = theirs.get("filter.lfs.clean").into_iter().flat_map(|_| LFS_SETTINGS);
    let text = config_file::render(
        FALLBACK_IDENTITY.into_iter().chain(carried).chain(lfs).chain([("safe.directory", "*")]),
    );
    let ignore = config_file::global_ignore(theirs.get("core.excludesfile").map(String::as_str), &policy.env);
    let ignore = ignore
        .and_then(|file| read_text(&file))
        .map(|text| Seed::Once { path: private_home.join(".config/git/ignore"), text });
    ignore.into_iter().chain([Seed::Once { path: private_home.join(".gitconfig"), text }]).collect()
}

/// With no network and nothing fetched by a setup, cargo builds from the user's downloads, read-only.
fn cargo_seeds(env: &mut Env, policy: &Policy, scratch: &Scratch) -> Vec<Seed> {
    let mut seeds = Vec::new();
    let mut ours = policy.caches.join("cargo");
    let Some(theirs) = cargo_home(policy) else { return seeds };
    let has_fetched = ours.join("registry").exists() || ours.join("git").exists();
    if policy.network == Network::Off && !has_fetched && theirs.join("registry").is_dir() {
        ours = scratch.home().join(".cargo");
        env.insert("CARGO_HOME".to_owned(), ours.display().to_string());
        seeds.push(Seed::Link(Link { path: ours.join("registry"), target: theirs.join("registry") }));
    }
    if let Some(config) = read_text(&theirs.join("config.toml")) {
        let mut wanted = false;
        let mirrors = config.lines().map(str::trim).filter(|line| {
            if line.starts_with('[') {
                wanted = CARGO_SECTIONS.iter().any(|section| line.starts_with(section));
            }
            wanted
        });
        seeds.push(Seed::Always { path: ours.join("config.toml"), text: without_credentials(mirrors) });
    }
    seeds
}

fn without_credentials<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    lines
        .filter(|line| !may_hold_credentials(line) && !line.trim_start().starts_with(['#', ';']))
        .flat_map(|line| [line, "\n"])
        .collect()
}

/// Judges a line of a tool's settings by the name that it sets, and by any user in a URL.
pub(crate) fn may_hold_credentials(line: &str) -> bool {
    let names = line.rsplit_once('=').map_or("", |(names, _)| names).to_ascii_lowercase();
    ["token", "auth", "pass", "secret", "key"].iter().any(|word| names.contains(word))
        || line.split("://").skip(1).any(|url| url.split('/').next().is_some_and(|host| host.contains('@')))
}
