//! `pipeline ui`: its server over HTTP, and its page in a browser.

mod editing;
mod guards;
mod page;
mod runs;
mod secrets;

use crate::harness::*;

const SSN: &str = "078-05-1120";
const MARKUP: &str = "<img src=x onerror=document.title='hit'><b>Ann</b>";

/// Not in the schema's order, and with a number that a float would change.
const PEOPLE: &str = r#"{
  "name": "people",
  "version": 1,
  "parameters": { "OUT": "out/${str:toLower(ENV)}", "IN": "in", "RATE": 1.50 },
  "errors": { "path": "bad/" },
  "stages": [
    { "name": "read", "type": "file_origin", "path": "${IN}/*.csv", "incremental": true, "sensitive": ["ssn"] },
    { "name": "convert", "type": "type_converter", "fields": { "id": "long" } },
    { "name": "greet", "type": "expression_evaluator", "set": { "greeting": "hello", "2": "two", "1": "one" } },

    {
      "name": "mask",
      "type": "field_masker",
      "skip_in": ["PROD"],
      "rules": [{ "fields": ["ssn"], "method": "custom", "pattern": "xxx-xx-####" }]
    },
    { "type": "file_destination", "name": "write", "path": "${OUT}/", "format": "jsonl" }
  ]
}
"#;

/// `site/people.json`, with two good records and a bad one.
fn people() -> Sandbox {
    let sandbox = Sandbox::new();
    let records = format!("id,name,ssn\n1,{MARKUP},{SSN}\n2,Bob,{SSN}\nthree,Cy,{SSN}\n");
    sandbox.write("site/people.json", PEOPLE).write("in/a.csv", records);
    sandbox
}

/// A field of the first record that a stage puts out in a preview.
#[track_caller]
fn cell<'a>(preview: &'a Json, stage: &str, field: &str) -> &'a Json {
    let named = |list: &'a Json, key: &str, name: &str| {
        let found = list.as_array().unwrap().iter().find(|item| item[key] == name);
        found.unwrap_or_else(|| panic!("no `{name}` in {preview}"))
    };
    &named(&named(&preview["stages"], "stage", stage)["outputs"][0]["fields"], "name", field)["cells"][0]
}
