//! Origins, lookups and destinations: the stages that touch a file, a bucket or a database.

mod classify;
mod files;
mod formats;
mod generator;
mod lookup;
mod sensitive;
mod simulators;
mod sql;
mod trash;

use pipeline_api::StageType;

pub use self::{
    classify::file_as_table,
    sql::{
        ColumnFacts, Endpoint, SqlRequest, SqlSource, SqlStep, TableFacts, endpoint, overlap_of,
        state_server, survey,
    },
};

/// The one list of connectors.
pub const STAGES: &[StageType] = &[
    StageType::of::<files::FileOriginSettings>(),
    StageType::of::<sql::SqlOriginSettings>(),
    StageType::of::<sql::CdcOriginSettings>(),
    StageType::of::<generator::GeneratorSettings>(),
    StageType::of::<lookup::LookupSettings>(),
    StageType::of::<files::FileDestinationSettings>(),
    StageType::of::<sql::SqlDestinationSettings>(),
    StageType::of::<trash::TrashSettings>(),
];
