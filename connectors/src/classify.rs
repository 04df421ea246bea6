//! Tags columns as the pipeline's policy says.

use std::sync::Arc;

use pipeline_api::{Builder, Policy, PolicyEntry, Result, RunError};
use pipeline_data::{Column, Declared, Tag, misspelling, same_name, wildcard_match};

const MOST_LISTED: usize = 30;

/// What a policy needs to know of a table.
#[derive(Default)]
pub(crate) struct Pedigree {
    /// The names that it goes by.
    pub names: Vec<String>,
    /// For each column that one of its own refers to, directly or not: its own, that one's table, and that one.
    pub ancestors: Vec<(String, Vec<String>, String)>,
}

/// The name by which a policy knows a file: its own, without extensions.
pub fn file_as_table(location: &str) -> &str {
    let name = location.rsplit('/').next().unwrap_or(location);
    name.split('.').find(|part| !part.is_empty()).unwrap_or(name)
}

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

    /// For what is no table: it goes by the name of its file, if it has one, and by that of its stage.
    pub(crate) fn pedigree(&self, file: Option<&str>) -> Pedigree {
        let names = file.map(file_as_table).into_iter().chain([self.stage.as_str()]);
        Pedigree { names: names.map(str::to_owned).collect(), ancestors: Vec::new() }
    }

    /// Returns the columns that a strict policy doesn't classify, which are tagged too. Even an error leaves all tagged.
    pub(crate) fn tag(&self, table: &Pedigree, columns: &mut [Column]) -> Result<Vec<String>> {
        let Some(policy) = &self.policy else { return Ok(Vec::new()) };
        let (mut unclassified, mut result) = (Vec::new(), check_rules_apply(policy, table, columns));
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
            let is_sensitive = entry
                .as_ref()
                .map_or(true, |entry| entry.map_or(policy.is_strict, |entry| entry.rules.is_some()));
            // Each part that has a rule is a source of the tag, so that no mask for another part can clear it.
            let parts = entry.iter().flatten().filter(|entry| entry.masks_only_parts());
            let parts =
                parts.flat_map(|entry| entry.masked_paths()).map(|path| path.under(&column.name).to_string());
            let tag = Tag::of(parts).unwrap_or_else(|| column.name.as_ref().into());
            match entry {
                Ok(Some(entry)) if is_sensitive || column.tag.is_none() => {
                    column.declared = Some(Arc::new(Declared::Entry(entry.name.clone())))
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

    /// For the entries that may be about this table: the pattern for their column's name, and whether they mask it.
    pub(crate) fn column_patterns(&self, table: &Pedigree) -> Vec<(&str, bool)> {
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

    /// Outside PROD, an error if there are any.
    pub(crate) fn refuse(&self, unclassified: &[String]) -> Result<()> {
        if unclassified.is_empty() || self.is_production {
            return Ok(());
        }
        let more =
            unclassified.len().checked_sub(MOST_LISTED + 1).map(|rest| format!(" and {} more", rest + 1));
        let listed = unclassified[..unclassified.len().min(MOST_LISTED)].join(", ");
        Err(RunError::new(format!(
            "the policy is strict, and doesn't classify {listed}{}",
            more.unwrap_or_default()
        ))
        .advise("give each a rule or \"safe\" under the policy's `columns`; `pipeline scan` proposes them"))
    }

    /// Tags the fields of a file or a query, and refuses those that are not classified.
    pub(crate) fn admit(&self, file: Option<&str>, columns: &mut [Column]) -> Result<()> {
        let table = self.pedigree(file);
        let unclassified = self.tag(&table, columns)?;
        // In a file that has lost its header, the names would be values.
        if file.is_some() && !unclassified.is_empty() && unclassified.len() == columns.len() {
            return self.refuse(&[format!("any field of `{}`", table.names.join("` or `"))]);
        }
        // The keys of a JSON record may be data too.
        let named = |column: &String| match pipeline_masking::is_personal_key(column) {
            true => format!("a field of `{}` whose name looks like personal data", table.names[0]),
            false => format!("`{}.{column}`", table.names[0]),
        };
        self.refuse(&unclassified.iter().map(named).collect::<Vec<_>>())
    }
}

/// A rule for this table must name one of its columns. One for every table, `*.email`, need not.
fn check_rules_apply(policy: &Policy, table: &Pedigree, columns: &[Column]) -> Result<()> {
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

/// For a setting's `entry` whose `name` is none of the `known` ones. Those are not listed, and only a misspelling is
/// offered: in a file that has lost its header, they would be values.
pub(crate) fn advice_on_missing<'a>(
    noun: &str,
    entry: &str,
    name: &str,
    known: impl Iterator<Item = &'a str>,
) -> String {
    misspelling(name, known).map_or_else(
        || format!("correct the name, or write `{entry}?` if the {noun} is missing at times"),
        |near| format!("did you mean `{near}`?"),
    )
}

/// A column that refers to another is masked as that one is, unless it is simply emptied.
fn entry_for<'a>(policy: &'a Policy, table: &Pedigree, column: &str) -> Result<Option<&'a PolicyEntry>> {
    let own = policy.find(&table.names, column);
    let ancestors = table.ancestors.iter().filter(|(own, ..)| same_name(own, column));
    let inherited: Vec<&PolicyEntry> =
        ancestors.filter_map(|(_, table, column)| policy.find(table, column)).collect();
    if inherited.is_empty()
        || own.and_then(|own| own.rules.as_ref()).is_some_and(|rule| rule["method"] == "null")
    {
        return Ok(own);
    }
    let Some(leader) =
        inherited.iter().rfind(|entry| entry.rules.is_some()).copied().or(inherited.last().copied())
    else {
        return Ok(own);
    };
    // A pattern yields to the key's rule.
    let own_counts = own.filter(|own| !own.name.contains('*') || leader.rules.is_none());
    match inherited
        .into_iter()
        .chain(own_counts)
        .find(|other| other.rules.is_some() && other.rules != leader.rules)
    {
        Some(other) => Err(RunError::new(format!(
            "the policy treats `{}` and `{}` differently, which would break the foreign key that ties them",
            other.name, leader.name
        ))
        .advise("give the rule to the key alone; the columns that refer to it follow")),
        None => Ok(own.filter(|_| leader.rules.is_none()).or(Some(leader))),
    }
}
