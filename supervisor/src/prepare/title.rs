//! A title cut from a prompt.

use midwatch_protocol::one_line;

pub const TITLE_WIDTH: usize = 72;

/// The first line that says something, up to the end of its first sentence if it is long.
pub fn title_of(prompt: &str) -> String {
    let line = prompt
        .lines()
        .map(|line| line.trim_start_matches(['#', '*', '-', '>', ' ', '\t']))
        .find(|line| !line.trim().is_empty());
    let line = line.unwrap_or(prompt);
    let sentence = line
        .split_once(". ")
        .map(|(first, _)| first)
        .filter(|first| line.len() > TITLE_WIDTH && first.len() > 15);
    one_line(sentence.unwrap_or(line).trim_end().trim_end_matches(['.', ':']), TITLE_WIDTH)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_title_is_the_start_of_the_prompt() {
        assert_eq!(title_of("\n# Fix the date parser.\r\nIt fails on leap days."), "Fix the date parser");
        let long =
            "Rename the settings module. It is used in many places, so look for all of them with care.";
        assert_eq!(title_of(long), "Rename the settings module");
    }
}
