//! One rule, its evidence, and how its confidence moves.

use jiff::Timestamp;
use midwatch_config::{digest, words};
use midwatch_protocol::{TaskId, one_line};
use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

pub(super) const LONGEST_RULE: usize = 300;
pub(super) const ADOPTED_AT: f64 = 0.7;
const IN_PROMPT_AT: f64 = 0.55;
const REFUSES_AT: f64 = 0.85;
/// Disuse takes confidence down to this, and no further.
const UNSURE: f64 = 0.5;
const HALF_LIFE_DAYS: f64 = 30.0;
/// How much of the way to certainty, or to nothing, one piece of evidence goes.
const STEP: f64 = 0.3;
const EVIDENCE_KEPT: usize = 8;

words!(Origin {
    User = "user",
    Reviews = "reviews",
    Dismissals = "dismissals",
    Codebase = "codebase",
    Agent = "agent",
    Import = "import",
});

words!(Standing {
    /// Seen too seldom to be shown.
    Pattern = "pattern",
    Suggested = "suggested",
    Adopted = "adopted",
});

/// Lines that a rule forbids.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Check {
    /// A regular expression.
    pub forbid: String,
    /// File endings, without the dot. None stands for every file.
    #[serde(default)]
    pub files: Vec<String>,
}

impl Check {
    pub(super) fn regex(&self) -> Result<Regex, regex::Error> {
        RegexBuilder::new(&self.forbid).size_limit(1 << 20).build()
    }

    pub fn covers(&self, path: &str) -> bool {
        let ending = path.rsplit_once('.').map_or("", |(_, ending)| ending);
        self.files.is_empty()
            || self
                .files
                .iter()
                .any(|own| own.trim().trim_start_matches(['*', '.']).eq_ignore_ascii_case(ending))
    }

    pub fn breaches<'a>(&self, lines: impl Iterator<Item = &'a str>) -> usize {
        self.regex().map_or(0, |regex| lines.filter(|line| regex.is_match(line)).count())
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    pub at: Timestamp,
    pub task: Option<TaskId>,
    pub supports: bool,
    pub what: String,
}

impl Evidence {
    pub(super) fn new(at: Timestamp, task: Option<TaskId>, supports: bool, what: &str) -> Self {
        Self { at, task, supports, what: one_line(what, 200) }
    }
}

impl std::fmt::Display for Evidence {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let task = self.task.map(|id| format!("task {id}: ")).unwrap_or_default();
        write!(f, "{} {} {task}{}", self.at.strftime("%F"), if self.supports { '+' } else { '-' }, self.what)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    pub id: String,
    pub text: String,
    pub check: Option<Check>,
    pub origin: Origin,
    pub standing: Standing,
    /// The one conversation that it holds in, if not in all.
    pub task: Option<TaskId>,
    /// As it was at `used_at`.
    confidence: f64,
    pub used_at: Timestamp,
    pub occurrences: u32,
    pub evidence: Vec<Evidence>,
}

/// A rule as it is exported. The evidence stays behind, since it quotes the user's reviews.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Portable {
    pub text: String,
    pub check: Option<Check>,
    pub confidence: f64,
}

impl Rule {
    pub(super) fn pattern(
        text: &str,
        check: Option<Check>,
        origin: Origin,
        task: Option<TaskId>,
        now: Timestamp,
    ) -> Self {
        let text = one_line(text, LONGEST_RULE);
        let id = format!("{:.6}", digest(format!("{}{task:?}", text.to_lowercase())));
        let standing = Standing::Pattern;
        Self {
            id,
            text,
            check,
            origin,
            standing,
            task,
            confidence: 0.0,
            used_at: now,
            occurrences: 0,
            evidence: Vec::new(),
        }
    }

    /// One that is stated outright. Only the user's word is enough to refuse an edit.
    pub fn given(
        text: &str,
        check: Option<Check>,
        origin: Origin,
        task: Option<TaskId>,
        now: Timestamp,
    ) -> Result<Self> {
        if text.trim().is_empty() || text.chars().count() > LONGEST_RULE {
            return Err(Error::Refused(format!(
                "a rule must say something, in at most {LONGEST_RULE} characters"
            )));
        }
        match check.as_ref().map(Check::regex) {
            Some(Err(error)) => {
                return Err(Error::Refused(format!("the rule's check is not a regular expression: {error}")));
            }
            Some(Ok(regex)) if regex.is_match("") => {
                return Err(Error::Refused("the rule's check matches even an empty line; narrow it".into()));
            }
            _ => {}
        }
        let (standing, confidence, what) = match origin {
            Origin::User => (Standing::Adopted, 0.95, "you taught it"),
            Origin::Codebase => (Standing::Suggested, 0.6, "the code keeps to it"),
            Origin::Import => (Standing::Adopted, ADOPTED_AT, "you imported it"),
            _ => (Standing::Adopted, ADOPTED_AT, "the agent proposed it"),
        };
        let evidence = vec![Evidence::new(now, task, true, what)];
        Ok(Self { standing, confidence, evidence, ..Self::pattern(text, check, origin, task, now) })
    }

    pub fn import(Portable { text, check, confidence }: Portable, now: Timestamp) -> Result<Self> {
        if !(0.0..=1.0).contains(&confidence) {
            return Err(Error::Refused(format!(
                "a confidence lies between 0 and 1, and {confidence} does not"
            )));
        }
        Ok(Self { confidence, ..Self::given(&text, check, Origin::Import, None, now)? })
    }

    pub fn export(&self, now: Timestamp) -> Portable {
        let confidence = (self.confidence(now) * 100.0).round() / 100.0;
        Portable { text: self.text.clone(), check: self.check.clone(), confidence }
    }

    pub fn confidence(&self, now: Timestamp) -> f64 {
        let days = now.duration_since(self.used_at).as_secs_f64().max(0.0) / 86_400.0;
        self.confidence.min(UNSURE + (self.confidence - UNSURE).max(0.0) * (-days / HALF_LIFE_DAYS).exp2())
    }

    pub fn is_in_force(&self, now: Timestamp) -> bool {
        self.standing == Standing::Adopted && self.confidence(now) >= IN_PROMPT_AT
    }

    pub fn can_refuse(&self, now: Timestamp) -> bool {
        self.is_in_force(now) && self.check.is_some() && self.confidence(now) >= REFUSES_AT
    }

    /// As it stands in a task's first message.
    pub(crate) fn as_line(&self) -> String {
        format!("\n- {}", self.text)
    }

    /// What it has lost by disuse stays lost, and the clock starts again.
    pub(super) fn note_use(&mut self, now: Timestamp) {
        (self.confidence, self.used_at) = (self.confidence(now), now);
    }

    /// A task counts once for and once against, however often it is judged.
    pub(super) fn weigh(&mut self, evidence: Evidence) {
        let is_repeat = |old: &Evidence| {
            old.task.is_some() && (old.task, old.supports) == (evidence.task, evidence.supports)
        };
        if self.origin != Origin::Dismissals && self.evidence.iter().any(is_repeat) {
            return;
        }
        self.note_use(evidence.at);
        self.confidence += STEP * (f64::from(evidence.supports) - self.confidence);
        self.occurrences += u32::from(evidence.supports);
        self.add_evidence(vec![evidence]);
    }

    pub(super) fn add_evidence(&mut self, more: Vec<Evidence>) {
        self.evidence.extend(more);
        self.evidence.sort_by_key(|evidence| evidence.at);
        self.evidence.drain(..self.evidence.len().saturating_sub(EVIDENCE_KEPT));
    }
}
