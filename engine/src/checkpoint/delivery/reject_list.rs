//! Works out how a commit changes the store's list of outstanding rejects.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
};

use indexmap::IndexMap;
use pipeline_api::{Result, RunError, Source};

use crate::{
    attempt::context::Attempt,
    plan::definition::StageOutline,
    state::records::{
        commit::{Commit, SourceRead},
        reject::{NO_ORIGIN_KEY, RejectCause, RejectGroup, source_key},
        reject_line::RejectHeader,
    },
};

/// The keys of the sources that the commit is part of reading from the start.
pub(super) fn sources_read_anew(attempt: &Attempt<'_>, commit: &Commit) -> BTreeSet<String> {
    let mut keys = BTreeSet::new();
    if attempt.mode.properties().is_incremental {
        return keys;
    }
    let stages = attempt.definition.stages();
    let sees_all = |stage: &StageOutline| attempt.run.full || !stage.is_incremental;
    for read in &commit.sources {
        if stages.iter().any(|stage| stage.name == read.origin && sees_all(stage)) {
            keys.insert(source_key(&read.source));
        }
    }
    if stages.iter().all(sees_all) {
        keys.insert(NO_ORIGIN_KEY.into());
    }
    keys
}

/// Groups the error records in `file`, if that exists, by source and cause. `location` is where they are published.
pub(super) fn group_rejects(
    attempt: &Attempt<'_>,
    commit: &Commit,
    file: &Path,
    location: &str,
) -> Result<Vec<RejectGroup>> {
    if !file.exists() {
        return Ok(Vec::new());
    }
    let routes = attempt.definition.routes();
    let earlier_route = attempt.mode.earlier_route();
    let mut reads_by_name: HashMap<&str, Vec<&SourceRead>> = HashMap::new();
    for read in &commit.sources {
        reads_by_name.entry(&read.source.name).or_default().push(read);
    }
    let new_group = |(name, cause): &(String, RejectCause)| {
        let reads = reads_by_name.get(name.as_str()).map_or(&[][..], Vec::as_slice);
        // Records that have been in the pipeline before may enter it anywhere, so the graph says nothing of their
        // origin.
        let can_reach =
            |read: &&&SourceRead| earlier_route.is_some() || routes.connects(&read.origin, &cause.stage);
        let candidates: Vec<_> = reads.iter().filter(can_reach).collect();
        let known = candidates.first().copied().or(reads.first());
        RejectGroup {
            number: 0,
            cause: cause.clone(),
            source: known.map_or_else(|| Source::rows(name), |read| read.source.clone()),
            // A name that two origins or two versions share doesn't say where the record is.
            origin: if let [only] = candidates[..] { Some(only.origin.clone()) } else { None },
            location: location.into(),
            positions: Vec::new(),
            spans: BTreeMap::new(),
            route: routes.route_to(&cause.stage, &commit.counts, earlier_route),
            is_whole: true,
        }
    };
    let mut groups: IndexMap<(String, RejectCause), RejectGroup> = IndexMap::new();
    for line in BufReader::new(File::open(file).map_err(RunError::io("read", file))?).lines() {
        let header =
            RejectHeader::parse(&line.map_err(RunError::io("read", file))?).map_err(RunError::internal)?;
        let group = groups.entry((header.source, header.cause)).or_insert_with_key(new_group);
        group.is_whole &= header.is_whole;
        group.positions.push(header.position);
        if let Some(lines) = header.hints.lines {
            group.spans.insert(header.position, lines);
        }
    }
    groups.values_mut().for_each(|group| group.positions.sort_unstable());
    Ok(groups.into_values().collect())
}
