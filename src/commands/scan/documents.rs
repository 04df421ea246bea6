//! Judges each part of a column of JSON documents.

use std::collections::{BTreeSet, HashMap};

use indexmap::IndexMap;
use pipeline_connectors::ColumnFacts;
use pipeline_data::{Column, Notation, Value};
use pipeline_masking::{contains_personal_data, is_plain_name, name_parts};

use super::{
    category::Category,
    evidence::Evidence,
    judge::{Subject, Verdict},
    vocabulary::Name,
};

/// An object with more different keys than this is taken to have data for keys, unless they are in most documents.
const MAX_KEYS: usize = 60;
/// A key that is seen less often than this may be data, such as somebody's user name.
const MIN_SIGHTINGS: usize = 3;

pub(super) struct Documents {
    /// The keys that are names in a program.
    pub keys: BTreeSet<String>,
    /// By the path of each plain value.
    pub parts: IndexMap<String, Verdict>,
}

/// By the key that an object stands under, how often it has each key.
fn count_keys<'a>(
    value: &'a Value<'_>,
    parent: &'a str,
    counts: &mut HashMap<&'a str, HashMap<&'a str, usize>>,
) {
    match value {
        Value::List(items) => items.iter().for_each(|item| count_keys(item, parent, counts)),
        Value::Map(entries) => {
            for (key, inner) in entries {
                *counts.entry(parent).or_default().entry(key).or_default() += 1;
                count_keys(inner, key, counts);
            }
        }
        _ => {}
    }
}

fn program_keys(documents: &[Value<'_>]) -> BTreeSet<String> {
    let mut counts = HashMap::new();
    documents.iter().for_each(|document| count_keys(document, "", &mut counts));
    let mut keys = BTreeSet::new();
    for siblings in counts.values() {
        let is_name = |(key, count): &(&&str, &usize)| {
            let is_somebody = key.starts_with(char::is_uppercase) && name_parts(key) != [false; 2];
            let is_usual = 2 * **count > documents.len()
                && **count > 1
                && !key.contains([' ', '/', '*', '['])
                && !contains_personal_data(key);
            let is_repeated = siblings.len() <= MAX_KEYS && **count >= MIN_SIGHTINGS.min(documents.len());
            !is_somebody && (is_usual || (is_repeated && is_plain_name(key)))
        };
        keys.extend(siblings.iter().filter(is_name).map(|(key, _)| (*key).to_owned()));
    }
    keys
}

fn gather(value: &Value<'_>, path: &str, keys: &BTreeSet<String>, parts: &mut IndexMap<String, Evidence>) {
    match value {
        Value::List(items) => items.iter().for_each(|item| gather(item, &format!("{path}[*]"), keys, parts)),
        Value::Map(entries) => {
            for (key, inner) in entries {
                gather(inner, &format!("{path}/{}", if keys.contains(key) { key } else { "*" }), keys, parts);
            }
        }
        Value::Null => {}
        scalar => parts.entry(path.to_owned()).or_default().add(scalar),
    }
}

impl Documents {
    /// `None` unless the column is declared as JSON, or has some.
    pub(super) fn of(table: &str, facts: &ColumnFacts, column: &Column) -> Option<Self> {
        let document = |row| match column.cells().get(row) {
            nested @ (Value::List(_) | Value::Map(_)) => Some(nested),
            Value::String(text)
                if !facts.notation.is_array() && text.trim_start().starts_with(['{', '[']) =>
            {
                Value::parse_json(text.as_bytes()).ok()
            }
            _ => None,
        };
        let documents: Vec<Value<'_>> = (0..column.values.len()).filter_map(document).collect();
        let is_mostly_json = !documents.is_empty() && 2 * documents.len() >= column.filled().count_set_bits();
        (is_mostly_json || matches!(facts.notation, Notation::JsonText | Notation::JsonArray))
            .then_some(())?;
        let (keys, mut parts) = (program_keys(&documents), IndexMap::new());
        documents.iter().for_each(|document| gather(document, "", &keys, &mut parts));
        let judge = |(path, evidence): (String, Evidence)| {
            let steps = path
                .split('/')
                .map(|step| step.trim_end_matches("[*]"))
                .filter(|step| !matches!(*step, "" | "*"));
            let names: Vec<Name> = [table, &facts.name].into_iter().chain(steps).map(Name::new).collect();
            let (owner, name, facts) =
                (&names[names.len() - 2], &names[names.len() - 1], &ColumnFacts::default());
            let verdict = Subject { owner, name, facts, evidence: &evidence, is_in_catalogue: false }.judge();
            // The name of an object speaks for all that is in it, as `salary` does for its `amount`.
            let outer = names[..names.len() - 1].windows(2).find_map(|pair| pair[1].category(&pair[0]));
            match outer.filter(|category| {
                verdict.category.is_none() && *category != Category::FreeText && !evidence.all(evidence.flags)
            }) {
                Some(category) => (path, Verdict::masked(category, "its parent's name")),
                None => (path, verdict),
            }
        };
        Some(Self { parts: parts.into_iter().map(judge).collect(), keys })
    }
}
