//! `pipeline scan`, which drafts a policy from samples. It shows only counts, never values.

mod category;
mod documents;
mod draft;
mod evidence;
mod judge;
mod reviewed;
mod rules;
mod table;
mod vocabulary;

use std::{num::NonZeroUsize, path::PathBuf};

use clap::Args;
use pipeline_api::{Batch, Location, RunError};
use pipeline_config::escape_template;
use pipeline_connectors::{
    ColumnFacts, SurveyRequest, TableFacts, TableProbe, endpoint, file_as_table, survey,
};
use pipeline_data::Column;
use pipeline_masking::contains_personal_data;
use pipeline_report::logging;
use serde_json::json;

use self::{draft::PolicyDraft, reviewed::ReviewedPolicy, table::TableDraft};
use crate::{
    failure::Failure,
    generate::{sample, setting, with_settings},
    output::{print, write_new},
};

#[derive(Args)]
pub struct Scan {
    /// A connection, or a file or a pattern in any place
    source: String,
    /// Names or patterns, each `table` or `schema.table` [default: all, in every schema]
    #[arg(long, alias = "table", value_name = "NAME", value_delimiter = ',')]
    tables: Vec<String>,
    /// Names or patterns to leave out
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    exclude: Vec<String>,
    /// About how many rows to look at: from all over each table, or the first of the files
    #[arg(long, value_name = "N", default_value = "10000")]
    rows: NonZeroUsize,
    /// The files' delimiter, if it is not the usual one for their extension
    #[arg(long, value_name = "CHARACTER")]
    delimiter: Option<String>,
    /// The files' encoding, if it is not UTF-8
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// Another setting for reading the files, such as sheet=Orders or copybook=entry.cpy
    #[arg(long, value_name = "SETTING=VALUE", value_parser = setting)]
    read: Vec<(String, serde_json::Value)>,
    /// The policy's file. Only --update changes one that exists
    #[arg(short, long, visible_alias = "policy", value_name = "FILE", default_value = "policy.json")]
    output: PathBuf,
    /// Add the columns that the policy does not classify, and take out its rules for columns that have gone
    #[arg(long)]
    update: bool,
    /// Change nothing, and fail if --update would
    #[arg(long, conflicts_with = "update")]
    check: bool,
}

/// Of a file, only the sample is known.
struct FileProbe;

impl TableProbe for FileProbe {}

type TableSink<'a> = dyn FnMut(TableFacts, Batch, &mut dyn TableProbe) -> Result<(), RunError> + 'a;

impl Scan {
    fn survey_files(&self, sink: &mut TableSink<'_>) -> Result<(), Failure> {
        if !self.tables.is_empty() || !self.exclude.is_empty() {
            return Err(Failure::usage("--tables and --exclude are for a connection, and this is a path"));
        }
        let mut origin = json!({"name": "scan", "type": "file_origin", "path": "${SOURCE}"});
        for (setting, value) in [("delimiter", &self.delimiter), ("encoding", &self.encoding)] {
            if let Some(value) = value {
                origin[setting] = escape_template(value).into();
            }
        }
        let batches = sample(&with_settings(origin, &self.read), &self.source, self.rows.get())?;
        if let Some(batch) = batches.iter().find(|batch| batch.field_names().any(contains_personal_data)) {
            let error =
                RunError::new(format!("the field names of {} look like personal data", batch.source.name));
            return Err(error.advise("give the file a header line").into());
        }
        let name =
            if self.source.ends_with('/') || self.source == "-" { "*" } else { file_as_table(&self.source) };
        let (name, batch) = (name.replace('?', "*"), Batch::merge(batches)?);
        let facts = |column: &Column| ColumnFacts {
            name: column.name.trim().into(),
            notation: column.notation,
            ..ColumnFacts::default()
        };
        let table = TableFacts {
            names: vec![name.clone()],
            name,
            columns: batch.columns.iter().map(facts).collect(),
            ..TableFacts::default()
        };
        Ok(sink(table, batch, &mut FileProbe)?)
    }

    fn survey(&self, reviewed: Option<&ReviewedPolicy<'_>>, sink: &mut TableSink<'_>) -> Result<(), Failure> {
        match endpoint(&self.source) {
            Ok(_) => {
                let has_news = |table: &TableFacts| {
                    reviewed.is_none_or(|policy| {
                        table.columns.iter().any(|column| !policy.classifies(table, column))
                    })
                };
                let request = SurveyRequest {
                    connection: &self.source,
                    tables: if self.tables.is_empty() { &["*.*".into()] } else { &self.tables },
                    excluded: &self.exclude,
                    rows: self.rows.get(),
                    policy: reviewed.map(|reviewed| &reviewed.policy),
                    wants_rows: &|table| !self.check && has_news(table),
                };
                Ok(survey(&request, sink)?)
            }
            Err(cause)
                if Location::parse(&self.source).scheme().is_some()
                    && !pipeline_storage::has_storage_scheme(&self.source) =>
            {
                Err(Failure::usage(cause))
            }
            Err(_) if [".db", ".sqlite", ".sqlite3"].iter().any(|end| self.source.ends_with(end)) => {
                Err(Failure::usage(format!("a SQLite database is named sqlite:{}", self.source)))
            }
            Err(_) => self.survey_files(sink),
        }
    }

    pub fn execute(self) -> Result<(), Failure> {
        let file = self.output.display();
        let reviewed = (self.update || self.check).then(|| ReviewedPolicy::load(&self.output)).transpose()?;
        if reviewed.is_none() && self.output.exists() {
            return Err(Failure::usage(format!(
                "{file} exists already; add --update to give it the new columns, or name another file with -o"
            )));
        }
        let (mut draft, mut gone) = (PolicyDraft::default(), Vec::new());
        self.survey(reviewed.as_ref(), &mut |table, sample, probe| {
            let is_new = |column: &ColumnFacts| {
                reviewed.as_ref().is_none_or(|policy| !policy.classifies(&table, column))
            };
            draft.is_sparse = sample.is_sparse;
            gone.extend(
                reviewed
                    .iter()
                    .filter(|_| !sample.is_sparse)
                    .flat_map(|policy| policy.rules_without_columns(&table)),
            );
            if table.columns.iter().any(is_new) {
                let columns =
                    TableDraft { facts: &table, sample: &sample, probe }.draft(&draft.leaks)?.into_iter();
                let new = columns.filter(|column| is_new(&column.facts));
                draft.columns.extend(
                    new.map(|column| (format!("{}.{}", table.name, column.facts.name.trim()), column)),
                );
            }
            Ok(())
        })?;
        draft.complete()?;
        if !draft.unfit().is_empty() {
            tracing::warn!(
                "no mask was found that the table would take for {}; a copy will stop there until you choose a rule, or \"safe\"",
                draft.unfit().join(", ")
            );
        }
        match reviewed {
            Some(_) if draft.columns.is_empty() && gone.is_empty() => {
                logging::say(&format!("{file} classifies every column.\n"))
            }
            Some(_) if self.check => {
                let unclassified = draft.columns.keys().map(|name| format!("unclassified\t{name}\n"));
                print(
                    unclassified.chain(gone.iter().map(|name| format!("gone\t{name}\n"))).collect::<String>(),
                )?;
                let counts = format!(
                    "{} columns are unclassified, and {} rules have no column",
                    draft.columns.len(),
                    gone.len()
                );
                return Err(RunError::new(format!("{file} is out of date: {counts}"))
                    .advise("run the same command with --update, and review what it adds")
                    .into());
            }
            Some(reviewed) => {
                print(draft.findings())?;
                reviewed.update(&draft.entries(), &gone)?;
                gone.iter().for_each(|name| {
                    logging::say(&format!("Took out the rule for {name}, which has gone.\n"))
                });
                logging::say(&format!(
                    "Of the new columns, {}. They now stand first in {file}.\n",
                    draft.summary()
                ));
            }
            None if draft.columns.is_empty() => return Err(RunError::new("the input has no fields").into()),
            None => {
                print(draft.findings())?;
                write_new(&self.output, &draft.policy())?;
                logging::say(&format!(
                    "{}. Wrote {file}, in which the others are keys, flags, codes, measures and times.\n",
                    draft.summary()
                ));
            }
        }
        Ok(())
    }
}
