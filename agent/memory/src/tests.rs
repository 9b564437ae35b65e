use std::path::Path;

use jiff::Timestamp;
use midwatch_config::{Mask, Paths};
use proptest::prelude::*;

use crate::index::chunks::{LARGEST_CHUNK, chunks};
use crate::*;

struct Rig {
    home: tempfile::TempDir,
    memory: Memory,
    scope: Scope,
}

impl Rig {
    fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        let memory = Memory::new(&Paths::under(home.path()), &[], Mask::default()).unwrap();
        Self { home, memory, scope: Scope::of(Path::new("/project"), false) }
    }

    /// As the user's editor would.
    fn save(&self, kind: Kind, name: &str, text: &str) -> Note {
        let note = self.memory.note(&self.scope, kind, name);
        std::fs::create_dir_all(note.path.parent().unwrap()).unwrap();
        std::fs::write(&note.path, text).unwrap();
        note
    }

    fn find(&self, query: &str) -> Vec<String> {
        names(self.memory.search(&self.scope.view(), query, 10, 100, Timestamp::now()).unwrap())
    }

    fn recall(&self, prompt: &str) -> Vec<String> {
        names(self.memory.recall(&self.scope.view(), prompt, 5, 100, Timestamp::now()).unwrap())
    }

    fn rescan(&self) -> usize {
        self.memory.rescan(&self.scope.view()).unwrap()
    }
}

fn names(found: Vec<Found>) -> Vec<String> {
    found.into_iter().map(|found| found.note.name).collect()
}

#[test]
fn prefixes_accents_identifiers_and_cjk_are_found() {
    let rig = Rig::new();
    let cases: [(&str, &[&str]); 5] = [
        ("\u{feff}Running migrations\r\n", &["migra", "MIGRATION", "runnin"]),
        ("Café in der Straße, Łódź", &["cafe", "cafe\u{301}", "strasse", "lodz"]),
        ("call parseHTTPDate(raw_input)", &["parse_http_date", "http", "rawInput", "parsehttp", "dates"]),
        ("数据库迁移は夜に実行します", &["迁移", "夜", "実行", "数据库"]),
        ("데이터베이스를 Привет", &["데이터", "привет"]),
    ];
    for (number, (text, _)) in cases.iter().enumerate() {
        rig.save(Kind::Wiki, &number.to_string(), text);
    }
    for (number, (_, queries)) in cases.iter().enumerate() {
        queries.iter().for_each(|query| assert_eq!(rig.find(query), [number.to_string()], "{query}"));
    }
}

#[test]
fn rank_is_relevance_then_truth_then_the_last_day() {
    let rig = Rig::new();
    for kind in Kind::ALL.iter().filter(|kind| !matches!(kind, Kind::Agent | Kind::Run)) {
        rig.save(*kind, kind.as_str(), "deploy on fridays");
    }
    let old = rig.save(Kind::Wiki, "z-old", "deploy on fridays").path;
    let then = std::time::SystemTime::now() - std::time::Duration::from_secs(25 * 3600);
    std::fs::File::options().write(true).open(old).unwrap().set_modified(then).unwrap();
    rig.save(Kind::Run, "both", "deploy the canary");
    assert_eq!(rig.find("canary deploy"), ["both", "user", "feedback", "project", "wiki", "z-old"]);
}

#[test]
fn the_index_follows_the_files_and_reads_only_what_changed() {
    let mut rig = Rig::new();
    let notes: Vec<_> =
        (0..60).map(|n| rig.save(Kind::Wiki, &format!("deep/{n}"), &format!("page word{n}x"))).collect();
    assert_eq!([rig.rescan(), rig.rescan()], [60, 0]);
    std::fs::write(&notes[1].path, "rewritten").unwrap();
    std::fs::remove_file(&notes[2].path).unwrap();
    std::fs::write(&notes[3].path, b"\xff not text").unwrap();
    assert_eq!(rig.find("word1x word2x word3x"), [""; 0], "stale text is never served");
    assert_eq!((rig.find("rewritten"), rig.rescan()), (vec!["deep/1".into()], 0));

    let file = index::file_in(&rig.memory.indexes, &rig.scope.0);
    std::fs::write(&file, "not a database, and long enough to be taken for a damaged one".repeat(20))
        .unwrap();
    assert_eq!(rig.find("word4x"), ["deep/4"]);
    rig.memory =
        Memory::new(&Paths::under(rig.home.path()), &["wiki/deep/4*".into()], Mask::default()).unwrap();
    assert_eq!(rig.find("word4x word5x"), ["deep/5"]);
}

#[test]
fn feedback_is_recalled_from_under_a_heap_of_pages_with_the_same_words() {
    let rig = Rig::new();
    rig.save(Kind::Feedback, "why", "The date parser must keep its time zone");
    rig.save(Kind::Wiki, "heap", &"# Page\ndate parser\n".repeat(3000));
    rig.save(Kind::Run, "weak", "a parser of arguments");
    assert_eq!(rig.recall("Fix the date parser"), ["why", "heap"]);
    assert_eq!(rig.recall("Fix the login page"), [""; 0]);
}

#[test]
fn likely_secrets_are_taken_out_whole() {
    let key = ["sk-", "proj-abcdefghij0123456789-KLMNOP"].concat();
    let pem = ["-----BEGIN RSA PRIVATE", " KEY-----\nMIIE\n-----END RSA PRIVATE KEY-----"].concat();
    let text =
        format!("use {key}, {pem}, postgres://me:pw@db/x, PASSWORD=hunter2hunter2 and a token = next_token");
    let scrubbed = secrets::scrub(&Mask::default(), &text).replace(Mask::MARK, "_");
    assert_eq!(scrubbed, "use _, _, postgres://_@db/x, PASSWORD=_ and a token = next_token");
}

#[test]
fn chunks_start_at_headings_outside_code() {
    assert_eq!(chunks("# A\n## B\nb\n```\n# c\n```\n# D\nd\n"), ["# A\n## B\nb\n```\n# c\n```", "# D\nd"]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 48, failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn chunks_are_bounded_and_keep_every_word(text in "(# |[a-zé語]{1,30}|[ \n]){0,40}[ \n]", times in 1..200usize) {
        let text = text.repeat(times);
        prop_assert!(chunks(&text).iter().all(|chunk| chunk.len() <= LARGEST_CHUNK));
        prop_assert!(chunks(&text).iter().flat_map(|chunk| chunk.split_whitespace()).eq(text.split_whitespace()));
    }

    #[test]
    fn any_text_is_a_safe_query_and_finds_itself(text in r#"(\PC|["*^():\-\x00]| NEAR | OR |İ){1,60}"#) {
        let rig = Rig::new();
        rig.save(Kind::User, "it", &format!("{text} anchor {}", "filler ".repeat(30)));
        rig.recall(&text);
        rig.find(&text);
        prop_assert_eq!(rig.find(&format!("anchor {text}")), ["it"]);
    }
}
