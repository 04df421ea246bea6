//! What the state store is told of a commit's rejects.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    io::{BufRead, BufReader},
    path::Path,
};

use indexmap::IndexMap;
use pipeline_api::{Result, RunError, Source};
use serde::{Deserialize, Serialize};

use super::{Route, line::Heading};
use crate::{
    Definition, PastRun,
    store::{Commit, Store},
};

/// A source from which an origin read records in one commit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Reading {
    pub origin: String,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Cause {
    pub stage: String,
    pub field: Option<String>,
    pub code: String,
    pub cause: String,
}

/// One commit's rejects of one source and cause.
#[derive(Serialize, Deserialize)]
pub(crate) struct Group {
    /// Given by the store.
    #[serde(skip)]
    pub number: u64,
    pub cause: Cause,
    pub source: Source,
    /// `None` for records that no origin read, such as an aggregate's.
    pub origin: Option<String>,
    /// The file of the error output that has them.
    pub location: String,
    /// Ascending, one for each reject.
    pub positions: Vec<u64>,
    /// For text that could not be parsed, how many lines it took if that is more than one.
    pub spans: BTreeMap<u64, u64>,
    pub route: Route,
    /// The error output has each of the records, with none of its values withheld.
    #[serde(default)]
    pub is_whole: bool,
}

impl Group {
    /// The source, if a replay has to read it because the error output is not enough to make the records again.
    fn needed_source(&self) -> Option<Source> {
        (!self.is_whole || self.route.is_remapped).then(|| self.source.clone())
    }

    /// Equal to one of [`Register::read_anew`] if a run has read the same records.
    pub(crate) fn source_key(&self) -> String {
        self.origin.as_ref().map(|_| key_of(&self.source)).unwrap_or_default()
    }
}

fn key_of(source: &Source) -> String {
    format!("{}\n{}", source.name, source.version)
}

/// A group's number, and the positions that are no longer owed.
pub(crate) type Settled = (u64, Vec<u64>);

#[derive(Default)]
pub(crate) struct Register {
    pub groups: Vec<Group>,
    /// The sources that the run reads from the top. It loads or rejects anew whatever earlier runs rejected of them.
    pub read_anew: BTreeSet<String>,
    /// An error file that the run replaces, if any.
    pub replaced: String,
}

impl Register {
    /// The sources that a replay has to read, for these rejects and for those that the store lists already.
    pub(crate) fn needed_sources(&self, store: &Store) -> Result<Vec<Source>> {
        Ok(store.rejects()?.iter().chain(&self.groups).filter_map(Group::needed_source).collect())
    }

    /// `lines` is the commit's file of error records, if it has one, and `location` the place where they are published.
    pub(crate) fn of(
        definition: &Definition,
        run: &PastRun,
        commit: &Commit,
        lines: &Path,
        location: &str,
    ) -> Result<Self> {
        let reads_all = |origin: &str| {
            let mut own = definition.stages().iter().filter(|stage| stage.name == origin);
            !run.is_replay() && own.any(|stage| run.full || !stage.is_incremental)
        };
        let whole = commit.readings.iter().filter(|reading| reads_all(&reading.origin));
        let mut register =
            Self { read_anew: whole.map(|reading| key_of(&reading.source)).collect(), ..Self::default() };
        register
            .read_anew
            .extend(definition.stages().iter().all(|stage| reads_all(&stage.name)).then(String::new));
        if !lines.exists() {
            return Ok(register);
        }
        let mut readings: HashMap<&str, Vec<&Reading>> = HashMap::new();
        commit
            .readings
            .iter()
            .for_each(|reading| readings.entry(&reading.source.name).or_default().push(reading));
        let mut groups: IndexMap<(String, Cause), Group> = IndexMap::new();
        let file = std::fs::File::open(lines).map_err(RunError::io("read", lines))?;
        for line in BufReader::new(file).lines() {
            let Heading { source: name, position, cause, replay, is_whole } =
                Heading::parse(&line.map_err(RunError::io("read", lines))?).map_err(RunError::internal)?;
            let group = groups.entry((name, cause)).or_insert_with_key(|(name, cause)| {
                let (nodes, stage) = (definition.nodes(), Route::position(definition.nodes(), &cause.stage));
                let reaches = |reading: &&&Reading| {
                    run.is_replay()
                        || stage.is_some_and(|stage| Route::connects(nodes, &reading.origin, stage))
                };
                let candidates: Vec<_> =
                    readings.get(name.as_str()).into_iter().flatten().filter(reaches).collect();
                let known = candidates.first().copied().or_else(|| readings.get(name.as_str())?.first());
                let source = known.map_or_else(|| Source::rows(name), |reading| reading.source.clone());
                Group {
                    number: 0,
                    cause: cause.clone(),
                    source,
                    // A name that two origins or two versions share doesn't say where the record is.
                    origin: if let [only] = candidates[..] { Some(only.origin.clone()) } else { None },
                    location: location.into(),
                    positions: Vec::new(),
                    spans: BTreeMap::new(),
                    route: Route::of(nodes, &cause.stage, &commit.counts, run.replay.as_ref()),
                    is_whole,
                }
            });
            group.is_whole &= is_whole;
            group.positions.push(position);
            group.spans.extend(replay.lines.map(|lines| (position, lines)));
        }
        groups.values_mut().for_each(|group| group.positions.sort_unstable());
        Ok(Self { groups: groups.into_values().collect(), ..register })
    }
}
