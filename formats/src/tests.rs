//! Runs every format in the list through the same checks, in memory.

use std::{io::Cursor, sync::Arc};

use pipeline_api::{
    Batch, Limits, Output, Result, Source,
    format::{BatchReader, Compression, Draft, FieldSet, Header, Input, SettingFaults},
};
use pipeline_data::{Column, ColumnBuilder, Fault, Value};
use serde_json::{Value as Json, json};

use crate::{
    FormatId, OutputFormat, ReadSettings, WriteSettings,
    text::{Fields, RecordReader, RecordSyntax, TextBuffer},
};

const ONE_ROW: Limits = Limits { batch_rows: 1, batch_bytes: 1 << 20, commit_rows: u64::MAX, memory: 0 };

fn named(name: &str) -> FormatId {
    serde_json::from_value(json!(name)).unwrap()
}

fn output_format(
    format: FormatId,
    compression: Option<Compression>,
    settings: Json,
) -> (Result<OutputFormat, String>, SettingFaults) {
    let mut faults = SettingFaults::default();
    let settings: WriteSettings = serde_json::from_value(settings).unwrap();
    (settings.build(format, compression, &mut faults), faults)
}

/// The formats that this build can write.
fn writable(compression: Option<Compression>) -> Vec<(FormatId, OutputFormat)> {
    let build = |format| Some((format, output_format(format, compression, json!({})).0.ok()?));
    let formats: Vec<_> = FormatId::all().filter_map(build).collect();
    assert!(formats.len() >= 4);
    formats
}

fn batch(columns: &[(&str, &[&str])]) -> Batch {
    let column = |(name, cells): &(&str, &[&str])| {
        Column::new(*name, ColumnBuilder::collect(None, cells.iter().map(|cell| Value::from(*cell))))
    };
    Batch::new(columns.iter().map(column).collect(), Arc::default(), vec![1; columns[0].1.len()])
}

/// Three records in two batches, of which the second brings a new field.
fn sample() -> [Batch; 2] {
    [
        batch(&[("name", &["Ada", "Zoë"]), ("city", &["Leeds", "Graz"])]),
        batch(&[("name", &["Bo"]), ("city", &["Oslo"]), ("pet", &["cat"])]),
    ]
}

const SAMPLE: [&str; 3] = ["name=Ada city=Leeds", "name=Zoë city=Graz", "name=Bo city=Oslo pet=cat"];

/// The draft, and the finished output.
fn encode(format: &OutputFormat, batches: &[Batch]) -> (Vec<u8>, Vec<u8>) {
    let (mut draft, mut finished) = (Vec::new(), Vec::new());
    let mut header = Header::default();
    for batch in batches {
        let mut piece = Vec::new();
        format.encoder.append(batch, &mut header, &mut piece).unwrap();
        draft.extend(piece);
    }
    let rows = batches.iter().map(|batch| batch.len() as u64).sum();
    format.finish(Draft { bytes: &mut Cursor::new(&draft), header: &header, rows }, &mut finished).unwrap();
    (draft, finished)
}

fn open(format: FormatId, bytes: &[u8]) -> Result<Box<dyn BatchReader>> {
    let decoders = ReadSettings::default().build(&mut SettingFaults::default());
    decoders.open(format, bytes.to_vec().into(), Source::rows("a message"), false)
}

/// Each remaining record as `name=value` pairs, without its nulls.
fn records(reader: &mut dyn BatchReader, output: &mut Output) -> Vec<String> {
    let mut records = Vec::new();
    while let Some(batch) = reader.read(Limits::default(), output).unwrap() {
        for row in 0..batch.len() {
            let filled = batch.columns.iter().filter(|column| !column.cells().is_null(row));
            let pairs =
                filled.map(|column| format!("{}={}", column.name, column.cells().get(row).into_text()));
            records.push(pairs.collect::<Vec<_>>().join(" "));
        }
    }
    records
}

#[test]
fn what_is_encoded_decodes_under_every_compression() {
    for compression in [None, Some(Compression::None), Some(Compression::Gzip), Some(Compression::Zstd)] {
        for (id, format) in writable(compression) {
            let name = format!("a.{}", format.extension());
            assert_eq!(FormatId::of_file(&name), Some(id));
            let mut reader = open(id, &encode(&format, &sample()).1).unwrap();
            assert_eq!(records(&mut *reader, &mut Output::default()), SAMPLE, "{name}");
        }
    }
}

#[test]
fn a_new_reader_resumes_only_in_the_same_input() {
    for (id, format) in writable(None) {
        let (_, bytes) = encode(&format, &sample());
        let mut first = open(id, &bytes).unwrap();
        first.read(ONE_ROW, &mut Output::default()).unwrap();
        let mut second = open(id, &bytes).unwrap();
        assert!(second.resume(first.position()).unwrap());
        assert_eq!(records(&mut *second, &mut Output::default()), SAMPLE[1..], "{}", format.extension());
        let (_, other) = encode(&format, &sample()[1..]);
        assert!(!open(id, &other).unwrap().resume(first.position()).unwrap(), "{}", format.extension());
    }
}

#[test]
fn formats_have_the_properties_that_they_declare() {
    for (id, format) in writable(None) {
        let (draft, finished) = encode(&format, &sample()[..1]);
        assert!(draft == finished || !format.properties.is_appendable, "{}", format.extension());
        let batch = open(id, &finished).unwrap().read(ONE_ROW, &mut Output::default()).unwrap().unwrap();
        let fields =
            if batch.is_sparse { FieldSet::Sparse(batch.columns[0].notation) } else { FieldSet::Fixed };
        assert_eq!(fields, format.properties.fields, "{}", format.extension());
    }
}

#[test]
fn a_setting_of_another_format_is_a_fault_unless_it_has_its_default() {
    let is_faulty = |name, settings| output_format(named(name), None, settings).1 != SettingFaults::default();
    assert!(is_faulty("jsonl", json!({"header": true})));
    assert!(is_faulty("jsonl", json!({"defuse_formulas": true})));
    assert!(!is_faulty("jsonl", json!({"defuse_formulas": false, "null": null})));
    assert!(!is_faulty("tsv", json!({"header": false})));
}

#[test]
fn only_a_format_with_a_header_assumes_one_and_only_without_a_setting() {
    let assumes = |name, settings| {
        let settings: ReadSettings = serde_json::from_value(settings).unwrap();
        settings.build(&mut SettingFaults::default()).assumes_header(named(name))
    };
    assert!(assumes("csv", json!({})) && assumes("excel", json!({})));
    assert!(!assumes("tsv", json!({"header": true})) && !assumes("csv", json!({"columns": ["a"]})));
    assert!(!assumes("jsonl", json!({})));
}

#[test]
fn a_syntax_of_lines_needs_only_to_parse() {
    struct Words;
    impl RecordSyntax for Words {
        fn parse(&mut self, record: &str) -> Result<Fields, Fault> {
            Ok(vec![("word".into(), record.to_owned().into())])
        }
    }
    let payload = b"one\r\n\r\n two\nfar too long\n\xff\nend".to_vec().into();
    let input = Input {
        payload,
        source: Source::file("a"),
        encoding: None,
        max_record_bytes: 5,
        is_sensitive: false,
        has_trailer: false,
    };
    let mut reader = RecordReader::boxed(TextBuffer::open(input).unwrap(), Words);
    let mut output = Output::default();
    assert_eq!(records(&mut *reader, &mut output), ["word=one", "word= two", "word=end"]);
    assert!(output.first_reject().unwrap().contains("line 4"));
}

#[cfg(feature = "parquet")]
#[test]
fn a_draft_of_batches_that_is_cut_short_is_not_finished() {
    let format = output_format(named("parquet"), None, json!({})).0.unwrap();
    let (whole, _) = encode(&format, &sample());
    let (first_batch, _) = encode(&format, &sample()[..1]);
    for length in [first_batch.len(), first_batch.len() + 20, whole.len() - 20] {
        let draft = Draft { bytes: &mut Cursor::new(&whole[..length]), header: &Header::default(), rows: 3 };
        assert!(format.finish(draft, Vec::new()).unwrap_err().to_string().contains("the staged records"));
    }
}

#[cfg(feature = "excel")]
#[test]
fn a_workbook_is_decoded_from_memory() {
    let read = |bytes: &[u8]| records(&mut *open(named("excel"), bytes).unwrap(), &mut Output::default());
    let modern = read(include_bytes!("../../tests/cases/customers.xlsx"));
    assert!(!modern.is_empty());
    assert!(!read(include_bytes!("../../tests/cases/customers.xls")).is_empty());
}

#[cfg(not(any(feature = "parquet", feature = "excel")))]
#[test]
fn a_format_that_was_left_out_names_its_feature() {
    for name in ["parquet", "excel"] {
        assert!(open(named(name), b"").err().unwrap().message.contains(&format!("feature `{name}`")));
    }
}
