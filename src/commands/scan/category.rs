//! The kinds of personal data.

use pipeline_masking::PersonalDataKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Category {
    Email,
    Iban,
    Card,
    Ssn,
    Ip,
    Phone,
    Street,
    BirthDate,
    /// Another date in a person's life.
    LifeEvent,
    FirstName,
    LastName,
    Name,
    UserName,
    Company,
    City,
    Postcode,
    Coordinate,
    Identifier,
    Password,
    Secret,
    Url,
    Pay,
    /// Health, and the other data that laws single out, such as religion.
    Health,
    FreeText,
    Binary,
    /// It repeats other columns, as a slug or a search vector does.
    Derived,
    Document,
    KeyValue,
    Unknown,
}

impl Category {
    pub(super) fn of_shape(shape: PersonalDataKind) -> Self {
        match shape {
            PersonalDataKind::Email => Self::Email,
            PersonalDataKind::Iban => Self::Iban,
            PersonalDataKind::Card => Self::Card,
            PersonalDataKind::Ssn => Self::Ssn,
            PersonalDataKind::Ip => Self::Ip,
            PersonalDataKind::Phone => Self::Phone,
            PersonalDataKind::Street => Self::Street,
        }
    }

    /// Whether a value's form only hints at the category, so that harmless values have it too.
    pub(super) fn is_guessed(self) -> bool {
        matches!(
            self,
            Self::BirthDate
                | Self::FirstName
                | Self::LastName
                | Self::Name
                | Self::Identifier
                | Self::Coordinate
        )
    }

    pub(super) fn may_be_a_number(self) -> bool {
        use Category::*;
        matches!(
            self,
            Card | Ssn
                | Ip
                | Phone
                | BirthDate
                | LifeEvent
                | Postcode
                | Coordinate
                | Identifier
                | Password
                | Secret
                | Pay
                | Health
        )
    }

    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Email => "e-mail",
            Self::Iban => "IBAN",
            Self::Card => "card number",
            Self::Ssn => "SSN",
            Self::Ip => "IP address",
            Self::Phone => "phone",
            Self::Street => "street address",
            Self::BirthDate => "birth date",
            Self::LifeEvent => "personal date",
            Self::FirstName => "first name",
            Self::LastName => "last name",
            Self::Name => "name",
            Self::UserName => "user name",
            Self::Company => "company",
            Self::City => "city",
            Self::Postcode => "postcode",
            Self::Coordinate => "coordinates",
            Self::Identifier => "identifier",
            Self::Password => "password",
            Self::Secret => "secret",
            Self::Url => "URL",
            Self::Pay => "pay",
            Self::Health => "health or the like",
            Self::FreeText => "free text",
            Self::Binary => "bytes",
            Self::Derived => "derived",
            Self::Document => "JSON",
            Self::KeyValue => "key/value",
            Self::Unknown => "unknown",
        }
    }
}
