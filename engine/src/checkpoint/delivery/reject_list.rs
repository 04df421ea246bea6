//! Works out how a commit changes the store's list of rejects.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
    sync::Arc,
};

use indexmap::IndexMap;
use pipeline_api::{Repeats, Result, RunError, SafeRepeats, Source};

use crate::{
    attempt::context::Attempt,
    execute::reread::loaded_part,
    plan::definition::StageOutline,
    state::records::{
        commit::{Commit, SourceRead},
        reject::{Fate, FileRead, NO_ORIGIN_KEY, RejectCause, RejectGroup, RejectListUpdate, source_key},
        reject_line::RejectHeader,
    },
};

pub(super) struct RejectLister<'a> {
    attempt: &'a Attempt<'a>,
    /// Found out when the first file is read.
    earlier: Option<EarlierFiles>,
    /// The files of the rows that targets have refused in this commit. A destination that holds its records back gets
    /// them commits after they were read.
    refused: Vec<SourceRead>,
}

struct EarlierFiles {
    /// The origins that archive or delete their files, so that the next of the same name may be a new delivery.
    releasing: HashSet<String>,
    /// By the name of their file, the outstanding rejects that the user has not been warned of.
    rejects: HashMap<String, Vec<RejectGroup>>,
}

/// A group, and the deduplicators that are to forget its records.
type NewGroup = (RejectGroup, Vec<String>);

impl<'a> RejectLister<'a> {
    pub(super) fn new(attempt: &'a Attempt<'a>) -> Self {
        Self { attempt, earlier: None, refused: Vec::new() }
    }

    pub(super) fn note_refused(&mut self, stage: &str, sources: &[Arc<Source>]) {
        let definition = self.attempt.definition;
        let origins = definition
            .stages()
            .iter()
            .filter(|it| it.is_origin && definition.routes().connects(&it.name, stage));
        for (origin, source) in origins.flat_map(|origin| sources.iter().map(move |source| (origin, source)))
        {
            let (origin, source) =
                (origin.name.clone(), Source { parts: Vec::new(), ..Source::clone(source) });
            self.refused.extend(source.has_stable_positions().then_some(SourceRead {
                origin,
                source,
                first_position: None,
            }));
        }
    }

    /// The [`RejectGroup::run`] of the records that this run is the first to reject.
    pub(super) fn run(&self) -> &'a str {
        let id = &self.attempt.run.id;
        id.get(..8).unwrap_or(id)
    }

    /// The groups that the commit replays.
    fn replayed(&self, commit: &Commit) -> Result<Vec<RejectGroup>> {
        let numbers: HashSet<u64> = commit.settled.iter().map(|settled| settled.group).collect();
        let mut groups = if numbers.is_empty() { Vec::new() } else { self.attempt.store.rejects()? };
        groups.retain(|group| numbers.contains(&group.number));
        Ok(groups)
    }

    /// By the name of a source, the run that first rejected the records which the commit replays. A table that is read
    /// again numbers its rows anew, so those count as new rejects.
    pub(super) fn earlier_runs(&self, commit: &Commit) -> Result<HashMap<String, String>> {
        let is_corrected = self.attempt.mode.earlier_route().is_some_and(|route| route.is_corrected);
        let groups = self.replayed(commit)?.into_iter();
        let kept = groups
            .filter(|group| !group.run.is_empty() && (group.source.has_stable_positions() || is_corrected));
        Ok(kept.map(|group| (group.source.name, group.run)).collect())
    }

    /// `part` has the commit's error records, if it exists, and `location` is where they are published.
    pub(super) fn update(
        &mut self,
        commit: &Commit,
        part: &Path,
        location: String,
    ) -> Result<RejectListUpdate> {
        let mut update = RejectListUpdate {
            read_anew: self.read_anew(commit)?,
            replaced: location,
            ..RejectListUpdate::default()
        };
        if part.exists() {
            self.group_rejects(commit, part, &mut update)?;
        }
        self.refused.clear();
        if commit.last {
            self.digest_loaded_parts(commit, &mut update)?;
        }
        Ok(update)
    }

    fn earlier(&mut self) -> Result<&mut EarlierFiles> {
        let Attempt { definition, store, .. } = self.attempt;
        let find = || -> Result<EarlierFiles> {
            let mut plan = definition.plan_for_now()?;
            let releasing = plan.origins().filter(|(_, origin)| origin.input_releaser().is_some());
            let mut rejects: HashMap<String, Vec<RejectGroup>> = HashMap::new();
            for group in store.rejects()?.into_iter().filter(RejectGroup::is_outstanding) {
                rejects.entry(group.source.name.clone()).or_default().push(group);
            }
            Ok(EarlierFiles { releasing: releasing.map(|(name, _)| name.to_owned()).collect(), rejects })
        };
        let earlier = self.earlier.take().map_or_else(find, Ok)?;
        Ok(self.earlier.insert(earlier))
    }

    /// See [`RejectListUpdate::read_anew`].
    fn read_anew(&mut self, commit: &Commit) -> Result<BTreeSet<String>> {
        let (attempt, mut reads) = (self.attempt, BTreeSet::new());
        if attempt.mode.properties().is_incremental {
            return Ok(reads);
        }
        let stages = attempt.definition.stages();
        let sees_all = |stage: &StageOutline| attempt.run.full || !stage.is_incremental;
        let destinations = stages.iter().filter_map(|stage| stage.destination.as_ref());
        let keeps_old_rows = destinations.filter(|it| it.location.is_some()).any(|it| !it.replaces());
        for SourceRead { origin, source, first_position } in &commit.sources {
            let Some(stage) = stages.iter().find(|stage| stage.name == *origin) else { continue };
            if !source.is_file {
                reads.extend(sees_all(stage).then(|| source_key(source)));
            } else if let Some(start) = if sees_all(stage) { Some(0) } else { *first_position } {
                let earlier = self.earlier()?;
                let (is_released, groups) = (
                    earlier.releasing.contains(origin),
                    earlier.rejects.remove(&source.name).unwrap_or_default(),
                );
                let other_versions = match (is_released, keeps_old_rows) {
                    (true, _) => Fate::Outstanding,
                    (false, true) => Fate::Superseded,
                    (false, false) => Fate::Settled,
                };
                let may_correct = is_released && stage.is_incremental && !groups.is_empty();
                let read = FileRead {
                    name: source.name.clone(),
                    version: source.version.clone(),
                    start,
                    is_incremental: !sees_all(stage),
                    other_versions,
                    corrects: if may_correct { self.replaced_versions(origin, &groups)? } else { Vec::new() },
                };
                warn_of_superseded(&read, &groups);
                reads.insert(serde_json::to_string(&read).map_err(RunError::internal)?);
            }
        }
        if stages.iter().all(sees_all) {
            reads.insert(NO_ORIGIN_KEY.into());
        }
        Ok(reads)
    }

    /// The groups' versions that have lost their place in the origin's order of loading, since it has taken a later file
    /// for their correction.
    fn replaced_versions(&self, name: &str, groups: &[RejectGroup]) -> Result<Vec<String>> {
        let Attempt { definition, store, .. } = self.attempt;
        let (mut plan, entries) = (definition.plan_for_now()?, store.entries(&definition.state_owner(name))?);
        let origin =
            plan.origins().find(|(own, _)| *own == name).and_then(|(_, origin)| origin.as_rereadable());
        let is_replaced =
            |source: &&Source| origin.as_ref().is_some_and(|it| it.loaded_after(&entries, source).is_none());
        let sources: IndexMap<&String, &Source> =
            groups.iter().map(|group| (&group.source.version, &group.source)).collect();
        Ok(sources.into_values().filter(is_replaced).map(|source| source.version.clone()).collect())
    }

    /// Adds the error records in `part` to the update, by source and cause.
    fn group_rejects(&self, commit: &Commit, part: &Path, update: &mut RejectListUpdate) -> Result<()> {
        let routes = self.attempt.definition.routes();
        let earlier_route = self.attempt.mode.earlier_route();
        let replayed = self.replayed(commit)?;
        let mut reads_by_name: HashMap<&str, Vec<&SourceRead>> = HashMap::new();
        for read in &commit.sources {
            reads_by_name.entry(&read.source.name).or_default().push(read);
        }
        let read_now: HashSet<&str> = reads_by_name.keys().copied().collect();
        let mut seen = HashSet::new();
        for read in self.refused.iter().filter(|read| !read_now.contains(&*read.source.name)) {
            if seen.insert((&read.origin, source_key(&read.source))) {
                reads_by_name.entry(&read.source.name).or_default().push(read);
            }
        }
        let new_group = |header: &RejectHeader, numbered_by: &[String]| {
            let RejectHeader { source: name, cause, .. } = header;
            let reads = reads_by_name.get(name.as_str()).map_or(&[][..], Vec::as_slice);
            // Records that have been in the pipeline before may enter it anywhere, so the graph says nothing of their
            // origin.
            let can_reach =
                |read: &&&SourceRead| earlier_route.is_some() || routes.connects(&read.origin, &cause.stage);
            let candidates: Vec<_> = reads.iter().filter(can_reach).collect();
            let known = candidates.first().copied().or(reads.first());
            let path = routes.path_to(&cause.stage, numbered_by, &commit.counts, earlier_route);
            let before = || replayed.iter().filter(|group| group.source.name == *name);
            let locations =
                before().flat_map(|group| group.earlier_locations.iter().chain([&group.location]));
            let group = RejectGroup {
                cause: cause.clone(),
                source: known.map_or_else(|| Source::rows(name), |read| read.source.clone()),
                // A name that two origins or two versions share doesn't say where the record is.
                origin: if let [only] = candidates[..] { Some(only.origin.clone()) } else { None },
                location: update.replaced.clone(),
                earlier_locations: locations
                    .cloned()
                    .collect::<indexmap::IndexSet<_>>()
                    .into_iter()
                    .collect(),
                run: header.run().into(),
                route: path.route,
                is_whole: true,
                is_ordered: routes.is_ordered(&cause.stage),
                is_remembered: Some(path.is_remembered),
                is_superseded: before().any(|group| group.is_superseded),
                ..RejectGroup::default()
            };
            (group, path.forgetting)
        };
        let mut groups: IndexMap<(String, RejectCause, Vec<String>), NewGroup> = IndexMap::new();
        for line in BufReader::new(File::open(part).map_err(RunError::io("read", part))?).lines() {
            let header = RejectHeader::parse(&line.map_err(RunError::io("read", part))?)
                .map_err(RunError::internal)?;
            let key =
                (header.source.clone(), header.cause.clone(), header.hints.numbers.keys().cloned().collect());
            let (group, forgetting) =
                groups.entry(key).or_insert_with_key(|(.., numbered_by)| new_group(&header, numbered_by));
            group.is_whole &= header.is_whole();
            group.positions.push(header.position);
            group.spans.extend(header.hints.lines.map(|lines| (header.position, lines)));
            for stage in forgetting {
                update.forgotten.entry(stage.clone()).or_default().extend(header.hints.numbers.get(stage));
            }
        }
        update.groups = groups.into_values().map(|(group, _)| group).collect();
        update.groups.iter_mut().for_each(|group| group.positions.sort_unstable());
        Ok(())
    }

    /// A file that cannot be loaded twice can still be corrected in its rejected records, if a replay can tell that
    /// nothing else has changed. So each such file that this run leaves with rejects is read once more, for its digest.
    fn digest_loaded_parts(&self, commit: &Commit, update: &mut RejectListUpdate) -> Result<()> {
        let Attempt { definition, store, .. } = self.attempt;
        let repeats = Repeats::of(definition.stages().iter().filter_map(|stage| stage.destination.clone()));
        if repeats.safe >= SafeRepeats::InputInOrder || repeats.needs_whole_input {
            return Ok(());
        }
        let mut listed = store.rejects()?;
        // A file that has grown may have rejects from earlier runs too. Those of a whole read are about to be settled.
        let adds_to_earlier =
            self.attempt.run.is_replay() || (definition.reads_only_what_is_new() && !self.attempt.run.full);
        listed.retain(|group| adds_to_earlier || group.run == self.run());
        let own = listed
            .iter()
            .filter(|group| group.run == self.run())
            .chain(&update.groups)
            .map(|group| &group.source);
        let mut touched: HashSet<String> =
            own.chain(commit.sources.iter().map(|read| &read.source)).map(source_key).collect();
        for settled in &commit.settled {
            if let Ok(index) = listed.binary_search_by_key(&settled.group, |group| group.number) {
                listed[index].settle(settled);
                touched.insert(listed[index].source_key());
            }
        }
        listed.retain(|group| touched.contains(&group.source_key()));
        let mut entries = HashMap::new();
        let mut by_source: BTreeMap<String, Vec<&RejectGroup>> = BTreeMap::new();
        for group in listed.iter().chain(&update.groups).filter(|group| group.source.is_file) {
            by_source.entry(group.source_key()).or_default().push(group);
        }
        for (key, groups) in by_source {
            let RejectGroup { origin: Some(origin), source, .. } = groups[0] else { continue };
            if !groups.iter().any(|group| group.is_outstanding()) {
                continue;
            }
            let places = groups.iter().flat_map(|group| {
                let positions = group.positions.iter().chain(&group.dismissed).chain(group.corrected.keys());
                positions.map(|position| (*position, group.lines_at(*position)))
            });
            if !entries.contains_key(origin) {
                entries.insert(origin.clone(), store.entries(&definition.state_owner(origin))?);
            }
            // The commit has been delivered, and must not fail for this. Without a digest, a changed file stops a replay.
            if let Ok(Some(part)) =
                loaded_part(definition, origin, &entries[origin], source, places.collect())
            {
                update.loaded_parts.insert(key, part);
            }
        }
        Ok(())
    }
}

fn warn_of_superseded(read: &FileRead, earlier: &[RejectGroup]) {
    let superseded = earlier.iter().filter(|group| read.fate_of(group) == Fate::Superseded);
    let count: usize = superseded.map(|group| group.positions.len()).sum();
    if count > 0 {
        tracing::warn!(
            "loading this version of {} settles the rejects of the last, of which there are {count}; if it is a new \
             delivery and no correction, they are still to be had with `pipeline errors FILE --superseded`",
            read.name
        );
    }
}
