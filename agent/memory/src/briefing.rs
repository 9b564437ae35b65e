//! What memory gives one task: words for its first message, tools, and a check on its edits.

use std::rc::Rc;

use jiff::Timestamp;
use midwatch_agent::{Brief, EditCheck, fenced};
use midwatch_config::Style;
use midwatch_protocol::TaskId;

use crate::taste::{self, Origin, Rule};
use crate::{Found, Memory, Result, Scope, tools};

const MOST_NOTES: usize = 5;
const NOTE_BYTES: usize = 700;
const STYLE_OPENS: &str = "Working style (";

#[derive(Clone)]
pub struct Briefing {
    pub memory: Memory,
    pub scope: Scope,
    pub task: TaskId,
    pub prompt: String,
    pub has_taste: bool,
    /// The time, which tools ask for long after the start.
    pub clock: fn() -> Timestamp,
}

impl Briefing {
    pub fn equip(self: &Rc<Self>, brief: &mut Brief) {
        brief.extra_tools.extend(tools::all(self));
        brief.edit_check = self.has_taste.then(|| Rc::clone(self) as _);
    }

    /// The notes that bear on the task, in a fixed size.
    pub fn notes(&self) -> Result<Option<String>> {
        let found =
            self.memory.recall(&self.scope.view(), &self.prompt, MOST_NOTES, NOTE_BYTES, (self.clock)())?;
        let opening = "Notes from earlier work that may bear on this task (memory_search finds more):";
        Ok((!found.is_empty()).then(|| format!("{opening}\n{}", render(&found))))
    }

    /// The rules that suit the task best.
    pub fn preferences(&self) -> Result<Option<String>> {
        self.rules_line(|_| true)
    }

    pub fn style(&self, style: Style) -> Result<Option<String>> {
        let style = match style {
            Style::Auto if self.has_taste => {
                let bandit = self.memory.taste(&self.scope, (self.clock)())?.bandit;
                bandit.pick(&mut fastrand::Rng::with_seed(self.task.unsigned_abs()))
            }
            pinned => pinned,
        };
        Ok(taste::advice(style)
            .map(|advice| format!("{STYLE_OPENS}{style}), unless the task says otherwise: {advice}")))
    }

    /// For a reviewer, which reads a stranger's text: only what dismissed comments have taught, in our own words.
    pub fn taste_in_reviews(&self) -> Result<Option<String>> {
        self.rules_line(|rule| rule.origin == Origin::Dismissals)
    }

    fn rules_line(&self, wanted: fn(&Rule) -> bool) -> Result<Option<String>> {
        let rules: Vec<_> = self.rules()?.into_iter().map(|(_, rule)| rule).filter(wanted).collect();
        let lines: String = taste::for_prompt(&rules, &self.prompt, (self.clock)())
            .iter()
            .map(|rule| rule.as_line())
            .collect();
        Ok((!lines.is_empty())
            .then(|| format!("The user's preferences, unless the task says otherwise:{lines}")))
    }

    /// Those of its scopes, without other conversations' own.
    pub(crate) fn rules(&self) -> Result<Vec<(Scope, Rule)>> {
        let scopes = if self.has_taste { self.scope.view() } else { Vec::new() };
        let mut rules = self.memory.rules(&scopes, (self.clock)())?;
        rules.retain(|(_, rule)| rule.task.is_none_or(|task| task == self.task));
        Ok(rules)
    }
}

impl EditCheck for Briefing {
    fn objection(&self, path: &str, old: &dyn Fn() -> String, new: &str) -> Option<String> {
        let now = (self.clock)();
        let is_broken = |(_, rule): &(Scope, Rule)| {
            let Some(check) = rule.check.as_ref().filter(|check| rule.can_refuse(now) && check.covers(path))
            else {
                return false;
            };
            let [added, asked] = [new, &self.prompt].map(|text| check.breaches(text.lines()));
            // A task that names the very thing has the last word.
            added > 0 && asked == 0 && added > check.breaches(old().lines())
        };
        let (scope, rule) = self.rules().ok()?.into_iter().find(is_broken)?;
        drop(self.memory.change_taste(&scope, now, |taste| {
            taste.note_use(|used| used.id == rule.id, now);
            Ok(())
        }));
        Some(format!(
            "it breaks the user's rule {} (confidence {:.2}): {} Write it another way; taste_why has the evidence.",
            rule.id,
            rule.confidence(now),
            rule.text
        ))
    }
}

/// Only the user's own notes are given as advice. The rest may hold anyone's words.
pub(crate) fn render(found: &[Found]) -> String {
    let one = |Found { note, text, .. }: &Found| match note.kind.is_users_word() {
        true => format!("[{} note] {text}", note.kind),
        false => fenced(&format!("{} note {}", note.kind, note.name), text),
    };
    found.iter().map(one).collect::<Vec<_>>().join("\n")
}

/// The working style that a task's first message gave it.
pub fn style_in(first_message: &str) -> Option<Style> {
    first_message.rsplit_once(&format!("\n{STYLE_OPENS}"))?.1.split_once(')')?.0.parse().ok()
}
