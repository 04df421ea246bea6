//! The script that `validate --connect` prints for a database's administrator.

use indexmap::{IndexMap, IndexSet};
use pipeline_api::{Prerequisite, Remedy, RunError};
use pipeline_engine::{Definition, unmet_prerequisites};

use crate::{failure::Failure, output::print};

/// A line break in a table's name must not end the comment.
fn comment(text: &str) -> String {
    format!("-- {}\n", text.replace(char::is_control, " "))
}

/// Fails, after printing the script, if any of the pipelines lacks something that it cannot do without. A stage that
/// could not be asked is otherwise left to the dry run, which tries harder.
pub(super) fn check<'a>(definitions: impl IntoIterator<Item = &'a Definition>) -> Result<(), Failure> {
    let (mut by_server, mut errors) = (IndexMap::<String, Vec<(String, Prerequisite)>>::new(), Vec::new());
    for definition in definitions {
        let unmet = unmet_prerequisites(definition)?;
        errors.extend(unmet.errors);
        for (stage, prerequisite) in unmet.prerequisites {
            let known = by_server.entry(prerequisite.server.clone()).or_default();
            if known.iter().all(|(_, other)| {
                other.remedy != prerequisite.remedy || matches!(other.remedy, Remedy::Advice(_))
            }) {
                known.push((stage, prerequisite));
            }
        }
    }
    let required: Vec<_> = by_server.values().flatten().filter(|(_, one)| !one.is_optional).collect();
    if required.is_empty() {
        return Ok(());
    }
    let mut script = String::new();
    for (server, prerequisites) in &by_server {
        script += &comment(&format!("On {server}"));
        for (stage, Prerequisite { reason, remedy, is_optional, .. }) in prerequisites {
            script += &comment(&format!(
                "stage `{stage}`{}: {reason}",
                if *is_optional { ", optional" } else { "" }
            ));
            script += &match remedy {
                Remedy::Statement(sql) => format!("{sql};\n"),
                Remedy::Advice(words) => comment(&format!("  to do by hand: {words}")),
            };
        }
        script.push('\n');
    }
    print(script)?;
    let listed: IndexSet<_> =
        required.iter().map(|(stage, one)| format!("\n  stage `{stage}`: {}", one.reason)).collect();
    let unasked = errors.iter().map(|error| format!("\n  {}", RunError { advice: None, ..error.clone() }));
    let message =
        format!("the run lacks rights or settings:{}", listed.into_iter().chain(unasked).collect::<String>());
    Err(RunError::new(message)
        .advise("have an administrator run the statements on standard output, each in the database that is named above it, and validate again")
        .into())
}
