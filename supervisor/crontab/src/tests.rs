use croner::parser::{CronParser, FixedTimeRule};
use proptest::prelude::*;

use super::*;

#[track_caller]
fn check(expression: &str, place: &str, from: &str, expected: &[&str]) {
    let schedule = Schedule::parse(expression, zone(place).unwrap()).unwrap();
    let shown =
        |slot: Timestamp| slot.to_zoned_datetime(schedule.zone.clone()).strftime("%m-%d %H:%M%z").to_string();
    let slots: Vec<_> = schedule.after(from.parse().unwrap()).take(expected.len()).map(shown).collect();
    assert_eq!(slots, expected, "{expression}");
}

#[test]
fn days_follow_crontab() {
    let saturday = "2027-01-02T12:00:00Z";
    for sunday in ["0 0 * * 0", "0 0 * * 7", "0 0 * * Sunday", "@WEEKLY", "0 0 * * sat-sun"] {
        check(sunday, "UTC", saturday, &["01-03 00:00+0000"]);
    }
    check("0 0 * * 1-5", "UTC", "2027-01-07T12:00:00Z", &["01-08 00:00+0000", "01-11 00:00+0000"]);
    check("0 0 5 jan mon", "UTC", saturday, &["01-04 00:00+0000", "01-05 00:00+0000", "01-11 00:00+0000"]);
    check("0 0 */2 * mon", "UTC", saturday, &["01-11 00:00+0000", "01-25 00:00+0000"]);
    check("@every 90m", "utc", saturday, &["01-02 13:30+0000", "01-02 15:00+0000"]);
}

#[test]
fn daylight_saving_neither_drops_nor_doubles_a_fixed_time() {
    let (place, spring, autumn) = ("America/New_York", "2027-03-14T06:15:00Z", "2027-11-07T05:15:00Z");
    check("0,30 2 * * *", place, spring, &["03-14 03:00-0400", "03-15 02:00-0400"]);
    check("30 1 * * *", place, autumn, &["11-07 01:30-0400", "11-08 01:30-0500"]);
    check("30 1 * * *", place, "2027-11-07T06:15:00Z", &["11-08 01:30-0500"]);
    check("30 * * * *", place, spring, &["03-14 01:30-0500", "03-14 03:30-0400"]);
    check("30 * * * *", place, autumn, &["11-07 01:30-0400", "11-07 01:30-0500", "11-07 02:30-0500"]);
    check("30 23 30 3 *", "America/Nuuk", "2024-03-01T00:00:00Z", &["03-31 00:00-0100"]);
}

#[test]
fn what_cannot_be_meant_is_refused() {
    for (expression, says) in [
        ("0 0 30 2 *", "never comes"),
        ("0 0 * * * *", "five fields"),
        ("60 * * * *", "no minute"),
        ("*/90 * * * *", "@every"),
        ("0 22-2 * * *", "22-23,0-2"),
        ("@reboot", "@daily"),
        ("@every 0s", "1s or more"),
    ] {
        let error = Schedule::parse(expression, TimeZone::UTC).err().unwrap().to_string();
        assert!(error.contains(says), "{error}");
    }
    assert!(zone("Europe/Berln").unwrap_err().to_string().contains("`Europe/Berlin`"));
    assert!(zone("UTC+2").is_err());
}

/// Steps are left to a leading `*`, and out of the day fields, where crontab and croner differ.
fn field(first: u32, last: u32, steps: bool) -> impl Strategy<Value = String> {
    let range = (first..=last, first..=last).prop_map(|(a, b)| format!("{}-{}", a.min(b), a.max(b)));
    let part = prop_oneof![(first..=last).prop_map(|value| value.to_string()), range];
    let stepped = (2..=last / 2).prop_map(move |step| if steps { format!("*/{step}") } else { "*".into() });
    prop_oneof![
        Just("*".into()),
        stepped,
        prop::collection::vec(part, 1..3).prop_map(|parts| parts.join(","))
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn slots_agree_with_croner(
        fields in (field(0, 59, true), field(0, 23, true), field(1, 28, false), field(1, 12, true), field(0, 6, false)),
        place in prop::sample::select(&[
            "UTC", "America/New_York", "Europe/Berlin", "Europe/London", "Australia/Lord_Howe", "Asia/Kathmandu",
            "Pacific/Chatham", "Australia/Sydney",
        ][..]),
        second in 946_684_800i64..3_500_000_000,
        before_a_change in prop::option::of(-3600i64..20_000),
    ) {
        let (place, expression) = (zone(place).unwrap(), <[String; 5]>::from(fields).join(" "));
        let change = place.following(Timestamp::from_second(second).unwrap()).next();
        let near = change.zip(before_a_change).map(|(change, lead)| change.timestamp().as_second() - lead);
        let from = Timestamp::from_second(near.unwrap_or(second)).unwrap();
        let oracle = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(&expression).unwrap();
        let theirs: Vec<_> = oracle.iter_after(from.to_zoned_datetime(place.clone())).take(8).map(|time| time.timestamp()).collect();
        let ours: Vec<_> = Schedule::parse(&expression, place).unwrap().after(from).take(8).collect();
        prop_assert_eq!(ours, theirs, "{} from {}", expression, from);
    }

    #[test]
    fn no_text_panics(expression in "[0-9*/,@a-z -]{0,24}") {
        if let Ok(schedule) = Schedule::parse(&expression, TimeZone::UTC) {
            prop_assert!(schedule.next_after(Timestamp::UNIX_EPOCH) > Some(Timestamp::UNIX_EPOCH));
        }
    }
}
