//! How a stage's settings in a pipeline file become a stage.

mod builder;

use pipeline_config::schema_of;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use sha2::{Digest, Sha256};

pub use self::builder::{BuildContext, Builder, MaskSetup, unset_password_variable};
use crate::{Batch, Result, Stage};

/// 32 hex digits that stand for a text. Stored names and fingerprints are made with it, so it never changes.
pub fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..16])
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Origin,
    Processor,
    Destination,
}

/// A stage's settings. They should refuse unknown keys, and their doc comments are the stage's manual.
pub trait StageSettings: DeserializeOwned + JsonSchema {
    /// The stage's `type` in a pipeline file.
    const TYPE: &'static str;
    const ROLE: Role;
    /// Whether the stage reads data from outside the pipeline file. The console previews such a stage only as it was
    /// saved: see [`crate::selects_input`].
    const READS_OUTSIDE: bool = matches!(Self::ROLE, Role::Origin);

    /// The planner calls this each time it plans the file, with settings that fit the schema and have their `${...}`
    /// evaluated. It reports every fault to `builder`, and must not connect to anything or write anything.
    fn build(self, builder: &mut Builder<'_>) -> Option<Stage>;
}

/// An entry in a list of stage types.
pub struct StageType {
    pub name: &'static str,
    pub role: Role,
    pub reads_outside: bool,
    pub schema: fn() -> Json,
    pub build: fn(Json, &mut Builder<'_>) -> Option<Stage>,
}

impl StageType {
    pub const fn of<S: StageSettings>() -> Self {
        Self {
            name: S::TYPE,
            role: S::ROLE,
            reads_outside: S::READS_OUTSIDE,
            schema: schema_of::<S>,
            build: |settings, builder| {
                let settings = serde_json::from_value::<S>(settings);
                builder.check(&[], settings)?.build(builder)
            },
        }
    }
}

/// Makes a test case's records look as if an origin had read them. See [`Builder::simulate_with`].
pub trait Simulator: Send {
    /// Called for each record of the case in turn, as a batch of one. Gives it the source and the sensitive tags that
    /// the origin would, and fails where the origin would. `fields` are those of all the case's records.
    fn label(&self, record: &mut Batch, fields: &[String]) -> Result<()>;
}

/// The name under which a stage [depends on](Builder::depends_on) the mask key.
pub const MASK_KEY_SETTING: &str = "PIPELINE_MASK_KEY";
