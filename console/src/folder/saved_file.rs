//! A file as it is on disk. A file that is not strict JSON is still read as far as possible, so that its graph can be
//! shown.

use jsonc_parser::{ast, parse_to_ast};
use serde::Serialize;
use serde_json::{Map, Value as Json, json};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FileKind {
    Pipeline,
    Job,
}

pub(crate) struct SavedFile {
    pub text: String,
    pub json: Json,
    pub kind: FileKind,
    /// Set if `json` lacks part of the text, such as a comment, which a save would lose. It says what is wrong.
    pub flaw: Option<String>,
}

fn syntax_tree(text: &str) -> Option<ast::Value<'_>> {
    parse_to_ast(text, &Default::default(), &Default::default()).ok()?.value
}

impl SavedFile {
    /// `None` for a file that is neither a pipeline nor a job.
    pub(crate) fn parse(text: String) -> Option<Self> {
        let content = text.trim_start_matches('\u{feff}');
        let mut flaw = None;
        let lenient = syntax_tree(content).map(|tree| to_json(&tree, &mut flaw));
        let json = serde_json::from_str(content).unwrap_or_else(|error| {
            flaw = Some(format!("this is not valid JSON: {error}"));
            let guess = ["stages", "steps"].into_iter().find(|key| content.contains(&format!("\"{key}\"")));
            lenient.or(guess.map(|key| json!({key: []}))).unwrap_or_default()
        });
        if pipeline_engine::is_group(&json) {
            return None;
        }
        let kind =
            json.get("stages").map(|_| FileKind::Pipeline).or(json.get("steps").map(|_| FileKind::Job))?;
        Some(Self { text, json, kind, flaw })
    }
}

fn to_json(value: &ast::Value<'_>, flaw: &mut Option<String>) -> Json {
    match value {
        ast::Value::StringLit(text) => text.value.as_ref().into(),
        ast::Value::NumberLit(number) => {
            number.value.parse().map_or_else(|_| number.value.into(), Json::Number)
        }
        ast::Value::BooleanLit(flag) => flag.value.into(),
        ast::Value::NullKeyword(_) => Json::Null,
        ast::Value::Array(array) => array.elements.iter().map(|element| to_json(element, flaw)).collect(),
        ast::Value::Object(object) => {
            let mut entries = Map::new();
            for property in &object.properties {
                let key = property.name.as_str();
                if entries.insert(key.into(), to_json(&property.value, flaw)).is_some() {
                    *flaw = Some(format!("`{key}` is given twice; remove one"));
                }
            }
            entries.into()
        }
    }
}
