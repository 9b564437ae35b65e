//! Exit codes.

use midwatch_protocol::{Hold, Outcome, State, Task};

pub const HELP: &str = "Exit codes: 0 success, 1 failed, 2 bad usage, input or settings, 3 waiting for a person, \
    4 a limit was reached, 124 `wait --timeout` ran out, 130 interrupted.";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    Failed = 1,
    BadInput = 2,
    NeedsPerson = 3,
    Limit = 4,
    TimedOut = 124,
    Interrupted = 130,
}

impl Exit {
    pub fn of(task: &Task) -> Self {
        match (task.state, task.outcome, task.waiting_for) {
            (State::Completed, ..) => Self::Success,
            (_, Some(Outcome::LimitReached), _) | (.., Some(Hold::BatchBudget | Hold::DailyBudget)) => {
                Self::Limit
            }
            (State::Waiting, ..) => Self::NeedsPerson,
            _ => Self::Failed,
        }
    }

    /// A failure outranks a task that needs a person, which outranks a limit.
    pub fn worst(self, other: Self) -> Self {
        [self, other]
            .into_iter()
            .filter(|exit| *exit != Self::Success)
            .min_by_key(|exit| *exit as u8)
            .unwrap_or(self)
    }
}
