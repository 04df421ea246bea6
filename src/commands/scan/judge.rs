//! Decides whether some values are safe. They are not, unless the evidence says so.

use pipeline_connectors::ColumnFacts;
use pipeline_data::Type;

use super::{
    category::Category,
    evidence::{Evidence, MAX_CODES},
    vocabulary::{ACCESS, EVENTS, IDENTIFIERS, MEASURES, Name, OTHER_SYSTEMS},
};

/// With fewer matching values than this, a category is not guessed from content.
const MIN_VALUES_FOR_A_GUESS: u64 = 5;
/// Words under a name that says nothing are taken for codes if there are so few, each this often on average.
const MAX_UNNAMED_CODES: usize = 20;
const MIN_REPEATS: u64 = 5;
/// No national or account number is as small as this.
const SMALL_KEYS: f64 = 1e5;

#[derive(Clone)]
pub(super) struct Verdict {
    /// `None` if the values are safe.
    pub category: Option<Category>,
    pub reason: String,
    /// A person should look at it.
    pub is_doubtful: bool,
    /// It is safe as a short list, which one rare value would disprove.
    pub is_list: bool,
}

impl Verdict {
    pub(super) fn safe(reason: &str) -> Self {
        Self { category: None, reason: reason.into(), is_doubtful: false, is_list: false }
    }

    pub(super) fn masked(category: Category, reason: impl Into<String>) -> Self {
        Self { category: Some(category), reason: reason.into(), is_doubtful: false, is_list: false }
    }

    pub(super) fn doubtful(self) -> Self {
        Self { is_doubtful: true, ..self }
    }
}

/// What kind of values a column has, by its type or else by the sample.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Flag,
    Number,
    Date,
    Uuid,
    Bytes,
    Text,
    /// A type that the database parses, and of which we know little.
    Opaque,
}

/// The values to judge, and where they stand.
pub(super) struct Subject<'a> {
    /// The table, or the parent of a nested value.
    pub owner: &'a Name,
    pub name: &'a Name,
    pub facts: &'a ColumnFacts,
    pub evidence: &'a Evidence,
    /// The table lists things and not people.
    pub is_in_catalogue: bool,
}

/// The types that any text fits, within its length.
pub(super) fn is_plain_text(facts: &ColumnFacts) -> bool {
    let native = facts.native.trim_start_matches('_');
    let is_text = ["char", "text", "clob", "string"].iter().any(|word| native.contains(word));
    facts.kind.is_none()
        || (facts.kind == Some(Type::String) && (is_text || native.is_empty() || facts.is_enumerated))
}

pub(super) fn is_spatial(facts: &ColumnFacts) -> bool {
    ["point", "geometry", "geography", "polygon", "linestring"].iter().any(|word| facts.native.contains(word))
}

impl Subject<'_> {
    pub(super) fn form(&self) -> Form {
        let (facts, evidence) = (self.facts, self.evidence);
        match (facts.kind, facts.native.trim_start_matches('_')) {
            (Some(Type::Boolean), _) | (_, "bool") => Form::Flag,
            (Some(Type::Bytes), _) => Form::Bytes,
            (_, "uuid" | "uniqueidentifier") => Form::Uuid,
            (
                _,
                "money" | "int2" | "int4" | "int8" | "numeric" | "float4" | "float8" | "oid" | "interval"
                | "bit" | "int4range" | "int8range" | "numrange",
            ) => Form::Number,
            (_, "timetz" | "daterange" | "tsrange" | "tstzrange") => Form::Date,
            _ if evidence.all(evidence.dates) => Form::Date,
            _ if evidence.all(evidence.numbers) => Form::Number,
            (Some(kind), _) if kind.is_temporal() && evidence.texts == 0 => Form::Date,
            (Some(kind), _) if kind.is_numeric() && evidence.texts == 0 => Form::Number,
            (Some(Type::String), _) if !is_plain_text(facts) => Form::Opaque,
            _ if evidence.all(evidence.flags) => Form::Flag,
            _ if evidence.all(evidence.uuids) && evidence.texts > 0 => Form::Uuid,
            _ => Form::Text,
        }
    }

    /// The category that the name or the type suggests, if values of this form could have it.
    fn named(&self) -> Option<Category> {
        match self.facts.native.trim_start_matches('_') {
            "inet" | "cidr" | "inet4" | "inet6" => return Some(Category::Ip),
            "tsvector" | "vector" => return Some(Category::Derived),
            _ if is_spatial(self.facts) => return Some(Category::Coordinate),
            _ => {}
        }
        let is_flag = self.form() == Form::Flag
            || self.evidence.all(self.evidence.flags)
            || self.facts.declared == "tinyint(1)";
        let is_small_key =
            self.name.ends_with("id") && self.evidence.extremes.is_some_and(|(_, most)| most < SMALL_KEYS);
        self.name.category(self.owner).filter(|category| match self.form() {
            _ if is_flag => *category == Category::Health,
            _ if self.facts.is_enumerated
                && matches!(category, Category::BirthDate | Category::LifeEvent) =>
            {
                false
            }
            Form::Number if is_small_key => false,
            Form::Uuid if self.facts.follows.is_some() => false,
            Form::Number => {
                category.may_be_a_number() || self.evidence.texts > 0 && *category != Category::UserName
            }
            Form::Date => matches!(category, Category::BirthDate | Category::LifeEvent | Category::Health),
            Form::Uuid => matches!(category, Category::Secret | Category::Password | Category::Identifier),
            Form::Flag | Form::Bytes | Form::Text | Form::Opaque => true,
        })
    }

    /// The category that most of the values have, unless the name explains their form otherwise.
    fn seen(&self) -> Option<(Category, u64)> {
        self.evidence.majority().filter(|(category, count)| match category {
            Category::BirthDate if self.name.has(EVENTS) => false,
            Category::Coordinate if self.name.has(MEASURES) => false,
            Category::Card if self.facts.is_numbered => false,
            Category::Card if self.form() == Form::Number => {
                *count >= MIN_VALUES_FOR_A_GUESS || !self.name.has(MEASURES)
            }
            Category::Binary => false,
            Category::FirstName | Category::LastName if self.is_in_catalogue || self.facts.is_enumerated => {
                false
            }
            _ => !category.is_guessed() || *count >= MIN_VALUES_FOR_A_GUESS,
        })
    }

    fn is_key(&self) -> bool {
        self.facts.is_numbered
            || self.facts.is_joined
            || self.name.ends_with(IDENTIFIERS)
            || self.name.has("id")
    }

    /// Whether the values are random words that identify rows, as UUIDs do.
    fn is_generated_key(&self) -> bool {
        let is_access = self.owner.has(ACCESS) && self.name.is("id");
        self.evidence.all(self.evidence.tokens)
            && (self.name.ends_with("id ids") || self.facts.is_joined)
            && !is_access
    }

    /// Whether the values are what another system knows people or their things by.
    fn is_external_key(&self) -> bool {
        let Evidence { numbers, long_numbers, uuids, values, .. } = *self.evidence;
        let is_long_text = self.facts.kind == Some(Type::String) && 2 * long_numbers > values;
        self.name.ends_with("id ids uid")
            && !self.facts.is_joined
            && (is_long_text || (self.name.has(OTHER_SYSTEMS) && numbers - long_numbers + uuids < values))
    }

    /// Whether the values are the names of things, by their table or their column.
    fn is_label(&self, named: Option<Category>) -> bool {
        let Evidence { labels, numbers, long_numbers, .. } = self.evidence;
        (self.is_in_catalogue || self.name.is_of_labels(self.owner))
            && self.evidence.all(labels + numbers - long_numbers)
            && matches!(named, None | Some(Category::City | Category::FreeText | Category::Derived))
    }

    fn judge_number(&self) -> Verdict {
        let (evidence, is_long) = (self.evidence, 2 * self.evidence.long_numbers > self.evidence.values);
        // A national number has some ten digits, and unlike a counter it is spread over its whole range.
        let is_scattered = evidence.extremes.is_some_and(|(least, most)| most < 1e12 && most - least > 1e7);
        let is_serial = evidence.all(evidence.whole_numbers)
            && evidence.extremes.is_some_and(|(least, _)| least >= SMALL_KEYS)
            && !self.name.has(MEASURES)
            && !self.name.is_of_labels(self.owner)
            && !self.is_in_catalogue;
        let is_natural_key = is_long
            && is_scattered
            && !self.facts.is_numbered
            && self.facts.is_unique
            && self.owner.is_of_people();
        if self.is_key()
            && !is_natural_key
            && (!is_long || self.facts.is_numbered || self.name.has(IDENTIFIERS))
        {
            Verdict::safe("a surrogate key")
        } else if is_long && !self.name.has(MEASURES) {
            Verdict::masked(
                Category::Identifier,
                format!("{} are long numbers", evidence.fraction(evidence.long_numbers)),
            )
            .doubtful()
        } else if is_serial && evidence.date_format().is_none() {
            Verdict::masked(
                Category::Identifier,
                "its values are large whole numbers, and its name is no measure's",
            )
            .doubtful()
        } else if evidence.date_format().is_some()
            && !self.name.has(EVENTS)
            && !self.name.has(MEASURES)
            && self.owner.is_of_people()
        {
            Verdict::masked(Category::BirthDate, "its numbers spell dates").doubtful()
        } else {
            Verdict::safe("a measure")
        }
    }

    fn judge_text(&self, named: Option<Category>) -> Verdict {
        let (evidence, distinct) = (self.evidence, self.evidence.distinct.len());
        let list = |reason| Verdict { is_list: true, ..Verdict::safe(reason) };
        let are_labels = evidence.labels + evidence.numbers - evidence.long_numbers == evidence.values;
        let is_repeated =
            distinct <= MAX_UNNAMED_CODES && evidence.values >= MIN_REPEATS * distinct.max(4) as u64;
        let is_about_health = |code: &String| Name::new(code).category(self.owner) == Some(Category::Health);
        if !self.is_in_catalogue
            && self.name.ends_with("kind type reason category")
            && distinct <= MAX_UNNAMED_CODES
            && evidence.distinct.iter().any(is_about_health)
        {
            Verdict::masked(Category::Health, "some of its codes").doubtful()
        } else if self.facts.is_enumerated {
            Verdict::safe("a list of codes in its type")
        } else if self.is_label(named) {
            Verdict::safe("the labels of things").doubtful()
        } else if named == Some(Category::FreeText) {
            Verdict::masked(Category::FreeText, "its name")
        } else if self.name.is_of_codes() && are_labels && distinct <= MAX_CODES {
            let verdict = list("a short list of codes");
            if evidence.values == 0 {
                Verdict { reason: "it is named like codes, and has no values".into(), ..verdict }.doubtful()
            } else {
                verdict
            }
        } else if evidence.all(evidence.codes + evidence.numbers - evidence.long_numbers) && is_repeated {
            list("a short list of words").doubtful()
        } else if evidence.date_format().is_some() && self.name.has(EVENTS) {
            Verdict::safe("the time of an event")
        } else if 2 * evidence.prose > evidence.values {
            Verdict::masked(Category::FreeText, evidence.fraction(evidence.prose))
        } else {
            let reason = if evidence.values == 0 {
                "the sample has no value"
            } else {
                "nothing shows that it is safe"
            };
            Verdict::masked(Category::Unknown, reason).doubtful()
        }
    }

    pub(super) fn judge(&self) -> Verdict {
        let (evidence, named, form) = (self.evidence, self.named(), self.form());
        let is_vague = |category| matches!(category, Category::FreeText | Category::Derived);
        // A password's hash may be plain hex digits, and a URL or an identifier may look like anything.
        let yields_to = |named: Category, seen: Category| {
            is_vague(named) || !(seen.is_guessed() || seen == Category::Secret || named == Category::Password)
        };
        match (named, self.seen()) {
            (None, _) if self.is_external_key() => {
                return Verdict::masked(Category::Identifier, "it is another system's key").doubtful();
            }
            (None, _) if self.is_generated_key() => return Verdict::safe("a surrogate key").doubtful(),
            (Some(named), Some((seen, count))) if named == seen => {
                return Verdict::masked(named, format!("its name; {}", evidence.fraction(count)));
            }
            (_, Some((seen, count))) if named.is_none_or(|named| yields_to(named, seen)) => {
                return Verdict {
                    is_doubtful: seen.is_guessed(),
                    ..Verdict::masked(seen, evidence.fraction(count))
                };
            }
            (None | Some(Category::FreeText), _)
                if evidence.scattered() > 0 && form == Form::Text && evidence.texts > 0 =>
            {
                return Verdict::masked(
                    Category::FreeText,
                    format!("{} hold personal data", evidence.fraction(evidence.scattered())),
                );
            }
            (Some(named), _) if named != Category::FreeText && !self.is_label(Some(named)) => {
                return Verdict::masked(
                    named,
                    if is_plain_text(self.facts) || form != Form::Opaque {
                        "its name"
                    } else {
                        "its type or name"
                    },
                );
            }
            _ => {}
        }
        let is_bookkeeping = self.is_key() || form == Form::Date;
        match (form, self.owner.subject()) {
            (_, Some(category))
                if !is_bookkeeping && (category == Category::Health || form == Form::Number) =>
            {
                Verdict::masked(category, "its table's name").doubtful()
            }
            (Form::Flag, _) => Verdict::safe("a flag"),
            (Form::Date, _) => Verdict::safe("the time of an event"),
            (Form::Number, _) => self.judge_number(),
            (Form::Uuid, _) if self.is_key() || self.facts.is_unique => Verdict::safe("a surrogate key"),
            (Form::Bytes, _)
                if self.is_key() && (evidence.all(evidence.uuids) || self.facts.declared == "binary(16)") =>
            {
                Verdict::safe("a surrogate key")
            }
            (Form::Bytes, _) => Verdict::masked(Category::Binary, "its type").doubtful(),
            (Form::Uuid | Form::Opaque, _) => {
                Verdict::masked(Category::Unknown, "nothing shows that it is safe").doubtful()
            }
            (Form::Text, _) => self.judge_text(named),
        }
    }
}
