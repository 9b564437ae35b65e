//! The command reference, the list of settings, and links.

use super::{docs, pages};
use crate::support::*;

/// The help of a command and of all beneath it, without the options that many share.
fn reference(scene: &Scene, path: &[&str]) -> String {
    let help = scene.ok(&[path, &["--help"]].concat()).stdout;
    let is_shared =
        |section: &&str| ["Task options:", "Output:"].iter().any(|heading| section.starts_with(heading));
    let own: Vec<_> =
        help.trim_end().split("\n\n").filter(|section| path == ["add"] || !is_shared(section)).collect();
    let own: Vec<_> = own
        .join("\n\n")
        .lines()
        .filter(|line| !line.contains("-h, --help"))
        .map(|line| line.trim_end().to_owned())
        .collect();
    let note = if help.contains("Task options:") && path != ["add"] {
        "\nIt also takes the task options of [`add`](#midwatch-add).\n"
    } else {
        ""
    };
    let own = own.join("\n");
    let own = own.replace("\n\nOptions:\n\n", "\n\n");
    let mut page = format!(
        "\n## {}\n\n```text\n{}\n```\n{note}",
        [&["midwatch"], path].concat().join(" "),
        own.trim_end_matches("Options:").trim_end()
    );
    let listed = help
        .split_once("Commands:\n")
        .map_or("", |(_, rest)| rest)
        .lines()
        .take_while(|line| !line.is_empty());
    for name in listed.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help") {
        page += &reference(scene, &[path, &[name]].concat());
    }
    page
}

#[test]
fn the_command_reference_is_what_help_prints() {
    let heading = "# Commands\n\nGenerated from `--help` by `MIDWATCH_UPDATE_DOCS=1 cargo test docs::`. Every command takes `--json`.\n";
    let (page, path) = (heading.to_owned() + &reference(&Scene::new(), &[]), docs().join("commands.md"));
    if std::env::var_os("MIDWATCH_UPDATE_DOCS").is_some() {
        std::fs::write(&path, &page).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page, "run `MIDWATCH_UPDATE_DOCS=1 cargo test docs::`");
}

#[test]
fn every_setting_with_a_default_is_documented() {
    let page = std::fs::read_to_string(docs().join("settings.md")).unwrap();
    for setting in Scene::new().ok(&["config", "--json"]).json().as_array().unwrap() {
        let key = text(&setting["key"]);
        let section = key.split('.').next().unwrap();
        assert!(page.contains(&format!("`{key}`")) || page.contains(&format!("`[{section}]`")), "{key}");
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| -> String {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect()
    };
    for (page, content) in pages() {
        let links = content.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                let content = std::fs::read_to_string(&target).unwrap();
                content.lines().any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(target.exists() && (heading.is_empty() || has_heading()), "{link} in {}", page.display());
        }
    }
}

#[test]
fn completions_and_manual_pages_know_the_options_of_nested_commands() {
    let scene = Scene::new();
    scene.write("../completions", scene.ok(&["completions", "Bash"]).stdout);
    let complete = "source ../completions; COMP_WORDS=(midwatch cron add --catch); COMP_CWORD=3; \
                    _midwatch midwatch --catch add; echo $COMPREPLY";
    assert_eq!(
        Ran::of(scene.program("bash", &["-c", complete]).spawn().unwrap()).exits(0).stdout,
        "--catch-up\n"
    );
    assert_has(scene.ok(&["completions", "fish"]).stdout, "-l catch-up");
    scene.ok(&["man", "../man"]);
    assert_has(scene.read("../man/midwatch.1"), r"midwatch\-cron(1)");
    assert_has(scene.read("../man/midwatch-add.1"), r"\- Queue a task");
    assert_has(scene.read("../man/midwatch-cron-add.1"), r"\-\-catch\-up");
}
