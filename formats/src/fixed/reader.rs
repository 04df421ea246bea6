//! Reads fixed-width records into typed columns.

use std::sync::Arc;

use indexmap::IndexMap;
use pipeline_api::{
    Batch, Limits, MAX_CELLS, Output, Result, RunError,
    format::{BatchReader, Decoder, Input, InputDigest, InputPosition},
};
use pipeline_data::{Column, ColumnBuilder, Fault, Type, Value, folded};

use super::{
    charset::Charset,
    layout::{Align, Field, Framing, Layout, RecordType, Storage, TYPE_FIELD},
    occurrences::Gaps,
};
use crate::text::{SAMPLE_BYTES, TextBuffer};

pub(super) const DESCRIPTOR_BYTES: usize = 4;

#[derive(Clone)]
pub(super) struct FixedDecoder {
    pub layout: Arc<Layout>,
    pub short_lines: bool,
    pub skip_lines: u64,
    /// The occurrences that a record lacks take no room.
    pub closes_gaps: bool,
}

/// Records without a mark between them could be read out of step, so a file that evidently has one is refused.
fn check_sample(buffer: &mut TextBuffer, layout: &Layout, charset: Charset) -> Result<()> {
    let width = layout.widest();
    buffer.fill(4 * (width + 2))?;
    let sample = buffer.text();
    let ends_lines = |end: &[u8]| {
        sample.len() > width
            && sample.chunks(width + end.len()).take(3).all(|line| line.get(width..) == Some(end))
    };
    let is_text = !layout.types.iter().flat_map(|own| &own.fields).any(Field::is_binary);
    if [&b"\x25"[..], b"\x15", b"\n", b"\r\x25", b"\r\n"].into_iter().any(ends_lines) {
        Err(buffer
            .error("each record is followed by a line end")
            .advise("add filler for it at the end of the layout"))
    } else if matches!(charset, Charset::Ebcdic(_))
        && is_text
        && sample.is_ascii()
        && sample.iter().any(u8::is_ascii_alphanumeric)
    {
        Err(buffer
            .error("it seems to be ASCII, and not EBCDIC")
            .advise("remove `encoding`; if it is right, set \"framing\": \"fixed\""))
    } else {
        Ok(())
    }
}

impl Decoder for FixedDecoder {
    fn open(&self, input: Input) -> Result<Box<dyn BatchReader>> {
        let charset = Charset::named(input.encoding);
        let framing = self.layout.framing(charset).map_err(RunError::new)?;
        let (mut buffer, charset) = match framing {
            Framing::Lines => (TextBuffer::open(input)?, Charset::named(None)),
            _ if self.skip_lines > 0 => {
                return Err(RunError::new("`skip_lines` needs records that are lines"));
            }
            _ => (TextBuffer::open_binary(input)?, charset),
        };
        if framing == Framing::Fixed && self.layout.framing.is_none() {
            check_sample(&mut buffer, &self.layout, charset)?;
        }
        while buffer.line <= self.skip_lines && !buffer.is_exhausted() {
            buffer.skip_line(None)?;
        }
        // Types of record share a column if their fields have one name.
        let mut columns = IndexMap::new();
        if self.layout.types[0].name.is_some() {
            columns.insert(TYPE_FIELD.to_owned(), (TYPE_FIELD.into(), Some(Type::String)));
        }
        let mut place = |field: &Field| {
            let entry = columns.entry(folded(&field.name));
            let place = entry.index();
            let (_, kind) = entry.or_insert((field.name.as_str().into(), Some(field.kind())));
            kind.take_if(|kind| *kind != field.kind());
            place
        };
        let places =
            self.layout.types.iter().map(|own| own.fields.iter().map(&mut place).collect()).collect();
        let columns = columns.into_values().collect();
        Ok(Box::new(FixedReader {
            decoder: self.clone(),
            buffer,
            charset,
            framing,
            columns,
            places,
            has_emitted: false,
        }))
    }
}

struct FixedReader {
    decoder: FixedDecoder,
    buffer: TextBuffer,
    charset: Charset,
    framing: Framing,
    columns: Vec<(Arc<str>, Option<Type>)>,
    /// For each type of record, the column of each of its fields.
    places: Vec<Vec<usize>>,
    has_emitted: bool,
}

/// A record's bytes, and how positions are counted in them.
struct Record<'a> {
    bytes: &'a [u8],
    /// Where each character starts, and the last one ends. `None` if positions count bytes.
    characters: Option<&'a [usize]>,
}

impl<'a> Record<'a> {
    fn width(&self) -> usize {
        self.characters.map_or(self.bytes.len(), |starts| starts.len() - 1)
    }

    fn slice(&self, start: usize, end: usize) -> &'a [u8] {
        let [start, end] = [start, end]
            .map(|at| at.min(self.width()))
            .map(|at| self.characters.map_or(at, |starts| starts[at]));
        &self.bytes[start..end]
    }

    fn value(&self, field: &Field, start: usize, charset: Charset) -> Result<Value<'a>, Fault> {
        let bytes = self.slice(start, start + field.width);
        let fault = |cause: &str| {
            Fault::new("fixed", format!("`{}`, at position {}, {cause}", field.name, start + 1))
        };
        let is_blank =
            || bytes.iter().all(|byte| *byte == charset.space()) || bytes.iter().all(|byte| *byte == 0);
        match field.storage {
            Storage::Text(align) => {
                let text = charset
                    .decode(bytes)
                    .ok_or_else(|| fault("has bytes that its encoding lacks; set `encoding`"))?;
                let end = if align == Some(Align::Right) {
                    text.len()
                } else {
                    text.trim_end_matches([' ', '\0']).len()
                };
                let start = if align == Some(Align::Left) {
                    0
                } else {
                    end - text[..end].trim_start_matches([' ', '\0']).len()
                };
                Ok(match text {
                    _ if start == end => Value::Null,
                    std::borrow::Cow::Borrowed(text) => text[start..end].into(),
                    text => text[start..end].to_owned().into(),
                })
            }
            Storage::Number(number) if number.is_binary() => number
                .read(bytes)
                .or(is_blank().then_some(Value::Null))
                .ok_or_else(|| fault("is no packed decimal; check the layout")),
            Storage::Number(_) if is_blank() => Ok(Value::Null),
            Storage::Number(number) => (charset.of_numbers().decode(bytes))
                .filter(|text| text.len() == field.width)
                .and_then(|text| number.read(text.as_bytes()))
                .ok_or_else(|| fault("is no zoned decimal; check the layout and `encoding`")),
        }
    }
}

impl FixedReader {
    /// Moves to the next record. Returns where its data starts, and where it ends.
    fn find_record(&mut self, output: &mut Output) -> Result<Option<(usize, usize)>> {
        let buffer = &mut self.buffer;
        if self.framing == Framing::Lines {
            while buffer.skip_while(|byte| matches!(byte, b'\n' | b'\r'))?.is_some() {
                if let Some(length) = buffer.measure_line(output)? {
                    return Ok(Some((0, length)));
                }
            }
            return Ok(None);
        }
        let widest = self.decoder.layout.widest();
        let longest = widest.max(u16::MAX.into());
        if buffer.text().len() < longest {
            buffer.fill(longest + SAMPLE_BYTES)?;
        }
        let broken = |cause: String| {
            let advice =
                "check the layout and `framing`, and that the file was sent whole and in binary mode";
            Err(buffer.error(format!("record {}: {cause}", buffer.line)).advise(advice))
        };
        let (start, end) = match (self.framing, buffer.text()) {
            (_, []) => return Ok(None),
            (Framing::Rdw, [high, low, 0, 0, ..]) => {
                (DESCRIPTOR_BYTES, u16::from_be_bytes([*high, *low]).into())
            }
            (Framing::Rdw, _) => return broken("it has no descriptor word".into()),
            _ => (0, widest),
        };
        if (start..=buffer.text().len()).contains(&end) {
            Ok(Some((start, end)))
        } else {
            broken(format!("it should have {end} bytes, and {} are left", buffer.text().len()))
        }
    }

    /// `expected` is the width that the layout gives this record.
    fn check_width(&self, expected: usize, record: &Record<'_>) -> Result<(), Fault> {
        let is_padding = |byte: &u8| *byte == self.charset.space() || *byte == 0;
        let (width, rest) = (record.width(), record.slice(expected, usize::MAX));
        let advice = match self.framing {
            Framing::Fixed => return Ok(()),
            _ if width >= expected && rest.iter().all(is_padding) => return Ok(()),
            Framing::Lines if width < expected && self.decoder.short_lines => return Ok(()),
            Framing::Lines if width < expected => "; if its last spaces have been trimmed, set `short_lines`",
            _ => "",
        };
        Err(Fault::new(
            "fixed",
            format!("the record's width is {width}, and the layout's is {expected}{advice}"),
        ))
    }

    /// The index of the record's type, and the values of that type's fields.
    fn parse<'a>(
        &self,
        bytes: &'a [u8],
        starts: &'a mut Vec<usize>,
    ) -> Result<(usize, Vec<Value<'a>>), Fault> {
        let types = &self.decoder.layout.types;
        let mut characters = None;
        if self.framing == Framing::Lines && !bytes.is_ascii() {
            let text = self.buffer.as_text(bytes).ok_or_else(TextBuffer::not_text)?;
            starts.clear();
            starts.extend(text.char_indices().map(|(start, _)| start).chain([text.len()]));
            let fits = |width| types.iter().any(|own| own.width == width);
            // Some programs pad UTF-8 to a number of bytes. A trimmed line may have that length by chance.
            let counts_bytes = !fits(starts.len() - 1)
                && fits(bytes.len())
                && !self.decoder.short_lines
                && !self.buffer.is_transcoded();
            characters = (!counts_bytes).then_some(&starts[..]);
        }
        let record = Record { bytes, characters };
        let fits = |own: &RecordType| own.fits(|field| record.value(field, field.start, self.charset).ok());
        let index = types
            .iter()
            .position(fits)
            .ok_or_else(|| Fault::new("fixed", "the record is of none of the `record_types`"))?;
        let (own, value_at) =
            (&types[index], |field: &Field, start| record.value(field, start, self.charset));
        let gaps = Gaps::find(own, self.decoder.closes_gaps, value_at)?;
        // A table at the end of a record may or may not keep its room.
        let is_shorter = self.decoder.closes_gaps && (record.width() < own.width || own.has_movable_fields());
        self.check_width(own.width - if is_shorter { gaps.size() } else { 0 }, &record)?;
        let value = |field: &Field| {
            gaps.place_of(field.start).map_or(Ok(Value::Null), |start| value_at(field, start))
        };
        Ok((index, own.fields.iter().map(value).collect::<Result<_, _>>()?))
    }
}

impl BatchReader for FixedReader {
    fn read(&mut self, limits: Limits, output: &mut Output) -> Result<Option<Batch>> {
        let mut builders: Vec<_> =
            self.columns.iter().map(|(_, kind)| ColumnBuilder::new(*kind, 0)).collect();
        let (mut lines, mut kinds, mut starts) = (Vec::new(), Vec::new(), Vec::new());
        let (mut records, mut bytes) = (0, 0);
        while records < limits.batch_rows
            && bytes < limits.batch_bytes
            && lines.len() * builders.len() < MAX_CELLS
            && let Some((start, end)) = self.find_record(output)?
        {
            let record = &self.buffer.text()[start..end];
            match self.parse(record, &mut starts) {
                Ok((index, values)) => {
                    let mut row = vec![Value::Null; builders.len()];
                    row[0] = self.decoder.layout.types[index].name.as_deref().into();
                    self.places[index].iter().zip(values).for_each(|(place, value)| row[*place] = value);
                    builders.iter_mut().zip(&row).for_each(|(builder, value)| builder.push(value));
                    lines.push(self.buffer.line);
                    kinds.push(index);
                }
                Err(fault) if self.framing == Framing::Lines => {
                    self.buffer.reject(self.buffer.line, fault, record, output)
                }
                Err(fault) => {
                    self.buffer.reject(self.buffer.line, fault, hex::encode(record).as_bytes(), output)
                }
            }
            self.buffer.advance(end, (self.framing != Framing::Lines).into());
            (records, bytes) = (records + 1, bytes + end);
        }
        if std::mem::replace(&mut self.has_emitted, true) && records == 0 {
            return Ok(None);
        }
        let column = |(place, ((name, _), builder)): (usize, (&(Arc<str>, _), ColumnBuilder))| {
            let is_lacking: Vec<bool> =
                self.places.iter().map(|own| place > 0 && !own.contains(&place)).collect();
            Column::new(name.clone(), builder.finish())
                .with_absent(kinds.iter().map(|kind| is_lacking[*kind]).collect())
        };
        let columns = self.columns.iter().zip(builders).enumerate().map(column).collect();
        Ok(Some(Batch::new(columns, self.buffer.source.clone(), lines)))
    }

    fn is_exhausted(&self) -> bool {
        self.has_emitted && self.buffer.is_exhausted()
    }

    fn position(&self) -> InputPosition {
        self.buffer.position()
    }

    fn resume(&mut self, position: InputPosition) -> Result<bool> {
        self.buffer.resume(position)
    }

    fn opening(&mut self) -> Result<Option<u32>> {
        self.buffer.opening()
    }

    fn digest(&mut self) -> Result<InputDigest> {
        self.buffer.digest()
    }

    fn trailer(&self) -> Option<&[u8]> {
        self.buffer.trailer()
    }
}
