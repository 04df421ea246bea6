//! `pipeline submit`

use std::num::NonZeroU16;

use clap::Args;
use pipeline_api::Stop;
use pipeline_engine::MetricsRegistry;
use pipeline_report::{notify, observe_run};

use crate::{
    args::{PipelineArgs, ResultFileArgs, RunArgs, StateArgs},
    failure::Failure,
    signals,
    spark::{Spark, TaskSpec},
};

#[derive(Args)]
pub struct Submit {
    #[command(flatten)]
    pipeline: PipelineArgs,
    /// Spark's master, such as spark://host:7077, yarn or local[4]
    #[arg(long, value_name = "URL")]
    master: String,
    /// How many tasks share the input, and how many share the keys after a shuffle
    #[arg(long, value_name = "N")]
    shards: NonZeroU16,
    /// A name for the run. Submitted again under it, a run that has succeeded does nothing
    #[arg(long, value_name = "ID")]
    run_id: Option<String>,
    #[command(flatten)]
    state: StateArgs,
    #[command(flatten)]
    run_args: RunArgs,
    #[command(flatten)]
    result_files: ResultFileArgs,
    /// More for spark-submit, such as: -- --executor-cores 2 --conf spark.task.cpus=2
    #[arg(last = true, value_name = "SPARK_FLAGS")]
    spark_flags: Vec<String>,
}

impl Submit {
    pub fn execute(self) -> Result<(), Failure> {
        let stop = Stop::default();
        let (definition, spec) =
            TaskSpec::prepare(&self.pipeline, &self.state, &self.run_args, stop.clone())?;
        if let Some(obstacle) = definition.obstacle_to_sharding(true) {
            return Err(Failure::usage(obstacle));
        }
        let options = self.run_args.options(self.state.of_pipeline()?)?;
        if !self.master.starts_with("local") && !self.state.is_shared() {
            return Err(Failure::usage(
                "a cluster's hosts must share the run's progress and its spool; \
                 pass --state postgres://... and --spool s3://bucket/prefix, or a folder that they all mount",
            ));
        }
        let spark = Spark::find(self.master, self.spark_flags)?;
        let registry = MetricsRegistry::new(definition.name(), definition.environment())?;
        let signal = signals::watch(stop.clone())?;
        let run = observe_run(&definition, &registry, |monitor| {
            spark.run(&definition, spec, self.run_id.as_deref(), self.shards.get().into(), &options, monitor)
        });
        notify(definition.notify(), &run.finished);
        self.result_files.conclude(run.finished, &registry, signal.get().copied().unwrap_or(1))
    }
}
