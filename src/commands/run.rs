//! `pipeline run`

use std::{
    num::{NonZeroU64, NonZeroUsize},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use clap::Args;
use jiff::{Timestamp, tz::TimeZone};
use pipeline_engine::{Board, Ending, Limits, RunOptions, Runnable, Stop};
use pipeline_expression::find_zone;

use super::Failure;
use crate::{
    arguments::{PipelineFile, State, absolute},
    execution::{self, Finished},
    job, metrics,
    schedule::{self, Schedule},
    signals, summary,
};

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pipeline: PipelineFile,
    #[command(flatten)]
    flags: RunFlags,
}

#[derive(Args)]
pub struct RunFlags {
    #[command(flatten)]
    state: State,
    /// Keep waiting for new files, rows or changes, until stopped by a signal
    #[arg(long)]
    follow: bool,
    /// Under --follow, how long to wait before looking for new files or rows again
    #[arg(long, value_name = "TIME", default_value = "1s", requires = "follow", value_parser = pause)]
    poll: Duration,
    /// Run again and again, until stopped by a signal: at an interval such as 15m, or by a cron expression
    #[arg(long, value_name = "WHEN", conflicts_with = "follow", value_parser = Schedule::parse)]
    schedule: Option<Schedule>,
    /// The time zone of that cron expression, such as Europe/Paris [default: UTC]
    #[arg(long, value_name = "ZONE", requires = "schedule", value_parser = find_zone)]
    time_zone: Option<TimeZone>,
    /// Make incremental origins read everything again
    #[arg(long)]
    full: bool,
    /// Give up an interrupted run instead of resuming it; a job starts at its first step
    #[arg(long)]
    restart: bool,
    /// Go on although another run holds the lock. If that one wakes, it stops without writing anything twice
    #[arg(long)]
    take_over: bool,
    /// Write to a table that a run for another environment has loaded
    #[arg(long)]
    switch_env: bool,
    /// Serve Prometheus metrics at /metrics, and /healthz, while the command lasts
    #[arg(long, value_name = "HOST:PORT")]
    metrics: Option<String>,
    /// Write the final metrics to a file
    #[arg(long, value_name = "FILE")]
    metrics_file: Option<PathBuf>,
    /// Write the run's summary to a file, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Write which rule covered which column, and how many values, to a file as JSON
    #[arg(long, value_name = "FILE")]
    audit: Option<PathBuf>,
    /// The most records in a batch. It affects speed and memory, never the result [default: 4096]
    #[arg(long, value_name = "N")]
    batch_rows: Option<NonZeroUsize>,
    /// Commit after this many records at the latest [default: by size and time]
    #[arg(long, value_name = "N")]
    commit_rows: Option<NonZeroU64>,
    /// What the stages that sort, join or aggregate may hold between them, such as 2GiB [default: 256MiB]
    #[arg(long, env = "PIPELINE_MEMORY", value_name = "SIZE", value_parser = size)]
    memory: Option<usize>,
    /// Where those stages put the rest [default: the state folder]
    #[arg(long, env = "PIPELINE_SPILL_DIR", value_name = "DIR")]
    spill_dir: Option<PathBuf>,
}

fn pause(text: &str) -> Result<Duration, &'static str> {
    let length = text.parse::<jiff::SignedDuration>().ok().filter(jiff::SignedDuration::is_positive);
    length.map(jiff::SignedDuration::unsigned_abs).ok_or("a length of time looks like 500ms, 30s, 5m or 2h")
}

fn size(text: &str) -> Result<usize, &'static str> {
    let bytes = text.parse::<bytesize::ByteSize>().ok().and_then(|size| size.as_u64().try_into().ok());
    bytes.filter(|bytes| *bytes >= 1000).ok_or("a size looks like 512MiB or 2GB, and is at least 1kB")
}

impl Run {
    pub fn execute(self) -> Result<(), Failure> {
        self.flags.run(|stop| self.pipeline.load_any(stop))
    }
}

impl RunFlags {
    fn options(&self, runnable: &Runnable) -> Result<RunOptions, Failure> {
        let defaults = Limits::default();
        let commit_rows = self.commit_rows.map_or(defaults.commit_rows, NonZeroU64::get);
        let batch_rows = self.batch_rows.map_or(defaults.batch_rows, NonZeroUsize::get);
        let limits = Limits {
            batch_rows: batch_rows.min(commit_rows.try_into().unwrap_or(usize::MAX)),
            commit_rows,
            memory: self.memory.unwrap_or(defaults.memory),
            ..defaults
        };
        Ok(RunOptions {
            state: self.state.folder(runnable)?,
            spill: self.spill_dir.clone(),
            full: self.full,
            restart: self.restart,
            follow: self.follow.then_some(self.poll),
            take_over: self.take_over,
            switch_environment: self.switch_env,
            limits,
        })
    }

    pub fn run(mut self, load: impl FnOnce(Stop) -> Result<Runnable, Failure>) -> Result<(), Failure> {
        let paths = [&mut self.spill_dir, &mut self.metrics_file, &mut self.report, &mut self.audit];
        for path in paths.into_iter().flatten() {
            *path = absolute(path)?;
        }
        let stop = Stop::default();
        let runnable = load(stop.clone())?;
        let (options, board) = (self.options(&runnable)?, Arc::new(self.prepare(&runnable)?));
        let signal = signals::watch(stop.clone())?;
        if let Some(address) = &self.metrics {
            metrics::serve(address, board.clone())?;
        }
        let run = |options: &RunOptions| {
            let finished = match &runnable {
                Runnable::Pipeline(definition) => execution::run_pipeline(definition, options, &board).0,
                Runnable::Job(job) => job::run(job, options, &board, &stop),
            };
            self.conclude(finished, &board, || signal.get().copied())
        };
        match &self.schedule {
            Some(schedule) => self.repeat(schedule, options, &board, &stop, run),
            None => run(&options),
        }
    }

    fn prepare(&self, runnable: &Runnable) -> Result<Board, Failure> {
        match runnable {
            Runnable::Job(_) if self.follow => {
                Err(Failure::usage("a job cannot follow; repeat it with --schedule"))
            }
            Runnable::Job(job) => {
                job::enter(job).and_then(|_| Ok(Board::new(job.name(), job.environment())?))
            }
            Runnable::Pipeline(definition) => {
                if let Some(obstacle) = definition.obstacle_to_following().filter(|_| self.follow) {
                    return Err(Failure::usage(obstacle));
                }
                let board = Board::new(definition.name(), definition.environment())?;
                // Every series exists from the first scrape.
                board.monitor(definition)?;
                Ok(board)
            }
        }
    }

    fn conclude(
        &self,
        finished: Finished,
        board: &Board,
        signal: impl Fn() -> Option<u8>,
    ) -> Result<(), Failure> {
        let Finished { ending, report, audit } = finished;
        board.count_run(summary::status_of(&ending).0);
        let files = [
            (&self.metrics_file, board.render()),
            (&self.report, format!("{report:#}\n")),
            (&self.audit, format!("{audit:#}\n")),
        ];
        let written =
            files.iter().filter_map(|(path, content)| Some(metrics::write_file(path.as_ref()?, content)));
        let written = written.fold(Ok(()), Result::and);
        match ending {
            Ending::Stopped if !self.follow => Err(Failure::Signal(signal().unwrap_or(1))),
            Ending::Succeeded | Ending::Stopped => Ok(written?),
            Ending::Failed(error) => Err(error.into()),
        }
    }

    /// One run at a time. One that fails is reported, and the next resumes it.
    fn repeat(
        &self,
        schedule: &Schedule,
        mut options: RunOptions,
        board: &Board,
        stop: &Stop,
        run: impl Fn(&RunOptions) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let zone = self.time_zone.clone().unwrap_or(TimeZone::UTC);
        let mut next = schedule.first(Timestamp::now(), &zone);
        while let Some(due) = next.filter(|_| !stop.is_requested()) {
            board.set_next_run(due.as_second());
            tracing::info!("the next run starts at {:.0}", due.display_with_offset(zone.to_offset(due)));
            if !schedule::wait_until(due, stop) {
                break;
            }
            match run(&options) {
                Ok(()) => options.full = false,
                Err(failure) => _ = failure.report(),
            }
            (options.restart, options.take_over) = (false, false);
            next = schedule.next(due, Timestamp::now(), &zone);
        }
        Ok(())
    }
}
