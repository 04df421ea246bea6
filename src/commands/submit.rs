//! `pipeline submit`

use std::num::NonZeroU16;

use clap::Args;
use pipeline_api::Stop;
use pipeline_engine::MetricsRegistry;

use super::Failure;
use crate::{
    arguments::PipelineFile,
    execution,
    manner::Manner,
    reports::Reports,
    signals,
    spark::{Order, Spark},
    state::StateFlags,
};

#[derive(Args)]
pub struct Submit {
    #[command(flatten)]
    pipeline: PipelineFile,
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
    state: StateFlags,
    #[command(flatten)]
    manner: Manner,
    #[command(flatten)]
    reports: Reports,
    /// More for spark-submit, such as: -- --executor-cores 2 --conf spark.task.cpus=2
    #[arg(last = true, value_name = "SPARK_FLAGS")]
    spark_flags: Vec<String>,
}

impl Submit {
    pub fn execute(self) -> Result<(), Failure> {
        let stop = Stop::default();
        let (definition, order) = Order::draw_up(&self.pipeline, &self.state, &self.manner, stop.clone())?;
        if let Some(obstacle) = definition.obstacle_to_sharding(true) {
            return Err(Failure::usage(obstacle));
        }
        let options = self.manner.options(self.state.of_pipeline()?)?;
        if !self.master.starts_with("local") && !self.state.is_shared() {
            return Err(Failure::usage(
                "a cluster's hosts must share the run's progress and its spool; \
                 pass --state postgres://... and --spool s3://bucket/prefix, or a folder that they all mount",
            ));
        }
        let spark = Spark::find(self.master, self.spark_flags)?;
        let (registry, signal) = (
            MetricsRegistry::new(definition.name(), definition.environment())?,
            signals::watch(stop.clone())?,
        );
        let plan = (self.run_id.as_deref(), usize::from(self.shards.get()));
        let (finished, _) = execution::perform(&definition, &registry, |monitor| {
            spark.run(&definition, order, plan, &options, monitor)
        });
        self.reports.conclude(finished, &registry, signal.get().copied().unwrap_or(1))
    }
}
