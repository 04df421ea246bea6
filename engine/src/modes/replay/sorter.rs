//! Finds each reject's record, and sorts the records by their path.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use indexmap::{IndexMap, IndexSet};
use pipeline_api::{Batch, Result, Source};

use crate::{
    execute::call,
    modes::replay::{
        corrections::LinesByReject,
        error_files::ErrorFiles,
        error_record::{ErrorRecord, rebuild_records},
        input::{ReplayInput, output_of},
        path::ReplayPath,
        reread::{SearchResult, SourceSearch},
        trial::Trial,
    },
    plan::{definition::Definition, graph::Edge},
    state::{records::reject::RejectGroup, store::Store},
};

#[derive(Default)]
pub(super) struct SortedRejects {
    pub inputs: IndexMap<ReplayPath, ReplayInput>,
    /// How many rejects cannot be replayed, by reason.
    pub left: IndexMap<String, u64>,
}

/// Where the rejects' records may be found, besides their sources.
pub(super) struct RecordStock {
    pub files: ErrorFiles,
    /// The lines that the user has edited or named. They take the place of those in `files`.
    pub chosen: LinesByReject,
    /// By source key, what to do about a file that has changed.
    pub changed: HashMap<String, String>,
}

/// The rejects of one group and position.
struct Reject<'a> {
    group: &'a RejectGroup,
    position: u64,
    turn: usize,
    /// The path for records that are read again, if there is one.
    from_source: Option<ReplayPath>,
    /// An error says why the error output lacks them.
    lines: Result<Vec<&'a ErrorRecord>, String>,
    is_corrected: bool,
    /// Why the source is not searched, if it is not.
    not_searched: Option<String>,
}

/// A record from the error output.
enum Rebuilt<'a> {
    Line(&'a ErrorRecord),
    Completed(Batch),
}

type RebuiltSource<'a> = (Arc<Source>, Vec<(u64, Rebuilt<'a>)>);

/// A correction comes first. Then the source is tried, since only a record from there passes all the stages that the
/// user may have corrected, and then the error output.
pub(super) fn sort_rejects(
    definition: &Definition,
    store: &Store,
    groups: &[RejectGroup],
    stock: &RecordStock,
) -> Result<SortedRejects> {
    let mut sorter = Sorter {
        definition,
        obstacles: HashMap::new(),
        trials: HashMap::new(),
        rebuilt: IndexMap::new(),
        sorted: SortedRejects::default(),
    };
    let mut search = SourceSearch::default();
    let mut turns: HashMap<&str, IndexSet<(&str, &str)>> = HashMap::new();
    let mut rejects = Vec::new();
    for group in groups {
        let (turn, _) =
            turns.entry(&group.source.name).or_default().insert_full((&group.source.version, &group.run));
        let from_source = ReplayPath::from_source(group, turn);
        let obstacle = from_source
            .as_ref()
            .map_or_else(|reason| Ok(Some(reason.clone())), |path| sorter.obstacle(path))?;
        let changed = stock.changed.get(&group.source_key());
        for position in group.distinct_positions() {
            let chosen = stock.chosen.get(&(group.number, position));
            if let Some(changed) = changed.filter(|_| chosen.is_none()) {
                let obstacle = sorter.obstacle(&ReplayPath::from_error_output(group, turn, false))?;
                sorter.leave(group, position, obstacle.unwrap_or_else(|| changed.clone()));
                continue;
            }
            // An unedited line may be older than a correction that was rejected again.
            let is_edited = chosen.is_some_and(|lines| lines.iter().any(ErrorRecord::is_edited));
            let chosen = chosen.filter(|lines| is_edited || !(lines.is_empty() || group.route.is_corrected));
            let lines =
                chosen.map_or_else(|| stock.files.lines(group, position), |lines| Ok(lines.iter().collect()));
            let is_corrected = is_edited || group.route.is_corrected;
            let known = lines.as_deref().unwrap_or_default();
            // A message cannot be corrected in its source, so its origin decodes the corrected text in its place.
            let is_rewritten =
                group.source.has_offsets && known.iter().any(|it| it.corrected_text().is_some());
            let mut from_source = from_source.clone();
            from_source.iter_mut().for_each(|path| path.route.is_corrected |= is_rewritten);
            let not_searched = match &from_source {
                Ok(path) if is_rewritten && obstacle.is_none() => {
                    search.add(group, position, known, Some(path)).err()
                }
                Ok(_)
                    if is_corrected
                        && !group.route.is_remapped
                        && known.iter().all(|line| line.header.is_whole()) =>
                {
                    None
                }
                Ok(_) if is_corrected => search.add(group, position, known, None).err(),
                Ok(path) if obstacle.is_none() => search.add(group, position, known, Some(path)).err(),
                _ => obstacle.clone(),
            };
            rejects.push(Reject {
                group,
                position,
                turn,
                from_source: from_source.ok(),
                lines,
                is_corrected,
                not_searched,
            });
        }
    }
    let mut found = search.run(definition, store)?;
    for (path, outputs) in found.outputs.drain(..) {
        sorter.sorted.inputs.entry(path).or_default().outputs = outputs;
    }
    let mut without_source = IndexSet::new();
    for reject in &rejects {
        let Reject { group, position, .. } = *reject;
        if found.rejects.contains(&(group.number, position))
            && let Some(path) = reject.from_source.clone()
        {
            sorter.sorted.inputs.entry(path).or_default().add(group, position);
        } else if let Err(reason) = sorter.take_from_error_output(reject, &found)? {
            sorter.leave(group, position, reason);
        } else if !reject.is_corrected && reject.not_searched.is_none() {
            without_source.insert(found.why_not_found(group));
        }
    }
    // The user may have edited a source that is not read.
    without_source.iter().for_each(|why| tracing::info!("taking records from the error output, since {why}"));
    sorter.finish()
}

struct Sorter<'a> {
    definition: &'a Definition,
    /// The answers of [`Self::obstacle`] so far.
    obstacles: HashMap<ReplayPath, Option<String>>,
    /// What takes a source's record to the entry of each path.
    trials: HashMap<ReplayPath, Result<(Trial<'a>, Vec<Edge>), String>>,
    /// By path and source name, each record with its position.
    rebuilt: IndexMap<(ReplayPath, &'a str), RebuiltSource<'a>>,
    sorted: SortedRejects,
}

impl<'a> Sorter<'a> {
    fn leave(&mut self, group: &RejectGroup, position: u64, reason: String) {
        *self.sorted.left.entry(reason).or_default() += group.count_at(position) as u64;
    }

    /// Why the pipeline, as it is now, has no such path.
    fn obstacle(&mut self, path: &ReplayPath) -> Result<Option<String>> {
        if !self.obstacles.contains_key(path) {
            let narrowed = path.narrow(self.definition.plan_for_now()?, VecDeque::new());
            self.obstacles.insert(path.clone(), narrowed.err());
        }
        Ok(self.obstacles[path].clone())
    }

    /// The inner error says why the error records are not enough.
    fn take_from_error_output(
        &mut self,
        reject: &Reject<'a>,
        found: &SearchResult,
    ) -> Result<Result<(), String>> {
        let Reject { group, position, turn, is_corrected, .. } = *reject;
        let (path, stage) = (ReplayPath::from_error_output(group, turn, is_corrected), &group.cause.stage);
        if group.is_stale_change() {
            return Ok(Err(
                "they are changes from a log, which must not be applied after later ones; load the table \
                           again with `pipeline run --full`"
                    .into(),
            ));
        }
        if let Some(obstacle) = self.obstacle(&path)? {
            return Ok(Err(obstacle));
        }
        let not_reread = || reject.not_searched.clone().unwrap_or_else(|| found.why_not_found(group));
        let lines = reject
            .lines
            .clone()
            .and_then(|lines| lines.iter().try_for_each(|line| line.check_values()).map(|()| lines));
        let lines = match lines {
            Ok(lines) => lines,
            Err(_) if group.source.has_offsets && group.origin.as_ref() == Some(stage) => {
                return Ok(Err(not_reread()));
            }
            Err(reason) if is_corrected => return Ok(Err(reason)),
            Err(reason) => return Ok(Err(format!("{reason}, and {}", not_reread()))),
        };
        let destination = self.definition.stages().iter().find(|outline| outline.name == *stage);
        let mappings = destination.and_then(|outline| outline.destination.as_ref()?.actions.as_ref());
        if group.route.is_remapped && is_corrected && mappings.is_some_and(|mappings| !mappings.0.is_empty())
        {
            return Ok(Err(format!(
                "`{stage}` keeps its rejects only as it has mapped them; correct their source"
            )));
        }
        let original = match found.originals.get(&(group.number, position)) {
            Some(record) => self.follow(&path, record)?,
            None => Err(not_reread()),
        };
        let lacking: IndexSet<&str> = lines.iter().flat_map(|line| line.lacking()).collect();
        match &original {
            Err(why) if group.route.is_remapped => {
                return Ok(Err(format!("`{stage}` keeps its rejects only as it has mapped them, and {why}")));
            }
            Err(why) if !lacking.is_empty() => {
                let names = Vec::from_iter(lacking).join("`, `");
                return Ok(Err(format!("`{names}` was withheld from the error output, and {why}")));
            }
            _ => {}
        }
        self.sorted.inputs.entry(path.clone()).or_default().add(group, position);
        let (source, records) = self.rebuilt.entry((path, &group.source.name)).or_insert_with(|| {
            (Arc::new(Source { is_error_output: true, ..group.source.clone() }), Vec::new())
        });
        for line in lines {
            let completed =
                original.as_ref().ok().map(|original| line.completed(original, source, &group.route));
            records.push((position, completed.transpose()?.map_or(Rebuilt::Line(line), Rebuilt::Completed)));
        }
        Ok(Ok(()))
    }

    /// What a source's record has become where the path enters. The inner error says why that is not one record.
    fn follow(&mut self, path: &ReplayPath, record: &Batch) -> Result<Result<Batch, String>> {
        if !self.trials.contains_key(path) {
            let stages = self.definition.plan_for_now()?.stages;
            let edges = path.entry_edges(&stages);
            let mut trial = edges.and_then(|edges| Ok((Trial::new(self.definition, stages, &edges)?, edges)));
            trial.iter_mut().try_for_each(|(trial, _)| trial.open(None))?;
            self.trials.insert(path.clone(), trial);
        }
        let arrived = match self.trials.get_mut(path) {
            Some(Err(reason)) => return Ok(Err(reason.clone())),
            Some(Ok((trial, edges))) if !edges.is_empty() => {
                call::input_of(edges, &trial.pass(path.origin.as_deref().unwrap_or_default(), record)?)?
            }
            _ => record.clone(),
        };
        let reason = "the source's record does not get as far as the correction; correct the source instead";
        Ok(if arrived.len() == 1 { Ok(arrived) } else { Err(reason.into()) })
    }

    fn finish(mut self) -> Result<SortedRejects> {
        for ((path, _), (source, mut records)) in self.rebuilt {
            records.sort_by_key(|(position, _)| *position);
            let (mut batches, mut lines) = (Vec::new(), Vec::new());
            for (_, record) in records {
                match record {
                    Rebuilt::Line(line) => lines.push(line),
                    Rebuilt::Completed(batch) => {
                        batches.extend(rebuild_records(&std::mem::take(&mut lines), &source, &path.route)?);
                        batches.push(batch);
                    }
                }
            }
            batches.extend(rebuild_records(&lines, &source, &path.route)?);
            self.sorted.inputs.entry(path).or_default().outputs.extend(batches.into_iter().map(output_of));
        }
        Ok(self.sorted)
    }
}
