//! A mistake gets exit 2 with the cause and the fix, and queues nothing.

use crate::support::*;

#[test]
fn mistakes_are_refused_with_their_cause_and_queue_nothing() {
    let model = Model::playing([say("Done.")]);
    let scene = Scene::with(&model);
    scene.write("../cycle.jsonl", "{\"name\":\"a\",\"shell\":\"true\",\"after\":\"b\"}\n{\"name\":\"b\",\"shell\":\"true\",\"after\":\"a\"}\n");
    scene.write("../typo.jsonl", "{\"shell\":\"true\"}\n\n{\"prompt\":\"x\",\"verfy\":\"true\"}\n");
    scene.write("../value.jsonl", "{\"shell\":\"true\",\"priority\":\"urgent\"}\n");
    scene.write("../long.jsonl", "{\"shell\":\"true\"}\n".repeat(100_001));
    for (arguments, cause) in [
        (&["add", "x", "--verfy", "true"][..], "--verify"),
        (&["add", "x", "--model", "antropic/x"], "did you mean `anthropic`"),
        (&["add", "x", "--model", "anthropic/claude-sonnet-5-6"], "ANTHROPIC_API_KEY"),
        (&["add", "x", "--fallback", "openai"], "OPENAI_API_KEY"),
        (&["add", "x", "--model", "script/none.jsonl"], "none.jsonl"),
        (&["add", "x", "--repo", "../marks"], "git init"),
        (&["add", "x", "--base", "nowhere"], "nowhere"),
        (&["add", "x", "--after", "41"], "no task 41"),
        (&["add", "x", "--timeout", "30"], "90s"),
        (&["add", "x", "--at", "teatime"], "23:30"),
        (&["add", "x", "--deadline", "2020-01-01"], "later one"),
        (&["add", "x", "--read", "missing"], "not a folder"),
        (&["add", "x", "--network", "yes"], "not a host"),
        (&["add", "x", "--local-only"], "not a local model"),
        (&["add", "x", "--sandbox", "off", "--read-only"], "need the sandbox"),
        (&["add", " "], "empty"),
        (&["add", "--shell", "true", "--network", "off"], "--network does not apply"),
        (&["add", "--file", "../cycle.jsonl"], "cycle"),
        (&["add", "--file", "../typo.jsonl"], "line 3: unknown key `verfy`; did you mean `verify`?"),
        (&["add", "--file", "../value.jsonl"], "line 1: `priority`"),
        (&["add", "--file", "../long.jsonl"], "100000"),
        (&["add", "../typo.jsonl"], "add --file"),
        (&["cron", "add", "@daily", "x", "--deadline", "2099-01-01"], "time of day"),
        (&["show", "9"], "midwatch list"),
        (&["wait", "9"], "no task 9"),
        (&["stop", "9"], "no task 9"),
        (&["config", "wrokers"], "did you mean `workers`"),
    ] {
        let refused = scene.run(arguments).exits(2);
        assert_has(refused.stderr, cause);
        assert_eq!(refused.stdout, "");
    }
    assert_has(scene.run_with_input(&["add", "-"], &vec![b'x'; (4 << 20) + 1]).exits(2).stderr, "4 MiB");
    assert_eq!((scene.tasks(), model.count()), (vec![], 0));
}

#[test]
fn a_prompt_at_the_limit_is_stored_whole() {
    let model = Model::playing([say("Done.")]);
    let scene = Scene::with(&model);
    scene.ok(&["pause"]);
    scene.run_with_input(&["add", "-"], &vec![b'x'; 4 << 20]).exits(0);
    assert_eq!(text(&scene.task("1")["spec"]["work"]["agent"]["prompt"]).len(), 4 << 20);
}

#[test]
fn a_broken_settings_file_names_its_line() {
    let scene = Scene::new();
    for (settings, cause) in [
        ("\nwrokers = 2", "line 2: unknown key `wrokers`; did you mean `workers`?"),
        ("workers = ", "line 1"),
        ("permissions.deny = ['shell(']", "shell("),
    ] {
        scene.configure(settings);
        assert_has(scene.run(&["add", "--shell", "true"]).exits(2).stderr, cause);
    }
    scene.configure("workers = 0");
    assert_has(scene.run(&["daemon", "start"]).exits(2).stderr, "between 1 and 256");
    assert!(scene.tasks().is_empty());
}

#[test]
fn config_shows_each_value_with_its_origin() {
    let mut scene = Scene::new();
    scene.configure("workers = 5\ndefaults.max_turns = 50");
    scene.write(".midwatch/config.toml", "defaults.max_turns = 20");
    scene.set("MIDWATCH_MODEL", "a/b");
    let settings = scene.ok(&["config", "--json"]).json();
    let find = |key: &str| {
        let setting = settings.as_array().unwrap().iter().find(|setting| setting["key"] == key).unwrap();
        json!([setting["value"], setting["origin"]["kind"]])
    };
    let found = ["workers", "defaults.max_turns", "model", "defaults.budget"].map(find);
    assert_eq!(json!(found), json!([[5, "user"], [20, "project"], ["a/b", "environment"], [5.0, "default"]]));
}
