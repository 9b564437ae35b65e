//! The docs keep step with the program.

use std::path::{Path, PathBuf};

use crate::support::*;

fn docs() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("docs")
}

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
fn every_link_between_pages_leads_to_a_file() {
    let pages = std::fs::read_dir(docs()).unwrap().map(|entry| entry.unwrap().path());
    for page in pages
        .chain([docs().join("../README.md")])
        .filter(|page| page.extension().is_some_and(|end| end == "md"))
    {
        let content = std::fs::read_to_string(&page).unwrap();
        for target in content.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next()) {
            assert!(
                target.contains("://") || page.parent().unwrap().join(target).exists(),
                "{target} in {}",
                page.display()
            );
        }
    }
}
