//! Where plugins come from, and getting their files.

use std::path::{Path, PathBuf};
use std::time::Duration;

use midwatch_config::read_text;
use midwatch_isolation::Command;
use midwatch_protocol::{last_lines, one_line};
use midwatch_providers::{Route, read_up_to, root_cause};
use serde_json::Value;

use super::files::{Files, MOST_BYTES, inward};
use crate::{Home, block_on, own_command};

const DOWNLOAD_DEADLINE: Duration = Duration::from_secs(120);
const MOST_REDIRECTS: usize = 5;
const LARGEST_MARKETPLACE: u64 = 8 << 20;

#[derive(Debug, Clone, PartialEq)]
pub enum Source {
    Local(PathBuf),
    /// A URL, with `#REF` if it has one.
    Git(String),
    Url(String),
    Npm(String),
    Listed {
        name: String,
        marketplace: Box<Source>,
    },
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Git(url) => write!(f, "git+{url}"),
            Self::Url(url) => f.write_str(url),
            Self::Npm(package) => write!(f, "npm:{package}"),
            Self::Listed { name, marketplace } => write!(f, "{name}@{marketplace}"),
        }
    }
}

impl Source {
    pub fn parse(text: &str, cwd: &Path) -> Self {
        let is_name =
            |name: &str| name != "git" && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        let address = text.split('#').next().unwrap_or(text);
        if let Some(package) = text.strip_prefix("npm:") {
            Self::Npm(package.into())
        } else if let Some(url) = text.strip_prefix("git+") {
            Self::Git(url.into())
        } else if let Some((name, marketplace)) = text.split_once('@').filter(|(name, _)| is_name(name)) {
            Self::Listed { name: name.to_lowercase(), marketplace: Self::parse(marketplace, cwd).into() }
        } else if text.starts_with("git@")
            || text.starts_with("file://")
            || (address.contains("://") && address.ends_with(".git"))
        {
            Self::Git(text.into())
        } else if text.starts_with("http://") || text.starts_with("https://") {
            Self::Url(text.into())
        } else {
            Self::Local(cwd.join(text).components().collect())
        }
    }

    pub fn is_local(&self) -> bool {
        match self {
            Self::Local(_) => true,
            Self::Listed { marketplace, .. } => marketplace.is_local(),
            Self::Git(url) => url.starts_with("file:") || !url.contains(':'),
            Self::Url(_) | Self::Npm(_) => false,
        }
    }

    /// Refuses a source on this machine that one from elsewhere names.
    pub fn leads_to(&self, other: Self) -> Result<Self, String> {
        if other.is_local() && !self.is_local() {
            return Err(format!("it names {other}, which is on this machine"));
        }
        Ok(other)
    }

    pub fn files(&self, home: &Home) -> Result<Files, String> {
        let scratch = tempfile::tempdir().map_err(|error| error.to_string())?;
        let scratch = scratch.path();
        let archive =
            |path: &Path| Files::of_archive(std::fs::File::open(path).map_err(|error| error.to_string())?);
        match self {
            Self::Local(path) if path.is_dir() => {
                Files::of_folder(&path.canonicalize().map_err(|error| error.to_string())?)
            }
            Self::Local(path) => archive(path),
            Self::Url(url) => Files::of_archive(&*download(home, url)?),
            Self::Git(_) => Files::of_folder(&self.folder(home, scratch)?),
            Self::Npm(package) => {
                run(home, scratch, &["npm", "pack", "--ignore-scripts", "--", package])?;
                let mut made = scratch.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
                archive(
                    &made
                        .find(|path| path.extension().is_some_and(|end| end == "tgz"))
                        .ok_or("npm made no archive")?,
                )
            }
            Self::Listed { name, marketplace } => marketplace.entry(name, home, scratch)?.files(home),
        }
    }

    /// A folder with its files, in `scratch` unless it is one already.
    fn folder(&self, home: &Home, scratch: &Path) -> Result<PathBuf, String> {
        match self {
            Self::Local(path) if path.is_dir() => return Ok(path.clone()),
            Self::Git(url) => {
                let (url, revision) = url.split_once('#').unwrap_or((url, "HEAD"));
                run(home, scratch, &["git", "init", "-q"])?;
                run(home, scratch, &["git", "fetch", "-q", "--depth=1", "--", url, revision])?;
                run(home, scratch, &["git", "-c", "core.autocrlf=false", "checkout", "-q", "FETCH_HEAD"])?;
            }
            _ => self.files(home)?.write_to(scratch).map_err(|error| error.to_string())?,
        }
        Ok(scratch.into())
    }

    /// Where this marketplace says that the plugin `name` is.
    fn entry(&self, name: &str, home: &Home, scratch: &Path) -> Result<Self, String> {
        let read = |file: &Path| read_text(file, LARGEST_MARKETPLACE).map_err(|error| error.to_string());
        let (text, root) = match self {
            Self::Local(file) if self.to_string().ends_with(".json") => (
                read(file)?,
                file.ancestors()
                    .skip(1)
                    .find(|folder| !folder.ends_with(".claude-plugin"))
                    .map(PathBuf::from),
            ),
            Self::Url(url) if url.ends_with(".json") => {
                (String::from_utf8_lossy(&download(home, url)?).into(), None)
            }
            _ => {
                let root = self.folder(home, scratch)?;
                let mut places = ["marketplace.json", ".claude-plugin/marketplace.json"]
                    .into_iter()
                    .map(|name| root.join(name));
                (read(&places.find(|file| file.is_file()).ok_or("it has no marketplace.json")?)?, Some(root))
            }
        };
        let list: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| format!("its marketplace.json: {error}"))?;
        let mut entries = list["plugins"].as_array().into_iter().flatten();
        let entry = entries
            .find(|entry| entry["name"].as_str().is_some_and(|listed| listed.eq_ignore_ascii_case(name)));
        let source = &entry.ok_or(format!("the marketplace lists no plugin {name}"))?["source"];
        let field = |key: &str| source[key].as_str().unwrap_or_default();
        let revision = source["sha"].as_str().or(source["ref"].as_str()).unwrap_or("HEAD");
        self.leads_to(match (source.as_str().map(|text| Self::parse(text, Path::new(""))), field("source")) {
            (Some(Self::Local(path)), _) => {
                let root =
                    root.ok_or("its entry is a path; name the marketplace's repository instead of its file")?;
                let real =
                    |path: &Path| path.canonicalize().map_err(|error| format!("{}: {error}", path.display()));
                let (folder, root) = (real(&root.join(inward(&path)?))?, real(&root)?);
                return folder
                    .starts_with(root)
                    .then_some(Self::Local(folder))
                    .ok_or("its entry is a link out of the marketplace".into());
            }
            (Some(Self::Listed { .. }), _) => return Err("its entry names another marketplace".into()),
            (Some(other), _) => other,
            (None, "github") => Self::Git(format!("https://github.com/{}.git#{revision}", field("repo"))),
            (None, "url" | "git") => Self::Git(format!("{}#{revision}", field("url"))),
            (None, "npm") => {
                Self::Npm(format!("{}@{}", field("package"), source["version"].as_str().unwrap_or("latest")))
            }
            (None, _) => return Err("its entry's source is none of a path, github, url and npm".into()),
        })
    }
}

fn run(home: &Home, folder: &Path, words: &[&str]) -> Result<(), String> {
    let (line, mut env) =
        (Command::program(words.iter().copied()).map_err(|error| error.to_string())?.line, home.env.clone());
    // Inside a git hook these would lead to the user's own repository.
    env.0.retain(|name, _| !["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"].contains(&name.as_str()));
    let output =
        block_on(own_command::run(&line, folder, env)).flatten().map_err(|error| error.to_string())?;
    match output.exit.success() {
        true => Ok(()),
        false => Err(format!(
            "{} failed ({}): {}",
            words[0],
            output.exit,
            one_line(last_lines(&output.text, 3), 300)
        )),
    }
}

fn download(home: &Home, url: &str) -> Result<Vec<u8>, String> {
    let settings = home.settings(None).map_err(|error| error.to_string())?.settings;
    let route = Route::from_env(&home.env, settings.ca_bundle.as_deref());
    let fetch = async {
        let mut url = url.parse().map_err(|error| format!("it is not a URL: {error}"))?;
        for _ in 0..=MOST_REDIRECTS {
            let request = route
                .client(&url)
                .map_err(|fault| fault.message)?
                .get(url.clone())
                .timeout(DOWNLOAD_DEADLINE);
            let (response, mut body) =
                (request.send().await.map_err(|error| root_cause(&error))?, Vec::new());
            if response.status().is_success() {
                read_up_to(response, MOST_BYTES as usize, &mut body)
                    .await
                    .map_err(|error| root_cause(&error))?;
                return Ok(body);
            }
            let next =
                response.headers().get("location").and_then(|place| url.join(place.to_str().ok()?).ok());
            url = next
                .filter(|next| next.scheme() == "https" || url.scheme() == "http")
                .ok_or(format!("HTTP {}", response.status()))?;
        }
        Err("it redirects too often".into())
    };
    block_on(fetch).map_err(|error| error.to_string())?
}
