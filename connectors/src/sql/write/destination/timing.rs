//! When a destination's records are delivered.

use pipeline_api::Chunk;

#[derive(Debug)]
pub(super) enum Timing {
    /// Each commit's records are delivered with that commit.
    EachCommit,
    /// The run's records are held back, and delivered as one chunk at its end. These pieces have been checkpointed.
    AtEnd(Vec<Chunk>),
    /// For `stream_if_empty`: like `AtEnd`, until the first record shows whether the table is empty.
    AtEndUnlessEmpty(Vec<Chunk>),
}

impl Timing {
    /// The pieces that are held back, or `None` if nothing is ever held.
    pub(super) fn held(&mut self) -> Option<&mut Vec<Chunk>> {
        match self {
            Self::EachCommit => None,
            Self::AtEnd(held) | Self::AtEndUnlessEmpty(held) => Some(held),
        }
    }

    pub(super) fn holds_back(&self) -> bool {
        !matches!(self, Self::EachCommit)
    }

    /// Ends [`Self::AtEndUnlessEmpty`]. Once a piece has been held back, the rest must follow it.
    pub(super) fn settle(&mut self, can_stream: bool) {
        if let Self::AtEndUnlessEmpty(held) = self {
            *self = if can_stream && held.is_empty() {
                Self::EachCommit
            } else {
                Self::AtEnd(std::mem::take(held))
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_undecided_destination_that_holds_nothing_begins_to_stream() {
        let piece = || vec![Chunk::default()];
        for (mut timing, can_stream, held) in [
            (Timing::AtEndUnlessEmpty(Vec::new()), true, None),
            (Timing::AtEndUnlessEmpty(Vec::new()), false, Some(0)),
            (Timing::AtEndUnlessEmpty(piece()), true, Some(1)),
            (Timing::AtEnd(Vec::new()), true, Some(0)),
            (Timing::EachCommit, false, None),
        ] {
            timing.settle(can_stream);
            assert!(!matches!(timing, Timing::AtEndUnlessEmpty(_)));
            assert_eq!(timing.held().map(|pieces| pieces.len()), held, "{timing:?}");
        }
    }
}
