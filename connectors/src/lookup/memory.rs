//! A lookup's rows, from files or a test case, held in memory.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use pipeline_api::{Batch, Builder, Egress, Limits, Output, Rejects, Result, RunError};
use pipeline_data::{Column, FieldPath, Type, Value, column_type};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    file::{InputFiles, InputSettings},
    finder::{Answer, Fetched, Finder, Request, convert_key, no_rows},
};

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum FileSetting {
    Path(String),
    Detailed(Box<DetailedFile>),
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct DetailedFile {
    #[serde(flatten)]
    files: InputSettings,
}

#[derive(Clone)]
enum RowSource {
    Files(Arc<InputFiles>),
    /// A test case's rows, with the name of the table or the file that they stand in for.
    Given(Batch, String),
}

#[derive(Clone)]
pub(super) struct MemoryFinder {
    rows: RowSource,
    request: Request,
    /// Read once, for all the workers.
    index: Arc<OnceLock<Result<RowIndex>>>,
}

struct RowIndex {
    fetched: Vec<Fetched>,
    answers: HashMap<Vec<u8>, Answer>,
}

/// Keys are compared as text.
fn encode_key<'a>(key: impl Iterator<Item = Value<'a>>) -> Vec<u8> {
    let mut bytes = Vec::new();
    key.for_each(|value| Value::from((!value.is_null()).then(|| value.into_text())).encode(&mut bytes));
    bytes
}

impl MemoryFinder {
    pub(super) fn of_files(
        setting: FileSetting,
        request: Request,
        builder: &mut Builder<'_>,
    ) -> Option<Self> {
        if request.matches.is_empty() {
            builder.report_error(&[], "`match` is missing");
        }
        let settings = match setting {
            FileSetting::Path(path) => InputSettings::at(path),
            FileSetting::Detailed(detailed) => detailed.files,
        };
        let files = settings.build(true, builder)?;
        let rows = match builder.given() {
            Some(given) => RowSource::Given(given, files.path.to_string()),
            None => RowSource::Files(Arc::new(files)),
        };
        Some(Self { rows, request, index: Arc::default() })
    }

    pub(super) fn of_given_rows(rows: Batch, name: &str, request: Request) -> Self {
        Self { rows: RowSource::Given(rows, name.into()), request, index: Arc::default() }
    }

    fn batches(&self) -> Result<Vec<Batch>> {
        let files = match &self.rows {
            RowSource::Files(files) => files,
            RowSource::Given(rows, _) if !rows.is_empty() => return Ok(vec![rows.clone()]),
            // With no rows to show them, the columns are those that the lookup names.
            RowSource::Given(rows, _) => {
                let Request { matches, fetch, sensitive, .. } = &self.request;
                let names = matches.iter().chain(fetch.iter().map(|(_, column)| column)).map(String::as_str);
                let names = names.chain(self.request.bounds().map(String::as_str)).chain(sensitive.names());
                let columns = names.map(|name| Column::lacking(name, 0));
                return Ok(vec![rows.with_columns(columns.collect())]);
            }
        };
        let mut batches = Vec::new();
        let mut output = Output::default();
        for file in files.list_required()? {
            let mut reader = files.open(&file)?;
            while let Some(batch) = reader.read(Limits::default(), &mut output)? {
                batches.push(batch);
            }
        }
        output.first_reject().map_or(Ok(batches), |reject| {
            Err(RunError::new(reject).advise("a lookup's file must have no bad rows"))
        })
    }

    fn load(&self) -> Result<RowIndex> {
        let batches = self.batches()?;
        let mut names: Vec<&str> = Vec::new();
        for name in batches.iter().flat_map(Batch::field_names) {
            names.extend(pipeline_data::resolve(name, names.iter().copied()).is_none().then_some(name));
        }
        let (path, table) = match &self.rows {
            RowSource::Files(files) => (files.path.as_str(), None),
            RowSource::Given(_, name) => (name.as_str(), Some(name.as_str())),
        };
        let policy_subject = self.request.sensitive.policy.policy_subject(Some(path));
        let (keys, mut fetched) = self.request.locate(&names, path, table, &policy_subject)?;
        let mut found: HashMap<Vec<u8>, Vec<Vec<Value<'static>>>> = HashMap::new();
        for batch in &batches {
            let column = |index: usize| FieldPath::named(names[index]).column(&batch.columns);
            let keys: Vec<_> = keys.iter().map(|key| column(*key)).collect();
            let values: Vec<_> = fetched.iter().map(|field| column(field.column)).collect();
            for (field, column) in fetched.iter_mut().zip(&values) {
                if let Some(column) = column {
                    field.notation = column.notation;
                    field.kind = field.kind.or_else(|| column_type(&column.values));
                }
            }
            for row in 0..batch.len() {
                let cell = |column: &Option<&Column>| {
                    column.map_or(Value::Null, |column| column.cells().get(row).into_owned())
                };
                let rows = found.entry(encode_key(keys.iter().map(cell))).or_default();
                if rows.len() < self.request.max_rows {
                    rows.push(values.iter().map(cell).collect());
                }
            }
        }
        Ok(RowIndex {
            fetched,
            answers: found.into_iter().map(|(key, rows)| (key, self.request.answer(rows))).collect(),
        })
    }

    fn index(&self) -> Result<&RowIndex> {
        self.index.get_or_init(|| self.load()).as_ref().map_err(Clone::clone)
    }
}

impl Finder for MemoryFinder {
    fn fork(&self) -> Box<dyn Finder> {
        Box::new(self.clone())
    }

    fn egress(&self, _keys: &[FieldPath]) -> Option<Egress> {
        None
    }

    fn bind(
        &mut self,
        _: &Batch,
        keys: &mut Vec<Column>,
        rejects: &mut Rejects,
        _: &mut Output,
    ) -> Result<Vec<Fetched>> {
        keys.iter_mut().for_each(|key| convert_key(key, Some(Type::String), rejects));
        Ok(self.index()?.fetched.clone())
    }

    fn ask(&mut self, keys: &[Vec<Value<'_>>]) -> Result<Option<Vec<Answer>>> {
        let index = self.index()?;
        let none = no_rows();
        Ok(Some(
            keys.iter()
                .map(|key| {
                    index.answers.get(&encode_key(key.iter().map(Value::borrowed))).unwrap_or(&none).clone()
                })
                .collect(),
        ))
    }
}
