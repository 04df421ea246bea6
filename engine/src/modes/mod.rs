//! The things that can be done with a pipeline. `whole`, `shard` and `replay` each give the runtime a
//! [`RunMode`](crate::attempt::mode::RunMode). The others start no run, and call the stages themselves.

pub(crate) mod catch_up;
pub(crate) mod dry_run;
pub(crate) mod input_survey;
pub(crate) mod live_verify;
mod pace;
pub(crate) mod prerequisites;
pub(crate) mod preview;
pub(crate) mod replay;
pub(crate) mod reset;
pub(crate) mod shard;
pub(crate) mod status;
pub(crate) mod verify;
pub(crate) mod whole;
