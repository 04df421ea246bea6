//! One pipeline's metrics, and the tally of its current run.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use pipeline_api::{Action, Counts, CountsByStage, Lag};
use prometheus::{
    CounterVec, Gauge, GaugeVec, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge,
    IntGaugeVec, Opts, Registry, core::Collector, exponential_buckets,
};

use crate::{
    plan::definition::Definition,
    state::records::run::{RunRecord, RunStatus},
};

type Figure = fn(&Counts) -> u64;

const COUNTERS: [(&str, &str, Figure); 6] = [
    ("records_in_total", "Records that the stage took in, or read if it is an origin.", |counts| {
        counts.input
    }),
    (
        "records_out_total",
        "Records that the stage passed on, or delivered if it is a destination.",
        |counts| counts.output,
    ),
    ("records_created_total", "Records that the stage added.", |counts| counts.created),
    ("records_filtered_total", "Records that the stage dropped on purpose.", |counts| counts.filtered),
    ("record_errors_total", "Records that the stage rejected.", |counts| counts.rejected),
    ("bytes_total", "Bytes that an origin read or a destination spooled.", |counts| counts.bytes),
];

pub struct Monitor {
    counters: Vec<IntCounterVec>,
    actions: IntCounterVec,
    stages_with_actions: Vec<String>,
    batch_time: HistogramVec,
    busy: CounterVec,
    blocked: CounterVec,
    queue_depth: IntGaugeVec,
    pub(crate) commits: IntCounter,
    pub(crate) undelivered: IntGauge,
    last_success: Gauge,
    lag: GaugeVec,
    retained: IntGaugeVec,
    waiting: IntGaugeVec,
    tally: Mutex<CountsByStage>,
    carried: Mutex<CountsByStage>,
    /// By origin, how much of its input has been read, if the origin knows.
    fractions_read: Mutex<HashMap<String, Option<f64>>>,
}

pub(crate) fn register_metric<C: Collector + Clone + 'static>(
    registry: &Registry,
    metric: C,
) -> prometheus::Result<C> {
    registry.register(Box::new(metric.clone())).map(|()| metric)
}

impl Monitor {
    pub(crate) fn register(definition: &Definition, registry: &Registry) -> prometheus::Result<Self> {
        let labels = [("pipeline", definition.name()), ("environment", definition.environment().name())];
        let labels: HashMap<String, String> = labels.map(|(name, value)| (name.into(), value.into())).into();
        let options =
            |name: &str, help: &str| Opts::new(name, help).namespace("pipeline").const_labels(labels.clone());
        let by_stage = &["stage"];
        let seconds = |name, help| register_metric(registry, CounterVec::new(options(name, help), by_stage)?);
        let counter = |(name, help, _): &(&'static str, &'static str, _)| {
            register_metric(registry, IntCounterVec::new(options(name, help), by_stage)?)
        };
        let batch_time =
            HistogramOpts::from(options("batch_duration_seconds", "Time that the stage took over a batch."))
                .buckets(exponential_buckets(0.0001, 4.0, 10)?);
        let queue_depth = options("queue_depth", "Batches waiting at the stage's inputs.");
        let undelivered = options("undelivered_commits", "Commits that are sealed but not yet delivered.");
        let last_success =
            options("last_success_timestamp_seconds", "When a run last succeeded; 0 if none has.");
        let actions = options("actions_total", "Rows by what a table's strategy did with them.");
        let stages_with_actions = (definition.stages().iter()).filter(|stage| {
            stage.destination.as_ref().is_some_and(|properties| properties.actions.is_some())
        });
        let monitor = Self {
            actions: register_metric(registry, IntCounterVec::new(actions, &["stage", "action"])?)?,
            stages_with_actions: stages_with_actions.map(|stage| stage.name.clone()).collect(),
            counters: COUNTERS.iter().map(counter).collect::<prometheus::Result<_>>()?,
            batch_time: register_metric(registry, HistogramVec::new(batch_time, by_stage)?)?,
            busy: seconds("busy_seconds_total", "Time that the stage spent working, delivery included.")?,
            blocked: seconds("blocked_seconds_total", "Time that the stage waited for room downstream.")?,
            queue_depth: register_metric(registry, IntGaugeVec::new(queue_depth, by_stage)?)?,
            commits: register_metric(
                registry,
                IntCounter::with_opts(options("commits_total", "Commits sealed."))?,
            )?,
            undelivered: register_metric(registry, IntGauge::with_opts(undelivered)?)?,
            last_success: register_metric(registry, Gauge::with_opts(last_success)?)?,
            lag: register_metric(
                registry,
                GaugeVec::new(
                    options("lag_seconds", "Age of the last change or message read; 0 when none is waiting."),
                    by_stage,
                )?,
            )?,
            retained: register_metric(
                registry,
                IntGaugeVec::new(
                    options("log_retained_bytes", "Change log that the server must keep for the stage."),
                    by_stage,
                )?,
            )?,
            waiting: register_metric(
                registry,
                IntGaugeVec::new(
                    options("lag_messages", "Offsets that the stage has yet to read."),
                    by_stage,
                )?,
            )?,
            tally: Mutex::default(),
            carried: Mutex::default(),
            fractions_read: Mutex::new(
                definition
                    .stages()
                    .iter()
                    .filter(|stage| stage.is_origin)
                    .map(|origin| (origin.name.clone(), None))
                    .collect(),
            ),
        };
        // Every series exists from the first scrape.
        for stage in definition.stages() {
            monitor.count(&stage.name, &Counts::default());
            monitor.batch_time.with_label_values(&[&stage.name]);
            monitor.add_busy(&stage.name, Duration::ZERO);
            monitor.add_blocked(&stage.name, Duration::ZERO);
            monitor.set_queue_depth(&stage.name, 0);
        }
        Ok(monitor)
    }

    /// The run's counts so far, including those from before an interruption.
    pub fn tally(&self) -> CountsByStage {
        self.tally.lock().clone()
    }

    /// The part of the tally that was done before an interruption, and so belongs in no rate.
    pub fn carried(&self) -> CountsByStage {
        self.carried.lock().clone()
    }

    /// The fraction of the input that has been read: the mean over the origins, if every origin knows its own.
    pub fn fraction_read(&self) -> Option<f64> {
        let fractions = self.fractions_read.lock();
        Some(fractions.values().copied().sum::<Option<f64>>()? / fractions.len() as f64)
    }

    pub fn busy_seconds(&self, stage: &str) -> f64 {
        self.busy.with_label_values(&[stage]).get()
    }

    pub(crate) fn set_fraction_read(&self, origin: &str, fraction: Option<f64>) {
        self.fractions_read.lock().insert(origin.into(), fraction);
    }

    pub(crate) fn note_last_success(&self, runs: &[RunRecord]) {
        let succeeded = runs.iter().find(|run| run.status == RunStatus::Succeeded && !run.is_replay());
        self.last_success.set(succeeded.and_then(|run| run.ended).unwrap_or(0) as f64);
    }

    /// Sets the tally and the progress of a run that other processes are doing. The metrics do not change.
    pub(crate) fn show(&self, tally: CountsByStage, fraction_done: f64) {
        self.restore(tally);
        self.fractions_read.lock().values_mut().for_each(|fraction| *fraction = Some(fraction_done));
    }

    /// Adds the tally of a run that other processes did to the metrics. Call this once, when that run has ended.
    pub fn count_shown_tally(&self, definition: &Definition) {
        let shown = std::mem::take(&mut *self.tally.lock());
        definition.stages().iter().for_each(|stage| self.count(&stage.name, &shown.of(&stage.name)));
    }

    pub(crate) fn set_lag(&self, stage: &str, lag: Lag) {
        self.lag.with_label_values(&[stage]).set(lag.seconds);
        for (gauge, figure) in [(&self.retained, lag.retained_bytes), (&self.waiting, lag.messages)] {
            figure.into_iter().for_each(|figure| gauge.with_label_values(&[stage]).set(figure as i64));
        }
    }

    /// Replaces the tally, such as after a failed attempt whose input will be read again. The metrics do not change.
    pub(crate) fn restore(&self, tally: CountsByStage) {
        *self.tally.lock() = tally;
    }

    /// Adds the counts of an earlier process to the tally, but not to this process's metrics.
    pub(crate) fn carry_over(&self, earlier: &CountsByStage) {
        *self.carried.lock() = earlier.clone();
        self.tally.lock().merge(earlier);
    }

    pub(crate) fn count(&self, stage: &str, counts: &Counts) {
        for (counter, (_, _, figure)) in self.counters.iter().zip(COUNTERS) {
            counter.with_label_values(&[stage]).inc_by(figure(counts));
        }
        if self.stages_with_actions.iter().any(|known| known == stage) {
            for action in Action::ALL {
                let noted = counts.details.get(action.detail()).copied().unwrap_or(0);
                let count = if action == Action::Error { counts.bad_records() } else { noted };
                self.actions.with_label_values(&[stage, action.name()]).inc_by(count);
            }
        }
        self.tally.lock().add(stage, counts);
    }

    pub(crate) fn add_batch_time(&self, stage: &str, time: Duration) {
        self.batch_time.with_label_values(&[stage]).observe(time.as_secs_f64());
        self.add_busy(stage, time);
    }

    pub(crate) fn add_busy(&self, stage: &str, time: Duration) {
        self.busy.with_label_values(&[stage]).inc_by(time.as_secs_f64());
    }

    pub(crate) fn add_blocked(&self, stage: &str, time: Duration) {
        self.blocked.with_label_values(&[stage]).inc_by(time.as_secs_f64());
    }

    pub(crate) fn set_queue_depth(&self, stage: &str, batches: usize) {
        self.queue_depth.with_label_values(&[stage]).set(batches as i64);
    }
}
