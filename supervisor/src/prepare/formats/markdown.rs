//! A checklist as people write it. It is read by lines, because a box that CommonMark would not see,
//! such as `-[]`, must not drop its task in silence.

use std::sync::LazyLock;

use midwatch_config::TaskOptions;

use super::fields::{keys_of, plain_key};
use super::{BatchFile, Fields, Problem, Result};

/// Headings and the text beneath them go into every task's prompt.
const MAX_CONTEXT_BYTES: usize = 16 << 10;

static KEYS: LazyLock<Vec<String>> =
    LazyLock::new(|| [keys_of::<TaskOptions>(), vec!["name".into()]].concat());

struct Line<'a> {
    number: usize,
    indent: usize,
    /// Without its indent.
    text: &'a str,
    in_code: bool,
    /// A heading's level.
    level: Option<usize>,
}

/// A heading, or the whole file, with the text and options that stand directly under it.
struct Section {
    level: usize,
    context: String,
    /// Its place in the file's `defaults`.
    defaults: usize,
    /// The line of an option that no item has followed yet.
    idle_option: Option<usize>,
}

pub fn read<'a>(text: &'a str, file: &mut BatchFile) -> Result<()> {
    let lines = lines(text)?;
    let has_boxes = lines.iter().any(|line| !line.in_code && checkbox(line.text).is_some());
    // In a list with no boxes at all, every item is a task.
    let task = |line: &Line<'a>| match has_boxes {
        _ if line.in_code => None,
        true => checkbox(line.text),
        false => bullet(line.text).filter(|text| key_and_value(text).is_none()).map(|text| (false, text)),
    };
    let mut sections = vec![Section { level: 0, context: String::new(), defaults: 0, idle_option: None }];
    let (mut rest, mut before_tasks) = (&lines[..], true);
    while let [line, after @ ..] = rest {
        rest = after;
        if let Some(level) = line.level {
            close(sections.extract_if(.., |section| section.level >= level))?;
            let defaults = sections.last().map_or(0, |outer| outer.defaults);
            sections.push(Section { level, context: String::new(), defaults, idle_option: None });
        }
        if let Some((ticked, first)) = task(line) {
            let belongs = |(place, next): &(usize, &Line<'_>)| {
                let runs_on = next.number == line.number + place + 1
                    && after[..*place].last().is_none_or(|previous| !previous.text.is_empty())
                    && next.level.is_none()
                    && bullet(next.text).is_none()
                    && checkbox(next.text).is_none();
                // One space more is a slip, not nesting.
                next.indent > line.indent + 1 || next.text.is_empty() || next.in_code || runs_on
            };
            let notes;
            (notes, rest) = after.split_at(after.iter().enumerate().take_while(belongs).count());
            add_item(file, line.number, ticked, first, notes, &sections)?;
            sections.iter_mut().for_each(|section| section.idle_option = None);
            before_tasks = false;
        } else if let Some(section) = sections.last_mut() {
            add_to_section(file, section, line, before_tasks)?;
        }
    }
    close(sections.into_iter())
}

/// An option such as `local_only` must not be dropped in silence.
fn close(sections: impl Iterator<Item = Section>) -> Result<()> {
    match sections.filter_map(|section| section.idle_option).min() {
        Some(line) => Err(Problem::at(
            line,
            "this option applies to no task; move it above the tasks, under their heading or before the first one",
        )),
        None => Ok(()),
    }
}

fn add_item(
    file: &mut BatchFile,
    line: usize,
    ticked: bool,
    first: &str,
    notes: &[Line<'_>],
    sections: &[Section],
) -> Result<()> {
    let mut fields = Fields::new(line);
    if ticked {
        let is_open = |note: &&Line<'_>| {
            !note.in_code && matches!(checkbox(note.text), Some((false, text)) if !text.is_empty())
        };
        if let Some(open) = notes.iter().find(is_open) {
            return Err(Problem::at(
                open.number,
                "this box is open under a ticked one; tick it, or remove its indent to make it a task",
            ));
        }
        let options = notes.iter().filter_map(|note| option(note).ok().flatten());
        file.done.extend(options.filter(|(key, _)| key == "name").map(|(_, name)| name.to_owned()));
        return Ok(());
    }
    let margin = notes.iter().filter(|note| !note.text.is_empty()).map(|note| note.indent).min().unwrap_or(0);
    let mut prompt = first.to_owned();
    for note in notes {
        match option(note)? {
            Some((key, value)) => fields.push(note.number, &key, value.into())?,
            None => prompt += &format!("\n{}{}", " ".repeat(note.indent.saturating_sub(margin)), note.text),
        }
    }
    // An empty box is a line left to be filled in.
    if prompt.trim().is_empty() {
        return Ok(());
    }
    let context: String = sections.iter().map(|section| section.context.as_str()).collect();
    if !context.is_empty() {
        prompt = format!("{}\n\nThis task stands in a list under:\n{context}", prompt.trim_end());
    }
    fields.push(line, "prompt", prompt.trim().into())?;
    file.add(fields, sections.last().map_or(0, |section| section.defaults))
}

fn add_to_section(
    file: &mut BatchFile,
    section: &mut Section,
    line: &Line<'_>,
    before_tasks: bool,
) -> Result<()> {
    let refuse = |text: &str| Err(Problem::at(line.number, text));
    match option(line)?.filter(|(key, _)| key != "title" && key != "name") {
        Some((key, value)) => {
            let mut fields = Fields::on_one_line(line.number, [(key, value.into())])?;
            match fields.take("budget")? {
                Some(_) if !before_tasks || file.budget.is_some() => {
                    return refuse(
                        "the batch's `budget` is given once, above all tasks; a task's own is indented under it",
                    );
                }
                Some(budget) => file.budget = Some(budget),
                None => {
                    file.defaults.push(fields.shared_options()?.or(&file.defaults[section.defaults]));
                    section.defaults = file.defaults.len() - 1;
                    section.idle_option.get_or_insert(line.number);
                }
            }
        }
        None if line.text.is_empty() => {}
        None if section.context.len() + line.text.len() > MAX_CONTEXT_BYTES => {
            return refuse(
                "the text under this heading is over the limit of 16 KiB; put it in a file and name that",
            );
        }
        None => section.context += &format!("{}\n", line.text),
    }
    Ok(())
}

/// Drops comments and rules, and marks code and headings.
fn lines(text: &str) -> Result<Vec<Line<'_>>> {
    let (mut lines, mut open): (Vec<Line<'_>>, Option<(usize, &str)>) = (Vec::new(), None);
    for (number, raw) in (1..).zip(text.lines()) {
        let text = raw.trim();
        let indent =
            raw.chars().take_while(|c| c.is_whitespace()).map(|c| if c == '\t' { 4 } else { 1 }).sum();
        let line = |in_code, level| Line { number, indent, text, in_code, level };
        let fence = ["```", "~~~"]
            .into_iter()
            .find(|fence| text.starts_with(fence) && !text.trim_start_matches(['`', '~']).contains(fence));
        let is_rule =
            text.len() >= 3 && ['-', '=', '*', '_'].iter().any(|mark| text.chars().all(|c| c == *mark));
        match open {
            Some((_, "-->")) => open = open.filter(|_| !text.contains("-->")),
            Some((_, end)) => {
                open = open.filter(|_| fence != Some(end));
                lines.push(line(true, None));
            }
            None if fence.is_some() => {
                open = fence.map(|fence| (number, fence));
                lines.push(line(true, None));
            }
            None if text.starts_with("<!--") => open = (!text.contains("-->")).then_some((number, "-->")),
            None if is_rule => {
                let is_words = |above: &&mut Line<'_>| {
                    above.indent == 0
                        && above.text.starts_with(char::is_alphabetic)
                        && key_and_value(above.text).is_none()
                };
                if let Some(above) = lines.last_mut().filter(is_words) {
                    above.level = Some(if text.starts_with('=') { 1 } else { 2 });
                }
            }
            None => {
                let hashes = text.len() - text.trim_start_matches('#').len();
                let is_heading =
                    indent < 2 && hashes > 0 && !text[hashes..].starts_with(|c: char| c.is_ascii_digit());
                lines.push(line(false, is_heading.then_some(hashes)));
            }
        }
    }
    match open {
        Some((number, end)) => {
            Err(Problem::at(number, format!("this block is never closed; end it with {end}")))
        }
        None => Ok(lines),
    }
}

fn after_marker(text: &str) -> Option<&str> {
    let numbered = text.trim_start_matches(|c: char| c.is_ascii_digit());
    text.strip_prefix(['-', '*', '+', '•', '–'])
        .or_else(|| numbered.strip_prefix(['.', ')']).filter(|_| numbered != text))
}

fn bullet(text: &str) -> Option<&str> {
    after_marker(text).filter(|rest| rest.starts_with(char::is_whitespace)).map(str::trim)
}

/// Whether it is ticked, and the text after it.
fn checkbox(text: &str) -> Option<(bool, &str)> {
    let (mark, rest) = after_marker(text).unwrap_or(text).trim_start().strip_prefix('[')?.split_once(']')?;
    let ticked = match mark.trim() {
        "" => false,
        "x" | "X" | "-" | "✓" | "✔" if !rest.starts_with('(') => true,
        _ => return None,
    };
    let struck_out = rest.trim().starts_with("~~") && rest.trim().ends_with("~~");
    Some((ticked || struck_out, rest.trim()))
}

fn split(text: &str) -> Option<(String, &str)> {
    let (key, value) =
        bullet(text).unwrap_or(text).split_once([':', '=']).filter(|(key, _)| key.len() < 24)?;
    let value = if key.starts_with("**") { value.trim_start_matches("**") } else { value }.trim();
    let unquoted = ['`', '"'].into_iter().find_map(|quote| {
        let (inner, after) = value.strip_prefix(quote)?.trim_start_matches(quote).split_once(quote)?;
        let after = after.trim_start_matches([quote, '.', ',', ';', ' ']);
        let is_remark = quote == '`' && after.starts_with(['#', '(']) && !after.contains(quote);
        (after.is_empty() || is_remark).then(|| inner.trim())
    });
    (!value.is_empty()).then(|| (plain_key(key.trim_matches(['*', '`'])), unquoted.unwrap_or(value)))
}

fn key_and_value(text: &str) -> Option<(String, &str)> {
    split(text).filter(|(key, _)| KEYS.contains(key))
}

/// A line like `verify: make test`. One slip away from an option is an error; any other key is prose.
fn option<'a>(line: &Line<'a>) -> Result<Option<(String, &'a str)>> {
    let Some((key, value)) = split(line.text).filter(|_| !line.in_code) else { return Ok(None) };
    // The shell would run what is between them, and then run its output as the command.
    if ["verify", "setup", "shell"].contains(&&*key) && value.contains('`') {
        let problem = format!(
            "`{key}` must be one command: put it whole in one pair of backticks, and write $(...) for a substitution"
        );
        return Err(Problem::at(line.number, problem));
    }
    if KEYS.contains(&key) {
        return Ok(Some((key, value)));
    }
    match KEYS
        .iter()
        .find(|known| known.len() >= 5 && key != "mode" && strsim::osa_distance(known, &key) == 1)
    {
        Some(likely) => {
            Err(Problem::at(line.number, format!("unknown key `{key}`; did you mean `{likely}`?")))
        }
        None => Ok(None),
    }
}
