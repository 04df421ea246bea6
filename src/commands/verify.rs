//! `pipeline verify`

use clap::Args;
use indicatif::HumanCount;
use pipeline_api::{Comparison, Difference, RunError};
use pipeline_jobs::Runnable;
use pipeline_report::logging;

use super::copy::{Purpose, SubjectArgs};
use crate::{failure::Failure, output::print};

/// In the order of the variants of `Discrepancy`.
const KINDS: [&str; 3] = ["missing", "extra", "different"];

#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    subject: SubjectArgs,
    /// Write the rows that differ, and delete the extra ones, in the tables of a replica
    #[arg(long)]
    repair: bool,
    /// Further fields to leave out of the comparison
    #[arg(long, value_name = "FIELD", value_delimiter = ',')]
    ignore: Vec<String>,
}

impl Verify {
    pub fn execute(self) -> Result<(), Failure> {
        let purpose = if self.repair { Purpose::Repair } else { Purpose::Verify };
        let (Runnable::Pipeline(definition), state) = self.subject.load(purpose)? else {
            return Err(Failure::usage("a job cannot be verified; name one of its pipelines"));
        };
        let mut printed = Ok(());
        let mut list = |Difference { table, kind, key, .. }: Difference<'_>| {
            if printed.is_ok() {
                printed = print(format!("{}\t{table}\t{key}\n", KINDS[kind as usize]));
            }
        };
        let result = pipeline_engine::verify_live(
            &definition,
            &state.of_pipeline()?,
            &self.ignore,
            self.repair,
            &mut list,
        )?;
        printed?;
        for Comparison { table, equal, unequal, in_flight, left_out } in &result.comparisons {
            let counts: String = KINDS
                .iter()
                .zip(unequal)
                .map(|(kind, count)| format!(", {} {kind}", HumanCount(*count)))
                .collect();
            let moving = if *in_flight > 0 {
                format!(", {} in flight", HumanCount(*in_flight))
            } else {
                String::new()
            };
            logging::say(&format!("{table}: {} equal{counts}{moving}\n", HumanCount(*equal)));
            if !left_out.is_empty() {
                let names: Vec<&str> = left_out.iter().map(String::as_str).collect();
                logging::say(&format!("  left out, as they differ from run to run: {}\n", names.join(", ")));
            }
        }
        if result.repaired > 0 {
            logging::say(&format!(
                "Repaired {} rows; the figures above are those after the repair.\n",
                HumanCount(result.repaired)
            ));
        }
        if result.rejected > 0 {
            logging::say(&format!("{} bad records are expected in no table.\n", HumanCount(result.rejected)));
        }
        for stage in &result.unverified {
            logging::say(&format!(
                "Not verified: `{stage}`, which writes files, follows another destination or got no input.\n"
            ));
        }
        if let Some(first) = result.first_unloadable {
            let count = HumanCount(result.unloadable);
            let error = RunError::new(format!(
                "{count} records cannot be loaded, and would stop a run; the first is {first}"
            ));
            return Err(error
                .advise("correct them, or add `errors` to the pipeline to set them aside")
                .into());
        }
        match result.comparisons.iter().flat_map(|comparison| comparison.unequal).sum() {
            0 if result.comparisons.is_empty() => Err(RunError::new("there is no table to compare").into()),
            0 => Ok(()),
            count => {
                Err(RunError::new(format!("the tables differ from the input in {} rows", HumanCount(count)))
                    .into())
            }
        }
    }
}
