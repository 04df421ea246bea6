//! Whose state an entry is.

use pipeline_api::StateEntry;

const SPLITS: &str = "shard.shares";
const READ_ANEW: &str = "shard.read anew";
const COPIES: &str = "target.copies";

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum StateOwner {
    /// Origins are told from other stages, so that the state of a renamed origin can be found.
    Origin(String),
    /// Any other stage, an end of a shuffle, or a job's journal.
    Stage(String),
    /// In a pipeline's store: the splits of the sharded run that is under way, by shard.
    ShardSplits,
    /// In a task's store: the keys of the sources that the task has read from the start.
    SourcesReadAnew,
    /// For each destination that the store's progress is about, the record of its copy that the store is in step with.
    /// These entries belong to no commit, and have the sequence number 0.
    Copies,
}

/// A state entry with its owner.
pub(crate) type OwnedEntry = (StateOwner, StateEntry);

impl StateOwner {
    /// The text of the column `stage`. No name in a pipeline file holds a `.`, so the variants cannot collide.
    pub(crate) fn stored_name(&self) -> String {
        match self {
            Self::Origin(name) => format!(".{name}"),
            Self::Stage(name) => name.clone(),
            Self::ShardSplits => SPLITS.into(),
            Self::SourcesReadAnew => READ_ANEW.into(),
            Self::Copies => COPIES.into(),
        }
    }

    pub(crate) fn from_stored_name(name: &str) -> Self {
        match (name, name.strip_prefix('.')) {
            (SPLITS, _) => Self::ShardSplits,
            (READ_ANEW, _) => Self::SourcesReadAnew,
            (COPIES, _) => Self::Copies,
            (_, Some(origin)) => Self::Origin(origin.into()),
            (_, None) => Self::Stage(name.into()),
        }
    }

    pub(crate) fn own(
        self,
        entries: impl IntoIterator<Item = StateEntry>,
    ) -> impl Iterator<Item = OwnedEntry> {
        entries.into_iter().map(move |entry| (self.clone(), entry))
    }
}

/// A value for an entry of [`StateOwner::Copies`]. It is the token of no record, so the next survey goes by the copy.
pub(crate) const UNKNOWN_TOKEN: &str = "?";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_owner_keeps_its_stored_name() {
        for (owner, name) in [
            (StateOwner::Origin("read".into()), ".read"),
            (StateOwner::Stage("shuffle to load.0".into()), "shuffle to load.0"),
            (StateOwner::ShardSplits, "shard.shares"),
            (StateOwner::SourcesReadAnew, "shard.read anew"),
            (StateOwner::Copies, "target.copies"),
        ] {
            assert_eq!(owner.stored_name(), name);
            assert_eq!(StateOwner::from_stored_name(name), owner);
        }
    }
}
