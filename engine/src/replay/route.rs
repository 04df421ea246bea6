//! The way by which a reject reaches the destinations that lack it, and no other.

use std::collections::HashMap;

use pipeline_api::{Origin, Stage, Tally};
use serde::{Deserialize, Serialize};

use super::Group;
use crate::definition::{Edge, Plan, PlannedStage, Preconditions, divide_into_streams, upstream};

/// A stage, as far as routes go.
pub(crate) struct Node {
    name: String,
    inputs: Vec<Edge>,
    lanes: Vec<String>,
    /// Its output is not made of one input record at a time, or comes only once a table has been written.
    is_barrier: bool,
    is_origin: bool,
    drops_repeats: bool,
    is_input_kept: bool,
}

impl Node {
    pub(crate) fn of(planned: &PlannedStage) -> Self {
        Self {
            name: planned.name.clone(),
            inputs: planned.inputs.clone(),
            lanes: planned.lane_names(),
            is_barrier: matches!(planned.stage, Stage::BlockingOperator(_) | Stage::Destination(_)),
            is_origin: matches!(planned.stage, Stage::Origin(_)),
            drops_repeats: matches!(&planned.stage, Stage::Processor(processor) if processor.properties().drops_repeats),
            is_input_kept: planned.destination_properties().is_none_or(|contract| !contract.remaps_refusals),
        }
    }

    fn lane(&self, edge: &Edge) -> Lane {
        (self.name.clone(), self.lanes.get(edge.lane).cloned().unwrap_or_default())
    }
}

/// A stage's name, and its lane's if it has several.
type Lane = (String, String);

/// What had happened to a record before it was rejected. It goes by names, since the pipeline will be edited.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Route {
    /// Other branches have had their copies, so it may take only those that lead to this stage.
    toward: Option<String>,
    /// The stages that must not see it again, each with the lane by which it left.
    passed: Vec<Lane>,
    /// A stage that made other records of the same source record, so that to read that again would repeat them.
    multiplied_by: Option<String>,
    /// The output that its stage read, if there was one only.
    after: Option<Lane>,
    /// The error output has the record only as its destination mapped it.
    pub(super) is_remapped: bool,
}

impl Route {
    /// `counts` are of its commit. `earlier` is the route of the replay in which it was rejected again.
    pub(super) fn of(nodes: &[Node], stage: &str, counts: &Tally, earlier: Option<&Self>) -> Self {
        let mut route = Self { after: None, ..earlier.cloned().unwrap_or_default() };
        let Some(own) = Self::position(nodes, stage) else { return route };
        let mut leads = vec![false; nodes.len()];
        leads[own] = true;
        let mut has_copies = false;
        for index in (0..own).rev() {
            let node = &nodes[index];
            let readers = nodes
                .iter()
                .enumerate()
                .flat_map(|(reader, it)| it.inputs.iter().map(move |edge| (reader, edge)));
            let outputs: Vec<(usize, &Edge)> = readers.filter(|(_, edge)| edge.stage == index).collect();
            let taken: Vec<&Edge> =
                outputs.iter().filter(|(reader, _)| leads[*reader]).map(|(_, edge)| *edge).collect();
            let Some(first) = taken.first() else { continue };
            leads[index] = true;
            let (creates, has_lanes) = (counts.of(&node.name).created > 0, node.lanes.len() > 1);
            let readers_of = |edge: &&Edge| outputs.iter().filter(|(_, other)| other == edge).count();
            let rejoins = taken.iter().any(|edge| taken.iter().filter(|other| *other == edge).count() > 1);
            has_copies |= taken.iter().any(|edge| readers_of(edge) > 1);
            let is_bypassed = node.drops_repeats || (creates && has_lanes);
            if node.is_barrier || rejoins || (creates && !has_lanes) || (is_bypassed && taken.len() > 1) {
                route.multiplied_by = Some(node.name.clone());
            } else if is_bypassed && !route.passed.contains(&node.lane(first)) {
                route.passed.push(node.lane(first));
            }
        }
        if nodes.iter().zip(&leads).filter(|(node, leads)| node.is_origin && **leads).count() > 1 {
            // Either may have read it, if they read the same file.
            has_copies = true;
        }
        // A reject on the way to the earlier stage is still owed only to that.
        let is_past =
            |toward: &String| nodes.iter().zip(&leads).any(|(node, leads)| *leads && node.name == *toward);
        if route.toward.as_ref().map_or(has_copies, is_past) {
            route.toward = Some(stage.into());
        }
        if let [only] = &nodes[own].inputs[..] {
            route.after = Some(nodes[only.stage].lane(only));
        }
        Self { is_remapped: !nodes[own].is_input_kept, ..route }
    }

    /// Whether the origin's records reach the stage.
    pub(super) fn connects(nodes: &[Node], origin: &str, stage: usize) -> bool {
        nodes[stage].name == origin
            || nodes[stage].inputs.iter().any(|edge| Self::connects(nodes, origin, edge.stage))
    }

    pub(super) fn position(nodes: &[Node], stage: &str) -> Option<usize> {
        nodes.iter().position(|node| node.name == stage)
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Entry {
    Origin(String),
    Stage { name: String, is_input_kept: bool },
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Way {
    pub entry: Entry,
    pub route: Route,
}

impl Way {
    /// An error says why its records cannot be read again.
    pub(super) fn from_source(group: &Group) -> Result<Self, String> {
        match (&group.origin, &group.route.multiplied_by) {
            (_, Some(stage)) => {
                Err(format!("to read them again would repeat the other records that `{stage}` made of them"))
            }
            (Some(origin), _) if !group.source.is_changes => Ok(Self {
                entry: Entry::Origin(origin.clone()),
                route: Route { after: None, is_remapped: false, ..group.route.clone() },
            }),
            _ => Err("their source cannot be read again".into()),
        }
    }

    pub(super) fn from_error_output(group: &Group) -> Self {
        let entry = Entry::Stage { name: group.cause.stage.clone(), is_input_kept: !group.route.is_remapped };
        Self { entry, route: group.route.clone() }
    }

    /// Where the feeder's records go in: on an output, or else straight into the stage.
    fn entrance(&self, stages: &[PlannedStage]) -> Result<(Option<Edge>, Option<usize>), String> {
        let (Entry::Origin(name) | Entry::Stage { name, .. }) = &self.entry;
        let own = stages.iter().position(|planned| planned.name == *name);
        // So a stage that has since been put before the one that rejected them takes part.
        let after = self.route.after.as_ref().and_then(|lane| edge_of(stages, lane)).filter(|edge| {
            !matches!(stages[edge.stage].stage, Stage::Destination(_))
                && own.is_none_or(|own| {
                    upstream(stages, [own]).iter().any(|&stage| stages[stage].inputs.contains(edge))
                })
        });
        match own {
            Some(own) if matches!(stages[own].stage, Stage::Origin(_)) => {
                Ok((Some(Edge { stage: own, lane: 0 }), Some(own)))
            }
            None if after.is_none() => Err(gone(name)),
            _ => Ok((after, own)),
        }
    }

    /// The plan with only the stages on this way, fed by `feeder`. An error says why there can be none.
    pub(super) fn narrow(&self, plan: Plan, feeder: Box<dyn Origin>) -> Result<Plan, String> {
        let old = plan.stages;
        let (entrance, own) = self.entrance(&old)?;
        let toward = match &self.route.toward {
            Some(name) => {
                Some(old.iter().position(|planned| planned.name == *name).ok_or_else(|| gone(name))?)
            }
            None => own,
        };
        let leading = upstream(&old, toward);
        let needed: Vec<Edge> = leading.iter().flat_map(|&stage| old[stage].inputs.clone()).collect();
        let passed: Vec<Edge> = self.route.passed.iter().filter_map(|lane| edge_of(&old, lane)).collect();
        let is_origin = |planned: &&PlannedStage| matches!(planned.stage, Stage::Origin(_));
        let own_origin = own.map(|own| &old[own]).filter(is_origin);
        let origin = own_origin.or(old.iter().find(is_origin)).ok_or("the pipeline has no origin")?;
        let preconditions =
            own_origin.map_or_else(Preconditions::default, |origin| origin.preconditions.clone());
        let mut stages = vec![PlannedStage::new(
            &origin.name,
            origin.kind,
            Stage::Origin(feeder),
            origin.on_error,
            preconditions,
        )];

        let start = Edge { stage: 0, lane: 0 };
        let mut renumbered: HashMap<Edge, Vec<Edge>> =
            entrance.map(|edge| (edge, vec![start])).into_iter().collect();
        for (index, planned) in old.into_iter().enumerate() {
            let is_copy = |edge: &Edge| needed.contains(edge) && !leading.contains(&index);
            let kept = planned.inputs.iter().filter(|edge| !is_copy(edge));
            let mut inputs: Vec<Edge> =
                kept.filter_map(|edge| renumbered.get(edge)).flatten().copied().collect();
            inputs.extend((entrance.is_none() && own == Some(index)).then_some(start));
            if inputs.is_empty() {
                continue;
            }
            if let Some(edge) = passed.iter().find(|edge| edge.stage == index) {
                renumbered.insert(*edge, inputs);
                continue;
            }
            if matches!(planned.stage, Stage::BlockingOperator(_))
                || planned.destination_properties().is_some_and(|contract| contract.replaces())
            {
                return Err(format!(
                    "`{}` needs the whole input; run the corrected pipeline again",
                    planned.name
                ));
            }
            let lanes = 0..planned.lane_count().max(pipeline_api::Action::ALL.len());
            renumbered.extend(
                lanes.map(|lane| (Edge { stage: index, lane }, vec![Edge { stage: stages.len(), lane }])),
            );
            let is_late = |edge: &Edge| {
                stages[edge.stage].follows || stages[edge.stage].destination_properties().is_some()
            };
            let follows = inputs.iter().any(is_late);
            // Whatever a stage remembers of earlier runs holds for these records too.
            stages.push(PlannedStage { inputs, follows, is_incremental: true, ..planned });
        }
        divide_into_streams(&mut stages);
        Ok(Plan { stages, ..plan })
    }
}

fn edge_of(stages: &[PlannedStage], (stage, lane): &Lane) -> Option<Edge> {
    let stage = stages.iter().position(|planned| planned.name == *stage)?;
    let lanes = stages[stage].lane_names();
    let lane =
        if lanes.is_empty() && lane.is_empty() { 0 } else { lanes.iter().position(|name| name == lane)? };
    Some(Edge { stage, lane })
}

fn gone(stage: &str) -> String {
    format!("the pipeline no longer has the stage `{stage}`; give it its name back")
}
