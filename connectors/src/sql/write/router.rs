//! A destination whose `table` depends on the record: one [`SqlDestination`] for each table, sealed as one chunk.

use std::{
    collections::{BTreeSet, HashSet, VecDeque},
    sync::Arc,
};

use indexmap::IndexMap;
use parking_lot::Mutex;
use pipeline_api::{
    Batch, Chunk, Comparison, Destination, DestinationProperties, Difference, OpenContext, Output, Prepared,
    Reason, Rejects, Result, RunError, Source, Spool, StageState, StateEntry, Target, Verifiable,
};
use pipeline_data::{Cells, Column, Fault};
use pipeline_expression::Template;
use pipeline_table::schema::TableName;
use serde::{Deserialize, Serialize};

use super::{
    destination::{SqlDestination, is_first_look},
    manifest::Manifest,
};
use crate::sql::{capture::COMMIT_TIME, link::Purpose};

/// A table's mark, whose key is its name. It shows later runs that the table should exist.
#[derive(Serialize, Deserialize)]
struct Visited {
    table: TableName,
    /// Among the tables of its run.
    place: usize,
    /// What has been sealed for it, if its records are delivered together.
    held: Vec<Chunk>,
}

pub(super) struct Router {
    /// It takes no records itself.
    pattern: SqlDestination,
    name: Template,
    tables: IndexMap<TableName, (SqlDestination, Vec<Chunk>)>,
    /// The order in which rows came since the last barrier, where a change may depend on one to another table.
    turns: Vec<(TableName, u64)>,
    /// The tables of the batches that were conformed last, which are written next.
    conformed: VecDeque<TableName>,
    written_before: HashSet<TableName>,
}

impl Router {
    /// Names all the tables in messages. Its schema is theirs if the setting spells that out.
    pub(super) fn stand_in(setting: &str) -> TableName {
        let (start, rest) = setting.split_once('.').filter(|(start, _)| !start.contains("${")).unzip();
        TableName {
            schema: start.map(|schema| schema.trim_matches('"').into()),
            table: rest.unwrap_or(setting).into(),
        }
    }

    pub(super) fn new(pattern: SqlDestination, name: Template) -> Self {
        Self {
            pattern,
            name,
            tables: IndexMap::new(),
            turns: Vec::new(),
            conformed: VecDeque::new(),
            written_before: HashSet::new(),
        }
    }

    fn destination(&mut self, table: &TableName) -> &mut SqlDestination {
        if !self.tables.contains_key(table) {
            let mut fresh = self.pattern.for_table(table.clone(), Some(Vec::new()));
            // It may refer to a table whose rows are waiting.
            fresh.may_stream =
                self.pattern.may_stream && !self.tables.values().any(|(other, _)| other.is_holding());
            self.tables.insert(table.clone(), (fresh, Vec::new()));
        }
        &mut self.tables[table].0
    }

    /// The batch's records by table. An empty batch goes to the table that its source alone names, if any.
    fn split(&self, batch: &Batch, output: &mut Output) -> Result<Vec<(TableName, Batch)>> {
        let is_by_source = self.name.fields().is_empty()
            && batch
                .attributes
                .iter()
                .all(|own| matches!(&*own.name, "operation" | "key_change" | COMMIT_TIME | Batch::ORIGIN));
        let probe = match batch.is_empty() {
            true if !is_by_source => return Ok(Vec::new()),
            true => Batch::new(vec![Column::lacking("", 1)], batch.source.clone(), vec![0]),
            false => batch.clone(),
        };
        let mut rejects = Rejects::default();
        let names = rejects.evaluate(&self.name, "table", &probe, output);
        // A table's name appears in messages and in the state, in every environment.
        if names.tag.is_some() {
            return Err(
                RunError::new("`table` is made from a sensitive field").advise("mask that field first")
            );
        }
        let (names, mut groups) = (Cells::new(&names.values), IndexMap::<String, Vec<usize>>::new());
        for row in 0..probe.len() {
            let name = names.get(row).into_text();
            match groups.get_mut(&*name) {
                Some(rows) => rows.push(row),
                None => _ = groups.insert(name.into_owned(), vec![row]),
            }
        }
        let mut parts = Vec::new();
        for (name, mut rows) in groups {
            rows.retain(|row| !rejects.contains(*row));
            // A source table's own name is whole, whatever is in it.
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

    /// The table that the records of a source table go to, if its name alone decides that.
    fn route(&self, source: &TableName) -> Option<TableName> {
        let names = [("table", Some(&source.table)), ("schema", source.schema.as_ref())];
        let attributes =
            names.into_iter().filter_map(|(attribute, name)| Some((attribute.into(), name?.clone())));
        let source = Arc::new(Source { attributes: attributes.collect(), ..Source::default() });
        let parts = self.split(&Batch::new(Vec::new(), source, Vec::new()), &mut Output::default()).ok()?;
        parts.into_iter().next().map(|(table, _)| table)
    }

    fn next_conformed(&mut self) -> Result<TableName> {
        self.conformed.pop_front().ok_or_else(|| RunError::internal("a batch was not conformed"))
    }

    /// Made anew, a table that has been dropped would lack the rows that this run leaves out.
    fn check_not_dropped(&mut self, table: &TableName) -> Result<()> {
        let describe = || {
            self.pattern.target.lock().link.with(Purpose::Inspect, |database| database.describe_table(table))
        };
        if self.written_before.remove(table) && describe()?.is_none() {
            return Err(RunError::new(format!(
                "the table {table} has been dropped, with rows that were delivered to it"
            ))
            .advise("load everything again with --restart --full"));
        }
        Ok(())
    }
}

impl Destination for Router {
    fn properties(&self) -> DestinationProperties {
        self.pattern.properties()
    }

    fn target(&self) -> Option<Arc<Mutex<dyn Target>>> {
        self.pattern.target()
    }

    fn open(&mut self, context: &OpenContext<'_>) -> Result<()> {
        self.pattern.open(&OpenContext { state: &StageState::default(), ..*context })?;
        let parse = |mark: &str| serde_json::from_str::<Visited>(mark).map_err(RunError::internal);
        let mut visited = context.restored_state().into_values().map(parse).collect::<Result<Vec<_>>>()?;
        if is_first_look(context) {
            self.probe()?;
        }
        let this_run: BTreeSet<&String> = context.state.this_run.keys().collect();
        if visited.iter().any(|one| !one.held.is_empty() && this_run.contains(&one.table.to_string())) {
            self.pattern.hold_back();
        }
        if !self.pattern.holds_back() {
            self.written_before = visited.into_iter().map(|one| one.table).collect();
            return Ok(());
        }
        let earlier = visited.iter().filter(|one| !this_run.contains(&one.table.to_string()));
        self.written_before = earlier.map(|one| one.table.clone()).collect();
        visited.retain(|one| this_run.contains(&one.table.to_string()));
        visited.sort_by_key(|one| one.place);
        for Visited { table, held, .. } in visited {
            let resumed =
                self.pattern.for_table(table.clone(), Some(held.clone()).filter(|held| !held.is_empty()));
            self.tables.insert(table, (resumed, held));
        }
        Ok(())
    }

    fn probe(&mut self) -> Result<()> {
        self.pattern.check_copy(&|source| self.route(source))
    }

    fn conform(&mut self, batch: Batch, output: &mut Output) -> Result<()> {
        self.conformed.clear();
        for (table, records) in self.split(&batch, output)? {
            self.check_not_dropped(&table)?;
            self.destination(&table).conform(records, output)?;
            self.conformed.push_back(table);
        }
        Ok(())
    }

    fn as_verifiable(&mut self) -> Option<&mut dyn Verifiable> {
        Some(self)
    }

    fn write(&mut self, batch: &Batch, spool: &dyn Spool) -> Result<usize> {
        let table = self.next_conformed()?;
        if self.pattern.load.chooser.is_some() && !self.pattern.holds_back() && !batch.is_empty() {
            match self.turns.last_mut().filter(|(last, _)| *last == table) {
                Some((_, rows)) => *rows += batch.len() as u64,
                None => self.turns.push((table.clone(), batch.len() as u64)),
            }
        }
        self.destination(&table).write(batch, spool)
    }

    fn prepare(&mut self, last: bool, spool: &dyn Spool) -> Result<Prepared> {
        let (mut whole, mut chunks, mut idle) = (Prepared::default(), Vec::new(), Vec::new());
        for (place, (table, (destination, held))) in self.tables.iter_mut().enumerate() {
            let Prepared { chunk, state: marks, also_sync } = destination.prepare(last, spool)?;
            for mark in &marks {
                held.push(serde_json::from_str(&mark.value).map_err(RunError::internal)?);
            }
            if !marks.is_empty() || chunk.as_ref().is_some_and(|chunk| chunk.rows > 0) {
                let visited = Visited { table: table.clone(), place, held: held.clone() };
                whole.state.push(StateEntry {
                    key: table.to_string(),
                    value: serde_json::json!(visited).to_string(),
                });
            }
            whole.also_sync.extend(also_sync);
            match chunk {
                Some(chunk) => chunks.push((table.clone(), chunk)),
                None => idle.push(table.clone()),
            }
        }
        Ok(Prepared { chunk: Manifest::join(chunks, &std::mem::take(&mut self.turns), idle), ..whole })
    }
}

impl Verifiable for Router {
    fn expect(&mut self, records: &Batch, volatile: &[&str]) -> Result<()> {
        let table = self.next_conformed()?;
        self.destination(&table).expect(records, volatile)
    }

    fn compare(&mut self, report: &mut dyn FnMut(Difference<'_>)) -> Result<Vec<Comparison>> {
        self.pattern.compare(report)
    }
}
