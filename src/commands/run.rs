//! `pipeline run`

use std::{sync::Arc, time::Duration};

use clap::Args;
use jiff::{Timestamp, tz::TimeZone};
use pipeline_api::{Interval, Stop};
use pipeline_data::find_zone;
use pipeline_engine::{Assignment, Definition, MetricsRegistry, RunOptions};
use pipeline_jobs::Runnable;

use super::Failure;
use crate::{
    arguments::PipelineFile,
    execution::{self, Finished},
    job,
    manner::Manner,
    metrics,
    reports::Reports,
    schedule::{self, Schedule},
    signals,
    state::StateFlags,
};

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pipeline: PipelineFile,
    #[command(flatten)]
    flags: RunFlags,
    /// Do one part of a run that N processes share, counted from 0
    #[arg(long, value_name = "I/N", conflicts_with_all = ["follow", "schedule"], value_parser = shard)]
    shard: Option<(usize, usize)>,
    /// The name that the shards of one run share. It is needed unless the origin is incremental
    #[arg(long, value_name = "ID", requires = "shard", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    run_id: Option<String>,
}

#[derive(Args)]
pub struct RunFlags {
    #[command(flatten)]
    state: StateFlags,
    /// Keep waiting for new files, rows or changes, until stopped by a signal
    #[arg(long)]
    pub follow: bool,
    /// Under --follow, how long to wait before looking for new files or rows again
    #[arg(long, value_name = "TIME", default_value = "1s", requires = "follow", value_parser = Interval::parse)]
    poll: Duration,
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
    pub manner: Manner,
    #[command(flatten)]
    reports: Reports,
}

fn shard(text: &str) -> Result<(usize, usize), &'static str> {
    let number = |text: &str| text.parse::<u16>().ok().map(usize::from);
    let parts = text.split_once('/').and_then(|(index, count)| number(index).zip(number(count)));
    parts
        .filter(|(index, count)| index < count)
        .ok_or("shards are counted from 0, so those of three are 0/3, 1/3 and 2/3")
}

impl Run {
    pub fn execute(self) -> Result<(), Failure> {
        let Some((index, count)) = self.shard else {
            return self.flags.run(|stop| self.pipeline.load_any(stop));
        };
        let (name, is_full) = (self.run_id.as_deref(), self.flags.manner.full);
        let load = |stop| {
            let definition = self.pipeline.load(stop)?;
            match definition.obstacle_to_sharding(false) {
                Some(obstacle) => Err(Failure::usage(obstacle)),
                None if name.is_none() && !definition.reads_only_what_is_new() => Err(Failure::usage(
                    "the origin is not incremental, so a late shard could not tell this run from the next; \
                     give all the shards one --run-id, such as today's date",
                )),
                None if name.is_none() && is_full => Err(Failure::usage(
                    "under --full, a late shard could not tell this run from the next; give all the shards one --run-id",
                )),
                None => Ok(Runnable::Pipeline(definition.into())),
            }
        };
        self.flags.run_with(load, |definition, options, registry| {
            let assignment = Assignment::Shard { index, count, name };
            execution::perform(definition, registry, |monitor| {
                pipeline_engine::run_shard(definition, options, monitor, assignment)
            })
            .0
        })
    }
}

impl RunFlags {
    pub fn run(self, load: impl FnOnce(Stop) -> Result<Runnable, Failure>) -> Result<(), Failure> {
        self.run_with(load, |definition, options, registry| {
            execution::run_pipeline(definition, options, registry).0
        })
    }

    fn run_with(
        mut self,
        load: impl FnOnce(Stop) -> Result<Runnable, Failure>,
        run_pipeline: impl Fn(&Definition, &RunOptions, &MetricsRegistry) -> Finished,
    ) -> Result<(), Failure> {
        self.reports.anchor()?;
        let stop = Stop::default();
        let runnable = load(stop.clone())?;
        let options = RunOptions {
            follow: self.follow.then_some(self.poll),
            ..self.manner.options(self.state.of(&runnable)?)?
        };
        let registry = Arc::new(self.prepare(&runnable)?);
        let signal = signals::watch(stop.clone())?;
        if let Some(address) = &self.metrics {
            metrics::serve(address, registry.clone())?;
        }
        let run = |options: &RunOptions| {
            let finished = match &runnable {
                Runnable::Pipeline(definition) => run_pipeline(definition, options, &registry),
                Runnable::Job(job) => job::run(job, options, &registry, &stop),
            };
            let if_stopped = if self.follow { 0 } else { signal.get().copied().unwrap_or(1) };
            self.reports.conclude(finished, &registry, if_stopped)
        };
        match &self.schedule {
            Some(schedule) => self.repeat(schedule, options, &registry, &stop, run),
            None => run(&options),
        }
    }

    fn prepare(&self, runnable: &Runnable) -> Result<MetricsRegistry, Failure> {
        match runnable {
            Runnable::Job(_) if self.follow => {
                Err(Failure::usage("a job cannot follow; repeat it with --schedule"))
            }
            Runnable::Job(job) => {
                job::enter(job).and_then(|_| Ok(MetricsRegistry::new(job.name(), job.environment())?))
            }
            Runnable::Pipeline(definition) => {
                if let Some(obstacle) = definition.obstacle_to_following().filter(|_| self.follow) {
                    return Err(Failure::usage(obstacle));
                }
                let registry = MetricsRegistry::new(definition.name(), definition.environment())?;
                // Every series exists from the first scrape.
                registry.monitor(definition)?;
                Ok(registry)
            }
        }
    }

    /// One run at a time. One that fails is reported, and the next resumes it.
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
        while let Some(due) = next.filter(|_| !stop.is_requested()) {
            registry.set_next_run(due.as_second());
            tracing::info!("the next run starts at {:.0}", due.display_with_offset(zone.to_offset(due)));
            if !schedule::wait_until(due, stop) {
                break;
            }
            match run(&options) {
                Ok(()) => (options.full, options.overwrite) = (false, false),
                Err(failure) => _ = failure.report(),
            }
            (options.restart, options.take_over) = (false, false);
            next = schedule.next(due, Timestamp::now(), &zone);
        }
        Ok(())
    }
}
