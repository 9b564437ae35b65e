//! Reads and writes git's config files, for the few settings needed where starting git costs too much.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

const MAX_SIZE: u64 = 1 << 20;

/// A small regular file's text.
pub fn read_text(path: &Path) -> Option<String> {
    fs::metadata(path).ok().filter(|metadata| metadata.is_file() && metadata.len() <= MAX_SIZE)?;
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).trim_start_matches('\u{feff}').to_owned())
}

/// Each `section.key`, in lower case and without any subsection, with its value. Includes are not followed.
pub fn read(path: &Path) -> Vec<(String, String)> {
    parse(&read_text(path).unwrap_or_default())
}

fn parse(text: &str) -> Vec<(String, String)> {
    let mut section = String::new();
    let mut entries = Vec::new();
    for mut line in text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';'])) {
        if let Some((header, rest)) = line.strip_prefix('[').and_then(|line| line.split_once(']')) {
            section = header.split([' ', '.']).next().unwrap_or_default().to_ascii_lowercase();
            line = rest;
        }
        if let Some((key, value)) = line.split_once('=') {
            entries.push((format!("{section}.{}", key.trim().to_ascii_lowercase()), unquote(value.trim())));
        }
    }
    entries
}

fn unquote(raw: &str) -> String {
    let (mut value, mut kept, mut quoted) = (String::new(), 0, false);
    let mut letters = raw.chars();
    while let Some(letter) = letters.next() {
        match letter {
            '"' => quoted = !quoted,
            '#' | ';' if !quoted => break,
            '\\' => value.extend(letters.next().map(|escaped| match escaped {
                'n' => '\n',
                't' => '\t',
                other => other,
            })),
            _ => value.push(letter),
        }
        if quoted || !letter.is_whitespace() {
            kept = value.len();
        }
    }
    value.truncate(kept);
    value
}

/// The text of a file with these settings, each named `section.key` or `section.subsection.key`.
pub fn render<'a>(entries: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let render_one = |(name, value): (&str, &str)| {
        let (section, key) = name.rsplit_once('.')?;
        let header = section
            .split_once('.')
            .map_or(section.to_owned(), |(section, sub)| format!("{section} \"{sub}\""));
        let value = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        Some(format!("[{header}]\n\t{key} = \"{value}\"\n"))
    };
    entries.into_iter().filter_map(render_one).collect()
}

/// A path setting: relative to `base`, or to the home folder after `~/`.
pub fn path(value: &str, base: &Path, home: Option<&Path>) -> PathBuf {
    value.strip_prefix("~/").zip(home).map_or_else(|| base.join(value), |(rest, home)| home.join(rest))
}

/// The user's own ignore file, given the value of `core.excludesFile`.
pub fn global_ignore(setting: Option<&str>, env: &BTreeMap<String, String>) -> Option<PathBuf> {
    let home = Path::new(env.get("HOME")?);
    Some(
        setting
            .map_or_else(|| user_folder(home, env).join("git/ignore"), |file| path(file, home, Some(home))),
    )
}

/// Usually `~/.config`.
pub fn user_folder(home: &Path, env: &BTreeMap<String, String>) -> PathBuf {
    home.join(
        env.get("XDG_CONFIG_HOME").filter(|folder| !folder.is_empty()).map_or(".config", String::as_str),
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn reads_files_as_people_write_them() {
        let entries = parse(
            "; a = b\r\n[Core] HooksPath = my hooks # why\r\n[includeIf \"gitdir:~/x/\"]\n\tpath=\"a;b\"\n",
        );
        assert_eq!(
            entries,
            [("core.hookspath".into(), "my hooks".into()), ("includeif.path".into(), "a;b".into())]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_value_stays_one_value(value in "[a \"\\\\\n#;=\\[\\]é]{0,20}") {
            prop_assert_eq!(parse(&render([("user.name", &*value)])), [("user.name".to_owned(), value)]);
        }
    }
}
