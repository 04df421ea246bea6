//! Drafts a policy from the evidence. Its masks keep the database usable: keys still join, and values still fit.

use indexmap::{IndexMap, IndexSet};
use pipeline_config::escape_template;
use pipeline_data::Type;
use pipeline_masking::FakeKind;
use pipeline_report::text::table;
use serde_json::{Value as Json, json};

use super::{
    category::Category,
    evidence::{ColumnEvidence, Evidence, Survey},
};

struct Finding<'a> {
    path: &'a str,
    evidence: &'a Evidence,
    category: Category,
    reason: String,
}

pub struct PolicyDraft<'a> {
    survey: &'a Survey,
    /// The findings of every column. A foreign key has none of its own, since it is masked like the key that it refers
    /// to.
    findings: IndexMap<&'a str, Vec<Finding<'a>>>,
}

fn findings_in(column: &ColumnEvidence) -> Vec<Finding<'_>> {
    if column.personal_keys > 0
        && let Some(evidence) = column.parts.get("")
    {
        let reason = format!("{} keys", column.personal_keys);
        return vec![Finding { path: "", evidence, category: Category::Keys, reason }];
    }
    let is_nested = column.parts.len() > 1;
    let judged = column.parts.iter().filter(|(path, _)| path.is_empty() != is_nested).filter_map(
        |(path, evidence)| {
            let names = path
                .split('/')
                .map(|step| step.trim_end_matches("[*]"))
                .filter(|step| !matches!(*step, "" | "*"));
            let names: Vec<&str> =
                [column.table.as_str(), &column.facts.name].into_iter().chain(names).collect();
            // The innermost name that suggests a category decides for everything nested in it.
            let named = (1..names.len())
                .rev()
                .find_map(|place| Category::of_name(&names[..place].join(" "), names[place]));
            let (category, reason) =
                evidence.judge(named, if is_nested { None } else { column.facts.kind })?;
            Some(Finding { path, evidence, category, reason })
        },
    );
    let judged: Vec<Finding<'_>> = judged.collect();
    // A path cannot be followed into a value that is no JSON, so a mixed column is taken as a whole.
    match column.parts.get("").filter(|plain| is_nested && plain.values > 0) {
        Some(evidence) => vec![Finding {
            path: "",
            evidence,
            category: Category::FreeText,
            reason: "JSON among other values".into(),
        }],
        None => judged,
    }
}

/// The parts of a JSON column that get no rule. The policy lists them, so that a key which appears later is not taken
/// for safe. `None` if the column is not JSON, if one rule covers all of it, or if rules cover all its parts.
fn safe_paths<'a>(column: &'a ColumnEvidence, findings: &[Finding<'_>]) -> Option<IndexSet<&'a str>> {
    let has_rule = |path: &str| findings.iter().any(|finding| finding.path == path);
    let has_only_json = column.parts.get("").is_some_and(|plain| plain.values == 0)
        && (column.parts.len() > 1 || !column.empty_parts.is_empty());
    let paths = column.parts.keys().chain(&column.empty_parts).map(String::as_str);
    let safe: IndexSet<&str> = paths.filter(|path| !path.is_empty() && !has_rule(path)).collect();
    (has_only_json && !has_rule("") && (findings.is_empty() || !safe.is_empty())).then_some(safe)
}

impl<'a> PolicyDraft<'a> {
    /// `None` if there is no column.
    pub fn of(survey: &'a Survey) -> Option<Self> {
        let mut findings: IndexMap<&str, Vec<Finding<'_>>> =
            survey.0.iter().map(|(name, column)| (name.as_str(), findings_in(column))).collect();
        for (name, column) in &survey.0 {
            if let Some(key) = column.facts.follows.as_deref().filter(|key| findings.contains_key(key)) {
                let own = std::mem::take(&mut findings[name.as_str()]);
                if findings[key].is_empty() {
                    findings[key] = own
                        .into_iter()
                        .map(|own| Finding { reason: format!("{name} refers to it"), ..own })
                        .collect();
                }
            }
        }
        (!findings.is_empty()).then_some(Self { survey, findings })
    }

    /// The key that the column refers to, if that key is masked.
    fn masked_key(&self, column: &'a ColumnEvidence) -> Option<&'a str> {
        column
            .facts
            .follows
            .as_deref()
            .filter(|key| self.findings.get(key).is_some_and(|found| !found.is_empty()))
    }

    /// The `fake` rule for a category, if a fake fits all its columns. They all get the same rule, so that they can
    /// still be joined.
    fn fake(&self, category: Category, kind: FakeKind, name: &str) -> Option<Json> {
        let alike = self
            .findings
            .iter()
            .filter(|(_, found)| found.iter().any(|one| one.category == category && one.path.is_empty()));
        let alike: Vec<&str> = alike.map(|(name, _)| *name).collect();
        let is_alike = |(name, column): &(&String, &ColumnEvidence)| {
            alike.contains(&self.masked_key(column).unwrap_or(name))
        };
        let columns = || self.survey.0.iter().filter(is_alike).map(|(_, column)| &column.facts);
        let max_length = columns().filter_map(|facts| facts.characters).min();
        let is_unique = category == Category::Email || columns().any(|facts| facts.is_unique);
        let mut rule = json!({"method": "fake", "kind": name});
        if is_unique {
            rule["unique"] = true.into();
        }
        if let Some(max_length) = max_length {
            rule["max_length"] = max_length.into();
        }
        // A foreign key may match in any letter case, which only `fpe` keeps.
        let is_joined = kind != FakeKind::Ip && columns().any(|facts| facts.follows.is_some());
        (max_length.is_none_or(|max_length| max_length >= kind.shortest(is_unique)) && !is_joined)
            .then_some(rule)
    }

    fn rule(&self, column: &ColumnEvidence, Finding { path, evidence, category, .. }: &Finding<'_>) -> Json {
        let (facts, fpe) = (&column.facts, json!({"method": "fpe"}));
        let is_text = evidence.texts == evidence.values
            && (!path.is_empty() || matches!(facts.kind, None | Some(Type::String)));
        let fake = |kind, name| if is_text { self.fake(*category, kind, name) } else { None };
        let is_dated = evidence.dates == evidence.values && !facts.kind.is_some_and(Type::is_numeric);
        let rule = match category {
            // No mask can change the keys of a JSON object, so the whole value is dropped.
            Category::Keys => Some(json!({"method": "null"})),
            _ if facts.is_enumerated && !facts.is_required => Some(json!({"method": "null"})),
            _ if facts.is_array => None,
            Category::BirthDate
                if !is_dated
                    && !facts.is_unique
                    && let Some(format) = evidence.date_format() =>
            {
                Some(json!({"method": "generalize", "to": "year", "format": format}))
            }
            Category::Email => fake(FakeKind::Email, "email"),
            Category::FirstName => fake(FakeKind::FirstName, "first_name"),
            Category::LastName => fake(FakeKind::LastName, "last_name"),
            Category::Name => fake(FakeKind::Name, "name"),
            Category::Street => fake(FakeKind::Street, "street"),
            Category::City => fake(FakeKind::City, "city"),
            Category::Ip => fake(FakeKind::Ip, "ip"),
            Category::Card => Some(json!({"method": "fpe", "luhn": true})),
            Category::Iban => Some(json!({"method": "fpe", "keep_prefix": 2})),
            Category::BirthDate if is_dated && facts.is_unique => Some(json!({"method": "date_shift"})),
            Category::BirthDate if is_dated => Some(match &column.subject {
                Some(subject) => json!({"method": "date_shift", "subject": escape_template(subject)}),
                None => json!({"method": "generalize", "to": "year"}),
            }),
            Category::FreeText if !facts.is_unique => Some(json!({"method": "scrub"})),
            Category::Binary if !facts.is_required && !facts.is_unique => Some(json!({"method": "null"})),
            // Unlike `fpe`, these two methods cannot be reversed with the mask key.
            Category::Secret if is_text && !facts.is_unique && !path.is_empty() => {
                Some(json!({"method": "variable"}))
            }
            Category::Secret if is_text && !facts.is_unique => {
                Some(json!({"method": "hash", "length": facts.characters.unwrap_or(32).clamp(1, 32)}))
            }
            _ => None,
        };
        let mut rule = rule.unwrap_or(fpe);
        if !path.is_empty() {
            rule["path"] = format!("{path}?").into();
        }
        rule
    }

    /// The findings, as a table for people.
    pub fn findings(&self) -> String {
        let mut rows = vec![["column", "likely", "evidence", "mask"].map(String::from).to_vec()];
        for (name, column) in &self.survey.0 {
            rows.extend(self.masked_key(column).map(|key| {
                vec![name.clone(), "foreign key".into(), format!("refers to {key}"), "as that".into()]
            }));
            for finding in &self.findings[name.as_str()] {
                let method = self.rule(column, finding)["method"].as_str().unwrap_or_default().to_owned();
                rows.push(vec![
                    format!("{name}{}", finding.path),
                    finding.category.label().into(),
                    finding.reason.clone(),
                    method,
                ]);
            }
        }
        if rows.len() > 1 { table(&rows, 4) } else { String::new() }
    }

    pub fn summary(&self) -> String {
        let is_masked = |(name, column): &(&String, &ColumnEvidence)| {
            !self.findings[name.as_str()].is_empty() || self.masked_key(column).is_some()
        };
        format!(
            "{} of {} columns may hold personal data",
            self.survey.0.iter().filter(is_masked).count(),
            self.survey.0.len()
        )
    }

    /// The policy file's text. Each column has a line of its own, so that the file is easy to read and to diff.
    pub fn policy(&self) -> String {
        let line = |(name, column): (&String, &ColumnEvidence)| {
            let findings = &self.findings[name.as_str()];
            let rules = findings.iter().map(|finding| self.rule(column, finding));
            let safe = safe_paths(column, findings).map(|paths| json!({"safe": paths}));
            let rules: Vec<String> = rules.chain(safe).map(|rule| on_one_line(&rule)).collect();
            let name =
                json!(format!("{name}{}", if column.is_optional && !rules.is_empty() { "?" } else { "" }));
            match &rules[..] {
                [] => format!("    {name}: \"safe\""),
                [rule] => format!("    {name}: {rule}"),
                rules => format!("    {name}: [\n      {}\n    ]", rules.join(",\n      ")),
            }
        };
        let lines: Vec<String> =
            self.survey.0.iter().filter(|(_, column)| self.masked_key(column).is_none()).map(line).collect();
        format!(
            "{{\n  \"version\": 1,\n  \"strict\": true,\n  \"columns\": {{\n{}\n  }}\n}}\n",
            lines.join(",\n")
        )
    }
}

fn on_one_line(rule: &Json) -> String {
    format!("{rule:#}").lines().map(str::trim).collect::<Vec<_>>().join(" ")
}
