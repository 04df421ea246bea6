//! One run of a pipeline, with its progress and its summary.

use std::time::Instant;

use pipeline_api::Tally;
use pipeline_engine::{Definition, Ending, MetricsRegistry, Monitor, Report, RunOptions};
use serde_json::Value as Json;

use crate::{
    logging, progress,
    summary::{self, Totals},
};

/// How a run of a pipeline or a job ended, with the content of `--report` and `--audit`.
pub struct Finished {
    pub ending: Ending,
    pub report: Json,
    pub audit: Json,
}

pub fn run_pipeline(
    definition: &Definition,
    options: &RunOptions,
    registry: &MetricsRegistry,
) -> (Finished, Tally) {
    perform(definition, registry, |monitor| pipeline_engine::run(definition, options, monitor))
}

pub fn perform(
    definition: &Definition,
    registry: &MetricsRegistry,
    run: impl FnOnce(&Monitor) -> Report,
) -> (Finished, Tally) {
    let start = Instant::now();
    tracing::info!("running `{}` for {}", definition.name(), definition.environment());
    let (report, tally) = match registry.monitor(definition) {
        Ok(monitor) => (progress::show_during(definition, &monitor, || run(&monitor)), monitor.tally()),
        Err(error) => {
            (Report { ending: Ending::Failed(error), run_id: None, resumable: false }, Tally::default())
        }
    };
    let (totals, time) = (Totals::of(definition.stages(), &tally), start.elapsed());
    let has_succeeded = matches!(report.ending, Ending::Succeeded);
    if (totals.read > 0 || has_succeeded) && !logging::is_json() {
        logging::say(&summary::for_people(definition.stages(), &tally));
    }
    let kept = definition.error_path().filter(|_| totals.rejected > 0 && has_succeeded);
    let kept = kept.map(|path| format!(" (see {path})")).unwrap_or_default();
    let next = if report.resumable { " The next run goes on from the last commit." } else { "" };
    let (verb, seconds) = (summary::verb(&report.ending), time.as_secs_f64());
    let message = format!("{verb} {seconds:.2} s: {totals}{kept}.{next}");
    if logging::is_json() {
        let (pipeline, status) = (definition.name(), summary::status_of(&report.ending).0);
        let (environment, run_id) = (definition.environment().name(), report.run_id.as_deref());
        let Totals { read, delivered, rejected } = totals;
        tracing::info!(
            pipeline,
            environment,
            run_id,
            status,
            seconds,
            read,
            delivered,
            rejected,
            "{message}"
        );
    } else {
        logging::say(&format!("{message}\n"));
    }
    let finished = Finished {
        report: summary::for_programs(definition, &report, &tally, time),
        audit: summary::for_auditors(definition, &report, &tally),
        ending: report.ending,
    };
    (finished, tally)
}
