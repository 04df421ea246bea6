//! The stages that change records: a file or a folder for each. None touches a network or a database.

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
mod whole;

use std::collections::HashMap;

use pipeline_engine::{Batch, Result, RunError};
use pipeline_expression::{Column, folded};

pub use self::{
    deduplicator::DeduplicatorSettings,
    expression_evaluator::ExpressionEvaluatorSettings,
    field_flattener::FieldFlattenerSettings,
    field_hasher::FieldHasherSettings,
    field_mapper::FieldMapperSettings,
    field_pivoter::FieldPivoterSettings,
    field_remover::FieldRemoverSettings,
    field_renamer::FieldRenamerSettings,
    field_replacer::FieldReplacerSettings,
    field_splitter::FieldSplitterSettings,
    filter::FilterSettings,
    json_parser::JsonParserSettings,
    masks::{FieldMaskerSettings, PolicyMaskerSettings},
    script::ScriptSettings,
    stream_selector::StreamSelectorSettings,
    type_converter::TypeConverterSettings,
    validator::ValidatorSettings,
    whole::{AggregateSettings, DistinctSettings, JoinSettings, SortSettings},
};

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
