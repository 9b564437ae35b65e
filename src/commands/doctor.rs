use midwatch_config::Settings;
use midwatch_isolation::Repository;
use midwatch_supervisor::{Error, Result, block_on};
use serde::Serialize;

use crate::context::Context;
use crate::exit::Exit;
use crate::ui::{BAD, DIM, GOOD, Line, WARN};

#[derive(clap::Args)]
pub struct Doctor;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Health {
    Ok,
    Warning,
    Problem,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    health: Health,
    detail: String,
}

type Checked = Result<(Health, String)>;

impl Doctor {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let (loaded, enforcement) =
            (context.home.settings(Some(&context.project()?)), midwatch_isolation::probe());
        let settings = loaded.as_ref().map(|loaded| loaded.settings.clone()).unwrap_or_default();
        let file = context.home.paths.settings_file();
        let trust = loaded.map(|loaded| {
            loaded
                .trust_note()
                .map_or((Health::Ok, file.display().to_string()), |note| (Health::Warning, note))
        });
        let confinement = match (enforcement.can_confine(), enforcement.left_open.is_empty()) {
            (false, _) => Health::Problem,
            (true, false) if !enforcement.namespaces => Health::Warning,
            (true, _) => Health::Ok,
        };
        let checks = [
            ("settings", trust),
            ("model", model(context, &settings)),
            ("repository", repository(context)),
            ("database", database(context)),
            ("disk", Ok(disk(context, &settings))),
            ("supervisor", supervisor(context)),
            ("sandbox", Ok((confinement, enforcement.lines().join("\n")))),
        ];
        let findings = checks.map(|(check, checked)| {
            let (health, detail) =
                checked.unwrap_or_else(|error| (Health::Problem, context.home.explain(error).to_string()));
            Finding { check, health, detail }
        });
        if context.ui.wants_json() {
            context.ui.json(&serde_json::json!({ "checks": findings, "sandbox": enforcement }));
        } else {
            context.ui.table(&[], findings.iter().flat_map(rows).collect());
        }
        Ok(if findings.iter().any(|finding| finding.health == Health::Problem) {
            Exit::Failed
        } else {
            Exit::Success
        })
    }
}

fn rows(finding: &Finding) -> Vec<Vec<Line>> {
    let health = match finding.health {
        Health::Ok => Line::new(GOOD, "ok"),
        Health::Warning => Line::new(WARN, "warning"),
        Health::Problem => Line::new(BAD, "problem"),
    };
    let mut lines = finding.detail.lines();
    let first = vec![health, Line::plain(finding.check), Line::plain(lines.next().unwrap_or_default())];
    [first]
        .into_iter()
        .chain(lines.map(|line| vec![Line::default(), Line::default(), Line::new(DIM, line)]))
        .collect()
}

fn model(context: &Context, settings: &Settings) -> Checked {
    let catalog = context.home.catalog(settings);
    let checked = block_on(async {
        match &settings.model {
            Some(name) => catalog.check(name).await,
            None => catalog.check(&catalog.default_model().await?).await,
        }
    });
    let model = checked?.map_err(Error::input)?;
    let key = model.key_source.as_ref().map(|source| format!(", key from {source}")).unwrap_or_default();
    Ok((Health::Ok, format!("{}{key}", model.name)))
}

fn repository(context: &Context) -> Checked {
    match Repository::discover(&context.cwd()?, &context.home.env.0)
        .and_then(|found| found.resolve("HEAD").map(|_| found))
    {
        Ok(repository) => Ok((Health::Ok, repository.root().display().to_string())),
        Err(error @ midwatch_isolation::GitError::NoGit(_)) => Err(error.into()),
        Err(error) => Ok((Health::Warning, error.to_string())),
    }
}

fn database(context: &Context) -> Checked {
    context.home.open_store()?.check()?;
    Ok(match context.home.damaged_databases().first() {
        Some(folder) => (
            Health::Warning,
            format!("a damaged one is kept in {}; delete it once you are done with it", folder.display()),
        ),
        None => (
            Health::Ok,
            format!("{}, format {}", context.home.paths.database().display(), midwatch_queue::FORMAT_VERSION),
        ),
    })
}

fn disk(context: &Context, settings: &Settings) -> (Health, String) {
    match context.home.free_megabytes() {
        Some(free) if free < settings.limits.min_free_mb => {
            (Health::Problem, format!("only {free} MB free, so no task will start; try `midwatch gc --all`"))
        }
        Some(free) => (Health::Ok, format!("{:.1} GB free", free as f64 / 1000.0)),
        None => (Health::Warning, "the free space is unknown".into()),
    }
}

fn supervisor(context: &Context) -> Checked {
    let Some(status) = context.client().status()? else {
        return Ok((Health::Ok, "not running; it starts when needed".into()));
    };
    let notes: Vec<_> =
        status.paused.map(|why| format!("paused {why}")).into_iter().chain(status.warnings).collect();
    Ok(if notes.is_empty() {
        (Health::Ok, format!("process {}", status.pid))
    } else {
        (Health::Warning, notes.join("\n"))
    })
}
