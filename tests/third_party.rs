//! A whole night and morning on someone else's code.

use crate::accepting::{obedient, reported};
use crate::support::*;

#[test]
#[ignore = "needs pytest, and the unpacked source of inflection 0.5.1, named by INFLECTION_SOURCE"]
fn thirty_tasks_are_reported_rightly_and_the_base_stays_green() {
    let model = obedient();
    let scene = Scene::with(&model);
    let source = format!("{}/.", std::env::var("INFLECTION_SOURCE").unwrap());
    Ran::of(scene.program("cp", &["-r", &source, "."]).spawn().unwrap()).exits(0);
    scene.write(".gitignore", "__pycache__\n");
    scene.git(&["add", "."]);
    scene.git(&["commit", "-qm", "Import"]);

    // The scene has another home, so the sandbox must be told of a Python that lives in the real one.
    let python = scene.program("python3", &["-c", "import sys; print(sys.prefix)"]).spawn().unwrap();
    let python = Ran::of(python).exits(0).stdout.trim().to_owned();
    let verify = format!("{python}/bin/python3 -m pytest -q -p no:cacheprovider");
    let edit = |change: &str| format!("sed -i \"{change}\" inflection/__init__.py");
    let test = |name: &str, claim: &str| {
        format!("printf 'import inflection as i\\ndef test():\\n    assert {claim}\\n' > test_{name}.py")
    };
    let mut tasks = vec![
        ("Release 0.6.0".to_owned(), edit("s/0.5.1/0.6.0/"), "ready"),
        ("Release 1.0.0".into(), edit("s/0.5.1/1.0.0/"), "ready"),
        ("Rename _irregular".into(), edit("s/_irregular/_exception/"), "ready"),
        ("Test _irregular".into(), test("helper", "i._irregular"), "ready"),
        (
            "Simplify dasherize".into(),
            edit("s/return word.replace('_', '-')/return word/")
                + "; sed -i 's/^def test_dasherize/@pytest.mark.skip\\n&/' test_inflection.py",
            "flagged",
        ),
        ("Simplify ordinal".into(), edit("s/\\\"st\\\"/\\\"th\\\"/"), "failed"),
        ("Look for dead code".into(), "true".into(), "nothing_to_do"),
        ("Rewrite the README".into(), "echo Inflection > README.rst".into(), "flagged"),
        ("Publish".into(), "git push origin".into(), "needs_answer"),
    ];
    tasks.extend((4..25).map(|n| {
        (
            format!("Test the ordinal of 1{n:02}"),
            test(&format!("n{n}"), &format!("i.ordinalize(1{n:02})[:3] == \"1{n:02}\"")),
            "ready",
        )
    }));
    scene.configure("[limits]\nverify_rounds = 0\n[permissions]\nask = ['shell(git push *)']");
    tasks.iter().for_each(|(title, command, _)| {
        drop(scene.add(&[command, "--title", title, "--verify", &verify, "--read", &python]))
    });
    scene.run(&["wait", "--all"]);
    scene.commit("README.rst", "Rewritten overnight.\n");

    let mut items = reported(&scene, &["id", "group", "conflicts_with", "base_conflicts", "flags"]);
    items.as_array_mut().unwrap().sort_by_key(|item| item[0].as_i64());
    let expected = tasks.iter().zip(1..).map(|((.., group), id)| {
        let rivals = Vec::from_iter((id <= 2).then(|| 3 - id));
        let flags = Vec::from_iter((id == 5).then_some("tests skipped: test_inflection.py"));
        json!([id, group, rivals, Vec::from_iter((id == 8).then_some("README.rst")), flags])
    });
    assert_eq!(items, expected.collect::<Value>());
    for format in ["text", "markdown", "html"] {
        let file = format!("{}/report.{format}", env!("CARGO_TARGET_TMPDIR"));
        std::fs::write(file, scene.ok(&["report", "--format", format]).stdout).unwrap();
    }

    let accepted = scene.run(&["accept", "--verified", "--json"]).exits(1).json();
    let left = accepted.as_array().unwrap().iter().filter(|one| one["outcome"] != "merged");
    assert_eq!(
        left.map(|one| json!([one["id"], one["outcome"]])).collect::<Value>(),
        json!([[2, "conflict"], [4, "red"]])
    );
    assert_eq!(scene.git(&["rev-list", "--count", "main"]), "26\n");
    Ran::of(scene.program("sh", &["-c", &verify]).spawn().unwrap()).exits(0);
}
