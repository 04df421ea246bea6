//! The two texts of a record in a copy's log.

use std::collections::BTreeMap;

use pipeline_api::{LatestRecord, MASK_KEY_SETTING, Result, RunError};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::state::{
    records::{
        reject::SettledRejects,
        run::{RunRecord, RunStatus},
    },
    snapshot::{SavedEntry, SavedRejects, Snapshot},
};

pub(super) const FORMAT_VERSION: u64 = 1;

/// A setting may be a secret, and readers of the target can see a head. Four hex digits cannot confirm a guess at it.
const DIGITS_KEPT: usize = 4;

/// Says whose progress a copy is, and how far it goes.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Head {
    pub format: u64,
    /// Unique to the record.
    pub token: String,
    pub pipeline: String,
    pub environment: String,
    /// A digest of what the origins read.
    pub inputs: String,
    /// A digest of the settings of the stages that lead to the destination.
    pub settings: String,
    /// A digest of the names of the stages, under which their entries are saved.
    pub owners: String,
    /// A digest of the destination's location in that run.
    pub location: String,
    /// Counts the pipeline's earlier destinations that have the same location.
    pub ordinal: usize,
    pub state_id: String,
    /// The last commit that the destination took.
    pub sequence: u64,
    /// The run as of that commit, with its fingerprint [shortened](shorten).
    pub run: RunRecord,
    /// The keys of the destinations that had got as far, and had no copy of their own.
    pub followers: Vec<String>,
    /// The destination has been given records, in this run or in an earlier one.
    pub has_had_records: bool,
    /// `pipeline reset` has emptied the copy.
    pub is_reset: bool,
    /// What only the spool had when the record was saved. A later record says that it is out.
    pub owed: Owed,
    /// A digest of the list of rejects. Empty if that is not known.
    pub rejects: String,
    /// The size of the last whole body, and how many bodies of what size have followed it.
    pub whole_bytes: usize,
    pub later_bytes: usize,
    pub later_records: usize,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Owed {
    /// Error records that the error output lacks.
    pub rejects: u64,
    /// The rows that the target refuses in this delivery are to become error records too.
    pub refusals: bool,
    /// Other stages are to read the destination's lanes.
    pub lanes: bool,
    /// The first of the sources that the commit read.
    pub source: String,
}

/// What has changed since the record before, or everything if the record is whole.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Body {
    pub entries: Vec<SavedEntry>,
    pub rejects: Vec<SavedRejects>,
    /// `rejects` is the whole list.
    pub has_all_rejects: bool,
    pub settled: Vec<SettledRejects>,
}

/// A log's latest record.
#[derive(Clone)]
pub(super) struct Copy {
    pub feed: String,
    pub number: u64,
    pub head: Head,
    pub refused: u64,
}

impl Copy {
    pub(super) fn parse(LatestRecord { feed, number, head, refused }: LatestRecord) -> Result<Self> {
        let format = parse::<serde_json::Value>(&head)?["format"].take();
        if format != FORMAT_VERSION {
            return Err(RunError::newer_format("the progress that the target keeps".into(), format));
        }
        Ok(Self { feed, number, head: parse(&head)?, refused })
    }

    /// The error records that are gone if the spool is.
    pub(super) fn owed_rejects(&self) -> u64 {
        self.head.owed.rejects + if self.head.owed.refusals { self.refused } else { 0 }
    }
}

impl Head {
    pub(super) fn is_finished(&self) -> bool {
        self.run.status == RunStatus::Succeeded || self.run.is_replay()
    }

    /// Shards write their records without a copy, so the destination may have more than this head says.
    pub(super) fn is_overtaken_by_shards(&self) -> bool {
        self.run.shards.is_some() && !self.is_finished()
    }

    /// Two destinations with the same answer have had the same input.
    pub(super) fn position(&self) -> (&str, u64) {
        (&self.run.id, self.sequence)
    }
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|_| RunError::damaged_progress())
}

/// Lays a log's bodies over each other.
pub(super) fn fold(bodies: &[String]) -> Result<Snapshot> {
    let mut snapshot = Snapshot::default();
    for body in bodies {
        let Body { entries, rejects, has_all_rejects, settled } = parse(body)?;
        snapshot.entries.extend(entries);
        snapshot.settle(&settled)?;
        let earlier = std::mem::take(&mut snapshot.rejects).into_iter().filter(|_| !has_all_rejects);
        let by_number: BTreeMap<_, _> = earlier.chain(rejects).map(|saved| (saved.number, saved)).collect();
        snapshot.rejects = by_number.into_values().collect();
    }
    Ok(snapshot)
}

/// The fingerprint as a target may keep it. The mask key is left out, since the masking stages' entries tell of that.
pub(crate) fn shorten(fingerprint: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let public = fingerprint.iter().filter(|(setting, _)| !setting.contains(MASK_KEY_SETTING));
    public.map(|(setting, digest)| (setting.clone(), digest.chars().take(DIGITS_KEPT).collect())).collect()
}

/// The opposite of [`shorten`] for each setting that is as it is `now`. The others stay short, and so differ.
pub(super) fn lengthen(
    short: &BTreeMap<String, String>,
    now: &BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    let is_same = |(setting, digest): &(&String, &String)| {
        setting.contains(MASK_KEY_SETTING) || short.get(*setting).is_some_and(|kept| digest.starts_with(kept))
    };
    short
        .iter()
        .chain(now.iter().filter(is_same))
        .map(|(setting, digest)| (setting.clone(), digest.clone()))
        .collect()
}
