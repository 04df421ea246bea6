//! Packs a batch's rows as bytes, and unpacks such rows into columns again.
//!
//! A row has a cell for each field that its input had shown when the row was packed. A cell is a header in LEB128,
//! followed by the content, if there is any.

use std::{collections::HashMap, sync::Arc};

use arrow_array::{ArrayRef, StringArray};
use arrow_buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use pipeline_api::{Batch, Limits, Port, Result, Source, check_field_count};
use pipeline_data::{
    Cells, Classification, Column, ColumnBuilder, Masking, Type, Value, column_type, same_name,
};

const ABSENT: usize = 0;
const NULL: usize = 1;
/// Any other header is `TEXT` or `ENCODED`, plus twice the length of the content.
const TEXT: usize = 2;
const ENCODED: usize = 3;

#[derive(Clone, Copy)]
struct PackedCell<'a> {
    header: usize,
    content: &'a [u8],
}

impl<'a> PackedCell<'a> {
    #[inline]
    fn write(mut header: usize, content: &[u8], out: &mut Vec<u8>) {
        header += content.len() * 2;
        while header >= 0x80 {
            out.push(header as u8 | 0x80);
            header >>= 7;
        }
        out.push(header as u8);
        out.extend_from_slice(content);
    }

    /// Takes the next cell from the row. Once the row has ended, every further cell is absent.
    #[inline]
    fn take(row: &mut &'a [u8]) -> Self {
        let (mut header, mut shift) = (ABSENT, 0);
        while let Some(&byte) = row.split_off_first() {
            header |= usize::from(byte & 0x7f) << shift;
            shift += 7;
            if byte < 0x80 {
                break;
            }
        }
        let (content, rest) = row.split_at(header.saturating_sub(TEXT) / 2);
        *row = rest;
        Self { header, content }
    }

    fn is_encoded(self) -> bool {
        self.header > NULL && self.header % 2 == ENCODED % 2
    }

    #[inline]
    fn value(self) -> Value<'a> {
        if self.header <= NULL {
            Value::Null
        } else if self.is_encoded() {
            Value::decode(self.content).unwrap_or_default()
        } else {
            String::from_utf8_lossy(self.content).into()
        }
    }
}

/// The values of a packed row, followed by nulls without end.
pub(crate) fn values(mut row: &[u8]) -> impl Iterator<Item = Value<'_>> {
    std::iter::repeat_with(move || PackedCell::take(&mut row).value())
}

/// A field or a header attribute in a [`RowLayout`]. `column` has its name, tag and masking, and no values.
pub(crate) struct FieldSlot {
    pub column: Column,
    pub kind: Option<Type>,
    is_attribute: bool,
}

/// The fields and attributes that the batches of one input have had so far, in the order of a packed row's cells.
#[derive(Default)]
pub(crate) struct RowLayout {
    pub slots: Vec<FieldSlot>,
    /// Each slot's index, by whether it is an attribute and by its name.
    by_name: HashMap<(bool, Arc<str>), usize>,
    /// What the batches' sources have in common.
    source: Option<Arc<Source>>,
    is_sparse: bool,
    has_rows: bool,
}

impl RowLayout {
    /// Adds the batch's fields to the layout, and returns a packer for its rows. A field is tagged if any batch tags
    /// it.
    pub(crate) fn packer<'a>(&mut self, batch: &'a Batch) -> Result<RowPacker<'a>> {
        let mut packer = RowPacker { columns: Vec::new(), scratch: Vec::new() };
        // A batch with no rows decides the layout only until a batch with rows arrives.
        if !self.has_rows {
            *self = Self { has_rows: !batch.is_empty(), ..Self::default() };
        } else if batch.is_empty() {
            return Ok(packer);
        }
        self.is_sparse |= batch.is_sparse;
        self.source = Some(
            self.source.take().map_or_else(|| batch.source.clone(), |seen| seen.in_common(&batch.source)),
        );
        for (is_attribute, columns) in [(false, &batch.columns), (true, &batch.attributes)] {
            for column in columns {
                let slot = self.slot_for(column, is_attribute, batch);
                packer.columns.resize(self.slots.len(), None);
                packer.columns[slot] = Some((column, column.cells()));
            }
        }
        check_field_count(self.slots.iter().filter(|slot| !slot.is_attribute).count()).map(|()| packer)
    }

    fn slot_for(&mut self, column: &Column, is_attribute: bool, batch: &Batch) -> usize {
        // A field is the same field if one file's header differs from another's only in letter case.
        let differs_only_in_case = |slot: &FieldSlot| {
            !(is_attribute || slot.is_attribute || batch.is_sparse)
                && same_name(&slot.column.name, &column.name)
                && batch.field_names().filter(|name| same_name(name, &column.name)).count() == 1
        };
        let name = (is_attribute, column.name.clone());
        let Some(index) =
            self.by_name.get(&name).copied().or_else(|| self.slots.iter().position(differs_only_in_case))
        else {
            let blank = Column { absent: None, ..column.with_values(ColumnBuilder::new(None, 0).finish()) };
            self.slots.push(FieldSlot { column: blank, kind: column_type(&column.values), is_attribute });
            self.by_name.insert(name, self.slots.len() - 1);
            return self.slots.len() - 1;
        };
        let FieldSlot { column: known, kind, .. } = &mut self.slots[index];
        // A column that has only nulls does not affect the notation.
        if !column.values.data_type().is_null() {
            known.notation = kind.map_or(column.notation, |_| known.notation.in_common(column.notation));
        }
        *kind = kind.or(column_type(&column.values));
        if let Some(tag) = &column.tag {
            tag.add_to(&mut known.tag);
        }
        known.declared = Classification::in_common(known.declared.take(), column.declared.clone());
        known.masking = known.masking.take().into_iter().chain(column.masking.clone()).reduce(Masking::and);
        index
    }

    /// Makes a batch of the rows, and empties `rows`. A missing row has null fields and no attributes.
    pub(crate) fn unpack(&self, rows: &mut PackedRows) -> Result<Batch> {
        let mut start = 0;
        let mut remainders: Vec<Option<&[u8]>> = (rows.ends.iter())
            .map(|end| end.map(|end| &rows.bytes[std::mem::replace(&mut start, end)..end]))
            .collect();
        let source = self.source.clone().unwrap_or_default();
        let mut batch = Batch::new(Vec::new(), source, vec![0; remainders.len()]);
        // An input that sent no batch could have had any fields.
        batch.is_sparse = self.is_sparse || self.source.is_none();
        let mut cells = Vec::with_capacity(remainders.len());
        for FieldSlot { column, kind, is_attribute } in &self.slots {
            let missing = PackedCell { header: if *is_attribute { ABSENT } else { NULL }, content: &[] };
            cells.clear();
            cells.extend(remainders.iter_mut().map(|rest| rest.as_mut().map_or(missing, PackedCell::take)));
            let absent = BooleanBuffer::collect_bool(cells.len(), |row| cells[row].header == ABSENT);
            let column = column.with_values(array_of(&cells, *kind)?).with_absent(absent);
            let columns = if *is_attribute { &mut batch.attributes } else { &mut batch.columns };
            columns.push(column);
        }
        rows.ends.clear();
        rows.bytes.clear();
        Ok(batch)
    }
}

fn array_of(cells: &[PackedCell<'_>], kind: Option<Type>) -> Result<ArrayRef> {
    if kind != Some(Type::String) || cells.iter().any(|cell| cell.is_encoded()) {
        return Ok(ColumnBuilder::collect(kind, cells.iter().map(|cell| cell.value())));
    }
    let offsets = OffsetBuffer::<i32>::from_lengths(cells.iter().map(|cell| cell.content.len()));
    let mut text = Vec::with_capacity(offsets[cells.len()] as usize);
    cells.iter().for_each(|cell| text.extend_from_slice(cell.content));
    let nulls = NullBuffer::new(BooleanBuffer::collect_bool(cells.len(), |row| cells[row].header > NULL));
    let nulls = (nulls.null_count() > 0).then_some(nulls);
    Ok(Arc::new(StringArray::try_new(offsets, text.into(), nulls)?))
}

pub(crate) struct RowPacker<'a> {
    /// For each slot of the layout, the batch's column, if the batch has one.
    columns: Vec<Option<(&'a Column, Cells<'a>)>>,
    scratch: Vec<u8>,
}

impl RowPacker<'_> {
    #[inline]
    pub(crate) fn pack(&mut self, row: usize, out: &mut Vec<u8>) {
        for column in &self.columns {
            match column {
                Some((_, cells)) if !cells.is_null(row) => match cells.as_text() {
                    Some(texts) => PackedCell::write(TEXT, texts.value(row).as_bytes(), out),
                    None => {
                        self.scratch.clear();
                        cells.get(row).encode(&mut self.scratch);
                        PackedCell::write(ENCODED, &self.scratch, out);
                    }
                },
                Some((column, _)) if !column.is_absent(row) => PackedCell::write(NULL, &[], out),
                _ => PackedCell::write(ABSENT, &[], out),
            }
        }
    }
}

/// Packed rows that are collected to become a batch.
#[derive(Default)]
pub(crate) struct PackedRows {
    bytes: Vec<u8>,
    /// Where each row ends in `bytes`. `None` is a missing row: the other half of a join's record that has no match.
    ends: Vec<Option<usize>>,
}

impl PackedRows {
    #[inline]
    pub(crate) fn push(&mut self, row: Option<&[u8]>) {
        self.bytes.extend_from_slice(row.unwrap_or_default());
        self.ends.push(row.map(|_| self.bytes.len()));
    }

    #[inline]
    pub(crate) fn is_full(&self, limits: &Limits) -> bool {
        self.ends.len() >= limits.batch_rows || self.bytes.len() >= limits.batch_bytes
    }

    /// Adds a row, and emits the rows as a batch once there are enough.
    #[inline]
    pub(crate) fn emit(&mut self, row: &[u8], layout: &RowLayout, port: &mut dyn Port) -> Result<()> {
        self.push(Some(row));
        if self.is_full(&port.workspace().limits) { port.emit(layout.unpack(self)?) } else { Ok(()) }
    }
}
