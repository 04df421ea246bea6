//! Cuts a plan where records must be shuffled, or says why the plan cannot run in shards.

use std::collections::HashMap;

use pipeline_api::{Distribution, Result, Stage};

use crate::{
    config::settings::OnError,
    plan::{
        definition::Definition,
        graph::Edge,
        pipeline::Plan,
        planned_stage::PlannedStage,
        preconditions::Preconditions,
        streams::{divide_into_streams, upstream},
    },
};

/// The way from one feed of a keyed stage to that stage, in a later phase.
#[derive(Clone)]
pub(crate) struct Shuffle {
    /// The shuffle's index among all those of the plan.
    pub number: usize,
    /// The index of the keyed stage.
    pub stage: usize,
    pub feed: usize,
    /// Such as `load.0`.
    pub name: String,
    /// The phase that sends the records.
    pub from: usize,
    /// The phase that receives them.
    pub to: usize,
}

impl Shuffle {
    pub(super) fn outbox_name(&self) -> String {
        format!("shuffle to {}", self.name)
    }

    pub(super) fn inbox_name(&self) -> String {
        format!("shuffle into {}", self.name)
    }
}

/// Whether a stage is an outbox or an inbox. Their names hold a `.`, which no name in a pipeline file may.
pub(super) fn is_shuffle_end(stage: &str) -> bool {
    stage.contains('.')
}

impl Definition {
    /// Why the pipeline cannot run in shards, if it cannot. Only a driver can shuffle.
    pub fn obstacle_to_sharding(&self, can_shuffle: bool) -> Option<String> {
        self.plan_started_at(0, 0)
            .map_err(|error| error.message)
            .and_then(|plan| Phases::of(&plan, can_shuffle))
            .err()
    }
}

pub(super) struct Phases {
    /// The phase of each stage.
    of_stage: Vec<usize>,
    pub(super) shuffles: Vec<Shuffle>,
}

pub(super) fn distribution_of(planned: &PlannedStage) -> Distribution {
    match &planned.stage {
        Stage::Origin(origin) => origin.properties().distribution,
        Stage::Processor(processor) => match processor.properties().distribution {
            Distribution::Anywhere if processor.fork().is_none() => {
                Distribution::Never("it keeps state from one record to the next")
            }
            declared => declared,
        },
        Stage::BlockingOperator(operator) => operator.distribution(),
        Stage::Destination(destination) => destination.properties().distribution,
    }
}

impl Phases {
    /// An error names the stage that stands in the way, and why.
    pub(super) fn of(plan: &Plan, can_shuffle: bool) -> Result<Self, String> {
        if plan.has_single_error_file() {
            return Err(
                "`errors.path` is one file, which each shard would replace; name a folder, ending in `/`"
                    .into(),
            );
        }
        let stages = &plan.stages;
        let mut phases = Self { of_stage: Vec::new(), shuffles: Vec::new() };
        let refuse = |planned: &PlannedStage, reason: &str| {
            format!("stage `{}` cannot be spread over shards: {reason}", planned.name)
        };
        // These come first, so that nobody is advised to use a driver for a plan that no driver could run.
        for planned in stages {
            if let Distribution::Never(reason) = distribution_of(planned) {
                return Err(refuse(planned, reason));
            }
        }
        for (index, planned) in stages.iter().enumerate() {
            let phase_of = |edges: &[Edge]| {
                let first = edges.first().map_or(0, |edge| phases.of_stage[edge.stage]);
                let reason = "some of its records have been shuffled by key, and others not; give each kind a stage of its own";
                edges
                    .iter()
                    .all(|edge| phases.of_stage[edge.stage] == first)
                    .then_some(first)
                    .ok_or_else(|| refuse(planned, reason))
            };
            if !matches!(distribution_of(planned), Distribution::ByKey(_)) {
                let phase = phase_of(&planned.inputs)?;
                phases.of_stage.push(phase);
                continue;
            }
            if let Some(reason) = obstacle_to_shuffling(stages, index, can_shuffle) {
                return Err(refuse(planned, reason));
            }
            let sources =
                planned.feeds.iter().map(|feed| phase_of(&feed.edges)).collect::<Result<Vec<_>, _>>()?;
            let to = sources.iter().max().map_or(0, |last| last + 1);
            for (feed, from) in sources.into_iter().enumerate() {
                let number = phases.shuffles.len();
                let name = format!("{}.{feed}", planned.name);
                phases.shuffles.push(Shuffle { number, stage: index, feed, name, from, to });
            }
            phases.of_stage.push(to);
        }
        Ok(phases)
    }

    pub(super) fn count(&self) -> usize {
        self.of_stage.iter().max().map_or(1, |last| last + 1)
    }

    /// Returns the plan of one phase. `end` names and makes the origin or the destination that stands for a shuffle
    /// there.
    pub(super) fn narrow(
        &self,
        plan: Plan,
        phase: usize,
        end: impl Fn(&Shuffle, &[PlannedStage]) -> (String, Stage),
    ) -> Plan {
        let ends = self.shuffles.iter().filter(|shuffle| shuffle.from == phase || shuffle.to == phase);
        let ends = ends.map(|shuffle| {
            let (name, stage) = end(shuffle, &plan.stages);
            let keyed = &plan.stages[shuffle.stage];
            let inputs = keyed.feeds[shuffle.feed].edges.clone();
            let planned = PlannedStage::new(&name, "shuffle", stage, OnError::Stop, Preconditions::default());
            (shuffle, PlannedStage { inputs, is_incremental: keyed.is_incremental, ..planned })
        });
        let mut ends: Vec<(&Shuffle, PlannedStage)> = ends.collect();
        let mut stages: Vec<PlannedStage> = Vec::new();
        let mut renumbered: HashMap<Edge, Edge> = HashMap::new();
        for (index, planned) in plan.stages.into_iter().enumerate() {
            let mut received = Vec::new();
            for (shuffle, end) in ends.extract_if(.., |(shuffle, _)| shuffle.stage == index) {
                let inputs = if shuffle.from == phase {
                    end.inputs.iter().map(|edge| renumbered[edge]).collect()
                } else {
                    Vec::new()
                };
                received.push(Edge { stage: stages.len(), lane: 0 });
                stages.push(PlannedStage { inputs, ..end });
            }
            if self.of_stage[index] == phase {
                let inputs = if received.is_empty() {
                    planned.inputs.iter().map(|edge| renumbered[edge]).collect()
                } else {
                    received
                };
                for lane in planned.possible_lanes() {
                    renumbered.insert(Edge { stage: index, lane }, Edge { stage: stages.len(), lane });
                }
                stages.push(PlannedStage { inputs, ..planned });
            }
        }
        divide_into_streams(&mut stages);
        Plan { stages, ..plan }
    }
}

fn obstacle_to_shuffling(stages: &[PlannedStage], index: usize, can_shuffle: bool) -> Option<&'static str> {
    let planned = &stages[index];
    let is_unkeyed_merge = |stage: &usize| {
        stages[*stage].feeds.len() > 1 && !matches!(distribution_of(&stages[*stage]), Distribution::ByKey(_))
    };
    if planned.is_lane_reader {
        Some("it needs equal keys in one place, and a destination's lanes cannot be shuffled")
    } else if planned.is_incremental && matches!(planned.stage, Stage::Processor(_)) {
        Some("what it remembers of earlier runs belongs to one process; use `distinct`, or an upsert")
    } else if upstream(stages, [index]).iter().any(is_unkeyed_merge) {
        Some(
            "the order of its records would be lost where several origins meet before it; let them meet at this stage",
        )
    } else if !can_shuffle {
        Some("it needs equal keys in one place and in order, which takes a shuffle; use `pipeline submit`")
    } else {
        None
    }
}
