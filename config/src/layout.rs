//! Writes a settings file as a person would: whatever fits on a line stays on one. When a file is rewritten, its
//! author's line breaks are kept, so that a small edit is a small diff.

use std::collections::HashSet;

use jsonc_parser::{ast, common::Ranged, parse_to_ast};
use serde_json::Value as Json;

const BYTE_ORDER_MARK: &str = "\u{feff}";

/// The keys that lead to a value. A list's item goes by its `name` if it has one, so that a stage keeps its layout
/// when it moves.
type NamePath = Vec<String>;

pub struct JsonLayout {
    /// A list or an object stays on one line only if that line is shorter than this.
    width: usize,
    /// Picks the keys whose values get a line for each member, however short they are.
    is_always_expanded: fn(&str) -> bool,
    /// The lists and objects to which the author gave a line for each member.
    expanded: HashSet<NamePath>,
    after_blank_line: HashSet<NamePath>,
    has_byte_order_mark: bool,
    has_crlf: bool,
}

/// An entry of an object, or an item of a list.
struct Member<'a> {
    path: NamePath,
    /// `None` for an item of a list.
    key: Option<&'a str>,
    value: &'a Json,
}

fn child(path: &[String], step: &str) -> NamePath {
    [path, &[step.to_owned()]].concat()
}

impl JsonLayout {
    /// The layout of a new file. The file itself and its `stages` always get a line for each member.
    pub fn new(width: usize) -> Self {
        Self {
            width,
            is_always_expanded: |_| false,
            expanded: HashSet::from([Vec::new(), vec!["stages".into()]]),
            after_blank_line: HashSet::new(),
            has_byte_order_mark: false,
            has_crlf: false,
        }
    }

    /// Gives a line for each member to the values whose keys pass the test.
    pub fn expanding(self, is_always_expanded: fn(&str) -> bool) -> Self {
        Self { is_always_expanded, ..self }
    }

    /// Keeps the line breaks, blank lines, line ends and byte-order mark of an existing file.
    pub fn preserving(mut self, text: &str) -> Self {
        self.has_byte_order_mark = text.starts_with(BYTE_ORDER_MARK);
        self.has_crlf = text.contains("\r\n");
        let text = text.trim_start_matches(BYTE_ORDER_MARK);
        if let Ok(parsed) = parse_to_ast(text, &Default::default(), &Default::default())
            && let Some(tree) = parsed.value
        {
            self.note_line_breaks(text, &tree, &[]);
        }
        self
    }

    fn note_line_breaks(&mut self, text: &str, value: &ast::Value<'_>, path: &[String]) {
        let name = |item: &ast::Value<'_>| Some(item.as_object()?.get_string("name")?.value.to_string());
        let members: Vec<(String, usize, &ast::Value<'_>)> = match value {
            ast::Value::Object(object) => (object.properties.iter())
                .map(|property| (property.name.as_str().to_owned(), property.start(), &property.value))
                .collect(),
            ast::Value::Array(array) => (array.elements.iter().enumerate())
                .map(|(index, item)| (name(item).unwrap_or(index.to_string()), item.start(), item))
                .collect(),
            _ => Vec::new(),
        };
        let mut previous_end = value.start();
        for (index, (step, start, member)) in members.into_iter().enumerate() {
            let breaks = text.get(previous_end..start).unwrap_or_default().matches('\n').count();
            if index == 0 && breaks > 0 {
                self.expanded.insert(path.to_vec());
            }
            if breaks > 1 {
                self.after_blank_line.insert(child(path, &step));
            }
            self.note_line_breaks(text, member, &child(path, &step));
            previous_end = member.end();
        }
    }

    pub fn write(&self, file: &Json) -> String {
        let start = if self.has_byte_order_mark { BYTE_ORDER_MARK } else { "" };
        let text =
            format!("{start}{}\n", self.write_member(&Member { path: Vec::new(), key: None, value: file }));
        if self.has_crlf { text.replace('\n', "\r\n") } else { text }
    }

    /// The member's key and value. The caller indents the first line.
    fn write_member(&self, Member { path, key, value }: &Member<'_>) -> String {
        let label = key.map(|key| format!("{}: ", Json::from(key))).unwrap_or_default();
        let (members, [open, pad, close]): (Vec<Member<'_>>, _) = match value {
            Json::Object(entries) if !entries.is_empty() => {
                let members = entries.iter().map(|(key, value)| Member {
                    path: child(path, key),
                    key: Some(key),
                    value,
                });
                (members.collect(), ["{", " ", "}"])
            }
            Json::Array(items) if !items.is_empty() => {
                let members = items.iter().enumerate().map(|(index, value)| {
                    let step = value["name"].as_str().map_or(index.to_string(), str::to_owned);
                    Member { path: child(path, &step), key: None, value }
                });
                (members.collect(), ["[", "", "]"])
            }
            scalar => return format!("{label}{scalar}"),
        };
        let texts: Vec<String> = members.iter().map(|member| self.write_member(member)).collect();
        let indent = "  ".repeat(path.len());
        let line = format!("{label}{open}{pad}{}{pad}{close}", texts.join(", "));
        let fits = !line.contains('\n') && indent.len() + line.chars().count() < self.width;
        if fits && !self.expanded.contains(path) && !key.is_some_and(self.is_always_expanded) {
            return line;
        }
        let lines = members.iter().zip(texts).enumerate().map(|(index, (member, text))| {
            let is_spaced = index > 0 && self.after_blank_line.contains(&member.path);
            format!("{}{indent}  {text}", if is_spaced { "\n" } else { "" })
        });
        format!("{label}{open}\n{}\n{indent}{close}", lines.collect::<Vec<_>>().join(",\n"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(text: &str) -> String {
        JsonLayout::new(120)
            .preserving(text)
            .write(&serde_json::from_str(text.trim_start_matches(BYTE_ORDER_MARK)).unwrap())
    }

    #[test]
    fn a_tidy_file_is_written_as_it_was() {
        let text = include_str!("../../pipelines/refresh.json");
        assert_eq!(rewritten(text), text);
        let from_windows = format!("{BYTE_ORDER_MARK}{}", text.replace('\n', "\r\n"));
        assert_eq!(rewritten(&from_windows), from_windows);
    }

    #[test]
    fn a_chosen_key_is_expanded_but_not_an_item_of_that_name() {
        let file = serde_json::json!({"script": ["a"], "list": [{"name": "script"}]});
        assert_eq!(
            JsonLayout::new(80).expanding(|key| key == "script").write(&file),
            "{\n  \"script\": [\n    \"a\"\n  ],\n  \"list\": [{ \"name\": \"script\" }]\n}\n"
        );
    }

    #[test]
    fn one_long_line_gets_a_line_for_each_stage() {
        assert_eq!(
            rewritten(r#"{"stages":[{"name":"a","set":{"2":1.50,"1":[]}},{"name":"b"}]}"#),
            "{\n  \"stages\": [\n    { \"name\": \"a\", \"set\": { \"2\": 1.50, \"1\": [] } },\n    { \"name\": \"b\" }\n  ]\n}\n"
        );
    }
}
