//! A policy file: each `table.column` is safe, or has masking rules. The masker interprets the rules.

mod edit;
mod relation;

use std::{collections::HashMap, path::Path, sync::Arc};

use indexmap::IndexMap;
use pipeline_data::{FieldPath, folded, wildcard_match};
use pipeline_expression::Scope;
use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value as Json;

use self::relation::{RelationSettings, rules_by_case};
use crate::{
    Diagnostics,
    checker::Checker,
    document::{self, Findings, Pointer},
    schema::schema_of,
};

pub use self::{edit::edit_policy_columns, relation::Relation};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PolicyFile {
    #[schemars(range(min = 1, max = 1))]
    #[expect(dead_code, reason = "the schema checks it")]
    version: Option<u32>,
    strict: Option<bool>,
    columns: IndexMap<String, Json>,
    #[serde(default)]
    relations: Vec<RelationSettings>,
    #[serde(default)]
    may_repeat: Vec<String>,
}

pub struct PolicyEntry {
    /// The entry's `table.column`, as the file spells it.
    pub name: String,
    /// `None` if the column is safe.
    pub rules: Option<Json>,
    /// The parts of the column's nested values that are safe.
    pub safe_paths: Vec<FieldPath>,
}

pub struct Policy {
    /// A column that no entry covers counts as sensitive.
    pub is_strict: bool,
    pub relations: Vec<Relation>,
    /// Patterns of the places that may have values which are masked elsewhere.
    may_repeat: Vec<String>,
    entries: Vec<PolicyEntry>,
    /// The indices of the entries without a `*`, by case-folded name.
    plain: HashMap<String, Vec<usize>>,
    /// The indices of the entries with a `*`. Entries with rules come before safe ones.
    patterns: Vec<usize>,
    findings: Findings,
    /// The pipeline's scope, which the rules see even if the masker lies in a group.
    scope: Arc<Scope>,
}

impl PolicyEntry {
    /// The entry's name, without the `?` that lets its column be missing.
    pub fn pattern(&self) -> &str {
        self.name.strip_suffix('?').unwrap_or(&self.name)
    }

    /// Parses a rule's `path`, which starts inside the column. The top-level name of the result is a dummy.
    pub fn parse_path(path: &str) -> Result<FieldPath, String> {
        let steps = path.strip_suffix('?').unwrap_or(path);
        let slash = if steps.is_empty() || steps.starts_with(['/', '[']) { "" } else { "/" };
        FieldPath::parse(&format!("/column{slash}{steps}"))
    }

    fn each_rule(&self) -> impl Iterator<Item = &Json> {
        self.rules.iter().flat_map(items).filter(|item| !lists_safe_paths(item))
    }

    /// The nested parts that the entry's rules mask.
    pub fn masked_paths(&self) -> impl Iterator<Item = FieldPath> {
        self.each_rule().filter_map(|rule| Self::parse_path(rule["path"].as_str()?).ok())
    }

    pub fn masks_only_parts(&self) -> bool {
        self.rules.is_some() && self.each_rule().all(|rule| rule["path"].is_string())
    }
}

/// The items of a list. Any other value counts as a list of one.
fn items(given: &Json) -> &[Json] {
    given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice)
}

/// Whether an item of an entry is `{"safe": [...]}` rather than a rule.
fn lists_safe_paths(item: &Json) -> bool {
    item.get("safe").is_some()
}

fn safe_paths(given: &Json) -> Result<Vec<FieldPath>, String> {
    let malformed =
        || r#"safe parts are listed on their own, as in {"safe": ["/plan", "/tags[*]"]}"#.to_owned();
    let mut paths = Vec::new();
    for item in items(given).iter().filter(|item| lists_safe_paths(item)) {
        if item.as_object().is_none_or(|keys| keys.len() != 1) {
            return Err(malformed());
        }
        for path in items(&item["safe"]) {
            paths.push(PolicyEntry::parse_path(path.as_str().ok_or_else(malformed)?)?);
        }
    }
    Ok(paths)
}

/// Takes each rule's `why` out, which is only for its reader.
fn forget_reasons(given: &mut Json) {
    match given {
        Json::Array(rules) => rules.iter_mut().for_each(forget_reasons),
        Json::Object(settings) => _ = settings.shift_remove("why"),
        _ => {}
    }
}

fn pointer_to(entry: &str) -> Pointer {
    Pointer::default().join("columns").join(entry)
}

impl Policy {
    pub fn load(path: &Path, scope: &Arc<Scope>, files: &crate::PipelineFiles) -> Result<Self, Diagnostics> {
        let (json, mut findings) = document::parse(path, &document::read("policy", path, files)?)?;
        let checked = Checker { scope, unset: &[], findings: &mut findings }.check(
            &json,
            &schema_of::<PolicyFile>(),
            &Pointer::default(),
        );
        let Some(PolicyFile { strict, columns, relations, may_repeat, .. }) =
            checked.and_then(|json| serde_json::from_value(json).ok())
        else {
            return Err(findings.finish());
        };
        let (mut entries, mut plain, mut patterns) = (Vec::new(), HashMap::<_, Vec<_>>::new(), Vec::new());
        for (index, (name, mut given)) in columns.into_iter().enumerate() {
            forget_reasons(&mut given);
            let is_safe = given.as_str().is_some_and(|word| word.eq_ignore_ascii_case("safe"));
            if !name.contains('.') {
                findings.error(
                    &pointer_to(&name),
                    format!("an entry is named `table.column`; for every table, write `*.{name}`"),
                );
            } else if !is_safe && !given.is_object() && given.as_array().is_none_or(Vec::is_empty) {
                findings.error(
                    &pointer_to(&name),
                    format!(
                        r#"`{name}` must be "safe", a rule such as {{"method": "fpe"}}, or a list of rules"#
                    ),
                );
            }
            let safe_paths = safe_paths(&given)
                .map_err(|cause| findings.error(&pointer_to(&name), format!("`{name}`: {cause}")))
                .unwrap_or_default();
            let entry =
                entries.push_mut(PolicyEntry { name, rules: (!is_safe).then_some(given), safe_paths });
            if entry.name.contains('*') {
                patterns.push(index);
            } else {
                // Both spellings are indexed, since the `?` may be part of the column's name.
                for name in [entry.pattern(), &entry.name] {
                    plain.entry(folded(name)).or_default().push(index);
                }
            }
        }
        patterns.sort_by_key(|index| entries[*index].rules.is_none());
        let relation = |(index, settings): (usize, RelationSettings)| {
            settings
                .build()
                .map_err(|cause| findings.error(&Pointer::default().join("relations").join(index), cause))
                .ok()
        };
        let mut policy = Self {
            relations: relations.into_iter().enumerate().filter_map(relation).collect(),
            may_repeat,
            is_strict: strict.unwrap_or(true),
            entries,
            plain,
            patterns,
            findings,
            scope: scope.clone(),
        };
        policy.follow_polymorphic_relations();
        if policy.findings.error_count() == 0 { Ok(policy) } else { Err(policy.findings.finish()) }
    }

    /// The rules of a table, which may have its schema, and a column.
    fn rules_of(&self, [table, column]: &[String; 2]) -> Vec<Json> {
        let names: Vec<String> = [table.as_str()]
            .into_iter()
            .chain(table.split_once('.').map(|(_, bare)| bare))
            .map(str::to_owned)
            .collect();
        self.find(&names, column).map(|entry| entry.each_rule().cloned().collect()).unwrap_or_default()
    }

    /// Gives each polymorphic column an entry that masks each row like the key which that row refers to.
    fn follow_polymorphic_relations(&mut self) {
        let mut columns = IndexMap::<&[String; 2], Vec<_>>::new();
        for Relation { from, to, when } in &self.relations {
            columns.entry(from).or_default().extend(when.iter().map(|when| (when, self.rules_of(to))));
        }
        columns.retain(|_, cases| !cases.is_empty());
        let entry = |(from, cases): (&&[String; 2], &Vec<_>)| {
            let rules = rules_by_case(cases, self.rules_of(from));
            PolicyEntry {
                name: from.join("."),
                rules: (!rules.is_empty()).then(|| rules.into()),
                safe_paths: Vec::new(),
            }
        };
        for entry in columns.iter().map(entry).collect::<Vec<_>>() {
            match self.entries.iter().position(|own| folded(own.pattern()) == folded(&entry.name)) {
                Some(index) => self.entries[index].rules = entry.rules,
                None => {
                    self.plain.entry(folded(&entry.name)).or_default().push(self.entries.len());
                    self.entries.push(entry);
                }
            }
        }
    }

    /// Whether a column, given with its schema, or another object may have values that are masked elsewhere.
    pub fn may_repeat(&self, place: &str) -> bool {
        let without_schema = place.split_once('.').map_or(place, |(_, rest)| rest);
        self.may_repeat
            .iter()
            .any(|pattern| wildcard_match(pattern, place) || wildcard_match(pattern, without_schema))
    }

    pub fn entries(&self) -> &[PolicyEntry] {
        &self.entries
    }

    /// The entry for a column. `table` holds the names that its table goes by, the most exact first.
    pub fn find(&self, table: &[String], column: &str) -> Option<&PolicyEntry> {
        let names: Vec<String> = table.iter().map(|table| format!("{table}.{}", column.trim())).collect();
        let plain = names.iter().find_map(|name| {
            let alike = self.plain.get(&folded(name))?.iter().map(|index| &self.entries[*index]);
            alike.min_by_key(|entry| (entry.pattern() != name, entry.rules.is_none()))
        });
        let mut patterns = self.patterns.iter().map(|index| &self.entries[*index]);
        plain
            .or_else(|| patterns.find(|entry| names.iter().any(|name| wildcard_match(entry.pattern(), name))))
    }

    pub fn fingerprint(&self) -> String {
        // Safe paths are left out, so that a run which stopped at an unlisted JSON key can resume once that key is
        // listed.
        let without_safe_paths = |entry: &PolicyEntry| match &entry.rules {
            Some(given) if items(given).iter().any(lists_safe_paths) => {
                match Vec::from_iter(entry.each_rule().cloned()) {
                    rules if rules.len() > 1 => rules.into(),
                    mut rules => rules.pop().unwrap_or_default(),
                }
            }
            rules => Json::from(rules.clone()),
        };
        self.entries
            .iter()
            .map(|entry| serde_json::json!([entry.name, without_safe_paths(entry)]).to_string())
            .collect()
    }

    /// Checks each rule against the schema of `R`, and builds it with `make`. The result is keyed by entry name.
    pub fn rules<R: DeserializeOwned + JsonSchema, T>(
        &self,
        mut make: impl FnMut(R) -> Result<T, String>,
    ) -> Result<IndexMap<String, Vec<T>>, Diagnostics> {
        let (mut findings, schema, mut made) = (self.findings.clone(), schema_of::<R>(), IndexMap::new());
        for PolicyEntry { name, rules, .. } in &self.entries {
            let rules = match rules {
                Some(Json::Array(rules)) => {
                    rules.iter().zip(0..).map(|(rule, index)| (rule, pointer_to(name).join(index))).collect()
                }
                other => Vec::from_iter(other.iter().map(|rule| (rule, pointer_to(name)))),
            };
            let make_rule = |(rule, at): (&Json, Pointer)| {
                let checked = Checker { scope: &self.scope, unset: &[], findings: &mut findings }
                    .check(rule, &schema, &at)?;
                let rule =
                    serde_json::from_value(checked).map_err(|error| error.to_string()).and_then(&mut make);
                rule.map_err(|cause| findings.error(&at, format!("`{name}`: {cause}"))).ok()
            };
            made.insert(
                name.clone(),
                rules.into_iter().filter(|(rule, _)| !lists_safe_paths(rule)).filter_map(make_rule).collect(),
            );
        }
        if findings.error_count() == 0 { Ok(made) } else { Err(findings.finish()) }
    }
}
