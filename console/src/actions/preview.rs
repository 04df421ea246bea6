//! A preview as the page shows it: each stage's first records, before and after.

use pipeline_engine::{Definition, StageTrace, TraceMode};
use pipeline_report::preview::{Change, PreviewCell, PreviewField, PreviewTable, PreviewValue};
use serde_json::{Value as Json, json};

use super::lineage;
use crate::{error::ApiResult, redaction::SecretRedactor};

const RECORDS_READ: usize = 200;
const RECORDS_SHOWN: usize = 20;
const MAX_CHARACTERS: usize = 2000;

pub(super) fn run(definition: &Definition, redactor: &SecretRedactor) -> ApiResult {
    let traced = pipeline_engine::trace(definition, TraceMode::Preview(RECORDS_READ))?;
    let stages: Vec<Json> = traced.iter().map(|stage| describe(stage, definition, redactor)).collect();
    Ok(json!({"stages": stages, "sensitive": lineage::trace_sensitive_fields(definition, &traced, redactor)}))
}

fn describe(traced: &StageTrace, definition: &Definition, redactor: &SecretRedactor) -> Json {
    let cell = |cell: &PreviewCell| {
        let change = match cell.change {
            Change::None => "none",
            Change::Changed => "changed",
            Change::Added => "added",
        };
        json!({"before": value(&cell.before, redactor), "after": value(&cell.after, redactor), "change": change})
    };
    let field = |field: &PreviewField| {
        let cells: Vec<Json> = field.cells.iter().map(cell).collect();
        json!({"name": redactor.scrub(&field.name), "kind": field.kind, "cells": cells})
    };
    let scrub_all = |texts: &[String]| texts.iter().map(|text| redactor.scrub(text)).collect::<Vec<_>>();
    let outputs = traced.outputs.iter().map(|(lane, batches)| {
        let table = PreviewTable::of(&traced.input, batches, RECORDS_SHOWN, definition.environment());
        json!({
            "lane": lane,
            "count": table.count,
            "places": table.places,
            "fields": table.fields.iter().map(field).collect::<Vec<_>>(),
            "removed": scrub_all(&table.removed),
        })
    });
    let rejects = (traced.rejects.iter().take(RECORDS_SHOWN)).map(
        |reject| json!({"place": redactor.scrub(&reject.place), "cause": redactor.scrub(&reject.reason.summary())}),
    );
    json!({
        "stage": traced.stage,
        "is_reached": traced.is_reached,
        "outputs": outputs.collect::<Vec<_>>(),
        "filtered": traced.filtered,
        "rejected": traced.rejects.len(),
        "rejects": rejects.collect::<Vec<_>>(),
        "warnings": scrub_all(&traced.warnings),
        "error": traced.error.as_ref().map(|error| redactor.scrub(&error.to_string())),
    })
}

/// A value's text, or the reason why it has none.
fn value(shown: &PreviewValue, redactor: &SecretRedactor) -> Json {
    match shown {
        PreviewValue::Absent => json!({"is": "absent"}),
        PreviewValue::Null => json!({"is": "null"}),
        PreviewValue::Withheld => json!({"is": "withheld"}),
        PreviewValue::Text(text) => {
            let text = redactor.scrub(text);
            let start: String = text.chars().take(MAX_CHARACTERS).collect();
            json!({"is": if start.len() < text.len() { "cut" } else { "text" }, "text": start})
        }
    }
}
