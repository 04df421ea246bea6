//! Any bytes under any settings give the same records, or an error, whatever the size of a batch.

#![no_main]

use libfuzzer_sys::fuzz_target;
use pipeline_api::{Limits, Output, Result, Source, format::SettingFaults};
use pipeline_formats::{Decoders, FormatId, ReadSettings};
use serde_json::{Map, Value as Json, json};

/// Each bit of `choices` adds one setting.
fn decoders(choices: u16) -> Option<Decoders> {
    let settings = [
        ("delimiter", json!(",")),
        ("delimiter", json!(" ")),
        ("header", json!(false)),
        ("skip_lines", json!(1)),
        ("columns", json!(["a", "b"])),
        ("quote", json!("")),
        ("escape", json!("\\")),
        ("comment", json!("#")),
        ("null", json!("N")),
        ("encoding", json!("windows-1252")),
    ];
    let chosen = settings.into_iter().enumerate().filter(|(bit, _)| choices >> bit & 1 == 1);
    let chosen: Map<_, _> = chosen.map(|(_, (key, value))| (key.to_owned(), value)).collect();
    let settings: ReadSettings = serde_json::from_value(Json::Object(chosen)).ok()?;
    Some(settings.build(&mut SettingFaults::default()))
}

fn records(decoders: &Decoders, format: FormatId, bytes: &[u8], batch_rows: usize) -> Result<Vec<String>> {
    let mut reader = decoders.open(format, bytes.to_vec().into(), Source::file("a.csv"), false)?;
    let mut records = Vec::new();
    while let Some(batch) = reader.read(Limits { batch_rows, ..Limits::default() }, &mut Output::default())? {
        for row in 0..batch.len() {
            let cells: Vec<_> = batch.columns.iter().map(|column| column.cells().get(row)).collect();
            records.push(format!("{cells:?}"));
        }
    }
    Ok(records)
}

fuzz_target!(|input: (u16, &[u8])| {
    let (choices, bytes) = input;
    if let (Some(decoders), Ok(csv)) = (decoders(choices), serde_json::from_value(json!("csv"))) {
        assert_eq!(records(&decoders, csv, bytes, 1).ok(), records(&decoders, csv, bytes, 1000).ok());
    }
});
