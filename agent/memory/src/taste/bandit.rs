//! An epsilon-greedy choice among working styles.

use std::collections::BTreeMap;

use midwatch_config::Style;
use serde::{Deserialize, Serialize};

const FIRST_EPSILON: f64 = 0.2;
const EPSILON_DECAY: f64 = 0.99;
const LEAST_EPSILON: f64 = 0.05;
/// A fixed step forgets old rewards, so that a change in the user's taste is followed.
pub(super) const REVIEW_STEP: f64 = 0.2;
/// A green check says less of a style than the user does.
pub(super) const VERIFY_STEP: f64 = 0.05;

/// What a task is told. `None` for the settings that are not a style.
pub fn advice(style: Style) -> Option<&'static str> {
    Some(match style {
        Style::Auto | Style::Off => return None,
        Style::Minimal => "make the smallest change that does the job.",
        Style::StrictStyle => {
            "match the surrounding code exactly, and run the project's formatter and linter."
        }
        Style::ArchitectureFirst => "find where the change belongs in the design before you write it.",
        Style::TestFirst => "write a failing test first, then make it pass.",
        Style::SafetyFirst => "check inputs, handle every error, and keep existing behaviour.",
        Style::RefactorHeavy => "leave the code that you touch simpler than you found it.",
    })
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Arm {
    /// How many rewards it has had, and their recent mean, from 0 to 1.
    pub updates: u32,
    pub value: f64,
}

impl Default for Arm {
    fn default() -> Self {
        Self { updates: 0, value: 0.5 }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Bandit(BTreeMap<Style, Arm>);

impl Bandit {
    pub fn arms(&self) -> impl Iterator<Item = (Style, Arm)> {
        let styles = Style::ALL.iter().filter(|style| advice(**style).is_some());
        styles.map(|style| (*style, self.0.get(style).copied().unwrap_or_default()))
    }

    pub fn epsilon(&self) -> f64 {
        let updates: f64 = self.arms().map(|(_, arm)| f64::from(arm.updates)).sum();
        (FIRST_EPSILON * EPSILON_DECAY.powf(updates)).max(LEAST_EPSILON)
    }

    pub fn best(&self) -> Style {
        self.arms()
            .min_by(|one, other| other.1.value.total_cmp(&one.1.value))
            .map_or(Style::Minimal, |(style, _)| style)
    }

    pub fn pick(&self, chance: &mut fastrand::Rng) -> Style {
        let (best, explores) = (self.best(), chance.f64() < self.epsilon());
        let others = self.arms().filter(|(style, _)| explores && *style != best);
        others.min_by_key(|(_, arm)| arm.updates).map_or(best, |(style, _)| style)
    }

    pub(super) fn reward(&mut self, style: Style, reward: f64, step: f64) {
        let arm = self.0.entry(style).or_default();
        arm.updates = arm.updates.saturating_add(1);
        arm.value += step * (reward - arm.value);
    }
}
