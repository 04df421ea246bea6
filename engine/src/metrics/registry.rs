//! The metrics of a process, which may run several pipelines, several times each.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use pipeline_api::{CountsByStage, Environment, Result, RunError};
use prometheus::{GaugeVec, IntCounterVec, IntGaugeVec, Opts, Registry, TextEncoder};

use crate::{
    metrics::monitor::{Monitor, register_metric},
    plan::definition::Definition,
};

const RUN_ENDINGS: [&str; 3] = ["succeeded", "failed", "stopped"];

pub struct MetricsRegistry {
    registry: Registry,
    monitors: Mutex<HashMap<String, Arc<Monitor>>>,
    runs: IntCounterVec,
    next_run: IntGaugeVec,
    steps: IntCounterVec,
    step_time: GaugeVec,
    job_success: IntGaugeVec,
}

impl MetricsRegistry {
    /// `name` is that of the pipeline or the job that the command runs. Its label is `pipeline` either way, since
    /// Prometheus sets `job` itself.
    pub fn new(name: &str, environment: Environment) -> Result<Self> {
        let register = || {
            let registry = Registry::new();
            let options = |metric: &str, help: &str| {
                let options = Opts::new(metric, help).namespace("pipeline");
                options.const_label("pipeline", name).const_label("environment", environment.name())
            };
            let counter = |metric, help, labels| {
                register_metric(&registry, IntCounterVec::new(options(metric, help), labels)?)
            };
            let moment =
                |metric, help| register_metric(&registry, IntGaugeVec::new(options(metric, help), &[])?);
            let step_time =
                options("step_duration_seconds", "How long the job's step took when it last ran.");
            let registry = Self {
                runs: counter("runs_total", "Runs of the file, by how they ended.", &["status"])?,
                steps: counter("steps_total", "A job's steps, by how they ended.", &["step", "status"])?,
                step_time: register_metric(&registry, GaugeVec::new(step_time, &["step"])?)?,
                next_run: moment("next_run_timestamp_seconds", "When the schedule starts the next run.")?,
                job_success: moment(
                    "job_last_success_timestamp_seconds",
                    "When the job last succeeded; 0 if never.",
                )?,
                monitors: Mutex::default(),
                registry,
            };
            RUN_ENDINGS.iter().for_each(|status| _ = registry.runs.with_label_values(&[status]));
            prometheus::Result::Ok(registry)
        };
        register().map_err(RunError::internal)
    }

    /// The monitor for a new run of the pipeline. The tally starts at zero, and the metrics go on from earlier runs.
    pub fn monitor(&self, definition: &Definition) -> Result<Arc<Monitor>> {
        let mut monitors = self.monitors.lock();
        if let Some(known) = monitors.get(definition.name()) {
            known.restore(CountsByStage::default());
            return Ok(known.clone());
        }
        let monitor = Arc::new(Monitor::register(definition, &self.registry).map_err(RunError::internal)?);
        monitors.insert(definition.name().into(), monitor.clone());
        Ok(monitor)
    }

    pub fn count_run(&self, status: &str) {
        self.runs.with_label_values(&[status]).inc();
    }

    pub fn count_step(&self, step: &str, status: &str, time: Duration) {
        self.steps.with_label_values(&[step, status]).inc();
        self.step_time.with_label_values(&[step]).set(time.as_secs_f64());
    }

    pub fn set_next_run(&self, second: i64) {
        self.next_run.with_label_values::<&str>(&[]).set(second);
    }

    pub fn set_job_success(&self, second: i64) {
        self.job_success.with_label_values::<&str>(&[]).set(second);
    }

    /// All the metrics, in Prometheus's text format.
    pub fn render(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}
