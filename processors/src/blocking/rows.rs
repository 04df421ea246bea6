//! Packs a batch's rows as bytes, and makes columns of such rows again.
//!
//! A row has a cell for each field that its input had shown by then. A cell is a header, in LEB128, and any content.

use std::{collections::HashMap, sync::Arc};

use arrow_array::{ArrayRef, StringArray};
use arrow_buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use pipeline_api::{Batch, Limits, Port, Result, Source};
use pipeline_data::{Cells, Column, ColumnBuilder, Declared, Masking, Type, Value, column_type, same_name};

const ABSENT: usize = 0;
const NULL: usize = 1;
/// Any other header is one of these, plus twice the length of the content.
const TEXT: usize = 2;
const ENCODED: usize = 3;

#[derive(Clone, Copy)]
struct Cell<'a> {
    header: usize,
    content: &'a [u8],
}

impl<'a> Cell<'a> {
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

    /// A row that has ended lacks the field.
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
        let content;
        (content, *row) = row.split_at(header.saturating_sub(TEXT) / 2);
        Self { header, content }
    }

    fn is_encoded(self) -> bool {
        self.header > NULL && self.header % 2 == ENCODED % 2
    }

    #[inline]
    fn value(self) -> Value<'a> {
        match self.header {
            ABSENT | NULL => Value::Null,
            _ if self.is_encoded() => Value::decode(self.content).unwrap_or_default(),
            _ => String::from_utf8_lossy(self.content).into(),
        }
    }
}

/// The values of a packed row, and then nulls.
pub(super) fn values(mut row: &[u8]) -> impl Iterator<Item = Value<'_>> {
    std::iter::repeat_with(move || Cell::take(&mut row).value())
}

/// A field or a header attribute: all that is known of it but its values.
pub(super) struct Slot {
    pub column: Column,
    pub kind: Option<Type>,
    is_attribute: bool,
}

/// What the batches of one input have shown so far.
#[derive(Default)]
pub(super) struct Shape {
    pub slots: Vec<Slot>,
    by_name: HashMap<(bool, Arc<str>), usize>,
    /// What their sources have in common.
    source: Option<Arc<Source>>,
    is_sparse: bool,
    has_rows: bool,
}

impl Shape {
    /// Takes note of the batch's fields. One that any batch tags is tagged.
    pub(super) fn packer<'a>(&mut self, batch: &'a Batch) -> Packer<'a> {
        let mut packer = Packer { columns: Vec::new(), scratch: Vec::new() };
        // A batch with no rows has a say only until one with rows comes.
        match (self.has_rows, batch.is_empty()) {
            (true, true) => return packer,
            (true, false) => {}
            (false, _) => *self = Self { has_rows: !batch.is_empty(), ..Self::default() },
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
        packer
    }

    fn slot_for(&mut self, column: &Column, is_attribute: bool, batch: &Batch) -> usize {
        // One file's header may differ from another's in letter case.
        let is_respelt = |slot: &Slot| {
            !(is_attribute || slot.is_attribute || batch.is_sparse)
                && same_name(&slot.column.name, &column.name)
                && batch.field_names().filter(|name| same_name(name, &column.name)).count() == 1
        };
        let name = (is_attribute, column.name.clone());
        let Some(index) = self.by_name.get(&name).copied().or_else(|| self.slots.iter().position(is_respelt))
        else {
            let blank = Column { absent: None, ..column.with_values(ColumnBuilder::new(None, 0).finish()) };
            self.slots.push(Slot { column: blank, kind: column_type(&column.values), is_attribute });
            self.by_name.insert(name, self.slots.len() - 1);
            return self.slots.len() - 1;
        };
        let Slot { column: known, kind, .. } = &mut self.slots[index];
        // A column of nothing but nulls has no say in the notation.
        if !column.values.data_type().is_null() {
            known.notation = kind.map_or(column.notation, |_| known.notation.in_common(column.notation));
        }
        *kind = kind.or(column_type(&column.values));
        column.tag.iter().for_each(|tag| tag.add_to(&mut known.tag));
        known.declared = Declared::in_common(known.declared.take(), column.declared.clone());
        known.masking = known.masking.take().into_iter().chain(column.masking.clone()).reduce(Masking::and);
        index
    }

    /// Empties `rows`. Where one is missing, its fields are null and it has no attributes.
    pub(super) fn unpack(&self, rows: &mut Rows) -> Result<Batch> {
        let mut start = 0;
        let mut rests: Vec<Option<&[u8]>> = (rows.ends.iter())
            .map(|end| end.map(|end| &rows.bytes[std::mem::replace(&mut start, end)..end]))
            .collect();
        let source = self.source.clone().unwrap_or_default();
        let mut batch = Batch::new(Vec::new(), source, vec![0; rests.len()]);
        // An input that never showed its fields may have any.
        batch.is_sparse = self.is_sparse || self.source.is_none();
        let mut cells = Vec::with_capacity(rests.len());
        for Slot { column, kind, is_attribute } in &self.slots {
            let missing = Cell { header: if *is_attribute { ABSENT } else { NULL }, content: &[] };
            cells.clear();
            cells.extend(rests.iter_mut().map(|rest| rest.as_mut().map_or(missing, Cell::take)));
            let absent = BooleanBuffer::collect_bool(cells.len(), |row| cells[row].header == ABSENT);
            let column = column.with_values(array_of(&cells, *kind)?).with_absent(absent);
            if *is_attribute { &mut batch.attributes } else { &mut batch.columns }.push(column);
        }
        rows.ends.clear();
        rows.bytes.clear();
        Ok(batch)
    }
}

fn array_of(cells: &[Cell<'_>], kind: Option<Type>) -> Result<ArrayRef> {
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

pub(super) struct Packer<'a> {
    /// By slot.
    columns: Vec<Option<(&'a Column, Cells<'a>)>>,
    scratch: Vec<u8>,
}

impl Packer<'_> {
    #[inline]
    pub(super) fn pack(&mut self, row: usize, out: &mut Vec<u8>) {
        for column in &self.columns {
            match column {
                Some((_, cells)) if !cells.is_null(row) => match cells.as_text() {
                    Some(texts) => Cell::write(TEXT, texts.value(row).as_bytes(), out),
                    None => {
                        self.scratch.clear();
                        cells.get(row).encode(&mut self.scratch);
                        Cell::write(ENCODED, &self.scratch, out);
                    }
                },
                Some((column, _)) if !column.is_absent(row) => Cell::write(NULL, &[], out),
                _ => Cell::write(ABSENT, &[], out),
            }
        }
    }
}

/// Packed rows that are to become a batch.
#[derive(Default)]
pub(super) struct Rows {
    bytes: Vec<u8>,
    ends: Vec<Option<usize>>,
}

impl Rows {
    #[inline]
    pub(super) fn push(&mut self, row: Option<&[u8]>) {
        self.bytes.extend_from_slice(row.unwrap_or_default());
        self.ends.push(row.map(|_| self.bytes.len()));
    }

    #[inline]
    pub(super) fn is_full(&self, limits: &Limits) -> bool {
        self.ends.len() >= limits.batch_rows || self.bytes.len() >= limits.batch_bytes
    }

    /// Adds a row, and emits a batch if that fills one.
    #[inline]
    pub(super) fn emit(&mut self, row: &[u8], shape: &Shape, port: &mut dyn Port) -> Result<()> {
        self.push(Some(row));
        if self.is_full(&port.workspace().limits) { port.emit(shape.unpack(self)?) } else { Ok(()) }
    }
}
