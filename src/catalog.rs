//! The one list of stage types.

use pipeline_connectors as connectors;
use pipeline_engine::{Catalog, PlaceholderSettings, StageType};
use pipeline_processors as processors;

pub static CATALOG: Catalog = Catalog {
    stages: &[
        StageType::of::<connectors::FileOriginSettings>(),
        StageType::of::<connectors::SqlOriginSettings>(),
        StageType::of::<connectors::CdcOriginSettings>(),
        StageType::of::<connectors::GeneratorSettings>(),
        StageType::of::<processors::ExpressionEvaluatorSettings>(),
        StageType::of::<processors::TypeConverterSettings>(),
        StageType::of::<processors::ScriptSettings>(),
        StageType::of::<processors::StreamSelectorSettings>(),
        StageType::of::<processors::FieldMaskerSettings>(),
        StageType::of::<processors::PolicyMaskerSettings>(),
        StageType::of::<processors::FieldMapperSettings>(),
        StageType::of::<processors::FilterSettings>(),
        StageType::of::<processors::FieldRemoverSettings>(),
        StageType::of::<processors::FieldRenamerSettings>(),
        StageType::of::<processors::FieldReplacerSettings>(),
        StageType::of::<processors::FieldHasherSettings>(),
        StageType::of::<processors::FieldSplitterSettings>(),
        StageType::of::<processors::FieldFlattenerSettings>(),
        StageType::of::<processors::FieldPivoterSettings>(),
        StageType::of::<processors::JsonParserSettings>(),
        StageType::of::<processors::DeduplicatorSettings>(),
        StageType::of::<processors::ValidatorSettings>(),
        StageType::of::<connectors::LookupSettings>(),
        StageType::of::<processors::SortSettings>(),
        StageType::of::<processors::JoinSettings>(),
        StageType::of::<processors::AggregateSettings>(),
        StageType::of::<processors::DistinctSettings>(),
        StageType::of::<PlaceholderSettings>(),
        StageType::of::<connectors::FileDestinationSettings>(),
        StageType::of::<connectors::SqlDestinationSettings>(),
        StageType::of::<connectors::TrashSettings>(),
    ],
    publisher: connectors::publisher,
    stand_in: connectors::stand_in,
    sql_step: connectors::sql_step,
};
