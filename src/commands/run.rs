//! `pipeline run`

use clap::Args;
use pipeline_engine::Assignment;
use pipeline_jobs::Runnable;
use pipeline_report::{notify, observe_run};

use crate::{args::PipelineArgs, failure::Failure, launch::LaunchArgs};

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pipeline: PipelineArgs,
    #[command(flatten)]
    launch: LaunchArgs,
    /// Do one part of a run that N processes share, counted from 0
    #[arg(long, value_name = "I/N", conflicts_with_all = ["follow", "schedule"], value_parser = shard)]
    shard: Option<(usize, usize)>,
    /// The name that the shards of one run share. It is needed unless the origin is incremental
    #[arg(long, value_name = "ID", requires = "shard", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    run_id: Option<String>,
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
            return self.launch.run(|stop| self.pipeline.load_to_run(stop));
        };
        let name = self.run_id.as_deref();
        let is_full = self.launch.run_args.full;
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
        self.launch.run_with(load, |definition, options, registry| {
            let assignment = Assignment::Shard { index, count, name };
            let run = observe_run(definition, registry, |monitor| {
                pipeline_engine::run_shard(definition, options, monitor, assignment)
            });
            notify(definition.notify(), &run.finished);
            run
        })
    }
}
