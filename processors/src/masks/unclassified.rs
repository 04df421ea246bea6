//! Finds the parts of a nested value that a policy entry neither masks nor declares safe.

use pipeline_data::{FieldPath, PathStep, Value, same_name, wildcard_match};
use pipeline_masking::{is_personal_key, is_plain_name};

/// The steps of one of the entry's paths that remain at some depth in a value. They are followed just as
/// [`FieldPath::for_each_match_mut`] follows them, so that whatever counts as masked here really is masked.
#[derive(Clone, Copy)]
pub(super) struct ClassifiedPath<'a> {
    steps: &'a [PathStep],
    /// The path covers everything beneath its end, as a mask's path and a safe `/**` do. Otherwise it covers only a
    /// scalar.
    is_deep: bool,
}

impl<'a> ClassifiedPath<'a> {
    pub(super) fn masked(path: &'a FieldPath) -> Self {
        Self { steps: path.steps(), is_deep: true }
    }

    pub(super) fn safe(path: &'a FieldPath) -> Self {
        match path.steps() {
            [steps @ .., PathStep::Key(last)] if last == "**" => Self { steps, is_deep: true },
            steps => Self { steps, is_deep: false },
        }
    }

    pub(super) fn covers_all(&self) -> bool {
        self.is_deep && self.steps.is_empty()
    }

    /// Skips leading `[*]` steps, for a value that is not a list: a single value counts as a list of one.
    fn skip_any_index(self) -> Self {
        let lists = self.steps.iter().take_while(|step| **step == PathStep::AnyIndex).count();
        Self { steps: &self.steps[lists..], ..self }
    }

    fn in_item(self, index: usize) -> Option<Self> {
        match self.steps.split_first()? {
            (PathStep::Key(_), _) => Some(self),
            (PathStep::Index(own), _) if *own != index => None,
            (_, steps) => Some(Self { steps, ..self }),
        }
    }

    fn under_key(self, key: &str) -> Option<Self> {
        let [PathStep::Key(own), steps @ ..] = self.steps else { return None };
        // A `*` does not cover a key that is itself personal data.
        let is_match = if own.contains('*') {
            wildcard_match(own, key) && !is_personal_key(key)
        } else {
            same_name(own, key)
        };
        is_match.then_some(Self { steps, ..self })
    }
}

/// The path of the first part that none of `paths` covers; the path is empty for the value itself. A key that is not a
/// plain name may be data, so it is written as `*`.
pub(super) fn first_unclassified(value: &Value<'_>, paths: &[ClassifiedPath<'_>]) -> Option<String> {
    if value.is_null() || paths.iter().any(ClassifiedPath::covers_all) {
        return None;
    }
    if let Value::List(items) = value {
        return items.iter().enumerate().find_map(|(index, item)| {
            let inner: Vec<ClassifiedPath<'_>> =
                paths.iter().filter_map(|path| path.in_item(index)).collect();
            Some(format!("[*]{}", first_unclassified(item, &inner)?))
        });
    }
    if let Value::String(text) = value
        && text.trim_start().starts_with(['{', '['])
        && let Ok(json) = Value::parse_json(text.as_bytes())
    {
        return first_unclassified(&json, paths);
    }
    let paths = || paths.iter().map(|path| path.skip_any_index());
    if paths().any(|path| path.covers_all()) {
        return None;
    }
    match value {
        Value::Map(entries) => entries.iter().find_map(|(key, part)| {
            let inner: Vec<ClassifiedPath<'_>> = paths().filter_map(|path| path.under_key(key)).collect();
            // An unclassified key counts even if its value is null, since the key itself may be data.
            let rest = first_unclassified(part, &inner).or_else(|| inner.is_empty().then(String::new))?;
            Some(format!("/{}{rest}", if is_plain_name(key) { key } else { "*" }))
        }),
        // A database gives a JSON null as the text `null`.
        Value::String(text) if matches!(text.trim(), "" | "null") => None,
        _ => paths().all(|path| !path.steps.is_empty()).then(String::new),
    }
}
