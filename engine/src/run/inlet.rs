//! A stage's incoming channels, read in an order that doesn't depend on timing and cannot deadlock.

use crossbeam_channel::{Receiver, Select};
use pipeline_api::Batch;

use super::{
    Session,
    backlog::Backlog,
    threads::{Barrier, Going, Halt, Message},
};
use crate::{definition::Feed, port::RunWorkspace};

/// The channels of one [`Feed`].
struct Bundle {
    side: usize,
    may_wait: bool,
    /// Each with the message that it has brought, until all have one.
    channels: Vec<(Receiver<Message>, Option<Message>)>,
    backlog: Backlog,
    has_ended: bool,
}

impl Bundle {
    /// The message that its channels make together, once each has brought its part.
    fn take(&mut self) -> Going<Option<Message>> {
        if self.channels.iter().any(|(_, brought)| brought.is_none()) {
            return Ok(None);
        }
        let (mut parts, mut barrier) = (Vec::new(), None);
        for message in self.channels.iter_mut().filter_map(|(_, brought)| brought.take()) {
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
    bundles: Vec<Bundle>,
    session: &'a Session<'a>,
}

impl<'a> Inlet<'a> {
    pub(super) fn new(stage: String, workspace: RunWorkspace, session: &'a Session<'a>) -> Self {
        Self { stage, workspace, bundles: Vec::new(), session }
    }

    pub(super) fn connect(&mut self, feed: &Feed, channels: Vec<Receiver<Message>>) {
        self.bundles.push(Bundle {
            side: feed.side,
            may_wait: feed.may_wait,
            channels: channels.into_iter().map(|channel| (channel, None)).collect(),
            backlog: Backlog::new(&self.workspace),
            has_ended: false,
        });
    }

    /// The side's next message: all of its first feed, then all of the second, and so on.
    pub(super) fn receive(&mut self, side: usize) -> Going<Message> {
        for wanted in 0..self.bundles.len() {
            while self.bundles[wanted].side == side {
                match self.bundles[wanted].backlog.pop()? {
                    Some(batch) => return Ok(Message::Batch(batch)),
                    None if self.bundles[wanted].has_ended => break,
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

    /// Meanwhile it drains the feeds that cannot be left to wait.
    fn wait_for(&mut self, wanted: usize) -> Going<Message> {
        loop {
            let (mut select, mut open) = (Select::new(), Vec::new());
            for (index, bundle) in self.bundles.iter().enumerate() {
                let is_read = index == wanted || !(bundle.may_wait || bundle.has_ended);
                for (number, (channel, brought)) in bundle.channels.iter().enumerate() {
                    if is_read && brought.is_none() {
                        select.recv(channel);
                        open.push((index, number, channel));
                    }
                }
            }
            let ready = select.select();
            let (index, number, channel) = open[ready.index()];
            let message = ready.recv(channel).map_err(|_| Halt::Aborted)?;
            let queued =
                self.bundles.iter().flat_map(|bundle| &bundle.channels).map(|(channel, _)| channel.len());
            self.session.monitor.set_queue_depth(&self.stage, queued.sum());

            let bundle = &mut self.bundles[index];
            bundle.channels[number].1 = Some(message);
            match bundle.take()? {
                Some(message) if index == wanted => return Ok(message),
                Some(Message::Batch(batch)) => bundle.backlog.push(batch)?,
                _ => {}
            }
        }
    }
}
