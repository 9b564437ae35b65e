//! Text from models, tools and peers, made safe to show.

use std::borrow::Cow;

/// Whether a terminal could take `c` as an order rather than as text.
pub fn is_unsafe(c: char) -> bool {
    let reorders_text = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    (c.is_control() && c != '\n' && c != '\t') || reorders_text
}

/// `text` without terminal escape sequences and control codes, except line feeds and tabs.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut clean = String::with_capacity(text.len());
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            // A sequence never swallows more than its own line, so it cannot hide later text.
            '\u{1b}' if chars.next_if_eq(&'[').is_some() => {
                while chars.next_if(|c| matches!(c, ' '..='?')).is_some() {}
                chars.next_if(|c| matches!(c, '@'..='~'));
            }
            c if is_unsafe(c) => {}
            c => clean.push(c),
        }
    }
    clean.into()
}

/// `text` with its control codes written as escapes, for a reviewer who must see that they are there.
pub fn spelt_out(text: &str) -> Cow<'_, str> {
    let spell = |c: char| if is_unsafe(c) { c.escape_unicode().to_string() } else { c.into() };
    if text.contains(is_unsafe) { text.chars().map(spell).collect() } else { text.into() }
}

/// One printable line of at most `width` characters.
pub fn one_line(text: &str, width: usize) -> String {
    let start = &text[..text.floor_char_boundary(width.saturating_mul(16))];
    let line = printable(start).split_whitespace().collect::<Vec<_>>().join(" ");
    if line.chars().count() <= width && start.len() == text.len() {
        return line;
    }
    let kept: String = line.chars().take(width.saturating_sub(1)).collect();
    format!("{}…", kept.trim_end())
}

/// The last `count` lines of `text`.
pub fn last_lines(text: &str, count: usize) -> &str {
    let text = text.trim_end();
    let start = text.rmatch_indices('\n').nth(count.saturating_sub(1)).map_or(0, |(at, _)| at + 1);
    &text[start..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_control_codes_are_dropped() {
        assert_eq!(printable("\u{1b}[1;31mred\u{1b}[0m\r\n\tok\u{7}\u{9b}\u{202e}"), "red\n\tok");
        assert_eq!(printable("\u{1b}]0;title\u{7}"), "]0;title");
    }

    #[test]
    fn long_text_is_cut_on_a_character() {
        assert_eq!(one_line("äö\n üß xyz", 6), "äö üß…");
        assert_eq!(last_lines("a\nb\nc\n", 2), "b\nc");
    }
}
