//! Divides the graph into streams: sets of stages that move in lockstep.
//!
//! A stream starts at an origin, at a gatherer, or at a stage whose inputs belong to several streams.

use pipeline_api::Stage;

use super::{Edge, PlannedStage};

/// The inputs of a stage that belong to one stream and one side.
#[derive(Clone)]
pub(crate) struct Feed {
    pub side: usize,
    pub edges: Vec<Edge>,
    /// Leaving it unread holds up nothing that a stage with several feeds could be waiting for.
    pub may_wait: bool,
}

/// Fills in `stream` and `feeds`.
pub(crate) fn divide(stages: &mut [PlannedStage]) {
    for index in 0..stages.len() {
        let planned = &stages[index];
        let has_sides = matches!(&planned.stage, Stage::BlockingOperator(operator) if operator.has_sides());
        let mut feeds: Vec<Feed> = Vec::new();
        for (number, edge) in planned.inputs.iter().enumerate().filter(|_| !planned.follows) {
            let is_alike = |feed: &&mut Feed| stages[feed.edges[0].stage].stream == stages[edge.stage].stream;
            match feeds.iter_mut().find(is_alike).filter(|_| !has_sides) {
                Some(feed) => feed.edges.push(*edge),
                None => {
                    let side = if has_sides { number } else { 0 };
                    feeds.push(Feed { side, edges: vec![*edge], may_wait: false })
                }
            }
        }
        stages[index].stream = match (&planned.stage, &feeds[..]) {
            (Stage::Processor(_) | Stage::Destination(_), [only]) => stages[only.edges[0].stage].stream,
            _ => index,
        };
        stages[index].feeds = feeds;
    }
    let meetings = (0..stages.len()).filter(|&stage| stages[stage].feeds.len() > 1);
    let feeds: Vec<(usize, usize, Vec<usize>)> = meetings
        .flat_map(|stage| (0..stages[stage].feeds.len()).map(move |feed| (stage, feed)))
        .map(|(stage, feed)| {
            (stage, feed, upstream(stages, stages[stage].feeds[feed].edges.iter().map(|edge| edge.stage)))
        })
        .collect();
    for (stage, feed, own) in &feeds {
        // A meeting on the way to this feed, or after this stage, takes those records in turn with it.
        let is_rival = |(other, other_feed, theirs): &(usize, usize, Vec<usize>)| {
            (other, other_feed) != (stage, feed)
                && !own.contains(other)
                && !theirs.contains(stage)
                && theirs.iter().any(|shared| own.contains(shared))
        };
        stages[*stage].feeds[*feed].may_wait = !feeds.iter().any(is_rival);
    }
}

/// These stages and all that lead to them, in order.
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
