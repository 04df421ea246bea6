//! From evidence to a policy that keeps the database usable.

use indexmap::{IndexMap, IndexSet};
use pipeline_data::Type;
use pipeline_masking::FakeKind;
use serde_json::{Value as Json, json};

use super::{
    category::Category,
    evidence::{Evidence, Examined, Survey},
};
use crate::{starter::literal, summary::table};

struct Finding<'a> {
    path: &'a str,
    evidence: &'a Evidence,
    category: Category,
    reason: String,
}

pub struct Draft<'a> {
    survey: &'a Survey,
    /// For every column. One that follows a key has none of its own.
    findings: IndexMap<&'a str, Vec<Finding<'a>>>,
}

fn findings_in(column: &Examined) -> Vec<Finding<'_>> {
    if let Some(evidence) = column.parts.get("").filter(|_| column.telling_keys > 0) {
        let reason = format!("{} keys", column.telling_keys);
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
            // The nearest name that says something holds for all beneath it.
            let named = (1..names.len())
                .rev()
                .find_map(|place| Category::of_name(&names[..place].join(" "), names[place]));
            let (category, reason) = evidence.judge(named, column.facts.kind.filter(|_| !is_nested))?;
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

/// The parts of a JSON column that get no rule. They are listed, so that a key which comes later is not taken for safe.
/// `None` if the column is no JSON, if a rule covers it whole, or if rules cover all its parts.
fn safe_paths<'a>(column: &'a Examined, findings: &[Finding<'_>]) -> Option<IndexSet<&'a str>> {
    let has_rule = |path: &str| findings.iter().any(|finding| finding.path == path);
    let has_only_json = column.parts.get("").is_some_and(|plain| plain.values == 0)
        && (column.parts.len() > 1 || !column.empty_parts.is_empty());
    let paths = column.parts.keys().chain(&column.empty_parts).map(String::as_str);
    let safe: IndexSet<&str> = paths.filter(|path| !path.is_empty() && !has_rule(path)).collect();
    (has_only_json && !has_rule("") && (findings.is_empty() || !safe.is_empty())).then_some(safe)
}

impl<'a> Draft<'a> {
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

    /// The key that the column refers to, if that is masked.
    fn leader(&self, column: &'a Examined) -> Option<&'a str> {
        column
            .facts
            .follows
            .as_deref()
            .filter(|key| self.findings.get(key).is_some_and(|found| !found.is_empty()))
    }

    /// All the columns of a category get one rule, so that they can still be joined.
    fn fake(&self, category: Category, kind: FakeKind, name: &str) -> Option<Json> {
        let alike = self
            .findings
            .iter()
            .filter(|(_, found)| found.iter().any(|one| one.category == category && one.path.is_empty()));
        let alike: Vec<&str> = alike.map(|(name, _)| *name).collect();
        let is_alike =
            |(name, column): &(&String, &Examined)| alike.contains(&self.leader(column).unwrap_or(name));
        let columns = || self.survey.0.iter().filter(is_alike).map(|(_, column)| &column.facts);
        let room = columns().filter_map(|facts| facts.characters).min();
        let is_unique = category == Category::Email || columns().any(|facts| facts.is_unique);
        let mut rule = json!({"method": "fake", "kind": name});
        if is_unique {
            rule["unique"] = true.into();
        }
        room.into_iter().for_each(|room| rule["max_length"] = room.into());
        // A foreign key may match in any letter case, which only `fpe` keeps.
        let is_joined = kind != FakeKind::Ip && columns().any(|facts| facts.follows.is_some());
        (room.is_none_or(|room| room >= kind.shortest(is_unique)) && !is_joined).then_some(rule)
    }

    fn rule(&self, column: &Examined, Finding { path, evidence, category, .. }: &Finding<'_>) -> Json {
        let (facts, fpe) = (&column.facts, json!({"method": "fpe"}));
        let is_text = evidence.texts == evidence.values
            && (!path.is_empty() || matches!(facts.kind, None | Some(Type::String)));
        let fake = |kind, name| self.fake(*category, kind, name).filter(|_| is_text);
        let is_dated = evidence.dates == evidence.values && !facts.kind.is_some_and(Type::is_numeric);
        let rule = match category {
            // No mask reaches a key.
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
            Category::BirthDate if is_dated => {
                Some(match column.subject.as_ref().filter(|_| !facts.is_unique) {
                    Some(subject) => json!({"method": "date_shift", "subject": literal(subject)}),
                    None if facts.is_unique => json!({"method": "date_shift"}),
                    None => json!({"method": "generalize", "to": "year"}),
                })
            }
            Category::FreeText if !facts.is_unique => Some(json!({"method": "scrub"})),
            Category::Binary if !facts.is_required && !facts.is_unique => Some(json!({"method": "null"})),
            // Unlike `fpe`, the key cannot undo these.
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

    /// A table for people.
    pub fn findings(&self) -> String {
        let mut rows = vec![["column", "likely", "evidence", "mask"].map(String::from).to_vec()];
        for (name, column) in &self.survey.0 {
            rows.extend(self.leader(column).map(|key| {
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
        let is_masked = |(name, column): &(&String, &Examined)| {
            !self.findings[name.as_str()].is_empty() || self.leader(column).is_some()
        };
        format!(
            "{} of {} columns may hold personal data",
            self.survey.0.iter().filter(is_masked).count(),
            self.survey.0.len()
        )
    }

    /// With a line for each column, to be read and to be compared.
    pub fn policy(&self) -> String {
        let line = |(name, column): (&String, &Examined)| {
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
            self.survey.0.iter().filter(|(_, column)| self.leader(column).is_none()).map(line).collect();
        format!(
            "{{\n  \"version\": 1,\n  \"strict\": true,\n  \"columns\": {{\n{}\n  }}\n}}\n",
            lines.join(",\n")
        )
    }
}

fn on_one_line(rule: &Json) -> String {
    format!("{rule:#}").lines().map(str::trim).collect::<Vec<_>>().join(" ")
}
