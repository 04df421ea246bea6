//! Which table each record goes to.

mod manifest;

use std::sync::Arc;

use indexmap::IndexMap;
use pipeline_api::{Batch, Output, Reason, Rejects, ReplicaStep, Result, RunError, Source};
use pipeline_data::{Cells, Column, Fault};
use pipeline_expression::Template;

pub use self::manifest::Manifest;
use crate::{operation::COMMIT_TIME, schema::TableName};

#[derive(Clone, Copy, PartialEq)]
pub enum Routing {
    /// The setting `table` names one table.
    Fixed,
    /// Each record names its table, through a [`TableRouter`]. Nobody has set such tables up one by one, so they are
    /// created like their source tables, and a chunk lists its parts in a [`Manifest`].
    ByRecord,
}

/// Evaluates a `table` setting that depends on the record.
#[derive(Clone)]
pub struct TableRouter {
    name: Template,
}

impl TableRouter {
    pub fn new(name: Template) -> Self {
        Self { name }
    }

    /// Whether the rows of one source table may go to several tables, by their values.
    pub fn reads_fields(&self) -> bool {
        !self.name.fields().is_empty()
    }

    /// A name that stands for all the tables in messages. It has their schema if the setting spells that out.
    pub fn placeholder_name(setting: &str) -> TableName {
        let (start, rest) = setting.split_once('.').filter(|(start, _)| !start.contains("${")).unzip();
        TableName {
            schema: start.map(|schema| schema.trim_matches('"').into()),
            table: rest.unwrap_or(setting).into(),
        }
    }

    /// Divides a batch's records by table, and rejects those that name none. An empty batch goes to the table that its
    /// source alone names, if there is one.
    pub fn split(&self, batch: &Batch, output: &mut Output) -> Result<Vec<(TableName, Batch)>> {
        let is_plain = |own: &Column| {
            matches!(&*own.name, "operation" | Batch::KEY_CHANGE | COMMIT_TIME | Batch::ORIGIN)
        };
        let is_by_source = !self.reads_fields()
            && (batch.source.replica_step >= Some(ReplicaStep::Snapshot)
                || batch.attributes.iter().all(is_plain));
        if batch.is_empty() && !is_by_source {
            return Ok(Vec::new());
        }
        // An empty batch has no record to evaluate the name for, so a blank record stands in.
        let probe = if batch.is_empty() {
            Batch::new(vec![Column::lacking("", 1)], batch.source.clone(), vec![0])
        } else {
            batch.clone()
        };
        let mut rejects = Rejects::default();
        let names = rejects.evaluate(&self.name, "table", &probe, output);
        // A table's name appears in messages and in the state, in every environment.
        if names.tag.is_some() {
            return Err(
                RunError::new("`table` is made from a sensitive field").advise("mask that field first")
            );
        }
        let (names, mut rows_by_name) = (Cells::new(&names.values), IndexMap::<String, Vec<usize>>::new());
        for row in 0..probe.len() {
            let name = names.get(row).into_text();
            match rows_by_name.get_mut(&*name) {
                Some(rows) => rows.push(row),
                None => _ = rows_by_name.insert(name.into_owned(), vec![row]),
            }
        }
        let mut parts = Vec::new();
        for (name, mut rows) in rows_by_name {
            rows.retain(|row| !rejects.contains(*row));
            // The source table's own name is not parsed, since it may contain a dot or a quote.
            let own = batch
                .source
                .attribute("table")
                .filter(|own| *own == name)
                .map(|own| TableName { schema: None, table: own.into() });
            match own.map_or_else(|| TableName::parse(&name), Ok) {
                Ok(_) if rows.is_empty() => {}
                Ok(table) => parts
                    .push((table, if rows.len() >= batch.len() { batch.clone() } else { batch.take(rows)? })),
                Err(cause) => rows
                    .into_iter()
                    .for_each(|row| rejects.add(row, Reason::new(Fault::new("table", &cause), None))),
            }
        }
        output.reject(batch, if batch.is_empty() { Rejects::default() } else { rejects });
        Ok(parts)
    }

    /// The table that a source table's records go to, if the source table's name alone decides that.
    pub fn route(&self, source: &TableName) -> Option<TableName> {
        let names = [("table", Some(&source.table)), ("schema", source.schema.as_ref())];
        let attributes =
            names.into_iter().filter_map(|(attribute, name)| Some((attribute.into(), name?.clone())));
        let source = Arc::new(Source { attributes: attributes.collect(), ..Source::default() });
        let parts = self.split(&Batch::new(Vec::new(), source, Vec::new()), &mut Output::default()).ok()?;
        parts.into_iter().next().map(|(table, _)| table)
    }
}
