//! The kinds of value that the generator makes.

use fake::{
    Fake, RngExt,
    faker::{
        address::en as address, company::en as company, internet::en as internet, lorem::en as lorem,
        name::en as name,
    },
};
use jiff::{SignedDuration, civil::date};
use pipeline_data::{Decimal, Value};
use rand_chacha::ChaCha8Rng;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum ValueKind {
    /// 1, 2, 3 and so on.
    Sequence,
    Uuid,
    FirstName,
    LastName,
    Name,
    /// On a domain reserved for examples.
    Email,
    /// In the range reserved for fiction.
    Phone,
    /// In a range that is never issued.
    Ssn,
    CreditCard,
    Street,
    City,
    Postcode,
    Country,
    Company,
    Text,
    /// From 0 to 999,999.
    Integer,
    /// From 0.00 to 9,999.99.
    Decimal,
    Boolean,
    /// From 2015 to 2024.
    Date,
    /// From 2015 to 2024.
    Datetime,
}

impl ValueKind {
    /// Makes the value for the record with this `number`, from 1.
    pub(super) fn make(self, number: u64, rng: &mut ChaCha8Rng) -> Value<'static> {
        let mut below = |limit: i64| rng.random_range(0..limit);
        let mut moment = || {
            date(2015, 1, 1).at(0, 0, 0, 0).saturating_add(SignedDuration::from_secs(below(3653 * 86_400)))
        };
        let text: String = match self {
            Self::Sequence => return (number as i64).into(),
            Self::Date => return Value::Date(moment().date()),
            Self::Datetime => return moment().into(),
            Self::Integer => return below(1_000_000).into(),
            Self::Decimal => return Decimal::new(below(1_000_000).into(), 2).into(),
            Self::Boolean => return (below(2) == 1).into(),
            Self::Phone => format!("{}-555-01{:02}", 201 + below(799), below(100)),
            Self::Ssn => format!("9{:02}-00-{:04}", below(100), below(10_000)),
            Self::CreditCard => {
                format!("9{:03}-{:04}-{:04}-{:04}", below(1000), below(10_000), below(10_000), below(10_000))
            }
            Self::Street => {
                format!("{} {}", 1 + below(9999), address::StreetName().fake_with_rng::<String, _>(rng))
            }
            Self::Uuid => uuid::Builder::from_random_bytes(rng.random()).into_uuid().to_string(),
            Self::FirstName => name::FirstName().fake_with_rng(rng),
            Self::LastName => name::LastName().fake_with_rng(rng),
            Self::Name => name::Name().fake_with_rng(rng),
            Self::Email => internet::SafeEmail().fake_with_rng(rng),
            Self::City => address::CityName().fake_with_rng(rng),
            Self::Postcode => address::ZipCode().fake_with_rng(rng),
            Self::Country => address::CountryName().fake_with_rng(rng),
            Self::Company => company::CompanyName().fake_with_rng(rng),
            Self::Text => lorem::Sentence(4..12).fake_with_rng(rng),
        };
        text.into()
    }
}
