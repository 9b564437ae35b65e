//! Permission rules: which calls run, wait for a person, or are refused.

mod shell;
#[cfg(test)]
mod tests;
mod wildcard;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use globset::{GlobBuilder, GlobMatcher};
use midwatch_config::{Permissions, nearest};
use serde_json::Value;

use self::shell::Line;
use self::wildcard::{Fit, HOLE, fit};

const PATH_TOOLS: [&str; 5] = ["read", "write", "edit", "grep", "glob"];
const OTHER_TOOLS: [&str; 2] = ["shell", "ask"];

#[derive(Debug, Clone, Default)]
pub struct Rules(Arc<[Rule]>);

#[derive(Debug, thiserror::Error)]
#[error("the permission rule `{rule}` {problem}")]
pub struct RuleError {
    rule: String,
    problem: String,
}

/// What a call acts on, for rules to judge.
#[derive(Debug, Clone, Copy)]
pub enum Subject<'a> {
    ShellLine(&'a str),
    Read(&'a str),
    Write(&'a str),
    /// A folder whose files are judged one by one.
    Search(&'a str),
    /// One argument of any other tool.
    Text(&'a str),
}

impl<'a> Subject<'a> {
    /// Every string among the arguments.
    pub fn texts(arguments: &'a Value) -> Vec<Self> {
        let values = arguments.as_object().into_iter().flat_map(|fields| fields.values());
        values.filter_map(Value::as_str).map(Self::Text).collect()
    }
}

/// In order of strictness, with the reason.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verdict {
    Allow,
    Ask(String),
    Deny(String),
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Effect {
    Allow,
    Ask,
    Deny,
}

#[derive(Debug)]
struct Rule {
    written: String,
    effect: Effect,
    tool: String,
    pattern: Pattern,
}

#[derive(Debug)]
enum Pattern {
    Any,
    Text(String),
    Path(GlobMatcher),
}

/// How paths in calls become real ones.
pub(crate) trait Paths {
    fn workdir(&self) -> &Path;
    /// With links followed. `None` when the task could not open it anyway.
    fn real(&self, path: &Path) -> Option<PathBuf>;
}

impl Paths for midwatch_isolation::Files {
    fn workdir(&self) -> &Path {
        self.workdir()
    }

    fn real(&self, path: &Path) -> Option<PathBuf> {
        self.resolve(path).ok()
    }
}

impl Rules {
    pub fn parse(permissions: &Permissions) -> Result<Self, RuleError> {
        let Permissions { allow, ask, deny } = permissions;
        let lists = [(Effect::Deny, deny), (Effect::Ask, ask), (Effect::Allow, allow)];
        let rules = lists.into_iter().flat_map(|(effect, list)| {
            list.iter().map(move |rule| {
                Rule::parse(rule, effect).map_err(|problem| RuleError { rule: rule.clone(), problem })
            })
        });
        rules.collect::<Result<_, _>>().map(Self)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn judge(&self, tool: &str, subjects: &[Subject<'_>], paths: &dyn Paths) -> Verdict {
        if self.is_empty() {
            return Verdict::Allow;
        }
        let path = |family: &str, path: &str| self.on_path(&[tool, family], Path::new(path), paths);
        let verdicts = subjects.iter().map(|subject| match *subject {
            Subject::ShellLine(line) => self.on_line(tool, line, paths),
            Subject::Read(file) => path("read", file).verdict(),
            Subject::Write(file) => path("write", file).verdict(),
            Subject::Search(folder) => path("read", folder).objection,
            Subject::Text(text) => self.on_text(tool, text).verdict(),
        });
        verdicts.max().unwrap_or_else(|| self.on_text(tool, "").verdict())
    }

    /// Whether a deny rule fits the call. A bare `read` or `write` is not held against command lines.
    pub fn matches(&self, tool: &str, subjects: &[Subject<'_>], files: &midwatch_isolation::Files) -> bool {
        if matches!(subjects, [Subject::ShellLine(_)])
            && self.0.iter().all(|rule| matches!(rule.pattern, Pattern::Any))
        {
            return self.0.iter().any(|rule| rule.is_about(&[tool, "shell"]));
        }
        self.judge(tool, subjects, files) != Verdict::Allow
    }

    /// For a file that a search has come upon, whose path holds no link.
    pub(crate) fn judge_found(&self, tool: &str, real: &Path, workdir: &Path) -> Verdict {
        self.weigh(&[tool, "read"], |rule| rule.fits_path(real, workdir)).verdict()
    }

    fn on_text(&self, tool: &str, text: &str) -> Weighed {
        self.weigh(&[tool], |rule| rule.fits_text(text))
    }

    fn on_path(&self, tools: &[&str], path: &Path, paths: &dyn Paths) -> Weighed {
        let workdir = paths.workdir();
        let named: PathBuf = workdir.join(path).components().collect();
        let real = paths.real(path).unwrap_or_else(|| named.clone());
        let plain = !named.components().any(|part| part == std::path::Component::ParentDir);
        self.weigh(tools, |rule| {
            let by_name = if plain && rule.effect != Effect::Allow { &named } else { &real };
            rule.fits_path(&real, workdir).max(rule.fits_path(by_name, workdir))
        })
    }

    fn on_line(&self, tool: &str, source: &str, paths: &dyn Paths) -> Verdict {
        if !self.0.iter().any(|rule| rule.is_about(&[tool, "shell", "read", "write"])) {
            return Verdict::Allow;
        }
        let line = Line::parse(source);
        // Rules about `shell` bind every tool that takes a command line.
        let on_command = |command: &str| self.weigh(&[tool, "shell"], |rule| rule.fits_text(command));
        let known = |word: &&String| !word.contains(HOLE);
        let existing = line.named.iter().filter(known).filter(|word| paths.workdir().join(word).exists());
        let on_path = |family, file: &String| self.on_path(&[family], Path::new(file), paths);
        let nothing = line.written.is_empty().then(|| on_command("").verdict());
        (line.written.iter().map(|command| on_command(command).verdict()))
            .chain(nothing)
            .chain(line.implied.iter().map(|command| on_command(command).objection))
            .chain(existing.map(|file| on_path("read", file).objection))
            .chain(line.outputs.iter().filter(known).map(|file| on_path("write", file).verdict()))
            .max()
            .unwrap_or(Verdict::Allow)
    }

    fn weigh(&self, tools: &[&str], fits: impl Fn(&Rule) -> Fit) -> Weighed {
        let mut weighed = Weighed { objection: Verdict::Allow, unlisted: false };
        // Deny rules come first, then ask, then allow.
        for rule in self.0.iter().filter(|rule| rule.is_about(tools)) {
            let fit = fits(rule);
            let why = || match fit {
                Fit::Yes => format!("it matches the rule `{}`", rule.written),
                _ => format!(
                    "it may match the rule `{}`: part of it is only known once it runs, unless written out plainly",
                    rule.written
                ),
            };
            match (rule.effect, fit) {
                (Effect::Allow, Fit::Yes) => weighed.unlisted = false,
                (Effect::Allow, _) => {
                    weighed.unlisted = true;
                    continue;
                }
                (_, Fit::No) => continue,
                (Effect::Ask, _) => weighed.objection = Verdict::Ask(why()),
                (Effect::Deny, _) => weighed.objection = Verdict::Deny(why()),
            }
            break;
        }
        weighed
    }
}

struct Weighed {
    /// What the deny and ask rules say.
    objection: Verdict,
    /// The tool has allow rules, and none of them fits.
    unlisted: bool,
}

impl Weighed {
    fn verdict(self) -> Verdict {
        if self.unlisted { Verdict::Ask("no `allow` rule covers it".into()) } else { self.objection }
    }
}

impl Rule {
    fn parse(written: &str, effect: Effect) -> Result<Self, String> {
        let written = written.trim();
        let (tool, argument) = match written.split_once('(') {
            Some((tool, rest)) => (tool, rest.strip_suffix(')').ok_or("must end with `)`")?.trim()),
            None => (written, "*"),
        };
        let tool = tool.trim().to_lowercase();
        let mut built_in = PATH_TOOLS.into_iter().chain(OTHER_TOOLS);
        // Tools that are loaded later cannot be listed here, but their names all hold an underscore.
        let is_name = tool.chars().all(|c| c.is_ascii_alphanumeric() || "_-*".contains(c));
        if !is_name || !(tool.contains(['_', '*']) || built_in.clone().any(|name| name == tool)) {
            let hint = nearest(&tool, &mut built_in).unwrap_or("shell");
            return Err(format!("names no tool; write it like `{hint}` or `{hint}(PATTERN)`"));
        }
        let pattern = match argument {
            "" => return Err(format!("has an empty pattern; `{tool}` alone matches every call")),
            "*" => Pattern::Any,
            _ if PATH_TOOLS.contains(&tool.as_str()) => Pattern::Path(path_pattern(argument)?),
            _ if tool == "shell" => Pattern::Text(command_pattern(argument)?),
            _ => Pattern::Text(argument.into()),
        };
        Ok(Self { written: written.into(), effect, tool, pattern })
    }

    /// `write` and `edit` are one right under two names.
    fn is_about(&self, tools: &[&str]) -> bool {
        let own = if self.tool == "edit" { "write" } else { &self.tool };
        tools.iter().any(|tool| fit(own, &tool.to_lowercase()) == Fit::Yes)
    }

    fn fits_text(&self, text: &str) -> Fit {
        match &self.pattern {
            Pattern::Any => Fit::Yes,
            Pattern::Text(pattern) => fit(pattern, text),
            Pattern::Path(_) => Fit::No,
        }
    }

    /// A pattern that fits a folder covers all that is in it.
    fn fits_path(&self, path: &Path, workdir: &Path) -> Fit {
        let relative = path.strip_prefix(workdir);
        let Pattern::Path(glob) = &self.pattern else {
            return self.fits_text(&relative.unwrap_or(path).to_string_lossy());
        };
        let fits = match relative {
            Ok(relative) if !Path::new(glob.glob().glob()).has_root() => relative,
            _ => path,
        };
        if fits.ancestors().any(|place| glob.is_match(place)) { Fit::Yes } else { Fit::No }
    }
}

fn command_pattern(pattern: &str) -> Result<String, String> {
    let words: Vec<_> = pattern.split_whitespace().collect();
    if words.iter().any(|word| ["&&", "||", "|", ";"].contains(word)) {
        return Err("holds several commands, but each is judged alone; write one rule for each".into());
    }
    if let Some(start) = pattern.strip_suffix(":*").filter(|start| !start.ends_with("://")) {
        return Ok(format!("{}*", command_pattern(start)?));
    }
    // Commands are compared without their quotes.
    Ok(words.join(" ").replace(['"', '\''], ""))
}

/// As in `.gitignore`, a pattern with no slash in it fits at any depth.
fn path_pattern(pattern: &str) -> Result<GlobMatcher, String> {
    let trimmed = if pattern == "/" { pattern } else { pattern.trim_end_matches('/') };
    let full = if let Some(rest) = trimmed.strip_prefix("~/") {
        let home =
            std::env::home_dir().ok_or("uses `~`, but there is no home folder; write the whole path")?;
        format!("{}/{rest}", globset::escape(&home.to_string_lossy().replace('\\', "/")))
    } else if trimmed == "." {
        "./**".into()
    } else if trimmed.contains('/') {
        trimmed.into()
    } else {
        format!("**/{trimmed}")
    };
    let glob = GlobBuilder::new(full.strip_prefix("./").unwrap_or(&full))
        .literal_separator(true)
        .case_insensitive(cfg!(any(windows, target_os = "macos")))
        .build();
    Ok(glob.map_err(|error| format!("has a bad path pattern: {}", error.kind()))?.compile_matcher())
}
