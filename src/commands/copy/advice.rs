//! A stage's messages name the settings of a pipeline file. A copy has none, so its flags are named too.

use crate::failure::Failure;

/// Each setting as the messages spell it, and the flag that sets it.
const FLAGS: [(&str, &str); 8] = [
    ("`errors", "--errors DIR, with --max-errors"),
    ("\"errors\"", "--errors DIR"),
    ("`new_fields`", "--new-fields"),
    ("allow_empty", "--allow-empty"),
    ("`soft_delete`", "--soft-delete"),
    ("overlap`", "--overlap"),
    ("incremental.deletes`", "--deletes"),
    ("`exclude`", "--exclude"),
];
/// The settings that only a file can have.
const OTHERS: [&str; 5] = ["`key`", "\"ledger\"", "`copy_of`", "field_", "\"expect\""];

pub(super) fn with_flags(failure: Failure) -> Failure {
    let Failure::Run(mut error) = failure else { return failure };
    if let Some(advice) = &mut error.advice {
        let flags: Vec<&str> =
            FLAGS.iter().filter(|(setting, _)| advice.contains(setting)).map(|(_, flag)| *flag).collect();
        let needs_file = OTHERS.iter().any(|setting| advice.contains(setting));
        if !flags.is_empty() {
            *advice += &format!("\n  with `copy`: {}", flags.join("; "));
        } else if needs_file {
            *advice += "\n  with `copy`: --save FILE writes the pipeline, in which that can be set";
        }
    }
    Failure::Run(error)
}
