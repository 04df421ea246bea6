//! A stage's incoming channels, read in an order that doesn't depend on timing and cannot deadlock.

use crossbeam_channel::{Receiver, Select};
use pipeline_api::Batch;

use crate::{
    execute::{backlog::Backlog, workspace::RunWorkspace},
    metrics::monitor::Monitor,
    plan::planned_stage::Feed,
    runtime::message::{Barrier, Halt, Message, ThreadResult},
};

/// The channels of one [`Feed`].
struct FeedChannels {
    side: usize,
    may_wait: bool,
    /// Each channel holds the message that it has brought, until every channel has brought one.
    channels: Vec<(Receiver<Message>, Option<Message>)>,
    backlog: Backlog,
    has_ended: bool,
}

impl FeedChannels {
    /// Merges the channels' messages into one, once every channel has brought its message.
    fn take(&mut self) -> ThreadResult<Option<Message>> {
        if self.channels.iter().any(|(_, received)| received.is_none()) {
            return Ok(None);
        }
        let mut parts = Vec::new();
        let mut barrier = None;
        for message in self.channels.iter_mut().filter_map(|(_, received)| received.take()) {
            match message {
                Message::Batch(batch) => parts.push(batch),
                Message::Barrier(kind) => barrier = Some(kind),
            }
        }
        self.has_ended = barrier == Some(Barrier::End);
        Ok(Some(barrier.map_or(Message::Batch(Batch::merge(parts)?), Message::Barrier)))
    }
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

    pub(super) fn connect(&mut self, feed: &Feed, channels: Vec<Receiver<Message>>) {
        self.feeds.push(FeedChannels {
            side: feed.side,
            may_wait: feed.may_wait,
            channels: channels.into_iter().map(|channel| (channel, None)).collect(),
            backlog: Backlog::new(&self.workspace),
            has_ended: false,
        });
    }

    /// Returns the side's next message. The side's first feed is read to its end, then its second, and so on.
    pub(super) fn receive(&mut self, side: usize) -> ThreadResult<Message> {
        for wanted in 0..self.feeds.len() {
            while self.feeds[wanted].side == side {
                match self.feeds[wanted].backlog.pop()? {
                    Some(batch) => return Ok(Message::Batch(batch)),
                    None if self.feeds[wanted].has_ended => break,
                    None => {}
                }
                match self.wait_for(wanted)? {
                    Message::Barrier(Barrier::End) => {}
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
                for (number, (channel, received)) in feed.channels.iter().enumerate() {
                    if is_read && received.is_none() {
                        select.recv(channel);
                        open.push((index, number, channel));
                    }
                }
            }
            let ready = select.select();
            let (index, number, channel) = open[ready.index()];
            let message = ready.recv(channel).map_err(|_| Halt::Aborted)?;
            let queued = self.feeds.iter().flat_map(|feed| &feed.channels).map(|(channel, _)| channel.len());
            self.monitor.set_queue_depth(&self.stage, queued.sum());

            let feed = &mut self.feeds[index];
            feed.channels[number].1 = Some(message);
            match feed.take()? {
                Some(message) if index == wanted => return Ok(message),
                Some(Message::Batch(batch)) => feed.backlog.push(batch)?,
                _ => {}
            }
        }
    }
}
