//! What each release stored still opens, whole. `make.sh` makes the archives.

use crate::support::*;

/// Later releases may add fields, and lose or change none.
#[track_caller]
fn assert_within(old: &Value, new: &Value, place: &str) {
    match (old, new) {
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter().for_each(|(key, field)| assert_within(field, &new[key], &format!("{place}.{key}")))
        }
        (Value::Array(old), Value::Array(new)) => {
            assert_eq!(old.len(), new.len(), "{place}");
            old.iter().zip(new).for_each(|(old, new)| assert_within(old, new, place))
        }
        _ => assert_eq!(old, new, "{place}"),
    }
}

fn values(text: &str) -> Value {
    serde_json::Deserializer::from_str(text).into_iter::<Value>().map(Result::unwrap).collect()
}

fn opens_whole(release: &str) {
    let mut scene = Scene::new();
    let archive = format!("{}/tests/stored/{release}.tar.gz", env!("CARGO_MANIFEST_DIR"));
    Ran::of(scene.program("tar", &["-xzf", &archive, "-C", ".."]).spawn().unwrap()).exits(0);
    scene.set("MIDWATCH_HOME", &format!("{}/home", scene.root.display()));
    let expected: Vec<_> = scene.root.join("expected").read_dir().unwrap().flatten().collect();
    assert!(expected.len() >= 10);
    for file in expected {
        let command = file.file_name().into_string().unwrap();
        let new = scene.ok(&command.split(' ').chain(["--json"]).collect::<Vec<_>>()).stdout;
        assert_within(&values(&std::fs::read_to_string(file.path()).unwrap()), &values(&new), &command);
    }
    assert_has(
        scene.ok(&["add", "/greet", "--dry-run", "--json", "--agent", "own"]).stdout,
        "Greet the reader.",
    );
    assert_has(scene.ok(&["memory", "search", "dates"]).stdout, "Dates are in UTC");
    assert_has(scene.ok(&["taste", "list"]).stdout, "Leave no debugging output");
    assert_has(scene.ok(&["search", "mended"]).stdout, "Fix the parser");
    assert_eq!(scene.add(&["--shell", "true", "--key", "again"]), "2");
    assert_eq!(scene.add(&["--shell", "true"]), "8");
    assert_eq!(scene.ok(&["daemon", "status", "--json"]).json()["warnings"], json!([]));
}

#[test]
fn release_0_1_0() {
    opens_whole("0.1.0");
}
