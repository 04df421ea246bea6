//! Merges the channels by which the branches of one stream reach a stage.

use std::collections::BTreeSet;

use crossbeam_channel::Receiver;
use pipeline_api::{Batch, Result};

use crate::runtime::message::{Barrier, Cut, Message};

pub(super) struct Branch {
    pub channel: Receiver<Message>,
    /// The batches that have come, and have yet to be merged.
    batches: Vec<Batch>,
    /// Set once a message has come that every other branch brings too. The channel is not read until they have.
    end: Option<End>,
}

#[derive(Clone, Copy)]
enum End {
    Cut(Cut),
    Barrier(Barrier),
}

impl Branch {
    pub(super) fn has_reader(&self) -> bool {
        self.end.is_none()
    }
}

pub(super) struct Branches {
    pub all: Vec<Branch>,
    /// The stages whose cuts come by every branch.
    shared_cuts: BTreeSet<usize>,
    /// The stage that reads these branches.
    stage: usize,
}

impl Branches {
    pub(super) fn new(channels: Vec<Receiver<Message>>, shared_cuts: BTreeSet<usize>, stage: usize) -> Self {
        let all =
            channels.into_iter().map(|channel| Branch { channel, batches: Vec::new(), end: None }).collect();
        Self { all, shared_cuts, stage }
    }

    /// Takes a message of one branch, and returns the merged message that it completes, if any.
    pub(super) fn add(&mut self, branch: usize, message: Message) -> Result<Option<Message>> {
        let own = &mut self.all[branch];
        let end = match message {
            Message::Barrier(barrier) => End::Barrier(barrier),
            Message::Batch(batch, cut) => {
                own.batches.push(batch);
                if matches!(cut, Cut::By(stage) if !self.shared_cuts.contains(&stage)) {
                    return self.take_settled();
                }
                End::Cut(cut)
            }
        };
        own.end = Some(end);
        if self.all.iter().any(Branch::has_reader) {
            return Ok(None);
        }
        self.all.iter_mut().for_each(|branch| branch.end = None);
        let parts = self.all.iter_mut().flat_map(|branch| branch.batches.drain(..)).collect();
        Ok(Some(match end {
            End::Barrier(barrier) => Message::Barrier(barrier),
            End::Cut(cut) => Message::Batch(Batch::merge(parts)?, cut),
        }))
    }

    /// While a branch brings pieces of its own, merges the records that no later piece can come before.
    fn take_settled(&mut self) -> Result<Option<Message>> {
        let reached =
            |branch: &Branch| branch.batches.iter().filter_map(|it| it.positions().last().copied()).max();
        let open = self.all.iter().filter(|branch| branch.has_reader());
        let Some(bound) = open.map(reached).min().flatten() else { return Ok(None) };
        let settled = |batch: &Batch| batch.positions().partition_point(|position| *position < bound);
        let batches = self.all.iter().flat_map(|branch| &branch.batches);
        let parts = batches.map(|batch| batch.slice(0, settled(batch))).collect::<Result<Vec<_>>>()?;
        if parts.iter().all(Batch::is_empty) || parts.iter().any(Batch::ends_inside_key_change) {
            return Ok(None);
        }
        for branch in &mut self.all {
            // A slice keeps its whole batch in memory, so a batch that has no records left is dropped.
            branch.batches.retain(|batch| settled(batch) < batch.len() || batch.is_empty());
            for batch in &mut branch.batches {
                *batch = batch.slice(settled(batch), batch.len() - settled(batch))?;
            }
        }
        Ok(Some(Message::Batch(Batch::merge(parts)?, Cut::By(self.stage))))
    }
}
