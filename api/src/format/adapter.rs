//! A reader that changes the batches of another.

use super::{BatchReader, InputDigest, InputPosition};
use crate::{Batch, Limits, Output, Result};

pub trait BatchAdapter: Send + Sized + 'static {
    /// Changes the fields, and keeps the records.
    fn adapt(&self, batch: &mut Batch);

    /// The hash of the adapted content, given that of the input.
    fn hash(&self, of_input: u64) -> u64 {
        of_input
    }

    fn over(self, reader: Box<dyn BatchReader>) -> Box<dyn BatchReader> {
        Box::new(Adapted { reader, adapter: self })
    }
}

struct Adapted<A> {
    reader: Box<dyn BatchReader>,
    adapter: A,
}

impl<A: BatchAdapter> BatchReader for Adapted<A> {
    fn read(&mut self, limits: Limits, output: &mut Output) -> Result<Option<Batch>> {
        let mut batch = self.reader.read(limits, output)?;
        batch.iter_mut().for_each(|batch| self.adapter.adapt(batch));
        Ok(batch)
    }

    fn is_exhausted(&self) -> bool {
        self.reader.is_exhausted()
    }

    fn is_waiting(&self) -> bool {
        self.reader.is_waiting()
    }

    fn position(&self) -> InputPosition {
        self.reader.position()
    }

    fn resume(&mut self, position: InputPosition) -> Result<bool> {
        self.reader.resume(position)
    }

    fn opening(&mut self) -> Result<Option<u32>> {
        self.reader.opening()
    }

    fn digest(&mut self) -> Result<InputDigest> {
        let digest = self.reader.digest()?;
        Ok(InputDigest { hash: self.adapter.hash(digest.hash), ..digest })
    }

    fn trailer(&self) -> Option<&[u8]> {
        self.reader.trailer()
    }
}
