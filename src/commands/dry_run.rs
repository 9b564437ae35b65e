//! `add --dry-run`: the plan, and what came of trying it.

use midwatch_protocol::{Dependency, NewTask, Submission, Usd};
use midwatch_supervisor::{Finding, Result, Trial, rehearse};
use serde_json::json;

use crate::context::Context;
use crate::exit::Exit;
use crate::ui::{BAD, DIM, GOOD, Line, PLAIN, WARN};

pub fn run(context: &Context, new: &Submission, notes: &[String]) -> Result<Exit> {
    let ui = context.ui;
    context.home.open_store()?.check_submission(&new.tasks)?;
    let total = new
        .tasks
        .iter()
        .filter_map(|task| task.spec.agent())
        .filter(|work| work.other_agent.is_none())
        .map(|work| work.budget.0)
        .fold(0, i64::saturating_add);
    let most = Usd(total).min(new.batch.as_ref().and_then(|batch| batch.budget).unwrap_or(Usd(total)));
    if !ui.wants_json() {
        ui.table(
            &["#", "TITLE", "IN", "MODEL", "PRIORITY", "AFTER"],
            (1..).zip(&new.tasks).map(row).collect(),
        );
        let has_others =
            new.tasks.iter().filter_map(|task| task.spec.agent()).any(|work| work.other_agent.is_some());
        let unseen = if has_others { ", and whatever other agents spend" } else { "" };
        ui.say(format!("{} to queue, for at most {most}{unseen}", new.tasks.len()));
    }
    notes.iter().for_each(|note| ui.note(note));
    ui.flush();
    let mut trials = Vec::new();
    rehearse(context.home, new, &mut |trial| {
        if !ui.wants_json() {
            ui.line(&describe(&trial));
            ui.flush();
        }
        trials.push(trial);
    })?;
    let ready = trials.iter().all(|trial| trial.finding != Finding::Failed);
    if ui.wants_json() {
        ui.json(&json!({ "ready": ready, "most_usd": most, "tasks": new.tasks, "trials": trials }));
    }
    ui.note(if ready {
        "nothing was queued; leave out --dry-run to queue it"
    } else {
        "nothing was queued; fix what failed first"
    });
    Ok(if ready { Exit::Success } else { Exit::Failed })
}

fn row((place, task): (usize, &NewTask)) -> Vec<Line> {
    let after = task.after.iter().map(|dependency| match dependency {
        Dependency::Task(id) => format!("task {id}"),
        Dependency::Sibling(index) => format!("#{}", index + 1),
    });
    let cells = [
        place.to_string(),
        task.title.clone(),
        task.spec.project.file_name().unwrap_or_default().to_string_lossy().into(),
        task.spec.agent().map_or("your shell, no sandbox".into(), |work| work.model.clone()),
        task.priority.to_string(),
        after.collect::<Vec<_>>().join(", "),
    ];
    cells.map(Line::plain).into()
}

fn describe(Trial { what, project, finding, detail }: &Trial) -> Line {
    let style = match finding {
        Finding::Passed => GOOD,
        Finding::Doubtful => WARN,
        Finding::Failed => BAD,
    };
    let line = Line::new(style, format!("{finding:7}"))
        .and(PLAIN, what)
        .and(DIM, format!(" in {}", project.display()));
    detail.lines().fold(line, |line, more| line.and(PLAIN, format!("\n       {more}")))
}
