//! The rules that could mask a column, the most useful first. Each suits the column's type, length and uniqueness.

use pipeline_config::escape_template;
use pipeline_connectors::ColumnFacts;
use pipeline_data::{Column, Notation, Type, Value};
use pipeline_masking::FakeKind;
use serde_json::{Value as Json, json};

use super::{
    category::Category,
    judge::{Form, Subject, is_plain_text, is_spatial},
};

/// A point at 0°, 0° as MySQL stores it, after the four bytes of its system of reference.
const ORIGIN_WKB: &str = "010100000000000000000000000000000000000000";

pub(super) struct Candidates<'a> {
    pub subject: &'a Subject<'a>,
    pub category: Category,
    pub column: &'a Column,
    /// The table's primary key, if that is one column.
    pub key: Option<&'a String>,
}

/// A number without a needless `.0`.
fn number(value: f64) -> Json {
    if value.fract() == 0.0 && value.abs() < 1e15 { (value as i64).into() } else { value.into() }
}

fn constant(value: &str) -> Json {
    json!({"method": "constant", "value": escape_template(value)})
}

impl Candidates<'_> {
    fn facts(&self) -> &ColumnFacts {
        self.subject.facts
    }

    /// Whether the mask must keep different values apart.
    fn must_differ(&self) -> bool {
        self.facts().is_unique || self.facts().is_joined
    }

    fn with_subject(&self, mut rule: Json) -> Json {
        if let Some(key) =
            self.key.filter(|key| **key != self.facts().name && !key.contains(['/', '[', '*', '?']))
        {
            rule["subject"] = escape_template(key).into();
        }
        rule
    }

    fn fake(&self, kind: FakeKind) -> Option<Json> {
        let (facts, mut rule) = (self.facts(), json!({"method": "fake", "kind": kind}));
        let is_unique = kind == FakeKind::Email || self.must_differ();
        if is_unique {
            rule["unique"] = true.into();
        }
        if let Some(characters) =
            facts.characters.filter(|characters| *characters < 500 || kind == FakeKind::Text)
        {
            rule["max_length"] = characters.into();
        }
        // A foreign key may be narrower than its key, or match it in any letter case, which only `fpe` keeps.
        let fits = facts.characters.is_none_or(|characters| characters >= kind.shortest(is_unique));
        (fits && (!facts.is_joined || kind == FakeKind::Ip)).then_some(rule)
    }

    /// The constants of the column's checks that lie nearest below and above the sample, moved a step inwards, since a
    /// check may exclude its own bound. Failing those, the limits of a narrow type.
    fn bounds(&self) -> [Option<f64>; 2] {
        let facts = self.facts();
        let (step, most) = match facts.kind {
            Some(Type::Decimal(Some((precision, scale)))) => {
                (0.1f64.powi(scale.min(2).into()), Some(10f64.powi(i32::from(precision - scale)) - 1.0))
            }
            Some(Type::Integer | Type::Long) => (1.0, facts.range.map(|(_, most)| most as f64)),
            _ => (0.01, None),
        };
        let (least_seen, most_seen) = self.subject.evidence.extremes.unwrap_or((f64::MAX, f64::MAX));
        let literals = || facts.literals.iter().filter_map(|text| text.parse::<f64>().ok());
        let inwards = |bound: f64, sign: f64| ((bound + sign * step) * 100.0).round() / 100.0;
        let lower =
            literals().filter(|own| *own <= least_seen).reduce(f64::max).map(|bound| inwards(bound, 1.0));
        let upper =
            literals().filter(|own| *own >= most_seen).reduce(f64::min).map(|bound| inwards(bound, -1.0));
        let least = facts.range.map(|(least, _)| least as f64).filter(|least| *least >= 0.0);
        [lower.or(least), upper.or(most.filter(|most| (1.0..1e9).contains(most)))]
    }

    fn noise(&self) -> Option<Json> {
        let (name, [mut min, mut max]) = (self.subject.name, self.bounds());
        let is_whole = matches!(self.facts().kind, Some(Type::Integer | Type::Long));
        let mut rule = match self.category {
            Category::Coordinate if !is_whole => {
                let limit = if name.has("lat* breit*")
                    || self
                        .subject
                        .evidence
                        .extremes
                        .is_some_and(|(least, most)| least.abs().max(most.abs()) <= 89.0)
                {
                    90.0
                } else {
                    180.0
                };
                (min, max) = (min.or(Some(-limit)), Some(max.map_or(limit, |max| max.min(limit))));
                json!({"method": "noise", "amount": 0.5})
            }
            Category::BirthDate if self.subject.evidence.extremes.is_none_or(|(_, most)| most < 10_000.0) => {
                json!({"method": "noise", "amount": 3})
            }
            Category::Pay | Category::Health => json!({"method": "noise", "percent": 20}),
            _ => return None,
        };
        for (setting, bound) in [("min", min), ("max", max)] {
            bound.into_iter().for_each(|bound| rule[setting] = number(bound));
        }
        (!self.must_differ()).then(|| self.with_subject(rule))
    }

    fn date_rules(&self) -> Vec<Json> {
        let (shift, mut year) =
            (json!({"method": "date_shift"}), json!({"method": "generalize", "to": "year"}));
        if self.must_differ() {
            return vec![shift];
        } else if let Some(format) = self.subject.evidence.date_format() {
            year["format"] = format.into();
            return vec![year];
        }
        let by_subject = Some(self.with_subject(shift.clone())).filter(|rule| *rule != shift);
        by_subject.into_iter().chain([year, shift]).collect()
    }

    fn text_rules(&self) -> Vec<Json> {
        let fpe = |settings: Json| {
            let mut rule = json!({"method": "fpe", "any_script": true});
            rule.as_object_mut()?.extend(settings.as_object()?.clone());
            Some(rule)
        };
        let length = self.facts().characters.unwrap_or(32).clamp(1, 32);
        let hash = (!self.facts().is_joined && (length == 32 || !self.must_differ()))
            .then(|| json!({"method": "hash", "length": length}));
        let is_url = self.subject.evidence.majority().is_some_and(|(category, _)| category == Category::Url);
        let best = match self.category {
            Category::Email => self.fake(FakeKind::Email).or_else(|| fpe(json!({}))),
            Category::FirstName => self.fake(FakeKind::FirstName),
            Category::LastName => self.fake(FakeKind::LastName),
            Category::Name => self.fake(FakeKind::Name),
            Category::Street => self.fake(FakeKind::Street),
            Category::City => self.fake(FakeKind::City),
            Category::Company => self.fake(FakeKind::Company),
            Category::Ip => self.fake(FakeKind::Ip),
            Category::FreeText | Category::Health => self.fake(FakeKind::Text),
            Category::Card => fpe(json!({"luhn": true})),
            Category::Iban => fpe(json!({"keep_prefix": 2})),
            Category::Url if is_url && self.must_differ() => fpe(json!({"keep_prefix": 5})),
            Category::Url if is_url => Some(constant("https://example.com/")),
            Category::Ssn
            | Category::Phone
            | Category::Postcode
            | Category::Identifier
            | Category::UserName => fpe(json!({})),
            // Unlike `fpe`, these two methods cannot be reversed with the mask key.
            Category::Password if !self.must_differ() => {
                return [json!({"method": "password"})].into_iter().chain(hash).collect();
            }
            Category::Password | Category::Secret => hash,
            _ => None,
        };
        Vec::from_iter(best)
    }

    /// The rules that suit the category.
    fn particular(&self) -> Vec<Json> {
        let (facts, evidence, form) = (self.facts(), self.subject.evidence, self.subject.form());
        let is_date = matches!(self.category, Category::BirthDate | Category::LifeEvent | Category::Health);
        match form {
            _ if facts.notation != Notation::Unknown && facts.notation != Notation::JsonValue => Vec::new(),
            Form::Date if facts.kind != Some(Type::Time) => self.date_rules(),
            Form::Text | Form::Number
                if is_date && evidence.date_format().is_some() && evidence.texts > 0 =>
            {
                self.date_rules()
            }
            Form::Number if self.category == Category::Card => vec![json!({"method": "fpe", "luhn": true})],
            Form::Number if facts.kind.is_some_and(Type::is_numeric) || facts.kind.is_none() => {
                let fpe = (facts.kind != Some(Type::Double) && facts.native != "year")
                    .then(|| json!({"method": "fpe"}));
                Vec::from_iter(self.noise().or(fpe))
            }
            Form::Opaque if self.category == Category::Ip => Vec::from_iter(self.fake(FakeKind::Ip)),
            Form::Opaque if facts.native == "point" => vec![json!({"method": "noise", "amount": 0.5})],
            Form::Bytes if self.category == Category::Password && !self.must_differ() => {
                vec![json!({"method": "password"})]
            }
            // A column with no type may hold anything beyond the sample.
            Form::Text | Form::Number if is_plain_text(facts) && evidence.texts == evidence.values => {
                self.text_rules()
            }
            _ => Vec::new(),
        }
    }

    /// `fpe` that keeps the start and the end which all the values share, as far as a check spells those out.
    fn keeping_affixes(&self) -> Option<Json> {
        let plain = |text: &str| -> Vec<char> { text.chars().filter(|own| own.is_alphanumeric()).collect() };
        let values: Vec<Vec<char>> =
            self.subject.evidence.distinct.iter().map(|value| plain(value)).collect();
        let literals: Vec<Vec<char>> = self.facts().literals.iter().map(|literal| plain(literal)).collect();
        let shared = |part: fn(&[char], usize) -> Option<&[char]>| {
            let is_shared = |length: &usize| {
                values.first().and_then(|first| part(first, *length)).is_some_and(|affix| {
                    values.iter().all(|value| part(value, *length) == Some(affix))
                        && literals.iter().any(|literal| literal.windows(*length).any(|run| run == affix))
                })
            };
            (1..).take_while(is_shared).count()
        };
        let prefix = shared(|value, length| value.get(..length));
        let suffix = shared(|value, length| value.get(value.len().checked_sub(length)?..));
        (prefix + suffix > 0).then(
            || json!({"method": "fpe", "any_script": true, "keep_prefix": prefix, "keep_suffix": suffix}),
        )
    }

    /// Values that the column may take, whatever it holds now.
    fn constants(&self) -> Vec<Json> {
        let facts = self.facts();
        let mut literals: Vec<&str> = facts.literals.iter().map(String::as_str).collect();
        literals.sort_by_key(|literal| {
            !regex::regex!("(?i)unknown|other|none|unspecified|not").is_match(literal)
        });
        let first_bytes = (0..self.column.values.len()).find_map(|row| match self.column.cells().get(row) {
            Value::Bytes(bytes) => bytes.get(..4).map(hex::encode),
            _ => None,
        });
        let srid = regex::regex!(r",(\d+)\)")
            .captures(&facts.declared)
            .map_or("0".into(), |found| found[1].to_owned());
        let typed = match (self.subject.form(), facts.native.as_str()) {
            _ if facts.notation.is_array() => return vec![constant("{}")],
            (Form::Bytes, _) if is_spatial(facts) => {
                format!("{}{ORIGIN_WKB}", first_bytes.as_deref().unwrap_or("00000000"))
            }
            (_, "geometry" | "geography") => format!("SRID={srid};POINT(0 0)"),
            (_, "macaddr" | "macaddr8") => "02:00:00:00:00:00".into(),
            (_, "xml") => "<masked/>".into(),
            (_, "polygon" | "box" | "lseg" | "path") => "((0,0),(1,1))".into(),
            (_, range) if range.ends_with("range") => "empty".into(),
            _ if facts.notation == Notation::JsonText => "{}".into(),
            (Form::Flag, _) if self.subject.evidence.texts == 0 => "false".into(),
            (Form::Number | Form::Flag, _) => "0".into(),
            (Form::Date, _) => "2000-01-01".into(),
            _ => String::new(),
        };
        literals
            .into_iter()
            .take(8)
            .chain([typed.as_str(), "masked", "masked@example.com"])
            .map(constant)
            .collect()
    }

    pub(super) fn all(&self) -> Vec<Json> {
        let (facts, form) = (self.facts(), self.subject.form());
        let is_flag = form == Form::Flag || self.subject.evidence.all(self.subject.evidence.flags);
        let is_listed = facts.is_enumerated || (is_flag && self.category == Category::Health);
        let keeps_form = match form {
            Form::Opaque => facts.notation == Notation::JsonText,
            Form::Bytes => self.must_differ(),
            Form::Date => is_plain_text(facts),
            _ => true,
        };
        let mut rules = if is_listed { Vec::new() } else { self.particular() };
        let scramble = json!({"method": "scramble"});
        rules.extend((keeps_form && !is_listed).then(|| scramble.clone()));
        rules.extend(self.keeping_affixes().filter(|_| !is_listed));
        rules.extend(
            (!facts.is_required && !facts.is_joined && self.key != Some(&facts.name))
                .then(|| json!({"method": "null"})),
        );
        if !self.must_differ() {
            rules.extend(self.constants());
        }
        rules.extend((!rules.contains(&scramble)).then_some(scramble));
        rules
    }
}
