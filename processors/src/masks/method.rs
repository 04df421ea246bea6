//! Applies a mask to a column, or to parts of its values.

use std::sync::Arc;

use arrow_buffer::BooleanBuffer;
use pipeline_api::{Batch, Rejects, Result, RunError};
use pipeline_data::{
    Algorithm, Column, ColumnBuilder, Converted, Failure, Fault, FieldPath, Masking, Tag, Type, Value,
    column_type,
};
use pipeline_masking::{Mask, is_personal_key};

use super::hiding::Hiding;

#[derive(Clone)]
pub(super) enum Action {
    Null,
    Hide(Hiding),
    /// Text that is JSON is masked value by value, so that it stays JSON.
    Scrub(Arc<dyn Mask>),
    Replace(Arc<dyn Mask>),
    /// With why there is no key.
    Unavailable(String),
}

#[derive(Clone)]
pub(super) struct Method {
    pub name: String,
    pub action: Action,
    /// All that decides what the rule does to a value, apart from the key and the path.
    pub settings: String,
    pub key_fingerprint: Option<String>,
    pub can_merge: bool,
    pub keeps_shape: bool,
    /// It is one-to-one for text, but a number's type has no room for that.
    pub merges_numbers: bool,
    /// It gives the real values back.
    pub reverses: bool,
    pub subject: Option<FieldPath>,
    pub except: Vec<String>,
}

#[derive(Default)]
pub(super) struct Reach {
    /// Values that aren't null.
    pub masked: usize,
    pub kept: usize,
    /// How often the path led somewhere, or could not be followed.
    pub parts: usize,
    /// A map was masked value by value, which left its keys as they were.
    has_kept_keys: bool,
}

impl Method {
    /// `input` is the batch as it entered the stage, so that a subject is the real one.
    pub(super) fn apply(
        &self,
        column: &mut Column,
        path: &FieldPath,
        selected: &BooleanBuffer,
        input: &Batch,
        rejects: &mut Rejects,
    ) -> Result<Reach> {
        let (filled, mut reach) = (column.filled(), Reach::default());
        let Converted { values, failures } = match (&self.action, column.cells().as_text()) {
            (Action::Unavailable(cause), _) => return Err(RunError::new(cause)),
            (Action::Hide(hiding), Some(texts)) if !path.is_nested() && self.except.is_empty() => {
                let hidden = hiding.mask_all(texts, selected)?;
                reach.masked = (&filled & selected).count_set_bits() - hidden.failures.len();
                hidden
            }
            _ => {
                let subjects = self
                    .subject
                    .as_ref()
                    .map(|subject| input.require(subject).and_then(|_| input.field(subject)));
                self.mask_each(column, path, selected, subjects.transpose()?.as_ref(), &mut reach)
            }
        };
        if reach.has_kept_keys && column.tag.as_ref().is_some_and(Tag::has_computed_keys) {
            let message =
                format!("the keys within `{path}` were made from sensitive text, and no mask reaches a key");
            return Err(RunError::new(message).advise(format!(
                "mask the text before it is taken apart, or make values of the keys with a field_pivoter's `key_into`; \
                 if they are only names, mask the parts, as in `/{}/*`, with \"otherwise\": \"keep\"",
                path.to_string().trim_start_matches('/')
            )));
        }
        reach.kept += (&filled & &!selected).count_set_bits();
        rejects.extend(failures, Some(&path.to_string()));
        let has_numbers = || {
            column_type(&values).is_none_or(Type::is_numeric)
                && filled
                    .set_indices()
                    .any(|row| column.cells().get(row).scalar_type().is_some_and(Type::is_numeric))
        };
        let effect = Masking {
            can_merge: self.can_merge || (self.merges_numbers && has_numbers()),
            keeps_shape: self.keeps_shape || path.is_nested(),
            former_tag: column.tag.clone(),
            fingerprints: [self.fingerprint(path)].into(),
        };
        (column.values, column.masking) =
            (values, column.masking.take().into_iter().chain([effect]).reduce(Masking::and));
        Ok(reach)
    }

    /// See [`Masking::fingerprints`]. The field's own name is left out, since a later stage may change it.
    fn fingerprint(&self, path: &FieldPath) -> String {
        let hash = |text: &str| hex::encode(&Algorithm::Sha256.digest(text.as_bytes())[..6]);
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
        reach: &mut Reach,
    ) -> Converted {
        let (cells, mut failures) = (column.cells(), Vec::new());
        let mask = |(row, is_selected): (usize, bool)| {
            let mut value = cells.get(row);
            if !is_selected || value.is_null() {
                return value;
            }
            let subject = subjects.map_or(Value::Null, |subjects| subjects.cells().get(row));
            if let Err(fault) = self.mask_field(&mut value, path, &subject, reach) {
                failures.push(Failure { row, fault });
                reach.parts += 1;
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
        path: &FieldPath,
        subject: &Value<'_>,
        reach: &mut Reach,
    ) -> Result<(), Fault> {
        let json = match value.as_str().map(str::trim) {
            Some(text) if path.is_nested() && !text.is_empty() => Some(Value::parse_json(text.as_bytes())?),
            Some(text) if matches!(self.action, Action::Scrub(_)) && text.starts_with(['{', '[']) => {
                Value::parse_json(text.as_bytes()).ok()
            }
            _ => None,
        };
        let mut mask_part = |part: &mut Value<'_>| {
            reach.parts += 1;
            self.mask_value(part, subject, reach)
        };
        let Some(mut json) = json else { return path.change_all(value, &mut mask_part) };
        path.change_all(&mut json, &mut mask_part)?;
        let mut text = Vec::new();
        json.write_json(&mut text);
        *value = String::from_utf8(text).ok().into();
        Ok(())
    }

    /// Of a list or a map, every value in it. The hiding methods refuse those, as they do in Data Collector.
    fn mask_value(&self, value: &mut Value<'_>, subject: &Value<'_>, reach: &mut Reach) -> Result<(), Fault> {
        let is_excepted =
            !self.except.is_empty() && self.except.iter().any(|kept| *kept == value.borrowed().into_text());
        *value = match (&mut *value, &self.action) {
            (Value::Null, _) => return Ok(()),
            _ if is_excepted => {
                reach.kept += 1;
                return Ok(());
            }
            (_, Action::Null | Action::Unavailable(_)) => Value::Null,
            (value, Action::Hide(hiding)) => hiding.mask(value, subject)?,
            (Value::List(items), _) => {
                return items.iter_mut().try_for_each(|item| self.mask_value(item, subject, reach));
            }
            (Value::Map(entries), action) => {
                let is_personal = |key: &str| match action {
                    Action::Scrub(scrub) => {
                        is_personal_key(key) && scrub.mask(&key.into(), subject).ok() != Some(key.into())
                    }
                    _ => is_personal_key(key),
                };
                if entries.iter().any(|(key, _)| is_personal(key)) {
                    let cause = "a key within it looks like personal data, and no mask reaches a key; use the method `null`";
                    return Err(Fault::new("mask", cause));
                }
                // `scrub` promises to hide only what it recognises.
                reach.has_kept_keys |= !entries.is_empty() && !matches!(action, Action::Scrub(_));
                return entries.iter_mut().try_for_each(|(_, inner)| self.mask_value(inner, subject, reach));
            }
            (Value::String(text), _) if text.is_empty() => return Ok(()),
            (value, Action::Scrub(mask) | Action::Replace(mask)) => mask.mask(value, subject)?,
        };
        reach.masked += 1;
        Ok(())
    }
}
