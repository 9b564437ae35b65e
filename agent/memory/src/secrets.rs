//! Takes secrets out of text before it is stored: those that are known, and those that look the part.

use std::sync::LazyLock;

use midwatch_config::{KEY_SHAPES, Mask};
use midwatch_protocol::printable;
use regex::Regex;

static LIKELY: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let shapes = [
        r"-----BEGIN [A-Z ]*PRIVATE KEY(?s:.*?)(-----END [A-Z ]*-----|\z)",
        r"(?<before>://)[^/ \t\n:@]+:[^/ \t\n@]+(?<after>@)",
        r"\beyJ[0-9A-Za-z_-]{10,}\.[0-9A-Za-z_.-]{20,}",
        r#"(?<name>(?i-u:(secret|token|passw(or)?d|api_?key)[a-z_]*['"]?( *[:=]| is) *['"]?|bearer ))[A-Za-z+/_!-]*[0-9][0-9A-Za-z+/_=!.-]{7,}"#,
        &format!("({KEY_SHAPES})[0-9A-Za-z_-]*"),
    ];
    Regex::new(&shapes.join("|").replace(r"\b", r"(?-u:\b)").replace(r"\w", "[0-9A-Za-z_]")).ok()
});

pub(crate) fn scrub(mask: &Mask, text: &str) -> String {
    let text = printable(text);
    let text = mask.apply(&text);
    let hidden = format!("${{before}}${{name}}{}${{after}}", Mask::MARK);
    LIKELY.as_ref().map_or(text.to_string(), |likely| likely.replace_all(&text, hidden).into_owned())
}
