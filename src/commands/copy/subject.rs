//! What `status`, `reset` and `verify` are about: a file, or a copy that has none.

use clap::Args;
use pipeline_api::Stop;
use pipeline_config::Secret;
use pipeline_connectors::endpoint;
use pipeline_engine::Definition;
use pipeline_jobs::Runnable;

use super::definition::{CopyArgs, CopyDefinition, Reading, parse_copy};
use crate::{
    args::{InvocationArgs, PipelineArgs, StateArgs},
    failure::Failure,
};

#[derive(Args)]
pub struct SubjectArgs {
    /// A pipeline file, or the connection that a copy has read. For `status` and `reset`, it may be a job file
    #[arg(value_name = "FILE|FROM")]
    first: Secret,
    /// The connection that the copy has written. Give the copy's own --tables, --policy and the like too
    to: Option<Secret>,
    #[command(flatten)]
    context: InvocationArgs,
    #[command(flatten)]
    copy: CopyArgs,
    #[command(flatten)]
    pub state: StateArgs,
    /// The copy's own flags, which may be left out
    #[arg(long, hide = true)]
    changes: bool,
    #[arg(long, hide = true, value_delimiter = ',')]
    incremental: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Status,
    Reset,
    Verify,
    Repair,
}

impl SubjectArgs {
    pub fn load(self, purpose: Purpose) -> Result<(Runnable, StateArgs), Failure> {
        if let Some(to) = &self.to {
            return Ok((Runnable::Pipeline(self.find_copy(to, purpose)?.into()), self.state));
        } else if self.copy.is_given() || endpoint(self.first.expose()).is_ok() {
            let command = ["status", "reset", "verify", "verify"][purpose as usize];
            return Err(Failure::usage(format!(
                "for a copy of a database, give both: pipeline {command} FROM TO"
            )));
        }
        let file = PipelineArgs { file: self.first.expose().into(), context: self.context };
        let runnable = match purpose {
            Purpose::Status | Purpose::Reset => file.load_any(Stop::default())?,
            Purpose::Verify | Purpose::Repair => Runnable::Pipeline(file.load(Stop::default())?.into()),
        };
        Ok((runnable, self.state))
    }

    fn copy(&self, to: &Secret, reading: Reading<'_>) -> Result<Definition, Failure> {
        let copy = CopyDefinition {
            from: &self.first,
            to,
            args: &self.copy,
            schema: &Default::default(),
            watermark: &Default::default(),
            reading,
            environment: self.context.environment,
            file: None,
        };
        parse_copy(&format!("{:#}\n", copy.pipeline()?), [&self.first, to], copy.environment, Stop::default())
    }

    /// The kind of copy that has run between the two databases, as far as the flags or the state store say.
    fn find_copy(&self, to: &Secret, purpose: Purpose) -> Result<Definition, Failure> {
        if self.changes {
            return self.copy(to, Reading::Changes);
        } else if !self.incremental.is_empty() {
            return self.copy(to, Reading::Incremental(&self.incremental));
        }
        let state = self.state.of_pipeline()?;
        let status = |definition: &Definition| pipeline_engine::status(definition, &state);
        // These two do not exist for every source, or with every flag.
        let changes = self.copy(to, Reading::Changes).ok();
        let rows = self.copy(to, Reading::Incremental(&[])).ok();
        let known = rows.as_ref().map(status).transpose()?.unwrap_or_default();
        if let Some(changes) = changes
            && (!status(&changes)?.positions.is_empty()
                || (purpose == Purpose::Reset && known.runs.is_empty()))
        {
            return Ok(changes);
        }
        let is_replica = match purpose {
            Purpose::Status | Purpose::Reset => !known.runs.is_empty(),
            Purpose::Verify => known.running || self.copy.keeps_deleted_rows(),
            Purpose::Repair => true,
        };
        rows.filter(|_| is_replica).map_or_else(|| self.copy(to, Reading::Everything), Ok)
    }
}
