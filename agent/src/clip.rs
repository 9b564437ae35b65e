//! Cutting text to size.

use std::borrow::Cow;

/// At most `bytes` from the start of `text`, ending on a whole character.
pub(crate) fn head(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// The first `count` characters of `text`.
pub(crate) fn first_chars(text: &str, count: usize) -> &str {
    text.char_indices().nth(count).map_or(text, |(end, _)| &text[..end])
}

/// The head and tail of `text` around a note of what is missing: at most `bytes`, if the note fits.
pub(crate) fn ends(text: &str, bytes: usize) -> Cow<'_, str> {
    const NOTE: usize = 40;
    if text.len() <= bytes.max(NOTE) {
        return text.into();
    }
    let half = bytes.saturating_sub(NOTE) / 2;
    let (start, end) = (head(text, half), &text[text.ceil_char_boundary(text.len() - half)..]);
    format!("{start}\n[{} bytes left out]\n{end}", text.len() - start.len() - end.len()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_fall_between_characters_and_are_not_repeated() {
        let text = "aé€😀".repeat(50);
        for bytes in 0..text.len() {
            let cut = ends(&text, bytes);
            assert!(cut.len() <= bytes.max(40));
            assert_eq!(ends(&cut, bytes), cut);
        }
        assert_eq!(first_chars(&text, 3), "aé€");
    }
}
