//! The runs that the console has started, at most one for each file, and their live figures.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    thread::JoinHandle,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use pipeline_api::{RunError, Stop, Tally};
use pipeline_engine::{Definition, Ending, MetricsRegistry, Monitor, RunOptions, StageOutline};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::{
    history,
    opened::Opened,
    problem::{Answer, Refusal},
    veil::Veil,
};
use crate::{
    execution,
    summary::{Totals, status_of},
};

const POLL: Duration = Duration::from_secs(1);
const FIRST_SAMPLE_INTERVAL: Duration = Duration::from_millis(100);
const MOST_SAMPLES: usize = 120;

/// The flags of `pipeline run` that the page offers.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Flags {
    full: bool,
    restart: bool,
    follow: bool,
}

struct Run {
    definition: Definition,
    monitor: Arc<Monitor>,
    stop: Stop,
    start: Instant,
    /// Seconds since the start, with the records read and delivered since then.
    samples: Mutex<Vec<(f64, u64, u64)>>,
    end: OnceLock<(Ending, Duration)>,
}

type Started = (Arc<Run>, JoinHandle<()>);

#[derive(Default)]
pub(super) struct Runs(Mutex<HashMap<String, Started>>);

impl Runs {
    pub(super) fn start(&self, file: &Opened<'_>, flags: Flags) -> Answer<()> {
        let (mut runs, stop) = (self.0.lock(), Stop::default());
        if runs.get(file.name).is_some_and(|(run, _)| run.end.get().is_none()) {
            return Err(Refusal::new("this pipeline is running already"));
        }
        let definition = file.definition(stop.clone())?;
        if let Some(obstacle) = definition.obstacle_to_following().filter(|_| flags.follow) {
            return Err(Refusal::new(obstacle));
        }
        let Flags { full, restart, follow } = flags;
        let (state, follow) = (file.console.state.clone(), follow.then_some(POLL));
        let options = RunOptions { state, full, restart, follow, ..RunOptions::default() };
        let registry = MetricsRegistry::new(definition.name(), definition.environment())?;
        let (monitor, samples, end) = (registry.monitor(&definition)?, Mutex::default(), OnceLock::new());
        let run = Arc::new(Run { definition, monitor, stop, start: Instant::now(), samples, end });
        let own = run.clone();
        let thread = std::thread::Builder::new().spawn(move || own.execute(&options, &registry));
        runs.insert(file.name.into(), (run, thread.map_err(RunError::io("start a thread for", file.name))?));
        Ok(())
    }

    pub(super) fn stop(&self, name: &str) {
        self.0.lock().get(name).iter().for_each(|(run, _)| run.stop.request());
    }

    /// Returns when all have ended.
    pub(super) fn stop_all(&self) {
        let mut runs = self.0.lock();
        runs.values().for_each(|(run, _)| run.stop.request());
        runs.drain().for_each(|(_, (_, thread))| _ = thread.join());
    }

    /// Null if the file has had no run in this console.
    pub(super) fn progress(&self, file: &Opened<'_>) -> Json {
        self.0.lock().get(file.name).map(|(run, _)| run.describe(&file.veil)).into()
    }
}

impl Run {
    fn execute(&self, options: &RunOptions, registry: &MetricsRegistry) {
        let done = Stop::default();
        let ended = std::thread::scope(|scope| {
            scope.spawn(|| self.sample_until(&done));
            let work = std::thread::Builder::new().stack_size(super::STACK_BYTES).spawn_scoped(scope, || {
                execution::run_pipeline(&self.definition, options, registry).0.ending
            });
            let ended = work.ok().and_then(|work| work.join().ok()).map(|it| (it, self.start.elapsed()));
            done.request();
            ended
        });
        let lost = || (Ending::Failed(RunError::internal("the run's thread failed")), self.start.elapsed());
        _ = self.end.set(ended.unwrap_or_else(lost));
    }

    /// Ever less often, so that the whole of a long run fits the chart.
    fn sample_until(&self, done: &Stop) {
        let (mut interval, mut is_done) = (FIRST_SAMPLE_INTERVAL, false);
        while !is_done {
            is_done = done.comes_within(interval);
            let [all, carried] = [self.monitor.tally(), self.monitor.carried()]
                .map(|tally| Totals::of(self.definition.stages(), &tally));
            let (read, delivered) =
                (all.read.saturating_sub(carried.read), all.delivered.saturating_sub(carried.delivered));
            let mut samples = self.samples.lock();
            samples.push((self.start.elapsed().as_secs_f64(), read, delivered));
            if samples.len() == MOST_SAMPLES {
                *samples = samples.iter().copied().skip(1).step_by(2).collect();
                interval *= 2;
            }
        }
    }

    fn describe(&self, veil: &Veil) -> Json {
        // Before the counts, so that those of a run that has ended are final.
        let ((status, error), time) = match self.end.get() {
            Some((ending, time)) => (status_of(ending), *time),
            None => {
                ((if self.stop.is_requested() { "stopping" } else { "running" }, None), self.start.elapsed())
            }
        };
        let (tally, carried) = (self.monitor.tally(), self.monitor.carried());
        let stage = |StageOutline { name, .. }: &StageOutline, tally: &Tally| {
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
            "error": error.map(|error| veil.scrub(&error)),
            "seconds": time.as_secs_f64(),
            "share_read": self.monitor.share_read(),
            "figures": history::figures(&self.definition, &tally, veil),
            "stages": stages(&tally),
            "carried": stages(&carried),
            "samples": *self.samples.lock(),
        })
    }
}
