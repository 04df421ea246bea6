//! What a pipeline with an unbounded origin may look like, and how it runs.

use pipeline_api::{Content, Stage};
use pipeline_config::Findings;

use crate::plan::{
    graph::{Graph, Vertex},
    planned_stage::{Feed, PlannedStage, built},
};

/// Refuses what would keep the records of an unbounded origin from flowing as they come. All such origins can meet. Any
/// other origin can only give the table of a join.
pub(super) fn check_unbounded(
    vertices: &[Vertex],
    stages: &[Option<PlannedStage>],
    graph: &Graph,
    findings: &mut Findings,
) {
    let unbounded: Vec<(usize, &PlannedStage)> =
        built(stages).filter(|(_, it)| it.is_unbounded_origin()).collect();
    let Some((_, first)) = unbounded.first() else { return };
    let content = |planned: &PlannedStage| planned.origin_properties().map(|origin| origin.content);
    let log = unbounded.iter().find(|(_, origin)| content(origin) == Some(Content::ChangeLog));
    let feeders = |stage: usize| {
        let feeds = move |(origin, _): &&(usize, _)| *origin == stage || graph.leads(*origin, stage);
        unbounded.iter().filter(feeds).map(|(_, origin)| *origin)
    };
    for (index, planned @ PlannedStage { name, stage, .. }) in built(stages) {
        let flows: Vec<bool> =
            graph.inputs[index].iter().map(|edge| feeders(edge.stage).count() > 0).collect();
        let message = match (stage, log, feeders(index).next()) {
            (Stage::Origin(_) | Stage::BlockingOperator(_), Some((own, log)), _) if *own != index => format!(
                "stage `{name}` needs the run's input to end, and the changes of `{}` must flow in order as they come; \
                 replicate them in a pipeline of their own, or use a lookup",
                log.name
            ),
            (Stage::BlockingOperator(operator), _, Some(origin)) => {
                let are_rows = feeders(index).all(|origin| content(origin) == Some(Content::Rows));
                let side = flows.iter().position(|flows| *flows).filter(|_| flows.contains(&false));
                match operator.as_stream_join() {
                    Some(join) if are_rows && side.is_some_and(|side| join.can_stream(side)) => continue,
                    Some(_) if are_rows && side.is_some() => format!(
                        "stage `{name}` cannot tell which records of its table match none, since `{}` never ends; \
                         use a `kind` that keeps no such record",
                        origin.name
                    ),
                    Some(_) => format!(
                        "stage `{name}` cannot join the records of `{}`, which never ends, to such an input, nor can it join changes; use a lookup",
                        origin.name
                    ),
                    None => format!(
                        "stage `{name}` needs its whole input, and `{}` never ends; load that into a table or a folder, \
                         and read it from there in another pipeline",
                        origin.name
                    ),
                }
            }
            (Stage::Origin(origin), _, None)
                if planned.is_incremental || origin.input_releaser().is_some() =>
            {
                format!(
                    "stage `{name}` reads only what is new, and beside `{}`, which never ends, it can only give the whole table \
                     of a join; move it to a pipeline of its own, or read it in full",
                    first.name
                )
            }
            (Stage::Processor(_) | Stage::Destination(_), _, origin)
                if flows.contains(&false) && (origin.is_some() || matches!(stage, Stage::Destination(_))) =>
            {
                format!(
                    "stage `{name}` has input that ends, and beside `{}`, which never does, such input can only be the table \
                     of a join; load it in a pipeline of its own",
                    first.name
                )
            }
            _ => continue,
        };
        findings.error(&vertices[index].pointer, message);
    }
}

/// For each stage, whether the records of an unbounded origin reach it. `None` unless those can be committed as they come,
/// which the phases of a sharded run may prevent.
pub(crate) fn flowing_stages(stages: &[PlannedStage]) -> Option<Vec<bool>> {
    let mut flows: Vec<bool> = Vec::new();
    for planned in stages {
        let inputs: Vec<bool> = planned.inputs.iter().map(|edge| flows[edge.stage]).collect();
        let is_sound = match &planned.stage {
            Stage::Origin(_) => true,
            Stage::Destination(_) => !inputs.contains(&false),
            _ if !inputs.contains(&true) => true,
            Stage::Processor(_) => !inputs.contains(&false),
            Stage::BlockingOperator(operator) => {
                operator.as_stream_join().is_some() && inputs.contains(&false)
            }
        };
        is_sound.then_some(())?;
        flows.push(planned.is_unbounded_origin() || inputs.contains(&true));
    }
    flows.contains(&true).then_some(flows)
}

/// Makes one stream of the flowing stages. Their origins take turns on one thread, so their batches move in lockstep.
pub(crate) fn merge_flowing_feeds(stages: &mut [PlannedStage], flows: &[bool]) {
    for (planned, _) in stages.iter_mut().zip(flows).filter(|(_, flows)| **flows) {
        if planned.feeds.len() > 1 && !matches!(planned.stage, Stage::BlockingOperator(_)) {
            planned.feeds = vec![Feed { side: 0, edges: planned.inputs.clone(), may_wait: true }];
        }
        // A join leaves its stream unread until it has the table, and no origin feeds both.
        for feed in planned.feeds.iter_mut().filter(|feed| flows[feed.edges[0].stage]) {
            feed.may_wait = true;
        }
    }
}
