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

const REFUSED_BY_A_REPLICA: &str = "
  if a constraint of the target's refuses a row that the source has, drop that constraint, and run again
  if the target has lost a row, put it back with `pipeline verify FROM TO --repair`
  a record that has been read stays as it was: once it is corrected in the source, run with --restart --full";

pub(super) fn with_flags(failure: Failure, is_replica: bool, has_file: bool) -> Failure {
    let Failure::Run(mut error) = failure else { return failure };
    if error.message.contains("`pipeline validate") {
        error.advice.get_or_insert("with `copy`: --save FILE writes the pipeline to validate".into());
    } else if let Some(advice) = &mut error.advice {
        let flags: Vec<&str> =
            FLAGS.iter().filter(|(setting, _)| advice.contains(setting)).map(|(_, flag)| *flag).collect();
        let needs_file = OTHERS.iter().any(|setting| advice.contains(setting));
        let is_refusal = advice.contains("set bad records aside");
        if has_file && flags.is_empty() && advice.contains(['`', '"']) {
            *advice += "\n  with `copy`: --read SETTING=VALUE sets the origin, and --write SETTING=VALUE the destination";
        } else if !flags.is_empty() {
            *advice += &format!("\n  with `copy`: {}", flags.join("; "));
        } else if needs_file {
            *advice += "\n  with `copy`: --save FILE writes the pipeline, in which that can be set";
        }
        if is_replica && needs_file && !is_refusal {
            *advice += "\n  if the source has been corrected since, run with --restart";
        } else if is_replica && is_refusal {
            *advice += REFUSED_BY_A_REPLICA;
        }
    }
    Failure::Run(error)
}
