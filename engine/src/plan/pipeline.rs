//! The stages of one run, built and wired.

use std::{collections::BTreeMap, path::PathBuf};

use pipeline_api::{Keeps, Origin, Repeats, Stage};

use crate::plan::{
    error_output::ErrorOutput, planned_stage::PlannedStage, streams::upstream, unbounded::flowing_stages,
};

pub(crate) struct Plan {
    /// Each stage comes after those that it reads, and the lane readers come last.
    pub stages: Vec<PlannedStage>,
    pub errors: Option<ErrorOutput>,
    pub notify: Option<crate::config::settings::NotifySettings>,
    /// By setting, a digest of what must not change before an interrupted run resumes.
    pub fingerprint: BTreeMap<String, String>,
}

impl Plan {
    pub(crate) fn repeats(&self) -> Repeats {
        let remembers = |planned: &PlannedStage| {
            planned.is_incremental
                && matches!(&planned.stage, Stage::Processor(processor) if processor.properties().drops_repeats)
        };
        let is_deduplicated = self.stages.iter().enumerate().any(|(index, planned)| {
            planned.destination_properties().is_some_and(|it| it.safe_repeats.order_matters())
                && upstream(&self.stages, [index]).into_iter().any(|earlier| remembers(&self.stages[earlier]))
        });
        let destinations = self.stages.iter().filter_map(PlannedStage::destination_properties);
        let mut repeats = Repeats { is_deduplicated, ..Repeats::of(destinations) };
        let processors = || {
            self.stages.iter().filter_map(|planned| match &planned.stage {
                Stage::Processor(processor) => Some(processor.properties()),
                _ => None,
            })
        };
        // A key that such a plan holds back, or mixes with other records, would be taken for that of a deleted row.
        if self.checkpoints_once() || processors().any(|processor| processor.drops_repeats) {
            repeats.replicas.keeps = Keeps::Log;
        }
        repeats.replicas.has_computing_stages = processors().any(|processor| !processor.is_field_by_field)
            || self
                .stages
                .iter()
                .filter_map(PlannedStage::destination_properties)
                .any(|it| it.needs_whole_rows);
        repeats
    }

    pub(crate) fn is_bounded(&self) -> bool {
        !self.stages.iter().any(PlannedStage::is_unbounded_origin)
    }

    pub(crate) fn is_incremental(&self) -> bool {
        self.stages.iter().any(|planned| planned.is_incremental)
    }

    /// A bounded plan with several streams checkpoints only at the end of its input: no earlier barrier passes every
    /// stage.
    pub(crate) fn checkpoints_once(&self) -> bool {
        let has_streams = self.stages.iter().any(|planned| !planned.is_lane_reader && planned.stream > 0);
        self.is_one_commit() || (has_streams && flowing_stages(&self.stages).is_none())
    }

    /// What the settings that are worked out once for a run have come to.
    pub(crate) fn settled_values(&self) -> Vec<String> {
        let locations = self.stages.iter().filter_map(|planned| planned.destination_properties()?.location);
        let errors = self.errors.iter().map(|errors| errors.path.clone());
        locations.chain(errors).chain(self.fingerprint.values().cloned()).collect()
    }

    /// See [`pipeline_api::DestinationProperties::is_one_commit`].
    pub(crate) fn is_one_commit(&self) -> bool {
        self.stages
            .iter()
            .filter_map(PlannedStage::destination_properties)
            .any(|properties| properties.is_one_commit)
    }

    /// Whether an origin archives or deletes its input once that is loaded.
    pub(crate) fn releases_input(&self) -> bool {
        let releases = |planned: &PlannedStage| matches!(&planned.stage, Stage::Origin(origin) if origin.input_releaser().is_some());
        self.stages.iter().any(releases)
    }

    pub(crate) fn has_single_error_file(&self) -> bool {
        self.errors.as_ref().is_some_and(|errors| !errors.is_folder())
    }

    /// The folders other than the store's in which destinations put spool files.
    pub(crate) fn staging_folders(&self) -> Vec<PathBuf> {
        self.stages.iter().filter_map(|planned| planned.destination_properties()?.staging_folder).collect()
    }

    /// The first destination that would get the same records again in each run of `--follow`, although nothing is new.
    pub(crate) fn destination_with_repeats(&self) -> Option<&str> {
        let mut repeats: Vec<bool> = Vec::new();
        for planned in &self.stages {
            let inputs: Vec<bool> = planned.inputs.iter().map(|edge| repeats[edge.stage]).collect();
            repeats.push(match &planned.stage {
                Stage::Origin(_) => !planned.is_incremental,
                Stage::BlockingOperator(operator) if operator.has_sides() => {
                    !inputs.contains(&false)
                        || (0..inputs.len()).any(|side| inputs[side] && operator.passes_alone(side))
                }
                _ => inputs.contains(&true),
            });
        }
        let mut stages = self.stages.iter().zip(repeats);
        stages
            .find(|(planned, repeats)| *repeats && planned.keeps_records())
            .map(|(planned, _)| planned.name.as_str())
    }

    /// Each origin with its name.
    pub(crate) fn origins(&mut self) -> impl Iterator<Item = (&str, &mut dyn Origin)> {
        self.stages.iter_mut().filter_map(|planned| match &mut planned.stage {
            Stage::Origin(origin) => Some((planned.name.as_str(), &mut **origin as &mut dyn Origin)),
            _ => None,
        })
    }

    /// The names of a stage and of all the stages that lead to it.
    pub(crate) fn upstream_of(&self, stage: usize) -> Vec<String> {
        upstream(&self.stages, [stage]).into_iter().map(|index| self.stages[index].name.clone()).collect()
    }
}
