//! The two stages that mask, which is the only thing that clears a sensitive tag.

mod field_masker;
mod guard;
mod hiding;
mod method;
mod policy_masker;
mod settings;

use pipeline_engine::{Batch, Coverage};
use pipeline_expression::FieldPath;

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
