//! The everyday part of vi's normal mode.

use ratatui_textarea::{CursorMove, TextArea};

#[derive(Default)]
pub struct Vi {
    pub is_normal: bool,
    /// An operator, or the first `g` of `gg`, that waits for its next key.
    pending: Option<char>,
    count: usize,
}

impl Vi {
    pub fn leave_insert(&mut self, area: &mut TextArea<'_>) {
        *self = Self { is_normal: true, ..Self::default() };
        if area.cursor().1 > 0 {
            area.move_cursor(CursorMove::Back);
        }
    }

    pub fn press(&mut self, key: char, area: &mut TextArea<'_>) {
        if let Some(digit) = key.to_digit(10).filter(|digit| *digit > 0 || self.count > 0) {
            self.count = (self.count * 10 + digit as usize).min(9999);
            return;
        }
        if self.pending.is_none() && "dcygr".contains(key) {
            self.pending = Some(key);
            return;
        }
        let (pending, count) = (self.pending.take(), std::mem::take(&mut self.count).max(1));
        let has_more = |area: &TextArea<'_>| area.screen_cursor().char.is_some();
        match (pending, key) {
            (Some('g'), 'g') => area.move_cursor(CursorMove::Top),
            (Some('r'), _) if has_more(area) => {
                area.delete_next_char();
                area.insert_char(key);
                area.move_cursor(CursorMove::Back);
            }
            (Some(operator @ ('d' | 'c' | 'y')), _) => self.operate(operator, key, count, area),
            (Some(_), _) => {}
            (None, 'D' | 'C') => self.operate(key.to_ascii_lowercase(), '$', 1, area),
            (None, 'x') => self.operate('d', 'l', count, area),
            (None, 's') => self.operate('c', 'l', count, area),
            (None, 'u') => _ = area.undo(),
            (None, 'p' | 'P') => {
                go(if key == 'p' { 'l' } else { ' ' }, area);
                area.paste();
            }
            (None, 'i' | 'a' | 'I' | 'A' | 'o' | 'O') => {
                let motions = [('a', 'l'), ('I', '0'), ('A', '$'), ('o', '$'), ('O', '0')];
                motions.iter().filter(|(known, _)| *known == key).for_each(|(_, motion)| go(*motion, area));
                if key.eq_ignore_ascii_case(&'o') {
                    area.insert_newline();
                    go(if key == 'O' { 'k' } else { ' ' }, area);
                }
                self.is_normal = false;
            }
            (None, _) => (0..count).for_each(|_| go(key, area)),
        }
        // In normal mode the cursor stands on a character.
        if self.is_normal && !has_more(area) {
            go('h', area);
        }
    }

    fn operate(&mut self, operator: char, motion: char, count: usize, area: &mut TextArea<'_>) {
        let (is_line, motion) =
            (motion == operator, if (operator, motion) == ('c', 'w') { 'e' } else { motion });
        go(if is_line { '0' } else { ' ' }, area);
        area.start_selection();
        (0..count).for_each(|_| go(if is_line { '$' } else { motion }, area));
        go(if motion == 'e' { 'l' } else { ' ' }, area);
        match operator {
            'y' => area.copy(),
            _ => _ = area.cut(),
        }
        area.cancel_selection();
        if is_line && operator == 'd' && !area.delete_next_char() {
            area.delete_newline();
        }
        self.is_normal = operator != 'c';
    }
}

/// A key that is no motion does nothing.
fn go(motion: char, area: &mut TextArea<'_>) {
    area.move_cursor(match motion {
        'h' if area.cursor().1 > 0 => CursorMove::Back,
        'l' if area.screen_cursor().char.is_some() => CursorMove::Forward,
        'j' => CursorMove::Down,
        'k' => CursorMove::Up,
        'w' => CursorMove::WordForward,
        'e' => CursorMove::WordEnd,
        'b' => CursorMove::WordBack,
        '0' | '^' => CursorMove::Head,
        '$' => CursorMove::End,
        'G' => CursorMove::Bottom,
        _ => return,
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operators_and_motions_edit_as_in_vi() {
        for (keys, wanted) in [
            ("dw", "two 三\nfour"),
            ("2dw", "三\nfour"),
            ("wcwX", "one X 三\nfour"),
            ("$x", "one two \nfour"),
            ("dd", "four"),
            ("jdd", "one two 三"),
            ("wDu", "one two 三\nfour"),
            ("xp", "noe two 三\nfour"),
            ("rOA!", "One two 三!\nfour"),
            ("Gox", "one two 三\nfour\nx"),
        ] {
            let (mut vi, mut area) = (Vi::default(), TextArea::from(["one two 三", "four"]));
            vi.leave_insert(&mut area);
            keys.chars()
                .for_each(|key| if vi.is_normal { vi.press(key, &mut area) } else { area.insert_char(key) });
            assert_eq!(area.lines().join("\n"), wanted, "{keys}");
        }
    }
}
