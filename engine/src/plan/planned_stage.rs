//! A built stage, with its place in the graph.

use pipeline_api::{
    Action, Boundedness, DestinationProperties, Limits, OpenContext, OriginProperties, Repeats, Result,
    RunContext, Stage, StageState,
};

use crate::{
    config::settings::OnError,
    plan::{graph::Edge, preconditions::Preconditions},
};

/// The inputs of a stage that belong to one stream and one side.
#[derive(Clone)]
pub(crate) struct Feed {
    pub side: usize,
    pub edges: Vec<Edge>,
    /// The stage may leave this feed unread while it reads another, with no risk of a deadlock.
    pub may_wait: bool,
}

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
    /// The stage's records come from a destination's lanes, directly or not, so the stage runs during delivery.
    pub is_lane_reader: bool,
    /// Some of the stage's records come from an origin that leaves out what earlier runs read.
    pub is_incremental: bool,
    /// The index of the stage that starts the stream to which this stage's output belongs.
    pub stream: usize,
    /// Empty for an origin and for a lane reader.
    pub feeds: Vec<Feed>,
}

impl PlannedStage {
    /// A stage that is not wired yet.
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
            is_lane_reader: false,
            is_incremental: false,
            stream: 0,
            feeds: Vec::new(),
        }
    }

    pub(crate) fn is_origin(&self) -> bool {
        matches!(self.stage, Stage::Origin(_))
    }

    pub(crate) fn is_unbounded_origin(&self) -> bool {
        self.origin_properties().is_some_and(|origin| origin.boundedness != Boundedness::Bounded)
    }

    pub(crate) fn origin_properties(&self) -> Option<OriginProperties> {
        match &self.stage {
            Stage::Origin(origin) => Some(origin.properties()),
            _ => None,
        }
    }

    pub(crate) fn destination_properties(&self) -> Option<DestinationProperties> {
        match &self.stage {
            Stage::Destination(destination) => Some(destination.properties()),
            _ => None,
        }
    }

    /// Whether the stage is a destination that keeps its records somewhere.
    pub(crate) fn keeps_records(&self) -> bool {
        self.destination_properties().is_some_and(|properties| properties.location.is_some())
    }

    /// Whether the stage is a destination that replaces all that earlier runs wrote.
    pub(crate) fn replaces(&self) -> bool {
        self.destination_properties().is_some_and(|properties| properties.replaces())
    }

    /// Empty unless the stage is a processor with several outputs.
    pub(crate) fn lane_names(&self) -> Vec<String> {
        if let Stage::Processor(processor) = &self.stage { processor.properties().lanes } else { Vec::new() }
    }

    /// The number of outputs that the stage itself emits to. A destination's lanes are filled by the engine.
    pub(crate) fn lane_count(&self) -> usize {
        self.lane_names().len().max(1)
    }

    /// Covers the lane of every edge that can leave this stage.
    pub(crate) fn possible_lanes(&self) -> std::ops::Range<usize> {
        0..self.lane_count().max(Action::ALL.len())
    }

    /// What becomes of a record that the target refuses. A refusal does not stop the run if the `error` lane is read.
    pub(crate) fn on_refusal(&self) -> OnError {
        if self.on_error == OnError::Stop && self.routed.contains(&Action::Error) {
            OnError::ToLane
        } else {
            self.on_error
        }
    }

    /// `repeats` is [`OpenContext::repeats`], which depends on the whole plan.
    pub(crate) fn open(
        &mut self,
        run: &RunContext,
        state: &StageState,
        limits: Limits,
        repeats: Repeats,
    ) -> Result<()> {
        let context = OpenContext {
            stage: &self.name,
            run,
            state,
            limits,
            repeats,
            incremental: self.is_incremental,
            has_lane_readers: !self.routed.is_empty(),
        };
        let opened = match &mut self.stage {
            Stage::Origin(origin) => origin.open(&context),
            Stage::Processor(processor) => processor.open(&context),
            Stage::BlockingOperator(_) => Ok(()),
            Stage::Destination(destination) => destination.open(&context),
        };
        opened.map_err(|error| error.in_stage(&self.name))
    }
}

/// The stages that have no fault, each with its index.
pub(super) fn built(stages: &[Option<PlannedStage>]) -> impl Iterator<Item = (usize, &PlannedStage)> {
    stages.iter().enumerate().filter_map(|(index, planned)| Some((index, planned.as_ref()?)))
}
