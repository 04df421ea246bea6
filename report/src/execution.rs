//! Runs a pipeline while showing its progress, and sums the run up afterwards.

use std::time::{Duration, Instant};

use pipeline_api::CountsByStage;
use pipeline_engine::{Definition, Ending, MetricsRegistry, Monitor, Report, RunOptions};

use crate::{documents::RunDocuments, logging, progress, status, summary, totals::Totals};

/// How a run of a pipeline or a job ended.
pub struct FinishedRun {
    pub ending: Ending,
    pub documents: RunDocuments,
}

/// A pipeline's finished run, with its stages' counts.
pub struct PipelineRun {
    pub finished: FinishedRun,
    pub tally: CountsByStage,
}

/// An ordinary run, in this process.
pub fn run_pipeline(
    definition: &Definition,
    options: &RunOptions,
    registry: &MetricsRegistry,
) -> PipelineRun {
    let run = observe_run(definition, registry, |monitor| pipeline_engine::run(definition, options, monitor));
    crate::notify(definition.notify(), &run.finished);
    run
}

/// Calls `run`, which must count its work in the monitor, and reports on it on standard error.
pub fn observe_run(
    definition: &Definition,
    registry: &MetricsRegistry,
    run: impl FnOnce(&Monitor) -> Report,
) -> PipelineRun {
    let start = Instant::now();
    tracing::info!("running `{}` for {}", definition.name(), definition.environment());
    let (report, tally) = match registry.monitor(definition) {
        Ok(monitor) => (progress::show_during(definition, &monitor, || run(&monitor)), monitor.tally()),
        Err(error) => (
            Report { ending: Ending::Failed(error), run_id: None, resumable: false },
            CountsByStage::default(),
        ),
    };
    let time = start.elapsed();
    log_summary(definition, &report, &tally, time);
    let documents = RunDocuments::of_pipeline(definition, &report, &tally, time);
    PipelineRun { finished: FinishedRun { ending: report.ending, documents }, tally }
}

fn log_summary(definition: &Definition, report: &Report, tally: &CountsByStage, time: Duration) {
    let totals = Totals::of(definition.stages(), tally);
    let has_succeeded = matches!(report.ending, Ending::Succeeded);
    let see_rejects = match definition.error_path() {
        Some(path) if totals.rejected > 0 && has_succeeded => format!(" (see {path})"),
        _ => String::new(),
    };
    let next = if report.resumable { " The next run goes on from the last commit." } else { "" };
    let seconds = time.as_secs_f64();
    let message = format!("{} {seconds:.2} s: {totals}{see_rejects}.{next}", status::phrase(&report.ending));
    if logging::is_json() {
        tracing::info!(
            pipeline = definition.name(),
            environment = definition.environment().name(),
            run_id = report.run_id.as_deref(),
            status = status::name(&report.ending),
            seconds,
            read = totals.read,
            delivered = totals.delivered,
            rejected = totals.rejected,
            "{message}"
        );
        return;
    }
    if totals.read > 0 || has_succeeded {
        logging::say(&summary::stage_table(definition.stages(), tally));
    }
    logging::say(&format!("{message}\n"));
}
