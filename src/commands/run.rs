//! `pipeline run`

use std::{
    num::{NonZeroU64, NonZeroUsize},
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use clap::Args;
use pipeline_engine::{Definition, Ending, Limits, Monitor, RunOptions, Stop};

use super::Failure;
use crate::{
    arguments::{PipelineFile, State},
    logging, metrics, progress, signals,
    summary::{self, Totals},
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
    /// Make incremental origins read everything again
    #[arg(long)]
    full: bool,
    /// Give up an interrupted run instead of resuming it
    #[arg(long)]
    restart: bool,
    /// Go on although another run holds the lock. If that one wakes, it stops without writing anything twice
    #[arg(long)]
    take_over: bool,
    /// Write to a table that a run for another environment has loaded
    #[arg(long)]
    switch_env: bool,
    /// Serve Prometheus metrics at /metrics while the run lasts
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
        self.flags.run(|stop| self.pipeline.load(stop))
    }
}

impl RunFlags {
    fn options(&self) -> Result<RunOptions, Failure> {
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
            state: self.state.folder()?,
            spill: self.spill_dir.clone(),
            full: self.full,
            restart: self.restart,
            follow: self.follow.then_some(self.poll),
            take_over: self.take_over,
            switch_environment: self.switch_env,
            limits,
        })
    }

    pub fn run(self, load: impl FnOnce(Stop) -> Result<Definition, Failure>) -> Result<(), Failure> {
        let (start, stop) = (Instant::now(), Stop::default());
        let (definition, options) = (load(stop.clone())?, self.options()?);
        if let Some(obstacle) = definition.obstacle_to_following().filter(|_| self.follow) {
            return Err(Failure::usage(obstacle));
        }
        let monitor = Arc::new(Monitor::new(&definition)?);
        let signal = signals::watch(stop)?;
        if let Some(address) = &self.metrics {
            metrics::serve(address, monitor.clone())?;
        }
        tracing::info!("running `{}` for {}", definition.name(), definition.environment());
        let report = progress::show_during(&definition, &monitor, || {
            pipeline_engine::run(&definition, &options, &monitor)
        });

        let (tally, seconds) = (monitor.tally(), start.elapsed().as_secs_f64());
        let totals = Totals::of(definition.stages(), &tally);
        if totals.read > 0 || matches!(report.ending, Ending::Succeeded) {
            logging::say(&summary::for_people(definition.stages(), &tally));
        }
        let verb = match report.ending {
            Ending::Succeeded => "Succeeded in",
            Ending::Stopped => "Stopped after",
            Ending::Failed(_) => "Failed after",
        };
        let kept = definition
            .error_path()
            .filter(|_| totals.rejected > 0 && matches!(report.ending, Ending::Succeeded));
        let kept = kept.map(|path| format!(" (see {path})")).unwrap_or_default();
        let next = if report.resumable { " The next run goes on from the last commit." } else { "" };
        logging::say(&format!("{verb} {seconds:.2} s: {totals}{kept}.{next}\n"));

        let json = format!("{:#}\n", summary::for_programs(&definition, &report, &tally, seconds));
        let audit = format!("{:#}\n", summary::for_auditors(&definition, &report, &tally));
        let files = [(self.metrics_file, monitor.render()), (self.report, json), (self.audit, audit)];
        let written = files
            .iter()
            .filter_map(|(path, content)| Some(metrics::write_file(path.as_ref()?, content)))
            .collect::<Vec<_>>();
        match report.ending {
            Ending::Succeeded => Ok(written.into_iter().collect::<Result<(), _>>()?),
            Ending::Stopped if self.follow => Ok(written.into_iter().collect::<Result<(), _>>()?),
            Ending::Stopped => Err(Failure::Signal(signal.get().copied().unwrap_or(1))),
            Ending::Failed(error) => Err(error.into()),
        }
    }
}
