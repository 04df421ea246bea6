//! A stage's incoming channels, read in an order that doesn't depend on timing and cannot deadlock.

use crossbeam_channel::Select;

use crate::{
    execute::{backlog::Backlog, workspace::RunWorkspace},
    metrics::monitor::Monitor,
    plan::planned_stage::Feed,
    runtime::{
        feed::Branches,
        message::{Barrier, Cut, Halt, Message, ThreadResult},
    },
};

/// The channels of one [`Feed`].
struct FeedChannels {
    side: usize,
    may_wait: bool,
    branches: Branches,
    backlog: Backlog,
    has_ended: bool,
}

pub(super) struct Inlet<'a> {
    pub stage: String,
    pub workspace: RunWorkspace,
    feeds: Vec<FeedChannels>,
    monitor: &'a Monitor,
}

impl<'a> Inlet<'a> {
    pub(super) fn new(stage: String, workspace: RunWorkspace, monitor: &'a Monitor) -> Self {
        Self { stage, workspace, feeds: Vec::new(), monitor }
    }

    pub(super) fn connect(&mut self, feed: &Feed, branches: Branches) {
        self.feeds.push(FeedChannels {
            side: feed.side,
            may_wait: feed.may_wait,
            branches,
            backlog: Backlog::new(&self.workspace),
            has_ended: false,
        });
    }

    /// Returns the side's next message. The side's first feed is read to its end, then its second, and so on.
    pub(super) fn receive(&mut self, side: usize) -> ThreadResult<Message> {
        for wanted in 0..self.feeds.len() {
            while self.feeds[wanted].side == side {
                match self.feeds[wanted].backlog.pop()? {
                    Some(batch) => return Ok(Message::Batch(batch, Cut::Last)),
                    None if self.feeds[wanted].has_ended => break,
                    None => {}
                }
                match self.wait_for(wanted)? {
                    Message::Barrier(Barrier::End) => {}
                    // A new stream starts where several meet.
                    Message::Batch(batch, _)
                        if self.feeds.iter().filter(|it| it.side == side).count() > 1 =>
                    {
                        return Ok(Message::Batch(batch, Cut::Last));
                    }
                    message => return Ok(message),
                }
            }
        }
        Ok(Message::Barrier(Barrier::End))
    }

    /// Waits for a message of the wanted feed. Meanwhile, the feeds that may not wait are drained into their backlogs.
    fn wait_for(&mut self, wanted: usize) -> ThreadResult<Message> {
        loop {
            let mut select = Select::new();
            let mut open = Vec::new();
            for (index, feed) in self.feeds.iter().enumerate() {
                let is_read = index == wanted || !(feed.may_wait || feed.has_ended);
                for (number, branch) in feed.branches.all.iter().enumerate() {
                    if is_read && branch.has_reader() {
                        select.recv(&branch.channel);
                        open.push((index, number, &branch.channel));
                    }
                }
            }
            let queued =
                self.feeds.iter().flat_map(|feed| &feed.branches.all).map(|branch| branch.channel.len());
            self.monitor.set_queue_depth(&self.stage, queued.sum());
            let ready = select.select();
            let (index, number, channel) = open[ready.index()];
            let message = ready.recv(channel).map_err(|_| Halt::Aborted)?;

            let feed = &mut self.feeds[index];
            let merged = feed.branches.add(number, message)?;
            feed.has_ended = matches!(merged, Some(Message::Barrier(Barrier::End)));
            match merged {
                Some(message) if index == wanted => return Ok(message),
                Some(Message::Batch(batch, _)) => feed.backlog.push(batch)?,
                _ => {}
            }
        }
    }
}
