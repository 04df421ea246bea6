//! A format of `name=value` pairs, with a record on each line.

use pipeline_api::{
    Batch, Result,
    format::{
        BatchReader, Decoder, Encoder, FieldSet, Format, FormatProperties, Header, Input, NoSettings,
        SettingFaults,
    },
};
use pipeline_data::{Column, Fault, Notation, Value};

use crate::text::{Fields, RecordReader, RecordSyntax, TextBuffer};

pub(crate) struct Pairs;

impl Format for Pairs {
    const PROPERTIES: FormatProperties = FormatProperties {
        // Each record names its own fields.
        fields: FieldSet::Sparse(Notation::Unknown),
        // What `append` gives is the finished output, with no footer to follow.
        is_appendable: true,
        // The name, the line in the manual, and the file extensions.
        ..FormatProperties::new("pairs", "`name=value` pairs between tabs.", &["pairs"])
    };
    type ReadSettings = NoSettings;
    type WriteSettings = NoSettings;

    fn decoder(_: NoSettings, _: &mut SettingFaults) -> Result<Box<dyn Decoder>, String> {
        Ok(Box::new(Self))
    }

    fn encoder(_: NoSettings, _: &mut SettingFaults) -> Result<Box<dyn Encoder>, String> {
        Ok(Box::new(Self))
    }
}

impl Decoder for Pairs {
    fn open(&self, input: Input) -> Result<Box<dyn BatchReader>> {
        Ok(RecordReader::boxed(TextBuffer::open(input)?, Self))
    }
}

impl RecordSyntax for Pairs {
    fn parse(&mut self, line: &str) -> Result<Fields, Fault> {
        let field = |pair: &str| {
            let (name, value) =
                pair.split_once('=').ok_or_else(|| Fault::new("pairs", "a pair has no `=`"))?;
            Ok((name.to_owned(), Value::from(value.to_owned())))
        };
        line.split('\t').map(field).collect()
    }
}

impl Encoder for Pairs {
    /// A real format would also escape the tabs and the line breaks in a value.
    fn append(&self, batch: &Batch, _: &mut Header, out: &mut Vec<u8>) -> Result<()> {
        for row in 0..batch.len() {
            let pair = |column: &Column| format!("{}={}", column.name, column.cells().get(row).into_text());
            // A sparse batch has the columns of all its records, so a record may lack some.
            let present = batch.columns.iter().filter(|column| !column.is_absent(row));
            let pairs: Vec<String> = present.map(pair).collect();
            out.extend_from_slice(pairs.join("\t").as_bytes());
            out.push(b'\n');
        }
        Ok(())
    }
}
