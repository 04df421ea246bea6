//! `pipeline errors`

use clap::Args;
use indicatif::HumanCount;
use pipeline_api::{ErrorKind, RunError, Stop};
use pipeline_engine::{
    Definition, MetricsRegistry, Outstanding, RejectList, ReplayOptions, ReplayOutcome, RunOptions, Selection,
};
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
    /// Replay only the rejects in this copy of their error records, with the corrections that it has
    #[arg(long, value_name = "FILE", requires = "replay")]
    from: Option<String>,
    /// Where a reject cannot be put before the later records of its key, load it after them
    #[arg(long, requires = "replay")]
    as_newest: bool,
    /// Take them off the list without replaying them. The error output keeps them
    #[arg(long, conflicts_with = "replay")]
    dismiss: bool,
    /// Only those that this stage rejected
    #[arg(long, value_name = "NAME")]
    stage: Option<String>,
    /// Only those with this code, such as conversion
    #[arg(long, value_name = "CODE")]
    code: Option<String>,
    /// Only those that were settled by loading another version of their file, which may have been a new delivery
    #[arg(long)]
    superseded: bool,
}

impl Errors {
    pub fn execute(self) -> Result<(), Failure> {
        let stop = Stop::default();
        let definition = self.pipeline.load(stop.clone())?;
        let state = self.state.of_pipeline()?;
        let selection = Selection { stage: self.stage, code: self.code, superseded: self.superseded };
        let title = format!("`{}` for {}", definition.name(), definition.environment());
        let kind = if self.superseded { "superseded" } else { "outstanding" };
        let rejects = RejectList::current(&definition, &state)?;
        let listed = rejects.select(&selection);
        let count_all =
            |superseded| count(&rejects.select(&Selection { superseded, ..Selection::default() }));
        let footnote = match count_all(true) {
            others if others.0 > 0 && !self.superseded => format!(
                "Loading other versions of their files has settled {others} more. If those were new deliveries, see \
                 --superseded.\n"
            ),
            _ => String::new(),
        };
        if listed.is_empty() && self.from.is_none() {
            let others = count_all(self.superseded);
            return print(match others.0 {
                0 if !rejects.has_run => {
                    format!("{title} has not run with these targets and this state store.\n")
                }
                0 => format!("{title} has no {kind} rejects.\n{footnote}"),
                _ => format!("None of the {others} {kind} rejects of {title} is of that stage and code.\n"),
            });
        }
        if self.dismiss {
            let dismissed = pipeline_engine::dismiss(&definition, &state, &selection)?;
            return print(format!("Dismissed {} of the rejects of {title}.\n", HumanCount(dismissed)));
        }
        if self.replay {
            let wanted = ReplayOptions { selection, from: self.from, as_newest: self.as_newest };
            return replay(&definition, &RunOptions { state, ..RunOptions::default() }, &wanted, stop);
        }
        let (heading, advice) = if self.superseded {
            (
                "Superseded",
                "If no later version has corrected them, add --replay; or drop them with --dismiss.",
            )
        } else {
            (
                "Outstanding",
                "Correct the pipeline, the source or the error records, then pass --replay; or drop them with --dismiss.",
            )
        };
        print(format!(
            "{heading} rejects of {title}: {}\n\n{}\n{advice}\n{footnote}",
            count(&listed),
            list(&listed)
        ))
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
    wanted: &ReplayOptions,
    stop: Stop,
) -> Result<(), Failure> {
    let signal = signals::watch(stop)?;
    let monitor = MetricsRegistry::new(definition.name(), definition.environment())?.monitor(definition)?;
    let outcome = match pipeline_engine::replay(definition, options, wanted, &monitor) {
        Err(error) if error.kind == ErrorKind::Stopped => {
            return Err(Failure::Signal(signal.get().copied().unwrap_or(1)));
        }
        result => result?,
    };
    let ReplayOutcome { left, already_settled, repeated, failed } = outcome;
    let tally = monitor.tally();
    let Totals { read, delivered, rejected } = Totals::of(definition.stages(), &tally);
    if read > 0 {
        let [read, delivered, rejected] = [read, delivered, rejected].map(HumanCount);
        let stages = stage_table(definition.stages(), &tally);
        logging::say(&format!(
            "{stages}Replayed {read}: {delivered} delivered, {rejected} rejected again.\n"
        ));
    }
    if repeated > 0 {
        logging::say(&format!(
            "Later records for the same keys were written again after them, and are in those counts: {}.\n",
            HumanCount(repeated)
        ));
    }
    if already_settled > 0 {
        logging::say(&format!(
            "Lines that were not loaded, since their rejects have left the list: {}.\n",
            HumanCount(already_settled)
        ));
    }
    let mut faults = Vec::new();
    if !left.is_empty() {
        let reasons: String =
            left.iter().map(|(why, count)| format!("\n  {}: {why}", HumanCount(*count))).collect();
        let count = HumanCount(left.values().sum());
        faults.push(format!("{count} of the rejects cannot be replayed, and stay listed:{reasons}"));
    }
    if !failed.is_empty() {
        let (count, files) =
            (HumanCount(failed.values().sum()), Vec::from_iter(failed.into_keys()).join(", "));
        faults.push(format!("{count} of the records failed again, and are listed anew; see {files}"));
    }
    if faults.is_empty() { Ok(()) } else { Err(RunError::new(faults.join("\n")).into()) }
}
