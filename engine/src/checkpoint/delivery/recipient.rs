//! The targets of a plan, and the claim that a run makes on them.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use pipeline_api::{Action, Claim, Result, RunError, Stage, Target};

use crate::{
    attempt::options::RunOptions,
    config::settings::OnError,
    plan::{definition::Definition, pipeline::Plan},
    state::{records::run::RunRecord, store::Store},
};

/// What delivery needs to know of a destination.
pub(super) struct DestinationInfo {
    pub stage: String,
    pub on_refusal: OnError,
    /// The actions whose lanes are read.
    pub routed: Vec<Action>,
    /// The stages that the destination's records have passed, the destination among them.
    pub upstream: Vec<String>,
}

/// A target, and the destinations that feed it.
pub(crate) struct Recipient {
    target: Arc<Mutex<dyn Target>>,
    destinations: Vec<DestinationInfo>,
    /// The destinations are lane readers. Their chunks come late, so they are delivered apart even to a shared target.
    is_fed_by_lanes: bool,
}

impl Recipient {
    /// In the order of delivery. A target that is replaced comes last, so that its old content stays if another fails.
    pub(crate) fn all_of(plan: &Plan) -> Vec<Self> {
        let mut recipients: Vec<Self> = Vec::new();
        let mut stages: Vec<_> = plan.stages.iter().enumerate().collect();
        stages.sort_by_key(|(_, planned)| planned.replaces());
        for (index, planned) in stages {
            let Stage::Destination(destination) = &planned.stage else { continue };
            let Some(target) = destination.target() else { continue };
            let info = DestinationInfo {
                stage: planned.name.clone(),
                on_refusal: planned.on_refusal(),
                routed: planned.routed.clone(),
                upstream: plan.upstream_of(index),
            };
            let is_fed_by_lanes = planned.is_lane_reader;
            let is_same = |known: &&mut Self| {
                Arc::ptr_eq(&known.target, &target) && known.is_fed_by_lanes == is_fed_by_lanes
            };
            match recipients.iter_mut().find(is_same) {
                Some(known) => known.destinations.push(info),
                None => recipients.push(Self { target, destinations: vec![info], is_fed_by_lanes }),
            }
        }
        recipients
    }

    pub(crate) fn target(&self) -> MutexGuard<'_, dyn Target + 'static> {
        self.target.lock()
    }

    pub(crate) fn claim(&self, claim: &Claim) -> Result<()> {
        self.target().claim(claim).map_err(|error| self.blame(error))
    }

    /// Attributes an error of the target to the first of its destinations.
    pub(crate) fn blame(&self, error: RunError) -> RunError {
        error.in_stage(&self.destinations[0].stage)
    }

    pub(super) fn destination(&self, stage: &str) -> Option<&DestinationInfo> {
        self.destinations.iter().find(|destination| destination.stage == stage)
    }

    pub(crate) fn is_fed_by(&self, stage: &str) -> bool {
        self.destination(stage).is_some()
    }

    pub(super) fn has_lane_readers(&self) -> bool {
        self.destinations.iter().any(|destination| !destination.routed.is_empty())
    }
}

/// The claim of a command that delivers nothing.
pub(crate) fn claim_without_run(definition: &Definition) -> Claim {
    Claim {
        pipeline: definition.name().to_owned(),
        environment: definition.environment(),
        ..Claim::default()
    }
}

/// The claim of a run. From its receipts a target can tell that it lacks what earlier runs delivered.
pub(crate) fn claim_of_run(
    definition: &Definition,
    options: &RunOptions,
    store: &Store,
    run: &RunRecord,
    is_incremental: bool,
) -> Result<Claim> {
    let receipts = store.receipts()?.into_iter();
    Ok(Claim {
        state_id: store.state_id(),
        delivered: receipts
            .map(|(sequence, outcome)| (outcome.stage, (sequence, outcome.location)))
            .collect(),
        incremental: is_incremental && !run.full,
        reads_again: is_incremental && run.full,
        first_sequence: run.first_sequence,
        switch_environment: options.switch_environment,
        overwrite: options.overwrite,
        append: options.append,
        ..claim_without_run(definition)
    })
}
