//! A rule's method and its settings, the same in a field_masker and in a policy.

use std::{collections::BTreeMap, sync::Arc};

use pipeline_api::OneOrMany;
use pipeline_data::{DatePattern, Decimal, FieldPath, Value};
use pipeline_expression::Pattern;
use pipeline_masking::{
    Bucket, Constant, DateShift, DateText, DateTruncation, FakeKind, FakeLocale, FakeValues,
    FormatPreserving, FpeOptions, KeyedHash, KnownPassword, Mask, MaskKey, Noise, NoiseRange, Period,
    PersonalDataKind, Scramble, Scrub, Sensitivity,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value as Json};

use super::{
    method::{MaskAction, MaskMethod},
    redaction::{Redaction, RedactionStyle},
    setup::MaskerSetup,
};

#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct MethodSettings {
    /// How to mask.
    method: MethodName,
    /// Values that are left as they are. `fpe` turns no other value into one of them.
    except: Option<Vec<Json>>,
    /// For `custom`: `#` shows the character at its position, and any other character replaces it.
    pattern: Option<String>,
    /// For `regex`: a regular expression that matches the whole value.
    regex: Option<String>,
    /// For `regex`: the numbers of the groups to show.
    groups: Option<Vec<usize>>,
    /// For `keep_last`: how many letters and digits to show. The default is 4.
    count: Option<usize>,
    /// The character that hides another. The default is `x`.
    symbol: Option<String>,
    /// For `fpe`: how many letters and digits to show at the start.
    keep_prefix: Option<usize>,
    /// For `fpe`: how many letters and digits to show at the end.
    keep_suffix: Option<usize>,
    /// For `fpe`: a number whose Luhn digit is valid gets one that is valid too.
    luhn: Option<bool>,
    /// For `fpe`: gives the real values back, given the same key and settings. They are sensitive again.
    reverse: Option<bool>,
    /// For `fpe`: a letter of an alphabet that it lacks becomes a Latin one, instead of making a bad record.
    any_script: Option<bool>,
    /// For `hash`: the number of hex digits. The default is 32.
    #[schemars(range(min = 1, max = 64))]
    length: Option<usize>,
    /// For `fake`: what to make up.
    kind: Option<FakeKind>,
    /// For `fake`: the default is `en`.
    locale: Option<FakeLocale>,
    /// For `fake`: different values stay different, by 15 more characters. A phone or a postcode is masked by `fpe`
    /// instead, and an IP address becomes one of version 6.
    unique: Option<bool>,
    /// For `fake`: the most characters.
    max_length: Option<usize>,
    /// For `date_shift` and `noise`: the field that says whose value it is. One subject's dates all move alike.
    subject: Option<String>,
    /// For `date_shift`: the most days, either way. The default is 365.
    #[schemars(range(min = 1, max = 36500))]
    days: Option<u32>,
    /// For `date_shift` and `generalize`: the pattern of dates that are text, unless they start like `2024-01-31`.
    format: Option<String>,
    /// For `noise`: the most that a number changes, in percent of itself. The default is 10.
    #[schemars(range(min = 0.001, max = 100))]
    percent: Option<Number>,
    /// For `noise`: the most that a number changes, instead of `percent`.
    amount: Option<Number>,
    /// For `noise`: the least result.
    min: Option<Number>,
    /// For `noise`: the greatest result.
    max: Option<Number>,
    /// For `generalize`: a date becomes the start of this period.
    to: Option<Period>,
    /// For `generalize`: a number is rounded down to a multiple of this.
    bucket: Option<Number>,
    /// For `scrub`: what to look for. The default is all.
    find: Option<OneOrMany<PersonalDataKind>>,
    /// For `constant`: the value. Bytes are given as hex digits.
    value: Option<Json>,
    /// For `scramble`: the paths of the plain values within JSON that stay, such as `/plan` or `/tags[*]`.
    except_paths: Option<Vec<String>>,
    /// For `scramble`: the keys within JSON that stay. The default is those that look like names in a program.
    keys: Option<Vec<String>>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum MethodName {
    /// Ten `x`, whatever the value.
    Fixed,
    /// An `x` for each character.
    Variable,
    /// Follows `pattern`, and is as long as the shorter of the pattern and the value.
    Custom,
    /// Hides all but `groups`. A value that doesn't match is hidden whole.
    Regex,
    /// Hides all but the last `count` letters and digits, and keeps separators.
    /// A value with no more than that is hidden whole.
    KeepLast,
    /// Replaces the value with null.
    Null,
    /// Encrypts it into another value of the same length and form, one-to-one.
    Fpe,
    /// A keyed hash.
    Hash,
    /// A made-up value of some `kind`, always the same for one real value.
    Fake,
    /// Moves a date by some days.
    DateShift,
    /// Changes a number a little.
    Noise,
    /// Keeps only a date's year or month, or a number's bucket.
    Generalize,
    /// Hides e-mail addresses, card numbers and the like within free text.
    Scrub,
    /// Changes any value, and keeps its form: text as `fpe` does, and JSON and arrays part by part.
    Scramble,
    /// Replaces the value with `value`.
    Constant,
    /// Replaces a password's hash with that of the word `password`, in the same scheme.
    Password,
}

/// The name of the setting at fault, and the message.
pub(super) type SettingError = (&'static str, String);

fn refuse<T>(setting: &'static str, cause: &str) -> Result<T, SettingError> {
    Err((setting, cause.into()))
}

fn decimal(setting: &'static str, number: Option<&Number>) -> Result<Option<Decimal>, SettingError> {
    let Some(number) = number else { return Ok(None) };
    let Some(number) = Decimal::parse(number.as_str()) else {
        return refuse(setting, "the number has too many digits");
    };
    if number.units() <= 0 && matches!(setting, "amount" | "bucket") {
        return Err((setting, format!("`{setting}` must be above 0")));
    }
    Ok(Some(number))
}

/// A mask that needs the key. Without a key, it fails when the stage runs.
fn keyed<M: Mask + 'static>(setup: &mut MaskerSetup, make: impl FnOnce(MaskKey) -> M) -> MaskAction {
    setup.key().map_or_else(MaskAction::Unavailable, |key| MaskAction::Replace(Arc::new(make(key))))
}

impl MethodSettings {
    /// Fails if a setting is given that the method does not use.
    fn check_combination(&self) -> Result<(), SettingError> {
        use MethodName::{Custom, Fixed, Fpe, Generalize, KeepLast, Regex, Variable};
        let (fake, shift, noise) = (MethodName::Fake, MethodName::DateShift, MethodName::Noise);
        let uses: [(&str, bool, &[MethodName]); 28] = [
            ("pattern", self.pattern.is_some(), &[Custom]),
            ("regex", self.regex.is_some(), &[Regex]),
            ("groups", self.groups.is_some(), &[Regex]),
            ("count", self.count.is_some(), &[KeepLast]),
            ("symbol", self.symbol.is_some(), &[Fixed, Variable, Regex, KeepLast, MethodName::Scrub]),
            ("keep_prefix", self.keep_prefix.is_some(), &[Fpe]),
            ("keep_suffix", self.keep_suffix.is_some(), &[Fpe]),
            ("luhn", self.luhn.is_some(), &[Fpe]),
            ("reverse", self.reverse.is_some(), &[Fpe]),
            ("any_script", self.any_script.is_some(), &[Fpe]),
            ("length", self.length.is_some(), &[MethodName::Hash]),
            ("kind", self.kind.is_some(), &[fake]),
            ("locale", self.locale.is_some(), &[fake]),
            ("unique", self.unique.is_some(), &[fake]),
            ("max_length", self.max_length.is_some(), &[fake]),
            ("subject", self.subject.is_some(), &[shift, noise]),
            ("days", self.days.is_some(), &[shift]),
            ("format", self.format.is_some(), &[shift, Generalize]),
            ("percent", self.percent.is_some(), &[noise]),
            ("amount", self.amount.is_some(), &[noise]),
            ("min", self.min.is_some(), &[noise]),
            ("max", self.max.is_some(), &[noise]),
            ("to", self.to.is_some(), &[Generalize]),
            ("bucket", self.bucket.is_some(), &[Generalize]),
            ("find", self.find.is_some(), &[MethodName::Scrub]),
            ("value", self.value.is_some(), &[MethodName::Constant]),
            ("except_paths", self.except_paths.is_some(), &[MethodName::Scramble]),
            ("keys", self.keys.is_some(), &[MethodName::Scramble]),
        ];
        let stray = uses.into_iter().find(|(_, is_set, methods)| *is_set && !methods.contains(&self.method));
        stray.map_or(Ok(()), |(setting, ..)| {
            Err((setting, format!("`{setting}` does not apply to this method")))
        })
    }

    fn regex(&self) -> Result<RedactionStyle, SettingError> {
        let (Some(regex), Some(groups)) = (&self.regex, &self.groups) else {
            return refuse("method", "`regex` needs `regex` and `groups`");
        };
        let regex = Pattern::whole(regex).map_err(|cause| ("regex", cause))?;
        if groups.is_empty() || groups.iter().any(|group| !(1..=regex.group_count()).contains(group)) {
            return Err((
                "groups",
                format!("`groups` must list groups of `regex` from 1 up, and it has {}", regex.group_count()),
            ));
        }
        Ok(RedactionStyle::Regex(regex, groups.clone()))
    }

    fn fpe(&self, except: &[String], setup: &mut MaskerSetup) -> MaskAction {
        let format = FpeOptions {
            keep_prefix: self.keep_prefix.unwrap_or(0),
            keep_suffix: self.keep_suffix.unwrap_or(0),
            luhn: self.luhn == Some(true),
            reverse: self.reverse == Some(true),
            any_script: self.any_script == Some(true),
            except: except.to_vec(),
        };
        keyed(setup, |key| FormatPreserving::new(&key, format))
    }

    fn fake(&self, except: &[String], setup: &mut MaskerSetup) -> Result<MaskAction, SettingError> {
        let is_unique = self.unique == Some(true);
        let max_length = self.max_length.unwrap_or(usize::MAX);
        match self.kind {
            None => refuse("method", "`fake` needs a `kind`, such as name or email"),
            Some(FakeKind::Phone | FakeKind::Postcode) if is_unique => Ok(self.fpe(except, setup)),
            Some(kind) if max_length < kind.shortest(is_unique) => Err((
                "max_length",
                format!(
                    "such a value needs a `max_length` of at least {}; `fpe` fits any column",
                    kind.shortest(is_unique)
                ),
            )),
            Some(kind) => Ok(keyed(setup, |key| FakeValues {
                key,
                kind,
                locale: self.locale.unwrap_or_default(),
                is_unique,
                max_length,
            })),
        }
    }

    fn noise(&self, setup: &mut MaskerSetup) -> Result<MaskAction, SettingError> {
        let range = match (&self.percent, decimal("amount", self.amount.as_ref())?) {
            (Some(_), Some(_)) => return refuse("amount", "give either `percent` or `amount`"),
            (None, Some(amount)) => NoiseRange::Amount(amount),
            (percent, None) => NoiseRange::Percent(percent.as_ref().and_then(Number::as_f64).unwrap_or(10.0)),
        };
        let (min, max) = (decimal("min", self.min.as_ref())?, decimal("max", self.max.as_ref())?);
        if min.zip(max).is_some_and(|(min, max)| min.compare(max).is_gt()) {
            return refuse("min", "`min` is above `max`");
        }
        Ok(keyed(setup, |key| Noise { key, range, min, max }))
    }

    fn action(&self, except: &[String], setup: &mut MaskerSetup) -> Result<MaskAction, SettingError> {
        let symbol = self
            .symbol
            .as_deref()
            .unwrap_or("x")
            .parse()
            .or_else(|_| refuse("symbol", "`symbol` is one character"))?;
        let pattern = self.format.as_deref().map(DatePattern::for_reading).transpose();
        let text = DateText(pattern.map_err(|cause| ("format", cause))?);
        let redact = |style| MaskAction::Redact(Redaction { style, symbol });
        Ok(match self.method {
            MethodName::Fixed => redact(RedactionStyle::Fixed),
            MethodName::Variable => redact(RedactionStyle::Variable),
            MethodName::KeepLast => redact(RedactionStyle::KeepLast(self.count.unwrap_or(4))),
            MethodName::Custom if let Some(pattern) = &self.pattern => {
                redact(RedactionStyle::Custom(pattern.clone()))
            }
            MethodName::Custom => return refuse("method", "`custom` needs a `pattern`, such as xxx-xx-####"),
            MethodName::Regex => redact(self.regex()?),
            MethodName::Null => MaskAction::Null,
            MethodName::Fpe => self.fpe(except, setup),
            MethodName::Hash => keyed(setup, |key| KeyedHash {
                key,
                length: self.length.unwrap_or(KeyedHash::DISTINCT_LENGTH),
            }),
            MethodName::Fake => self.fake(except, setup)?,
            MethodName::DateShift => {
                keyed(setup, |key| DateShift { key, days: self.days.unwrap_or(365), text })
            }
            MethodName::Noise => self.noise(setup)?,
            MethodName::Generalize => match (self.to, decimal("bucket", self.bucket.as_ref())?) {
                (Some(period), None) => MaskAction::Replace(Arc::new(DateTruncation { period, text })),
                (None, Some(size)) => MaskAction::Replace(Arc::new(Bucket(size))),
                _ => {
                    return refuse(
                        "method",
                        "`generalize` needs either `to` for dates or `bucket` for numbers",
                    );
                }
            },
            MethodName::Scramble => setup.key().map_or_else(MaskAction::Unavailable, |key| {
                let set = |names: &Vec<String>| names.iter().cloned().collect();
                let (paths, keys) =
                    (self.except_paths.as_ref().map(set).unwrap_or_default(), self.keys.as_ref().map(set));
                MaskAction::Scramble(Arc::new(Scramble::new(key, except.to_vec(), paths, keys)))
            }),
            MethodName::Constant => match self.value.clone().map(Value::from_json) {
                Some(value) => MaskAction::Replace(Arc::new(Constant(value))),
                None => return refuse("method", "`constant` needs a `value`"),
            },
            MethodName::Password => MaskAction::Replace(Arc::new(KnownPassword)),
            MethodName::Scrub => {
                match self.find.as_ref().map_or(&PersonalDataKind::ALL[..], OneOrMany::items) {
                    [] => return refuse("find", "`find` names nothing"),
                    kinds => MaskAction::Scrub(Arc::new(Scrub { kinds: kinds.to_vec(), symbol })),
                }
            }
        })
    }

    /// The text that goes into the rule's fingerprint: the settings that were given, in order of name. It stays the
    /// same when a later release adds a setting, when a default is written out, and when a list is put in another
    /// order.
    fn fingerprint_text(&self) -> String {
        let defaults = serde_json::json!({
            "except": [], "count": 4, "symbol": "x", "keep_prefix": 0, "keep_suffix": 0, "luhn": false, "reverse": false, "any_script": false,
            "length": KeyedHash::DISTINCT_LENGTH, "locale": FakeLocale::default(), "unique": false, "days": 365, "percent": 10,
        });
        let mut settings = serde_json::json!(self);
        for list in ["except", "find", "except_paths", "keys"] {
            if let Some(items) = settings[list].as_array_mut() {
                items.sort_by_cached_key(Json::to_string);
            }
        }
        let given = settings
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, value)| !value.is_null() && defaults[name] != **value);
        serde_json::json!(given.collect::<BTreeMap<_, _>>()).to_string()
    }

    pub(super) fn build(&self, setup: &mut MaskerSetup) -> Result<MaskMethod, SettingError> {
        self.check_combination()?;
        let except: Vec<String> = self
            .except
            .iter()
            .flatten()
            .map(|value| Value::from_json(value.clone()).into_text().into_owned())
            .collect();
        let is_one_to_one = match self.method {
            MethodName::Fpe | MethodName::Scramble => true,
            MethodName::Hash => self.length.is_none_or(|length| length >= KeyedHash::DISTINCT_LENGTH),
            MethodName::Fake => self.unique == Some(true),
            MethodName::DateShift => self.subject.is_none() && except.is_empty(),
            _ => false,
        };
        let fits_source_type = matches!(
            self.method,
            MethodName::Fpe | MethodName::DateShift | MethodName::Generalize | MethodName::Scrub
        );
        let is_keyed = matches!(
            self.method,
            MethodName::Fpe
                | MethodName::Hash
                | MethodName::Fake
                | MethodName::DateShift
                | MethodName::Noise
                | MethodName::Scramble
        );
        let sensitivity = match (self.method, self.kind) {
            (_, Some(FakeKind::Name | FakeKind::FirstName | FakeKind::LastName)) => Sensitivity::Name,
            (MethodName::Scramble | MethodName::Constant | MethodName::Noise | MethodName::Generalize, _)
            | (_, Some(FakeKind::Text | FakeKind::City | FakeKind::Company | FakeKind::Postcode)) => {
                Sensitivity::Possible
            }
            _ => Sensitivity::Personal,
        };
        Ok(MaskMethod {
            sensitivity,
            fake_kind: self.kind,
            settings: self.fingerprint_text(),
            key_fingerprint: if is_keyed { setup.key().ok().map(|key| key.fingerprint()) } else { None },
            name: serde_json::json!(self.method).as_str().unwrap_or_default().to_owned(),
            action: self.action(&except, setup)?,
            may_collide: !is_one_to_one,
            fits_source_type,
            merges_numbers: self.method == MethodName::Hash,
            reverses: self.reverse == Some(true),
            subject: self
                .subject
                .as_deref()
                .map(FieldPath::parse)
                .transpose()
                .map_err(|cause| ("subject", cause))?,
            except,
        })
    }
}
