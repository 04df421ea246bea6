//! What a connector, a processor, a storage or a format implements, and what the engine hands it.
//! Stages depend on this crate and never on the engine. `docs/architecture.md` has the map and the glossary.

mod commit;
mod environment;
mod error;
pub mod format;
mod network;
mod output;
mod records;
pub mod schema;
mod settings;
mod stage;
mod state_server;
mod stop;
mod storage;
mod thread;
mod workspace;

pub use commit::{
    action::{Action, Mappings, RowSet},
    chunk_file::{ChunkReader, ChunkWriter, decode_batch, encode_batch},
    progress::{
        Contents, KeeperProperties, LatestRecord, Patience, ProgressKeeper, ProgressPlace, ProgressRecord,
        progress_conflict,
    },
    spool::{Spool, sync_file},
    target::{Chunk, Claim, Delivery, EMPTY_FILES, Outcome, PendingChunk, Refusal, Target, state_root},
};
pub use environment::Environment;
pub use error::{ErrorKind, Result, RunError};
pub use network::{Network, pause_after};
pub use output::{
    Counts, CountsByStage, Coverage, DISCARDED, Lag, Output, PIECE_BYTES, PieceSink, ReadProgress, Reason,
    Rejection, Rejects, Withheld,
};
pub use pipeline_config::{
    ConnectionRef, Formula, Interval, OneOrMany, Policy, PolicyEntry, Secret, Verbatim, selects_input,
};
pub use records::{
    batch::{Batch, Source},
    duplicate_keys::DuplicateKeys,
    field_list::FieldList,
    nested::NestedValues,
    rows::{MAX_CELLS, MAX_FIELDS, RowsBuilder, check_field_count},
};
pub use settings::{
    BuildContext, Builder, MASK_KEY_SETTING, MaskSetup, Role, Simulator, StageSettings, StageType, digest,
    unset_password_variable,
};
pub use stage::{
    Stage,
    blocking::{BlockingOperator, Downstream, Port, StreamJoin},
    context::{Limits, OpenContext, RunContext, StageState, StateEntries, StateEntry, Stretch},
    destination::{Destination, DestinationProperties, Guarantee, Prepared, Repeats, SafeRepeats, WriteMode},
    distribution::{Distribution, KeyOf, Split},
    egress::{Clearance, Egress, SentValues},
    origin::{Boundedness, Content, Flow, Listing, Origin, OriginProperties},
    origin_capabilities::{
        CommitListener, InputReleaser, Rereadable, Resumable, ServerResources, Splittable,
    },
    prerequisite::{Prerequisite, Remedy},
    processor::{Processor, ProcessorProperties},
    replica::{Keeps, ReplicaStep, Replicas},
    verify::{Comparison, Difference, Discrepancy, Suspects, Verifiable},
};
pub use state_server::StateServer;
pub use stop::Stop;
pub use storage::{
    FileInfo, Folders, Glob, KEPT_FOLDER, Location, OpenStorage, Staging, Storage, StoragePrefix,
    StorageProperties, read_error, temporary_copy,
};
pub use thread::spawn;
pub use workspace::{SpillFile, Workspace};
