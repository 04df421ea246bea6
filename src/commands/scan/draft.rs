//! The draft of a whole policy: what follows from several tables together, and how it is shown.

use std::collections::HashSet;

use indexmap::IndexMap;
use pipeline_api::{Result, RunError};
use pipeline_masking::LeakSearch;
use pipeline_report::text::table;
use serde_json::{Value as Json, json};

use super::{category::Category, judge::Verdict, table::DraftColumn};

#[derive(Default)]
pub(super) struct PolicyDraft {
    /// By `table.column`.
    pub columns: IndexMap<String, DraftColumn>,
    pub leaks: LeakSearch,
    /// Some records may lack the columns.
    pub is_sparse: bool,
}

impl PolicyDraft {
    /// Masks each column that repeats a masked one, as the proof of a copy would demand.
    fn mask_repeats(&mut self) -> Result<()> {
        for leak in self.leaks.finish().map_err(RunError::io("write", "a temporary file"))? {
            let Some(DraftColumn { verdict, rule, parts, .. }) = self.columns.get_mut(&leak.place) else {
                continue;
            };
            let reason = format!("it has values of {}", leak.sources.first().map_or("", String::as_str));
            *verdict = Verdict::masked(verdict.category.unwrap_or(Category::Derived), reason).doubtful();
            rule.as_object_mut()
                .into_iter()
                .for_each(|rule| rule.retain(|setting, _| !setting.starts_with("except")));
            parts.retain(|(_, verdict)| verdict.category.is_some());
        }
        Ok(())
    }

    /// Masks the keys of documents that have people's names for keys.
    fn mask_named_keys(&mut self) {
        let names: HashSet<String> =
            self.columns.values_mut().flat_map(|column| std::mem::take(&mut column.names)).collect();
        let is_name = |key: &Json| key.as_str().is_some_and(|key| names.contains(&key.to_lowercase()));
        for DraftColumn { verdict, rule, parts, .. } in self.columns.values_mut() {
            // One such key may be a word that a user has taken for a name, such as `admin`.
            if rule["keys"]
                .as_array()
                .is_some_and(|keys| keys.iter().filter(|key| is_name(key)).count() >= keys.len().clamp(1, 2))
            {
                *rule = json!({"method": "scramble", "keys": []});
                *verdict = Verdict::masked(Category::Document, "its keys are people's names").doubtful();
                parts.clear();
            }
        }
    }

    /// The columns at which a copy will stop, until a person has given them rules.
    pub(super) fn unfit(&self) -> Vec<&str> {
        let unfit =
            self.columns.iter().filter(|(_, column)| column.is_unfit && self.key_of(column).is_none());
        unfit.map(|(name, _)| name.as_str()).collect()
    }

    /// A foreign key is masked like its key, so what is known of the one must go for the other.
    fn join_keys(&mut self) {
        for index in 0..self.columns.len() {
            let Some((name, DraftColumn { facts, verdict, rule, .. })) = self.columns.get_index(index) else {
                continue;
            };
            let Some(key) = facts.follows.as_ref().and_then(|key| self.columns.get_index_of(key)) else {
                continue;
            };
            if verdict.category.is_some()
                && !verdict.is_doubtful
                && self.columns[key].verdict.category.is_none()
                && !self.columns[key].facts.is_numbered
            {
                let own =
                    (Verdict { reason: format!("{name} refers to it"), ..verdict.clone() }, rule.clone());
                (self.columns[key].verdict, self.columns[key].rule) = own;
            }
        }
    }

    /// An address must mask alike in every table, since applications join by it.
    fn align_addresses(&mut self) {
        let mut rules: Vec<&mut Json> = self
            .columns
            .values_mut()
            .map(|column| &mut column.rule)
            .filter(|rule| rule["kind"] == "email")
            .collect();
        if let Some(shortest) = rules.iter().filter_map(|rule| rule["max_length"].as_u64()).min() {
            rules.iter_mut().for_each(|rule| rule["max_length"] = shortest.into());
        }
    }

    pub(super) fn complete(&mut self) -> Result<()> {
        self.mask_repeats()?;
        self.mask_named_keys();
        self.join_keys();
        self.align_addresses();
        Ok(())
    }

    /// The key that the column refers to, if the draft has it.
    fn key_of(&self, column: &DraftColumn) -> Option<(&String, &DraftColumn)> {
        self.columns.get_key_value(column.facts.follows.as_ref()?)
    }

    /// What the column's values become, which for a foreign key is its key's verdict.
    fn verdict<'a>(&'a self, column: &'a DraftColumn) -> &'a Verdict {
        &self.key_of(column).map_or(column, |(_, key)| key).verdict
    }

    fn is_doubtful(&self, column: &DraftColumn) -> bool {
        column.verdict.is_doubtful && self.key_of(column).is_none()
    }

    /// The doubtful columns come first.
    fn in_order(&self) -> Vec<(&String, &DraftColumn)> {
        let mut columns: Vec<_> = self.columns.iter().collect();
        columns.sort_by_key(|(_, column)| !self.is_doubtful(column));
        columns
    }

    /// The columns that are masked or doubtful, as a table for people.
    pub(super) fn findings(&self) -> String {
        let mut rows = vec![["column", "likely", "evidence", "mask"].map(String::from).to_vec()];
        for (name, column) in self.in_order() {
            let Verdict { category, reason, .. } = self.verdict(column);
            let review = if self.is_doubtful(column) { "review: " } else { "" };
            let method =
                if category.is_some() { column.rule["method"].as_str().unwrap_or_default() } else { "safe" };
            match (self.key_of(column), category) {
                (_, None) if review.is_empty() => continue,
                (Some((key, _)), _) => rows.push(vec![
                    name.clone(),
                    "foreign key".into(),
                    format!("refers to {key}"),
                    "as that".into(),
                ]),
                (None, _) => rows.push(vec![
                    name.clone(),
                    category.map_or("harmless", Category::label).into(),
                    format!("{review}{reason}"),
                    method.into(),
                ]),
            }
            for (part, verdict) in &column.parts {
                if let Some(category) = verdict.category.filter(|category| *category != Category::Unknown) {
                    let separator = if part.starts_with(['/', '[']) { "" } else { " for " };
                    rows.push(vec![
                        format!("{name}{separator}{part}"),
                        category.label().into(),
                        verdict.reason.clone(),
                        method.into(),
                    ]);
                }
            }
        }
        if rows.len() > 1 { table(&rows, 4) } else { String::new() }
    }

    pub(super) fn summary(&self) -> String {
        let masked = self.columns.values().filter(|column| self.verdict(column).category.is_some()).count();
        let doubtful = self.columns.values().filter(|column| self.is_doubtful(column)).count();
        format!(
            "{masked} of {} columns are masked, and {doubtful} are listed first for review",
            self.columns.len()
        )
    }

    /// The policy's entries, each on one line, so that the file is easy to read and to diff. A foreign key has none if its
    /// key is masked.
    pub(super) fn entries(&self) -> Vec<String> {
        let entry = |(name, column): (&String, &DraftColumn)| {
            let Verdict { category, reason, is_doubtful, .. } = self.verdict(column);
            let Some(category) = category else { return Some(format!("{}: \"safe\"", json!(name))) };
            let mut rule = Some(column.rule.clone()).filter(|_| self.key_of(column).is_none())?;
            let why = format!("{}{}: {reason}", if *is_doubtful { "review: " } else { "" }, category.label());
            rule["why"] = pipeline_config::escape_template(&why).into();
            let name = json!(format!("{name}{}", if self.is_sparse { "?" } else { "" }));
            Some(format!(
                "{name}: {}",
                format!("{rule:#}").lines().map(str::trim).collect::<Vec<_>>().join(" ")
            ))
        };
        self.in_order().into_iter().filter_map(entry).collect()
    }

    pub(super) fn policy(&self) -> String {
        format!(
            "{{\n  \"version\": 1,\n  \"strict\": true,\n  \"columns\": {{\n    {}\n  }}\n}}\n",
            self.entries().join(",\n    ")
        )
    }
}
