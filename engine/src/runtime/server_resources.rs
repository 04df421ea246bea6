//! Looks after what the origins keep on their servers: while the pipeline follows them, and when a run fails.

use std::{
    sync::mpsc::{RecvTimeoutError, Sender, channel},
    time::Duration,
};

use pipeline_api::{ErrorKind, Result, RunError, ServerResources};

use crate::{
    attempt::context::Attempt,
    plan::{definition::Definition, pipeline::Plan},
};

const WATCH_INTERVAL: Duration = Duration::from_millis(500);

/// The threads that call [`ServerResources::watch`]. They end when this is dropped. Nothing joins them, since a
/// thread may be waiting for a server that is down.
#[derive(Default)]
pub(crate) struct Watchdogs(Vec<Sender<()>>);

impl Watchdogs {
    pub(crate) fn start(definition: &Definition) -> Result<Self> {
        let mut watchdogs = Self::default();
        for (name, origin) in definition.plan_for_now()?.origins() {
            let Some(mut resources) = origin.server_resources(&definition.run_context()) else { continue };
            let name = name.to_owned();
            let (alive, dropped) = channel();
            let watch = move || {
                let mut has_warned = false;
                while dropped.recv_timeout(WATCH_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    // The run itself reports a server that is down.
                    let failure = resources.watch().err().filter(|error| error.kind == ErrorKind::Permanent);
                    if !std::mem::replace(&mut has_warned, failure.is_some())
                        && let Some(error) = failure
                    {
                        tracing::warn!("{}", error.in_stage(&name));
                    }
                }
            };
            std::thread::Builder::new().name("watchdog".into()).spawn(watch).map_err(RunError::internal)?;
            watchdogs.0.push(alive);
        }
        Ok(watchdogs)
    }
}

/// The origins' [`ServerResources`], taken from the plan before it runs, so that they can be rolled back afterwards.
pub(super) struct Rollback<'a> {
    attempt: &'a Attempt<'a>,
    /// Each with its origin's name.
    resources: Vec<(String, Box<dyn ServerResources>)>,
}

impl<'a> Rollback<'a> {
    pub(super) fn of(plan: &mut Plan, attempt: &'a Attempt<'a>) -> Self {
        let resources = plan
            .origins()
            .filter_map(|(name, origin)| Some((name.into(), origin.server_resources(&attempt.run_context)?)));
        Self { attempt, resources: resources.collect() }
    }

    /// Calls `settle`, which deals with a run that did not succeed, and may discard the run's checkpoints. Then rolls
    /// back each origin that is left with no position, since no later run can use what that origin has set up.
    pub(super) fn after(self, settle: impl FnOnce() -> Result<()>) -> Result<()> {
        let has_position = |origin: &str| {
            self.attempt
                .state_of(origin)
                .map(|state| !(state.this_run.is_empty() && state.earlier.is_empty()))
        };
        let had_positions: Result<Vec<bool>> =
            self.resources.iter().map(|(origin, _)| has_position(origin)).collect();
        settle()?;
        for ((origin, mut resources), had_position) in self.resources.into_iter().zip(had_positions?) {
            if !has_position(&origin)?
                && let Err(error) = resources.roll_back(had_position)
            {
                tracing::warn!(
                    "stage `{origin}`: what this run set up on the server is still there, until `pipeline reset` drops it: {}",
                    error.message
                );
            }
        }
        Ok(())
    }
}
