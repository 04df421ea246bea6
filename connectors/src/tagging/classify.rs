//! Tags columns as the pipeline's policy says.

use std::sync::Arc;

use pipeline_api::{Builder, Policy, PolicyEntry, Result, RunError};
use pipeline_data::{Classification, Column, Tag, nearest_typo, same_name, wildcard_match};

/// An error lists at most this many unclassified columns.
const MAX_LISTED: usize = 30;

/// What a policy needs to know of a table.
#[derive(Default)]
pub(crate) struct PolicySubject {
    /// The names by which a policy may know the table.
    pub names: Vec<String>,
    /// One entry for each column that this table refers to through foreign keys, directly or not: the referring column
    /// of this table, the names of the other table, and the column there.
    pub ancestors: Vec<(String, Vec<String>, String)>,
}

/// The name by which a policy knows a file: the file's name without its folder and extensions.
pub fn file_as_table(location: &str) -> &str {
    let name = location.rsplit('/').next().unwrap_or(location);
    name.split('.').find(|part| !part.is_empty()).unwrap_or(name)
}

/// The pipeline's policy, if it has one, as one stage applies it.
#[derive(Clone, Default)]
pub(crate) struct Classifier {
    policy: Option<Arc<Policy>>,
    stage: String,
    pub is_production: bool,
}

impl Classifier {
    pub(crate) fn build(builder: &Builder<'_>) -> Self {
        Self {
            policy: builder.policy(),
            stage: builder.stage_name().into(),
            is_production: builder.environment().is_production(),
        }
    }

    pub(crate) fn has_policy(&self) -> bool {
        self.policy.is_some()
    }

    pub(crate) fn policy(&self) -> Option<&Policy> {
        self.policy.as_deref()
    }

    /// Describes input that is no table. The policy knows it by the name of its file, if any, and by the stage's name.
    pub(crate) fn policy_subject(&self, file: Option<&str>) -> PolicySubject {
        let names = file.map(file_as_table).into_iter().chain([self.stage.as_str()]);
        PolicySubject { names: names.map(str::to_owned).collect(), ancestors: Vec::new() }
    }

    /// Tags the columns that the policy masks. Returns those that a strict policy doesn't classify, which are tagged too.
    /// The columns are tagged even after an error.
    pub(crate) fn tag(&self, table: &PolicySubject, columns: &mut [Column]) -> Result<Vec<String>> {
        let Some(policy) = &self.policy else { return Ok(Vec::new()) };
        let mut unclassified = Vec::new();
        let mut result = check_rules_apply(policy, table, columns);
        for column in columns {
            let entry = entry_for(policy, table, &column.name).and_then(|entry| match entry {
                Some(entry) if column.tag.is_some() && entry.masks_only_parts() => {
                    Err(RunError::new(format!(
                        "`sensitive` names `{}`, but the policy's `{}` masks only some parts of it",
                        column.name, entry.name
                    ))
                    .advise("leave it out of `sensitive`, and give each sensitive part a rule in the policy"))
                }
                entry => Ok(entry),
            });
            let is_sensitive = match entry {
                Ok(Some(entry)) => entry.rules.is_some(),
                Ok(None) => policy.is_strict,
                Err(_) => true,
            };
            // Each part that has a rule is a source of the tag, so that no mask for another part can clear it.
            let parts = entry.iter().flatten().filter(|entry| entry.masks_only_parts());
            let parts =
                parts.flat_map(|entry| entry.masked_paths()).map(|path| path.under(&column.name).to_string());
            let tag = Tag::of(parts).unwrap_or_else(|| column.name.as_ref().into());
            match entry {
                Ok(Some(entry)) if is_sensitive || column.tag.is_none() => {
                    column.declared = Some(Arc::new(Classification::Entry(entry.name.clone())))
                }
                Ok(None) if is_sensitive => {
                    column.declared = None;
                    unclassified.push(column.name.to_string());
                }
                Ok(_) => {}
                Err(error) => result = result.and(Err(error)),
            }
            if is_sensitive {
                tag.add_to(&mut column.tag);
            }
        }
        result.map(|()| unclassified)
    }

    /// For each entry of the policy that may be about this table: its pattern for a column's name, and whether it masks.
    pub(crate) fn column_patterns(&self, table: &PolicySubject) -> Vec<(&str, bool)> {
        let entries = self.policy.iter().flat_map(|policy| policy.entries());
        let own = entries.flat_map(|entry| {
            // The name of a table or of a column may have a dot in it.
            let splits = entry.pattern().match_indices('.').map(|(at, _)| entry.pattern().split_at(at));
            splits
                .filter(|(own, _)| table.names.iter().any(|name| wildcard_match(own, name)))
                .map(|(_, column)| (&column[1..], entry.rules.is_some()))
        });
        own.collect()
    }

    /// Fails outside PROD if any column is unclassified.
    pub(crate) fn refuse(&self, unclassified: &[String]) -> Result<()> {
        if unclassified.is_empty() || self.is_production {
            return Ok(());
        }
        let more =
            unclassified.len().checked_sub(MAX_LISTED + 1).map(|rest| format!(" and {} more", rest + 1));
        let listed = unclassified[..unclassified.len().min(MAX_LISTED)].join(", ");
        Err(RunError::new(format!(
            "the policy is strict, and doesn't classify {listed}{}",
            more.unwrap_or_default()
        ))
        .advise("give each a rule or \"safe\" under the policy's `columns`; `pipeline scan` proposes them"))
    }

    /// Tags the fields of a file or a query, and refuses the fields that are not classified.
    pub(super) fn tag_and_check(&self, file: Option<&str>, columns: &mut [Column]) -> Result<()> {
        self.tag_and_check_as(&self.policy_subject(file), file.is_some(), columns)
    }

    pub(super) fn tag_and_check_as(
        &self,
        table: &PolicySubject,
        is_file: bool,
        columns: &mut [Column],
    ) -> Result<()> {
        let unclassified = self.tag(table, columns)?;
        // In a file that has lost its header, the names would be values.
        if is_file && !unclassified.is_empty() && unclassified.len() == columns.len() {
            return self.refuse(&[format!("any field of `{}`", table.names.join("` or `"))]);
        }
        // The keys of a JSON record may be data too.
        let named = |column: &String| {
            if pipeline_masking::is_personal_key(column) {
                format!("a field of `{}` whose name looks like personal data", table.names[0])
            } else {
                format!("`{}.{column}`", table.names[0])
            }
        };
        self.refuse(&unclassified.iter().map(named).collect::<Vec<_>>())
    }
}

/// A rule for this table must name one of its columns. A rule for every table, such as `*.email`, need not.
fn check_rules_apply(policy: &Policy, table: &PolicySubject, columns: &[Column]) -> Result<()> {
    let names = || columns.iter().map(|column| &*column.name);
    for PolicyEntry { name, .. } in
        policy.entries().iter().filter(|entry| entry.rules.is_some() && entry.pattern() == entry.name)
    {
        let Some((own, column)) = name.rsplit_once('.').filter(|(own, _)| *own != "*") else { continue };
        let means = |pattern: &str, name: &str| {
            same_name(pattern, name) || (pattern.contains('*') && wildcard_match(pattern, name))
        };
        if table.names.iter().any(|name| means(own, name)) && !names().any(|name| means(column, name)) {
            return Err(RunError::new(format!(
                "the policy has a rule for `{name}`, but there is no such column"
            ))
            .advise(advice_on_missing("column", name, column, names())));
        }
    }
    Ok(())
}

/// Advice for a setting's `entry` whose `name` is not among the `known` names. It offers only a near misspelling, and
/// never lists the known names: in a file that has lost its header, those would be values.
pub(super) fn advice_on_missing<'a>(
    noun: &str,
    entry: &str,
    name: &str,
    known: impl Iterator<Item = &'a str>,
) -> String {
    nearest_typo(name, known).map_or_else(
        || format!("correct the name, or write `{entry}?` if the {noun} is missing at times; if it has been renamed, list both names; if several start with it, write `{entry}*`"),
        |near| format!("did you mean `{near}`?"),
    )
}

/// The policy's entry for a column. A foreign key takes the entry of the column that it refers to, so that both are
/// masked alike, unless the foreign key's own rule is `null`.
fn entry_for<'a>(policy: &'a Policy, table: &PolicySubject, column: &str) -> Result<Option<&'a PolicyEntry>> {
    let own = policy.find(&table.names, column);
    let ancestors = table.ancestors.iter().filter(|(own, ..)| same_name(own, column));
    let inherited: Vec<&PolicyEntry> =
        ancestors.filter_map(|(_, table, column)| policy.find(table, column)).collect();
    if inherited.is_empty()
        || own.and_then(|own| own.rules.as_ref()).is_some_and(|rule| rule["method"] == "null")
    {
        return Ok(own);
    }
    let Some(key_entry) =
        inherited.iter().rfind(|entry| entry.rules.is_some()).copied().or(inherited.last().copied())
    else {
        return Ok(own);
    };
    // A column's own entry is ignored if it is only a pattern and the key has a rule.
    let binding_own = own.filter(|own| !own.name.contains('*') || key_entry.rules.is_none());
    match inherited
        .into_iter()
        .chain(binding_own)
        .find(|other| other.rules.is_some() && other.rules != key_entry.rules)
    {
        Some(other) => Err(RunError::new(format!(
            "the policy treats `{}` and `{}` differently, which would break the foreign key that ties them",
            other.name, key_entry.name
        ))
        .advise("give the rule to the key alone; the columns that refer to it follow")),
        None if key_entry.rules.is_some() => Ok(Some(key_entry)),
        None => Ok(own.or(Some(key_entry))),
    }
}
