//! A Markdown file with front matter: a skill, a custom command or a sub-agent.

use std::path::PathBuf;

use midwatch_protocol::one_line;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Page {
    pub name: String,
    pub description: String,
    pub model: Option<String>,
    pub tools: Option<Vec<String>>,
    pub denied_tools: Vec<String>,
    /// Only a person may call for it.
    pub is_manual: bool,
    pub body: String,
    /// Where the task finds the files that go with it. Bundled pages have none.
    pub folder: Option<PathBuf>,
}

impl Page {
    /// Takes each field as text, because many of these files are not valid YAML.
    pub fn parse(name: &str, text: &str) -> Result<Self, String> {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let text = text.trim_start();
        let (front, body) = match text.strip_prefix("---") {
            Some(rest) => rest.split_once("\n---").ok_or("its front matter has no closing `---`")?,
            None => ("", text),
        };
        let body = body.trim();
        if body.is_empty() {
            return Err("it has no text".into());
        }
        let field = |key| field(front, key);
        let list = |key| {
            let names = field(key)?;
            let names = names.split(|c: char| c.is_whitespace() || ",[]\"'".contains(c));
            Some(names.filter(|name| !["", "-"].contains(name)).map(midwatch_config::our_tool_name).collect())
        };
        let name = field("name").unwrap_or(name.into());
        Ok(Self {
            name: one_line(&name, 64).to_lowercase().replace(' ', "-"),
            description: one_line(&field("description").unwrap_or_else(|| one_line(body, 100)), 1024),
            model: field("model"),
            tools: list("tools"),
            denied_tools: list("disallowedTools").unwrap_or_default(),
            is_manual: field("disable-model-invocation")
                .is_some_and(|value| value.eq_ignore_ascii_case("true")),
            body: body.into(),
            folder: None,
        })
    }

    /// Its text with `$ARGUMENTS` and `$1` to `$9` filled in. If it has none, the arguments follow it.
    pub fn filled(&self, arguments: &str) -> String {
        let (mut pieces, mut is_used) = (self.body.split('$'), false);
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let digits = piece.bytes().take_while(u8::is_ascii_digit).count();
            let place = piece[..digits].parse::<usize>().ok().filter(|_| digits == 1);
            let word = place.and_then(|place| words(arguments).nth(place.checked_sub(1)?));
            let filled = piece.strip_prefix("ARGUMENTS").map(|rest| (arguments, rest));
            let filled = filled.or(word.map(|word| (word, &piece[1..])));
            is_used |= filled.is_some();
            text.extend(<[&str; 2]>::from(filled.unwrap_or(("$", piece))));
        }
        if !is_used && !arguments.is_empty() {
            text += &format!("\n\n{arguments}");
        }
        text
    }
}

/// Double quotes hold words together. Unlike in a shell, `#12` and `it's` are plain words.
fn words(arguments: &str) -> impl Iterator<Item = &str> {
    let parts = arguments.split('"').zip([false, true].into_iter().cycle());
    parts.flat_map(|(part, is_quoted)| if is_quoted { vec![part] } else { part.split_whitespace().collect() })
}

/// The value of a top-level key, with its continuation lines joined.
fn field(front: &str, key: &str) -> Option<String> {
    let mut lines = front.lines();
    let (_, first) = lines.find_map(|line| {
        line.split_once(':').filter(|(name, _)| name.trim_end().eq_ignore_ascii_case(key))
    })?;
    let first = Some(first.trim()).filter(|first| !first.starts_with(['>', '|']));
    let more = lines.take_while(|line| line.is_empty() || line.starts_with([' ', '\t', '-'])).map(str::trim);
    let value = first.into_iter().chain(more).collect::<Vec<_>>().join(" ");
    let value = value.trim();
    let unquoted = ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote));
    Some(unquoted.unwrap_or(value).to_owned()).filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn front_matter_is_read_as_people_write_it() {
        let text = "---\r\nName: \"PDF Forms\"\r\nhint: [a] [b]\r\ndescription: >-\r\n  Use when: a form\r\n  is due\r\n\
            tools:\r\n- Bash\r\n- Read\r\n---\r\n\r\nFill $2 of $ARGUMENTS for $5 or $10.\r\n";
        let page = Page::parse("folder", text).unwrap();
        assert_eq!((&*page.name, &*page.description), ("pdf-forms", "Use when: a form is due"));
        assert_eq!(page.tools.as_deref().unwrap(), ["shell", "read"]);
        assert!(page.filled("#1 \"very high\"").starts_with("Fill very high of"));
        assert_eq!(page.filled("$2 b"), "Fill b of $2 b for $5 or $10.");
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_page_with_no_arguments_keeps_its_text(text in "(---|\n|name:|tools:|[ $0-9é\"'>-]){0,30}") {
            if let Ok(page) = Page::parse("x", &text) {
                prop_assert_eq!(page.filled(""), page.body);
            }
        }
    }
}
