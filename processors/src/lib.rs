//! The stages that change records. None of them touches a network or a database.
//!
//! Each stage is a file or a folder, and a line in [`STAGES`]. The folders group the stages by what they do.

mod blocking;
mod computed_names;
mod fields;
mod key_columns;
mod masks;
mod routing;
mod script;

use pipeline_api::StageType;

pub use self::masks::TrialRule;

/// Every processor. A new one needs a line here.
pub const STAGES: &[StageType] = &[
    StageType::of::<fields::ExpressionEvaluatorSettings>(),
    StageType::of::<fields::TypeConverterSettings>(),
    StageType::of::<script::ScriptSettings>(),
    StageType::of::<routing::StreamSelectorSettings>(),
    StageType::of::<masks::FieldMaskerSettings>(),
    StageType::of::<masks::PolicyMaskerSettings>(),
    StageType::of::<fields::FieldMapperSettings>(),
    StageType::of::<routing::FilterSettings>(),
    StageType::of::<fields::FieldRemoverSettings>(),
    StageType::of::<fields::FieldRenamerSettings>(),
    StageType::of::<fields::FieldReplacerSettings>(),
    StageType::of::<fields::FieldHasherSettings>(),
    StageType::of::<fields::FieldSplitterSettings>(),
    StageType::of::<fields::FieldFlattenerSettings>(),
    StageType::of::<fields::FieldPivoterSettings>(),
    StageType::of::<fields::UnpivotSettings>(),
    StageType::of::<fields::JsonParserSettings>(),
    StageType::of::<routing::DeduplicatorSettings>(),
    StageType::of::<routing::ValidatorSettings>(),
    StageType::of::<blocking::SortSettings>(),
    StageType::of::<blocking::JoinSettings>(),
    StageType::of::<blocking::AggregateSettings>(),
    StageType::of::<blocking::DistinctSettings>(),
    StageType::of::<blocking::PivotSettings>(),
    StageType::of::<blocking::WindowSettings>(),
];

/// The items, or `None` if any is `None`. Unlike `collect`, it does not stop at the first `None`, so that building a
/// list of settings reports every mistake in the list.
fn collect_all<T>(items: impl Iterator<Item = Option<T>>) -> Option<Vec<T>> {
    items.collect::<Vec<_>>().into_iter().collect()
}
