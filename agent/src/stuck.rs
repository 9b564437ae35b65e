//! Notices a model that goes in circles or stops short, and says what to do about it.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};

use midwatch_protocol::{Ending, Stop, ToolCall, Turn, one_line};

use crate::state::Next;
use crate::tools::WHOLE_OUTPUT;

/// The length of a cycle, the turns spent in it before a warning, and those before the stop.
const CYCLES: [(usize, usize, usize); 3] = [(1, 4, 7), (2, 6, 9), (3, 9, 12)];
const REMEMBERED: usize = 12;
/// Bad replies in a row that are put up with.
const NUDGES: u32 = 3;

const REPEATING: &str = "You are repeating the same calls and getting the same results. \
    Try another way, or give up and say why. If this goes on the task will be stopped.";
const CUT_OFF: &str = "Your reply was cut off by the output limit. Go on in smaller steps. \
    If it was your final answer, give it again, shorter.";
const EMPTY: &str = "Your reply was empty. Call a tool to go on, or say what the result is.";
const ANNOUNCED: &str = "You said what you will do but did not do it. Call the tool now.";
const CALL_AS_TEXT: &str = "You wrote a tool call as text, so it did not run. Make a real tool call.";

pub(crate) fn is_nudge(text: &str) -> bool {
    [REPEATING, CUT_OFF, EMPTY, ANNOUNCED, CALL_AS_TEXT].contains(&text)
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Watch {
    /// A hash of each recent turn's calls and results, newest first.
    rounds: VecDeque<u64>,
    round: u64,
    bad_replies: u32,
}

fn fail(reason: impl Into<String>) -> Next {
    Next::End(Ending::Failed { reason: reason.into() })
}

impl Watch {
    /// What is due once the calls of `turn` have their results.
    pub fn after_turn(&mut self, turn: &Turn, small: bool) -> Next {
        let text = turn.text.trim();
        let (nudge, reason) = match turn.stop {
            Stop::Refusal if text.is_empty() => return fail("the model or its content filter declined"),
            Stop::Refusal => return fail(format!("the model declined: {}", one_line(text, 300))),
            Stop::Length => (CUT_OFF, "kept running into the output limit; raise the model's max_output"),
            _ if !turn.calls.is_empty() => return self.sound(Next::Turn),
            Stop::Pause => return Next::Turn,
            _ if text.is_empty() => (EMPTY, "kept giving empty replies"),
            _ if is_call_as_text(text) => (CALL_AS_TEXT, "kept writing tool calls as text"),
            _ if only_announces(text, small) => (ANNOUNCED, "kept announcing a step without taking it"),
            Stop::End => return self.sound(Next::End(Ending::Finished)),
        };
        self.bad_replies += 1;
        match self.bad_replies {
            count if count > NUDGES => fail(format!("the model {reason}")),
            // The results of the calls say what went wrong.
            _ if !turn.calls.is_empty() => Next::Turn,
            _ => Next::Nudge(nudge),
        }
    }

    fn sound(&mut self, next: Next) -> Next {
        self.bad_replies = 0;
        next
    }

    pub fn saw(&mut self, call: &ToolCall, result: &str) {
        // The file that holds long output has a new name each time.
        let result = result.rsplit_once(WHOLE_OUTPUT).map_or(result, |(shown, _)| shown);
        let mut hasher = DefaultHasher::new();
        (self.round, &call.name, &call.arguments, result).hash(&mut hasher);
        self.round = hasher.finish();
    }

    /// What is due now that every call of a turn has been seen.
    pub fn after_results(&mut self) -> Next {
        self.rounds.push_front(std::mem::take(&mut self.round));
        self.rounds.truncate(REMEMBERED);
        let spent = |length: usize| {
            length
                + self.rounds.iter().zip(self.rounds.iter().skip(length)).take_while(|(a, b)| a == b).count()
        };
        match CYCLES.into_iter().find(|(length, warning, _)| spent(*length) >= *warning) {
            Some((length, _, stop)) if spent(length) >= stop => {
                fail(format!("stuck in a loop: the same calls gave the same results for {stop} turns"))
            }
            Some((length, warning, _)) if spent(length) == warning => Next::Nudge(REPEATING),
            _ => Next::Turn,
        }
    }
}

fn is_call_as_text(text: &str) -> bool {
    let bare = text.trim_start_matches("```json").trim_start_matches(['`', '[', '\n', ' ']);
    let is_json_call = bare.starts_with('{') && bare.contains("\"name\"") && bare.contains("\"arguments\"");
    is_json_call || text.starts_with("<tool_call>") || text.ends_with("</tool_call>")
}

/// A capable model is doubted only when it also breaks off, as before a call that never came.
fn only_announces(text: &str, small: bool) -> bool {
    const OPENINGS: [&str; 7] =
        ["i will ", "i'll ", "i’ll ", "i am going to ", "i'm going to ", "let me ", "let's "];
    let last =
        text.lines().next_back().and_then(|line| line.rsplit(". ").next()).unwrap_or(text).to_lowercase();
    let last = ["now", "next", "first", "then"]
        .into_iter()
        .find_map(|word| last.strip_prefix(word))
        .unwrap_or(&last);
    let last = last.trim_start_matches([',', ' ']);
    let announces = OPENINGS.into_iter().any(|opening| last.starts_with(opening));
    announces && !last.starts_with("let me know") && (small || last.ends_with(':'))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One letter for each turn: `.` goes on, `w` warns, `x` stops.
    fn verdicts(results: &str) -> String {
        let mut watch = Watch::default();
        let call = ToolCall { id: "1".into(), name: "shell".into(), arguments: "{}".into() };
        let verdict = |result: char| {
            watch.saw(&call, &result.to_string());
            match watch.after_results() {
                Next::Turn => '.',
                Next::Nudge(_) => 'w',
                _ => 'x',
            }
        };
        results.chars().map(verdict).collect()
    }

    #[test]
    fn cycles_get_one_warning_and_then_a_stop() {
        assert_eq!(verdicts("aaaaaaa"), "...w..x");
        assert_eq!(verdicts("zababababa"), "......w..x");
        assert_eq!(verdicts("abcabcabcabc"), "........w..x");
        assert_eq!(verdicts("aaaaabaaacadaeafag"), "...w..............");
    }

    #[test]
    fn final_answers_are_not_taken_for_announcements() {
        for text in
            ["done", "Fixed. Let me know if it fails.", "I will not guess. The port is 80.", "Result:"]
        {
            assert!(!only_announces(text, true), "{text}");
        }
        assert!(only_announces("Sure. First, I will read the file.", true));
        assert!(!only_announces("All green. I'll leave the docs as they are.", false));
        assert!(only_announces("That failed. Now let me run the tests:", false));
    }
}
