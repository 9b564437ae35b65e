//! Whether branches fit their target and each other. Git is asked once about any set of commits.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use midwatch_config::digest;
use midwatch_isolation::{Merge, Repository};
use midwatch_queue::Store;
use serde::{Deserialize, Serialize};

use super::Size;
use super::work::{Work, paths};
use crate::Result;

/// A branch, tried on its target.
#[derive(Debug, Serialize, Deserialize)]
pub struct Fit {
    pub size: Size,
    pub conflicts: Vec<String>,
    /// The target has all of it already.
    pub is_merged: bool,
    start: String,
    tip: String,
    paths: Vec<String>,
    /// The target's commit, and that with the branch on top.
    landed: Option<(String, String)>,
}

/// `root` is where the stack that `work` is part of began, if the rest of that is still to be accepted.
pub fn fit(
    store: &Store,
    repository: &Repository,
    work: &Work,
    root: Option<&str>,
    head: Option<&str>,
) -> Result<Fit> {
    let question = digest(format!("fit {work:?} {root:?} {head:?}"));
    if let Some(known) = store.git_answer(&question)? {
        return Ok(known);
    }
    let start = work.start(repository, head)?;
    let changes = repository.changes(&start, &work.tip)?;
    let mut fit = Fit {
        size: Size::of(&changes),
        conflicts: Vec::new(),
        is_merged: changes.is_empty(),
        paths: paths(&changes).into_iter().map(str::to_owned).collect(),
        tip: work.tip.clone(),
        landed: None,
        start,
    };
    if let Some(head) = head.filter(|_| !fit.is_merged) {
        let from = root.unwrap_or(&fit.start);
        if from == head {
            fit.landed = Some((head.into(), work.tip.clone()));
        } else {
            let merged = repository.merge(from, head, &work.tip)?;
            fit.is_merged = merged.tree == repository.tree_of(head)?;
            fit.landed = Some((head.into(), repository.trial_commit(&merged.tree, head)?));
            fit.conflicts = merged.conflicts;
        }
    }
    store.keep_git_answer(&question, &fit, Timestamp::now())?;
    Ok(fit)
}

/// The pairs that conflict, by their places in `fits`, with the files. Only those that share a path are tried.
pub fn between(
    store: &Store,
    repository: &Repository,
    fits: &[&Fit],
) -> Result<Vec<(usize, usize, Vec<String>)>> {
    let mut by_path: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (place, fit) in fits.iter().enumerate() {
        fit.paths.iter().for_each(|path| by_path.entry(path).or_default().push(place));
    }
    let mut pairs = BTreeSet::new();
    for (path, places) in &by_path {
        // One branch may have a file where another has a folder.
        let above = path.match_indices('/').filter_map(|(at, _)| by_path.get(&path[..at])).flatten();
        for &other in above.chain(places) {
            pairs.extend(
                places.iter().filter(|one| **one != other).map(|&one| (one.min(other), one.max(other))),
            );
        }
    }
    let merge = |one: &Fit, other: &Fit| {
        let (base, ours, theirs) = match (&one.landed, &other.landed) {
            _ if one.start == other.start => (&one.start, &one.tip, &other.tip),
            (Some((head, ours)), Some((_, theirs)))
                if one.conflicts.is_empty() && other.conflicts.is_empty() =>
            {
                (head, ours, theirs)
            }
            _ => return None,
        };
        Some(Merge { base: base.clone(), ours: ours.clone(), theirs: theirs.clone() })
    };
    let question = |Merge { base, ours, theirs }: &Merge| format!("{base:.16}{ours:.16}{theirs:.16}");
    let (mut found, mut unknown) = (Vec::new(), Vec::new());
    for (one, other) in pairs {
        let Some(merge) = merge(fits[one], fits[other]) else { continue };
        match store.git_answer::<Vec<String>>(&question(&merge))? {
            Some(files) => found.push((one, other, files)),
            None => unknown.push(((one, other), merge)),
        }
    }
    for batch in unknown.chunks(1000) {
        let merged =
            repository.merge_all(&batch.iter().map(|(_, merge)| merge.clone()).collect::<Vec<_>>())?;
        store.write(|| {
            for (((one, other), merge), merged) in batch.iter().zip(merged) {
                store.keep_git_answer(&question(merge), &merged.conflicts, Timestamp::now())?;
                found.push((*one, *other, merged.conflicts));
            }
            Ok(())
        })?;
    }
    found.retain(|(.., files)| !files.is_empty());
    found.sort();
    Ok(found)
}
