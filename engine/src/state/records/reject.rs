//! The store's list of outstanding rejects. It gives their places and causes, and holds no field's value.

use std::collections::{BTreeMap, BTreeSet};

use pipeline_api::Source;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct RejectCause {
    pub stage: String,
    pub field: Option<String>,
    pub code: String,
    pub cause: String,
}

/// A stage's name and a lane's. The lane's name is empty if the stage has one output.
pub(crate) type NamedLane = (String, String);

/// What had happened to a record before it was rejected. Stages go by name, since the pipeline will be edited.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Route {
    /// Other branches have had their copies of the record, so a replay may take only those that lead to this stage.
    pub toward: Option<String>,
    /// The stages that must not see the record again, each with the lane by which the record left.
    pub passed: Vec<NamedLane>,
    /// The deduplicators that have forgotten the record. They must see it again, since a correction may have passed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub forgotten_by: Vec<String>,
    /// A stage that made further records from the same source record. Reading the source again would repeat those.
    pub multiplied_by: Option<String>,
    /// The output that the rejecting stage read, if that stage had only one input.
    pub after: Option<NamedLane>,
    /// The error output has the record only as its destination mapped it.
    pub is_remapped: bool,
    /// The record was corrected in an error record, so its source has it only as it was before.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_corrected: bool,
}

/// One commit's rejects of one source and cause. The group stays after its last reject is settled, for as long as the
/// replay of another may depend on it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct RejectGroup {
    /// The store assigns this.
    #[serde(skip)]
    pub number: u64,
    pub cause: RejectCause,
    pub source: Source,
    /// `None` for records that no origin read, such as an aggregate's.
    pub origin: Option<String>,
    /// The file of the error output that has the records.
    pub location: String,
    /// The files that have the records as they were rejected before their replays, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_locations: Vec<String>,
    /// The start of the id of the run that first rejected the records. It tells them from others of the same file name
    /// and line. Empty if their lines in the error output have no `id`.
    #[serde(default)]
    pub run: String,
    /// Ascending, one for each reject that has not been settled.
    pub positions: Vec<u64>,
    /// By position, how many lines a text took that could not be parsed, if that is more than one.
    pub spans: BTreeMap<u64, u64>,
    pub route: Route,
    /// The error output has each of the records, with none of its values withheld.
    #[serde(default)]
    pub is_whole: bool,
    /// The order of records matters to a destination, so a replay must know what followed these in their source.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_ordered: bool,
    /// A deduplicator remembers the records from run to run, and would drop them if they came again.
    #[serde(default)]
    pub is_remembered: Option<bool>,
    /// Another version of the file has been loaded. That may be a correction or a new delivery under the same name, so
    /// the rejects are not outstanding, and yet can be asked for.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_superseded: bool,
    /// The positions of the rejects that were dismissed. The replay of an earlier record must not load them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dismissed: Vec<u64>,
    /// The rejects that were replayed from corrected error records, which the source cannot give again.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub corrected: KeysByPosition,
    /// Some rows of a table have been replayed since the last run, which must not take them for changed ones.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_replayed: bool,
    /// One group of a source has this for all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loaded_part: Option<LoadedPart>,
}

/// By position, short hashes of the keys that a record has in the destinations. `None` if they are unknown or sensitive.
pub(crate) type KeysByPosition = BTreeMap<u64, Option<Vec<u32>>>;

/// What a file has in common with a version of it in which only rejected records were changed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct LoadedPart {
    /// The positions that the digest leaves out, each with the number of its lines.
    pub rejected: BTreeMap<u64, u64>,
    /// `None` if the sensitive values could be guessed from it, and there is no mask key to conceal it with.
    pub digest: Option<u64>,
}

impl RejectGroup {
    pub(crate) fn is_outstanding(&self) -> bool {
        !self.is_superseded && !self.positions.is_empty()
    }

    /// Whether the records are changes that cannot be put back before later ones. That takes a source which can be read
    /// again, and destinations that go by key.
    pub(crate) fn is_stale_change(&self) -> bool {
        self.source.is_changes && !(self.source.has_offsets && self.is_ordered)
    }

    /// Several records may share a line, or be made of one. Their rejects are settled together.
    pub(crate) fn count_at(&self, position: u64) -> usize {
        self.positions.partition_point(|own| *own <= position)
            - self.positions.partition_point(|own| *own < position)
    }

    pub(crate) fn distinct_positions(&self) -> impl Iterator<Item = u64> {
        self.positions.chunk_by(|one, next| one == next).map(|siblings| siblings[0])
    }

    /// How many lines the reject at this position takes.
    pub(crate) fn lines_at(&self, position: u64) -> u64 {
        self.spans.get(&position).copied().unwrap_or(1)
    }

    /// The source, if a replay has to read it because the error output is not enough.
    pub(crate) fn needed_source(&self) -> Option<Source> {
        let is_needed = !self.is_whole || self.route.is_remapped || (self.is_ordered && !self.is_superseded);
        (is_needed && !self.positions.is_empty()).then(|| self.source.clone())
    }

    pub(crate) fn settle(&mut self, SettledRejects { positions, how, .. }: &SettledRejects) {
        self.positions.retain(|position| positions.binary_search(position).is_err());
        self.was_replayed |= !self.source.has_stable_positions() && !matches!(how, Settlement::Dismissed);
        match how {
            Settlement::Replayed => {}
            Settlement::Dismissed => self.dismissed.extend(positions),
            Settlement::Corrected(keys) => self.corrected.extend(keys.clone()),
        }
    }

    /// Whether the group has nothing to tell any replay.
    pub(crate) fn is_spent(&self) -> bool {
        let is_bare = self.dismissed.is_empty() && self.corrected.is_empty() && self.loaded_part.is_none();
        self.positions.is_empty() && !self.was_replayed && (is_bare || self.is_superseded)
    }

    /// [`RejectListUpdate::read_anew`] has this key if a run reads the group's records again.
    pub(crate) fn source_key(&self) -> String {
        if self.origin.is_some() { source_key(&self.source) } else { NO_ORIGIN_KEY.into() }
    }
}

/// The source key of the rejects that no origin read.
pub(crate) const NO_ORIGIN_KEY: &str = "";

pub(crate) fn source_key(source: &Source) -> String {
    format!("{}\n{}", source.name, source.version)
}

/// Rejects of one group that are no longer outstanding.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SettledRejects {
    pub group: u64,
    /// Ascending.
    pub positions: Vec<u64>,
    #[serde(default)]
    pub how: Settlement,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) enum Settlement {
    #[default]
    Replayed,
    Dismissed,
    Corrected(KeysByPosition),
}

/// A file that a run reads to its end.
#[derive(Serialize, Deserialize)]
pub(crate) struct FileRead {
    pub name: String,
    pub version: String,
    /// Where the reading starts. A file that has grown, or was left unfinished, is not read from the top.
    pub start: u64,
    /// The stages remember what earlier runs gave them.
    pub is_incremental: bool,
    /// What becomes of the rejects of the file's other versions.
    pub other_versions: Fate,
    /// The versions that this one corrects, whatever holds for the others.
    pub corrects: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Fate {
    Outstanding,
    Superseded,
    Settled,
}

impl FileRead {
    /// What the read means for an earlier group of the same file name.
    pub(crate) fn fate_of(&self, group: &RejectGroup) -> Fate {
        let is_remembered = group.is_remembered.unwrap_or(!group.route.passed.is_empty());
        let first = group.positions.iter().chain(&group.dismissed).chain(group.corrected.keys()).min();
        let is_same_version = self.version == group.source.version;
        let is_left_out = first.is_none_or(|first| is_same_version && *first < self.start);
        if (self.is_incremental && is_remembered) || is_left_out {
            Fate::Outstanding
        } else if is_same_version {
            Fate::Settled
        } else if self.corrects.contains(&group.source.version) {
            Fate::Superseded
        } else {
            self.other_versions
        }
    }
}

/// How the release of a commit changes the list.
#[derive(Default)]
pub(crate) struct RejectListUpdate {
    /// The commit's own rejects.
    pub groups: Vec<RejectGroup>,
    /// What the run reads again: each is a source's key, or a [`FileRead`] as JSON. The run loads or rejects
    /// every record of those, so its success takes their earlier rejects off the list.
    pub read_anew: BTreeSet<String>,
    /// The error file that the commit is published to, or nothing. Earlier rejects in that file are lost with it.
    pub replaced: String,
    /// By deduplicator, its numbers of the commit's rejects, which it is to forget.
    pub forgotten: BTreeMap<String, BTreeSet<u64>>,
    /// By source key.
    pub loaded_parts: BTreeMap<String, LoadedPart>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_commit_may_have_its_settled_rejects_as_pairs() {
        let settled: SettledRejects = serde_json::from_str("[7, [2, 3]]").unwrap();
        assert!(matches!(settled.how, Settlement::Replayed));
        assert_eq!((settled.group, settled.positions), (7, vec![2, 3]));
    }
}
