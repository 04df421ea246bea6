//! Writes fixed-width records. A value that does not fit its field is never cut.

use std::collections::{HashMap, HashSet};

use pipeline_api::{
    Batch, Reason, Rejects, Result, RunError,
    format::{Encoder, Header},
};
use pipeline_data::{Cells, Conversion, Fault, Type, Value, folded};

use super::{
    charset::Charset,
    layout::{Align, Field, Framing, Layout, Storage, TYPE_FIELD},
    numbers::Usage,
    reader::DESCRIPTOR_BYTES,
};

pub(super) struct FixedEncoder {
    pub layout: Layout,
    pub charset: Charset,
    pub framing: Framing,
}

/// A batch's columns, by their folded names.
struct Columns<'a>(HashMap<String, Cells<'a>>);

impl<'a> Columns<'a> {
    fn of(batch: &'a Batch) -> Self {
        Self(batch.columns.iter().map(|column| (folded(&column.name), column.cells())).collect())
    }

    fn get(&self, name: &str, row: usize) -> Value<'a> {
        self.0.get(&folded(name)).map_or(Value::Null, |cells| cells.get(row))
    }
}

fn fault(cause: impl Into<String>) -> Fault {
    Fault::new("fixed", cause)
}

impl FixedEncoder {
    fn pad(&self, count: usize, out: &mut Vec<u8>) {
        out.extend(std::iter::repeat_n(self.charset.space(), count));
    }

    fn write_text(
        &self,
        value: Value<'_>,
        width: usize,
        align: Option<Align>,
        out: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        let is_right =
            align.map_or(value.scalar_type().is_some_and(Type::is_numeric), |own| own == Align::Right);
        let text = value.into_text();
        if self.framing == Framing::Lines && text.contains(['\n', '\r']) {
            return Err(fault("the text has a line break"));
        }
        let bytes = self
            .charset
            .encode(&text)
            .ok_or_else(|| fault("the text has a character that `encoding` lacks"))?;
        let length = if self.framing == Framing::Lines { text.chars().count() } else { bytes.len() };
        let spare =
            width.checked_sub(length).ok_or_else(|| fault(format!("the value is wider than {width}")))?;
        self.pad(if is_right { spare } else { 0 }, out);
        out.extend_from_slice(&bytes);
        self.pad(if is_right { 0 } else { spare }, out);
        Ok(())
    }

    fn write_field(&self, field: &Field, value: Value<'_>, out: &mut Vec<u8>) -> Result<(), Fault> {
        let number = match field.storage {
            Storage::Text(align) => return self.write_text(value, field.width, align, out),
            Storage::Number(number) => number,
        };
        match Conversion::to(Type::Decimal(None)).value(value)? {
            Value::Decimal(value) => {
                let bytes = number
                    .write(value, field.width)
                    .ok_or_else(|| fault("the number does not fit its digits, places or sign"))?;
                let digits = std::str::from_utf8(&bytes).ok().filter(|_| !number.is_binary());
                out.extend_from_slice(
                    digits
                        .and_then(|text| self.charset.of_numbers().encode(text))
                        .as_deref()
                        .unwrap_or(&bytes),
                );
            }
            _ if number.usage == Usage::Binary => return Err(fault("a binary number cannot be null")),
            _ => self.pad(field.width, out),
        }
        Ok(())
    }

    fn write_record(&self, columns: &Columns<'_>, row: usize, out: &mut Vec<u8>) -> Result<(), Reason> {
        let value_of = |field: &Field| Some(columns.get(&field.name, row));
        let own = self.layout.types.iter().find(|own| own.fits(value_of));
        let own =
            own.ok_or_else(|| Reason::new(fault("the record is of none of the `record_types`"), None))?;
        if own.name.is_some() {
            let has_place =
                |name: &str| name == TYPE_FIELD || own.fields.iter().any(|field| folded(&field.name) == name);
            if let Some((name, _)) =
                columns.0.iter().find(|(name, cells)| !cells.is_null(row) && !has_place(name))
            {
                return Err(Reason::new(fault("this type of record has no place for it"), Some(name)));
            }
        }
        let width = if self.framing == Framing::Fixed { self.layout.widest() } else { own.width };
        if self.framing == Framing::Rdw {
            let length = u16::try_from(width + DESCRIPTOR_BYTES)
                .map_err(|_| Reason::new(fault("the record is too long for `rdw`"), None))?;
            out.extend(length.to_be_bytes().into_iter().chain([0, 0]));
        }
        let mut end = 0;
        for field in &own.fields {
            self.pad(field.start - end, out);
            self.write_field(field, columns.get(&field.name, row), out)
                .map_err(|fault| Reason::new(fault, Some(&field.name)))?;
            end = field.start + field.width;
        }
        self.pad(width - end, out);
        out.extend((self.framing == Framing::Lines).then_some(b'\n'));
        Ok(())
    }
}

impl Encoder for FixedEncoder {
    fn reject_unwritable(&self, batch: &Batch, rejects: &mut Rejects) {
        let (columns, mut scratch) = (Columns::of(batch), Vec::new());
        for row in 0..batch.len() {
            scratch.clear();
            self.write_record(&columns, row, &mut scratch).unwrap_or_else(|reason| rejects.add(row, reason));
        }
    }

    fn append(&self, batch: &Batch, _: &mut Header, out: &mut Vec<u8>) -> Result<()> {
        let fields =
            self.layout.types.iter().flat_map(|own| own.fields.iter().map(|field| folded(&field.name)));
        let mut free: HashSet<String> = fields.chain([TYPE_FIELD.into()]).collect();
        if let Some(name) = batch.field_names().find(|name| !free.remove(&folded(name))) {
            return Err(RunError::new(format!("the layout has no place for the field `{name}`"))
                .advise("give it one, or remove the field"));
        }
        let columns = Columns::of(batch);
        (0..batch.len()).try_for_each(|row| {
            self.write_record(&columns, row, out).map_err(|reason| RunError::new(reason.summary()))
        })
    }
}
