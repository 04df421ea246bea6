//! Origins, lookups and destinations: the stages that touch a file, a database, a topic or a web service.
//! Each connector has a module, and a line in [`STAGES`]. The other modules hold what several connectors share.

mod concealment;
mod contract;
// The worked example of `docs/architecture.md`, compiled so that the page stays true.
#[cfg(test)]
#[allow(dead_code)]
mod example;
mod file;
mod finder;
mod generator;
mod http;
#[cfg(feature = "kafka")]
mod kafka;
mod lookup;
mod sql;
mod tagging;
mod trash;

use pipeline_api::StageType;

#[cfg(feature = "fuzzing")]
pub use self::sql::fuzzing;
pub use self::{
    sql::{
        ColumnFacts, Endpoint, SqlRequest, SqlSource, SqlStep, SurveyRequest, TableFacts, TableOutline,
        TableProbe, endpoint, outline_table, overlap_of, state_server, survey,
    },
    tagging::classify::file_as_table,
};

/// The one list of connectors.
pub const STAGES: &[StageType] = &[
    StageType::of::<file::FileOriginSettings>(),
    StageType::of::<sql::SqlOriginSettings>(),
    StageType::of::<sql::CdcOriginSettings>(),
    StageType::of::<http::HttpOriginSettings>(),
    StageType::of::<http::WebhookSettings>(),
    #[cfg(feature = "kafka")]
    StageType::of::<kafka::KafkaOriginSettings>(),
    StageType::of::<generator::GeneratorSettings>(),
    StageType::of::<lookup::LookupSettings>(),
    StageType::of::<http::HttpLookupSettings>(),
    StageType::of::<file::FileDestinationSettings>(),
    StageType::of::<sql::SqlDestinationSettings>(),
    StageType::of::<sql::CopyDestinationSettings>(),
    StageType::of::<http::HttpDestinationSettings>(),
    #[cfg(feature = "kafka")]
    StageType::of::<kafka::KafkaDestinationSettings>(),
    StageType::of::<trash::TrashSettings>(),
];
