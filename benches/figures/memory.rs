//! Memory at scale. The text is the source of the crates in `CARGO_HOME`.

use std::path::{Path, PathBuf};
use std::time::Instant;

use jiff::Timestamp;
use midwatch_config::{Mask, Paths};
use midwatch_memory::{Memory, Scope};

use crate::measure::*;
use crate::support::*;

const FILES: usize = 10_000;
const CHUNKS_A_FILE: usize = 10;
const CHUNK_BYTES: usize = 800;
const QUERIES: [&str; 8] = [
    "self",
    "let mut result",
    "parse date",
    "connection timeout",
    "deseriali",
    "TcpStream",
    "unsafe pointer alignment",
    "re",
];
const PROMPT: &str =
    "Fix the date parser: it returns an error for a string with a time zone offset. Add a test.";

/// Up to 200 KB of each file, so that generated tables do not crowd out code and prose.
fn real_text() -> impl Iterator<Item = String> {
    let home = std::env::var_os("CARGO_HOME")
        .map_or_else(|| std::env::home_dir().unwrap().join(".cargo"), PathBuf::from);
    let walk = ignore::WalkBuilder::new(home.join("registry/src"))
        .standard_filters(false)
        .sort_by_file_name(Ord::cmp)
        .build();
    let sources =
        walk.flatten().filter(|file| file.path().extension().is_some_and(|end| end == "rs" || end == "md"));
    sources.filter_map(|file| std::fs::read_to_string(file.path()).ok()).flat_map(|text| {
        let (mut chunks, mut chunk) = (Vec::new(), String::new());
        // Indented, no line is taken for a heading or a fence.
        for line in text[..text.floor_char_boundary(200_000)].lines().filter(|line| line.len() < CHUNK_BYTES)
        {
            chunk.extend([" ", line, "\n"]);
            chunks.extend((chunk.len() >= CHUNK_BYTES).then(|| std::mem::take(&mut chunk)));
        }
        chunks
    })
}

fn write_pages(folder: &Path) {
    std::fs::create_dir_all(folder).unwrap();
    let mut text = real_text();
    for file in 0..FILES {
        let section =
            |_| format!("# \n{}", text.next().expect("CARGO_HOME has too little source; run `cargo fetch`"));
        std::fs::write(
            folder.join(format!("{file}.md")),
            (0..CHUNKS_A_FILE).map(section).collect::<String>(),
        )
        .unwrap();
    }
}

pub fn large() {
    let model = Model::playing([say("Done.")]);
    let (off, full) = (scene(Some(&model)), scene(Some(&model)));
    off.write(".midwatch/config.toml", "memory.enabled = false");
    let memory = Memory::new(&Paths::under(&full.root.join("midwatch")), &[], Mask::default()).unwrap();
    let scopes = Scope::of(&full.repo, false).view();
    write_pages(&memory.folder(&scopes[0]).join("wiki"));

    report(
        "Memory: indexing 100,000 chunks in 10,000 files",
        timed(|| assert_eq!(memory.rescan(&scopes).unwrap(), FILES)),
    );
    report(
        "Memory: an unchanged rescan",
        median((0..9).map(|_| timed(|| assert_eq!(memory.rescan(&scopes).unwrap(), 0)))),
    );
    let search = |query| {
        timed(|| assert_eq!(memory.search(&scopes, query, 10, 300, Timestamp::now()).unwrap().len(), 10))
    };
    let searches = QUERIES.map(|query| median((0..9).map(|_| search(query))));
    report("Memory: a search, median of 8 queries", median(searches));
    report("Memory: the slowest of them", searches.into_iter().max().unwrap());
    report(
        "Memory: `memory search`, with its rescan",
        median_run(&full, 9, &["memory", "search", "parse date"]),
    );
    let recall = |_| timed(|| memory.recall(&scopes, PROMPT, 5, 700, Timestamp::now()).unwrap());
    report("Memory: the notes for a new task", median((0..31).map(recall)));

    let launch = |scene: &Scene| {
        let began = Instant::now();
        scene.ok(&["run", "--json", PROMPT]);
        model.exchanges().last().unwrap().0 - began
    };
    let (without, with): (Vec<_>, Vec<_>) = (0..31).map(|_| (launch(&off), launch(&full))).unzip();
    assert_has(model.requests().last().unwrap().prompt(), "Notes from earlier work");
    report("`run`, launch to first request, memory off", median(without));
    report("The same with 100,000 chunks", median(with));
}
