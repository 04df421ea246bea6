//! `file_origin`: reads files in order of name, and remembers each by its identity and version.

mod retire;
mod selection;
mod simulator;
mod splits;
mod stage;
mod state;

use std::sync::Arc;

use pipeline_api::{Builder, OneOrMany, Role, Stage, StageSettings};
use schemars::JsonSchema;
use serde::Deserialize;

use self::{
    retire::{After, Retirement},
    selection::{FileSelector, OnChange},
    simulator::FileSimulator,
    stage::FileOrigin,
};
use super::{input::InputSettings, overlap};
use crate::tagging::sensitive::Sensitive;

/// Reads files from a disk or from S3, in order of name. Each record has the attributes `file` and `filename`.
#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct FileOriginSettings {
    #[serde(flatten)]
    input: InputSettings,
    /// The fields that hold personal data. Outside PROD no destination takes them unmasked.
    /// A name may hold `*`, and one that ends in `?` may be missing.
    #[serde(default)]
    sensitive: OneOrMany<String>,
    /// Reads only the files that earlier runs did not finish, or that have changed since.
    #[serde(default)]
    incremental: bool,
    /// What a run that is incremental, or archives or deletes, does with a file that has changed since it was loaded.
    /// The default is `reload` if every destination can take a record twice without harm, and else `stop`.
    on_change: Option<OnChange>,
    /// What becomes of the files when the run has delivered everything. The default is `keep`. Under `delete`, a file
    /// whose rejects can be replayed only from it waits in a `_pipeline_kept` folder until they are settled.
    after: Option<After>,
    /// The folder to move them to. Setting it implies `"after": "archive"`.
    archive: Option<String>,
}

impl StageSettings for FileOriginSettings {
    const TYPE: &'static str = "file_origin";
    const ROLE: Role = Role::Origin;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        ["on_change", "after", "archive"].into_iter().for_each(|setting| builder.may_change(setting));
        let sensitive = Sensitive::build(&self.sensitive, builder);
        let input = Arc::new(self.input.build(!sensitive.is_empty(), builder)?);
        builder.simulate_with(FileSimulator { input: input.clone(), sensitive: sensitive.clone() });
        if self.incremental && input.is_stream() {
            builder.report_error(&["incremental"], "standard input cannot be read incrementally");
        }
        overlap::add_input(&input, builder);
        let retirement = Retirement::build(self.after, self.archive, &input, builder);
        let selector =
            FileSelector { input, retirement, is_incremental: self.incremental, on_change: self.on_change };
        Some(Stage::Origin(Box::new(FileOrigin::new(selector, sensitive))))
    }
}
