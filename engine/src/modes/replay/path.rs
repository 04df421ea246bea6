//! The path by which a replayed record reaches the destinations that lack it, and no others.

use std::collections::{HashMap, VecDeque};

use pipeline_api::{Flow, OpenContext, Origin, OriginProperties, Output, Result, Stage, StateEntry};

use crate::{
    plan::{
        graph::Edge,
        pipeline::Plan,
        planned_stage::PlannedStage,
        preconditions::Preconditions,
        streams::{divide_into_streams, upstream},
    },
    state::records::reject::{NamedLane, RejectGroup, Route},
};

#[derive(Clone, PartialEq, Eq, Hash)]
enum EntryPoint {
    /// The records have been read again from this origin's source.
    Origin(String),
    /// The records come from the error output, as this stage rejected them.
    Rejecter(String),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct ReplayPath {
    entry: EntryPoint,
    pub route: Route,
    pub origin: Option<String>,
    /// Keeps apart the rejects of sources that share a name, since an error record says no more of its source.
    turn: usize,
}

/// An [`EntryPoint`] in the pipeline as it is now.
struct Entrance {
    /// The output whose place the records take. Without one, they go straight into `stage`.
    edge: Option<Edge>,
    /// The stage that the entry point names, unless that is gone.
    stage: Option<usize>,
}

impl ReplayPath {
    /// An error says why the group's records cannot be read again.
    pub(super) fn from_source(group: &RejectGroup, turn: usize) -> Result<Self, String> {
        if let Some(stage) = &group.route.multiplied_by {
            return Err(format!(
                "to read them again would repeat the other records that `{stage}` made of them"
            ));
        }
        match &group.origin {
            Some(origin) if !group.is_stale_change() => Ok(Self {
                entry: EntryPoint::Origin(origin.clone()),
                route: Route { after: None, is_remapped: false, ..group.route.clone() },
                origin: group.origin.clone(),
                turn,
            }),
            _ => Err("their source cannot be read again".into()),
        }
    }

    pub(super) fn from_error_output(group: &RejectGroup, turn: usize, is_corrected: bool) -> Self {
        Self {
            entry: EntryPoint::Rejecter(group.cause.stage.clone()),
            route: Route { is_corrected, ..group.route.clone() },
            origin: group.origin.clone(),
            turn,
        }
    }

    /// The outputs whose place the records take. There are none for records that enter at their origin.
    pub(super) fn entry_edges(&self, stages: &[PlannedStage]) -> Result<Vec<Edge>, String> {
        Ok(match self.entrance(stages)? {
            Entrance { stage: Some(stage), .. } if stages[stage].is_origin() => Vec::new(),
            Entrance { edge: Some(edge), .. } => vec![edge],
            Entrance { stage, .. } => {
                stage.into_iter().flat_map(|stage| stages[stage].inputs.clone()).collect()
            }
        })
    }

    fn entrance(&self, stages: &[PlannedStage]) -> Result<Entrance, String> {
        let (EntryPoint::Origin(name) | EntryPoint::Rejecter(name)) = &self.entry;
        let stage = stages.iter().position(|planned| planned.name == *name);
        if let Some(origin) = stage.filter(|&stage| stages[stage].is_origin()) {
            return Ok(Entrance { edge: Some(Edge { stage: origin, lane: 0 }), stage });
        }
        // The records enter at the output that the rejecter read then, so a stage that has been inserted since takes
        // part.
        let edge = self.route.after.as_ref().and_then(|lane| edge_of(stages, lane)).filter(|edge| {
            let leads_to = |stage: usize| {
                upstream(stages, [stage]).iter().any(|&reader| stages[reader].inputs.contains(edge))
            };
            !matches!(stages[edge.stage].stage, Stage::Destination(_)) && stage.is_none_or(leads_to)
        });
        if stage.is_none() && edge.is_none() {
            return Err(gone(name));
        }
        Ok(Entrance { edge, stage })
    }

    /// Returns the plan with only the stages on this path, fed with `outputs`. An error says why there is no such plan.
    pub(super) fn narrow(&self, plan: Plan, outputs: VecDeque<Output>) -> Result<Plan, String> {
        let old = plan.stages;
        let entrance = self.entrance(&old)?;
        let toward = match &self.route.toward {
            Some(name) => {
                Some(old.iter().position(|planned| planned.name == *name).ok_or_else(|| gone(name))?)
            }
            None => entrance.stage,
        };
        let leading = upstream(&old, toward);
        let leading_edges: Vec<Edge> = leading.iter().flat_map(|&stage| old[stage].inputs.clone()).collect();
        let bypasses: Vec<Edge> = self.route.passed.iter().filter_map(|lane| edge_of(&old, lane)).collect();
        let mut stages = vec![feeding_stage(&old, &entrance, self.origin.as_deref(), outputs)?];

        // The records may enter after a deduplicator that has forgotten them. It comes first, and knows them by number.
        let before_entry = upstream(&old, self.entry_edges(&old)?.iter().map(|edge| edge.stage));
        let mut rest = Vec::new();
        for (index, planned) in old.into_iter().enumerate() {
            if before_entry.contains(&index) && self.route.forgotten_by.contains(&planned.name) {
                let inputs = vec![Edge { stage: stages.len() - 1, lane: 0 }];
                stages.push(PlannedStage {
                    inputs,
                    preconditions: Preconditions::default(),
                    is_incremental: true,
                    ..planned
                });
            } else {
                rest.push((index, planned));
            }
        }
        let start = Edge { stage: stages.len() - 1, lane: 0 };
        // For each old output that the records reach, the new outputs that take its place.
        let mut renumbered: HashMap<Edge, Vec<Edge>> =
            entrance.edge.map(|edge| (edge, vec![start])).into_iter().collect();
        for (index, planned) in rest {
            // A branch that leaves the path before `toward` has had its copy of the record.
            let has_had_copy = |edge: &Edge| leading_edges.contains(edge) && !leading.contains(&index);
            let kept = planned.inputs.iter().filter(|edge| !has_had_copy(edge));
            let mut inputs: Vec<Edge> =
                kept.filter_map(|edge| renumbered.get(edge)).flatten().copied().collect();
            if entrance.edge.is_none() && entrance.stage == Some(index) {
                inputs.push(start);
            }
            if inputs.is_empty() {
                continue;
            }
            if let Some(edge) = bypasses.iter().find(|edge| edge.stage == index) {
                renumbered.insert(*edge, inputs);
                continue;
            }
            if matches!(planned.stage, Stage::BlockingOperator(_)) || planned.replaces() {
                let flag =
                    if planned.is_incremental { ", with --full unless their file has changed" } else { "" };
                return Err(format!(
                    "`{}` needs the whole input; correct the source or the pipeline, and run it again{flag}",
                    planned.name
                ));
            }
            for lane in planned.possible_lanes() {
                renumbered.insert(Edge { stage: index, lane }, vec![Edge { stage: stages.len(), lane }]);
            }
            let is_lane_reader = inputs
                .iter()
                .map(|edge| &stages[edge.stage])
                .any(|input| input.is_lane_reader || input.destination_properties().is_some());
            // The stage counts as incremental, since what it remembers of earlier runs holds for these records too.
            stages.push(PlannedStage { inputs, is_lane_reader, is_incremental: true, ..planned });
        }
        divide_into_streams(&mut stages);
        Ok(Plan { stages, ..plan })
    }
}

/// The replay's only origin. It takes the name of the records' own origin, or else of the pipeline's first. Only
/// records that enter at their own origin have yet to meet its preconditions.
fn feeding_stage(
    old: &[PlannedStage],
    entrance: &Entrance,
    own: Option<&str>,
    outputs: VecDeque<Output>,
) -> Result<PlannedStage, String> {
    let entered = entrance.stage.map(|stage| &old[stage]).filter(|planned| planned.is_origin());
    let mut origins = old.iter().filter(|planned| planned.is_origin());
    let own = origins.clone().find(|planned| Some(planned.name.as_str()) == own);
    let origin = entered.or(own).or(origins.next()).ok_or("the pipeline has no origin")?;
    let preconditions = entered.map(|origin| origin.preconditions.clone()).unwrap_or_default();
    Ok(PlannedStage::new(
        &origin.name,
        origin.kind,
        Stage::Origin(Box::new(ReplayOrigin(outputs))),
        origin.on_error,
        preconditions,
    ))
}

fn edge_of(stages: &[PlannedStage], (stage, lane): &NamedLane) -> Option<Edge> {
    let stage = stages.iter().position(|planned| planned.name == *stage)?;
    let lanes = stages[stage].lane_names();
    let lane =
        if lanes.is_empty() && lane.is_empty() { 0 } else { lanes.iter().position(|name| name == lane)? };
    Some(Edge { stage, lane })
}

fn gone(stage: &str) -> String {
    format!("the pipeline no longer has the stage `{stage}`; give it its name back")
}

/// Gives records from memory. It allows a checkpoint only at its end, which makes a replay a single commit.
struct ReplayOrigin(VecDeque<Output>);

impl Origin for ReplayOrigin {
    fn properties(&self) -> OriginProperties {
        OriginProperties { is_incremental: true, ..OriginProperties::default() }
    }

    fn open(&mut self, _context: &OpenContext<'_>) -> Result<()> {
        Ok(())
    }

    fn read(&mut self, output: &mut Output) -> Result<Flow> {
        *output = self.0.pop_front().unwrap_or_default();
        Ok(if self.0.is_empty() { Flow::End } else { Flow::More })
    }

    fn checkpoint(&mut self) -> Option<Vec<StateEntry>> {
        self.0.is_empty().then(Vec::new)
    }
}
