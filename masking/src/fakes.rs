//! `fake`: made-up values. The random generator is seeded from the key and the real value, so the result is repeatable.

use std::net::{Ipv4Addr, Ipv6Addr};

use fake::{
    Dummy, Fake, RngExt,
    faker::{
        address::raw::{CityName, StreetName},
        company::raw::CompanyName,
        lorem::raw::Word,
        name::raw::{FirstName, LastName, Name},
        phone_number::raw::PhoneNumber,
    },
    locales::{self, Data},
};
use pipeline_data::{Fault, Value, same_name};
use rand_chacha::{ChaCha8Rng, rand_core::SeedableRng};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Mask, MaskKey, Masked, wrong_type};

/// The length of the token that makes a value unique. Each character carries five bits.
const TOKEN_CHARACTERS: usize = 14;
const DOMAINS: [&str; 3] = ["@example.com", "@example.net", "@example.org"];
/// How many values are drawn in search of one that fits `max_length`. If none fits, the last is truncated.
const MAX_DRAWS: usize = 20;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FakeKind {
    Name,
    FirstName,
    LastName,
    /// On a domain reserved for examples.
    Email,
    /// In `en`, from the range reserved for fiction.
    Phone,
    Street,
    City,
    Postcode,
    Company,
    /// About as long as the real text.
    Text,
    /// From the ranges reserved for documentation.
    Ip,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FakeLocale {
    #[default]
    En,
    DeDe,
    FrFr,
    ItIt,
    JaJp,
    NlNl,
    PtBr,
    PtPt,
    TrTr,
    ZhCn,
}

pub struct FakeValues {
    pub key: MaskKey,
    pub kind: FakeKind,
    pub locale: FakeLocale,
    /// Appends a token that is derived from the real value, so that different values stay different.
    pub is_unique: bool,
    /// In characters, and at least [`FakeKind::shortest`].
    pub max_length: usize,
}

impl FakeKind {
    /// The smallest `max_length` in which a value of this kind can be made.
    pub fn shortest(self, is_unique: bool) -> usize {
        let token = if is_unique { TOKEN_CHARACTERS + 1 } else { 0 };
        match self {
            Self::Email => 1 + token + DOMAINS[0].len(),
            Self::Ip if is_unique => "2001:db8:ffff:ffff:ffff:ffff:ffff:ffff".len(),
            Self::Ip => "2001:db8::ffff".len(),
            _ => 1 + token,
        }
    }
}

impl FakeValues {
    fn draw(&self, real: &str, rng: &mut ChaCha8Rng) -> String {
        match self.locale {
            FakeLocale::En => self.draw_in(locales::EN, real, rng),
            FakeLocale::DeDe => self.draw_in(locales::DE_DE, real, rng),
            FakeLocale::FrFr => self.draw_in(locales::FR_FR, real, rng),
            FakeLocale::ItIt => self.draw_in(locales::IT_IT, real, rng),
            FakeLocale::JaJp => self.draw_in(locales::JA_JP, real, rng),
            FakeLocale::NlNl => self.draw_in(locales::NL_NL, real, rng),
            FakeLocale::PtBr => self.draw_in(locales::PT_BR, real, rng),
            FakeLocale::PtPt => self.draw_in(locales::PT_PT, real, rng),
            FakeLocale::TrTr => self.draw_in(locales::TR_TR, real, rng),
            FakeLocale::ZhCn => self.draw_in(locales::ZH_CN, real, rng),
        }
    }

    /// For an e-mail address, this draws only the part before the `@`.
    fn draw_in<L: Data + Copy>(&self, locale: L, real: &str, rng: &mut ChaCha8Rng) -> String
    where
        String: Dummy<CityName<L>>,
    {
        match self.kind {
            FakeKind::Name => Name(locale).fake_with_rng(rng),
            FakeKind::FirstName => FirstName(locale).fake_with_rng(rng),
            FakeKind::LastName => LastName(locale).fake_with_rng(rng),
            FakeKind::Email => {
                let names: [&str; 2] =
                    [FirstName(locale).fake_with_rng(rng), LastName(locale).fake_with_rng(rng)];
                match names
                    .map(|name| name.replace(|letter: char| !letter.is_ascii_alphabetic(), "").to_lowercase())
                {
                    [first, last] if first.is_empty() || last.is_empty() => {
                        format!("user{}", rng.random_range(0..100_000u32))
                    }
                    names => names.join("."),
                }
            }
            FakeKind::Phone if self.locale == FakeLocale::En => {
                format!("{}-555-01{:02}", rng.random_range(201..1000u32), rng.random_range(0..100u32))
            }
            FakeKind::Phone => PhoneNumber(locale).fake_with_rng(rng),
            FakeKind::Street => {
                let (number, street): (u32, String) =
                    (rng.random_range(1..1000), StreetName(locale).fake_with_rng(rng));
                match self.locale {
                    FakeLocale::En | FakeLocale::FrFr => format!("{number} {street}"),
                    FakeLocale::DeDe | FakeLocale::NlNl
                        if let Some((name, suffix)) = street.rsplit_once(' ') =>
                    {
                        format!("{name}{} {number}", suffix.to_lowercase())
                    }
                    _ => format!("{street} {number}"),
                }
            }
            // Some of the crate's Dutch templates are left unfilled.
            FakeKind::City => std::iter::repeat_with(|| CityName(locale).fake_with_rng::<String, _>(rng))
                .find(|city| !city.contains('{'))
                .unwrap_or_default(),
            FakeKind::Postcode => {
                let fill = |slot| match slot {
                    '#' => rng.random_range('0'..='9'),
                    '^' => rng.random_range('1'..='9'),
                    '$' => rng.random_range('A'..='Z'),
                    other => other,
                };
                L::ADDRESS_POSTCODE_FORMATS[0].chars().map(fill).collect()
            }
            FakeKind::Company => CompanyName(locale).fake_with_rng(rng),
            FakeKind::Text => {
                let (mut words, mut length) = (Vec::new(), 0);
                while length < real.len() {
                    length += words.push_mut(Word(locale).fake_with_rng::<&str, _>(rng)).len() + 1;
                }
                words.join(" ")
            }
            FakeKind::Ip if self.is_unique => {
                Ipv6Addr::from(0x2001_0db8 << 96 | rng.random::<u128>() >> 32).to_string()
            }
            FakeKind::Ip if real.contains(':') => {
                Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, rng.random()).to_string()
            }
            FakeKind::Ip => {
                let [a, b, c] =
                    [[192, 0, 2], [198, 51, 100], [203, 0, 113]][rng.random_range(0..3u32) as usize];
                Ipv4Addr::new(a, b, c, rng.random_range(1..255)).to_string()
            }
        }
    }

    fn text(&self, real: &str) -> String {
        // Values that a case-insensitive column treats as equal must stay equal, unless `unique` is set.
        let real_value = if self.is_unique { Value::from(real) } else { real.to_lowercase().into() };
        let is_email = self.kind == FakeKind::Email;
        let mut rng = ChaCha8Rng::from_seed(self.key.digest("fake", &[&real_value]));
        let mut suffix = String::new();
        if self.is_unique && self.kind != FakeKind::Ip {
            let token = self.key.number("fake token", &[&real_value]);
            suffix.push(if is_email { '.' } else { ' ' });
            suffix.extend(
                (0..TOKEN_CHARACTERS)
                    .filter_map(|position| char::from_digit((token >> (5 * position)) as u32 % 32, 32)),
            );
        }
        if is_email {
            suffix.push_str(DOMAINS[rng.random_range(0..3u32) as usize]);
        }
        let (max_characters, mut drawn) = (self.max_length - suffix.len(), String::new());
        for _ in 0..MAX_DRAWS {
            drawn = self.draw(real, &mut rng);
            if !same_name(&drawn, real)
                && (self.kind == FakeKind::Text || drawn.chars().count() <= max_characters)
            {
                break;
            }
        }
        if let Some((end, _)) = drawn.char_indices().nth(max_characters) {
            drawn.truncate(drawn[..end].trim_end_matches([' ', '.', '-']).len());
        }
        drawn + &suffix
    }
}

impl Mask for FakeValues {
    fn mask(&self, value: &Value<'_>, _: &Value<'_>) -> Masked {
        let digits =
            || self.text(&value.borrowed().into_text()).replace(|other: char| !other.is_ascii_digit(), "");
        let too_large = |_| Fault::new("mask", "the made-up number doesn't fit the field's type; use `fpe`");
        let is_numeric_kind = matches!(self.kind, FakeKind::Phone | FakeKind::Postcode);
        match value {
            Value::String(text) => Ok(self.text(text).into()),
            Value::Integer(_) if is_numeric_kind => digits().parse().map(Value::Integer).map_err(too_large),
            Value::Long(_) if is_numeric_kind => digits().parse().map(Value::Long).map_err(too_large),
            other => Err(wrong_type("fake", "text", other)),
        }
    }
}
