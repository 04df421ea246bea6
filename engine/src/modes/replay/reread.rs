//! Reads rejected records again from their source: a file's by line, a partition's by offset, a table's by key.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use indexmap::{IndexMap, IndexSet};
use pipeline_api::{Batch, Output, Rejection, Result, Source, Stretch};
use pipeline_data::FieldPath;

use crate::{
    execute::reread::reread,
    modes::replay::{
        error_record::{ErrorRecord, key_text},
        path::ReplayPath,
    },
    plan::definition::Definition,
    state::{records::reject::RejectGroup, store::Store},
};

/// An origin's name, and a source's name and version.
type SourceId = [String; 3];

/// One record of a source, which several rejects may stand for.
#[derive(Default)]
struct WantedRecord {
    /// For each reject: its group's number, its position, and the index of its path. One that is to be replayed from a
    /// correction has no path here.
    rejects: Vec<(u64, u64, Option<usize>)>,
    /// How many records of the source have matched.
    matches: usize,
    /// The reject is unparsed text of several lines, which may since have become several records.
    is_span: bool,
}

impl WantedRecord {
    /// Several matches count as none, since records that share a line or a key cannot be told apart.
    fn is_found(&self) -> bool {
        self.matches == 1 || (self.matches > 1 && self.is_span)
    }
}

/// Finds the wanted records of one source. The values are indices into [`SourceSearch::records`].
#[derive(Default)]
struct SourceIndex {
    by_position: HashMap<u64, usize>,
    /// By the key's fields, then its values.
    by_key: HashMap<Vec<String>, HashMap<Vec<Option<String>>, usize>>,
}

impl SourceIndex {
    /// The batch's wanted rows in order, each with the index of its [`WantedRecord`].
    fn find_in(&self, batch: &Batch) -> Vec<(usize, usize)> {
        let by_position = batch.positions().iter().enumerate();
        let mut found: Vec<(usize, usize)> =
            by_position.filter_map(|(row, position)| Some((row, *self.by_position.get(position)?))).collect();
        for (names, records) in &self.by_key {
            let cells = names.iter().map(|name| Some(FieldPath::named(name).column(&batch.columns)?.cells()));
            let Some(cells) = cells.collect::<Option<Vec<_>>>() else { continue };
            let key = |row| cells.iter().map(|cells| key_text(cells.get(row))).collect::<Vec<_>>();
            found.extend((0..batch.len()).filter_map(|row| Some((row, *records.get(&key(row))?))));
        }
        found.sort_unstable();
        found
    }
}

#[derive(Default)]
pub(super) struct SourceSearch {
    paths: IndexSet<ReplayPath>,
    records: Vec<WantedRecord>,
    sources: IndexMap<SourceId, (Source, SourceIndex)>,
    /// By origin, see [`pipeline_api::RunContext::stretches`].
    stretches: HashMap<String, BTreeMap<String, Stretch>>,
}

/// The wanted part of what one read gave. Each row and each rejection has the index of its [`WantedRecord`].
struct FoundBatch {
    batch: Batch,
    records: Vec<usize>,
    rejections: Vec<(usize, Rejection)>,
}

pub(super) struct SearchResult {
    pub outputs: Vec<(ReplayPath, VecDeque<Output>)>,
    /// The rejects that `outputs` stand for, each as its group's number and its position.
    pub rejects: HashSet<(u64, u64)>,
    /// The source's record of each reject that was given no path.
    pub originals: HashMap<(u64, u64), Batch>,
    sources_read: HashSet<SourceId>,
}

fn source_id(origin: &str, source: &Source) -> SourceId {
    [origin, &source.name, &source.version].map(str::to_owned)
}

fn source_id_of_group(group: &RejectGroup) -> SourceId {
    source_id(group.origin.as_deref().unwrap_or_default(), &group.source)
}

impl SearchResult {
    /// Why some of the group's records were not found.
    pub(super) fn why_not_found(&self, group: &RejectGroup) -> String {
        let name = &group.source.name;
        match (self.sources_read.contains(&source_id_of_group(group)), group.source.has_stable_positions()) {
            (_, true) if group.source.has_offsets => format!("{name} no longer has their messages"),
            (false, true) => format!("{name} has gone or changed since it was read"),
            (false, false) => format!("{name} cannot be read again as it was"),
            (true, true) => format!("their lines of {name} don't hold one record each"),
            (true, false) => format!(
                "no one row of {name} is as they were; if a run loads their corrected rows, --dismiss them"
            ),
        }
    }
}

impl SourceSearch {
    /// Adds a reject to the search. Its error record has the key of a table's row. An error says why it cannot be looked
    /// for.
    pub(super) fn add(
        &mut self,
        group: &RejectGroup,
        position: u64,
        lines: &[&ErrorRecord],
        path: Option<&ReplayPath>,
    ) -> Result<(), String> {
        let key = match lines {
            _ if group.source.has_stable_positions() => None,
            [line] if let Some(key) = line.key() => Some(key),
            _ => return Err(format!("{} has no key by which to find them", group.source.name)),
        };
        if group.source.has_offsets {
            let stretches = self.stretches.entry(group.origin.clone().unwrap_or_default()).or_default();
            let stretch = stretches.entry(group.source.name.clone()).or_default();
            stretch.cover(position..position + 1);
            stretch
                .corrections
                .extend(lines.iter().find_map(|line| Some((position, line.corrected_text()?.into()))));
        }
        let (_, wanted) = self
            .sources
            .entry(source_id_of_group(group))
            .or_insert_with(|| (group.source.clone(), SourceIndex::default()));
        let records = &mut self.records;
        let record = match key {
            Some((names, values)) => {
                *wanted.by_key.entry(names).or_default().entry(values).or_insert(records.len())
            }
            None => {
                let record = *wanted.by_position.entry(position).or_insert(records.len());
                wanted
                    .by_position
                    .extend((position + 1..position + group.lines_at(position)).map(|line| (line, record)));
                record
            }
        };
        records.resize_with(records.len().max(record + 1), WantedRecord::default);
        let path = path.map(|path| {
            self.paths.get_index_of(path).unwrap_or_else(|| self.paths.insert_full(path.clone()).0)
        });
        records[record].rejects.push((group.number, position, path));
        records[record].is_span = group.spans.contains_key(&position);
        Ok(())
    }

    /// Reads the sources that have wanted records.
    pub(super) fn run(mut self, definition: &Definition, store: &Store) -> Result<SearchResult> {
        let mut by_origin: IndexMap<String, Vec<Source>> = IndexMap::new();
        for ([origin, ..], (source, _)) in &self.sources {
            by_origin.entry(origin.clone()).or_default().push(source.clone());
        }
        let mut found_batches = Vec::new();
        let mut sources_read = HashSet::new();
        for (stage, sources) in &by_origin {
            let entries = store.entries(&definition.state_owner(stage))?;
            let stretches = self.stretches.remove(stage).unwrap_or_default();
            reread(
                definition,
                stage,
                &entries,
                &sources.iter().collect::<Vec<_>>(),
                stretches,
                &mut |output| {
                    sources_read.extend(output.sources().map(|source| source_id(stage, source)));
                    found_batches.extend(self.pick_wanted(stage, output)?);
                    Ok(())
                },
            )?;
        }
        let found = self.records.iter().filter(|record| record.is_found()).flat_map(|record| &record.rejects);
        let rejects = found.filter_map(|(group, position, path)| path.map(|_| (*group, *position))).collect();
        let mut originals = HashMap::new();
        for FoundBatch { batch, records, .. } in &found_batches {
            for (row, record) in records.iter().map(|&record| &self.records[record]).enumerate() {
                for (group, position, _) in
                    record.rejects.iter().filter(|(.., path)| path.is_none() && record.matches == 1)
                {
                    originals.insert((*group, *position), batch.take([row])?);
                }
            }
        }
        let mut outputs = Vec::new();
        for (index, path) in self.paths.iter().enumerate() {
            let is_on_path = |record: usize| {
                self.records[record].is_found()
                    && self.records[record].rejects.iter().any(|(.., path)| *path == Some(index))
            };
            let on_path: VecDeque<Output> = found_batches
                .iter()
                .filter_map(|found| found.output(is_on_path).transpose())
                .collect::<Result<_>>()?;
            if !on_path.is_empty() {
                outputs.push((path.clone(), on_path));
            }
        }
        Ok(SearchResult { outputs, rejects, originals, sources_read })
    }

    fn pick_wanted(&mut self, origin: &str, mut output: Output) -> Result<Option<FoundBatch>> {
        let wanted = |source: &Source| self.sources.get(&source_id(origin, source)).map(|(_, wanted)| wanted);
        let batch = output.lanes.pop().map(|(_, batch)| batch).unwrap_or_default();
        let rows = wanted(&batch.source).map(|wanted| wanted.find_in(&batch)).unwrap_or_default();
        let record_of = |rejection: Rejection| {
            Some((*wanted(&rejection.source)?.by_position.get(&rejection.position)?, rejection))
        };
        let rejections: Vec<(usize, Rejection)> =
            output.rejections.into_iter().filter_map(record_of).collect();
        let (rows, records): (Vec<usize>, Vec<usize>) = rows.into_iter().unzip();
        records
            .iter()
            .chain(rejections.iter().map(|(record, _)| record))
            .for_each(|record| self.records[*record].matches += 1);
        if records.is_empty() && rejections.is_empty() {
            return Ok(None);
        }
        Ok(Some(FoundBatch { batch: batch.take(rows)?, records, rejections }))
    }
}

impl FoundBatch {
    fn output(&self, is_on_path: impl Fn(usize) -> bool) -> Result<Option<Output>> {
        let mut output = Output::default();
        let batch = self.batch.take((0..self.records.len()).filter(|row| is_on_path(self.records[*row])))?;
        output.rejections.extend(
            self.rejections
                .iter()
                .filter(|(record, _)| is_on_path(*record))
                .map(|(_, rejection)| rejection.clone()),
        );
        if !batch.is_empty() {
            output.emit(batch);
        }
        Ok((!output.lanes.is_empty() || !output.rejections.is_empty()).then_some(output))
    }
}
