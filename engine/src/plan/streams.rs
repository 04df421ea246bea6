//! Divides the graph into streams: sets of stages that move in lockstep.
//!
//! A stream starts at an origin, at a blocking operator, or at a *merge*: a stage whose inputs are of several streams.

use pipeline_api::Stage;

use crate::plan::planned_stage::{Feed, PlannedStage};

/// Fills in each stage's `stream` and `feeds`.
pub(crate) fn divide_into_streams(stages: &mut [PlannedStage]) {
    for index in 0..stages.len() {
        let feeds = feeds_of(&stages[index], stages);
        stages[index].stream = match (&stages[index].stage, &feeds[..]) {
            (Stage::Processor(_) | Stage::Destination(_), [only]) => stages[only.edges[0].stage].stream,
            _ => index,
        };
        stages[index].feeds = feeds;
    }
    let mut merged = Vec::new();
    for (stage, planned) in stages.iter().enumerate().filter(|(_, planned)| planned.feeds.len() > 1) {
        for (number, feed) in planned.feeds.iter().enumerate() {
            merged.push(MergedFeed {
                stage,
                number,
                upstream: upstream(stages, feed.edges.iter().map(|edge| edge.stage)),
            });
        }
    }
    for feed in &merged {
        stages[feed.stage].feeds[feed.number].may_wait = !merged.iter().any(|other| feed.can_block(other));
    }
}

fn feeds_of(planned: &PlannedStage, stages: &[PlannedStage]) -> Vec<Feed> {
    let mut feeds: Vec<Feed> = Vec::new();
    if planned.is_lane_reader {
        return feeds;
    }
    let has_sides = matches!(&planned.stage, Stage::BlockingOperator(operator) if operator.has_sides());
    for (number, edge) in planned.inputs.iter().enumerate() {
        let is_same_stream =
            |feed: &&mut Feed| stages[feed.edges[0].stage].stream == stages[edge.stage].stream;
        if !has_sides && let Some(feed) = feeds.iter_mut().find(is_same_stream) {
            feed.edges.push(*edge);
        } else {
            feeds.push(Feed {
                side: if has_sides { number } else { 0 },
                edges: vec![*edge],
                may_wait: false,
            });
        }
    }
    feeds
}

/// One feed of a stage that has several.
struct MergedFeed {
    stage: usize,
    number: usize,
    /// The stages whose records come by this feed.
    upstream: Vec<usize>,
}

impl MergedFeed {
    /// Whether leaving this feed unread can stall a stage that `other` needs. A merge upstream or downstream of this
    /// feed reads in sequence with it, so the two cannot deadlock.
    fn can_block(&self, other: &Self) -> bool {
        (other.stage, other.number) != (self.stage, self.number)
            && !self.upstream.contains(&other.stage)
            && !other.upstream.contains(&self.stage)
            && other.upstream.iter().any(|shared| self.upstream.contains(shared))
    }
}

/// The indices of the stages in `from` and of all the stages that lead to them, ascending.
pub(crate) fn upstream(stages: &[PlannedStage], from: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let mut found = vec![false; stages.len()];
    from.into_iter().for_each(|stage| found[stage] = true);
    for index in (0..stages.len()).rev() {
        if found[index] {
            stages[index].inputs.iter().for_each(|edge| found[edge.stage] = true);
        }
    }
    (0..stages.len()).filter(|&index| found[index]).collect()
}
