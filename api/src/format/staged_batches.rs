//! A draft that holds the batches themselves, for a format that must see every record before it writes the first.

use std::io::{self, Read};

use super::Draft;
use crate::{Batch, Result, RunError, decode_batch, encode_batch};

/// Adds the batch's fields to a draft, as one Arrow IPC stream.
pub fn stage_batch(batch: &Batch, out: &mut Vec<u8>) -> Result<()> {
    encode_batch(&Batch::new(batch.columns.clone(), Default::default(), batch.positions().clone()), out)
}

/// Calls `visit` with each batch of [`stage_batch`], from the first. Fails unless it finds all the draft's rows.
pub fn staged_batches(draft: &mut Draft<'_>, mut visit: impl FnMut(Batch) -> Result<()>) -> Result<()> {
    let damaged = |cause: io::Error| {
        RunError::new(format!("cannot read the staged records: {cause}"))
            .advise("restore the state folder, or give the interrupted run up with --restart")
    };
    draft.bytes.rewind().map_err(damaged)?;
    let mut rows = 0;
    let mut stream = Vec::new();
    while !draft.bytes.fill_buf().map_err(damaged)?.is_empty() {
        stream.clear();
        while copy_message(draft.bytes, &mut stream).map_err(damaged)? {}
        let batch = decode_batch(&stream)?;
        rows += batch.len() as u64;
        visit(batch)?;
    }
    if rows < draft.rows { Err(damaged(io::Error::other("rows are missing"))) } else { Ok(()) }
}

/// Copies one IPC message: a marker, the length of its metadata, the metadata, and a body whose length that gives.
/// Returns false for the message without metadata that ends a stream.
fn copy_message(input: &mut dyn Read, stream: &mut Vec<u8>) -> io::Result<bool> {
    let mut prefix = [0; 8];
    input.read_exact(&mut prefix)?;
    stream.extend(prefix);
    let [_, _, _, _, length @ ..] = prefix;
    let metadata_length = u32::from_le_bytes(length);
    if metadata_length == 0 {
        return Ok(false);
    }
    let start = stream.len();
    input.take(metadata_length.into()).read_to_end(stream)?;
    let metadata =
        arrow_ipc::root_as_message(&stream[start..]).map_err(|_| io::Error::other("they are damaged"))?;
    input.take(metadata.bodyLength().unsigned_abs()).read_to_end(stream)?;
    Ok(true)
}
