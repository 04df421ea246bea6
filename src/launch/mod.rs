//! Runs a pipeline or a job in this process: once, under `--follow`, or on a schedule.

mod metrics_server;
mod schedule;

use std::{sync::Arc, time::Duration};

use clap::Args;
use jiff::{Timestamp, tz::TimeZone};
use pipeline_api::{Interval, Stop};
use pipeline_data::find_zone;
use pipeline_engine::{Definition, MetricsRegistry, Poll, RunOptions};
use pipeline_jobs::{Job, JobStart, Obstacle, Runnable};
use pipeline_report::PipelineRun;

use self::schedule::Schedule;
use crate::{
    args::{ResultFileArgs, RunArgs, StateArgs},
    failure::Failure,
    signals,
};

#[derive(Args)]
pub struct LaunchArgs {
    #[command(flatten)]
    state: StateArgs,
    /// Keep waiting for new files, rows or changes, until stopped by a signal
    #[arg(long)]
    pub follow: bool,
    /// Under --follow, how long to wait before looking for new files or rows again [default: 1s, or longer among many files]
    #[arg(long, value_name = "TIME", requires = "follow", value_parser = Interval::parse)]
    poll: Option<Duration>,
    /// Run again and again, until stopped by a signal: at an interval such as 15m, or by a cron expression
    #[arg(long, value_name = "WHEN", conflicts_with = "follow", value_parser = Schedule::parse)]
    schedule: Option<Schedule>,
    /// The time zone of that cron expression, such as Europe/Paris [default: UTC]
    #[arg(long, value_name = "ZONE", requires = "schedule", value_parser = find_zone)]
    time_zone: Option<TimeZone>,
    /// Serve Prometheus metrics at /metrics, and /healthz, while the command lasts
    #[arg(long, value_name = "HOST:PORT")]
    metrics: Option<String>,
    #[command(flatten)]
    pub run_args: RunArgs,
    #[command(flatten)]
    result_files: ResultFileArgs,
}

impl LaunchArgs {
    pub fn run(self, load: impl FnOnce(Stop) -> Result<Runnable, Failure>) -> Result<(), Failure> {
        self.run_with(load, pipeline_report::run_pipeline)
    }

    /// Like [`Self::run`], but `run_pipeline` does each run of a pipeline.
    pub fn run_with(
        mut self,
        load: impl FnOnce(Stop) -> Result<Runnable, Failure>,
        run_pipeline: impl Fn(&Definition, &RunOptions, &MetricsRegistry) -> PipelineRun,
    ) -> Result<(), Failure> {
        self.result_files.anchor()?;
        let stop = Stop::default();
        let runnable = load(stop.clone())?;
        let options = RunOptions {
            follow: self.follow.then(|| self.poll.map_or(Poll::Paced, Poll::Every)),
            ..self.run_args.options(self.state.of(&runnable)?)?
        };
        let registry = Arc::new(self.prepare(&runnable)?);
        let signal = signals::watch(stop.clone())?;
        let served =
            self.metrics.as_ref().map_or(Ok(()), |address| metrics_server::serve(address, registry.clone()));
        let is_scheduled = self.schedule.is_some();
        if let Runnable::Job(job) = &runnable {
            if let Err(obstacle) = job.get_ready(true).and(served.map_err(Obstacle::Other)) {
                let start =
                    JobStart { job, options: &options, registry: &registry, stop: &stop, is_scheduled };
                // The obstacle decides the exit status.
                _ = self.result_files.conclude(start.refuse(obstacle.failure()), &registry, 1);
                return Err(obstacle.into());
            }
        } else {
            served?;
        }
        let run = |options: &RunOptions| {
            let finished = match &runnable {
                Runnable::Pipeline(definition) => run_pipeline(definition, options, &registry).finished,
                Runnable::Job(job) => {
                    JobStart { job, options, registry: &registry, stop: &stop, is_scheduled }.run()
                }
            };
            let status_if_stopped = if self.follow { 0 } else { signal.get().copied().unwrap_or(1) };
            self.result_files.conclude(finished, &registry, status_if_stopped)
        };
        match &self.schedule {
            Some(schedule) => self.repeat(schedule, options, &registry, &stop, run),
            None => run(&options),
        }
    }

    /// Makes the checks that precede the first run, and the registry for all the runs.
    fn prepare(&self, runnable: &Runnable) -> Result<MetricsRegistry, Failure> {
        match runnable {
            Runnable::Job(_) if self.follow => {
                Err(Failure::usage("a job cannot follow; repeat it with --schedule"))
            }
            Runnable::Job(job) => Ok(MetricsRegistry::new(job.name(), job.environment())?),
            Runnable::Pipeline(definition) => {
                if self.follow
                    && let Some(obstacle) = definition.obstacle_to_following()
                {
                    return Err(Failure::usage(obstacle));
                }
                let registry = MetricsRegistry::new(definition.name(), definition.environment())?;
                // This registers the stages' series, so that they exist from the first scrape.
                registry.monitor(definition)?;
                Ok(registry)
            }
        }
    }

    /// Runs at each scheduled time, one run at a time. A failed run is reported, and the next run resumes it. `--full`
    /// and `--overwrite` hold until a run succeeds, and `--restart` and `--take-over` only for the first run.
    fn repeat(
        &self,
        schedule: &Schedule,
        mut options: RunOptions,
        registry: &MetricsRegistry,
        stop: &Stop,
        run: impl Fn(&RunOptions) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let zone = self.time_zone.clone().unwrap_or(TimeZone::UTC);
        let mut next = schedule.first(Timestamp::now(), &zone);
        while !stop.is_requested()
            && let Some(due) = next
        {
            registry.set_next_run(due.as_second());
            tracing::info!("the next run starts at {:.0}", due.display_with_offset(zone.to_offset(due)));
            if !schedule::wait_until(due, stop) {
                break;
            }
            match run(&options) {
                Ok(()) => {
                    options.full = false;
                    options.overwrite = false;
                }
                Err(failure) => _ = failure.report(),
            }
            options.restart = false;
            options.take_over = false;
            next = schedule.next(due, Timestamp::now(), &zone);
        }
        Ok(())
    }
}

/// Checks a job as `validate` does. Returns each step's pipeline, if it could be loaded.
pub fn enter_job(job: &Job) -> Result<Vec<Option<Definition>>, Failure> {
    Ok(job.get_ready(false)?)
}
