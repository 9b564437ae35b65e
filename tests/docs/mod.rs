//! The docs keep step with the program.

mod examples;
mod reference;

use std::path::{Path, PathBuf};

fn docs() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("docs")
}

/// The README and each page of the docs, with its text.
fn pages() -> Vec<(PathBuf, String)> {
    let paths = std::fs::read_dir(docs()).unwrap().map(|entry| entry.unwrap().path());
    let pages = paths
        .chain([docs().join("../README.md")])
        .filter(|page| page.extension().is_some_and(|end| end == "md"));
    pages.map(|page| (page.clone(), std::fs::read_to_string(page).unwrap())).collect()
}
