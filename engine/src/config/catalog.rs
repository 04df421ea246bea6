//! The stage types and storages that the binary gives the engine, which has none of its own.

use pipeline_api::{OpenStorage, StageType};

pub struct Catalog {
    /// Each crate's list of stage types.
    pub stage_lists: &'static [&'static [StageType]],
    /// Reaches the disk or the bucket that a path names, for the engine's own files.
    pub open_storage: OpenStorage,
}

impl Catalog {
    /// Origins first, then processors, then destinations.
    pub fn stages(&self) -> impl Iterator<Item = &'static StageType> + Clone + use<> {
        let mut stages: Vec<_> = self.stage_lists.iter().copied().flatten().collect();
        stages.sort_by_key(|stage| stage.role as u8);
        stages.into_iter()
    }

    /// Looks up the `type` of an entry of `stages`.
    pub fn type_of(&self, stage: &serde_json::Value) -> Option<&'static StageType> {
        self.stages().find(|known| stage["type"] == known.name)
    }
}
