//! Puts the lists of stage types and the storages together for the engine.

use pipeline_api::StageType;
use pipeline_engine::{Catalog, PlaceholderSettings};

pub static CATALOG: Catalog = Catalog {
    stage_lists: &[
        pipeline_processors::STAGES,
        pipeline_connectors::STAGES,
        &[StageType::of::<PlaceholderSettings>()],
    ],
    open_storage: pipeline_storage::for_location,
};
