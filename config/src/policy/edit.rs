//! Adds entries to a policy's text, and takes some out, leaving the rest as its reviewer wrote it.

use jsonc_parser::{common::Ranged, parse_to_ast};

/// `added` are whole entries, which go first. `removed` are names. `None` if the text is no policy.
pub fn edit_policy_columns(text: &str, added: &[String], removed: &[String]) -> Option<String> {
    let body = text.trim_start_matches('\u{feff}');
    let document = parse_to_ast(body, &Default::default(), &Default::default()).ok()?.value?;
    let columns = document.as_object()?.get_object("columns")?;
    let line_break = if body.contains("\r\n") { "\r\n" } else { "\n" };
    let kept =
        columns.properties.iter().filter(|entry| !removed.iter().any(|name| name == entry.name.as_str()));
    // Each entry keeps the white space before it.
    let kept = kept.map(|entry| body[body[..entry.start()].trim_end().len()..entry.end()].to_owned());
    let entries: Vec<String> =
        added.iter().map(|entry| format!("{line_break}    {entry}")).chain(kept).collect();
    let end = body[..columns.end() - 1].trim_end().len();
    Some(format!(
        "{}{}{}",
        &text[..=text.len() - body.len() + columns.start()],
        entries.join(","),
        &body[end..]
    ))
}
