//! Applies a mask to a column, or to parts of its values.

use std::sync::Arc;

use arrow_buffer::BooleanBuffer;
use pipeline_api::{Batch, Rejects, Result, RunError};
use pipeline_data::{
    Column, ColumnBuilder, Converted, Failure, Fault, FieldPath, HashAlgorithm, Masking, Notation, PathStep,
    Tag, Type, Value, column_type,
};
use pipeline_masking::{FakeKind, Mask, Scramble, Sensitivity, is_personal_key};

use super::redaction::Redaction;

#[derive(Clone)]
pub(super) enum MaskAction {
    Null,
    Redact(Redaction),
    /// Text that is JSON is scrubbed value by value, so that it stays valid JSON.
    Scrub(Arc<dyn Mask>),
    Scramble(Arc<Scramble>),
    Replace(Arc<dyn Mask>),
    /// The mask needs a key, and there is none. This holds the reason.
    Unavailable(String),
}

/// A rule's method, built from its settings.
#[derive(Clone)]
pub(super) struct MaskMethod {
    pub name: String,
    pub action: MaskAction,
    /// The text behind the rule's fingerprint: everything that decides what the rule does to a value, but the key and
    /// the path.
    pub settings: String,
    pub key_fingerprint: Option<String>,
    pub may_collide: bool,
    pub fits_source_type: bool,
    /// The mask is one-to-one for text, but can merge numbers, whose types are too small to hold the whole hash.
    pub merges_numbers: bool,
    /// The mask decrypts, and so gives the real values back.
    pub reverses: bool,
    pub subject: Option<FieldPath>,
    pub except: Vec<String>,
    /// What the choice of this method says of the values.
    pub sensitivity: Sensitivity,
    pub fake_kind: Option<FakeKind>,
}

/// What a mask did to one column.
#[derive(Default)]
pub(super) struct MaskCounts {
    /// How many values were masked. Nulls are counted neither here nor in `kept`.
    pub masked: usize,
    /// How many values were left as they were, because of `when` or `except`.
    pub kept: usize,
    /// How many parts the path matched, plus the rows in which following or masking the path failed.
    pub parts: usize,
    /// A map was masked value by value, which left its keys as they were.
    has_kept_keys: bool,
}

impl MaskMethod {
    /// Masks `path` in the selected rows of the column. `input` is the batch as it entered the stage, so that the
    /// subject is read unmasked.
    pub(super) fn apply(
        &self,
        column: &mut Column,
        path: &FieldPath,
        selected: &BooleanBuffer,
        input: &Batch,
        rejects: &mut Rejects,
    ) -> Result<MaskCounts> {
        let filled = column.filled();
        let mut counts = MaskCounts::default();
        let Converted { values, failures } = match (&self.action, column.cells().as_text()) {
            (MaskAction::Unavailable(cause), _) => return Err(RunError::new(cause)),
            (MaskAction::Redact(redaction), Some(texts)) if !path.is_nested() && self.except.is_empty() => {
                let hidden = redaction.mask_all(texts, selected)?;
                counts.masked = (&filled & selected).count_set_bits() - hidden.failures.len();
                hidden
            }
            _ => {
                let subjects = self
                    .subject
                    .as_ref()
                    .map(|subject| input.require(subject).and_then(|_| input.field(subject)));
                self.mask_each(column, path, selected, subjects.transpose()?.as_ref(), &mut counts)
            }
        };
        if counts.has_kept_keys && column.tag.as_ref().is_some_and(Tag::has_computed_keys) {
            let message =
                format!("the keys within `{path}` were made from sensitive text, and no mask reaches a key");
            return Err(RunError::new(message).advise(format!(
                "mask the text before it is taken apart, or make values of the keys with a field_pivoter's `key_into`; \
                 if they are only names, mask the parts, as in `/{}/*`, with \"otherwise\": \"keep\"",
                path.to_string().trim_start_matches('/')
            )));
        }
        counts.kept += (&filled & &!selected).count_set_bits();
        rejects.extend(failures, Some(&path.to_string()));
        let has_numbers = || {
            column_type(&values).is_none_or(Type::is_numeric)
                && filled
                    .set_indices()
                    .any(|row| column.cells().get(row).scalar_type().is_some_and(Type::is_numeric))
        };
        let effect = Masking {
            may_collide: self.may_collide || (self.merges_numbers && has_numbers()),
            fits_source_type: self.fits_source_type || path.is_nested(),
            original_tag: column.tag.clone(),
            fingerprints: [self.fingerprint(path)].into(),
        };
        column.values = values;
        column.masking = column.masking.take().into_iter().chain([effect]).reduce(Masking::and);
        Ok(counts)
    }

    /// See [`Masking::fingerprints`]. The top-level field's name is left out, since a later stage may rename the field.
    fn fingerprint(&self, path: &FieldPath) -> String {
        let hash = |text: &str| hex::encode(&HashAlgorithm::Sha256.digest(text.as_bytes())[..6]);
        let part = path.is_nested().then(|| format!("/{}", hash(&path.under("field").to_string())));
        let key = self.key_fingerprint.as_ref().map(|key| format!("@{key}"));
        [hash(&self.settings)].into_iter().chain(part).chain(key).collect()
    }

    fn mask_each(
        &self,
        column: &Column,
        path: &FieldPath,
        selected: &BooleanBuffer,
        subjects: Option<&Column>,
        counts: &mut MaskCounts,
    ) -> Converted {
        let cells = column.cells();
        let mut failures = Vec::new();
        let mask = |(row, is_selected): (usize, bool)| {
            let mut value = cells.get(row);
            if !is_selected || value.is_null() {
                return value;
            }
            let subject = subjects.map_or(Value::Null, |subjects| subjects.cells().get(row));
            if let Err(fault) = self.mask_field(&mut value, column.notation, path, &subject, counts) {
                failures.push(Failure { row, fault });
                counts.parts += 1;
                return Value::Null;
            }
            value
        };
        let values =
            ColumnBuilder::collect(column_type(&column.values), selected.iter().enumerate().map(mask));
        Converted { values, failures }
    }

    fn mask_field(
        &self,
        value: &mut Value<'_>,
        notation: Notation,
        path: &FieldPath,
        subject: &Value<'_>,
        counts: &mut MaskCounts,
    ) -> Result<(), Fault> {
        let json = match value.as_str().map(str::trim) {
            Some(_)
                if path
                    .steps()
                    .iter()
                    .find(|step| **step != PathStep::AnyIndex)
                    .is_some_and(PathStep::is_own_text) =>
            {
                None
            }
            Some(text) if path.is_nested() && !text.is_empty() => match Value::parse_json(text.as_bytes())? {
                // Digits that stand where a document was expected may be the sensitive part itself.
                Value::Long(_) | Value::Decimal(_) | Value::String(_)
                    if notation != Notation::JsonText && path.steps()[0] != PathStep::AnyIndex =>
                {
                    return Err(Fault::new(
                        "mask",
                        "it is plain text, and has no parts that a path could name",
                    ));
                }
                json => Some(json),
            },
            Some(text) if matches!(self.action, MaskAction::Scrub(_)) && text.starts_with(['{', '[']) => {
                Value::parse_json(text.as_bytes()).ok()
            }
            _ => None,
        };
        let mut mask_part = |part: &mut Value<'_>| {
            counts.parts += 1;
            self.mask_value(
                part,
                if path.is_nested() { Notation::JsonValue } else { notation },
                subject,
                counts,
            )
        };
        let Some(mut json) = json else { return path.for_each_match_mut(value, &mut mask_part) };
        path.for_each_match_mut(&mut json, &mut mask_part)?;
        let mut text = Vec::new();
        json.write_json(&mut text);
        *value = String::from_utf8(text).ok().into();
        Ok(())
    }

    /// Masks one value, or every value within a list or a map. The redacting methods refuse lists and maps, as they do
    /// in Data Collector.
    fn mask_value(
        &self,
        value: &mut Value<'_>,
        notation: Notation,
        subject: &Value<'_>,
        counts: &mut MaskCounts,
    ) -> Result<(), Fault> {
        if value.is_null() {
            return Ok(());
        }
        let is_excepted =
            !self.except.is_empty() && self.except.iter().any(|kept| *kept == value.borrowed().into_text());
        if is_excepted {
            counts.kept += 1;
            return Ok(());
        }
        *value = match (&mut *value, &self.action) {
            (_, MaskAction::Null | MaskAction::Unavailable(_)) => Value::Null,
            (value, MaskAction::Redact(redaction)) => redaction.mask(value, subject)?,
            (value, MaskAction::Scramble(scramble)) => {
                counts.has_kept_keys |= value.has_key(&|_| true);
                scramble.mask_in(value, notation)?
            }
            (Value::List(items), _) => {
                return items
                    .iter_mut()
                    .try_for_each(|item| self.mask_value(item, notation, subject, counts));
            }
            (Value::Map(entries), action) => {
                let is_personal = |key: &str| match action {
                    MaskAction::Scrub(scrub) => {
                        is_personal_key(key) && scrub.mask(&key.into(), subject).ok() != Some(key.into())
                    }
                    _ => is_personal_key(key),
                };
                if entries.iter().any(|(key, _)| is_personal(key)) {
                    let cause = "a key within it looks like personal data, and no mask reaches a key; use the method `null`";
                    return Err(Fault::new("mask", cause));
                }
                // `scrub` promises to hide only what it recognises.
                counts.has_kept_keys |= !entries.is_empty() && !matches!(action, MaskAction::Scrub(_));
                return entries
                    .iter_mut()
                    .try_for_each(|(_, inner)| self.mask_value(inner, notation, subject, counts));
            }
            (Value::String(text), _) if text.is_empty() => return Ok(()),
            (value, MaskAction::Scrub(mask) | MaskAction::Replace(mask)) => mask.mask(value, subject)?,
        };
        counts.masked += 1;
        Ok(())
    }
}
