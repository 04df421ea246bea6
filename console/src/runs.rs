//! The runs that the console has started, at most one for each file, and their live figures.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    thread::JoinHandle,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use pipeline_api::{CountsByStage, RunError, Stop};
use pipeline_engine::{Definition, Ending, MetricsRegistry, Monitor, RunOptions, StageOutline, State};
use pipeline_report::{Totals, status};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::{
    error::{ApiError, ApiResult},
    figures::figures,
    redaction::SecretRedactor,
};

/// The stack of a thread that evaluates expressions and scripts, which may nest deeply.
pub(crate) const STACK_BYTES: usize = 32 << 20;
const FIRST_SAMPLE_INTERVAL: Duration = Duration::from_millis(100);
const MAX_SAMPLES: usize = 120;

/// The flags of `pipeline run` that the page offers.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct RunFlags {
    full: bool,
    restart: bool,
    follow: bool,
}

struct LiveRun {
    definition: Definition,
    monitor: Arc<Monitor>,
    stop: Stop,
    start: Instant,
    /// The points of the throughput chart: seconds since the start, and the records read and delivered by then.
    samples: Mutex<Vec<(f64, u64, u64)>>,
    end: OnceLock<(Ending, Duration)>,
}

type RunAndThread = (Arc<LiveRun>, JoinHandle<()>);

/// Each file's latest run, by the file's name.
#[derive(Default)]
pub(crate) struct LiveRuns(Mutex<HashMap<String, RunAndThread>>);

impl LiveRuns {
    /// `load` gives the file's definition, which must obey the `Stop` that `load` is passed.
    pub(crate) fn start(
        &self,
        name: &str,
        flags: RunFlags,
        state: &State,
        load: impl FnOnce(Stop) -> ApiResult<Definition>,
    ) -> ApiResult<()> {
        let mut runs = self.0.lock();
        if runs.get(name).is_some_and(|(run, _)| run.end.get().is_none()) {
            return Err(ApiError::new("this pipeline is running already"));
        }
        let stop = Stop::default();
        let definition = load(stop.clone())?;
        let RunFlags { full, restart, follow } = flags;
        if follow && let Some(obstacle) = definition.obstacle_to_following() {
            return Err(ApiError::new(obstacle));
        }
        let options = RunOptions {
            state: state.clone(),
            full,
            restart,
            follow: follow.then_some(pipeline_engine::Poll::Paced),
            ..RunOptions::default()
        };
        let registry = MetricsRegistry::new(definition.name(), definition.environment())?;
        let run = Arc::new(LiveRun {
            monitor: registry.monitor(&definition)?,
            definition,
            stop,
            start: Instant::now(),
            samples: Mutex::default(),
            end: OnceLock::new(),
        });
        let for_thread = run.clone();
        let thread = std::thread::Builder::new().spawn(move || for_thread.execute(&options, &registry));
        runs.insert(name.into(), (run, thread.map_err(RunError::io("start a thread for", name))?));
        Ok(())
    }

    pub(crate) fn stop(&self, name: &str) {
        if let Some((run, _)) = self.0.lock().get(name) {
            run.stop.request();
        }
    }

    /// Returns when every run has ended.
    pub(crate) fn stop_all(&self) {
        let mut runs = self.0.lock();
        for (run, _) in runs.values() {
            run.stop.request();
        }
        for (_, (_, thread)) in runs.drain() {
            _ = thread.join();
        }
    }

    /// Null if the file has had no run in this console.
    pub(crate) fn progress(&self, name: &str, redactor: &SecretRedactor) -> Json {
        self.0.lock().get(name).map(|(run, _)| run.describe(redactor)).into()
    }
}

impl LiveRun {
    fn execute(&self, options: &RunOptions, registry: &MetricsRegistry) {
        let done = Stop::default();
        let ended = std::thread::scope(|scope| {
            scope.spawn(|| self.sample_until(&done));
            let work = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || {
                pipeline_report::run_pipeline(&self.definition, options, registry).finished.ending
            });
            let ended = work.ok().and_then(|work| work.join().ok()).map(|it| (it, self.start.elapsed()));
            done.request();
            ended
        });
        let lost = || (Ending::Failed(RunError::internal("the run's thread failed")), self.start.elapsed());
        _ = self.end.set(ended.unwrap_or_else(lost));
    }

    /// Samples less and less often, so that the whole of a long run fits the chart.
    fn sample_until(&self, done: &Stop) {
        let mut interval = FIRST_SAMPLE_INTERVAL;
        let mut is_done = false;
        while !is_done {
            is_done = done.comes_within(interval);
            let [all, carried] = [self.monitor.tally(), self.monitor.carried()]
                .map(|tally| Totals::of(self.definition.stages(), &tally));
            let (read, delivered) =
                (all.read.saturating_sub(carried.read), all.delivered.saturating_sub(carried.delivered));
            let mut samples = self.samples.lock();
            samples.push((self.start.elapsed().as_secs_f64(), read, delivered));
            if samples.len() == MAX_SAMPLES {
                *samples = samples.iter().copied().skip(1).step_by(2).collect();
                interval *= 2;
            }
        }
    }

    fn describe(&self, redactor: &SecretRedactor) -> Json {
        // The ending is read before the counts, so that the counts of a run that has ended are final.
        let (status, error, time) = match self.end.get() {
            Some((ending, time)) => (status::name(ending), status::error(ending), *time),
            None if self.stop.is_requested() => ("stopping", None, self.start.elapsed()),
            None => ("running", None, self.start.elapsed()),
        };
        let (tally, carried) = (self.monitor.tally(), self.monitor.carried());
        let stage = |StageOutline { name, .. }: &StageOutline, tally: &CountsByStage| {
            let counts = tally.of(name);
            json!({
                "name": name,
                "in": counts.input,
                "out": counts.output,
                "filtered": counts.filtered,
                "rejected": counts.rejected,
                "details": counts.details,
                "busy": self.monitor.busy_seconds(name),
            })
        };
        let stages = |tally| self.definition.stages().iter().map(|it| stage(it, tally)).collect::<Vec<_>>();
        json!({
            "status": status,
            "error": error.map(|error| redactor.scrub(&error)),
            "seconds": time.as_secs_f64(),
            "share_read": self.monitor.fraction_read(),
            "figures": figures(&self.definition, &tally, redactor),
            "stages": stages(&tally),
            "carried": stages(&carried),
            "samples": *self.samples.lock(),
        })
    }
}
