//! Readable names for pipelines, stages, lanes and parameters.

use heck::ToSnakeCase;

const MAX_NAME_LENGTH: usize = 32;

/// As many of the label's words as fit, in `snake_case`. `None` if it has no word.
pub(crate) fn from_label(label: &str) -> Option<String> {
    // Lowered first, so that `MySQL` stays one word.
    let words = label.to_lowercase().to_snake_case();
    let mut name = String::new();
    for word in words.split('_') {
        if !name.is_empty() && name.chars().count() + word.chars().count() >= MAX_NAME_LENGTH {
            break;
        }
        name.extend((!name.is_empty()).then_some('_').into_iter().chain(word.chars().take(MAX_NAME_LENGTH)));
    }
    Some(name).filter(|name| !name.is_empty())
}

/// The name, or the first of `name_2`, `name_3` and so on that is free.
pub(crate) fn unique(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let numbered = (2..).map(|number| format!("{name}_{number}"));
    [name.to_owned()].into_iter().chain(numbered).find(|name| !is_taken(name)).unwrap_or_default()
}

/// Whether the text holds the name as a word of its own.
pub(crate) fn mentions(text: &str, name: &str) -> bool {
    text.split(|character: char| !character.is_alphanumeric() && character != '_').any(|word| word == name)
}

/// Lists the names for a message: `a`, `b` and `c`.
pub(crate) fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let names: Vec<String> = names.into_iter().map(|name| format!("`{}`", name.as_ref())).collect();
    match &names[..] {
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => names.concat(),
    }
}
