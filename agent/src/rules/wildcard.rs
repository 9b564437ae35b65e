//! Matches `*` patterns against text of which parts may be unknown.

/// Stands in text for a part that only the running shell will know.
pub(super) const HOLE: char = '\0';

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    No,
    /// It depends on what the holes turn out to be.
    Maybe,
    Yes,
}

/// A pattern that ends in ` *` also fits the text without that ending.
pub(super) fn fit(pattern: &str, text: &str) -> Fit {
    let any = |text: &str, holes_stretch| {
        let mut patterns = std::iter::once(pattern).chain(pattern.strip_suffix(" *"));
        patterns.any(|pattern| overlap(pattern.as_bytes(), text.as_bytes(), holes_stretch))
    };
    if any(text, false) {
        Fit::Yes
    // A hole can be no word at all, and then the space beside it is gone too.
    } else if text.contains(HOLE) && any(&text.replace(" \0", "\0"), true) {
        Fit::Maybe
    } else {
        Fit::No
    }
}

fn overlap(pattern: &[u8], text: &[u8], holes_stretch: bool) -> bool {
    // `reached[n]`: the text so far can stand for the first `n` bytes of the pattern.
    let mut reached = vec![false; pattern.len() + 1];
    reached[0] = true;
    let skip_stars = |reached: &mut [bool]| {
        (0..pattern.len()).for_each(|n| reached[n + 1] |= reached[n] && pattern[n] == b'*');
    };
    skip_stars(&mut reached);
    for &byte in text {
        let Some(first) = reached.iter().position(|reached| *reached) else { return false };
        if holes_stretch && byte == HOLE as u8 {
            reached[first..].fill(true);
            continue;
        }
        for n in (0..=pattern.len()).rev() {
            let in_star = reached[n] && pattern.get(n) == Some(&b'*');
            reached[n] = in_star || (n > 0 && reached[n - 1] && pattern[n - 1] == byte);
        }
        skip_stars(&mut reached);
    }
    reached[pattern.len()]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn hiding_part_of_a_text_never_gives_a_wrong_answer(
            pattern in "[ab *]{0,6}", start in "[ab ]{0,3}", hidden in "[ab ]{0,3}", end in "[ab ]{0,3}",
        ) {
            let truth = fit(&pattern, &format!("{start}{hidden}{end}"));
            let guess = fit(&pattern, &format!("{start}{HOLE}{end}"));
            prop_assert!(guess == Fit::Maybe || guess == truth);
        }
    }
}
