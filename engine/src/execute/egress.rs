//! The check on sensitive tags, made before any stage that sends values out of the process sees a batch.

use pipeline_api::{Batch, Egress, Environment, Result, RunError, SentValues};
use pipeline_data::{Column, FieldPath};
use pipeline_expression::Template;

/// Fails if the stage would send a tagged value to a system that is not cleared for it.
/// The stage is asked for its `egress` only if the batch has a tag, since asking may be costly.
pub(super) fn check(
    egress: impl FnOnce() -> Option<Egress>,
    batch: &Batch,
    environment: Environment,
) -> Result<()> {
    if batch.is_empty() || batch.columns.iter().chain(&batch.attributes).all(|column| column.tag.is_none()) {
        return Ok(());
    }
    match egress() {
        Some(egress) if !egress.clearance.allows_sensitive_values(environment) => match egress.values {
            SentValues::Records { expressions } => {
                check_records(batch, environment).and_then(|()| check_values(batch, &[], &expressions))
            }
            SentValues::Only { fields, expressions } => check_values(batch, &fields, &expressions),
        },
        _ => Ok(()),
    }
}

fn check_records(batch: &Batch, environment: Environment) -> Result<()> {
    let describe = |Column { name, tag, .. }: &Column| {
        let tag = tag.as_ref()?;
        let is_declared = tag.sources().eq([&**name]);
        Some(if is_declared { format!("`{name}`") } else { format!("`{name}` (derived from {tag})") })
    };
    let fields: Vec<String> = batch.columns.iter().filter_map(describe).collect();
    if fields.is_empty() {
        return Ok(());
    }
    let place = if environment.is_production() {
        "to a connection that is not production".into()
    } else {
        format!("in {environment}")
    };
    let message = format!("sensitive data would be written unmasked {place}: {}", fields.join(", "));
    Err(RunError::new(message).advise(
        "mask each field with a field_masker rule or a policy_masker on the way here, or drop it. A rule with \
         `when`, or for part of a field, needs \"otherwise\": \"keep\", or a later rule for the rest. Even then, \
         give each declared part a rule of its own, and mask other sensitive fields before computing from them",
    ))
}

fn check_values(batch: &Batch, fields: &[FieldPath], expressions: &[Template]) -> Result<()> {
    // The stage itself reports a field that is missing.
    let columns = fields.iter().filter_map(|path| batch.field(path).ok());
    let tagged_fields = columns.filter(|column| column.tag.is_some()).map(|column| column.name.to_string());
    let tagged_results = (expressions.iter())
        .filter_map(|expression| Some((expression, expression.evaluate(batch).tag?)))
        .map(|(expression, tag)| expression.only_field().unwrap_or_else(|| tag.to_string()));
    let Some(name) = tagged_fields.chain(tagged_results).next() else { return Ok(()) };
    let message =
        format!("the sensitive field `{name}` would be sent to a connection that is not production");
    Err(RunError::new(message).advise("mask it before this stage, or send another field"))
}
