//! The origins for trying a pipeline out.

use serde_json::{Map, Value as Json, json};

use super::{Chain, merged};
use crate::{Obstacle, context::StageContext, formats, settings::Settings};

/// How many records to generate for an origin that had no end.
const BATCH: i64 = 1000;

pub(super) fn raw_data(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Chain {
    let format = formats::reading(settings, context)?;
    let data = settings.needed("rawData")?;
    if data.contains("${") {
        context.note("a `${...}` in its data is no longer evaluated");
    }
    if !settings.flag("stopAfterFirstBatch", false)? {
        context.note("its records come once in each run, not over and over");
    }
    let path = context.data_file(format["format"].as_str().unwrap_or("txt"), data);
    // The file is UTF-8, like the export.
    Ok(vec![merged(merged(json!({"type": "file_origin", "path": path}), format), json!({"encoding": null}))])
}

fn generator(
    fields: Map<String, Json>,
    count: Result<Option<i64>, Obstacle>,
    context: &mut StageContext<'_>,
) -> Chain {
    let count = count?.filter(|count| *count < i64::MAX);
    if count.is_none() {
        context.note(format!("it makes {BATCH} records, and then ends"));
    }
    context.note("its values have other ranges, and are the same in every run");
    Ok(vec![json!({"type": "generator", "count": count.unwrap_or(BATCH), "fields": fields})])
}

pub(super) fn data_generator(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Chain {
    let mut fields = Map::new();
    for row in settings.rows("dataGenConfigs", "field")? {
        let (field, kind) = (row.choice("field", "")?, row.choice("type", "STRING")?);
        let ours = match kind.as_str() {
            "STRING" => "uuid",
            "INTEGER" | "LONG" => "integer",
            "LONG_SEQUENCE" => "sequence",
            "FLOAT" | "DOUBLE" | "DECIMAL" | "COMMERCE_PRICE" => "decimal",
            "BOOLEAN" => "boolean",
            "DATE" => "date",
            "DATETIME" | "ZONED_DATETIME" | "TIME" => "datetime",
            "NAME" => "name",
            "EMAIL" => "email",
            "PHONENUMBER" => "phone",
            "SSN" => "ssn",
            "BUSINESS_CREDIT_CARD_NUMBER" => "credit_card",
            "ADDRESS_STREET_ADDRESS" => "street",
            "ADDRESS_CITY" => "city",
            "ADDRESS_COUNTRY" => "country",
            "COMPANY_NAME" => "company",
            _ => "text",
        };
        if ours == "text" || ["FLOAT", "DOUBLE", "ZONED_DATETIME", "TIME"].contains(&kind.as_str()) {
            context.note(format!("`{field}` is of the kind `{ours}`, since there is no {kind}"));
        }
        row.ignore(&["precision", "scale"]);
        fields.insert(field, ours.into());
    }
    settings.ignore(&["rootFieldType", "eventName"]);
    generator(fields, settings.limit("numberOfRecords"), context)
}

pub(super) fn random_source(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Chain {
    let names = settings.choice("fields", "a,b,c")?;
    let fields = names.split(',').map(|name| (name.trim().to_owned(), "integer".into())).collect();
    // The default is the largest long, which JavaScript has rounded so that it does not fit in one.
    let count = settings.fixed("maxRecordsToGenerate")?.and_then(|count| count.parse().ok());
    generator(fields, Ok(count.filter(|count| (1..1 << 53).contains(count))), context)
}
