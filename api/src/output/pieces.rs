//! Lets a processor pass its output on in pieces, so that a batch which grows is never in memory whole.

use std::ops::Range;

use super::Output;
use crate::{Batch, Result};

/// A piece ends with the record that brings it to this size.
pub const PIECE_BYTES: usize = 8 << 20;

/// Takes the batches of one piece, each with its lane. It may wait for the next stage.
pub type PieceSink = Box<dyn FnMut(Vec<(usize, Batch)>) -> Result<()> + Send>;

impl Output {
    /// An output without a sink keeps its pieces.
    pub fn with_sink(sink: Option<PieceSink>) -> Self {
        Self { sink, ..Self::default() }
    }

    /// Ends a piece, unless that would part the two halves of a change of key. The records that are emitted later must not come before these in the input.
    pub fn end_piece(&mut self) -> Result<()> {
        self.take_error()?;
        if self.lanes.last().is_some_and(|(_, batch)| batch.ends_inside_key_change()) {
            return Ok(());
        }
        self.sink.as_mut().map_or(Ok(()), |sink| sink(std::mem::take(&mut self.lanes)))
    }

    /// Emits records of these sizes in bytes. `make` builds a range of them, which is empty if there are none.
    pub fn emit_in_pieces(
        &mut self,
        sizes: impl Iterator<Item = usize>,
        mut make: impl FnMut(Range<usize>) -> Result<Batch>,
    ) -> Result<()> {
        let (mut piece, mut bytes) = (0..0, 0);
        for size in sizes {
            if bytes >= PIECE_BYTES {
                self.emit(make(piece.clone())?);
                self.end_piece()?;
                (piece.start, bytes) = (piece.end, 0);
            }
            piece.end += 1;
            bytes += size;
        }
        make(piece).map(|batch| self.emit(batch))
    }
}
