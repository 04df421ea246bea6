//! Any bytes in Avro, XML or fixed width, and any copybook, give the same records or an error at any size of batch.

#![no_main]

use libfuzzer_sys::fuzz_target;
use pipeline_api::{Limits, Output, Source, format::SettingFaults};
use pipeline_formats::ReadSettings;
use serde_json::{Value as Json, json};

const MAX_RECORDS: usize = 1000;

fn records(format: &str, settings: &Json, bytes: &[u8], batch_rows: usize) -> Option<Vec<String>> {
    let decoders =
        serde_json::from_value::<ReadSettings>(settings.clone()).ok()?.build(&mut SettingFaults::default());
    let format = serde_json::from_value(json!(format)).ok()?;
    let mut reader = decoders.open(format, bytes.to_vec().into(), Source::file("a"), false).ok()?;
    let (mut records, limits) = (Vec::new(), Limits { batch_rows, ..Limits::default() });
    while let Some(batch) = reader.read(limits, &mut Output::default()).ok()? {
        for row in 0..batch.len() {
            let present = batch.columns.iter().filter(|column| !column.is_absent(row));
            let mut cells: Vec<_> = present
                .map(|column| format!("{}={}", column.name, column.cells().get(row).into_text()))
                .collect();
            cells.sort();
            records.push(cells.concat());
        }
        if reader.position().line > MAX_RECORDS as u64 {
            return None;
        }
    }
    Some(records)
}

/// Avro's encoding of some bytes, for up to 8,191 of them.
fn counted(bytes: &[u8]) -> Vec<u8> {
    [&[(bytes.len() << 1) as u8 | 0x80, (bytes.len() >> 6) as u8], bytes].concat()
}

// The input is a byte that chooses the format, a schema or a copybook, a NUL, and the data.
fuzz_target!(|input: &[u8]| {
    let Some((choice, rest)) = input.split_first() else { return };
    let mut parts = rest.splitn(2, |byte| *byte == 0);
    let (layout, data) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let copybook = String::from_utf8_lossy(layout);
    let container = || {
        [b"Obj\x01\x02\x16avro.schema", &counted(layout)[..], &[0; 17], &[2], &counted(data), &[0; 16]]
            .concat()
    };
    let (format, settings, bytes) = match choice % 6 {
        0 => ("avro", json!({}), container()),
        1 => ("avro", json!({"schema": copybook}), container()),
        2 => ("avro", json!({}), rest.to_vec()),
        3 => ("xml", json!({}), rest.to_vec()),
        4 => ("fixed", json!({"copybook": copybook}), data.to_vec()),
        _ => ("fixed", json!({"copybook": copybook, "encoding": "cp037", "framing": "rdw"}), data.to_vec()),
    };
    if let [Some(one), Some(many)] = [1, 100].map(|batch_rows| records(format, &settings, &bytes, batch_rows))
    {
        assert_eq!(one, many);
    }
});
