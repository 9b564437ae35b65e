//! Diffs in colour.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::text;
use super::theme::Theme;

/// Colours the lines of a unified diff as they are asked for, so a view can skip to a part of a long one.
pub fn unified<'a>(diff: &'a str, theme: &'a Theme) -> impl Iterator<Item = Line<'static>> + 'a {
    // Within a hunk, `---` is a removed line that began with two dashes.
    let mut in_hunk = false;
    diff.lines().map(move |line| {
        in_hunk = line.starts_with("@@") || (in_hunk && !line.starts_with("diff "));
        let style = match line.bytes().next() {
            Some(b'@') => theme.busy,
            Some(b'+') if in_hunk => theme.added,
            Some(b'-') if in_hunk => theme.removed,
            _ if in_hunk => Style::new(),
            _ if line.starts_with("diff ") => Style::new().bold(),
            _ => theme.muted,
        };
        text::lines([Span::raw(text::spelt_out(line))]).remove(0).style(style)
    })
}

/// What changes from one text to the other, with a little context and no line numbers.
pub fn between(old: &str, new: &str, theme: &Theme) -> Vec<Line<'static>> {
    let ended = |text: &str| text.lines().flat_map(|line| [line, "\n"]).collect::<String>();
    let (old, new) = (ended(old), ended(new));
    let diff =
        similar::TextDiff::configure().timeout(std::time::Duration::from_millis(200)).diff_lines(&old, &new);
    let diff = diff.unified_diff().context_radius(2).to_string();
    let gap = |line: Line<'static>| {
        if line.to_string().starts_with('@') { Line::styled("⋮", theme.muted) } else { line }
    };
    unified(&diff, theme).skip(1).map(gap).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changed_lines_are_coloured_and_control_codes_show() {
        let theme = Theme::default();
        let shown: Vec<_> = between("a\n-- b", "a\nc\u{1b}", &theme)
            .iter()
            .map(|line| (line.to_string(), line.style))
            .collect();
        let wanted = [(" a", Style::new()), ("--- b", theme.removed), ("+c\\u{1b}", theme.added)];
        assert_eq!(shown, wanted.map(|(text, style)| (text.to_owned(), style)));
    }
}
