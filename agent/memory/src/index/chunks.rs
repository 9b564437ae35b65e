//! Cuts Markdown into pieces that are indexed one by one.

/// 3,000 tokens, at the three bytes a token of dense text.
pub const LARGEST_CHUNK: usize = 9000;

/// Each heading starts a chunk, unless it directly follows another. A long section is cut between words.
pub fn chunks(text: &str) -> Vec<&str> {
    let (mut starts, mut at, mut in_fence, mut has_body) = (vec![0], 0, false, false);
    for line in text.split_inclusive('\n') {
        in_fence ^= line.starts_with("```") || line.starts_with("~~~");
        if !in_fence && line.starts_with('#') && line.trim_start_matches('#').starts_with(' ') {
            starts.extend(std::mem::take(&mut has_body).then_some(at));
        } else {
            has_body |= !line.trim().is_empty();
        }
        at += line.len();
    }
    starts.push(text.len());
    let mut chunks = Vec::new();
    for mut rest in starts.windows(2).map(|edges| text[edges[0]..edges[1]].trim()) {
        while !rest.is_empty() {
            let chunk = whole_words(rest, LARGEST_CHUNK);
            chunks.push(chunk);
            rest = rest[chunk.len()..].trim_start();
        }
    }
    chunks
}

/// The start of `text`, in at most `bytes`. Only a word that is longer than that is cut.
pub fn whole_words(text: &str, bytes: usize) -> &str {
    let most = &text[..text.floor_char_boundary(bytes)];
    if text[most.len()..].chars().next().is_none_or(char::is_whitespace) {
        return most;
    }
    most.rfind(char::is_whitespace).filter(|at| *at > 0).map_or(most, |at| &most[..at])
}
