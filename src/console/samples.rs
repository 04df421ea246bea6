//! A preview as the page shows it: each stage's first records, before and after.

use pipeline_engine::{Definition, Traced, Trial};
use serde_json::{Value as Json, json};

use super::{lineage, problem::Answer, veil::Veil};
use crate::preview::{Cell, Change, Field, Sheet, Shown};

const RECORDS_READ: usize = 200;
const RECORDS_SHOWN: usize = 20;
const MOST_CHARACTERS: usize = 2000;

pub(super) fn take(definition: &Definition, veil: &Veil) -> Answer {
    let traced = pipeline_engine::trace(definition, Trial::Preview(RECORDS_READ))?;
    let stages: Vec<Json> = traced.iter().map(|stage| describe(stage, definition, veil)).collect();
    Ok(json!({"stages": stages, "sensitive": lineage::follow(definition, &traced, veil)}))
}

fn describe(traced: &Traced, definition: &Definition, veil: &Veil) -> Json {
    let cell = |cell: &Cell| {
        let change = match cell.change {
            Change::None => "none",
            Change::Changed => "changed",
            Change::Added => "added",
        };
        json!({"before": value(&cell.before, veil), "after": value(&cell.shown, veil), "change": change})
    };
    let field = |field: &Field| {
        let cells: Vec<Json> = field.cells.iter().map(cell).collect();
        json!({"name": veil.scrub(&field.name), "kind": field.kind, "cells": cells})
    };
    let scrub_all = |texts: &[String]| texts.iter().map(|text| veil.scrub(text)).collect::<Vec<_>>();
    let outputs = traced.outputs.iter().map(|(lane, batches)| {
        let sheet = Sheet::of(&traced.input, batches, RECORDS_SHOWN, definition.environment());
        json!({
            "lane": lane,
            "count": sheet.count,
            "places": sheet.places,
            "fields": sheet.fields.iter().map(field).collect::<Vec<_>>(),
            "removed": scrub_all(&sheet.removed),
        })
    });
    let rejects = (traced.rejects.iter().take(RECORDS_SHOWN)).map(
        |reject| json!({"place": veil.scrub(&reject.place), "cause": veil.scrub(&reject.reason.summary())}),
    );
    json!({
        "stage": traced.stage,
        "is_reached": traced.is_reached,
        "outputs": outputs.collect::<Vec<_>>(),
        "filtered": traced.filtered,
        "rejected": traced.rejects.len(),
        "rejects": rejects.collect::<Vec<_>>(),
        "warnings": scrub_all(&traced.warnings),
        "error": traced.error.as_ref().map(|error| veil.scrub(&error.to_string())),
    })
}

/// Text, or why there is none.
fn value(shown: &Shown, veil: &Veil) -> Json {
    match shown {
        Shown::Absent => json!({"is": "absent"}),
        Shown::Null => json!({"is": "null"}),
        Shown::Withheld => json!({"is": "withheld"}),
        Shown::Text(text) => {
            let text = veil.scrub(text);
            let start: String = text.chars().take(MOST_CHARACTERS).collect();
            json!({"is": if start.len() < text.len() { "cut" } else { "text" }, "text": start})
        }
    }
}
