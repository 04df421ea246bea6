//! The stages that change records: a file or a folder for each. None touches a network or a database.

mod blocking;
mod conversion;
mod deduplicator;
mod expression_evaluator;
mod field_flattener;
mod field_hasher;
mod field_mapper;
mod field_pivoter;
mod field_remover;
mod field_renamer;
mod field_replacer;
mod field_splitter;
mod filter;
mod json_parser;
mod key;
mod masks;
mod script;
mod stream_selector;
mod type_converter;
mod validator;

use std::collections::HashMap;

use pipeline_api::{Batch, Result, RunError, StageType};
use pipeline_data::{Column, folded};

/// The one list of processors.
pub const STAGES: &[StageType] = &[
    StageType::of::<expression_evaluator::ExpressionEvaluatorSettings>(),
    StageType::of::<type_converter::TypeConverterSettings>(),
    StageType::of::<script::ScriptSettings>(),
    StageType::of::<stream_selector::StreamSelectorSettings>(),
    StageType::of::<masks::FieldMaskerSettings>(),
    StageType::of::<masks::PolicyMaskerSettings>(),
    StageType::of::<field_mapper::FieldMapperSettings>(),
    StageType::of::<filter::FilterSettings>(),
    StageType::of::<field_remover::FieldRemoverSettings>(),
    StageType::of::<field_renamer::FieldRenamerSettings>(),
    StageType::of::<field_replacer::FieldReplacerSettings>(),
    StageType::of::<field_hasher::FieldHasherSettings>(),
    StageType::of::<field_splitter::FieldSplitterSettings>(),
    StageType::of::<field_flattener::FieldFlattenerSettings>(),
    StageType::of::<field_pivoter::FieldPivoterSettings>(),
    StageType::of::<json_parser::JsonParserSettings>(),
    StageType::of::<deduplicator::DeduplicatorSettings>(),
    StageType::of::<validator::ValidatorSettings>(),
    StageType::of::<blocking::SortSettings>(),
    StageType::of::<blocking::JoinSettings>(),
    StageType::of::<blocking::AggregateSettings>(),
    StageType::of::<blocking::DistinctSettings>(),
];

/// Every item, if all are there. Unlike `collect`, it goes on past a `None`, so that every fault is reported.
fn all<T>(items: impl Iterator<Item = Option<T>>) -> Option<Vec<T>> {
    items.collect::<Vec<_>>().into_iter().collect()
}

/// Gives a batch fields whose names were computed. In sparse records, two that no record has both of are one field,
/// whatever their letter case. Otherwise two of one name are an error.
fn with_named_fields(batch: &Batch, columns: Vec<Column>) -> Result<Batch> {
    let (mut fields, mut twins) = (Vec::<Column>::new(), HashMap::<String, Vec<usize>>::new());
    for column in columns {
        let alike = twins.entry(folded(&column.name)).or_default();
        let is_apart = |index: &&usize| {
            batch.is_sparse
                && (0..batch.len()).all(|row| column.is_absent(row) || fields[**index].is_absent(row))
        };
        if let Some(&index) = alike.iter().find(is_apart) {
            fields[index] = fields[index].or(&column);
        } else if alike.iter().any(|index| fields[*index].name == column.name) {
            return Err(RunError::new(format!("two fields would be named `{}`", column.name))
                .advise("remove one first, or rename it too"));
        } else {
            alike.push(fields.len());
            fields.push(column);
        }
    }
    Ok(batch.with_columns(fields))
}
