//! The setting `expect`: what an origin's input must be like for a run to go on.

mod trailer;

use std::collections::HashSet;

use indexmap::IndexMap;
use pipeline_api::{Batch, Builder, Interval, OneOrMany, Result, RunError};
use pipeline_data::{
    Conversion, Type, column_type, did_you_mean, folded, resolve, same_name, wildcard_match,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value as Json;

pub(crate) use self::trailer::{Totals, Trailer};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct FileExpectations {
    /// The columns that each file must have: a list of names, or name → the type that all its values must convert to.
    /// A name that ends in `?` may be missing, even if earlier files had it; `*?` says so of every column.
    columns: Option<ExpectedColumns>,
    /// The least number of records in each file.
    min_rows: Option<u64>,
    /// How long ago, at most, the newest file was written, such as `26h`.
    pub max_age: Option<Interval>,
    /// The last line of each file, which is not loaded, such as `TRAILER,{count},{total:amount}`. `{count}` is the number
    /// of records, `{total:NAME}` the sum of a column, and `*` any text.
    pub trailer: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TableExpectations {
    /// The columns that each table must have, each `column` or `table.column`: a list of names, or name → the type that
    /// all its values must convert to. A name that ends in `?` may be missing, even if earlier runs found it.
    columns: Option<ExpectedColumns>,
    /// The least number of rows in each table, or in the query's result, whether they are new or not.
    min_rows: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum ExpectedColumns {
    Names(OneOrMany<String>),
    Types(IndexMap<String, String>),
}

#[derive(Clone)]
struct ExpectedColumn {
    /// It may hold `*`.
    name: String,
    is_optional: bool,
    /// `None` takes any value.
    kind: Option<Type>,
}

/// What is expected of each file or table.
#[derive(Clone, Default)]
pub(crate) struct Contract {
    columns: Vec<ExpectedColumn>,
    /// The names that some stage writes with a `?`, folded. The pipeline is ready for those columns to go missing.
    optional_elsewhere: HashSet<String>,
    pub min_rows: u64,
}

impl FileExpectations {
    pub(crate) fn contract(&self, builder: &mut Builder<'_>) -> Contract {
        Contract::build(self.columns.as_ref(), self.min_rows, builder)
    }
}

impl TableExpectations {
    pub(crate) fn contract(&self, builder: &mut Builder<'_>) -> Contract {
        Contract::build(self.columns.as_ref(), self.min_rows, builder)
    }
}

/// The error for input that is not as `expect` says.
pub(crate) fn breach(subject: &str, cause: impl std::fmt::Display) -> RunError {
    RunError::new(format!("{subject} breaks its contract, so none of it was loaded: {cause}"))
        .advise("correct the input, or change `expect`")
}

fn find_optional_names(settings: &Json, found: &mut HashSet<String>) {
    let optional = |text: &String| text.strip_suffix('?').map(|name| folded(name.trim_start_matches('/')));
    match settings {
        Json::String(text) => found.extend(optional(text)),
        Json::Array(items) => items.iter().for_each(|item| find_optional_names(item, found)),
        Json::Object(entries) => {
            found.extend(entries.keys().filter_map(optional));
            entries.values().for_each(|value| find_optional_names(value, found));
        }
        _ => {}
    }
}

/// Whether a column of the type `found` can hold only what is a value of `expected`.
fn is_within(found: Option<Type>, expected: Type) -> bool {
    found.is_some_and(|found| found.widen(expected) == expected)
}

impl Contract {
    fn build(columns: Option<&ExpectedColumns>, min_rows: Option<u64>, builder: &mut Builder<'_>) -> Self {
        // A run that has stopped for a missing column goes on once the contract allows that.
        builder.may_change("expect");
        let written: Vec<(&String, Option<&String>)> = match columns {
            None => Vec::new(),
            Some(ExpectedColumns::Names(names)) => names.items().iter().map(|name| (name, None)).collect(),
            Some(ExpectedColumns::Types(types)) => {
                types.iter().map(|(name, kind)| (name, Some(kind))).collect()
            }
        };
        let column = |(name, kind): (&String, Option<&String>)| {
            let kind =
                kind.and_then(|kind| builder.check(&["expect", "columns", name], kind.parse::<Type>()));
            ExpectedColumn {
                name: name.strip_suffix('?').unwrap_or(name).trim_start_matches('/').to_owned(),
                is_optional: name.ends_with('?'),
                kind: kind.filter(|kind| *kind != Type::String),
            }
        };
        let columns = written.into_iter().map(column).collect();
        let mut optional_elsewhere = HashSet::new();
        let stages = serde_json::from_str(&builder.context.stages).unwrap_or_default();
        find_optional_names(&stages, &mut optional_elsewhere);
        Self { columns, optional_elsewhere, min_rows: min_rows.unwrap_or(0) }
    }

    /// The part of the contract that concerns one of `tables`.
    pub(crate) fn for_table(&self, table: &str, tables: &[String]) -> Self {
        let own = |column: &ExpectedColumn| match column.name.split_once('.') {
            Some((owner, name)) if same_name(owner, table) => {
                Some(ExpectedColumn { name: name.into(), ..column.clone() })
            }
            Some((owner, _)) if tables.iter().any(|other| same_name(owner, other)) => None,
            _ => Some(column.clone()),
        };
        Self { columns: self.columns.iter().filter_map(own).collect(), ..self.clone() }
    }

    /// The names, or patterns, of the columns that must be there.
    pub(crate) fn required(&self) -> Vec<String> {
        self.columns.iter().filter(|column| !column.is_optional).map(|column| column.name.clone()).collect()
    }

    /// Fails unless `names` has every one of `required`.
    pub(crate) fn require(subject: &str, required: &[String], names: &[&str]) -> Result<()> {
        let Some(lacking) =
            required.iter().find(|wanted| !names.iter().any(|name| wildcard_match(wanted, name)))
        else {
            return Ok(());
        };
        let hint = did_you_mean(lacking, names.iter().copied());
        Err(breach(subject, format!("it has no column `{lacking}`{hint}")).advise(format!(
            "correct the input, or write `{lacking}?` in `expect.columns` if it may be missing"
        )))
    }

    /// Whether the pipeline accepts that a column which earlier input had has gone.
    pub(crate) fn may_lack(&self, name: &str) -> bool {
        self.optional_elsewhere.contains(&folded(name))
            || self.columns.iter().any(|column| column.is_optional && wildcard_match(&column.name, name))
    }

    /// Fails if `names` lacks a column that `earlier` had, unless it [may](Self::may_lack). `had` ends the sentence
    /// "lacks the column, which …".
    pub(crate) fn check_drift(
        &self,
        subject: &str,
        names: &[&str],
        earlier: &[String],
        had: &str,
    ) -> Result<()> {
        let present: HashSet<String> = names.iter().map(|name| folded(name)).collect();
        let lacking: Vec<&String> =
            earlier.iter().filter(|name| !present.contains(&folded(name)) && !self.may_lack(name)).collect();
        if lacking.is_empty() {
            return Ok(());
        }
        let quoted: Vec<String> = lacking.iter().map(|name| format!("`{name}`")).collect();
        let optional: Vec<String> = lacking.iter().map(|name| format!("{name}?")).collect();
        let noun = if lacking.len() == 1 { "column" } else { "columns" };
        Err(RunError::new(format!("{subject} lacks the {noun} {}, which {had}", quoted.join(", "))).advise(
            format!(
                "correct the input; or accept the change with \"expect\": {{\"columns\": {}}}, in which `*?` stands for any column. \
                 A renamed column also needs a field_renamer",
                serde_json::json!(optional)
            ),
        ))
    }

    pub(crate) fn has_types(&self) -> bool {
        self.columns.iter().any(|column| column.kind.is_some())
    }

    fn type_of(&self, name: &str) -> Option<Type> {
        let typed = self.columns.iter().filter(|column| column.kind.is_some());
        let exact = resolve(name, typed.clone().map(|column| column.name.as_str()));
        let mut matching = typed.clone().filter(|column| wildcard_match(&column.name, name));
        exact.and_then(|index| typed.clone().nth(index)).or_else(|| matching.next())?.kind
    }

    /// Checks the type that a column is declared with. Returns the expected type if only the values can tell.
    pub(crate) fn check_type(&self, subject: &str, name: &str, found: Option<Type>) -> Result<Option<Type>> {
        let Some(expected) = self.type_of(name).filter(|expected| !is_within(found, *expected)) else {
            return Ok(None);
        };
        match found {
            // A number would convert, as a count of milliseconds.
            Some(found) if found != Type::String && found.is_temporal() != expected.is_temporal() => {
                Err(breach(subject, format!("`{name}` has the type {found}, and not {expected}")))
            }
            _ => Ok(Some(expected)),
        }
    }

    /// Fails for a value that does not convert to its column's expected type.
    pub(crate) fn check_values(&self, batch: &Batch) -> Result<()> {
        let subject = &batch.source.name;
        for column in batch.columns.iter().filter(|_| self.has_types()) {
            let is_all_null = column.values.logical_null_count() == batch.len();
            if !is_all_null
                && let Some(expected) = self.check_type(subject, &column.name, column_type(&column.values))?
                && let Some(failure) = Conversion::to(expected).column(&column.values).failures.first()
            {
                let place = if batch.source.is_file { "on line" } else { "in row" };
                let position = batch.positions()[failure.row];
                return Err(breach(
                    subject,
                    format!("`{}` {place} {position} is no {expected}", column.name),
                ));
            }
        }
        Ok(())
    }

    pub(crate) fn check_rows(&self, subject: &str, rows: u64) -> Result<()> {
        if rows >= self.min_rows {
            return Ok(());
        }
        Err(breach(subject, format!("`expect.min_rows` is {}, and it has {rows}", self.min_rows)))
    }
}
