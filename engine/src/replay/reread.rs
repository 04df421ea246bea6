//! Reads rejected records again from their source: a file's by line, a table's by key.

use std::collections::{HashMap, HashSet, VecDeque};

use indexmap::IndexMap;
use pipeline_api::{
    Batch, Flow, Limits, OpenContext, Output, Rejection, Result, RunContext, RunError, Source, StageState,
};
use pipeline_data::FieldPath;

use super::{
    Group,
    line::{ErrorFiles, key_text},
    route::Way,
};
use crate::{Definition, run::plan_for_now};

/// An origin's name, and a source's name and version.
type SourceId = [String; 3];

/// One record of a source, which several rejects may stand for.
#[derive(Default)]
struct Want {
    /// Each with its group's index, its position there, and its way's index.
    rejects: Vec<(usize, u64, usize)>,
    hits: usize,
    /// It is text of several lines, which may now be several records.
    is_span: bool,
}

impl Want {
    /// Records that share a line, or a key, cannot be told apart.
    fn is_found(&self) -> bool {
        self.hits == 1 || (self.hits > 1 && self.is_span)
    }
}

/// The wants of one source, by their indices.
#[derive(Default)]
struct Wanted {
    by_position: HashMap<u64, usize>,
    /// By the key's fields, then its values.
    by_key: HashMap<Vec<String>, HashMap<Vec<Option<String>>, usize>>,
}

impl Wanted {
    /// The rows that are wanted, in order, each with its want.
    fn find_in(&self, batch: &Batch) -> Vec<(usize, usize)> {
        let by_position = batch.positions().iter().enumerate();
        let mut found: Vec<(usize, usize)> =
            by_position.filter_map(|(row, position)| Some((row, *self.by_position.get(position)?))).collect();
        for (names, wants) in &self.by_key {
            let cells = names.iter().map(|name| Some(FieldPath::named(name).column(&batch.columns)?.cells()));
            let Some(cells) = cells.collect::<Option<Vec<_>>>() else { continue };
            let key = |row| cells.iter().map(|cells| key_text(cells.get(row))).collect::<Vec<_>>();
            found.extend((0..batch.len()).filter_map(|row| Some((row, *wants.get(&key(row))?))));
        }
        found.sort_unstable();
        found
    }
}

#[derive(Default)]
pub(super) struct Reread {
    ways: IndexMap<Way, ()>,
    wants: Vec<Want>,
    sources: HashMap<SourceId, Wanted>,
}

/// The wanted part of what one read gave, with the want of each record.
struct Catch {
    batch: Batch,
    wants: Vec<usize>,
    rejections: Vec<(usize, Rejection)>,
}

pub(super) struct Found {
    pub outputs: Vec<(Way, VecDeque<Output>)>,
    /// The group's index and the position of each reject that they stand for.
    pub places: HashSet<(usize, u64)>,
    met: HashSet<SourceId>,
}

fn id_of(origin: &str, source: &Source) -> SourceId {
    [origin, &source.name, &source.version].map(str::to_owned)
}

fn id_of_group(group: &Group) -> SourceId {
    id_of(group.origin.as_deref().unwrap_or_default(), &group.source)
}

impl Found {
    /// Why some of the group's records were not found.
    pub(super) fn excuse(&self, group: &Group) -> String {
        let name = &group.source.name;
        match (self.met.contains(&id_of_group(group)), group.source.is_file) {
            (false, true) => format!("{name} has gone or changed since it was read"),
            (false, false) => format!("{name} cannot be read again as it was"),
            (true, true) => format!("their lines of {name} don't hold one record each"),
            (true, false) => format!("no one row of {name} is as they were"),
        }
    }
}

impl Reread {
    /// Returns why none of the group's records can be looked for, if so.
    pub(super) fn want(
        &mut self,
        index: usize,
        group: &Group,
        way: Way,
        files: &mut ErrorFiles<'_>,
    ) -> Option<String> {
        let (way, wanted) =
            (self.ways.insert_full(way, ()).0, self.sources.entry(id_of_group(group)).or_default());
        let (wants, mut count) = (&mut self.wants, 0);
        for &position in &group.positions {
            let want = if group.source.is_file {
                let want = *wanted.by_position.entry(position).or_insert(wants.len());
                let lines = group.spans.get(&position).copied().unwrap_or(1);
                wanted.by_position.extend((position + 1..position + lines).map(|line| (line, want)));
                want
            } else {
                let Some([line]) = files.lines(group).ok().and_then(|lines| Some(&lines.get(&position)?[..]))
                else {
                    continue;
                };
                let Some((names, values)) = line.key() else { continue };
                *wanted.by_key.entry(names).or_default().entry(values).or_insert(wants.len())
            };
            wants.resize_with(wants.len().max(want + 1), Want::default);
            wants[want].rejects.push((index, position, way));
            wants[want].is_span = group.spans.contains_key(&position);
            count += 1;
        }
        (count == 0).then(|| format!("{} has no key by which to find them", group.source.name))
    }

    pub(super) fn read(mut self, definition: &Definition, groups: &[Group]) -> Result<Found> {
        self.sources.retain(|_, wanted| !(wanted.by_position.is_empty() && wanted.by_key.is_empty()));
        let (mut catches, mut met) = (Vec::new(), HashSet::new());
        let (run_context, progress) = (
            RunContext { is_dry_run: true, is_repeat: true, ..definition.run_context() },
            StageState::default(),
        );
        for (stage, origin) in plan_for_now(definition)?.origins() {
            let is_wanted = |group: &&Group| {
                group.origin.as_deref() == Some(stage) && self.sources.contains_key(&id_of_group(group))
            };
            let sources: Vec<&Source> = groups.iter().filter(is_wanted).map(|group| &group.source).collect();
            let (run_context, progress, limits) = (&run_context, &progress, Limits::default());
            let context = OpenContext {
                stage,
                run: run_context,
                state: progress,
                limits,
                idempotent: false,
                incremental: false,
                has_lane_readers: false,
            };
            let Some(rereadable) = origin.as_rereadable().filter(|_| !sources.is_empty()) else { continue };
            rereadable.reopen(&context, &sources).map_err(|error| error.in_stage(stage))?;
            let mut has_more = true;
            while has_more {
                if definition.stop().is_requested() {
                    return Err(RunError::stopped());
                }
                let mut output = Output::default();
                has_more = origin.read(&mut output).map_err(|error| error.in_stage(stage))? != Flow::End;
                met.extend(output.sources().map(|source| id_of(stage, source)));
                catches.extend(self.catch(stage, output)?);
            }
        }
        let found = self.wants.iter().filter(|want| want.is_found());
        let places =
            found.flat_map(|want| &want.rejects).map(|(group, position, _)| (*group, *position)).collect();
        let mut outputs = Vec::new();
        for (index, way) in self.ways.keys().enumerate() {
            let takes = |want: usize| {
                self.wants[want].is_found() && self.wants[want].rejects.iter().any(|(.., own)| *own == index)
            };
            let own: VecDeque<Output> =
                catches.iter().filter_map(|catch| catch.output(takes).transpose()).collect::<Result<_>>()?;
            outputs.extend((!own.is_empty()).then(|| (way.clone(), own)));
        }
        Ok(Found { outputs, places, met })
    }

    fn catch(&mut self, origin: &str, mut output: Output) -> Result<Option<Catch>> {
        let wanted = |source: &Source| self.sources.get(&id_of(origin, source));
        let batch = output.lanes.pop().map(|(_, batch)| batch).unwrap_or_default();
        let rows = wanted(&batch.source).map(|wanted| wanted.find_in(&batch)).unwrap_or_default();
        let want_of = |rejection: Rejection| {
            Some((*wanted(&rejection.source)?.by_position.get(&rejection.position)?, rejection))
        };
        let rejections: Vec<(usize, Rejection)> = output.rejections.into_iter().filter_map(want_of).collect();
        let (rows, wants): (Vec<usize>, Vec<usize>) = rows.into_iter().unzip();
        wants
            .iter()
            .chain(rejections.iter().map(|(want, _)| want))
            .for_each(|want| self.wants[*want].hits += 1);
        let is_empty = wants.is_empty() && rejections.is_empty();
        (!is_empty).then(|| Ok(Catch { batch: batch.take(rows)?, wants, rejections })).transpose()
    }
}

impl Catch {
    fn output(&self, takes: impl Fn(usize) -> bool) -> Result<Option<Output>> {
        let mut output = Output::default();
        let batch = self.batch.take((0..self.wants.len()).filter(|row| takes(self.wants[*row])))?;
        output
            .rejections
            .extend(self.rejections.iter().filter(|(want, _)| takes(*want)).map(|(_, it)| it.clone()));
        if !batch.is_empty() {
            output.emit(batch);
        }
        Ok((!output.lanes.is_empty() || !output.rejections.is_empty()).then_some(output))
    }
}
