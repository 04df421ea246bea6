//! The errors of a running script, in a form that is safe to log.

use pipeline_api::{Reason, Withheld};
use pipeline_data::Fault;
use rhai::EvalAltResult;

use super::values::to_text;

/// Why a record is rejected. rhai's messages may quote values, so the fault has only text that is known to hold none,
/// and rhai's own message goes into the withheld detail.
pub(super) fn explain(error: &EvalAltResult, source: &str, sensitive: bool) -> Reason {
    let error = error.unwrap_inner();
    let mut text = error.to_string();
    let what = match error {
        EvalAltResult::ErrorRuntime(thrown, _) => {
            text = to_text(thrown);
            let is_literal = !text.is_empty() && source.contains(&format!("\"{text}\""));
            if is_literal { text.clone() } else { "the script threw an error".to_owned() }
        }
        EvalAltResult::ErrorSystem(cause, _) => cause.clone(),
        // A function pointer can be made from a value, so the name is shown only if it appears in the source.
        EvalAltResult::ErrorFunctionNotFound(call, _)
            if source.contains(call.split(' ').next().unwrap_or(call)) =>
        {
            format!("there is no function {call}")
        }
        EvalAltResult::ErrorMismatchDataType(wanted, found, _) => {
            format!("the script expected {wanted} and found {found}")
        }
        EvalAltResult::ErrorTooManyOperations(_) => "the script ran past `max_operations`".to_owned(),
        EvalAltResult::ErrorDataTooLarge(..) => "the script built too large a value".to_owned(),
        EvalAltResult::ErrorStackOverflow(_) => "the script's calls nest too deeply".to_owned(),
        EvalAltResult::ErrorArithmetic(..) => "the script failed to calculate or parse a number".to_owned(),
        _ => "the script failed".to_owned(),
    };
    let detail = (what != text).then_some(Withheld { text, sensitive });
    let line = error.position().line().map(|line| format!(" (script line {line})")).unwrap_or_default();
    Reason { fault: Fault::new("script", format!("{what}{line}")), field: None, detail }
}

/// An error that this stage raises within a script. `cause` must quote no value, since it is logged.
pub(super) fn script_error(cause: impl Into<String>) -> Box<EvalAltResult> {
    EvalAltResult::ErrorSystem(cause.into(), "raised by the script stage".into()).into()
}
