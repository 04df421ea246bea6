//! The stages that set, convert, rename, remove or restructure a record's fields.

mod conversion_settings;
mod expression_evaluator;
mod flattener;
mod hasher;
mod json_parser;
mod mapper;
mod pivoter;
mod remover;
mod renamer;
mod replacer;
mod splitter;
mod type_converter;
mod unpivot;

pub use self::{
    expression_evaluator::ExpressionEvaluatorSettings, flattener::FieldFlattenerSettings,
    hasher::FieldHasherSettings, json_parser::JsonParserSettings, mapper::FieldMapperSettings,
    pivoter::FieldPivoterSettings, remover::FieldRemoverSettings, renamer::FieldRenamerSettings,
    replacer::FieldReplacerSettings, splitter::FieldSplitterSettings, type_converter::TypeConverterSettings,
    unpivot::UnpivotSettings,
};
