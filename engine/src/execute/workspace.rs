//! What the stages of a run share for holding records.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use parking_lot::Mutex;
use pipeline_api::{Limits, Source, Stage, Stop, Workspace};

use crate::plan::pipeline::Plan;

#[derive(Clone)]
pub(crate) struct RunWorkspace {
    pub space: Workspace,
    pub sources: Arc<SourceTable>,
}

impl RunWorkspace {
    /// Divides the memory between the plan's blocking operators, which spill to `folder`.
    pub(crate) fn new(plan: &Plan, limits: Limits, folder: PathBuf, stop: &Stop) -> Self {
        let operators =
            plan.stages.iter().filter(|planned| matches!(planned.stage, Stage::BlockingOperator(_)));
        Self {
            space: Workspace::new(limits, operators.count(), folder, stop.clone()),
            sources: Arc::default(),
        }
    }

    /// A copy that counts its own spills.
    pub(crate) fn for_stage(&self) -> Self {
        Self { space: self.space.for_stage(), sources: self.sources.clone() }
    }
}

/// Numbers the sources of a run, so that each record can name its source in a batch that mixes several.
#[derive(Default)]
pub(crate) struct SourceTable(Mutex<NumberedSources>);

#[derive(Default)]
struct NumberedSources {
    numbers: HashMap<String, usize>,
    all: Vec<Arc<Source>>,
}

impl SourceTable {
    pub(super) fn number(&self, source: &Source) -> usize {
        let NumberedSources { numbers, all } = &mut *self.0.lock();
        *numbers.entry(format!("{:?}", (&source.name, &source.attributes))).or_insert_with(|| {
            let Source { name, is_file, has_offsets, attributes, .. } = source.clone();
            all.push(Arc::new(Source { name, is_file, has_offsets, attributes, ..Source::default() }));
            all.len() - 1
        })
    }

    /// The sources whose numbers are below `count`.
    pub(super) fn first(&self, count: usize) -> Vec<Arc<Source>> {
        self.0.lock().all[..count].to_vec()
    }
}
