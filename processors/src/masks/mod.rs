//! The two stages that mask. Only masking a value, or dropping it, clears its sensitive tag.

mod clearing;
mod field_masker;
mod guard;
mod hiding;
mod method;
mod policy_masker;
mod settings;
mod unlisted;

use pipeline_api::{Batch, Coverage};
use pipeline_data::FieldPath;

pub(crate) use self::clearing::clear_removed;
pub use self::{field_masker::FieldMaskerSettings, policy_masker::PolicyMaskerSettings};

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
