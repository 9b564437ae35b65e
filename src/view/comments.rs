//! Review comments as text, SARIF and GitHub annotations. An orphan names its file and no line.

use midwatch_config::words;
use midwatch_protocol::{CommentKind, CommentStatus};
use midwatch_supervisor::morning::Placed;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::ui::{BOLD, DIM, Line, PLAIN, Ui, WARN};

words!(Format { Text = "text", Sarif = "sarif", Github = "github" });

const NOT_IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub fn print(ui: &Ui, format: Format, comments: &[Placed]) {
    match format {
        Format::Text => comments.iter().for_each(|comment| ui.line(&text(comment))),
        Format::Sarif => ui.json(&sarif(comments)),
        Format::Github => comments.iter().for_each(|comment| ui.say(annotation(comment))),
    }
}

pub fn text(comment: &Placed) -> Line {
    let place = comment.line.map_or(" (orphaned)".into(), |line| format!(":{line}"));
    let mut body = Line::new(DIM, &comment.quote)
        .with_margin(&Line::new(DIM, "| "))
        .and(PLAIN, format!("\n{}", comment.body));
    for reply in &comment.replies {
        let status = reply.status.map(|status| format!(" ({status})")).unwrap_or_default();
        body = body
            .and(BOLD, format!("\n{}{status}: ", reply.author))
            .and(PLAIN, reply.text.as_deref().unwrap_or_default());
    }
    Line::new(BOLD, format!("{}{place} ", comment.path))
        .and(WARN, comment.kind)
        .and(DIM, format!(" (comment {}, {})\n", comment.id, comment.status))
        .then(body.with_margin(&Line::plain("  ")))
        .and(PLAIN, "\n")
}

fn message(comment: &Placed) -> String {
    match comment.line {
        Some(_) => comment.body.clone(),
        None => {
            format!("{}\n\nThis was about text that is not in the file now:\n{}", comment.body, comment.quote)
        }
    }
}

fn is_serious(comment: &Placed) -> bool {
    matches!(comment.kind, CommentKind::Bug | CommentKind::Security)
}

fn annotation(comment: &Placed) -> String {
    let data = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
    let file = data(&comment.path).replace(':', "%3A").replace(',', "%2C");
    let lines = comment.line.zip(comment.end_line).map(|(line, end)| format!(",line={line},endLine={end}"));
    let level = if is_serious(comment) { "warning" } else { "notice" };
    format!(
        "::{level} file={file}{},title=midwatch {}::{}",
        lines.unwrap_or_default(),
        comment.kind,
        data(&message(comment))
    )
}

fn sarif(comments: &[Placed]) -> Value {
    let result = |comment: &Placed| {
        let uri = utf8_percent_encode(comment.path.trim_start_matches('/'), NOT_IN_A_PATH).to_string();
        let mut place = json!({ "artifactLocation": { "uri": uri } });
        if !comment.orphaned {
            place["region"] = json!({ "startLine": comment.line, "endLine": comment.end_line, "snippet": { "text": comment.quote } });
        }
        // Brackets would make a link of a model's words.
        let text = message(comment).replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]");
        let closed = (comment.status != CommentStatus::Open)
            .then(|| json!({ "kind": "external", "justification": comment.status }));
        json!({
            "ruleId": comment.kind,
            "level": if is_serious(comment) { "warning" } else { "note" },
            "message": { "text": text },
            "locations": [{ "physicalLocation": place }],
            "suppressions": Vec::from_iter(closed),
        })
    };
    let rules: Vec<_> = CommentKind::ALL.iter().map(|kind| json!({ "id": kind })).collect();
    let driver = json!({ "name": "midwatch", "version": env!("CARGO_PKG_VERSION"), "rules": rules });
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{ "tool": { "driver": driver }, "results": comments.iter().map(result).collect::<Vec<_>>() }],
    })
}
