//! Shows part of a text file, or an image.

use std::io::{BufRead, BufReader, Read as _};
use std::path::Path;

use async_trait::async_trait;
use base64::Engine;
use midwatch_config::Mask;
use midwatch_protocol::{Image, ToolSpec};
use serde_json::{Value, json};

use super::{Tool, ToolContext, ToolError, ToolOutput, count, spec, text};
use crate::{Subject, clip};

const USUAL_LINES: usize = 2000;
/// Encoded, this is the 5 MB that the strictest provider takes.
const IMAGE_BYTES: u64 = 3_700_000;
/// Read past the cut, so that a secret lying across it is still recognised.
const SECRET_BYTES: usize = 16 * 1024;

pub(super) struct Read(ToolSpec);

impl Read {
    pub fn new() -> Self {
        let properties = json!({
            "path": {"type": "string"},
            "offset": {"type": "integer", "minimum": 0, "description": "First line, from 1"},
            "limit": {"type": "integer", "minimum": 1, "description": "Lines"},
        });
        Self(spec("read", "Read a file. It can be text or an image.", 1, properties))
    }
}

#[async_trait(?Send)]
impl Tool for Read {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn read_only(&self) -> bool {
        true
    }

    fn subjects<'a>(&self, arguments: &'a Value) -> Vec<Subject<'a>> {
        vec![Subject::Read(text(arguments, "path"))]
    }

    async fn run(&self, arguments: Value, context: &ToolContext<'_>) -> Result<ToolOutput, ToolError> {
        let (bytes, takes_images, mask) = (context.limit, context.images, context.mask.clone());
        context
            .with_files(move |files| {
                let path = text(&arguments, "path");
                let file = files.open(Path::new(path))?;
                let size = file.metadata()?.len();
                let mut reader = BufReader::with_capacity(64 * 1024, file);
                let start = reader.fill_buf()?;
                match image_type(start) {
                    Some(_) if !takes_images => Err(ToolError::failed("This model cannot see images.")),
                    Some(_) if size > IMAGE_BYTES => Err(ToolError::Failed(format!(
                        "The image has {size} bytes and the limit is {IMAGE_BYTES}; make a smaller copy."
                    ))),
                    Some(media_type) => image(reader, media_type, path),
                    None if start.contains(&0) => Err(ToolError::Failed(format!(
                        "{path} is not UTF-8 text ({size} bytes); look at it with a shell command."
                    ))),
                    None => {
                        let first = count(&arguments, "offset").unwrap_or(1).max(1);
                        page(reader, first, count(&arguments, "limit").unwrap_or(USUAL_LINES), bytes, &mask)
                    }
                }
            })
            .await
    }
}

fn image_type(start: &[u8]) -> Option<&'static str> {
    match start {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}

fn image(reader: impl BufRead, media_type: &str, path: &str) -> Result<ToolOutput, ToolError> {
    let mut bytes = Vec::new();
    reader.take(IMAGE_BYTES).read_to_end(&mut bytes)?;
    let image =
        Image { media_type: media_type.into(), base64: base64::prelude::BASE64_STANDARD.encode(bytes) };
    Ok(ToolOutput { images: vec![image], ..format!("The image {path}").into() })
}

/// Whole lines from `first` on. Neither what comes before nor what follows is held in memory.
fn page(
    mut reader: impl BufRead,
    first: usize,
    lines: usize,
    bytes: usize,
    mask: &Mask,
) -> Result<ToolOutput, ToolError> {
    let mut skipped = 0;
    while skipped + 1 < first && reader.skip_until(b'\n')? > 0 {
        skipped += 1;
    }
    let mut raw = Vec::new();
    reader.take((bytes + SECRET_BYTES) as u64).read_to_end(&mut raw)?;
    if raw.is_empty() && first > 1 {
        return Err(ToolError::Failed(format!("The file has only {skipped} lines.")));
    }
    let text = String::from_utf8_lossy(&raw);
    let text = text.strip_prefix('\u{feff}').unwrap_or(&text);

    let fitting = clip::head(text, bytes);
    let ends = fitting.match_indices('\n').map(|(at, _)| at + 1);
    let ends = ends.chain((fitting.len() == text.len() && !text.ends_with('\n')).then_some(text.len()));
    let (shown, footer) = match ends.take(lines).enumerate().last() {
        Some((_, end)) if end == text.len() => (text, String::new()),
        Some((index, end)) => {
            let last = first + index;
            (&text[..end], format!("[Lines {first}-{last}. There is more from offset {}.]", last + 1))
        }
        None => (fitting, format!("\n[Line {first} is cut here; a shell command can show the rest.]")),
    };
    // Where masking the whole differs from masking the part, the cut has split a secret.
    let (part, whole) = (mask.apply(shown), mask.apply(text));
    let safe = part.bytes().zip(whole.bytes()).take_while(|(a, b)| a == b).count();
    let hidden = if safe < part.len() { Mask::MARK } else { "" };
    Ok(format!("{}{hidden}{footer}", clip::head(&part, safe).replace("\r\n", "\n")).into())
}
