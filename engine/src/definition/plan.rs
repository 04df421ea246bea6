//! The stages of one run, built and wired.

use std::{collections::BTreeMap, path::PathBuf};

use pipeline_api::{
    Action, Boundedness, DestinationProperties, Limits, Origin, Stage, Stop, StoragePrefix, Workspace,
};

use super::{
    Edge, OnError, Preconditions,
    streams::{self, Feed},
};
use crate::port::RunWorkspace;

pub(crate) struct PlannedStage {
    pub name: String,
    pub kind: &'static str,
    pub stage: Stage,
    pub inputs: Vec<Edge>,
    pub on_error: OnError,
    pub workers: usize,
    pub preconditions: Preconditions,
    /// For a destination, the actions whose lanes are read.
    pub routed: Vec<Action>,
    /// Its records come from a destination's lanes.
    pub follows: bool,
    /// Some of its records come from an origin that leaves out what earlier runs read.
    pub is_incremental: bool,
    /// The stage that starts the stream to which its output belongs.
    pub stream: usize,
    pub feeds: Vec<Feed>,
}

impl PlannedStage {
    /// It is not wired yet.
    pub(crate) fn new(
        name: &str,
        kind: &'static str,
        stage: Stage,
        on_error: OnError,
        preconditions: Preconditions,
    ) -> Self {
        Self {
            name: name.to_owned(),
            kind,
            stage,
            inputs: Vec::new(),
            on_error,
            workers: 1,
            preconditions,
            routed: Vec::new(),
            follows: false,
            is_incremental: false,
            stream: 0,
            feeds: Vec::new(),
        }
    }

    /// Empty unless it is a processor with several outputs.
    pub(crate) fn lane_names(&self) -> Vec<String> {
        if let Stage::Processor(processor) = &self.stage { processor.properties().lanes } else { Vec::new() }
    }

    /// The outputs that it emits to itself.
    pub(crate) fn lane_count(&self) -> usize {
        self.lane_names().len().max(1)
    }

    pub(crate) fn destination_properties(&self) -> Option<DestinationProperties> {
        match &self.stage {
            Stage::Destination(destination) => Some(destination.properties()),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Tolerance {
    Unlimited,
    Records(u64),
    Percent(f64),
}

pub(crate) struct ErrorOutput {
    pub path: String,
    pub tolerance: Tolerance,
    /// The files at or below `path`.
    pub files: StoragePrefix,
}

impl ErrorOutput {
    pub(crate) fn is_folder(&self) -> bool {
        self.path.ends_with('/')
    }
}

pub(crate) struct Plan {
    /// Each after those that it reads. Those that follow a destination are last.
    pub stages: Vec<PlannedStage>,
    pub errors: Option<ErrorOutput>,
    pub fingerprint: BTreeMap<String, String>,
}

impl Plan {
    /// Whether every destination can take a record twice without harm.
    pub(crate) fn is_idempotent(&self) -> bool {
        self.stages
            .iter()
            .filter_map(PlannedStage::destination_properties)
            .all(|contract| contract.is_idempotent())
    }

    pub(crate) fn is_bounded(&self) -> bool {
        let is_unbounded = |planned: &PlannedStage| matches!(&planned.stage, Stage::Origin(origin) if origin.properties().boundedness == Boundedness::Unbounded);
        !self.stages.iter().any(is_unbounded)
    }

    pub(crate) fn is_incremental(&self) -> bool {
        self.stages.iter().any(|planned| planned.is_incremental)
    }

    /// With several streams, there is no point short of the end that all the stages pass together.
    pub(crate) fn seals_once(&self) -> bool {
        self.stages.iter().any(|planned| !planned.follows && planned.stream > 0)
    }

    /// A stage whose records would all come again in each run of `--follow`, although nothing is new.
    pub(crate) fn repeater(&self) -> Option<&str> {
        let mut repeats: Vec<bool> = Vec::new();
        for planned in &self.stages {
            let mut inputs = planned.inputs.iter().map(|edge| repeats[edge.stage]);
            repeats.push(match &planned.stage {
                Stage::Origin(_) => !planned.is_incremental,
                Stage::BlockingOperator(operator) if operator.has_sides() => {
                    let sides: Vec<bool> = inputs.collect();
                    !sides.contains(&false)
                        || (0..sides.len()).any(|side| sides[side] && operator.passes_alone(side))
                }
                _ => inputs.any(|input| input),
            });
        }
        let keeps = |planned: &PlannedStage| {
            planned.destination_properties().is_some_and(|contract| contract.location.is_some())
        };
        let mut stages = self.stages.iter().zip(repeats);
        stages.find(|(planned, repeats)| *repeats && keeps(planned)).map(|(planned, _)| planned.name.as_str())
    }

    pub(crate) fn workspace(&self, limits: Limits, folder: PathBuf, stop: &Stop) -> RunWorkspace {
        let operators =
            self.stages.iter().filter(|planned| matches!(planned.stage, Stage::BlockingOperator(_)));
        RunWorkspace::new(Workspace::new(limits, operators.count(), folder, stop.clone()))
    }

    /// Each with its name.
    pub(crate) fn origins(&mut self) -> impl Iterator<Item = (&str, &mut dyn Origin)> {
        self.stages.iter_mut().filter_map(|planned| match &mut planned.stage {
            Stage::Origin(origin) => Some((planned.name.as_str(), &mut **origin as &mut dyn Origin)),
            _ => None,
        })
    }

    /// The names of a stage and of all that lead to it.
    pub(crate) fn upstream_of(&self, stage: usize) -> Vec<String> {
        streams::upstream(&self.stages, [stage])
            .into_iter()
            .map(|index| self.stages[index].name.clone())
            .collect()
    }
}
