use pipeline_api::{
    Limits, Output, Source,
    format::{Decoder, Input, SettingFaults},
};
use pipeline_data::{Column, ColumnBuilder, Value};
use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::{
    CsvReadSettings,
    tokenizer::{CsvDialect, RowKind, Tokens},
    writer::CsvWriter,
};

const PLAIN: CsvDialect = CsvDialect {
    delimiter: b',',
    quote: Some(b'"'),
    escape: None,
    comment: None,
    numbers_rows: false,
    is_spaced: false,
};

fn config() -> Config {
    Config { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Each row's kind, line and cells, with the buffer growing `step` bytes at a time.
fn tokenize(text: &[u8], step: usize) -> Vec<(RowKind, u64, Vec<Vec<u8>>)> {
    let (mut rows, mut tokens, mut start, mut end, mut lines) = (Vec::new(), Tokens::default(), 0, 0, 0);
    while start < text.len() {
        end = text.len().min(end + step);
        let buffer = &text[start..end];
        tokens.scan(buffer, end == text.len(), usize::MAX, PLAIN);
        for row in tokens.rows.iter().filter(|row| !tokens.span(row).is_empty()) {
            let cells =
                (0..row.width()).map(|index| PLAIN.unquote(&buffer[tokens.cell(row, index)]).into_owned());
            rows.push((row.kind, lines + row.line, cells.collect()));
        }
        (start, lines) = (start + tokens.length, lines + tokens.lines);
    }
    rows
}

fn csv_core_rows(mut text: &[u8]) -> Vec<Vec<Vec<u8>>> {
    let (mut reader, mut rows, mut row, mut cell) =
        (csv_core::Reader::new(), Vec::new(), Vec::new(), Vec::new());
    loop {
        let mut out = [0; 1024];
        let (result, read, written) = reader.read_field(text, &mut out);
        text = &text[read..];
        cell.extend_from_slice(&out[..written]);
        match result {
            csv_core::ReadFieldResult::End => return rows,
            csv_core::ReadFieldResult::Field { record_end } => {
                row.push(std::mem::take(&mut cell));
                rows.extend(record_end.then(|| std::mem::take(&mut row)));
            }
            _ => {}
        }
    }
}

fn sound_csv() -> impl Strategy<Value = String> {
    let cell = prop_oneof!["([aé ][a\"é ]{0,20})?", "\"([a,\n\r ]|\"\"){0,30}\""];
    vec((vec(cell, 1..5), "\n|\r\n|\r"), 0..8)
        .prop_map(|rows| rows.into_iter().map(|(cells, end)| cells.join(",") + &end).collect())
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn agrees_with_csv_core_at_every_buffer_size(text in sound_csv(), cut_line_end in any::<bool>()) {
        let text = if cut_line_end { text.trim_end_matches(['\r', '\n']) } else { &text }.as_bytes();
        let expected = csv_core_rows(text);
        for step in (1..=8).chain([63, 64, 65, text.len() + 1]) {
            let rows: Vec<_> = tokenize(text, step).into_iter().map(|(_, _, cells)| cells).collect();
            prop_assert_eq!(&rows, &expected);
        }
    }

    #[test]
    fn broken_input_reads_the_same_at_every_buffer_size(text in "[a,\"\n\r ]{0,90}") {
        let whole = tokenize(text.as_bytes(), 1000);
        for step in 1..=text.len() {
            prop_assert_eq!(&tokenize(text.as_bytes(), step), &whole);
        }
    }

    #[test]
    fn what_is_written_reads_back(cells in vec(proptest::option::of("[a,;\"\n\r é]{0,40}|[ab]{1,3}|[ab]{30,34}"), 1..20), skipped in 0..2usize, batch_rows in 1..8usize, batch_bytes in 1..200usize) {
        let ids = Column::new("id", ColumnBuilder::collect(None, (0..cells.len() as i64).map(Value::Long)));
        let texts = Column::new("text", ColumnBuilder::collect(None, cells.iter().map(|cell| cell.as_deref().into())));
        let cells = &cells[skipped..];
        let columns = [ids, texts].map(|column| column.with_values(column.values.slice(skipped, cells.len())));
        let (writer, mut file) = (CsvWriter::new(b',', false, None), Vec::new());
        writer.write_header(&["id".into(), "text".into()], &mut file);
        writer.write_rows(&columns, cells.len(), &mut file);

        let input = Input { payload: file.into(), source: Source::file("a.csv"), encoding: None, max_record_bytes: 1000, is_sensitive: false, has_trailer: false };
        let mut reader = CsvReadSettings::default().build(&mut SettingFaults::default()).open(input).unwrap();
        let mut read = Vec::new();
        while let Some(batch) = reader.read(Limits { batch_rows, batch_bytes, ..Limits::default() }, &mut Output::default()).unwrap() {
            read.extend((0..batch.len()).map(|row| batch.columns[1].cells().get(row).as_str().map(str::to_owned)));
        }
        prop_assert_eq!(read, cells);
    }
}
