//! The stages of Data Collector that have a counterpart, and how each is converted.
//!
//! A converter reads the settings that it carries over, and returns one stage or a chain of stages. It notes each
//! difference that remains, and returns an obstacle if the result would behave differently. In the stages that it
//! returns, a null setting is left out, and a `name` marks a helper stage.

mod change_logs;
mod conversions;
mod databases;
mod development;
mod files;
mod lookups;
mod masks;
mod routing;
pub(crate) mod s3;
mod shapes;
mod tables;
mod values;

use serde_json::{Value as Json, json};

use crate::{Obstacle, context::StageContext, settings::Settings};

type Chain = Result<Vec<Json>, Obstacle>;
type Converter = fn(&Settings<'_>, &mut StageContext<'_>) -> Chain;

pub(crate) fn converter(class: &str) -> Option<Converter> {
    Some(match class {
        "SpoolDirDSource" => files::directory,
        "AmazonS3DSource" => s3::origin,
        "JdbcDSource" => databases::query_consumer,
        "TableJdbcDSource" => tables::multitable_consumer,
        "PostgresCDCDSource" => change_logs::postgres,
        "MysqlDSource" => change_logs::mysql,
        "RawDataDSource" => development::raw_data,
        "RandomDataGeneratorSource" => development::data_generator,
        "RandomSource" => development::random_source,
        "IdentityProcessor" => |_, _| Ok(Vec::new()),
        "SelectorDProcessor" => routing::selector,
        "DeDupDProcessor" => routing::deduplicator,
        "ExpressionDProcessor" => values::expression_evaluator,
        "FieldReplacerDProcessor" => values::replacer,
        "FieldValueReplacerDProcessor" => values::value_replacer,
        "FieldMapperDProcessor" => values::mapper,
        "FieldTypeConverterDProcessor" => conversions::type_converter,
        "JsonParserDProcessor" => conversions::json_parser,
        "Base64EncodingDProcessor" => conversions::base64_encoder,
        "Base64DecodingDProcessor" => conversions::base64_decoder,
        "FieldMaskDProcessor" => masks::masker,
        "FieldHasherDProcessor" => masks::hasher,
        "FieldFilterDProcessor" => shapes::remover,
        "FieldRenamerDProcessor" => shapes::renamer,
        "FieldOrderDProcessor" => shapes::order,
        "SplitterDProcessor" => shapes::splitter,
        "FieldFlattenerDProcessor" => shapes::flattener,
        "ListPivotDProcessor" => shapes::pivoter,
        "JdbcLookupDProcessor" => lookups::jdbc,
        "LocalLookupDProcessor" => lookups::fixed,
        "LocalFileSystemDTarget" => files::local_fs,
        "AmazonS3DTarget" => s3::destination,
        "JdbcDTarget" => databases::producer,
        "NullDTarget" => |_, _| Ok(vec![json!({"type": "trash"})]),
        "ToErrorDTarget" => routing::to_error,
        _ => return None,
    })
}

/// Replaces an empty chain by a stage that does nothing, so that the graph keeps its shape.
pub(crate) fn never_empty(
    chain: Vec<Json>,
    settings: &Settings<'_>,
    context: &mut StageContext<'_>,
) -> Chain {
    if !chain.is_empty() {
        return Ok(chain);
    }
    // An unread list of rules, as from another version of Data Collector, may be all that kept a field secret.
    let is_rules = |value: &Json| value.get(0).is_some_and(Json::is_object);
    if let Some((name, _)) = settings.unread().into_iter().find(|(_, value)| is_rules(value)) {
        return Err(format!("the rules under `{name}` are of an unknown form"));
    }
    context.note("it changed nothing, and is now an expression_evaluator that sets nothing");
    Ok(vec![json!({"type": "expression_evaluator"})])
}

/// The settings of both objects, in order.
pub(crate) fn merged(mut settings: Json, more: Json) -> Json {
    if let (Some(settings), Json::Object(more)) = (settings.as_object_mut(), more) {
        settings.extend(more);
    }
    settings
}

/// Drops the nulls of a nested group of settings. Only a stage's top-level nulls are dropped automatically.
fn without_nulls(mut settings: Json) -> Json {
    if let Some(entries) = settings.as_object_mut() {
        entries.retain(|_, value| !value.is_null());
    }
    settings
}

pub(crate) fn one_or_many(items: impl IntoIterator<Item = String>) -> Json {
    <[String; 1]>::try_from(Vec::from_iter(items)).map_or_else(Json::from, |[only]| only.into())
}

pub(crate) fn as_folder(path: &str) -> String {
    format!("{}/", path.trim_end_matches('/'))
}

/// Whether a record that lacks a field goes on, rather than to error.
fn continues(settings: &Settings<'_>, key: &str, default: &str) -> Result<bool, Obstacle> {
    Ok(settings.choice(key, default)? == "CONTINUE")
}

/// Spreads the entries over as many stages as it takes for no field to come twice in one stage, since the fields are
/// the keys of an object.
fn in_layers(kind: &str, key: &str, entries: Vec<(String, Json)>) -> Vec<Json> {
    let mut layers = Vec::<Json>::new();
    for (field, value) in entries {
        match layers.last_mut().filter(|layer| layer[key].get(&field).is_none()) {
            Some(layer) => layer[key][field] = value,
            None => layers.push(json!({"type": kind, key: {field: value}})),
        }
    }
    layers
}
