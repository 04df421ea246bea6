//! Fits records to their table a slice at a time, one slice ahead of the database.

use std::sync::mpsc::sync_channel;

use pipeline_api::{Result, spawn};

use super::{
    admit::Admitted,
    load::Load,
    operation::copy_change_times,
    postponed::Postponed,
    slices::{Batches, SLICE_BYTES, Slice},
    windows::Verdict,
};
use crate::sql::database::SqlResult;

pub(super) enum Fitted {
    /// By position, what became of records that are in no slice.
    Settled(Vec<(u64, Verdict)>),
    Slice(Box<Slice>),
}

pub(super) struct Slicer<'a> {
    load: &'a Load,
    admitted: &'a Admitted,
    postponed: &'a Postponed,
    /// `None` once the last slice has been cut.
    batches: Option<Batches<'a>>,
    slice_bytes: usize,
    parts: Vec<Slice>,
    bytes: usize,
}

impl<'a> Slicer<'a> {
    pub(super) fn new(
        load: &'a Load,
        admitted: &'a Admitted,
        postponed: &'a Postponed,
        batches: Batches<'a>,
        slice_bytes: usize,
    ) -> Self {
        Self { load, admitted, postponed, batches: Some(batches), slice_bytes, parts: Vec::new(), bytes: 0 }
    }

    fn advance(&mut self) -> Result<Option<Fitted>> {
        let Some(batches) = &mut self.batches else { return Ok(None) };
        while self.bytes < self.slice_bytes {
            let Some(records) = batches.next() else {
                self.batches = None;
                break;
            };
            // Fitted here too, since the table may have been made or altered since the chunk was spooled.
            let records = records?;
            let (mut part, settled) = self.load.slice(&records, self.admitted)?;
            if self.admitted.marker.is_some() || self.admitted.dimension.is_some() {
                copy_change_times(&records, &mut part.inserts)?;
            }
            self.postponed.leave_out(&mut part.inserts);
            self.bytes += part.inserts.byte_size();
            self.parts.push(part);
            if !settled.is_empty() {
                return Ok(Some(Fitted::Settled(settled)));
            }
        }
        self.bytes = 0;
        Ok(Some(Fitted::Slice(Box::new(Slice::join(std::mem::take(&mut self.parts))?))))
    }

    /// Where there are several slices, and room for two, another thread cuts each while `take` has the one before.
    pub(super) fn each(mut self, mut take: impl FnMut(Fitted) -> SqlResult<()>) -> SqlResult<()> {
        let has_room = 2 * self.slice_bytes <= SLICE_BYTES;
        let first_of_several = loop {
            match self.advance()? {
                None => return Ok(()),
                Some(slice @ Fitted::Slice(_)) if has_room && self.batches.is_some() => {
                    break slice;
                }
                Some(fitted) => take(fitted)?,
            }
        };
        std::thread::scope(|scope| {
            let (sender, later) = sync_channel(0);
            spawn(scope, "slice", move || {
                _ = std::iter::from_fn(|| self.advance().transpose())
                    .try_for_each(|fitted| sender.send(fitted));
            })?;
            take(first_of_several)?;
            later.into_iter().try_for_each(|fitted| take(fitted?))
        })
    }
}
