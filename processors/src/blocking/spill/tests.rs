use std::sync::Arc;

use arrow_buffer::BooleanBuffer;
use pipeline_api::{Batch, Limits, Stop, Workspace};
use pipeline_data::{Column, ColumnBuilder, Decimal, Tag, Value};

use super::*;

type Owned = (Vec<u8>, Vec<u8>);

fn workspace() -> Workspace {
    Workspace::new(Limits::default(), 1, std::env::temp_dir(), Stop::default())
}

/// Scrambled records with many equal keys. The keys share a long prefix, and each row holds its serial number.
fn scrambled(count: u32, shared_bytes: usize) -> Vec<Owned> {
    let record = |serial: u32| {
        let key = [&vec![7; shared_bytes][..], &(serial * 7919 % 211).to_be_bytes()].concat();
        (key, serial.to_be_bytes().repeat(1 + serial as usize % 5))
    };
    (0..count).map(record).collect()
}

/// Checks the sorter against the standard library's stable sort. Returns the bytes that it spilled.
fn check_sort(mut records: Vec<Owned>, memory: usize) -> u64 {
    let workspace = workspace();
    let mut sorter = ExternalSorter::new(&workspace, memory);
    for (key, row) in &records {
        sorter.push(PackedRecord { key, row }).unwrap();
    }
    let mut sorted = Vec::new();
    let collect = |record: PackedRecord<'_>| {
        sorted.push((record.key.to_vec(), record.row.to_vec()));
        Ok(())
    };
    sorter.finish().unwrap().for_each(collect).unwrap();
    records.sort_by(|(left, _), (right, _)| left.cmp(right));
    assert!(sorted == records, "the order differs with {memory} bytes of memory");
    workspace.spilled()
}

#[test]
fn the_sort_is_stable_in_memory_and_after_one_merge_or_several() {
    // The keys differ just before, across and after the ends of the prefixes that are compared as numbers.
    for shared_bytes in [0, 7, 8, 12, 13, 40, 41, 60] {
        let records = scrambled(3000, shared_bytes);
        let bytes: u64 = records.iter().map(|(key, row)| (8 + key.len() + row.len()) as u64).sum();
        assert_eq!(check_sort(records.clone(), 1 << 20), 0);
        // Two runs are merged as they are read. Many more are merged in passes, each of which writes every record
        // again.
        assert_eq!(check_sort(records.clone(), (bytes as usize + 3000 * 32) * 2 / 3), bytes);
        assert!(check_sort(records, 10_000) >= 3 * bytes);
    }
}

#[test]
fn records_larger_than_a_block_or_than_the_memory_are_sorted() {
    let mut records = scrambled(40, 0);
    for index in [0, 17, 18, 39] {
        records[index].1 = vec![index as u8; 300_000];
    }
    assert_eq!(check_sort(records.clone(), 16 << 20), 0);
    assert!(check_sort(records, 100_000) > 0);
}

#[test]
fn a_spill_buffer_gives_back_its_file_and_then_its_tail_until_it_is_cleared() {
    let workspace = workspace();
    let mut buffer = SpillBuffer::new(&workspace, 100);
    for records in [scrambled(50, 3), scrambled(23, 0), scrambled(1, 0)] {
        buffer.clear();
        for (key, row) in &records {
            buffer.push(PackedRecord { key, row }).unwrap();
        }
        let mut read = Vec::new();
        let collect = |record: PackedRecord<'_>| {
            read.push((record.key.to_vec(), record.row.to_vec()));
            Ok(())
        };
        buffer.for_each(collect).unwrap();
        assert_eq!(read, records);
    }
    assert!(workspace.spilled() > 0);
}

fn column(name: &str, values: &[Value<'_>]) -> Column {
    Column::new(name, ColumnBuilder::collect(None, values.iter().cloned()))
}

fn batch(columns: Vec<Column>) -> Batch {
    let rows = columns[0].values.len();
    Batch::new(columns, Arc::default(), vec![0; rows])
}

fn pack(batches: &[Batch]) -> (RowLayout, PackedRows) {
    let (mut layout, mut rows) = (RowLayout::default(), PackedRows::default());
    for batch in batches {
        let mut packer = layout.packer(batch).unwrap();
        for index in 0..batch.len() {
            let mut row = Vec::new();
            packer.pack(index, &mut row);
            rows.push(Some(&row));
        }
    }
    (layout, rows)
}

/// `None` for a row that lacks the field.
fn contents(column: &Column) -> Vec<Option<Value<'_>>> {
    (0..column.values.len()).map(|row| (!column.is_absent(row)).then(|| column.cells().get(row))).collect()
}

#[test]
fn packed_rows_keep_each_value_and_tell_empty_from_null_from_absent() {
    // A cell's header takes a second byte at a length of 63, and a third at 8191.
    let texts = [0, 62, 63, 8190, 8191].map(|length| Value::from("x".repeat(length)));
    let mixed =
        [Value::Null, "é".into(), 7.into(), Decimal::parse("1.50").into(), Value::List(vec![Value::Null])];
    let sparse = column("sparse", &[Value::Null, Value::Null, "".into(), Value::Null, "a".into()])
        .with_absent(BooleanBuffer::from(vec![true, false, false, true, false]));
    let (layout, mut rows) = pack(&[batch(vec![column("text", &texts), column("mixed", &mixed), sparse])]);
    let unpacked = layout.unpack(&mut rows).unwrap();
    assert_eq!(contents(&unpacked.columns[0]), texts.map(Some));
    assert_eq!(contents(&unpacked.columns[1]), mixed.map(Some));
    assert_eq!(
        contents(&unpacked.columns[2]),
        [None, Some(Value::Null), Some("".into()), None, Some("a".into())]
    );
    assert!(layout.unpack(&mut rows).unwrap().is_empty());
}

#[test]
fn batches_with_different_fields_share_one_layout() {
    let first = batch(vec![column("id", &[1.into()]), column("old", &["a".into()])]);
    let second = batch(vec![
        column("new", &[true.into()]),
        column("ID", &["two".into()]).with_tag(Some(Tag::from("ssn"))),
    ]);
    let empty = batch(vec![column("never", &[])]);
    let (layout, mut rows) = pack(&[empty.clone(), first, second, empty]);
    // The other half of a join's record that has no match.
    rows.push(None);
    let unpacked = layout.unpack(&mut rows).unwrap();
    assert_eq!(unpacked.field_names().collect::<Vec<_>>(), ["id", "old", "new"]);
    assert_eq!(contents(&unpacked.columns[0]), [Some(1.into()), Some("two".into()), Some(Value::Null)]);
    assert_eq!(contents(&unpacked.columns[1]), [Some("a".into()), None, Some(Value::Null)]);
    assert_eq!(contents(&unpacked.columns[2]), [None, Some(true.into()), Some(Value::Null)]);
    assert_eq!(unpacked.columns[0].tag, Some(Tag::from("ssn")));
}
