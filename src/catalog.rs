//! The stage types and storages that this binary has. The engine and the console are given them.

use pipeline_api::StageType;
use pipeline_engine::{Catalog, GroupSettings, PlaceholderSettings};

pub static CATALOG: Catalog = Catalog {
    stage_lists: &[
        pipeline_processors::STAGES,
        pipeline_connectors::STAGES,
        &[StageType::of::<GroupSettings>(), StageType::of::<PlaceholderSettings>()],
    ],
    open_storage: pipeline_storage::for_location,
};
