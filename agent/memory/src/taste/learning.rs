//! From signals to rules and rewards.

use std::collections::{BTreeSet, HashMap};

use jiff::{SignedDuration, Timestamp};
use midwatch_config::Style;
use midwatch_protocol::{CommentKind, TaskId};

use super::bandit::{REVIEW_STEP, VERIFY_STEP};
use super::habits::{ending, habits};
use super::rule::ADOPTED_AT;
use super::similarity::{jaccard, words};
use super::{Check, Evidence, Origin, Rule, Standing, Taste};
use crate::{Error, Result};

const FEWEST_EVENTS: u32 = 5;
const FEWEST_OCCURRENCES: u32 = 3;
const COOL_DOWN: SignedDuration = SignedDuration::from_mins(30);
/// Two reasons with this much in common say the same.
const SAME_REASON: f64 = 0.4;
/// Every task's start reads them all.
const MOST_RULES: usize = 200;
const DENIALS: [&str; 9] = ["no", "not", "never", "don", "dont", "avoid", "stop", "without", "remove"];

/// A line that a change adds or removes.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ChangedLine {
    pub path: String,
    pub is_added: bool,
    pub text: String,
}

pub enum Signal<'a> {
    Verified {
        passed: bool,
    },
    /// `made` is the agent's change, and `kept` the change that the user accepted in the end.
    Accepted {
        made: &'a [ChangedLine],
        kept: &'a [ChangedLine],
    },
    Rejected {
        why: Option<&'a str>,
    },
    Dismissed {
        kind: CommentKind,
        why: Option<&'a str>,
    },
}

impl Taste {
    pub(super) fn hear(
        &mut self,
        signal: &Signal<'_>,
        task: Option<TaskId>,
        style: Option<Style>,
        now: Timestamp,
    ) {
        let evidence = |supports, what: &str| Evidence::new(now, task, supports, what);
        let reward = match *signal {
            Signal::Verified { passed } => {
                return style
                    .into_iter()
                    .for_each(|style| self.bandit.reward(style, passed.into(), VERIFY_STEP));
            }
            Signal::Accepted { made, kept } => {
                self.compare(made, kept, &evidence);
                self.settle_proposals(task, true, now);
                Some(1.0 - edit_distance(made, kept))
            }
            Signal::Rejected { why } => {
                why.into_iter()
                    .for_each(|why| self.hear_reason(why, evidence(true, &format!("rejected: {why}"))));
                self.settle_proposals(task, false, now);
                Some(0.0)
            }
            Signal::Dismissed { kind, why } => {
                // A wrong report of a bug is no reason to look for fewer.
                if !matches!(kind, CommentKind::Bug | CommentKind::Security) {
                    let text = format!("In reviews, raise {kind} comments only when they matter much.");
                    let what = format!("dismissed a {kind} comment: {}", why.unwrap_or("no reason given"));
                    self.entry(Rule::pattern(&text, None, Origin::Dismissals, None, now))
                        .weigh(evidence(true, &what));
                }
                None
            }
        };
        style
            .zip(reward)
            .into_iter()
            .for_each(|(style, reward)| self.bandit.reward(style, reward, REVIEW_STEP));
        self.events = self.events.saturating_add(1);
        self.promote(now);
        self.make_room(MOST_RULES);
    }

    fn entry(&mut self, rule: Rule) -> &mut Rule {
        let place = self.rules.iter().position(|known| known.id == rule.id).unwrap_or(self.rules.len());
        self.rules.extend((place == self.rules.len()).then_some(rule));
        &mut self.rules[place]
    }

    fn hear_reason(&mut self, why: &str, evidence: Evidence) {
        let (said, mut closest) = (words(why), None);
        // One word, such as "wrong", is no advice.
        if said.len() < 2 && forbidden_by(why).is_none() {
            return;
        }
        for rule in
            self.rules.iter_mut().filter(|rule| rule.task.is_none() && denies(&rule.text) == denies(why))
        {
            let same_check = rule.check.is_some() && rule.check == forbidden_by(why);
            let likeness = if same_check { 1.0 } else { jaccard(&said, &words(&rule.text)) };
            if likeness >= SAME_REASON && closest.as_ref().is_none_or(|(most, _)| likeness > *most) {
                closest = Some((likeness, rule));
            }
        }
        match closest {
            Some((_, rule)) => rule.weigh(evidence),
            None => self
                .entry(Rule::pattern(why, forbidden_by(why), Origin::Reviews, None, evidence.at))
                .weigh(evidence),
        }
    }

    /// A habit that the user took out speaks for its rule. A breach that they left in speaks against.
    fn compare(
        &mut self,
        made: &[ChangedLine],
        kept: &[ChangedLine],
        evidence: &dyn Fn(bool, &str) -> Evidence,
    ) {
        let count = |check: &Check, lines: &[ChangedLine]| {
            check.breaches(
                lines.iter().filter(|line| line.is_added && check.covers(&line.path)).map(|line| &*line.text),
            )
        };
        let endings: BTreeSet<_> =
            made.iter().filter(|_| made != kept).map(|line| ending(&line.path)).collect();
        let (edited, mut taken_out) = (edit_distance(made, kept) * 100.0, Vec::new());
        let known = self.rules.iter().filter_map(|rule| Some((rule.clone(), rule.check.clone()?)));
        let at = evidence(true, "").at;
        let seen = endings.into_iter().flat_map(habits).map(|habit| {
            (Rule::pattern(&habit.text, habit.enforceable_check(), Origin::Reviews, None, at), habit.check)
        });
        for (rule, check) in known.chain(seen).collect::<Vec<_>>() {
            let (before, after) = (count(&check, made), count(&check, kept));
            if after * 2 < before && !taken_out.contains(&rule.id) {
                taken_out.push(rule.id.clone());
                let what = format!(
                    "you took out {} of {before} such lines, editing {edited:.0}% of the change",
                    before - after
                );
                self.entry(rule).weigh(evidence(true, &what));
            } else if let Some(rule) =
                self.rules.iter_mut().find(|known| known.id == rule.id && after > 0 && after >= before)
            {
                rule.weigh(evidence(false, &format!("you accepted {after} such lines")));
            }
        }
    }

    pub fn proposals(&self, task: TaskId) -> impl Iterator<Item = &Rule> {
        self.rules.iter().filter(move |rule| rule.task == Some(task) && rule.origin == Origin::Agent)
    }

    fn settle_proposals(&mut self, task: Option<TaskId>, accepted: bool, now: Timestamp) {
        let own = self
            .rules
            .extract_if(.., |rule| task.is_some() && rule.task == task && rule.origin == Origin::Agent);
        for proposal in own.collect::<Vec<_>>().into_iter().filter(|_| accepted) {
            if let Ok(rule) = Rule::given(&proposal.text, None, Origin::Agent, None, now) {
                self.entry(rule).add_evidence(vec![Evidence::new(
                    now,
                    task,
                    true,
                    "you accepted the task that proposed it",
                )]);
            }
        }
    }

    /// Suggests and adopts what has earned it. The outcome does not depend on how often this is called.
    pub(super) fn promote(&mut self, now: Timestamp) {
        let is_ripe = |rule: &Rule| self.events >= FEWEST_EVENTS && rule.occurrences >= FEWEST_OCCURRENCES;
        self.rules.sort_by_key(|rule| rule.used_at);
        for rule in self.rules.iter_mut().filter(|rule| rule.standing != Standing::Adopted && is_ripe(rule)) {
            rule.standing = Standing::Suggested;
            let cooled = self.last_adoption.and_then(|last| last.checked_add(COOL_DOWN).ok());
            let at = cooled.map_or(rule.used_at, |cooled| cooled.max(rule.used_at));
            if at <= now && rule.confidence(at) >= ADOPTED_AT {
                (rule.standing, self.last_adoption) = (Standing::Adopted, Some(at));
            }
        }
    }

    /// Drops the patterns that were seen longest ago.
    fn make_room(&mut self, most: usize) {
        let mut spare = self.rules.len().saturating_sub(most);
        self.rules.retain(|rule| {
            let goes = spare > 0 && rule.standing == Standing::Pattern;
            spare -= usize::from(goes);
            !goes
        });
    }

    /// Takes the place of a rule with the same words, and keeps its evidence.
    pub fn teach(&mut self, mut rule: Rule) -> Result<Rule> {
        if let Some(place) = self.rules.iter().position(|old| old.id == rule.id) {
            let old = self.rules.remove(place);
            (rule.occurrences, rule.check) = (old.occurrences, rule.check.or(old.check));
            rule.add_evidence(old.evidence);
        }
        self.make_room(MOST_RULES - 1);
        if self.rules.len() >= MOST_RULES {
            return Err(Error::Refused(format!(
                "there are {MOST_RULES} rules already; `midwatch taste forget ID` drops one"
            )));
        }
        self.rules.push(rule.clone());
        Ok(rule)
    }

    /// The user accepted work that was done under the rules in this first message.
    pub fn note_given(&mut self, first_message: &str, now: Timestamp) {
        self.note_use(|rule| rule.is_in_force(now) && first_message.contains(&rule.as_line()), now);
    }

    pub(crate) fn note_use(&mut self, used: impl Fn(&Rule) -> bool, now: Timestamp) {
        self.rules.iter_mut().filter(|rule| used(rule)).for_each(|rule| rule.note_use(now));
    }

    /// What they taught stays, without their words.
    pub(crate) fn forget_tasks(&mut self, ids: &[TaskId]) {
        let is_gone = |task: Option<TaskId>| task.is_some_and(|task| ids.contains(&task));
        self.rules.iter_mut().for_each(|rule| rule.evidence.retain(|evidence| !is_gone(evidence.task)));
        self.rules.retain(|rule| {
            !is_gone(rule.task) && (rule.standing != Standing::Pattern || !rule.evidence.is_empty())
        });
    }
}

fn denies(text: &str) -> bool {
    text.split(|c: char| !c.is_alphabetic())
        .any(|word| DENIALS.iter().any(|denial| denial.eq_ignore_ascii_case(word)))
}

/// The check in a reason such as "never call `eval(`": code in backticks, just after a denial.
fn forbidden_by(reason: &str) -> Option<Check> {
    let (before, rest) = reason.split_once('`')?;
    let code = rest.split_once('`')?.0;
    let lead: Vec<_> = before.rsplit([',', '.', ';', ':']).next()?.split_whitespace().collect();
    let verbs = ["use", "using", "call", "calling", "more"];
    let denial = lead.iter().rev().find(|word| !verbs.contains(&&*word.to_lowercase()))?;
    // "Do not remove `x`" denies twice.
    let denials = lead.iter().filter(|word| denies(word)).count();
    (denies(denial) && denials == 1 && code.len() > 2)
        .then(|| Check { forbid: regex::escape(code), files: Vec::new() })
}

/// The share of changed lines that must be inserted or deleted to turn one change into the other, from 0 to 1.
fn edit_distance(made: &[ChangedLine], kept: &[ChangedLine]) -> f64 {
    let mut surplus = HashMap::<_, i64>::new();
    made.iter().for_each(|line| *surplus.entry(line).or_default() += 1);
    kept.iter().for_each(|line| *surplus.entry(line).or_default() -= 1);
    surplus.values().map(|count| count.abs()).sum::<i64>() as f64 / (made.len() + kept.len()).max(1) as f64
}
