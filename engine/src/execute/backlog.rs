//! Batches that have come before their reader wants them. Beyond the first few, they wait on disk.

use std::{collections::VecDeque, sync::Arc};

use pipeline_api::{Batch, Output, Result, Source, SpillFile, decode_batch, encode_batch};
use pipeline_data::Classification;

use crate::execute::{port::OperatorIo, workspace::RunWorkspace};

const MAX_HELD_BYTES: usize = 4 << 20;

enum Waiting {
    Held(Batch),
    /// `source` and `declared` stay in memory, since the encoded batch lacks them.
    Spilled {
        offset: u64,
        length: u64,
        source: Arc<Source>,
        declared: Vec<Option<Arc<Classification>>>,
    },
}

pub(crate) struct Backlog {
    waiting: VecDeque<Waiting>,
    file: SpillFile,
    /// How many more bytes may be held in memory.
    room: usize,
}

impl Backlog {
    pub(crate) fn new(workspace: &RunWorkspace) -> Self {
        Self {
            waiting: VecDeque::new(),
            file: workspace.space.spill_file(),
            room: MAX_HELD_BYTES.min(workspace.space.memory),
        }
    }

    pub(crate) fn push(&mut self, mut batch: Batch) -> Result<()> {
        if batch.is_nothing() {
            return Ok(());
        }
        if let Some(room) = self.room.checked_sub(batch.byte_size()) {
            self.room = room;
            self.waiting.push_back(Waiting::Held(batch));
            return Ok(());
        }
        let source = std::mem::take(&mut batch.source);
        let mut bytes = Vec::new();
        encode_batch(&batch, &mut bytes)?;
        let declared = batch.columns.iter().map(|column| column.declared.clone()).collect();
        let (offset, length) = (self.file.length(), bytes.len() as u64);
        self.waiting.push_back(Waiting::Spilled { offset, length, source, declared });
        self.file.append(&bytes)
    }

    pub(crate) fn pop(&mut self) -> Result<Option<Batch>> {
        match self.waiting.pop_front() {
            None => {
                self.file.clear();
                Ok(None)
            }
            Some(Waiting::Held(batch)) => {
                self.room += batch.byte_size();
                Ok(Some(batch))
            }
            Some(Waiting::Spilled { offset, length, source, declared }) => {
                let mut bytes = Vec::new();
                self.file.read(offset, length, &mut bytes)?;
                let mut batch = decode_batch(&bytes)?;
                batch.source = source;
                batch.columns.iter_mut().zip(declared).for_each(|(column, own)| column.declared = own);
                Ok(Some(batch))
            }
        }
    }
}

/// Serves a blocking operator whose whole input has come already, for the commands that use no threads.
pub(crate) struct BufferedIo<'a> {
    /// Each feed's side and batches.
    pub inputs: Vec<(usize, Backlog)>,
    pub send: &'a mut dyn FnMut(Output) -> Result<()>,
}

impl OperatorIo for BufferedIo<'_> {
    fn receive(&mut self, side: usize) -> Result<Option<Batch>> {
        let mut own = self.inputs.iter_mut().filter(|(input_side, _)| *input_side == side);
        own.find_map(|(_, backlog)| backlog.pop().transpose()).transpose()
    }

    fn send(&mut self, output: Output) -> Result<()> {
        (self.send)(output)
    }
}
