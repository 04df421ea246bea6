//! The engine: plans a pipeline, runs it, and keeps its checkpoints and state. It holds no driver and no stage.

mod definition;
mod monitor;
mod port;
mod registry;
mod replay;
mod run;
mod shard;
mod spool;
mod store;

pub use definition::{
    Catalog, Connection, Definition, Inherited, Invocation, NetworkSettings, PlaceholderSettings,
    SettingsReader, StageOutline, common_schema, editor_schema, file_schema, in_utc, is_job, scope_of,
    store_name,
};
pub use monitor::Monitor;
pub use registry::MetricsRegistry;
pub use replay::{Outstanding, Selection, dismiss, outstanding, replay};
pub use run::{
    BadRecord, Ending, Report, RunOptions, Traced, Trial, Verification, id_of, rehearse, reset, run, sample,
    status, trace, verify,
};
pub use shard::{Assignment, Outline, Task, begin_shards, run_shard, send_shuffle, watch_shards};
pub use store::{PastRun, RunStatus, State, Status, Store};
