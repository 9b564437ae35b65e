//! The file tools.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::rig::*;

async fn edit(rig: &Rig, path: &str, old: &str, new: &str) -> String {
    rig.call("edit", json!({"path": path, "old": old, "new": new})).await
}

#[tokio::test]
async fn an_edit_keeps_every_other_byte_the_mode_and_the_links() {
    let rig = Rig::new();
    rig.put("real", b"\xef\xbb\xbfone\r\ntwo\r\ncaf\xe9 \r\nend");
    fs::set_permissions(rig.path("real"), fs::Permissions::from_mode(0o750)).unwrap();
    symlink("real", rig.path("soft")).unwrap();
    assert_eq!(edit(&rig, "soft", "one\ntwo", "1\n2").await, "ok, saved soft");
    fs::hard_link(rig.path("real"), rig.path("hard")).unwrap();
    edit(&rig, "hard", "end", "$1").await;
    assert_eq!(fs::read(rig.path("real")).unwrap(), b"\xef\xbb\xbf1\r\n2\r\ncaf\xe9 \r\n$1");
    assert_eq!(rig.path("real").metadata().unwrap().permissions().mode() & 0o777, 0o750);
    assert!(rig.path("soft").is_symlink());
}

#[tokio::test]
async fn an_edit_that_misses_says_why_and_changes_nothing() {
    let rig = Rig::new();
    let content = "let a = 1;\nlet total = a + b;\nlet a = 1;\n";
    rig.put("f", content);
    assert_has(&edit(&rig, "f", "let total = a + c;", "").await, "from line 2:\nlet total = a + b;");
    assert_has(&edit(&rig, "f", "let a = 1;", "").await, "lines [1, 3]");
    assert_has(&edit(&rig, "f", "", "x").await, "old is empty");
    assert_has(&edit(&rig, "f", "total", "total").await, "the same");
    assert_has(&edit(&rig, "absent", "a", "b").await, "No such file");
    assert_eq!(rig.get("f"), content);
    assert_has(
        &rig.call("edit", json!({"path": "f", "old": "1", "new": "2", "all": true})).await,
        "2 places",
    );
}

#[tokio::test]
async fn what_is_read_can_be_written_back_unchanged() {
    let rig = Rig::new();
    for content in ["\u{feff}a\r\nb\r\n", "a\n\n\tb", "\n"] {
        rig.put("f", content);
        let shown = rig.call("read", json!({"path": "f"})).await;
        assert!(!shown.contains(['\r', '\u{feff}']));
        rig.call("write", json!({"path": "f", "content": shown})).await;
        assert_eq!(rig.get("f"), content);
    }
    rig.put("f", b"caf\xe9\n");
    let shown = rig.call("read", json!({"path": "f"})).await;
    assert_has(&rig.call("write", json!({"path": "f", "content": shown})).await, "not UTF-8");
    rig.call("write", json!({"path": "new/folder/f", "content": "x"})).await;
    assert_eq!(rig.get("new/folder/f"), "x");
}

#[tokio::test]
async fn reading_pages_and_explains_odd_files() {
    let rig = Rig::new();
    rig.put("three", "a\nb\nc");
    rig.put("empty", "");
    rig.put("binary", b"a\0b");
    rig.put("image", b"\xff\xd8\xff");
    rig.put("wide", "é".repeat(100_000));
    rig.call("shell", json!({"command": "mkfifo pipe"})).await;
    let cases = [
        (json!({"path": "three", "offset": 2, "limit": 1}), "b\n[Lines 2-2. There is more from offset 3.]"),
        (json!({"path": "three", "offset": 1e30}), "only 3 lines"),
        (json!({"path": "empty"}), "(empty)"),
        (json!({"path": "binary"}), "not UTF-8 text"),
        (json!({"path": "image"}), "cannot see images"),
        (json!({"path": "wide"}), "é\n[Line 1 is cut here"),
        (json!({"path": "pipe"}), "not a regular file"),
        (json!({"path": "."}), "not a regular file"),
    ];
    for (arguments, expected) in cases {
        assert_has(&rig.call("read", arguments).await, expected);
    }
    assert_eq!(rig.call("read", json!({"path": "three", "offset": 2})).await, "b\nc");
}

#[tokio::test]
async fn a_50_mb_file_is_read_searched_and_edited() {
    let rig = Rig::new();
    let filler = format!("{}\n", "x".repeat(999)).repeat(50_000);
    rig.put("big", format!("{filler}needle\n"));
    assert_has(&rig.call("read", json!({"path": "big"})).await, "more from offset 31.");
    assert_eq!(rig.call("read", json!({"path": "big", "offset": 50_001})).await, "needle\n");
    assert_eq!(rig.call("grep", json!({"pattern": "needle"})).await, "big:50001:needle\n");
    edit(&rig, "big", "needle", "pin").await;
    assert!(rig.get("big") == format!("{filler}pin\n"));
}

#[tokio::test]
async fn searches_are_sorted_capped_and_skip_what_git_ignores() {
    let rig = Rig::new();
    rig.call("shell", json!({"command": "git init -q . && mkfifo pipe.rs"})).await;
    fs::write(rig.folder.path().join(".gitignore"), "*").unwrap();
    rig.put(".gitignore", "target\n");
    for name in ["top.rs", "src/b.rs", "src/a.rs", "src/target/c.rs", ".ci/run", ".git/note"] {
        rig.put(name, "one\r\nneedle\r\n");
    }
    rig.put("binary", "\0needle");
    let cases = [
        (
            "grep",
            json!({"pattern": "^needle$"}),
            ".ci/run:2:needle\nsrc/a.rs:2:needle\nsrc/b.rs:2:needle\ntop.rs:2:needle\n",
        ),
        ("grep", json!({"pattern": "(?i)NEE", "glob": "a.{rs,py}"}), "src/a.rs:2:needle\n"),
        ("grep", json!({"pattern": "needle", "glob": "!*.rs"}), ".ci/run:2:needle\n"),
        ("grep", json!({"pattern": "one", "path": "top.rs"}), "top.rs:1:one\n"),
        ("glob", json!({"pattern": "t*.rs"}), "top.rs\n"),
        ("glob", json!({"pattern": "**/*.rs", "path": "src"}), "src/a.rs\nsrc/b.rs\n"),
        ("glob", json!({"pattern": rig.path("src/a*")}), "src/a.rs\n"),
    ];
    for (name, arguments, expected) in cases {
        assert_eq!(rig.call(name, arguments).await, expected);
    }
    assert_has(&rig.call("grep", json!({"pattern": "("})).await, "not a valid regex");
    assert_has(&rig.call("glob", json!({"pattern": "*", "path": "absent"})).await, "No such file");
    rig.put("many", "needle\n".repeat(100_000));
    let capped = rig.call("grep", json!({"pattern": "needle"})).await;
    assert!(capped.len() < 30_100 && capped.contains("5 files match"));
}
