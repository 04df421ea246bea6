//! `pipeline:` functions: facts about the run.

use pipeline_data::{Fault, Value};

use super::{Call, CallResult, Function, any};

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("pipeline:name", &[], "The pipeline's name.", name),
    Function::new("pipeline:user", &[], "The login name of the user who runs it.", user),
    Function::new(
        "pipeline:startTime",
        &[],
        "When the run began, in UTC, to the second. A resumed run keeps its first start.",
        start_time,
    ),
    Function::new("pipeline:runId", &[], "The run's unique id. A resumed run keeps it.", |call| {
        Ok(uuid::Uuid::from_u128(call.context.scope.run_id).to_string().into())
    }),
    Function::new("pipeline:dir", &[], "The folder that holds the pipeline file.", |call| {
        Ok(call.context.scope.folder.to_string_lossy().into())
    }),
    Function::new("pipeline:id", &[], "The same as `pipeline:name`.", name),
    Function::new("pipeline:title", &[], "The same as `pipeline:name`.", name),
    Function::new("pipeline:version", &[], "`UNDEFINED`, as in a Data Collector on its own.", |_| {
        Ok("UNDEFINED".into())
    }),
    Function::new("job:name", &[], "The same as `pipeline:name`.", name),
    Function::new("job:id", &[], "The same as `pipeline:name`.", name),
    Function::new("job:user", &[], "The same as `pipeline:user`.", user),
    Function::new("job:startTime", &[], "The same as `pipeline:startTime`.", start_time),
    Function::new("sdc:hostname", &[], "The machine's name.", |call| {
        Ok(call.context.scope.host.as_str().into())
    }),
    Function::new("runtime:conf", &[any("name")], "The parameter of this name.", |call| {
        call.context
            .scope
            .names
            .get(&*call.text(0))
            .map(Value::borrowed)
            .ok_or_else(|| Fault::expression("runtime:conf names no declared parameter"))
    }),
];

fn name<'a>(call: &Call<'_, 'a>) -> CallResult<'a> {
    Ok(call.context.scope.pipeline.as_str().into())
}

fn user<'a>(call: &Call<'_, 'a>) -> CallResult<'a> {
    Ok(call.context.scope.user.as_str().into())
}

fn start_time<'a>(call: &Call<'_, 'a>) -> CallResult<'a> {
    Ok(call.context.scope.started.into())
}
