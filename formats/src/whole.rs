//! The format that reads nothing: each file is one record, which carries the file's bytes along.

use std::sync::Arc;

use pipeline_api::{
    Batch, Limits, Location, Output, Result, Source,
    format::{
        BatchReader, Decoder, Encoder, Format, FormatProperties, Input, InputDigest, InputPosition,
        NoSettings, OPENING_BYTES, Payload, SettingFaults, WholeFile,
    },
    read_error, temporary_copy,
};
use pipeline_data::{Column, ColumnBuilder, Value};

pub(crate) struct Whole;

impl Format for Whole {
    const PROPERTIES: FormatProperties = FormatProperties {
        needs_seekable_input: true,
        is_whole_file: true,
        ..FormatProperties::new(
            "whole",
            "The file itself, untouched, as one record with its `name` and `size`.",
            &[],
        )
    };
    type ReadSettings = NoSettings;
    type WriteSettings = NoSettings;

    fn decoder(_: NoSettings, _: &mut SettingFaults) -> Result<Box<dyn Decoder>, String> {
        Ok(Box::new(Self))
    }

    fn encoder(_: NoSettings, _: &mut SettingFaults) -> Result<Box<dyn Encoder>, String> {
        Err("only a file_destination takes whole files".into())
    }
}

impl Decoder for Whole {
    fn open(&self, Input { payload, source, .. }: Input) -> Result<Box<dyn BatchReader>> {
        let file = match payload {
            Payload::File(file) => file,
            Payload::Stream(mut bytes) | Payload::Pipe(mut bytes) => {
                temporary_copy(&mut bytes, &Location::parse(&source.name))?
            }
        };
        let content = Arc::new(WholeFile::new(file).map_err(|error| read_error(&source.name, error))?);
        let source = Arc::new(Source { whole_file: Some(content.clone()), ..source });
        Ok(Box::new(WholeReader { source, content, is_read: false }))
    }
}

struct WholeReader {
    source: Arc<Source>,
    content: Arc<WholeFile>,
    is_read: bool,
}

impl BatchReader for WholeReader {
    fn read(&mut self, _: Limits, _: &mut Output) -> Result<Option<Batch>> {
        if std::mem::replace(&mut self.is_read, true) {
            return Ok(None);
        }
        let name = self.source.attribute(WholeFile::NAME_ATTRIBUTE).unwrap_or(&self.source.name);
        let fields = [
            (WholeFile::NAME_FIELD, Value::from(name)),
            ("size", Value::Long(self.content.size.cast_signed())),
        ];
        let columns = fields.map(|(field, value)| Column::new(field, ColumnBuilder::collect(None, [value])));
        Ok(Some(Batch::new(columns.into(), self.source.clone(), vec![1])))
    }

    fn is_exhausted(&self) -> bool {
        self.is_read
    }

    fn position(&self) -> InputPosition {
        let read = u64::from(self.is_read);
        InputPosition { offset: read * self.content.size, line: 1 + read, checksum: self.content.hash as u32 }
    }

    fn resume(&mut self, position: InputPosition) -> Result<bool> {
        self.is_read = position.line > 1;
        Ok(position == self.position())
    }

    fn opening(&mut self) -> Result<Option<u32>> {
        Ok((self.content.size >= OPENING_BYTES).then_some(self.content.hash as u32))
    }

    fn digest(&mut self) -> Result<InputDigest> {
        let WholeFile { size, hash, .. } = *self.content;
        Ok(InputDigest { hash, checksum: hash as u32, length: size, end: None })
    }
}
