//! What a server answers, as a model can take it.

use base64::prelude::{BASE64_STANDARD, Engine};
use midwatch_agent::{ToolContext, ToolOutput, text};
use midwatch_protocol::{Image, one_line};
use serde_json::Value;

const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const LARGEST_IMAGE: usize = 4_900_000;
const MOST_IMAGES: usize = 4;

/// Takes the result of any request.
pub(super) fn output(result: &Value, source: &str, context: &ToolContext<'_>) -> ToolOutput {
    let (mut parts, mut images) = (Vec::new(), Vec::new());
    let list = |key: &str| result[key].as_array().into_iter().flatten();
    let blocks =
        list("content").chain(list("contents")).chain(list("messages").map(|message| &message["content"]));
    for block in blocks.map(|block| block.get("resource").unwrap_or(block)) {
        let (media_type, data) = (text(block, "mimeType"), block["data"].as_str().or(block["blob"].as_str()));
        let is_shown = |data: &str| {
            context.images
                && IMAGE_TYPES.contains(&media_type)
                && data.len() <= LARGEST_IMAGE
                && images.len() < MOST_IMAGES
        };
        parts.push(match (block["text"].as_str(), data.map(|data| (data, BASE64_STANDARD.decode(data)))) {
            (Some(text), _) => text.to_owned(),
            (_, Some((data, Ok(_)))) if is_shown(data) => {
                images.push(Image { media_type: media_type.into(), base64: data.into() });
                "[an image]".into()
            }
            (_, Some((_, Ok(bytes)))) if media_type.starts_with("text/") => {
                String::from_utf8_lossy(&bytes).into()
            }
            (_, Some(_)) => format!("[{} that cannot be shown]", one_line(media_type, 60)),
            (_, None) => block.to_string(),
        });
    }
    if parts.is_empty() {
        parts.extend(result.get("structuredContent").map(Value::to_string));
    }
    parts.extend(
        ["resources", "resourceTemplates", "prompts"].into_iter().flat_map(list).map(Value::to_string),
    );
    ToolOutput {
        is_error: result["isError"] == true,
        images,
        ..context.as_data(source, &parts.join("\n")).into()
    }
}
