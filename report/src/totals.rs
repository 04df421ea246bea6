//! A run's counts, added up over its stages.

use std::fmt;

use indicatif::HumanCount;
use pipeline_api::CountsByStage;
use pipeline_engine::StageOutline;

pub struct Totals {
    pub read: u64,
    pub delivered: u64,
    pub rejected: u64,
}

impl Totals {
    pub fn of(stages: &[StageOutline], tally: &CountsByStage) -> Self {
        let origins = stages.iter().filter(|stage| stage.is_origin);
        let destinations = stages.iter().filter(|stage| stage.destination.is_some());
        Self {
            read: origins.map(|stage| tally.of(&stage.name).input).sum(),
            delivered: destinations.map(|stage| tally.of(&stage.name).output).sum(),
            rejected: tally.rejected(),
        }
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [read, delivered, rejected] = [self.read, self.delivered, self.rejected].map(HumanCount);
        write!(f, "{read} read, {delivered} delivered, {rejected} rejected")
    }
}
