//! The live board, which `top` and the web page both draw: what they read, and what they can do.
//! Every read is bounded and holds nothing open, so that a slow viewer costs the workers nothing.

mod action;
mod draft;
mod log;
mod overview;
mod pulse;
mod review;
mod task;
mod timeline;

pub use action::{Action, Done};
pub use draft::Draft;
pub use log::{Page, page};
pub use overview::Overview;
pub use pulse::Pulse;
pub use review::Review;
pub use task::{Detail, Row};
pub use timeline::Timeline;

use anstyle::Style;
use serde::{Serialize, Serializer};

use crate::ui::{BAD, BOLD, BUSY, DIM, GOOD, Line, WARN};

/// As JSON, a line is a list of `[tone, text]`.
impl Serialize for Line {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        const TONES: [(Style, &str); 6] =
            [(BOLD, "bold"), (DIM, "dim"), (GOOD, "good"), (BAD, "bad"), (WARN, "warn"), (BUSY, "busy")];
        let tone = |style| TONES.iter().find(|(known, _)| *known == style).map_or("plain", |(_, name)| name);
        let pieces = self.pieces().iter().filter(|(_, text)| !text.is_empty());
        serializer.collect_seq(pieces.map(|(style, text)| (tone(*style), midwatch_protocol::printable(text))))
    }
}

/// At most about `bytes` of the start of `text`, with a mark where it was cut.
fn clipped(text: &str, bytes: usize) -> String {
    let start = &text[..text.floor_char_boundary(bytes)];
    format!("{start}{}", if start.len() < text.len() { "…" } else { "" })
}
