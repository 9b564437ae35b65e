//! Markdown as rows on a terminal. Half-written Markdown reads well too.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::tui::theme::Theme;
use crate::tui::{diff, text};

pub fn render(source: &str, theme: &Theme, width: usize) -> Vec<Line<'static>> {
    let mut page = Page { theme, width, rows: Vec::new(), within: Within::default() };
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    Parser::new_ext(source, options).for_each(|event| page.take(event));
    page.end_line();
    page.rows
}

struct Page<'a> {
    theme: &'a Theme,
    width: usize,
    rows: Vec<Line<'static>>,
    within: Within,
}

#[derive(Default)]
struct Within {
    spans: Vec<Span<'static>>,
    styles: Vec<Style>,
    /// For each open quote or item: its margin on the next row, and on those after.
    margins: Vec<(Span<'static>, Span<'static>)>,
    /// The next number of each open list.
    lists: Vec<Option<u64>>,
    links: Vec<String>,
    table: Vec<Vec<Line<'static>>>,
    is_diff: bool,
    wants_gap: bool,
}

impl Page<'_> {
    fn take(&mut self, event: Event<'_>) {
        let theme = self.theme;
        match event {
            Event::Start(tag) => self.start(tag),
            Event::End(tag) => self.end(tag),
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => self.add(&text, Style::new()),
            Event::Code(text) => self.add(&text, theme.code),
            Event::SoftBreak | Event::HardBreak => self.add("\n", Style::new()),
            Event::TaskListMarker(is_done) => self.add(if is_done { "[x] " } else { "[ ] " }, theme.muted),
            Event::Rule => {
                self.end_line();
                self.add(&"─".repeat(self.room().min(40)), theme.border);
                self.end(TagEnd::Paragraph);
            }
            _ => {}
        }
    }

    fn start(&mut self, tag: Tag<'_>) {
        let (theme, plain) = (self.theme, Style::new());
        if !is_inline(tag.to_end()) {
            self.end_line();
        }
        let within = &mut self.within;
        match tag {
            Tag::Heading { .. } => within.styles.push(theme.accent),
            Tag::Emphasis => within.styles.push(plain.italic()),
            Tag::Strong | Tag::TableHead => within.styles.push(plain.bold()),
            Tag::Strikethrough => within.styles.push(plain.crossed_out()),
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                within.styles.push(plain.underlined());
                within.links.push(dest_url.to_string());
            }
            Tag::CodeBlock(kind) => {
                within.is_diff =
                    matches!(kind, pulldown_cmark::CodeBlockKind::Fenced(name) if &*name == "diff");
                within.styles.push(theme.code);
                within.margins.push(("  ".into(), "  ".into()));
            }
            Tag::BlockQuote(_) => {
                within.margins.push([(); 2].map(|()| Span::styled("│ ", theme.border)).into())
            }
            Tag::List(first) => within.lists.push(first),
            Tag::Item => {
                let number = within.lists.last_mut().and_then(Option::as_mut);
                let mark =
                    number.map_or("• ".into(), |next| format!("{}. ", std::mem::replace(next, *next + 1)));
                let mark = Span::styled(mark, theme.muted);
                let indent = " ".repeat(mark.width());
                within.margins.push((mark, indent.into()));
            }
            _ => {}
        }
    }

    fn end(&mut self, tag: TagEnd) {
        let within = &mut self.within;
        match tag {
            TagEnd::Emphasis | TagEnd::Strong | TagEnd::Strikethrough => drop(within.styles.pop()),
            // Where a link leads is always shown.
            TagEnd::Link | TagEnd::Image => {
                within.styles.pop();
                let url = within.links.pop().unwrap_or_default();
                if within.spans.last().is_none_or(|span| span.content != url) {
                    self.add(&format!(" ({url})"), self.theme.muted);
                }
            }
            TagEnd::TableCell => {
                let cell = text::lines(std::mem::take(&mut within.spans)).remove(0);
                match within.table.last_mut() {
                    Some(row) => row.push(cell),
                    None => within.table.push(vec![cell]),
                }
            }
            TagEnd::TableHead | TagEnd::TableRow => {
                within.styles.clear();
                within.table.push(Vec::new());
            }
            TagEnd::Table => self.end_table(),
            _ => {
                self.end_line();
                let within = &mut self.within;
                (within.is_diff, within.wants_gap) = (false, within.wants_gap || tag != TagEnd::Item);
                within.styles.clear();
                match tag {
                    TagEnd::Item | TagEnd::BlockQuote(_) | TagEnd::CodeBlock => drop(within.margins.pop()),
                    TagEnd::List(_) => {
                        within.lists.pop();
                        within.wants_gap = within.lists.is_empty();
                    }
                    _ => {}
                }
            }
        }
    }

    fn add(&mut self, text: &str, style: Style) {
        let around = self.within.styles.iter().fold(Style::new(), |all, next| all.patch(*next));
        self.within.spans.push(Span::styled(text.to_owned(), around.patch(style)));
    }

    fn room(&self) -> usize {
        self.width.saturating_sub(self.within.margins.iter().map(|(margin, _)| margin.width()).sum()).max(8)
    }

    fn end_line(&mut self) {
        if self.within.spans.is_empty() {
            return;
        }
        let mut lines = text::lines(std::mem::take(&mut self.within.spans));
        lines.pop_if(|last| last.width() == 0);
        if self.within.is_diff {
            let hunk: String = lines.iter().map(|line| format!("\n{line}")).collect();
            lines = diff::unified(&format!("@@{hunk}"), self.theme).skip(1).collect();
        }
        let room = self.room();
        self.put(lines.iter().flat_map(|line| text::wrap(line, room)).collect());
    }

    /// The widest columns give way, and their cells wrap.
    fn end_table(&mut self) {
        let mut table = std::mem::take(&mut self.within.table);
        table.pop();
        let columns = table.first().map_or(0, Vec::len);
        let widest =
            |column| table.iter().filter_map(|row| row.get(column)).map(Line::width).max().unwrap_or(0);
        let mut widths: Vec<usize> = (0..columns).map(|column| widest(column).min(self.room())).collect();
        while widths.iter().sum::<usize>() + 2 * columns > self.room()
            && let Some(widest) = widths.iter_mut().max().filter(|widest| **widest > 4)
        {
            *widest -= 1;
        }
        let rule = widths.iter().map(|width| Line::styled("─".repeat(*width), self.theme.border)).collect();
        table.insert(table.len().min(1), rule);
        for row in table {
            let cells: Vec<_> =
                row.iter().zip(&widths).map(|(cell, width)| text::wrap(cell, *width)).collect();
            let level = |level: usize| {
                let cells = cells.iter().zip(&widths);
                cells
                    .flat_map(|(cell, width)| {
                        text::fit(cell.get(level).unwrap_or(&Line::default()), width + 2)
                    })
                    .collect()
            };
            self.put((0..cells.iter().map(Vec::len).max().unwrap_or(0)).map(level).collect());
        }
        self.within.wants_gap = true;
    }

    fn put(&mut self, rows: Vec<Line<'static>>) {
        if std::mem::take(&mut self.within.wants_gap) {
            self.rows.push(Line::default());
        }
        for row in rows {
            let margins = self.within.margins.iter_mut().take(20);
            self.rows
                .push(margins.map(|(next, rest)| std::mem::replace(next, rest.clone())).chain(row).collect());
        }
    }
}

fn is_inline(tag: TagEnd) -> bool {
    matches!(tag, TagEnd::Emphasis | TagEnd::Strong | TagEnd::Strikethrough | TagEnd::Link | TagEnd::Image)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: &str = "# Title\nSome **bold** [link](http://x) text that wraps.\n\n1. one\n   - 日本語\n2. two\n\n\
        > quote\n\n```rust\nlet a;\n\nb\n```\n| a | b |\n|---|---|\n| 1 | 22 |\n";

    fn shown(source: &str, width: usize) -> String {
        let rows = render(source, &Theme::default(), width);
        rows.iter().map(|row| format!("{}\n", row.to_string().trim_end())).collect()
    }

    #[test]
    fn blocks_are_laid_out() {
        let wanted = "Title\n\nSome bold link (http://x)\ntext that wraps.\n\n1. one\n   • 日本語\n2. two\n\n│ quote\n\n  \
            let a;\n\n  b\n\na  b\n─  ──\n1  22\n";
        assert_eq!(shown(SOURCE, 28), wanted);
    }

    #[test]
    fn every_beginning_of_a_reply_renders_within_the_width() {
        for (end, _) in SOURCE.char_indices() {
            assert!(render(&SOURCE[..end], &Theme::default(), 16).iter().all(|row| row.width() <= 16));
        }
    }
}
