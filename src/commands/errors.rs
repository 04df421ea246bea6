//! `pipeline errors`

use clap::Args;
use indicatif::HumanCount;
use pipeline_api::{ErrorKind, RunError, Stop};
use pipeline_engine::{Definition, MetricsRegistry, Outstanding, RunOptions, Selection};
use pipeline_report::{
    Totals, logging, stage_table,
    text::{printable, table},
};

use crate::{
    args::{PipelineArgs, StateArgs},
    failure::Failure,
    output::print,
    signals,
};

#[derive(Args)]
pub struct Errors {
    #[command(flatten)]
    pipeline: PipelineArgs,
    #[command(flatten)]
    state: StateArgs,
    /// Take them through the pipeline as it is now, once each
    #[arg(long)]
    replay: bool,
    /// Take them off the list without replaying them. The error output keeps them
    #[arg(long, conflicts_with = "replay")]
    dismiss: bool,
    /// Only those that this stage rejected
    #[arg(long, value_name = "NAME")]
    stage: Option<String>,
    /// Only those with this code, such as conversion
    #[arg(long, value_name = "CODE")]
    code: Option<String>,
}

impl Errors {
    pub fn execute(self) -> Result<(), Failure> {
        let stop = Stop::default();
        let definition = self.pipeline.load(stop.clone())?;
        let state = self.state.of_pipeline()?;
        let selection = Selection { stage: self.stage, code: self.code };
        let title = format!("`{}` for {}", definition.name(), definition.environment());
        let listed = pipeline_engine::outstanding(&definition, &state, &selection)?;
        if listed.is_empty() {
            let others = count(&pipeline_engine::outstanding(&definition, &state, &Selection::default())?);
            return print(match others.0 {
                0 if pipeline_engine::status(&definition, &state)?.runs.is_empty() => {
                    format!("{title} has not run with these targets and this state store.\n")
                }
                0 => format!("{title} has no outstanding rejects.\n"),
                _ => format!(
                    "None of the {others} outstanding rejects of {title} is of that stage and code.\n"
                ),
            });
        }
        if self.dismiss {
            let dismissed = pipeline_engine::dismiss(&definition, &state, &selection)?;
            return print(format!("Dismissed {} of the rejects of {title}.\n", HumanCount(dismissed)));
        }
        if self.replay {
            return replay(&definition, &RunOptions { state, ..RunOptions::default() }, &selection, stop);
        }
        let advice = "Correct the pipeline, then pass --replay; or drop them from this list with --dismiss.";
        print(format!("Outstanding rejects of {title}: {}\n\n{}\n{advice}\n", count(&listed), list(&listed)))
    }
}

fn count(listed: &[Outstanding]) -> HumanCount {
    HumanCount(listed.iter().map(|rejects| rejects.count).sum())
}

fn list(listed: &[Outstanding]) -> String {
    let heading = ["stage", "field", "code", "cause", "count", "first"].map(String::from).into();
    let rows = listed.iter().map(|Outstanding { stage, field, code, cause, count, first }| {
        let texts =
            [stage, field.as_deref().unwrap_or("-"), code, cause, &HumanCount(*count).to_string(), first];
        texts.map(printable).into()
    });
    table(&[heading].into_iter().chain(rows).collect::<Vec<Vec<String>>>(), 4)
}

fn replay(
    definition: &Definition,
    options: &RunOptions,
    selection: &Selection,
    stop: Stop,
) -> Result<(), Failure> {
    let signal = signals::watch(stop)?;
    let monitor = MetricsRegistry::new(definition.name(), definition.environment())?.monitor(definition)?;
    let not_replayed = match pipeline_engine::replay(definition, options, selection, &monitor) {
        Err(error) if error.kind == ErrorKind::Stopped => {
            return Err(Failure::Signal(signal.get().copied().unwrap_or(1)));
        }
        result => result?,
    };
    let tally = monitor.tally();
    let Totals { read, delivered, rejected } = Totals::of(definition.stages(), &tally);
    if read > 0 {
        let [read, delivered, rejected] = [read, delivered, rejected].map(HumanCount);
        let stages = stage_table(definition.stages(), &tally);
        logging::say(&format!(
            "{stages}Replayed {read}: {delivered} delivered, {rejected} rejected again.\n"
        ));
    }
    let reasons: String =
        not_replayed.iter().map(|(why, count)| format!("\n  {}: {why}", HumanCount(*count))).collect();
    match not_replayed.values().sum() {
        0 => Ok(()),
        count => Err(RunError::new(format!(
            "{} of the rejects cannot be replayed, and stay listed:{reasons}",
            HumanCount(count)
        ))
        .into()),
    }
}
