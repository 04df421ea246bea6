//! Writes JSON as a person would: whatever fits on a line stays on one.

use serde_json::Value as Json;

const WIDTH: usize = 110;

fn on_one_line(value: &Json) -> String {
    match value {
        Json::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(on_one_line)).join(", ")),
        Json::Object(entries) if !entries.is_empty() => {
            let entries = entries.iter().map(|(key, value)| format!("{}{}", label(key), on_one_line(value)));
            format!("{{ {} }}", Vec::from_iter(entries).join(", "))
        }
        other => other.to_string(),
    }
}

fn label(key: &str) -> String {
    format!("{}: ", Json::from(key))
}

fn lines(prefix: &str, value: &Json, depth: usize) -> String {
    let indent = "  ".repeat(depth);
    let line = format!("{indent}{prefix}{}", on_one_line(value));
    // The lines of a script stay lines.
    let is_tall = depth == 0 || prefix == label("stages") || prefix.to_lowercase().ends_with("script\": ");
    let (open, inner, close): (_, Vec<String>, _) = match value {
        _ if line.chars().count() < WIDTH && !is_tall => return line,
        Json::Array(items) => ('[', items.iter().map(|item| lines("", item, depth + 1)).collect(), ']'),
        Json::Object(all) => {
            ('{', all.iter().map(|(key, it)| lines(&label(key), it, depth + 1)).collect(), '}')
        }
        _ => return line,
    };
    format!("{indent}{prefix}{open}\n{}\n{indent}{close}", inner.join(",\n"))
}

pub(crate) fn text(file: &Json) -> String {
    lines("", file, 0) + "\n"
}
