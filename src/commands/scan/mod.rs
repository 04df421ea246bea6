//! `pipeline scan`, which finds likely personal data in samples, and drafts a policy. It keeps only counts, never values.

mod category;
mod draft;
mod evidence;

use std::{num::NonZeroUsize, path::PathBuf};

use clap::Args;
use pipeline_api::{Location, RunError};
use pipeline_config::escape_template;
use pipeline_connectors::{TableFacts, endpoint, file_as_table, survey};
use pipeline_masking::contains_personal_data;
use pipeline_report::logging;
use serde_json::json;

use self::{draft::PolicyDraft, evidence::Survey};
use crate::{
    failure::Failure,
    generate::sample,
    output::{print, write_new},
};

#[derive(Args)]
pub struct Scan {
    /// A connection, or a file, a pattern or an s3:// path
    source: String,
    /// Names or patterns, each `table` or `schema.table` [default: all in the default schema]
    #[arg(long, alias = "table", value_name = "NAME", value_delimiter = ',')]
    tables: Vec<String>,
    /// Names or patterns to leave out
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    exclude: Vec<String>,
    /// How many of the first rows of each table, or of the files, to look at
    #[arg(long, value_name = "N", default_value = "10000")]
    rows: NonZeroUsize,
    /// The files' delimiter, if it is not the usual one for their extension
    #[arg(long, value_name = "CHARACTER")]
    delimiter: Option<String>,
    /// The files' encoding, if it is not UTF-8
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// Where to write the draft policy. An existing file is never replaced
    #[arg(short, long, value_name = "FILE", default_value = "policy.json")]
    output: PathBuf,
}

impl Scan {
    fn survey_files(&self, found: &mut Survey) -> Result<(), Failure> {
        if !self.tables.is_empty() || !self.exclude.is_empty() {
            return Err(Failure::usage("--tables and --exclude are for a connection, and this is a path"));
        }
        let mut origin = json!({"name": "scan", "type": "file_origin", "path": "${SOURCE}"});
        for (setting, value) in [("delimiter", &self.delimiter), ("encoding", &self.encoding)] {
            if let Some(value) = value {
                origin[setting] = escape_template(value).into();
            }
        }
        let name =
            if self.source.ends_with('/') || self.source == "-" { "*" } else { file_as_table(&self.source) };
        let table = TableFacts { name: name.replace(['?'], "*"), ..TableFacts::default() };
        for batch in sample(&origin, &self.source, self.rows.get())? {
            if batch.field_names().any(contains_personal_data) {
                let error = RunError::new(format!(
                    "the field names of {} look like personal data",
                    batch.source.name
                ));
                return Err(error.advise("give the file a header line").into());
            }
            found.add(&table, &batch);
        }
        Ok(())
    }

    pub fn execute(self) -> Result<(), Failure> {
        if self.output.exists() {
            return Err(Failure::usage(format!(
                "{} exists already; name another file with -o",
                self.output.display()
            )));
        }
        let mut found = Survey::default();
        match endpoint(&self.source) {
            Ok(_) => {
                let tables = if self.tables.is_empty() { &["*".into()] } else { &self.tables[..] };
                survey(&self.source, [tables, &self.exclude], self.rows.get(), &mut |table, batch| {
                    found.add(table, batch)
                })?;
            }
            Err(cause)
                if Location::parse(&self.source).scheme().is_some()
                    && !pipeline_storage::has_storage_scheme(&self.source) =>
            {
                return Err(Failure::usage(cause));
            }
            Err(_) if [".db", ".sqlite", ".sqlite3"].iter().any(|end| self.source.ends_with(end)) => {
                return Err(Failure::usage(format!("a SQLite database is named sqlite:{}", self.source)));
            }
            Err(_) => self.survey_files(&mut found)?,
        }
        let draft = PolicyDraft::of(&found).ok_or_else(|| RunError::new("the input has no fields"))?;
        print(draft.findings())?;
        write_new(&self.output, &draft.policy())?;
        logging::say(&format!(
            "{}. Wrote {}, in which the others are \"safe\": a sample can miss things, so read it before you rely on it.\n",
            draft.summary(),
            self.output.display()
        ));
        Ok(())
    }
}
