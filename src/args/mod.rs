//! The groups of flags that several commands share. The doc comments on their fields are the text of `--help`.

mod path;
mod pipeline;
mod result_files;
mod run;
mod state;

pub use path::absolute;
pub use pipeline::{InvocationArgs, PipelineArgs, invocation};
pub use result_files::ResultFileArgs;
pub use run::RunArgs;
pub use state::StateArgs;
