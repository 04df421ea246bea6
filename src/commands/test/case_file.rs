//! A file of test cases. `docs/testing.md` describes it.

use std::{path::Path, sync::Arc};

use indexmap::IndexMap;
use pipeline_api::{Batch, RowsBuilder};
use pipeline_data::{Conversion, Type, Value};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value as Json};

pub(super) type Record = Map<String, Json>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CaseFile {
    #[serde(default, rename = "description")]
    _description: IgnoredAny,
    pub(super) pipeline: Option<String>,
    #[serde(default)]
    pub(super) parameters: Record,
    /// The types to which the given values are converted, by stage and then by field.
    #[serde(default)]
    pub(super) types: IndexMap<String, IndexMap<String, String>>,
    pub(super) cases: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Case {
    pub name: String,
    #[serde(default, rename = "description")]
    _description: IgnoredAny,
    pub environment: Option<String>,
    #[serde(default)]
    pub parameters: Record,
    pub now: Option<String>,
    pub given: IndexMap<String, Vec<Record>>,
    #[serde(default)]
    pub expect: IndexMap<String, Vec<Record>>,
    #[serde(default)]
    pub exact: bool,
    #[serde(default)]
    pub rejects: Vec<Record>,
    pub error: Option<String>,
}

impl CaseFile {
    pub fn load(path: &Path) -> Result<Self, String> {
        let text = std::fs::read_to_string(path)
            .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| format!("{}: {error}", path.display()))
    }

    /// The records for a stage, numbered from 1. A key that starts with `@` is a header attribute.
    pub(super) fn batch(&self, stage: &str, records: &[Record]) -> Result<Batch, String> {
        let (mut fields, mut attributes) = (RowsBuilder::default(), RowsBuilder::default());
        for record in records {
            let (mut own, mut header) = (Vec::new(), Vec::new());
            for (name, value) in record {
                let value = Value::from_json(value.clone());
                match name.strip_prefix('@') {
                    Some(name) => header.push((name.to_owned(), value)),
                    None => own.push((name.clone(), self.typed(stage, name, value)?)),
                }
            }
            fields.push(&own).and(attributes.push(&header)).map_err(|fault| fault.to_string())?;
        }
        let mut batch =
            Batch::new(fields.finish(), Arc::default(), (1..=records.len() as u64).collect::<Vec<_>>());
        batch.attributes = attributes.finish();
        Ok(batch)
    }

    fn typed(&self, stage: &str, field: &str, value: Value<'static>) -> Result<Value<'static>, String> {
        let Some(name) = self.types.get(stage).and_then(|types| types.get(field)) else { return Ok(value) };
        Conversion::to(name.parse::<Type>()?)
            .value(value)
            .map_err(|fault| format!("`{field}` of `{stage}` is no {name}: {fault}"))
    }
}
