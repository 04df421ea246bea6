//! The two stages that mask. Only masking a value, or dropping it, clears its sensitive tag.

mod field_masker;
mod method;
mod policy_masker;
mod policy_rule;
mod proof;
mod redaction;
mod seen_paths;
mod settings;
mod setup;
mod unclassified;
mod untagging;

use pipeline_api::{Batch, Coverage};
use pipeline_data::FieldPath;

pub(crate) use self::untagging::untag_removed;
pub use self::{
    field_masker::FieldMaskerSettings, policy_masker::PolicyMaskerSettings, policy_rule::TrialRule,
};

/// One line of the report on which fields were masked, and how.
fn coverage(
    batch: &Batch,
    path: &FieldPath,
    rule: Option<&str>,
    method: &str,
    masked: usize,
    kept: usize,
) -> Coverage {
    Coverage {
        table: batch.source.attribute("table").map(str::to_owned),
        column: path.to_string(),
        rule: rule.map(str::to_owned),
        method: method.to_owned(),
        masked: masked as u64,
        kept: kept as u64,
    }
}
