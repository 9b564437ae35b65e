//! Names that every provider takes: at most 64 letters, digits, `_` and `-`.

use midwatch_config::digest;

pub(super) const PREFIX: &str = "mcp__";
const LONGEST: usize = 64;
const LONGEST_SERVER: usize = 32;
const HASH: usize = 8;

/// It holds no `__`, so that one server's tools cannot pass for another's.
pub(super) fn of_server(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let words: Vec<_> = name.split(|c| !is_safe(c) || c == '_').filter(|word| !word.is_empty()).collect();
    fitted(words.join("_"), name, LONGEST_SERVER, is_taken)
}

pub(super) fn prefix(server: &str) -> String {
    format!("{PREFIX}{server}__")
}

pub(super) fn of_tool(server: &str, name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    fitted(prefix(server) + &name.replace(|c| !is_safe(c), "_"), name, LONGEST, is_taken)
}

fn is_safe(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

fn fitted(safe: String, original: &str, longest: usize, is_taken: impl Fn(&str) -> bool) -> String {
    if (1..=longest).contains(&safe.len()) && !is_taken(&safe) {
        return safe;
    }
    format!("{}-{}", &safe[..safe.len().min(longest - HASH - 1)], &digest(original)[..HASH])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_safe_short_and_kept_apart() {
        assert_eq!(of_server("my__docs.é_", |_| false), "my_docs");
        assert_eq!(of_tool("docs", "pages.get", |_| false), "mcp__docs__pages_get");
        assert_ne!(of_tool("docs", "a.b", |_| true), of_tool("docs", "a/b", |_| true));
        let server = of_server(&"s".repeat(99), |_| false);
        let [one, two] = ["1", "2"].map(|end| of_tool(&server, &("é".repeat(99) + end), |_| false));
        assert!(
            one != two
                && one.len() == LONGEST
                && one.starts_with(&prefix(&server))
                && one.chars().all(is_safe)
        );
    }
}
