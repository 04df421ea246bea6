//! Writes a pipeline as a person would, and as its file had it, so that a small edit is a small diff.

use std::collections::HashSet;

use jsonc_parser::{ast, common::Ranged};
use serde_json::Value as Json;

use super::source::syntax_tree;

const WIDTH: usize = 120;
const BYTE_ORDER_MARK: &str = "\u{feff}";

/// What the author chose. A place is a list of keys, in which a stage goes by its name.
#[derive(Default)]
pub(super) struct Layout {
    /// The lists and objects that had a line for each member.
    expanded: HashSet<Vec<String>>,
    after_blank_line: HashSet<Vec<String>>,
    has_mark: bool,
    has_crlf: bool,
}

fn under(place: &[String], step: &str) -> Vec<String> {
    [place, &[step.to_owned()]].concat()
}

impl Layout {
    pub(super) fn of(text: &str) -> Self {
        let mut layout = Self {
            has_mark: text.starts_with(BYTE_ORDER_MARK),
            has_crlf: text.contains("\r\n"),
            ..Self::default()
        };
        let text = text.trim_start_matches(BYTE_ORDER_MARK);
        syntax_tree(text).iter().for_each(|tree| layout.learn(text, tree, &[]));
        layout
    }

    fn learn(&mut self, text: &str, value: &ast::Value<'_>, place: &[String]) {
        let name =
            |element: &ast::Value<'_>| Some(element.as_object()?.get_string("name")?.value.to_string());
        let members: Vec<(String, usize, &ast::Value<'_>)> = match value {
            ast::Value::Object(object) => (object.properties.iter())
                .map(|property| (property.name.as_str().to_owned(), property.start(), &property.value))
                .collect(),
            ast::Value::Array(array) => (array.elements.iter().enumerate())
                .map(|(index, element)| {
                    (name(element).unwrap_or(index.to_string()), element.start(), element)
                })
                .collect(),
            _ => Vec::new(),
        };
        let mut end = value.start();
        for (step, start, member) in members {
            let breaks = text.get(end..start).unwrap_or_default().matches('\n').count();
            self.expanded.extend((breaks > 0 && end == value.start()).then(|| place.to_vec()));
            self.after_blank_line.extend((breaks > 1).then(|| under(place, &step)));
            self.learn(text, member, &under(place, &step));
            end = member.end();
        }
    }

    pub(super) fn write(&self, file: &Json) -> String {
        let mark = if self.has_mark { BYTE_ORDER_MARK } else { "" };
        let text = format!("{mark}{}\n", self.value(file, &[], 0));
        if self.has_crlf { text.replace('\n', "\r\n") } else { text }
    }

    /// `taken` is the width of the key before it.
    fn value(&self, value: &Json, place: &[String], taken: usize) -> String {
        let (members, [open, pad, close]): (Vec<(String, String, &Json)>, _) = match value {
            Json::Object(entries) if !entries.is_empty() => {
                let member =
                    |(key, value): (&String, _)| (key.clone(), format!("{}: ", Json::from(&**key)), value);
                (entries.iter().map(member).collect(), ["{", " ", "}"])
            }
            Json::Array(items) if !items.is_empty() => {
                let step =
                    |index: usize| items[index]["name"].as_str().map_or(index.to_string(), str::to_owned);
                let member = |(index, item)| (step(index), String::new(), item);
                (items.iter().enumerate().map(member).collect(), ["[", "", "]"])
            }
            scalar => return scalar.to_string(),
        };
        let texts: Vec<String> = (members.iter())
            .map(|(step, key, member)| format!("{key}{}", self.value(member, &under(place, step), key.len())))
            .collect();
        let (line, indent) =
            (format!("{open}{pad}{}{pad}{close}", texts.join(", ")), "  ".repeat(place.len()));
        let is_list_of_lines = place.is_empty() || place == ["stages"] || self.expanded.contains(place);
        if !is_list_of_lines && !line.contains('\n') && indent.len() + taken + line.chars().count() < WIDTH {
            return line;
        }
        let lines = members.iter().zip(texts).enumerate().map(|(index, ((step, ..), text))| {
            let is_spaced = index > 0 && self.after_blank_line.contains(&under(place, step));
            format!("{}{indent}  {text}", if is_spaced { "\n" } else { "" })
        });
        format!("{open}\n{}\n{indent}{close}", lines.collect::<Vec<_>>().join(",\n"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(text: &str) -> String {
        Layout::of(text).write(&serde_json::from_str(text.trim_start_matches(BYTE_ORDER_MARK)).unwrap())
    }

    #[test]
    fn a_tidy_file_is_written_as_it_was() {
        let text = include_str!("../../pipelines/refresh.json");
        assert_eq!(rewritten(text), text);
        let from_windows = format!("{BYTE_ORDER_MARK}{}", text.replace('\n', "\r\n"));
        assert_eq!(rewritten(&from_windows), from_windows);
    }

    #[test]
    fn one_long_line_gets_a_line_for_each_stage() {
        assert_eq!(
            rewritten(r#"{"stages":[{"name":"a","set":{"2":1.50,"1":[]}},{"name":"b"}]}"#),
            "{\n  \"stages\": [\n    { \"name\": \"a\", \"set\": { \"2\": 1.50, \"1\": [] } },\n    { \"name\": \"b\" }\n  ]\n}\n"
        );
    }
}
