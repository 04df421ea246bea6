//! `pipeline verify`

use clap::Args;
use indicatif::HumanCount;
use pipeline_api::{Comparison, Difference, RunError, Stop};
use pipeline_config::Secret;
use pipeline_connectors::endpoint;
use pipeline_engine::Definition;
use pipeline_report::logging;

use super::copy::{CopyArgs, CopyDefinition, Reading, SchemaArgs};
use crate::{
    args::{InvocationArgs, PipelineArgs},
    failure::Failure,
    output::print,
};

/// In the order of the variants of `Discrepancy`.
const KINDS: [&str; 3] = ["missing", "extra", "different"];

#[derive(Args)]
pub struct Verify {
    /// A pipeline file, or the connection that a copy has read
    #[arg(value_name = "FILE|FROM")]
    first: Secret,
    /// The connection that the copy has written. Give the copy's own --policy, --tables and the like too
    to: Option<Secret>,
    #[command(flatten)]
    context: InvocationArgs,
    #[command(flatten)]
    copy: CopyArgs,
    /// Further fields to leave out of the comparison
    #[arg(long, value_name = "FIELD", value_delimiter = ',')]
    ignore: Vec<String>,
}

impl Verify {
    fn definition(
        first: &Secret,
        to: Option<&Secret>,
        context: InvocationArgs,
        args: &CopyArgs,
    ) -> Result<Definition, Failure> {
        let Some(to) = to else {
            if args.is_given() || endpoint(first.expose()).is_ok() {
                return Err(Failure::usage("to compare two databases, give both: pipeline verify FROM TO"));
            }
            return PipelineArgs { file: first.expose().into(), context }.load(Stop::default());
        };
        let (schema, environment) = (&SchemaArgs::default(), context.environment);
        let copy = CopyDefinition {
            from: first,
            to,
            args,
            schema,
            reading: Reading::Everything,
            environment,
            file: None,
        };
        copy.parse(&format!("{:#}\n", copy.pipeline()?), Stop::default())
    }

    pub fn execute(self) -> Result<(), Failure> {
        let definition = Self::definition(&self.first, self.to.as_ref(), self.context, &self.copy)?;
        let mut printed = Ok(());
        let mut list = |Difference { table, kind, key }: Difference<'_>| {
            if printed.is_ok() {
                printed = print(format!("{}\t{table}\t{key}\n", KINDS[kind as usize]));
            }
        };
        let result = pipeline_engine::verify(&definition, &self.ignore, &mut list)?;
        printed?;
        for Comparison { table, equal, unequal, left_out } in &result.comparisons {
            let counts: String = KINDS
                .iter()
                .zip(unequal)
                .map(|(kind, count)| format!(", {} {kind}", HumanCount(*count)))
                .collect();
            logging::say(&format!("{table}: {} equal{counts}\n", HumanCount(*equal)));
            if !left_out.is_empty() {
                let names: Vec<&str> = left_out.iter().map(String::as_str).collect();
                logging::say(&format!("  left out, as they differ from run to run: {}\n", names.join(", ")));
            }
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
