//! A place in a long text. Only the lines that are passed or shown are ever wrapped.

use ratatui::layout::Size;
use ratatui::text::{Line, Span};

use crate::tui::text::wrap;

/// Wrapping takes time by the length of a line, so a longer one is made several.
const LONGEST_LINE: usize = 2000;

/// The line at the top of the pane, and the row of it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub line: usize,
    row: usize,
}

impl Place {
    pub const END: Self = Self { line: usize::MAX, row: 0 };

    /// Moved by `rows`, and no further than leaves the pane full.
    pub fn moved(self, rows: isize, lines: &[Line], size: Size) -> Self {
        let height = |line: usize| lines.get(line).map_or(0, |line| wrap(line, size.width.into()).len());
        let back = |Self { mut line, mut row }, rows: usize| {
            while row < rows && line > 0 {
                line -= 1;
                row += height(line);
            }
            Self { line, row: row.saturating_sub(rows) }
        };
        let last = back(Self { line: lines.len(), row: 0 }, size.height.into());
        let mut place = back(self.min(last), rows.min(0).unsigned_abs());
        place.row += rows.max(0).unsigned_abs();
        while place < last && place.row >= height(place.line) {
            place = Self { line: place.line + 1, row: place.row - height(place.line) };
        }
        place.min(last)
    }

    pub fn rows(self, lines: &[Line], size: Size) -> Vec<Line<'static>> {
        let Self { line, row } = self.moved(0, lines, size);
        lines[line..]
            .iter()
            .flat_map(|line| wrap(line, size.width.into()))
            .skip(row)
            .take(size.height.into())
            .collect()
    }

    pub fn is_at_the_end(self, lines: &[Line], size: Size) -> bool {
        self >= Self::END.moved(0, lines, size)
    }
}

pub fn chopped(lines: impl IntoIterator<Item = Line<'static>>) -> Vec<Line<'static>> {
    let mut all = Vec::new();
    for mut line in lines {
        for span in std::mem::take(&mut line.spans) {
            if span.content.len() <= LONGEST_LINE {
                line.push_span(span);
                continue;
            }
            let mut rest = &*span.content;
            while rest.len() > LONGEST_LINE {
                let (part, after) = rest.split_at(rest.floor_char_boundary(LONGEST_LINE));
                line.push_span(Span::styled(part.to_owned(), span.style));
                all.push(Line::from(std::mem::take(&mut line.spans)).style(line.style));
                rest = after;
            }
            line.push_span(Span::styled(rest.to_owned(), span.style));
        }
        all.push(line);
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scrolling_shows_what_wrapping_everything_would() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let line = |number| Line::raw(format!("{number}日本").repeat(random.usize(..6)));
            let lines: Vec<_> = (0..12).map(line).collect();
            let lines = &lines[..random.usize(..=12)];
            let size = Size::new(random.u16(2..12), random.u16(1..8));
            let all: Vec<_> = lines.iter().flat_map(|line| wrap(line, size.width.into())).collect();
            let (mut place, mut top, height) = (Place::default(), 0_usize, usize::from(size.height));
            for _ in 0..20 {
                let rows = random.isize(-9..10);
                place = place.moved(rows, lines, size);
                top = top.saturating_add_signed(rows).min(all.len().saturating_sub(height));
                assert_eq!(place.rows(lines, size), all[top..all.len().min(top + height)]);
            }
        }
    }
}
