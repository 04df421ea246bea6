//! A run's live figures, for Prometheus, the progress bar and the summary. They hold no field value.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use pipeline_api::{Action, Counts, Lag, Tally};
use prometheus::{
    CounterVec, Gauge, GaugeVec, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge,
    IntGaugeVec, Opts, Registry, core::Collector, exponential_buckets,
};

use crate::{Definition, PastRun, RunStatus};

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
    /// The stages that have actions.
    tables: Vec<String>,
    batch_time: HistogramVec,
    busy: CounterVec,
    blocked: CounterVec,
    queue_depth: IntGaugeVec,
    pub(crate) commits: IntCounter,
    pub(crate) undelivered: IntGauge,
    last_success: Gauge,
    lag: GaugeVec,
    retained: IntGaugeVec,
    tally: Mutex<Tally>,
    carried: Mutex<Tally>,
    /// By origin.
    shares_read: Mutex<HashMap<String, Option<f64>>>,
}

pub(crate) fn add<C: Collector + Clone + 'static>(registry: &Registry, metric: C) -> prometheus::Result<C> {
    registry.register(Box::new(metric.clone())).map(|()| metric)
}

impl Monitor {
    pub(crate) fn register(definition: &Definition, registry: &Registry) -> prometheus::Result<Self> {
        let labels = [("pipeline", definition.name()), ("environment", definition.environment().name())];
        let labels: HashMap<String, String> = labels.map(|(name, value)| (name.into(), value.into())).into();
        let options =
            |name: &str, help: &str| Opts::new(name, help).namespace("pipeline").const_labels(labels.clone());
        let by_stage = &["stage"];
        let seconds = |name, help| add(registry, CounterVec::new(options(name, help), by_stage)?);
        let counter = |(name, help, _): &(&'static str, &'static str, _)| {
            add(registry, IntCounterVec::new(options(name, help), by_stage)?)
        };
        let batch_time =
            HistogramOpts::from(options("batch_duration_seconds", "Time that the stage took over a batch."))
                .buckets(exponential_buckets(0.0001, 4.0, 10)?);
        let queue_depth = options("queue_depth", "Batches waiting at the stage's inputs.");
        let undelivered = options("undelivered_commits", "Commits that are sealed but not yet delivered.");
        let last_success =
            options("last_success_timestamp_seconds", "When a run last succeeded; 0 if none has.");
        let actions = options("actions_total", "Rows by what a table's strategy did with them.");
        let tables = (definition.stages().iter())
            .filter(|stage| stage.destination.as_ref().is_some_and(|contract| contract.actions.is_some()));
        let monitor = Self {
            actions: add(registry, IntCounterVec::new(actions, &["stage", "action"])?)?,
            tables: tables.map(|stage| stage.name.clone()).collect(),
            counters: COUNTERS.iter().map(counter).collect::<prometheus::Result<_>>()?,
            batch_time: add(registry, HistogramVec::new(batch_time, by_stage)?)?,
            busy: seconds("busy_seconds_total", "Time that the stage spent working, delivery included.")?,
            blocked: seconds("blocked_seconds_total", "Time that the stage waited for room downstream.")?,
            queue_depth: add(registry, IntGaugeVec::new(queue_depth, by_stage)?)?,
            commits: add(registry, IntCounter::with_opts(options("commits_total", "Commits sealed."))?)?,
            undelivered: add(registry, IntGauge::with_opts(undelivered)?)?,
            last_success: add(registry, Gauge::with_opts(last_success)?)?,
            lag: add(
                registry,
                GaugeVec::new(
                    options("lag_seconds", "Age of the last change read; 0 when none is waiting."),
                    by_stage,
                )?,
            )?,
            retained: add(
                registry,
                IntGaugeVec::new(
                    options("log_retained_bytes", "Change log that the server must keep for the stage."),
                    by_stage,
                )?,
            )?,
            tally: Mutex::default(),
            carried: Mutex::default(),
            shares_read: Mutex::new(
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

    /// The run's counts so far, including what it had done before it was interrupted.
    pub fn tally(&self) -> Tally {
        self.tally.lock().clone()
    }

    /// The part of the tally that was done before an interruption, and so belongs in no rate.
    pub fn carried(&self) -> Tally {
        self.carried.lock().clone()
    }

    /// The mean over the origins, if all of them know theirs.
    pub fn share_read(&self) -> Option<f64> {
        let shares = self.shares_read.lock();
        Some(shares.values().copied().sum::<Option<f64>>()? / shares.len() as f64)
    }

    pub fn busy_seconds(&self, stage: &str) -> f64 {
        self.busy.with_label_values(&[stage]).get()
    }

    pub(crate) fn set_share_read(&self, origin: &str, share: Option<f64>) {
        self.shares_read.lock().insert(origin.into(), share);
    }

    pub(crate) fn note_last_success(&self, runs: &[PastRun]) {
        let succeeded = runs.iter().find(|run| run.status == RunStatus::Succeeded && !run.is_replay());
        self.last_success.set(succeeded.and_then(|run| run.ended).unwrap_or(0) as f64);
    }

    /// For a run that other processes are doing: its counts so far, and how much of it is done.
    pub(crate) fn show(&self, tally: Tally, share_done: f64) {
        self.restore(tally);
        self.shares_read.lock().values_mut().for_each(|share| *share = Some(share_done));
    }

    /// Puts what it was last shown into the metrics.
    pub fn count_what_was_shown(&self, definition: &Definition) {
        let shown = std::mem::take(&mut *self.tally.lock());
        definition.stages().iter().for_each(|stage| self.count(&stage.name, &shown.of(&stage.name)));
    }

    pub(crate) fn set_lag(&self, stage: &str, lag: Lag) {
        self.lag.with_label_values(&[stage]).set(lag.seconds);
        self.retained.with_label_values(&[stage]).set(lag.retained_bytes as i64);
    }

    /// Takes the summary back to what it was, since what a failed attempt read will be read again.
    pub(crate) fn restore(&self, tally: Tally) {
        *self.tally.lock() = tally;
    }

    /// Counts from an earlier process go to the summary, but not to this process's metrics.
    pub(crate) fn carry_over(&self, earlier: &Tally) {
        *self.carried.lock() = earlier.clone();
        self.tally.lock().merge(earlier);
    }

    pub(crate) fn count(&self, stage: &str, counts: &Counts) {
        for (counter, (_, _, figure)) in self.counters.iter().zip(COUNTERS) {
            counter.with_label_values(&[stage]).inc_by(figure(counts));
        }
        for action in Action::ALL.into_iter().filter(|_| self.tables.iter().any(|table| table == stage)) {
            let noted = counts.details.get(action.detail()).copied().unwrap_or(0);
            let count = if action == Action::Error { counts.bad_records() } else { noted };
            self.actions.with_label_values(&[stage, action.name()]).inc_by(count);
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
