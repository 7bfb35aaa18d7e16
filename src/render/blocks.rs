//! Joining the parts of a text or Markdown document.

/// Puts a blank line between blocks and leaves out empty ones. The result ends with a line end.
pub fn join(blocks: &[String]) -> String {
    let trimmed = blocks.iter().map(|block| block.trim_end());
    let kept: Vec<_> = trimmed.filter(|block| !block.is_empty()).collect();
    kept.join("\n\n") + "\n"
}

/// Puts the parts that are not empty on one line, with a dot between them.
pub fn dotted(parts: &[&str]) -> String {
    let mut parts = parts.to_vec();
    parts.retain(|part| !part.is_empty());
    parts.join(" · ")
}
