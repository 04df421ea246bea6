//! Batches to bytes, in two steps. Batches are appended to a *draft*, which can be cut back to any commit after a
//! crash. Whatever needs all the records, such as brackets, a schema or a wider header, is done when the draft is finished.

use std::{
    any::Any,
    io::{self, BufRead, Seek, Write},
};

use pipeline_data::{Column, resolve};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Batch, Rejects, Result};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

/// The fields of a draft, for a format that names them once at the top. Other formats leave it empty.
/// It is stored with the draft's length at each checkpoint.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Header {
    /// Grows when a record brings a new field.
    #[serde(rename = "header")]
    pub fields: Vec<String>,
    /// Once the draft has begun: how many of the fields it began with, and the bytes that naming them took.
    #[serde(rename = "first_header")]
    pub written: Option<(usize, u64)>,
}

impl Header {
    /// Whether the draft has fields that its top does not name.
    pub fn has_widened(&self) -> bool {
        self.written.is_some_and(|(width, _)| width < self.fields.len())
    }

    /// The batch's columns in the header's order. A field that has no place in the header is added to its end.
    pub fn arrange(&mut self, batch: &Batch) -> Result<Vec<Column>> {
        let header = &mut self.fields;
        if batch.field_names().eq(header.iter().map(String::as_str)) {
            return Ok(batch.columns.clone());
        }
        let known = header.len();
        let mut arranged = vec![None; known];

        for column in &batch.columns {
            // Of two fields whose names differ only in case, the exact spelling gets the place.
            let is_free = |place: &usize| {
                arranged[*place].is_none()
                    && (header[*place] == *column.name
                        || batch.field_names().all(|name| name != header[*place]))
            };
            match resolve(&column.name, header[..known].iter().map(String::as_str)).filter(is_free) {
                Some(place) => arranged[place] = Some(column.clone()),
                None => {
                    header.push(column.name.to_string());
                    arranged.push(Some(column.clone()));
                }
            }
        }
        crate::check_field_count(header.len())?;
        Ok(arranged
            .into_iter()
            .map(|column| column.unwrap_or_else(|| Column::lacking("", batch.len())))
            .collect())
    }
}

pub trait DraftBytes: BufRead + Seek {}

impl<T: BufRead + Seek> DraftBytes for T {}

/// All that was appended for one output.
pub struct Draft<'a> {
    /// What [`Encoder::append`] gave, end to end, and positioned at its start.
    pub bytes: &'a mut dyn DraftBytes,
    pub header: &'a Header,
    pub rows: u64,
}

/// A format with its write settings. It keeps no state, so one encoder serves any number of drafts, and another process
/// can go on with a draft after a crash. For each batch the caller calls `reject_unwritable` and then `append`.
pub trait Encoder: Send + Sync {
    /// Adds to `rejects` the records that the format cannot hold.
    fn reject_unwritable(&self, _batch: &Batch, _rejects: &mut Rejects) {}

    /// Puts into `out`, which is empty, the bytes that add the batch to a draft. The caller may discard those bytes
    /// together with the changes to `header`. An empty batch gives the fields of an output that has no records.
    fn append(&self, batch: &Batch, header: &mut Header, out: &mut Vec<u8>) -> Result<()>;

    /// Set if several stages may each write a part of one output, as with the sheets of a workbook.
    fn as_part(&self) -> Option<&dyn PartEncoder> {
        None
    }

    /// Writes the finished output. It may be called again after a crash, and is skipped where an
    /// [appendable](super::FormatProperties::is_appendable) draft needs no change. `compression` matters only to a format
    /// that [compresses itself](super::FormatProperties::compresses_itself), for which `None` means its own default.
    fn finish(
        &self,
        draft: Draft<'_>,
        _compression: Option<Compression>,
        out: &mut (dyn Write + Send),
    ) -> io::Result<()> {
        io::copy(draft.bytes, out).map(drop)
    }
}

/// The capability of an encoder whose drafts can be finished into one output together with those of others of its format.
pub trait PartEncoder: Any {
    /// Writes the parts in order. Each encoder is of this one's type.
    fn finish_together(
        &self,
        parts: Vec<(&dyn PartEncoder, Draft<'_>)>,
        out: &mut (dyn Write + Send),
    ) -> Result<()>;

    /// What the part is called, if no record decides that.
    fn part_name(&self) -> Option<&str>;
}
