//! Keeps a batch small, however much a few bytes of the file stand for. Texts are read as views of their pages, so a
//! text that many rows repeat takes no room until those rows are made into a batch.

use std::{ops::Range, sync::Arc};

use arrow_array::{Array, ArrayRef, RecordBatch, cast::AsArray};
use arrow_schema::{DataType, FieldRef};
use parquet::file::metadata::RowGroupMetaData;
use pipeline_data::Value;

pub(super) const MAX_ROW_BYTES: usize = 256 << 20;

/// The field with each text and each run of bytes in it as a view.
pub(super) fn with_views(field: &FieldRef) -> FieldRef {
    let kind = match field.data_type() {
        DataType::Utf8 => DataType::Utf8View,
        DataType::Binary => DataType::BinaryView,
        DataType::List(item) => DataType::List(with_views(item)),
        DataType::Map(entry, is_sorted) => DataType::Map(with_views(entry), *is_sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(with_views).collect()),
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(kind))
}

/// The bytes of an average row once it is decoded, as far as the group's metadata shows.
pub(super) fn decoded_row_bytes(group: &RowGroupMetaData) -> usize {
    let columns = group.columns().iter().map(|column| {
        let width = i64::from(column.column_descr().type_length()).max(8);
        column.num_values().saturating_mul(width).max(column.uncompressed_size())
    });
    (columns.fold(0, i64::saturating_add) / group.num_rows().max(1)).try_into().unwrap_or(0)
}

/// How many of the first rows fit in `most` bytes, which is at least one if there are any, and their size.
pub(super) fn first_rows(rows: &RecordBatch, most: usize) -> (usize, usize) {
    let mut count = rows.num_rows();
    loop {
        let bytes = rows.columns().iter().map(|column| bytes_of(column, 0..count)).sum();
        if bytes <= most || count <= 1 {
            return (count, bytes);
        }
        count = (count.saturating_mul(most) / bytes).clamp(1, count - 1);
    }
}

fn bytes_of(array: &ArrayRef, rows: Range<usize>) -> usize {
    // The low half of a view is its length.
    let viewed = |views: &[u128]| views[rows.clone()].iter().map(|view| *view as u32 as usize).sum();
    let nested = |parts: &[ArrayRef], offsets: Option<&[i32]>| {
        let rows =
            offsets.map_or(rows.clone(), |offsets| offsets[rows.start] as usize..offsets[rows.end] as usize);
        parts.iter().map(|part| rows.len() * size_of::<Value<'_>>() + bytes_of(part, rows.clone())).sum()
    };
    match array.data_type() {
        DataType::Utf8View => viewed(array.as_string_view().views()),
        DataType::BinaryView => viewed(array.as_binary_view().views()),
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            nested(std::slice::from_ref(list.values()), Some(list.value_offsets()))
        }
        DataType::Map(..) => nested(array.as_map().entries().columns(), Some(array.as_map().value_offsets())),
        DataType::Struct(_) => nested(array.as_struct().columns(), None),
        DataType::FixedSizeBinary(width) => rows.len() * *width as usize,
        other => rows.len() * other.primitive_width().unwrap_or(1),
    }
}
