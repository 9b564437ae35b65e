//! `grep` and `glob`, on ripgrep's engine.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use async_trait::async_trait;
use globset::{GlobBuilder, GlobMatcher};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::sinks::Bytes;
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder};
use ignore::{DirEntry, WalkBuilder, WalkState};
use midwatch_config::Mask;
use midwatch_isolation::Files;
use midwatch_protocol::ToolSpec;
use serde_json::{Value, json};

use super::{Tool, ToolContext, ToolError, ToolOutput, spec, text};
use crate::rules::Verdict;
use crate::{Rules, Subject, clip};

const DEADLINE: Duration = Duration::from_secs(60);
const MOST_FILES: usize = 1000;
const LINE_BYTES: usize = 400;
const LONGEST_LINE: usize = 64 << 20;

pub(super) struct Search(ToolSpec);

impl Search {
    pub fn grep() -> Self {
        let string = json!({"type": "string"});
        let glob = json!({"type": "string", "description": "Only these files, like *.rs"});
        let description = "Search file contents with a regex. Skips ignored and binary files.";
        Self(spec("grep", description, 1, json!({"pattern": string, "path": string, "glob": glob})))
    }

    pub fn glob() -> Self {
        let string = json!({"type": "string"});
        let description = "List files matching a pattern like **/*.rs. Skips ignored files.";
        Self(spec("glob", description, 1, json!({"pattern": string, "path": string})))
    }
}

#[async_trait(?Send)]
impl Tool for Search {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn read_only(&self) -> bool {
        true
    }

    fn subjects<'a>(&self, arguments: &'a Value) -> Vec<Subject<'a>> {
        vec![Subject::Search(text(arguments, "path"))]
    }

    async fn run(&self, arguments: Value, context: &ToolContext<'_>) -> Result<ToolOutput, ToolError> {
        let files = context.files().await?;
        let root = files.resolve(Path::new(text(&arguments, "path")))?;
        if !root.is_dir() {
            files.open(&root)?;
        }
        let (regex, names) = match (self.0.name.as_str(), text(&arguments, "glob")) {
            ("glob", _) => (None, text(&arguments, "pattern").to_owned()),
            (_, glob) => (Some(regex(text(&arguments, "pattern"))?), at_any_depth(glob)),
        };
        let wanted = Arc::new(());
        let job = Job {
            tool: self.0.name.clone(),
            names: Names::new(&names)?,
            rules: context.rules.clone(),
            mask: context.mask.clone(),
            approved: context.approved,
            limit: context.limit,
            wanted: Arc::downgrade(&wanted),
            files,
            root,
            regex,
        };
        // Not the runtime's own pool, which would wait at exit for a read that never returns.
        let (sender, receiver) = tokio::sync::oneshot::channel();
        std::thread::Builder::new().spawn(move || sender.send(job.run()))?;
        let too_slow = |_| ToolError::failed("The search took too long; give a narrower path.");
        Ok(tokio::time::timeout(DEADLINE, receiver)
            .await
            .map_err(too_slow)?
            .map_err(ToolError::failed)?
            .into())
    }
}

fn regex(pattern: &str) -> Result<RegexMatcher, ToolError> {
    let mut builder = RegexMatcherBuilder::new();
    builder.multi_line(true).crlf(true).line_terminator(Some(b'\n')).size_limit(20 << 20);
    builder
        .build(pattern)
        .map_err(|error| ToolError::Failed(format!("The pattern is not a valid regex: {error}")))
}

fn at_any_depth(glob: &str) -> String {
    let (not, glob) = glob.strip_prefix('!').map_or(("", glob), |rest| ("!", rest));
    match glob {
        "" => "**".into(),
        _ if glob.contains('/') => format!("{not}{glob}"),
        _ => format!("{not}**/{glob}"),
    }
}

struct Names {
    glob: GlobMatcher,
    negated: bool,
}

impl Names {
    fn new(pattern: &str) -> Result<Self, ToolError> {
        let plain = pattern.trim_start_matches('!').trim_start_matches("./");
        let glob = GlobBuilder::new(plain).literal_separator(true).build().map_err(ToolError::failed)?;
        Ok(Self { glob: glob.compile_matcher(), negated: pattern.starts_with('!') })
    }

    /// Models write a pattern from the searched folder or from the top.
    fn include(&self, path: &Path, root: &Path, workdir: &Path) -> bool {
        let from = |base: &Path| path.strip_prefix(base).is_ok_and(|rest| self.glob.is_match(rest));
        let is_absolute = Path::new(self.glob.glob().glob()).has_root();
        let fits = if is_absolute { self.glob.is_match(path) } else { from(root) };
        (fits || (root != workdir && self.glob.glob().glob().contains('/') && from(workdir))) != self.negated
    }
}

struct Job {
    tool: String,
    files: Files,
    root: PathBuf,
    names: Names,
    regex: Option<RegexMatcher>,
    rules: Rules,
    approved: bool,
    mask: Mask,
    limit: usize,
    /// Gone once nobody waits for the result.
    wanted: Weak<()>,
}

#[derive(Default)]
struct Found {
    /// The first by name, so that the same search gives the same result.
    first: Mutex<BTreeSet<PathBuf>>,
    total: AtomicUsize,
    forbidden: AtomicUsize,
}

fn searcher(line_numbers: bool) -> Searcher {
    let mut builder = SearcherBuilder::new();
    builder.binary_detection(BinaryDetection::quit(0)).heap_limit(Some(LONGEST_LINE));
    builder.line_number(line_numbers).build()
}

impl Job {
    fn run(&self) -> String {
        let found = self.walk();
        let mut report = String::new();
        let first = found.first.into_inner().unwrap_or_else(PoisonError::into_inner);
        let whole = first.iter().take_while(|path| self.report(path, &mut report)).count();
        match found.total.into_inner() {
            0 => report += "No matches.\n",
            total if total > whole => {
                report += &format!("[Cut here: {total} files match. Narrow the search.]\n")
            }
            _ => {}
        }
        match found.forbidden.into_inner() {
            0 => report,
            count => format!("{report}[The user's permission rules keep {count} paths out of this search.]"),
        }
    }

    fn walk(&self) -> Found {
        let found = Found::default();
        // Inside a repository, ignore files count up to its top. Elsewhere, only those in the folder do.
        let in_repository =
            self.root.starts_with(self.files.workdir()) && self.files.workdir().join(".git").exists();
        let mut builder = WalkBuilder::new(&self.root);
        builder.hidden(false).git_global(false).require_git(in_repository).parents(in_repository);
        builder.build_parallel().run(|| {
            let (found, regex, mut searcher) = (&found, self.regex.clone(), searcher(false));
            Box::new(move |entry| match entry {
                _ if self.wanted.strong_count() == 0 => WalkState::Quit,
                Ok(entry) if entry.file_type().is_some_and(|kind| kind.is_dir()) => {
                    let is_git = entry.depth() > 0 && entry.file_name() == ".git";
                    let enter = !is_git && self.files.resolve(entry.path()).is_ok();
                    if enter { WalkState::Continue } else { WalkState::Skip }
                }
                Ok(entry) => {
                    self.visit(entry, regex.as_ref(), &mut searcher, found);
                    WalkState::Continue
                }
                Err(_) => WalkState::Continue,
            })
        });
        found
    }

    /// For speed this opens the file directly, but only to learn whether it matches.
    /// Whatever the model sees is opened again through the sandbox's rules.
    fn visit(&self, entry: DirEntry, regex: Option<&RegexMatcher>, searcher: &mut Searcher, found: &Found) {
        let (path, workdir) = (entry.path(), self.files.workdir());
        if entry.depth() > 0 && !self.names.include(path, &self.root, workdir) {
            return;
        }
        let allowed = self.rules.is_empty()
            || match self.rules.judge_found(&self.tool, path, workdir) {
                Verdict::Allow => true,
                Verdict::Ask(_) => self.approved,
                Verdict::Deny(_) => false,
            };
        if !allowed {
            found.forbidden.fetch_add(1, Relaxed);
            return;
        }
        let mut matches = regex.is_none();
        if let Some(regex) = regex.filter(|_| entry.file_type().is_some_and(|kind| kind.is_file())) {
            // An unreadable file has no matches.
            let _ = searcher.search_path(regex, path, FirstMatch(&mut matches));
        }
        if matches && self.files.resolve(path).is_ok() {
            found.total.fetch_add(1, Relaxed);
            let mut first = found.first.lock().unwrap_or_else(PoisonError::into_inner);
            first.insert(entry.into_path());
            if first.len() > MOST_FILES {
                first.pop_last();
            }
        }
    }

    /// Returns whether all that this file has to show fitted.
    fn report(&self, path: &Path, report: &mut String) -> bool {
        let name = path.strip_prefix(self.files.workdir()).unwrap_or(path).display();
        let mut fitted = true;
        let mut add = |line: String| {
            fitted = report.len() + line.len() <= self.limit;
            report.extend(fitted.then_some(line));
            fitted
        };
        let Some(regex) = &self.regex else { return add(format!("{name}\n")) };
        let show = Bytes(|number, line| {
            let line = String::from_utf8_lossy(line.trim_ascii_end());
            let line = self.mask.apply(&line);
            let more = if line.len() > LINE_BYTES { " [line cut]" } else { "" };
            Ok(add(format!("{name}:{number}:{}{more}\n", clip::head(&line, LINE_BYTES))))
        });
        if let Ok(file) = self.files.open(path) {
            // A file that has changed since the walk shows what it still can.
            let _ = searcher(true).search_file(regex, &file, show);
        }
        fitted
    }
}

struct FirstMatch<'a>(&'a mut bool);

impl grep_searcher::Sink for FirstMatch<'_> {
    type Error = std::io::Error;

    fn matched(&mut self, _: &Searcher, _: &grep_searcher::SinkMatch<'_>) -> std::io::Result<bool> {
        *self.0 = true;
        Ok(false)
    }
}
