//! Drafts the entries of one table from its sample.

use std::collections::HashSet;

use indexmap::IndexMap;
use pipeline_api::{Batch, Result};
use pipeline_config::escape_template;
use pipeline_connectors::{ColumnFacts, TableFacts, TableProbe};
use pipeline_data::{Column, Type, Value};
use pipeline_masking::LeakSearch;
use pipeline_processors::TrialRule;
use serde_json::{Value as Json, json};

use super::{
    category::Category,
    documents::Documents,
    evidence::{Evidence, MAX_CODES},
    judge::{Form, Subject, Verdict, is_plain_text},
    rules::Candidates,
    vocabulary::{KEYS, Name, VALUES},
};

pub(super) struct DraftColumn {
    pub facts: ColumnFacts,
    pub verdict: Verdict,
    /// For a safe column, the rule to fall back on if it turns out to repeat a masked one.
    pub rule: Json,
    /// What was found at each path of its documents, or under each key of a key/value table.
    pub parts: Vec<(String, Verdict)>,
    /// No rule was found whose results the table would take.
    pub is_unfit: bool,
    /// For a column of people's names or user names, the sample's values in lower case.
    pub names: HashSet<String>,
}

pub(super) struct TableDraft<'a> {
    pub facts: &'a TableFacts,
    pub sample: &'a Batch,
    pub probe: &'a mut dyn TableProbe,
}

fn values_of(column: &Column) -> impl Iterator<Item = Value<'_>> {
    (0..column.values.len()).map(|row| column.cells().get(row))
}

fn evidence_of(column: &Column) -> Evidence {
    let mut evidence = Evidence::default();
    for value in values_of(column) {
        let elements = value.as_str().filter(|_| column.notation.is_array()).and_then(Value::parse_array);
        evidence.add(elements.as_ref().unwrap_or(&value));
    }
    evidence
}

/// `scramble`, with the settings that have something to say.
fn scramble(settings: impl IntoIterator<Item = (&'static str, Json)>) -> Json {
    let mut rule = json!({"method": "scramble"});
    settings.into_iter().for_each(|(setting, value)| rule[setting] = value);
    rule
}

fn safe_parts(parts: &[(String, Verdict)]) -> Option<Json> {
    let safe = parts.iter().filter(|(_, verdict)| verdict.category.is_none());
    Some(safe.map(|(name, _)| escape_template(name)).collect::<Vec<_>>())
        .filter(|safe| !safe.is_empty())
        .map(Json::from)
}

impl TableDraft<'_> {
    /// The indexes of the key and the value, in a table whose rows each hold one attribute.
    fn key_and_value(&self, names: &[Name], evidence: &[Evidence]) -> Option<[usize; 2]> {
        let value = names.iter().position(|name| name.ends_with(VALUES))?;
        let has_keys = |index: &usize| {
            let own = &evidence[*index];
            let is_word = |key: &String| {
                regex::regex!(r"^[A-Za-z_][\w.:/-]*$").is_match(key) && !regex::regex!(r"\d{5}").is_match(key)
            };
            names[*index].ends_with(KEYS)
                && own.values > 0
                && own.scattered() == 0
                && own.majority().is_none()
                && own.distinct.iter().all(is_word)
                && names[*index].category(&Name::new(&self.facts.name)).is_none()
        };
        Some([(0..names.len()).find(has_keys)?, value])
    }

    /// Judges each key's values as if they were a column of that name.
    fn judge_by_key(&self, table: &Name, [key, value]: [usize; 2]) -> Vec<(String, Verdict)> {
        let mut by_key = IndexMap::<String, Evidence>::new();
        for (key, value) in values_of(&self.sample.columns[key]).zip(values_of(&self.sample.columns[value])) {
            by_key.entry(key.into_text().into_owned()).or_default().add(&value);
        }
        let judge = |(key, evidence): (String, Evidence)| {
            let (name, facts) = (&Name::new(&key), &ColumnFacts::default());
            (key, Subject { owner: table, name, facts, evidence: &evidence, is_in_catalogue: false }.judge())
        };
        by_key.into_iter().filter(|(_, evidence)| evidence.values > 0).take(MAX_CODES).map(judge).collect()
    }

    /// A short list counts only if the whole column has nothing else.
    fn judge(&mut self, index: usize, subject: &Subject<'_>) -> Result<Verdict> {
        let verdict = subject.judge();
        let is_scalar = !subject.facts.notation.is_array();
        let all = if verdict.is_list && is_scalar {
            self.probe.distinct_values(index, MAX_CODES + 2)?
        } else {
            None
        };
        let Some(all) = all else { return Ok(verdict) };
        let rare = all
            .into_iter()
            .filter(|value| !subject.evidence.distinct.contains(value.borrowed().into_text().trim()));
        let rare: Vec<Value<'_>> = rare.collect();
        if rare.iter().all(Value::is_null) {
            return Ok(verdict);
        }
        let evidence = Evidence::of(values_of(&self.sample.columns[index]).chain(rare));
        Ok(Subject { evidence: &evidence, ..*subject }.judge())
    }

    /// The first of the rules whose results the table would take. `masked` gains those results.
    fn choose(&mut self, index: usize, rules: &[Json], masked: &mut Batch) -> Result<Option<Json>> {
        for rule in rules {
            let Some(column) = TrialRule::new(rule).ok().and_then(|rule| rule.mask(self.sample, index))
            else {
                continue;
            };
            let before = std::mem::replace(&mut masked.columns[index], column);
            if self.probe.accepts(index, self.sample, masked)? {
                return Ok(Some(rule.clone()));
            }
            masked.columns[index] = before;
        }
        Ok(None)
    }

    /// A check may tie several numbers together, as a total and its parts, so that none can be masked alone. Zero suits them all.
    fn fit_together(&mut self, columns: &mut [DraftColumn], mut masked: Batch) -> Result<()> {
        let zero = json!({"method": "constant", "value": "0"});
        let is_free = |facts: &ColumnFacts| {
            facts.kind.is_some_and(Type::is_numeric) && !facts.is_unique && !facts.is_joined
        };
        let unfit: Vec<usize> = (0..columns.len())
            .filter(|index| columns[*index].is_unfit && is_free(&columns[*index].facts))
            .collect();
        for index in &unfit {
            if let Some(column) = TrialRule::new(&zero).ok().and_then(|rule| rule.mask(self.sample, *index)) {
                masked.columns[*index] = column;
            }
        }
        for index in unfit {
            if self.probe.accepts(index, self.sample, &masked)? {
                (columns[index].rule, columns[index].is_unfit) = (zero.clone(), false);
            }
        }
        for DraftColumn { verdict, .. } in columns.iter_mut().filter(|column| column.is_unfit) {
            verdict.reason += "; no mask was found that fits its type and checks";
            verdict.is_doubtful = true;
        }
        Ok(())
    }

    /// A generated column is as safe as those that it is computed from.
    fn judge_generated(columns: &mut [DraftColumn]) {
        for index in 0..columns.len() {
            let Some(inputs) = columns[index].facts.inputs.clone() else { continue };
            let is_masked =
                |other: &&DraftColumn| inputs.contains(&other.facts.name) && other.verdict.category.is_some();
            columns[index].verdict = match columns.iter().find(is_masked) {
                Some(input) => {
                    let category =
                        columns[index].verdict.category.filter(|category| *category != Category::Unknown);
                    Verdict::masked(
                        category.unwrap_or(Category::Derived),
                        format!("it is computed from {}", input.facts.name),
                    )
                }
                None => Verdict::safe("it is computed from safe columns"),
            };
        }
    }

    /// Also gives `leaks` what the draft would mask, and what it would write.
    pub(super) fn draft(mut self, leaks: &LeakSearch) -> Result<Vec<DraftColumn>> {
        let (facts, sample) = (self.facts, self.sample);
        let table = Name::new(facts.names.last().unwrap_or(&facts.name));
        let names: Vec<Name> = facts.columns.iter().map(|column| Name::new(&column.name)).collect();
        let evidence: Vec<Evidence> = sample.columns.iter().map(evidence_of).collect();
        let is_of_a_person = |name: &Name| {
            matches!(
                name.category(&table),
                Some(Category::Email | Category::FirstName | Category::LastName | Category::BirthDate)
            )
        };
        let is_in_catalogue = table.is_catalogue() && !names.iter().any(is_of_a_person);
        let lists_migrations =
            table.lists_migrations(facts.columns.iter().map(|column| column.name.as_str()));
        let subject = |index: usize| Subject {
            owner: &table,
            name: &names[index],
            facts: &facts.columns[index],
            evidence: &evidence[index],
            is_in_catalogue,
        };
        let pair = self.key_and_value(&names, &evidence);

        let mut columns = Vec::new();
        for (index, own) in facts.columns.iter().enumerate() {
            let (mut rule, mut parts) = (Json::Null, Vec::new());
            let is_somebody = matches!(
                names[index].category(&table),
                Some(Category::UserName | Category::Name | Category::Email)
            );
            let verdict = if lists_migrations && !is_somebody {
                Verdict::safe("a table of applied migrations")
            } else if pair.is_some_and(|[key, _]| key == index) {
                Verdict::safe("the keys of a key/value table").doubtful()
            } else if let Some(documents) = Documents::of(&facts.name, own, &sample.columns[index]) {
                parts = documents.parts.into_iter().collect();
                let keys = documents.keys.iter().map(|key| escape_template(key)).collect();
                rule = scramble(
                    [("keys", keys)].into_iter().chain(safe_parts(&parts).map(|safe| ("except_paths", safe))),
                );
                Verdict::masked(Category::Document, "all but its safe parts")
            } else if let Some(pair @ [key, _]) = pair.filter(|[_, value]| *value == index) {
                parts = self.judge_by_key(&table, pair);
                rule = scramble(
                    safe_parts(&parts).map(|safe| ("except_when", json!({&facts.columns[key].name: safe}))),
                );
                Verdict::masked(Category::KeyValue, "all but the values of its safe keys").doubtful()
            } else {
                self.judge(index, &subject(index))?
            };
            columns.push(DraftColumn {
                facts: own.clone(),
                verdict,
                rule,
                parts,
                is_unfit: false,
                names: HashSet::new(),
            });
        }
        Self::judge_generated(&mut columns);

        let (mut masked, key) =
            (sample.clone(), <&[String; 1]>::try_from(&facts.primary_key[..]).ok().map(|[key]| key));
        for (index, DraftColumn { facts: own, verdict, rule, is_unfit, names, .. }) in
            columns.iter_mut().enumerate()
        {
            let (subject, column) = (&subject(index), &sample.columns[index]);
            let candidates =
                Candidates { subject, category: verdict.category.unwrap_or(Category::Unknown), column, key };
            let rules: Vec<Json> = Some(rule.take())
                .filter(|rule| !rule.is_null())
                .into_iter()
                .chain(candidates.all())
                .collect();
            let mut values = leaks.column(&facts.name, &own.name);
            if verdict.category.is_none() {
                rule.clone_from(&rules[0]);
                if subject.form() != Form::Date || is_plain_text(own) {
                    values_of(column).for_each(|value| values.written(&value));
                }
                continue;
            }
            let chosen = self.choose(index, &rules, &mut masked)?;
            *is_unfit = chosen.is_none();
            *rule = chosen.unwrap_or_else(|| rules[0].clone());
            if matches!(
                verdict.category,
                Some(Category::UserName | Category::Name | Category::FirstName | Category::LastName)
            ) {
                names.extend(values_of(column).filter_map(|value| Some(value.as_str()?.to_lowercase())));
            }
            if let Ok(trial) = TrialRule::new(rule) {
                values_of(column)
                    .zip(values_of(&masked.columns[index]))
                    .for_each(|(real, own)| values.masked(&real, &own, trial.sensitivity(), false));
            }
        }
        self.fit_together(&mut columns, masked)?;
        Ok(columns)
    }
}
