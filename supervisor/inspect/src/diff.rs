//! Git's unified diff, taken apart.

#[derive(Debug, Default, PartialEq)]
pub struct FileDiff<'a> {
    /// After the change; before it, for a deleted file.
    pub path: String,
    /// The lines about modes, renames and binary content.
    pub notes: Vec<&'a str>,
    pub lines: Vec<DiffLine<'a>>,
}

#[derive(Debug, PartialEq)]
pub struct DiffLine<'a> {
    /// `+`, `-`, a space, or `@` for the head of a hunk.
    pub sign: char,
    /// In the new file. A removed line has that of the line that follows it.
    pub number: usize,
    pub text: &'a str,
}

impl<'a> FileDiff<'a> {
    pub fn signed(&self, sign: char) -> impl Iterator<Item = &DiffLine<'a>> {
        self.lines.iter().filter(move |line| line.sign == sign)
    }
}

pub fn parse(diff: &str) -> Vec<FileDiff<'_>> {
    let (mut files, mut number) = (Vec::<FileDiff>::new(), 0);
    for line in diff.lines() {
        if let Some(names) = line.strip_prefix("diff --git ") {
            // The two names are as long as each other, unless a `rename to` line follows.
            let second = unquote(names.get(names.len() / 2 + 1..).unwrap_or_default());
            files.push(FileDiff { path: second.get(2..).unwrap_or_default().into(), ..FileDiff::default() });
            continue;
        }
        let Some(file) = files.last_mut() else { continue };
        match line.chars().next() {
            Some('@') => {
                let start = line.split_once('+').and_then(|(_, new)| new.split([',', ' ']).next());
                number = start.and_then(|start| start.parse().ok()).unwrap_or(0);
                file.lines.push(DiffLine { sign: '@', number, text: line });
            }
            Some(sign @ ('+' | '-' | ' ')) if !file.lines.is_empty() => {
                file.lines.push(DiffLine { sign, number, text: &line[1..] });
                number += usize::from(sign != '-');
            }
            // Git leaves out the space before an empty line if it is set up to.
            None => number += 1,
            Some('+' | '-' | '\\') => {}
            _ if line.starts_with("index ") => {}
            _ => {
                if let Some(name) = line.strip_prefix("rename to ") {
                    file.path = unquote(name);
                }
                file.notes.push(line);
            }
        }
    }
    files
}

/// Git writes an unusual name as a C string.
fn unquote(name: &str) -> String {
    let Some(quoted) = name.strip_prefix('"').and_then(|name| name.strip_suffix('"')) else {
        return name.into();
    };
    let mut bytes = quoted.bytes();
    let next = || match bytes.next()? {
        b'\\' => Some(match bytes.next()? {
            first @ b'0'..=b'3' => {
                bytes.by_ref().take(2).fold(first - b'0', |byte, digit| byte * 8 + (digit & 7))
            }
            other => b"abtnvfr".iter().position(|name| *name == other).map_or(other, |at| 7 + at as u8),
        }),
        plain => Some(plain),
    };
    String::from_utf8_lossy(&std::iter::from_fn(next).collect::<Vec<_>>()).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_names_and_lines_that_look_like_headers_are_read() {
        let diff = "diff --git \"a/\\303\\244 b\" \"b/\\303\\244 b\"\n--- x\n+++ x\n@@ -3,2 +7,2 @@\n--- a\n+++ b\n c\n\
                    diff --git a/old b/new name\nrename from old\nrename to new name\n";
        let files = parse(diff);
        assert_eq!([&files[0].path, &files[1].path], ["ä b", "new name"]);
        let lines: Vec<_> =
            files[0].lines[1..].iter().map(|line| (line.sign, line.number, line.text)).collect();
        assert_eq!(lines, [('-', 7, "-- a"), ('+', 7, "++ b"), (' ', 8, "c")]);
    }
}
