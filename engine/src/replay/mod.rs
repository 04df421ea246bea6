//! The rejects that are still owed to the destinations, and their replay.
//!
//! The state store lists them by place and cause, with no values. A replay is a run of one commit, whose release takes
//! them off that list, so each is replayed once however the process ends.

mod line;
mod register;
mod reread;
mod route;

use std::collections::VecDeque;

use indexmap::IndexMap;
use pipeline_api::{Flow, OpenContext, Origin, OriginProperties, Output, Result, RunError, StateEntry};

use self::{
    line::{ErrorFiles, Line},
    reread::Reread,
    route::{Entry, Way},
};
use crate::{
    Definition, Monitor, RunOptions, State,
    run::{plan_for_now, run_replay},
    store::Store,
};

pub(crate) use self::{
    register::{Group, Reading, Register, Settled},
    route::{Node, Route},
};

/// Which rejects are meant. What is not given matches all.
#[derive(Default)]
pub struct Selection {
    pub stage: Option<String>,
    pub code: Option<String>,
}

impl Selection {
    fn groups(&self, store: &Store) -> Result<Vec<Group>> {
        let allows =
            |wanted: &Option<String>, own: &String| wanted.as_ref().is_none_or(|wanted| wanted == own);
        let mut groups = store.rejects()?;
        groups
            .retain(|group| allows(&self.stage, &group.cause.stage) && allows(&self.code, &group.cause.code));
        Ok(groups)
    }
}

/// The rejects of one stage, field and cause.
pub struct Outstanding {
    pub stage: String,
    pub field: Option<String>,
    pub code: String,
    pub cause: String,
    pub count: u64,
    /// Where the earliest was read.
    pub first: String,
}

/// The commonest first.
pub fn outstanding(
    definition: &Definition,
    state: &State,
    selection: &Selection,
) -> Result<Vec<Outstanding>> {
    let mut found = IndexMap::new();
    if let Some(store) = Store::open(state, &definition.store_name())? {
        for Group { cause, source, positions, .. } in selection.groups(&store)? {
            let first = || source.place(positions.first().copied().unwrap_or(0));
            found.entry(cause).or_insert_with(|| (0, first())).0 += positions.len() as u64;
        }
    }
    found.sort_by(|_, (ours, _), _, (theirs, _)| theirs.cmp(ours));
    let describe = |(register::Cause { stage, field, code, cause }, (count, first))| Outstanding {
        stage,
        field,
        code,
        cause,
        count,
        first,
    };
    Ok(found.into_iter().map(describe).collect())
}

/// Takes them off the list, and returns how many they were. The error output keeps them.
pub fn dismiss(definition: &Definition, state: &State, selection: &Selection) -> Result<u64> {
    let store = Store::claim(state, &definition.store_name(), false, "pipeline")?;
    let settled: Vec<Settled> =
        selection.groups(&store)?.into_iter().map(|group| (group.number, group.positions)).collect();
    store.dismiss(&settled)?;
    Ok(settled.iter().map(|(_, positions)| positions.len() as u64).sum())
}

/// The rejects that take one way into the pipeline.
#[derive(Default)]
struct Pass {
    outputs: VecDeque<Output>,
    settled: Vec<Settled>,
}

/// Returns how many could not be replayed, by reason. Those stay on the list.
pub fn replay(
    definition: &Definition,
    options: &RunOptions,
    selection: &Selection,
    monitor: &Monitor,
) -> Result<IndexMap<String, u64>> {
    let store = Store::claim(&options.state, &definition.store_name(), false, "pipeline")?;
    if let Some(run) = store.unfinished_run()? {
        if !run.is_replay() {
            return Err(RunError::new("the last run was interrupted")
                .advise("finish it with `pipeline run`, and then replay"));
        }
        crate::run::finish_replay(definition, options, monitor, &store, run)?;
    }
    let groups = selection.groups(&store)?;
    let mut sorter = Sorter {
        definition,
        files: ErrorFiles::new(definition, &groups),
        obstacles: IndexMap::new(),
        passes: IndexMap::new(),
        left: IndexMap::new(),
    };
    sorter.sort(&groups)?;
    for (way, Pass { outputs, settled }) in sorter.passes {
        let narrow = |plan| way.narrow(plan, Box::new(Feeder(outputs))).map_err(RunError::new);
        run_replay(definition, options, monitor, &store, (way.route.clone(), settled), narrow)?;
    }
    Ok(sorter.left)
}

/// Finds each reject's record, and its way.
struct Sorter<'a> {
    definition: &'a Definition,
    files: ErrorFiles<'a>,
    obstacles: IndexMap<Way, Option<String>>,
    passes: IndexMap<Way, Pass>,
    left: IndexMap<String, u64>,
}

impl Sorter<'_> {
    fn obstacle(&mut self, way: &Way) -> Result<Option<String>> {
        if !self.obstacles.contains_key(way) {
            let narrowed = way.narrow(plan_for_now(self.definition)?, Box::new(Feeder::default()));
            self.obstacles.insert(way.clone(), narrowed.err());
        }
        Ok(self.obstacles[way].clone())
    }

    /// The source comes first, since only a record from there passes all the corrected stages.
    fn sort(&mut self, groups: &[Group]) -> Result<()> {
        let (mut reread, mut excuses) = (Reread::default(), Vec::new());
        for (index, group) in groups.iter().enumerate() {
            excuses.push(match Way::from_source(group) {
                Ok(way) => self.obstacle(&way)?.or_else(|| reread.want(index, group, way, &mut self.files)),
                Err(excuse) => Some(excuse),
            });
        }
        let mut found = reread.read(self.definition, groups)?;
        for (way, outputs) in found.outputs.drain(..) {
            self.passes.entry(way).or_default().outputs = outputs;
        }
        for ((index, group), excuse) in groups.iter().enumerate().zip(excuses) {
            let (read, rest): (Vec<u64>, _) =
                group.positions.iter().partition(|position| found.places.contains(&(index, **position)));
            if let Some(way) = Way::from_source(group).ok().filter(|_| !read.is_empty()) {
                self.passes.entry(way).or_default().settled.push((group.number, read));
            }
            let excuse = excuse.unwrap_or_else(|| found.excuse(group));
            self.take_from_error_output(group, &rest, &excuse)?;
        }
        Ok(())
    }

    /// `excuse` says why they were not read from the source.
    fn take_from_error_output(&mut self, group: &Group, positions: &[u64], excuse: &str) -> Result<()> {
        let way = Way::from_error_output(group);
        let obstacle = match &way.entry {
            _ if positions.is_empty() => return Ok(()),
            _ if group.source.is_changes => Some(
                "they are changes from a log, which must not be applied after later ones; load the table again with \
                 `pipeline run --full`"
                    .to_owned(),
            ),
            Entry::Stage { is_input_kept: false, name, .. } => {
                Some(format!("`{name}` keeps its rejects only as it has mapped them, and {excuse}"))
            }
            _ => self.obstacle(&way)?,
        };
        let (mut usable, mut settled): (Vec<&Line>, Vec<u64>) = Default::default();
        let lines = self.files.lines(group);
        for siblings in positions.chunk_by(|ours, theirs| ours == theirs) {
            let own = lines.as_ref().ok().and_then(|lines| lines.get(&siblings[0]));
            let why = match (&obstacle, &lines, own.filter(|own| own.len() == siblings.len())) {
                (Some(obstacle), ..) => obstacle.clone(),
                (_, Err(cause), _) => format!("{cause}, and {excuse}"),
                (.., None) => format!("{} no longer has them, and {excuse}", group.location),
                (.., Some(own)) => match own.iter().find_map(Line::lack) {
                    Some(lack) => format!("{lack}, and {excuse}"),
                    None => {
                        usable.extend(own);
                        settled.extend(siblings);
                        continue;
                    }
                },
            };
            *self.left.entry(why).or_default() += siblings.len() as u64;
        }
        if !usable.is_empty() {
            let pass = self.passes.entry(way).or_default();
            pass.outputs.extend(line::outputs(&usable, group)?);
            pass.settled.push((group.number, settled));
        }
        Ok(())
    }
}

/// The origin of a replay.
#[derive(Default)]
struct Feeder(VecDeque<Output>);

impl Origin for Feeder {
    fn properties(&self) -> OriginProperties {
        OriginProperties { is_incremental: true, ..OriginProperties::default() }
    }

    fn open(&mut self, _opening: &OpenContext<'_>) -> Result<()> {
        Ok(())
    }

    fn read(&mut self, output: &mut Output) -> Result<Flow> {
        *output = self.0.pop_front().unwrap_or_default();
        Ok(if self.0.is_empty() { Flow::End } else { Flow::More })
    }

    fn checkpoint(&mut self) -> Option<Vec<StateEntry>> {
        self.0.is_empty().then(Vec::new)
    }
}
