//! Finds the parts of a nested value that a policy's entry neither masks nor calls safe.

use pipeline_data::{FieldPath, Step, Value, same_name, wildcard_match};
use pipeline_masking::{is_personal_key, is_plain_name};

/// What is left of one of the entry's paths at some depth in a value. It is followed as
/// [`FieldPath::change_all`] follows it, so that whatever counts as masked here really is.
#[derive(Clone, Copy)]
pub(super) struct Listed<'a> {
    steps: &'a [Step],
    /// It covers all that is beneath its end, as a mask does. A safe path covers only a plain value there.
    is_deep: bool,
}

impl<'a> Listed<'a> {
    pub(super) fn masked(path: &'a FieldPath) -> Self {
        Self { steps: path.steps(), is_deep: true }
    }

    pub(super) fn safe(path: &'a FieldPath) -> Self {
        match path.steps() {
            [steps @ .., Step::Key(last)] if last == "**" => Self { steps, is_deep: true },
            steps => Self { steps, is_deep: false },
        }
    }

    pub(super) fn covers_all(&self) -> bool {
        self.is_deep && self.steps.is_empty()
    }

    /// At a value that is no list, since one item may stand in the place of a list.
    fn past_lists(self) -> Self {
        let lists = self.steps.iter().take_while(|step| **step == Step::AnyIndex).count();
        Self { steps: &self.steps[lists..], ..self }
    }

    fn in_item(self, index: usize) -> Option<Self> {
        match self.steps.split_first()? {
            (Step::Key(_), _) => Some(self),
            (Step::Index(own), _) if *own != index => None,
            (_, steps) => Some(Self { steps, ..self }),
        }
    }

    fn under_key(self, key: &str) -> Option<Self> {
        let [Step::Key(own), steps @ ..] = self.steps else { return None };
        // A `*` does not vouch for a key that is itself personal data.
        let is_meant = if own.contains('*') {
            wildcard_match(own, key) && !is_personal_key(key)
        } else {
            same_name(own, key)
        };
        is_meant.then_some(Self { steps, ..self })
    }
}

/// The path of the first part that none of `paths` covers; it is empty for the value itself. A key that is not a plain
/// name may be data, so it is given as `*`.
pub(super) fn first_unlisted(value: &Value<'_>, paths: &[Listed<'_>]) -> Option<String> {
    if value.is_null() || paths.iter().any(Listed::covers_all) {
        return None;
    }
    if let Value::List(items) = value {
        return items.iter().enumerate().find_map(|(index, item)| {
            let inner: Vec<Listed<'_>> = paths.iter().filter_map(|path| path.in_item(index)).collect();
            Some(format!("[*]{}", first_unlisted(item, &inner)?))
        });
    }
    if let Value::String(text) = value
        && text.trim_start().starts_with(['{', '['])
        && let Ok(json) = Value::parse_json(text.as_bytes())
    {
        return first_unlisted(&json, paths);
    }
    let paths = || paths.iter().map(|path| path.past_lists());
    match value {
        _ if paths().any(|path| path.covers_all()) => None,
        Value::Map(entries) => entries.iter().find_map(|(key, part)| {
            let inner: Vec<Listed<'_>> = paths().filter_map(|path| path.under_key(key)).collect();
            // An unlisted key counts even if its value is null, since the key itself may be data.
            let rest = first_unlisted(part, &inner).or_else(|| inner.is_empty().then(String::new))?;
            Some(format!("/{}{rest}", if is_plain_name(key) { key } else { "*" }))
        }),
        // JSON's own null comes as text from a database.
        Value::String(text) if matches!(text.trim(), "" | "null") => None,
        _ => paths().all(|path| !path.steps.is_empty()).then(String::new),
    }
}
