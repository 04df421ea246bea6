//! `file_origin`: reads files in order of name, and remembers each by its identity, its version and its content.

mod content;
mod duplicates;
mod history;
mod inspection;
mod layouts;
mod names;
mod order;
mod pipe;
mod plan;
mod redelivery;
mod retire;
mod revisit;
mod rotation;
mod selection;
mod settings;
mod simulator;
mod splits;
mod stage;
mod state;
mod survey;

use std::sync::Arc;

use pipeline_api::{Builder, OneOrMany, Role, Stage, StageSettings};
use pipeline_table::scope::{FileNames, FileNotices};
use schemars::JsonSchema;
use serde::Deserialize;

use self::{
    inspection::FileContract,
    layouts::Layouts,
    retire::{After, Retirement},
    selection::FileSelector,
    settings::{OnChange, OnDuplicate, Order, Rules},
    simulator::FileSimulator,
    stage::FileOrigin,
};
use super::{input::InputSettings, overlap};
use crate::{
    concealment::Concealment,
    contract::{FileExpectations, Trailer},
    tagging::sensitive::Sensitive,
};

/// The settings that decide what a file's columns are called.
const NAMING_SETTINGS: [&str; 7] =
    ["format", "encoding", "delimiter", "header", "skip_lines", "columns", "sheet"];
/// More of them. These count only where they are set, since the digest of the others is stored.
const LAYOUT_SETTINGS: [&str; 4] = ["schema", "fields", "copybook", "record_types"];

/// Reads files in order of name, with `d9` before `d10`. Each record has the attributes `file` and `filename`.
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
    /// By default it is reloaded if every destination can take a record twice without harm. Otherwise only records that
    /// were added at its end are loaded, and any other change stops the run.
    on_change: Option<OnChange>,
    /// What such a run does with a new file that has exactly the content of one that an earlier run loaded, if a
    /// destination adds records. By default it stops.
    on_duplicate: Option<OnDuplicate>,
    /// Which file has the newer data, where that decides what a target holds. Under `name`, a late or changed file is
    /// followed again by the files after it. Under `arrival`, each new or changed file is the newest. The default is
    /// `name`, but stops for a late file whose name does not evidently give its place.
    order: Option<Order>,
    /// What each file must be like. A file that is not stops the run before any of it is delivered.
    #[serde(default)]
    expect: FileExpectations,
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
        let changeable = ["on_change", "on_duplicate", "order", "after", "archive"];
        changeable.into_iter().for_each(|setting| builder.may_change(setting));
        let sensitive = Sensitive::build(&self.sensitive, builder);
        let expected = FileContract {
            contract: self.expect.contract(builder),
            trailer: self.expect.trailer.and_then(|template| Trailer::build(&template, builder)),
        };
        let max_age =
            self.expect.max_age.and_then(|age| builder.check(&["expect", "max_age"], age.duration()));
        let input = self
            .input
            .build(!sensitive.is_empty(), builder)?
            .concealing(Concealment::build(&sensitive, builder));
        let given = |setting| builder.fingerprint.get(&format!("`{setting}`"));
        let naming: Vec<_> = NAMING_SETTINGS
            .map(given)
            .into_iter()
            .chain(LAYOUT_SETTINGS.map(given).into_iter().filter(Option::is_some))
            .collect();
        let layouts = Layouts::new(&serde_json::json!(naming).to_string());
        let input = Arc::new(input.with_trailer(expected.trailer.is_some()));
        builder.simulate_with(FileSimulator { input: input.clone(), sensitive: sensitive.clone() });
        if input.is_whole()
            && !builder.environment().is_production()
            && (!sensitive.is_empty() || builder.policy().is_some())
        {
            let reason = if sensitive.is_empty() {
                "the pipeline has a policy"
            } else {
                "this origin has sensitive fields"
            };
            builder.report_error(
                &["format"],
                format!("a whole file cannot be masked, and {reason}; read its records by another `format`, or run in PROD"),
            );
        }
        if self.incremental && input.is_stream() {
            builder.report_error(&["incremental"], "standard input cannot be read incrementally");
        }
        if max_age.is_some() && input.is_stream() {
            builder.report_error(&["expect", "max_age"], "standard input has no age");
        }
        overlap::add_input(&input, builder);
        let retirement = Retirement::build(self.after, self.archive, &input, builder);
        let rules = Rules {
            is_incremental: self.incremental,
            retires: retirement.is_some(),
            on_change: self.on_change,
            on_duplicate: self.on_duplicate,
            order: self.order,
        };
        let file_names = FileNames::new(&builder.scope().folder);
        let selector = FileSelector { input, retirement, file_names, rules, max_age };
        Some(Stage::Origin(Box::new(FileOrigin::new(
            selector,
            sensitive,
            expected,
            layouts,
            FileNotices::shared(builder),
        ))))
    }
}
