//! The few spoken commands. Only an exact one acts: what merely resembles one is refused, never guessed at.

use midwatch_protocol::{Answer, Changes, Op, TaskId};

type Verb = (&'static str, fn(TaskId) -> Op, &'static str);

const ON_A_TASK: [Verb; 5] = [
    ("stop", Op::Stop, "is stopped"),
    ("cancel", Op::Stop, "is stopped"),
    ("retry", |id| Op::Retry { id, changes: Changes::default() }, "is queued again"),
    ("approve", |id| Op::Answer { id, answer: Answer::Approve }, "may make its call"),
    ("deny", |id| Op::Answer { id, answer: Answer::Deny { why: None } }, "may not make its call"),
];
const ON_THE_QUEUE: [&str; 2] = ["pause", "resume"];
/// These need a look at the work first.
const TYPED_ONLY: [&str; 2] = ["accept", "reject"];
/// With numbers, all that a botched command is made of.
const SMALL_WORDS: [&str; 12] =
    ["task", "tasks", "number", "the", "queue", "and", "all", "please", "now", "to", "too", "for"];
const BELOW_TWENTY: &str = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen \
    sixteen seventeen eighteen nineteen";
const TENS: &str = "twenty thirty forty fifty sixty seventy eighty ninety";

#[derive(Debug, PartialEq)]
pub enum Meaning {
    Silence,
    /// With what to say once it is applied.
    Command(Box<Op>, String),
    NearMiss(String),
    Prompt,
}

pub fn interpret(transcript: &str) -> Meaning {
    let text = transcript.trim().to_lowercase();
    // Whisper describes sounds in brackets, as in "[BLANK_AUDIO]".
    let is_noise = text.starts_with(['[', '(']) && text.find([']', ')']) == Some(text.len() - 1);
    let words: Vec<_> = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    if words.is_empty() || is_noise {
        return Meaning::Silence;
    }
    let words = without(without(&words, "please"), "now");
    let words = words.strip_suffix(&["please"]).unwrap_or(words);
    command(words).or_else(|| near_miss(words).map(Meaning::NearMiss)).unwrap_or(Meaning::Prompt)
}

fn without<'a>(words: &'a [&'a str], first: &'static str) -> &'a [&'a str] {
    words.strip_prefix(&[first]).unwrap_or(words)
}

fn command(words: &[&str]) -> Option<Meaning> {
    let (verb, rest) = words.split_first()?;
    let (op, done) = match (*verb, without(without(rest, "the"), "queue")) {
        ("pause", []) => (Op::Pause, "the queue is paused".into()),
        ("resume", []) => (Op::Resume, "the queue goes on".into()),
        _ => {
            let (_, op, done) = ON_A_TASK.iter().find(|(name, ..)| name == verb)?;
            let id = number(without(without(rest, "task"), "number"))?;
            (op(id), format!("task {id} {done}"))
        }
    };
    Some(Meaning::Command(op.into(), done))
}

fn near_miss(words: &[&str]) -> Option<String> {
    let (first, rest) = words.split_first()?;
    let is_number = |word: &&str| number(&[word]).is_some() || ["hundred", "thousand"].contains(word);
    let strange = rest.iter().filter(|word| !is_number(word) && !SMALL_WORDS.contains(word)).count();
    let verbs = ON_A_TASK.iter().map(|(name, ..)| *name).chain(ON_THE_QUEUE).chain(TYPED_ONLY);
    let (distance, verb) = verbs.map(|verb| (strsim::levenshtein(first, verb), verb)).min()?;
    let names_a_task = rest.iter().any(|word| is_number(word) || *word == "task");
    let is_near = match distance {
        0 => strange == 0 || (strange == 1 && (names_a_task || rest.len() == 1)),
        1 | 2 => strange == 0,
        _ => strange == 0 && rest.first() == Some(&"task"),
    };
    is_near.then(|| match distance {
        3.. => {
            "the commands are stop, retry, approve and deny with a task's number, and pause and resume".into()
        }
        _ if TYPED_ONLY.contains(&verb) => format!("to {verb} work, type `midwatch {verb} ID`"),
        _ if ON_THE_QUEUE.contains(&verb) => format!("to {verb} the whole queue, say \"{verb} the queue\""),
        _ => format!("to {verb} one task, say \"{verb} task\" and its number"),
    })
}

/// Digits, or English words below a million. "One two" is no number.
fn number(words: &[&str]) -> Option<TaskId> {
    let place = |list: &str, word: &str| list.split(' ').position(|own| own == word).map(|at| at as TaskId);
    for (name, unit) in [("thousand", 1000), ("hundred", 100)] {
        if let Some(at) = words.iter().position(|word| *word == name) {
            let times = if words[..at] == ["a"] {
                1
            } else {
                number(&words[..at]).filter(|times| (1..unit).contains(times))?
            };
            let rest = &words[at + 1..];
            let rest = if rest.is_empty() {
                0
            } else {
                number(without(rest, "and")).filter(|rest| (1..unit).contains(rest))?
            };
            return Some(times * unit + rest);
        }
    }
    let tens = |word| place(TENS, word).map(|at| 20 + 10 * at);
    match *words {
        [word] => word.parse().ok().or_else(|| place(BELOW_TWENTY, word)).or_else(|| tens(word)),
        [first, second] => {
            Some(tens(first)? + place(BELOW_TWENTY, second).filter(|unit| (1..10).contains(unit))?)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn op(said: &str) -> Option<Op> {
        if let Meaning::Command(op, _) = interpret(said) { Some(*op) } else { None }
    }

    #[test]
    fn a_spoken_command_is_exact_or_refused() {
        assert_eq!(op(" Stop task seven."), Some(Op::Stop(7)));
        assert_eq!(op("Please cancel task #1024!"), Some(Op::Stop(1024)));
        assert_eq!(op("Approve twelve"), Some(Op::Answer { id: 12, answer: Answer::Approve }));
        assert_eq!(op("Pause the queue, please."), Some(Op::Pause));
        let near = "stop|Stop task|stop task heaven|Approve to.|stop seven and eight|stop one two|stop task 7.5|Stop everything!|\
            Stock task seven|improve twelve|accept task nine|pause task three|restart task four|stop twenty twelve|stop hundred";
        near.split('|').for_each(|said| assert!(matches!(interpret(said), Meaning::NearMiss(_)), "{said}"));
        let prompts = "Stop the parser from crashing|Retry 3 times on a timeout|Don't stop task seven|Fix typos|修复解析器|please";
        prompts.split('|').for_each(|said| assert_eq!(interpret(said), Meaning::Prompt, "{said}"));
        ["", " . ", "[BLANK_AUDIO]", "(wind)"]
            .into_iter()
            .for_each(|said| assert_eq!(interpret(said), Meaning::Silence));
    }

    fn spoken(number: usize) -> String {
        let word = |list: &str, at| list.split(' ').nth(at).unwrap().to_owned();
        let and =
            |joint: &str, rest| if rest == 0 { String::new() } else { joint.to_owned() + &spoken(rest) };
        match number {
            ..20 => word(BELOW_TWENTY, number),
            20..100 => word(TENS, number / 10 - 2) + &and("-", number % 10),
            100..1000 => spoken(number / 100) + " hundred" + &and(" and ", number % 100),
            _ => spoken(number / 1000) + " thousand" + &and(", ", number % 1000),
        }
    }

    #[test]
    fn every_spoken_number_is_read_back() {
        for id in (1..1200).chain((1200..1_000_000).step_by(997)) {
            assert_eq!(op(&format!("stop task {}", spoken(id))), Some(Op::Stop(id as TaskId)));
        }
    }
}
