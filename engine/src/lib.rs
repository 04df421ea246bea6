//! The engine: plans a pipeline, runs it, and keeps its checkpoints and state. It holds no driver and no stage.
//!
//! The modules are layers. From the bottom up they are `config`, `state`, `plan`, `metrics`, `execute`, `attempt`,
//! `progress`, `checkpoint`, `runtime` and `modes`, and each imports only from those below it.
//! The test in `layers.rs` checks that.

mod attempt;
mod checkpoint;
mod config;
mod execute;
#[cfg(test)]
mod layers;
mod metrics;
mod modes;
mod plan;
mod progress;
mod runtime;
mod state;

pub use attempt::options::{Poll, RunOptions};
pub use config::{
    catalog::Catalog,
    groups::{
        schema::{group_editor_schema, group_schema},
        settings::{GroupSettings, is_group},
    },
    invocation::{Inherited, Invocation, is_job, scope_of},
    placeholder::PlaceholderSettings,
    reader::SettingsReader,
    schema::{common_schema, editor_schema, file_schema},
    settings::{Connection, NetworkSettings, NotifyOn, NotifySettings},
};
pub use metrics::{monitor::Monitor, registry::MetricsRegistry};
pub use modes::{
    input_survey::{InputSurvey, survey_input},
    live_verify::verify_live,
    prerequisites::{Unmet, unmet_prerequisites},
    preview::{BadRecord, StageTrace, TraceMode, dry_run, sample, trace},
    replay::{
        listing::{Outstanding, RejectList, Selection, dismiss},
        mode::{ReplayOptions, ReplayOutcome, replay},
    },
    reset::reset,
    shard::{
        join::begin_shards,
        progress::{ShardProgress, watch_shards},
        task::{Assignment, run_shard, send_shuffle},
    },
    status::status,
    verify::{Verification, verify},
    whole::run,
};
pub use plan::definition::{Definition, StageOutline, in_utc};
pub use runtime::report::{Ending, Report};
pub use state::{
    location::State,
    records::run::{RunRecord, RunStatus, id_of},
    runs::Status,
    store::{Store, store_name},
};
