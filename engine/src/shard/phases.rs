//! Cuts a plan where records must be shuffled, or says why it cannot be spread.

use std::collections::HashMap;

use pipeline_api::{Action, Distribution, Stage};

use crate::definition::{Edge, OnError, Plan, PlannedStage, Preconditions, divide_into_streams, upstream};

/// The way from one feed of a keyed stage to that stage, in a later phase.
#[derive(Clone)]
pub(super) struct Shuffle {
    /// Among all of the plan.
    pub number: usize,
    pub stage: usize,
    pub feed: usize,
    /// Such as `load.0`.
    pub name: String,
    pub from: usize,
    pub to: usize,
}

pub(crate) struct Phases {
    of_stage: Vec<usize>,
    pub(super) shuffles: Vec<Shuffle>,
}

pub(super) fn spread_of(planned: &PlannedStage) -> Distribution {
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
    pub(crate) fn of(plan: &Plan, can_shuffle: bool) -> Result<Self, String> {
        if plan.errors.as_ref().is_some_and(|errors| !errors.is_folder()) {
            return Err(
                "`errors.path` is one file, which each shard would replace; name a folder, ending in `/`"
                    .into(),
            );
        }
        let (stages, mut phases) = (&plan.stages, Self { of_stage: Vec::new(), shuffles: Vec::new() });
        let refuse = |planned: &PlannedStage, reason: &str| {
            format!("stage `{}` cannot be spread over shards: {reason}", planned.name)
        };
        // First what no way of running could mend.
        for planned in stages {
            if let Distribution::Never(reason) = spread_of(planned) {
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
            if !matches!(spread_of(planned), Distribution::ByKey(_)) {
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
                let (number, name) = (phases.shuffles.len(), format!("{}.{feed}", planned.name));
                phases.shuffles.push(Shuffle { number, stage: index, feed, name, from, to });
            }
            phases.of_stage.push(to);
        }
        Ok(phases)
    }

    pub(super) fn count(&self) -> usize {
        self.of_stage.iter().max().map_or(1, |last| last + 1)
    }

    /// The stages of one phase. `end` makes the origin or the destination, with its name, that stands for a shuffle there.
    pub(super) fn narrow(
        &self,
        plan: Plan,
        phase: usize,
        end: impl Fn(&Shuffle, &[PlannedStage]) -> (String, Stage),
    ) -> Plan {
        let ends = self.shuffles.iter().filter(|shuffle| shuffle.from == phase || shuffle.to == phase);
        let ends = ends.map(|shuffle| {
            let ((name, stage), keyed) = (end(shuffle, &plan.stages), &plan.stages[shuffle.stage]);
            let inputs = keyed.feeds[shuffle.feed].edges.clone();
            let planned = PlannedStage::new(&name, "shuffle", stage, OnError::Stop, Preconditions::default());
            (shuffle, PlannedStage { inputs, is_incremental: keyed.is_incremental, ..planned })
        });
        let mut ends: Vec<(&Shuffle, PlannedStage)> = ends.collect();
        let (mut stages, mut renumbered): (Vec<PlannedStage>, HashMap<Edge, Edge>) = Default::default();
        for (index, planned) in plan.stages.into_iter().enumerate() {
            let mut received = Vec::new();
            for (shuffle, end) in ends.extract_if(.., |(shuffle, _)| shuffle.stage == index) {
                let inputs = end
                    .inputs
                    .iter()
                    .filter(|_| shuffle.from == phase)
                    .map(|edge| renumbered[edge])
                    .collect();
                received.push(Edge { stage: stages.len(), lane: 0 });
                stages.push(PlannedStage { inputs, ..end });
            }
            if self.of_stage[index] == phase {
                let inputs = if received.is_empty() {
                    planned.inputs.iter().map(|edge| renumbered[edge]).collect()
                } else {
                    received
                };
                let lanes = 0..planned.lane_count().max(Action::ALL.len());
                renumbered.extend(
                    lanes.map(|lane| (Edge { stage: index, lane }, Edge { stage: stages.len(), lane })),
                );
                stages.push(PlannedStage { inputs, ..planned });
            }
        }
        divide_into_streams(&mut stages);
        Plan { stages, ..plan }
    }
}

fn obstacle_to_shuffling(stages: &[PlannedStage], index: usize, can_shuffle: bool) -> Option<&'static str> {
    let planned = &stages[index];
    let is_meeting = |stage: &usize| {
        stages[*stage].feeds.len() > 1 && !matches!(spread_of(&stages[*stage]), Distribution::ByKey(_))
    };
    if planned.follows {
        Some("it needs equal keys in one place, and a destination's lanes cannot be shuffled")
    } else if planned.is_incremental && matches!(planned.stage, Stage::Processor(_)) {
        Some("what it remembers of earlier runs belongs to one process; use `distinct`, or an upsert")
    } else if upstream(stages, [index]).iter().any(is_meeting) {
        Some(
            "the order of its records would be lost where several origins meet before it; let them meet at this stage",
        )
    } else if !can_shuffle {
        Some("it needs equal keys in one place and in order, which takes a shuffle; use `pipeline submit`")
    } else {
        None
    }
}
