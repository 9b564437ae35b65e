//! Tying a comment to text, so that it moves with that text or is orphaned, and never lands on other code.
//!
//! Lines are compared without their indentation and line ends, and are numbered from 1.

use midwatch_config::digest;
use midwatch_protocol::Anchor;

const CONTEXT: usize = 3;
/// How far an old neighbour may have drifted and still vouch for the quote.
const REACH: usize = 10;

fn lines(text: &str) -> Vec<&str> {
    text.trim_start_matches('\u{feff}').lines().collect()
}

fn same(found: &[&str], kept: &[String]) -> bool {
    found.iter().map(|line| line.trim()).eq(kept.iter().map(|line| line.trim()))
}

fn occurrences(file: &[&str], quote: &[String]) -> Vec<usize> {
    let windows = file.windows(quote.len().max(1)).enumerate();
    windows.filter(|(_, window)| same(window, quote)).map(|(at, _)| at).collect()
}

/// Up to `reach` lines before and after the `length` lines at `at`.
fn around<'a, 'b>(file: &'a [&'b str], at: usize, length: usize, reach: usize) -> [&'a [&'b str]; 2] {
    [&file[at.saturating_sub(reach)..at], &file[at + length..file.len().min(at + length + reach)]]
}

/// An anchor for what a reviewer quoted near `line`. The quote is trusted over the number; one that is
/// not in the file, or is in several other places, gives an anchor that is orphaned from the start.
pub fn attach(text: &str, line: usize, quote: &str) -> Anchor {
    let (file, wanted) = (lines(text), lines(quote.trim()));
    let fits = |at: &usize| file[*at..].iter().zip(&wanted).all(|(line, part)| line.contains(part.trim()));
    let starts = if wanted.is_empty() { 0 } else { (file.len() + 1).saturating_sub(wanted.len()) };
    let found: Vec<_> = (0..starts).filter(fits).collect();
    let named = found.iter().rfind(|at| (**at + 1..=**at + wanted.len()).contains(&line));
    let owned = |lines: &[&str]| lines.iter().map(|line| line.to_string()).collect::<Vec<_>>();
    let Some(&at) = named.or(found.first().filter(|_| found.len() == 1)) else {
        return Anchor { quote: owned(&wanted), ..Anchor::default() };
    };
    let quote = owned(&file[at..at + wanted.len()]);
    let [prefix, suffix] = around(&file, at, quote.len(), CONTEXT).map(owned);
    let copies = occurrences(&file, &quote).len();
    let mut anchor =
        Anchor { line: at + 1, quote, prefix, suffix, copies, distinct: false, digest: digest(text) };
    anchor.distinct = framed(&anchor, &file).len() == 1;
    anchor
}

/// Whether the prefix and the suffix stand right beside the quote at `at`.
fn sides(anchor: &Anchor, file: &[&str], at: usize) -> [bool; 2] {
    let [before, after] = around(file, at, anchor.quote.len(), CONTEXT);
    [same(before, &anchor.prefix), same(after, &anchor.suffix)]
}

fn framed(anchor: &Anchor, file: &[&str]) -> Vec<usize> {
    occurrences(file, &anchor.quote).into_iter().filter(|at| sides(anchor, file, *at) == [true; 2]).collect()
}

fn has_old_neighbour(anchor: &Anchor, file: &[&str], at: usize) -> bool {
    let copies = |lines: &[&str], old: &str| lines.iter().filter(|line| line.trim() == old.trim()).count();
    let vouches = |near: &[&str], old: &String| {
        old.chars().filter(|c| c.is_alphanumeric()).count() >= 4
            && copies(near, old) == 1
            && copies(file, old) == 1
    };
    let near = around(file, at, anchor.quote.len(), REACH);
    near.iter()
        .zip([&anchor.prefix, &anchor.suffix])
        .any(|(near, old)| old.iter().any(|old| vouches(near, old)))
}

/// The line where the quote starts in `text`; `None` when it is gone or cannot be told from a twin.
pub fn locate(anchor: &Anchor, text: &str) -> Option<usize> {
    if anchor.digest == digest(text) {
        return Some(anchor.line);
    }
    let file = lines(text);
    let at = match (anchor.copies, &occurrences(&file, &anchor.quote)[..]) {
        (1, &[at]) => {
            (sides(anchor, &file, at).contains(&true) || has_old_neighbour(anchor, &file, at)).then_some(at)
        }
        // When a copy has gone it may be this one, with a twin closed up into its place.
        (copies, found) if anchor.distinct && found.len() >= copies => match framed(anchor, &file)[..] {
            [at] => Some(at),
            _ => None,
        },
        _ => None,
    };
    at.map(|at| at + 1)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    const FILE: &str = "fn first() {\n    return None;\n}\n\nfn second() {\n    work();\n}\n";

    #[test]
    fn it_follows_its_text_and_no_other() {
        let anchor = attach(FILE, 40, "return None");
        assert_eq!(locate(&anchor, FILE), Some(2));
        let edited = FILE.replace("    return None;", "  a();\n\treturn None;\n  b();").replace('\n', "\r\n");
        assert_eq!(locate(&anchor, &format!("// new\n{edited}")), Some(4));
        assert_eq!(locate(&anchor, &FILE.replace("None", "Some(1)")), None);
        assert_eq!(locate(&anchor, "fn other() {\n    x();\n    return None;\n    y();\n}\n"), None);
    }

    #[test]
    fn a_quote_that_cannot_be_placed_is_an_orphan() {
        for (line, quote) in [(2, "invented()"), (5, "}"), (1, " ")] {
            assert_eq!(locate(&attach(FILE, line, quote), FILE), None);
        }
        assert_eq!(locate(&attach(FILE, 7, "}"), &format!("// new\n{FILE}")), Some(8));
    }

    fn text(file: &[(usize, u8)]) -> String {
        file.iter().map(|(_, word)| format!("line {word:03};\n")).collect()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// Each line carries an identity that the anchor cannot see. Few words make for many twins.
        /// No edit writes the quoted text anew, since nothing could tell that from the original.
        #[test]
        fn after_random_edits_it_is_right_or_orphaned(
            words in (2..60u8).prop_flat_map(|kinds| vec(0..kinds, 1..40)),
            target: Index,
            edits in vec((any::<Index>(), 0..6usize, vec(0..60u8, 0..4)), 0..5),
        ) {
            let mut file: Vec<_> = words.iter().copied().enumerate().collect();
            let (target, before) = (file[target.index(file.len())], text(&file));
            let anchor = attach(&before, target.0 + 1, &text(&[target]));
            for (at, removed, added) in edits {
                let at = at.index(file.len() + 1);
                let added = added.into_iter().filter(|word| *word != target.1).map(|word| (usize::MAX, word));
                file.splice(at..file.len().min(at + removed), added);
            }
            if let Some(line) = locate(&anchor, &text(&file)) {
                prop_assert_eq!(file[line - 1], target);
            }
        }

        #[test]
        fn edits_elsewhere_never_orphan_it(above in vec(100..120u8, 0..30), below in vec(100..120u8, 0..30), at in 0..9usize) {
            let own: Vec<_> = (0..9).collect();
            let numbered = |words: &[u8]| text(&words.iter().copied().enumerate().collect::<Vec<_>>());
            let anchor = attach(&numbered(&own), at + 1, &numbered(&own[at..=at]));
            prop_assert_eq!(locate(&anchor, &numbered(&[&above[..], &own, &below].concat())), Some(above.len() + at + 1));
        }
    }
}
