//! A seeded simulation. The user is simulated: these tests show that the arithmetic does what the docs say,
//! and nothing about real people or models.

use jiff::{SignedDuration, Timestamp};
use midwatch_config::Style;
use midwatch_protocol::{CommentKind, TaskId};

use super::*;

const USERS: u64 = 200;
const UNTOUCHED: Signal<'static> = Signal::Accepted { made: &[], kept: &[] };

fn minute(minutes: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_mins(minutes)
}

fn day(days: i64) -> Timestamp {
    minute(days * 24 * 60)
}

/// Accepts 85% of the work in the liked style and 35% of the rest. Checks pass 80% of the time in any style.
/// Returns how many of the last 50 tasks had the liked style.
fn work_for(taste: &mut Taste, liked: Style, tasks: usize, chance: &mut fastrand::Rng) -> usize {
    let one = |_| {
        let style = taste.bandit.pick(chance);
        taste.hear(&Signal::Verified { passed: chance.f64() < 0.8 }, None, Some(style), day(0));
        let accepts = chance.f64() < if style == liked { 0.85 } else { 0.35 };
        taste.hear(
            &if accepts { UNTOUCHED } else { Signal::Rejected { why: None } },
            None,
            Some(style),
            day(0),
        );
        style
    };
    let picks: Vec<_> = (0..tasks).map(one).collect();
    picks[tasks - 50..].iter().filter(|style| **style == liked).count()
}

#[test]
fn the_bandit_finds_a_simulated_users_style_and_follows_a_change() {
    let styles: Vec<_> = Bandit::default().arms().map(|(style, _)| style).collect();
    let (mut found, mut followed) = (0, 0);
    for seed in 0..USERS {
        let (mut taste, mut chance) = (Taste::default(), fastrand::Rng::with_seed(seed));
        let first = seed as usize % styles.len();
        let second = (first + chance.usize(1..styles.len())) % styles.len();
        assert_eq!(taste.bandit.epsilon(), 0.2);
        found += work_for(&mut taste, styles[first], 100, &mut chance);
        followed += work_for(&mut taste, styles[second], 150, &mut chance);
        assert_eq!(taste.bandit.epsilon(), 0.05);
    }
    let [found, followed] = [found, followed].map(|picks| picks as f64 / (50 * USERS) as f64);
    println!(
        "simulated: the liked style in {found:.2} of tasks 51-100, and {followed:.2} of tasks 101-150 after a change"
    );
    assert!(found > 0.75 && followed > 0.75, "{found} {followed}");
}

#[test]
fn exploring_takes_the_least_tried_style_first() {
    let (mut bandit, mut chance, mut explored) = (Bandit::default(), fastrand::Rng::with_seed(1), Vec::new());
    while explored.len() < 5 {
        let style = bandit.pick(&mut chance);
        bandit.reward(style, (style == Style::Minimal).into(), 0.2);
        explored.extend((style != Style::Minimal).then_some(style));
    }
    assert_eq!(explored, Style::ALL[3..]);
}

fn reject(taste: &mut Taste, task: TaskId, why: &str, at: Timestamp) {
    taste.hear(&Signal::Rejected { why: Some(why) }, Some(task), None, at);
}

fn standings(taste: &Taste) -> Vec<Standing> {
    taste.rules.iter().map(|rule| rule.standing).collect()
}

#[test]
fn a_simulated_users_rule_appears_and_fades_as_stated() {
    let mut taste = Taste::default();
    reject(&mut taste, 1, "Do not add new dependencies", day(0));
    reject(&mut taste, 1, "Do not add new dependencies, said twice", day(0));
    assert_eq!(taste.rules[0].occurrences, 1, "a task counts once");

    let mut taste = Taste::default();
    for (task, why) in
        (1..).zip(["No mocks in unit tests", "never mocks in the tests", "don't put mocks in unit tests"])
    {
        reject(&mut taste, task, why, day(0));
    }
    taste.hear(&UNTOUCHED, Some(4), None, day(0));
    assert_eq!(standings(&taste), [Standing::Pattern], "three occurrences, but four events");
    taste.hear(&UNTOUCHED, Some(5), None, day(0));
    assert_eq!(standings(&taste), [Standing::Suggested]);
    assert!(for_prompt(&taste.rules, "Write tests", day(0)).is_empty());
    reject(&mut taste, 6, "no mocks in tests", day(0));

    let rule = &taste.rules[0];
    let above = |days| rule.confidence(day(days)) - 0.5;
    assert!(rule.standing == Standing::Adopted && rule.confidence(day(0)) >= 0.7);
    assert!((above(30) - above(0) / 2.0).abs() < 1e-9 && above(10_000) >= 0.0);
    assert_eq!([71, 72].map(|days| for_prompt(&taste.rules, "Write tests", day(days)).len()), [1, 0]);

    taste.note_given("\n- No mocks in unit tests", day(30));
    assert!((taste.rules[0].confidence(day(30)) - 0.63).abs() < 0.001, "use gives nothing back");
    reject(&mut taste, 7, "Use mocks in unit tests", day(30));
    assert_eq!(taste.rules.len(), 2, "the opposite is another pattern");
}

#[test]
fn adoptions_are_half_an_hour_apart() {
    let mut taste = Taste::default();
    for task in 0..8 {
        reject(
            &mut taste,
            task,
            ["Keep functions short", "Document public items"][task as usize % 2],
            minute(0),
        );
    }
    for (minutes, second) in [(29, Standing::Suggested), (30, Standing::Adopted)] {
        taste.promote(minute(minutes));
        assert_eq!(standings(&taste), [Standing::Adopted, second]);
    }
}

#[test]
fn edits_teach_a_checkable_rule_and_leaving_breaches_in_unteaches_it() {
    let line = |text: &str| ChangedLine { path: "a.rs".into(), is_added: true, text: text.into() };
    let (made, kept) = ([line("a();"), line("b().unwrap();")], [line("a();"), line("b()?;")]);
    let mut taste = Taste::default();
    let mut accept = |task, kept: &[ChangedLine]| {
        taste.hear(&Signal::Accepted { made: &made, kept }, Some(task), Some(Style::Minimal), day(0));
        assert_eq!(taste.rules.len(), 1);
        assert_eq!(taste.rules[0].text, "In .rs files, handle errors without unwrap().");
        (
            taste.rules[0].is_in_force(day(0)),
            taste.rules[0].can_refuse(day(0)),
            taste.bandit.arms().next().unwrap().1.value,
        )
    };
    let learnt: Vec<_> = (1..=6).map(|task| accept(task, &kept)).collect();
    assert_eq!(learnt[3..], [(false, false, 0.5), (true, false, 0.5), (true, true, 0.5)]);
    assert_eq!(accept(7, &made), (true, false, 0.6));
    assert!(!accept(8, &made).0);
}

#[test]
fn only_a_plain_denial_of_code_in_backticks_is_checkable() {
    for (why, forbid) in [
        ("Never call `eval(` on input", Some(r"eval\(")),
        ("please don't use `sleep`", Some("sleep")),
        ("Do not remove `checks` here", None),
        ("No, use `Path` for file names", None),
        ("not sure about `Path` there", None),
    ] {
        let mut taste = Taste::default();
        reject(&mut taste, 1, why, day(0));
        assert_eq!(taste.rules[0].check.as_ref().map(|check| &*check.forbid), forbid, "{why}");
    }
}

#[test]
fn dismissals_teach_nothing_about_bugs_or_security() {
    let mut taste = Taste::default();
    for kind in [CommentKind::Security, CommentKind::Bug, CommentKind::Style].repeat(4) {
        taste.hear(&Signal::Dismissed { kind, why: None }, Some(1), None, day(0));
    }
    assert_eq!(standings(&taste), [Standing::Adopted]);
    assert!(taste.rules[0].text.contains("style comments"));
}

#[test]
fn the_prompt_gets_the_eight_most_similar_rules() {
    let texts = (0..20)
        .map(|number| format!("Write code for area{number}"))
        .chain(["Name SQL migrations by date".into()]);
    let rules: Vec<_> =
        texts.map(|text| Rule::given(&text, None, Origin::User, None, day(0)).unwrap()).collect();
    let chosen = for_prompt(&rules, "Write the code of a migration in SQL", day(0));
    assert_eq!((chosen.len(), &*chosen[0].text), (8, "Name SQL migrations by date"));
}
