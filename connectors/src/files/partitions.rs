//! Fields that are kept in the names of folders, as in `region=EU/`: the layout of Hive, Spark and `partition_by`.

use percent_encoding::{percent_decode_str, utf8_percent_encode};
use pipeline_api::{Batch, Limits, Output, Result, RunError};
use pipeline_data::{Column, ColumnBuilder, Type, Value, resolve};

use super::place::ESCAPED_IN_NAMES;
use crate::formats::{Position, Reader};

/// The name that Hive and Spark give to the folder of nulls.
const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

pub(super) fn folder_name(field: &str, value: Value<'_>) -> String {
    let value = if value.is_null() { NULL_PARTITION.into() } else { value.into_text() };
    // With `/` escaped and the field's name in front, no value can be `..` or leave the folder.
    format!(
        "{}={}",
        utf8_percent_encode(field, ESCAPED_IN_NAMES),
        utf8_percent_encode(&value, ESCAPED_IN_NAMES)
    )
}

/// Gives a file's records the fields that its folders name. `relative` is its path below the origin's own folder.
pub(super) fn with_folder_fields(reader: Box<dyn Reader>, relative: &str) -> Result<Box<dyn Reader>> {
    let decode = |text| {
        percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| {
            RunError::new(format!("a folder of {relative} has a name that is not percent-encoded UTF-8"))
                .advise("rename the folder, with %25 for each percent sign")
        })
    };
    let mut fields = Vec::new();
    // The innermost folder comes first, so that it counts where two name the same field.
    for (name, value) in relative.rsplit('/').skip(1).filter_map(|folder| folder.split_once('=')) {
        let name = decode(name)?;
        // `partition_by` names a nested field by its path, and leaves that field in the records.
        if !name.is_empty() && !name.starts_with('/') && fields.iter().all(|(known, _)| *known != name) {
            fields.insert(0, (name, (value != NULL_PARTITION).then(|| decode(value)).transpose()?));
        }
    }
    Ok(if fields.is_empty() { reader } else { Box::new(PartitionReader { reader, fields }) })
}

struct PartitionReader {
    reader: Box<dyn Reader>,
    fields: Vec<(String, Option<String>)>,
}

impl Reader for PartitionReader {
    /// A record that has the field itself keeps its own value.
    fn read(&mut self, limits: Limits, output: &mut Output) -> Result<Option<Batch>> {
        let Some(mut batch) = self.reader.read(limits, output)? else { return Ok(None) };
        for (name, value) in &self.fields {
            let values = std::iter::repeat_n(Value::from(value.as_deref()), batch.len());
            let column = Column::new(name.as_str(), ColumnBuilder::collect(Some(Type::String), values));
            match resolve(name, batch.field_names()) {
                Some(own) => batch.columns[own] = batch.columns[own].or(&column),
                None => batch.columns.push(column),
            }
        }
        Ok(Some(batch))
    }

    fn is_exhausted(&self) -> bool {
        self.reader.is_exhausted()
    }

    fn position(&self) -> Position {
        self.reader.position()
    }

    fn resume(&mut self, position: Position) -> Result<bool> {
        self.reader.resume(position)
    }

    fn checksum(&mut self) -> Result<u32> {
        self.reader.checksum()
    }
}
