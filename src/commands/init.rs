use std::path::Path;

use midwatch_config::{ProjectFile, project_settings_file, trust};
use midwatch_supervisor::{Error, Result};
use serde::Serialize;

use crate::context::Context;
use crate::exit::Exit;

#[derive(clap::Args)]
pub struct Init {
    /// Print the proposal and write nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
struct Commands {
    #[serde(skip_serializing_if = "String::is_empty")]
    setup: String,
    verify: String,
}

#[derive(Serialize)]
struct Proposal {
    defaults: Commands,
}

impl Init {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let (project, ui) = (context.project()?, context.ui);
        let file = project_settings_file(&project);
        let proposal = propose(&project).map(|defaults| Proposal { defaults }).ok_or_else(|| {
            Error::Input(format!(
                "found no Cargo, npm, Python, Go or make project in {}; write `verify = \"...\"` under [defaults] in {}",
                project.display(),
                file.display()
            ))
        })?;
        let text = toml::to_string(&proposal).map_err(|error| Error::Failed(error.to_string()))?;
        if ui.wants_json() {
            ui.json(&proposal)
        } else {
            ui.text(&text)
        }
        if file.exists() {
            ui.note(&format!("{} exists and was left alone", file.display()));
        } else if !self.dry_run {
            let written = file
                .parent()
                .map_or(Ok(()), std::fs::create_dir_all)
                .and_then(|()| std::fs::write(&file, text));
            written.map_err(Error::io(format!("write {}", file.display())))?;
            trust(&context.home.paths, &project, &[ProjectFile::Settings])?;
            ui.note(&format!("wrote and trusted {}; after editing it, run `midwatch trust`", file.display()));
        }
        Ok(Exit::Success)
    }
}

/// A repository with several kinds of project gets all their commands.
fn propose(project: &Path) -> Option<Commands> {
    let has = |name: &str| project.join(name).exists();
    let mut found: Vec<(String, String)> = Vec::new();
    let mut add = |setup: &str, verify: &str| found.push((setup.into(), verify.into()));
    if has("Cargo.toml") {
        add("cargo fetch", "cargo test");
    }
    if has("package.json") {
        match () {
            () if has("pnpm-lock.yaml") => add("pnpm install --frozen-lockfile", "pnpm test"),
            () if has("yarn.lock") => add("yarn install --frozen-lockfile", "yarn test"),
            () if has("package-lock.json") => add("npm ci", "npm test"),
            () => add("npm install", "npm test"),
        }
    }
    let packaged = has("pyproject.toml") || has("setup.py");
    if has("uv.lock") {
        add("uv sync --all-extras", "uv run --offline pytest");
    } else if packaged || has("requirements.txt") {
        let lists = ["requirements.txt", "requirements-dev.txt"].into_iter().filter(|name| has(name));
        let wanted: String =
            lists.map(|name| format!(" -r {name}")).chain(packaged.then(|| " -e .".into())).collect();
        add(
            &format!("python3 -m venv .venv && .venv/bin/pip install pytest{wanted}"),
            ".venv/bin/python -m pytest",
        );
    }
    if has("go.mod") {
        add("go mod download", "go test ./...");
    }
    if found.is_empty() && has("Makefile") {
        found.push((String::new(), "make test".into()));
    }
    let (setups, checks): (Vec<_>, Vec<_>) = found.into_iter().unzip();
    (!checks.is_empty()).then(|| Commands { setup: setups.join(" && "), verify: checks.join(" && ") })
}
