//! The store's list of outstanding rejects. It gives their places and causes, and holds no field's value.

use std::collections::{BTreeMap, BTreeSet};

use pipeline_api::Source;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
    /// A stage that made further records from the same source record. Reading the source again would repeat those.
    pub multiplied_by: Option<String>,
    /// The output that the rejecting stage read, if that stage had only one input.
    pub after: Option<NamedLane>,
    /// The error output has the record only as its destination mapped it.
    pub is_remapped: bool,
}

/// One commit's rejects of one source and cause.
#[derive(Serialize, Deserialize)]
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
    /// Ascending, one for each reject.
    pub positions: Vec<u64>,
    /// By position, how many lines a text took that could not be parsed, if that is more than one.
    pub spans: BTreeMap<u64, u64>,
    pub route: Route,
    /// The error output has each of the records, with none of its values withheld.
    #[serde(default)]
    pub is_whole: bool,
}

impl RejectGroup {
    /// The source, if a replay has to read it because the error output is not enough to rebuild the records.
    pub(crate) fn needed_source(&self) -> Option<Source> {
        (!self.is_whole || self.route.is_remapped).then(|| self.source.clone())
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

/// A group's number, and those of its positions that are no longer outstanding.
pub(crate) type SettledRejects = (u64, Vec<u64>);

/// How the release of a commit changes the list.
#[derive(Default)]
pub(crate) struct RejectListUpdate {
    /// The commit's own rejects.
    pub groups: Vec<RejectGroup>,
    /// The keys of the sources that the run reads from the start. The run loads or rejects every record of those, so
    /// its success takes their earlier rejects off the list.
    pub read_anew: BTreeSet<String>,
    /// The error file that the commit is published to, or nothing. Earlier rejects in that file are lost with it.
    pub replaced: String,
}
