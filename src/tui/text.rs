//! Styled text that is safe to draw, and that fits a width.

use midwatch_protocol::printable;
pub use midwatch_protocol::spelt_out;
use ratatui::style::Style;
use ratatui::text::{Line, Span, StyledGrapheme};
use unicode_width::UnicodeWidthStr;

const TAB: &str = "    ";

/// Splits at line feeds, and drops control codes.
pub fn lines<'a>(spans: impl IntoIterator<Item = Span<'a>>) -> Vec<Line<'static>> {
    let (mut done, mut line) = (Vec::new(), Line::default());
    for span in spans {
        for (number, part) in printable(&span.content).split('\n').enumerate() {
            if number > 0 {
                done.push(std::mem::take(&mut line));
            }
            line.push_span(Span::styled(part.replace('\t', TAB), span.style));
        }
    }
    done.push(line);
    done
}

/// Breaks after spaces where it can, and never within a character.
pub fn wrap(line: &Line<'_>, width: usize) -> Vec<Line<'static>> {
    let (mut rows, mut row, mut used) = (Vec::new(), Vec::<StyledGrapheme<'_>>::new(), 0);
    for piece in line.styled_graphemes(Style::new()) {
        let needs = piece.symbol.width();
        while used + needs > width && !row.is_empty() {
            let is_gap = |piece: &StyledGrapheme<'_>| piece.symbol == " ";
            let gap = row.iter().rposition(is_gap).filter(|at| !is_gap(&piece) && *at > row.len() / 2);
            let rest = row.split_off(gap.map_or(row.len(), |at| at + 1));
            rows.push(joined(&std::mem::replace(&mut row, rest)));
            used = row.iter().map(|piece| piece.symbol.width()).sum();
        }
        if piece.symbol != " " || !row.is_empty() || rows.is_empty() {
            used += needs;
            row.push(piece);
        }
    }
    if !row.is_empty() || rows.is_empty() {
        rows.push(joined(&row));
    }
    rows
}

/// Wraps `lines` beside a margin, which is `first` on the first row and `rest` on the others.
pub fn hang(
    first: Span<'static>,
    rest: Span<'static>,
    lines: &[Line<'_>],
    width: usize,
) -> Vec<Line<'static>> {
    let room = width.saturating_sub(first.width());
    let mut rows: Vec<_> = lines.iter().flat_map(|line| wrap(line, room)).collect();
    let margins = std::iter::once(first).chain(std::iter::repeat(rest));
    rows.iter_mut().zip(margins).for_each(|(row, margin)| row.spans.insert(0, margin));
    rows
}

/// One row, which ends in an ellipsis if something is left out.
pub fn cut(line: &Line<'_>, width: usize) -> Line<'static> {
    let (is_long, mut used) = (line.width() > width, 0);
    let fits = |piece: &StyledGrapheme<'_>| {
        used += piece.symbol.width();
        used + usize::from(is_long) <= width
    };
    let mut row = joined(&line.styled_graphemes(Style::new()).take_while(fits).collect::<Vec<_>>());
    let style = row.spans.last().map(|span| span.style).unwrap_or_default();
    row.spans.extend((is_long && width > 0).then(|| Span::styled("…", style)));
    row
}

/// Exactly `width` wide.
pub fn fit(line: &Line<'_>, width: usize) -> Line<'static> {
    let mut row = cut(line, width);
    row.push_span(Span::styled(" ".repeat(width.saturating_sub(row.width())), line.style));
    row
}

pub fn joined(pieces: &[StyledGrapheme<'_>]) -> Line<'static> {
    let span = |run: &[StyledGrapheme<'_>]| {
        Span::styled(run.iter().map(|piece| piece.symbol).collect::<String>(), run[0].style)
    };
    pieces.chunk_by(|a, b| a.style == b.style).map(span).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrapping_fits_the_width_and_loses_only_spaces() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let pieces = ["a", "word", " ", "日本", "e\u{301}", "🙂"];
            let text: String = (0..random.usize(..40)).map(|_| pieces[random.usize(..6)]).collect();
            let (line, width) = (Line::raw(&text), random.usize(2..30));
            let rows = wrap(&line, width);
            assert!(rows.iter().all(|row| row.width() <= width), "{rows:?}");
            assert_eq!(
                rows.iter().map(Line::to_string).collect::<String>().replace(' ', ""),
                text.replace(' ', "")
            );
            assert_eq!(fit(&line, width).width(), width);
        }
    }
}
