//! Keeps a pipeline from harming what its origins read: as it starts, while it follows them and when it fails.

use std::{
    sync::mpsc::{RecvTimeoutError, Sender, channel},
    time::Duration,
};

use pipeline_api::{ErrorKind, Result, RunError, ServerResources, digest};

use super::{Session, plan_for_now};
use crate::{Definition, definition::Plan, store::Store};

const WATCH_INTERVAL: Duration = Duration::from_millis(500);

/// Refuses a run outside PROD that would archive or delete files which PROD loads, and so keep them from it. A PROD
/// run notes such an input by making an empty store that is named after it.
pub(super) fn check_consumer(plan: &mut Plan, session: &Session<'_>) -> Result<()> {
    let (state, environment) = (&session.options.state, session.definition.environment());
    for (origin, input) in
        plan.origins().filter_map(|(name, origin)| Some((name, origin.input_releaser()?.input())))
    {
        let name = format!("input.PROD.{}", &digest(&input)[..16]);
        match (Store::open(state, &name)?.is_some(), environment.is_production()) {
            (false, true) => drop(Store::try_claim(state, &name, false)?),
            (true, false) if session.options.switch_environment => {
                Store::claim(state, &name, true, "input")?.destroy()?
            }
            (true, false) => {
                return Err(RunError::new(format!(
                    "PROD loads {input}, and this {environment} run would take its files away"
                ))
                .advise(format!(
                    "pass --env PROD; or --switch-env if those files really are for {environment} from now on"
                ))
                .in_stage(origin));
            }
            _ => {}
        }
    }
    Ok(())
}

/// The threads of [`ServerResources::watch`]. They end when this is dropped, and are not waited for, since one may be
/// waiting for a server that is down.
#[derive(Default)]
pub(super) struct Watchdogs(Vec<Sender<()>>);

impl Watchdogs {
    pub(super) fn start(definition: &Definition) -> Result<Self> {
        let mut watchdogs = Self::default();
        for (name, origin) in plan_for_now(definition)?.origins() {
            let Some(mut resources) = origin.server_resources(&definition.run_context()) else { continue };
            let (name, (alive, dropped)) = (name.to_owned(), channel());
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

/// An origin's [`ServerResources::roll_back`], which outlasts the plan that it was taken from.
pub(super) struct CleanUp {
    origin: String,
    resources: Box<dyn ServerResources>,
}

impl CleanUp {
    pub(super) fn all_of(plan: &mut Plan, session: &Session<'_>) -> Vec<Self> {
        plan.origins()
            .filter_map(|(name, origin)| {
                Some(Self { origin: name.into(), resources: origin.server_resources(&session.run_context)? })
            })
            .collect()
    }

    /// Calls `end`, which settles a run that did not succeed, and may discard what it has sealed. Then it cleans up
    /// after each origin that is left with no position, since no later run can use what that origin has set up.
    pub(super) fn after(
        all: Vec<Self>,
        session: &Session<'_>,
        end: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let has_position = |origin: &str| {
            session.progress(origin).map(|marks| !(marks.this_run.is_empty() && marks.earlier.is_empty()))
        };
        let had_positions: Result<Vec<bool>> = all.iter().map(|one| has_position(&one.origin)).collect();
        end()?;
        for (Self { origin, mut resources }, had_position) in all.into_iter().zip(had_positions?) {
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
