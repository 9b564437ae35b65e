use midwatch_config::Priority;

use super::*;

/// Each task's name, text and options, with the file's defaults applied.
fn tasks(name: &str, text: &str) -> Vec<(Option<String>, Wanted, TaskOptions)> {
    let file = read(Path::new(name), text).unwrap();
    let whole = |entry: Entry| (entry.name, entry.wanted, entry.options.or(&file.defaults[entry.section]));
    file.entries.into_iter().map(whole).collect()
}

fn prompts(text: &str) -> Vec<String> {
    let text_of = |(_, Wanted::Prompt(text) | Wanted::Shell(text), _)| text;
    tasks("a.md", text).into_iter().map(text_of).collect()
}

#[test]
fn the_three_formats_say_the_same() {
    let files = [
        (
            "a.jsonl",
            "{\"budget\": 20, \"defaults\": {\"verify\": \"make\"}}\n\n{\"name\": \"a\", \"prompt\": \"One\", \"Priority\": \"High\"}\n{\"prompt\": \"Two\", \"after\": \"a\", \"max-turns\": 9.0, \"read_only\": true}\n",
        ),
        (
            "a.TOML",
            "budget = 20\n[defaults]\nverify = 'make'\n[[task]]\nname = 'a'\nprompt = 'One'\npriority = 'High'\n[[task]]\nprompt = 'Two'\nafter = ['a']\nmax_turns = 9\nread_only = true\n",
        ),
        (
            "a.md",
            "---\nBudget: $20\nverify: `make`\n---\n- [ ] One\n  - name: a\n  - **Priority:** High\n- [x] Done\n  - verify: no\n* [ ] Two\n\tafter: a\n\tmax turns: 9\n\tread-only: Yes\n",
        ),
        (
            "b.md",
            "budget = 20\nverify = \"make\"\n- [ ] One\n  name = a\n  priority = high\n- [ ] Two\n  after = a\n  max_turns = 9\n  read_only = true",
        ),
    ];
    let expected = tasks(files[0].0, files[0].1);
    assert_eq!(
        (expected[0].2.priority, expected[1].2.verify.as_deref()),
        (Some(Priority::High), Some("make"))
    );
    for (name, text) in files {
        assert_eq!(tasks(name, text), expected, "{name}");
        assert_eq!(tasks(name, &text.replace('\n', " \r\n")), expected, "{name}");
        assert_eq!(tasks(name, &text.replace('\n', "\r")), expected, "{name}");
        assert_eq!(read(Path::new(name), text).unwrap().budget, Some(Usd(20_000_000)));
    }
}

#[test]
fn a_checklist_is_read_as_people_write_it() {
    assert_eq!(
        prompts("-[] a\n1. [ ] b\n[ ] c\n - [ ] d\n- [X] no\n- [ ] ~~no~~\n- [ ]\n<!--\n- [ ] no\n-->"),
        ["a", "b", "c", "d"]
    );
    assert_eq!(prompts("- a\n  more\n2) b\n"), ["a\nmore", "b"]);
    assert_eq!(
        prompts("- [ ] a\nwrapped\n  - Note: b\n    - [ ] c\n  ```\n  verify: x\n\n  ```\n- [ ] d"),
        ["a\nwrapped\n  - Note: b\n    - [ ] c\n  ```\n  verify: x\n\n  ```", "d"]
    );
    let sections = "# Night\nBe brief.\n## One\nrepo: one\n- [ ] a\n\nTwo\n---\n- [ ] b\n";
    assert_eq!(prompts(sections)[1], "b\n\nThis task stands in a list under:\n# Night\nBe brief.\nTwo");
    let repos: Vec<_> = tasks("a.md", sections).into_iter().map(|task| task.2.repo).collect();
    assert_eq!(repos, [Some("one".into()), None]);
}

#[test]
fn an_error_gives_the_line_the_key_and_a_likely_spelling() {
    for (name, text, line, says) in [
        ("a.toml", "[[task]]\nprompt = 'a'\n\nverfy = 'x'", 4, "unknown key `verfy`; did you mean `verify`?"),
        ("a.toml", "[[task]]\npromt = 'a'", 2, "did you mean `prompt`?"),
        ("a.toml", "budgt = 1", 1, "did you mean `budget`?"),
        ("a.toml", "\n[task]\nprompt = 'a'", 2, "[[task]]"),
        ("a.toml", "[defaults]\nkey = 'a'", 2, "belongs to one task"),
        ("a.md", "- [ ] a\n  - verfy: x", 2, "did you mean `verify`?"),
        ("a.md", "- [ ] a\n  - priority: soon", 2, "`priority`: `soon`"),
        ("a.md", "- [ ] a\n# B\nbudget: 1", 3, "above all tasks"),
        ("a.md", "## Options\nlocal_only: yes\n## Tasks\n- [ ] a", 2, "applies to no task"),
        ("a.md", "- [ ] a\n\nverify: make", 3, "applies to no task"),
        ("a.md", "- [x] a\n  - [ ] b\n- [ ] c", 2, "open under a ticked one"),
        ("a.md", "- [ ] a\n```\n- [ ] b", 2, "never closed"),
        ("a.json", "[\n{\"prompt\": \"a\"},\n{\n\"shel\": 1}]", 3, "did you mean `shell`?"),
        ("a.jsonl", "// Tonight\n{}", 2, "either `prompt` or `shell`"),
        ("a.jsonl", "{\"prompt\": \"a\"}\n[]", 2, "not a JSON object"),
    ] {
        let problem = read(Path::new(name), text).unwrap_err();
        assert!(problem.line == line && problem.text.contains(says), "{text}: {problem:?}");
    }
}

#[test]
fn backticks_around_a_command_never_reach_the_shell() {
    let checklist = |value| format!("- [ ] One\n  - verify: {value}\n");
    for value in ["`sh check.sh`.", "``sh check.sh``", "`sh check.sh` # must pass", "`sh check.sh` (slow)"] {
        assert_eq!(tasks("a.md", &checklist(value))[0].2.verify.as_deref(), Some("sh check.sh"), "{value}");
    }
    for value in ["`make` and `make test`", "run `sh check.sh`", "`make` && make test"] {
        assert!(read(Path::new("a.md"), &checklist(value)).is_err(), "{value}");
    }
}
