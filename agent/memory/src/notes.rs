//! Notes are Markdown files, at `SCOPE/KIND/NAME.md`. The files are the truth, and the index follows them.

use std::path::PathBuf;

use globset::{Glob, GlobSet, GlobSetBuilder};
use jiff::Timestamp;
use midwatch_config::{Mask, Paths, digest, read_text, words, write_private};
use midwatch_protocol::{TaskId, one_line};
use serde::Serialize;

use crate::error::remove_if_present;
use crate::files::{self, markdown_files, stamp_of};
use crate::index::{self, Document, Hit, Index, Query, healing};
use crate::{Error, Result, Scope, secrets};

pub const MAX_NOTE_BYTES: usize = 1 << 20;
/// Up to this many notes of a kind are each looked at when a task starts. Of more, only their folder is.
const FEW: usize = 40;
const MOST_RUNS_RECALLED: usize = 2;

words!(Kind {
    User = "user",
    Feedback = "feedback",
    Project = "project",
    Agent = "agent",
    Wiki = "wiki",
    Run = "run",
    /// What an agent wants remembered. It is not indexed, so no task can find it.
    Pending = "pending",
});

impl Kind {
    fn priority(self) -> u8 {
        match self {
            Self::User => 80,
            Self::Feedback => 70,
            Self::Project => 60,
            Self::Agent | Self::Wiki | Self::Run | Self::Pending => 50,
        }
    }

    pub(crate) fn is_users_word(self) -> bool {
        matches!(self, Self::User | Self::Feedback | Self::Project)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Note {
    #[serde(skip)]
    pub scope: Scope,
    pub level: &'static str,
    pub kind: Kind,
    pub name: String,
    pub path: PathBuf,
}

impl Note {
    pub fn text(&self) -> Result<String> {
        Ok(read_text(&self.path, MAX_NOTE_BYTES as u64)?)
    }

    fn source(&self) -> String {
        format!("{}/{}", self.kind, self.name)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Found {
    #[serde(flatten)]
    pub note: Note,
    pub score: f64,
    pub text: String,
}

/// The name of a task's notes, of whatever kind.
pub fn task_note(id: TaskId) -> String {
    format!("task-{id}")
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Look {
    Glance,
    Thorough,
}

#[derive(Clone)]
pub struct Memory {
    root: PathBuf,
    pub(crate) indexes: PathBuf,
    exclude: Option<GlobSet>,
    /// Changes with the globs, so that they take effect at once.
    exclude_stamp: String,
    mask: Mask,
}

impl Memory {
    /// Touches no file.
    pub fn new(paths: &Paths, exclude: &[String], mask: Mask) -> Result<Self> {
        let globs = || {
            let mut globs = GlobSetBuilder::new();
            exclude.iter().try_for_each(|glob| Glob::new(glob).map(|glob| _ = globs.add(glob)))?;
            globs.build()
        };
        let globs = (!exclude.is_empty()).then(globs).transpose();
        Ok(Self {
            root: paths.state.join("memory"),
            indexes: paths.state.join("index"),
            exclude: globs
                .map_err(|error| Error::Refused(format!("fix `memory.exclude` in your settings: {error}")))?,
            exclude_stamp: exclude.join("\n"),
            mask,
        })
    }

    pub fn folder(&self, scope: &Scope) -> PathBuf {
        self.root.join(&scope.0)
    }

    fn kind_folder(&self, scope: &Scope, kind: Kind) -> PathBuf {
        midwatch_config::join_in_any_case(&self.folder(scope), kind.as_str())
    }

    /// Files among the notes that are not notes.
    pub fn strays(&self, scopes: &[Scope]) -> Vec<PathBuf> {
        let notes: std::collections::HashSet<_> =
            self.list(scopes, Kind::ALL).into_iter().map(|note| note.path).collect();
        let of = |scope| {
            let names = files::files_below(&self.folder(scope)).into_iter().map(|(name, _)| name);
            let paths = names.map(move |name| self.folder(scope).join(name));
            paths.filter(|path| !notes.contains(path) && *path != self.taste_file(scope)).collect::<Vec<_>>()
        };
        scopes.iter().flat_map(of).collect()
    }

    pub(crate) fn scopes(&self) -> Vec<Scope> {
        let entries = std::fs::read_dir(&self.root).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok().map(Scope)).collect()
    }

    /// `text` without secrets or control codes.
    pub fn scrub(&self, text: &str) -> String {
        secrets::scrub(&self.mask, text)
    }

    /// Where a note is, or would be.
    pub fn note(&self, scope: &Scope, kind: Kind, name: &str) -> Note {
        let path = self.kind_folder(scope, kind).join(files::file_name(name));
        Note { scope: scope.clone(), level: scope.level(), kind, name: name.into(), path }
    }

    /// A new note, named after its text.
    pub fn add(&self, scope: &Scope, kind: Kind, text: &str) -> Result<Note> {
        let text = self.scrub(checked(text)?);
        let start = one_line(&text, 200).to_lowercase();
        let words =
            start.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| (1..16).contains(&word.len()));
        let name: String = words.take(4).flat_map(|word| [word, "-"]).collect();
        let note = self.note(scope, kind, &format!("{name}{:.8}", digest(&text)));
        self.write(&note, &text).map(|()| note)
    }

    /// Adds a paragraph to a note, unless it is there already.
    pub fn append(&self, note: &Note, paragraph: &str) -> Result<()> {
        let (old, new) =
            (if note.path.exists() { note.text()? } else { String::new() }, self.scrub(paragraph));
        if format!("\n{old}\n").contains(&format!("\n{}\n", new.trim())) {
            return Ok(());
        }
        self.write(note, &format!("{}\n\n{new}", old.trim()))
    }

    pub fn write(&self, note: &Note, text: &str) -> Result<()> {
        let text = self.scrub(checked(text)?) + "\n";
        self.change(note, || Ok(write_private(&note.path, text.as_bytes())?))
    }

    /// Makes a pending note one that tasks can find.
    pub fn keep(&self, pending: &Note) -> Result<Note> {
        let kept = self.note(&pending.scope, Kind::Agent, &pending.name);
        self.append(&kept, &pending.text()?)?;
        remove_if_present(&pending.path).map(|()| kept)
    }

    pub fn forget(&self, notes: &[Note]) -> Result<()> {
        notes.iter().try_for_each(|note| self.change(note, || remove_if_present(&note.path)))?;
        let indexed: Vec<_> = notes.iter().filter(|note| note.kind != Kind::Pending).collect();
        for same in indexed.chunk_by(|one, next| one.scope == next.scope) {
            self.with_indexes(std::slice::from_ref(&same[0].scope), |indexes| {
                indexes.iter().try_for_each(Index::compact)
            })?;
        }
        Ok(())
    }

    /// Forgets all that came of these tasks, in every project.
    pub fn forget_tasks(&self, ids: &[TaskId]) -> Result<()> {
        let names: std::collections::HashSet<_> = ids.iter().map(|id| task_note(*id)).collect();
        for scope in self.scopes().into_iter().filter(|_| !ids.is_empty()) {
            let mut notes = self.list(std::slice::from_ref(&scope), Kind::ALL);
            notes.retain(|note| names.contains(&note.name));
            self.forget(&notes)?;
            if self.taste_file(&scope).exists() {
                self.change_taste(&scope, Timestamp::MIN, |taste| {
                    taste.forget_tasks(ids);
                    Ok(())
                })?;
            }
        }
        Ok(())
    }

    /// Every note of these kinds, the excluded ones too.
    pub fn list(&self, scopes: &[Scope], kinds: &[Kind]) -> Vec<Note> {
        let mut notes = Vec::new();
        for (scope, kind) in scopes.iter().flat_map(|scope| kinds.iter().map(move |kind| (scope, *kind))) {
            let mut files = markdown_files(&self.kind_folder(scope, kind));
            files.sort_by_cached_key(|(name, file)| (file.modified().ok(), name.clone()));
            notes.extend(files.iter().map(|(name, _)| self.note(scope, kind, name)));
        }
        notes
    }

    /// Brings the indexes up to date with every file. Returns how many files were read or found gone.
    pub fn rescan(&self, scopes: &[Scope]) -> Result<usize> {
        let scopes = self.existing(scopes);
        self.with_indexes(&scopes, |indexes| self.refresh(&scopes, indexes, Look::Thorough))
    }

    /// Best first, each with about `bytes` of its text.
    pub fn search(
        &self,
        scopes: &[Scope],
        text: &str,
        most: usize,
        bytes: usize,
        now: Timestamp,
    ) -> Result<Vec<Found>> {
        self.find(scopes, &Query::typed(text), bytes, now, |hits| hits.truncate(most))
    }

    /// The notes that bear on a task. The user's own word needs less in common with it than other notes do.
    pub fn recall(
        &self,
        scopes: &[Scope],
        prompt: &str,
        most: usize,
        bytes: usize,
        now: Timestamp,
    ) -> Result<Vec<Found>> {
        let query = Query::prompt(prompt);
        let words = query.word_count();
        let needed =
            |kind: Kind| if kind.is_users_word() { 1 + words / 24 } else { words.div_ceil(3).clamp(2, 4) };
        self.find(scopes, &query, bytes, now, |hits| {
            hits.retain(|(note, hit)| hit.matched >= needed(note.kind));
            // A schedule leaves a run note every night, and those must not crowd out what the user said.
            hits.sort_by_key(|(note, _)| !note.kind.is_users_word());
            let mut runs = 0;
            hits.retain(|(note, _)| {
                runs += usize::from(note.kind == Kind::Run);
                note.kind != Kind::Run || runs <= MOST_RUNS_RECALLED
            });
            hits.truncate(most);
        })
    }

    fn find(
        &self,
        scopes: &[Scope],
        query: &Query,
        bytes: usize,
        now: Timestamp,
        choose: impl Fn(&mut Vec<(Note, Hit)>),
    ) -> Result<Vec<Found>> {
        let scopes = self.existing(if query.word_count() == 0 { &[] } else { scopes });
        self.with_indexes(&scopes, |indexes| {
            self.refresh(&scopes, indexes, Look::Glance)?;
            let attempt = || {
                let (mut found, mut is_current) = (Vec::new(), true);
                let hits = index::search(indexes, query, now)?.into_iter().filter_map(|hit| {
                    let (kind, name) = hit.source.split_once('/')?;
                    let note = self.note(&scopes[hit.index], kind.parse().ok()?, name);
                    Some((note, hit))
                });
                let mut hits = hits.collect();
                choose(&mut hits);
                for (note, hit) in hits {
                    is_current &= indexes[hit.index].stamp(&hit.source)? == stamp_of(&note.path);
                    found.push(Found { note, score: hit.score, text: query.excerpt(&hit.text, bytes) });
                }
                Ok::<_, Error>((found, is_current))
            };
            // A glance can miss an edit, but what it misses is never served.
            match attempt()? {
                (found, true) => Ok(found),
                _ => self.refresh(&scopes, indexes, Look::Thorough).and_then(|_| Ok(attempt()?.0)),
            }
        })
    }

    /// Those that have a folder or an index.
    fn existing(&self, scopes: &[Scope]) -> Vec<Scope> {
        let exists =
            |scope: &&Scope| self.folder(scope).is_dir() || index::file_in(&self.indexes, &scope.0).exists();
        scopes.iter().filter(exists).cloned().collect()
    }

    fn with_indexes<T>(&self, scopes: &[Scope], work: impl Fn(&[Index]) -> Result<T>) -> Result<T> {
        let files: Vec<_> = scopes.iter().map(|scope| index::file_in(&self.indexes, &scope.0)).collect();
        healing(&files, || work(&files.iter().map(|file| Index::open(file)).collect::<Result<Vec<_>>>()?))
    }

    fn folder_stamp(&self, scope: &Scope, kind: Kind) -> String {
        stamp_of(&self.kind_folder(scope, kind)).unwrap_or_default() + &self.exclude_stamp
    }

    fn refresh(&self, scopes: &[Scope], indexes: &[Index], look: Look) -> Result<usize> {
        let mut changes = 0;
        for (scope, index) in scopes.iter().zip(indexes) {
            for kind in Kind::ALL.iter().copied().filter(|kind| *kind != Kind::Pending) {
                let (stamp, known) = (self.folder_stamp(scope, kind), index.stamp(kind.as_str())?);
                if look == Look::Glance && known.as_ref() == Some(&stamp) {
                    continue;
                }
                let files = markdown_files(&self.kind_folder(scope, kind));
                let mut present: Vec<_> =
                    files.iter().map(|(name, file)| (format!("{kind}/{name}"), files::stamp(file))).collect();
                present.retain(|(source, _)| !self.is_excluded(source));
                let read = |source: &str| {
                    Ok(self.document(&self.note(scope, kind, &source[kind.as_str().len() + 1..])))
                };
                let (read, gone) = index.sync(&format!("{kind}/"), &present, read)?;
                changes += read + gone;
                // A folder with no stamp is looked into at every glance.
                let wanted = Some(stamp).filter(|_| kind == Kind::Run || !(1..=FEW).contains(&files.len()));
                if wanted != known {
                    index.write(|change| match &wanted {
                        Some(stamp) => change.put(kind.as_str(), stamp, None),
                        None => change.remove(kind.as_str()),
                    })?;
                }
            }
        }
        Ok(changes)
    }

    fn is_excluded(&self, source: &str) -> bool {
        self.exclude.as_ref().is_some_and(|globs| globs.is_match(files::file_name(source)))
    }

    /// A file that is too large, or is not text, has none.
    fn document(&self, note: &Note) -> Option<Document> {
        let at = note.path.metadata().ok()?.modified().ok()?.try_into().ok()?;
        Some(Document { text: self.scrub(&note.text().ok()?), at, priority: note.kind.priority() })
    }

    /// Changes one file and its place in the index together, so that no rescan is needed.
    fn change(&self, note: &Note, act: impl Fn() -> Result<()>) -> Result<()> {
        let (Note { scope, kind, .. }, source) = (note, note.source());
        if *kind == Kind::Pending {
            return act();
        }
        self.with_indexes(std::slice::from_ref(scope), |indexes| {
            indexes[0].write(|change| {
                let was_current = indexes[0].stamp(kind.as_str())? == Some(self.folder_stamp(scope, *kind));
                act()?;
                if was_current && *kind == Kind::Run {
                    change.put(kind.as_str(), &self.folder_stamp(scope, *kind), None)?;
                }
                match stamp_of(&note.path).filter(|_| !self.is_excluded(&source)) {
                    Some(stamp) => change.put(&source, &stamp, self.document(note)),
                    None => change.remove(&source),
                }
            })
        })
    }
}

fn checked(text: &str) -> Result<&str> {
    match text.trim() {
        "" => Err(Error::Refused("the note is empty; say what to remember".into())),
        text if text.len() >= MAX_NOTE_BYTES => {
            Err(Error::Refused("a note holds less than 1 MiB; split it up".into()))
        }
        text => Ok(text),
    }
}
