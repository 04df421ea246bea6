//! Batches that have come before their reader wants them. Beyond the first few, they wait on disk.

use std::{collections::VecDeque, sync::Arc};

use pipeline_api::{Batch, Output, Result, Source, SpillFile, decode_batch, encode_batch};
use pipeline_data::Declared;

use crate::port::{Conduit, RunWorkspace};

const MOST_HELD: usize = 4 << 20;

enum Waiting {
    Held(Batch),
    /// With what the spooled form leaves out.
    Spilled {
        offset: u64,
        length: u64,
        source: Arc<Source>,
        declared: Vec<Option<Arc<Declared>>>,
    },
}

pub(super) struct Backlog {
    waiting: VecDeque<Waiting>,
    file: SpillFile,
    room: usize,
}

impl Backlog {
    pub(super) fn new(workspace: &RunWorkspace) -> Self {
        Self {
            waiting: VecDeque::new(),
            file: workspace.space.spill_file(),
            room: MOST_HELD.min(workspace.space.memory),
        }
    }

    pub(super) fn push(&mut self, mut batch: Batch) -> Result<()> {
        if batch.is_nothing() {
            return Ok(());
        }
        if let Some(room) = self.room.checked_sub(batch.byte_size()) {
            self.room = room;
            self.waiting.push_back(Waiting::Held(batch));
            return Ok(());
        }
        let (source, mut bytes) = (std::mem::take(&mut batch.source), Vec::new());
        encode_batch(&batch, &mut bytes)?;
        let declared = batch.columns.iter().map(|column| column.declared.clone()).collect();
        let (offset, length) = (self.file.length(), bytes.len() as u64);
        self.waiting.push_back(Waiting::Spilled { offset, length, source, declared });
        self.file.append(&bytes)
    }

    pub(super) fn pop(&mut self) -> Result<Option<Batch>> {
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

/// Surrounds a gatherer whose input is all there already, for the commands that use no threads.
pub(super) struct Replay<'a> {
    /// Each with its side.
    pub inputs: Vec<(usize, Backlog)>,
    pub send: &'a mut dyn FnMut(Output) -> Result<()>,
}

impl Conduit for Replay<'_> {
    fn receive(&mut self, side: usize) -> Result<Option<Batch>> {
        let mut own = self.inputs.iter_mut().filter(|(its, _)| *its == side);
        own.find_map(|(_, backlog)| backlog.pop().transpose()).transpose()
    }

    fn send(&mut self, output: Output) -> Result<()> {
        (self.send)(output)
    }
}
