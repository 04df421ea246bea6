//! The kinds of personal data, and the names that suggest each.

use heck::ToSnakeCase;
use pipeline_data::wildcard_match;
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
    FirstName,
    LastName,
    Name,
    City,
    Postcode,
    Identifier,
    Secret,
    FreeText,
    Binary,
    Keys,
}

/// For each category, the words or runs of words that suggest it in a column's name. The first match decides.
const HINTS: [(Category, &str); 16] = [
    (Category::Email, "*email* e_mail mail_address"),
    (Category::Iban, "iban"),
    (Category::Card, "card cards card_number card_no cardnumber creditcard cc cc_number ccn pan"),
    (
        Category::Ssn,
        "ssn* *ssn ssnumber social_security socialsecurity* socsec* nino national_id national_insurance",
    ),
    (Category::Ip, "ip ipv4 ipv6 ipaddress remote_addr"),
    (Category::Phone, "*phone* tel mobile cell fax msisdn"),
    (Category::BirthDate, "dob birth* *birth born"),
    (Category::FirstName, "first_name *firstname fname given_name givenname forename middle_name nickname"),
    (Category::LastName, "last_name *lastname lname surname family_name familyname maiden_name"),
    (Category::City, "city town"),
    (Category::Postcode, "zip zipcode postcode postal_code post_code"),
    (Category::Street, "street address addr address_line"),
    (Category::Secret, "*password* passwd pwd secret token api_key cvv cvc pin"),
    (
        Category::Identifier,
        "passport licence license dl_number taxpayer_id tax_id taxid tin vat account_number account_no routing_number mrn username user_name login",
    ),
    (Category::Name, "full_name fullname display_name cardholder holder"),
    (Category::FreeText, "note notes comment comments remarks description message body bio memo feedback"),
];

/// A column called `name` holds a person's name if its table, or its prefix, is one of these words.
const PEOPLE: &str = "customer* client* user* patient* employee* person* people contact* member* staff student* doctor* owner* author* \
    recipient* sender* driver* guest* manager* spouse* parent guardian* applicant* subscriber*";

/// A column whose name ends in one of these words describes personal data rather than holding it, as `email_verified`
/// does.
const ABOUT: &str = "id type kind status count verified confirmed enabled flag at on country state brand format length year month";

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

    /// The category that a column's name suggests. `owner` names the table, or the parent of a nested value.
    pub(super) fn of_name(owner: &str, name: &str) -> Option<Self> {
        let name = name.trim_end_matches(|last: char| last.is_ascii_digit()).to_snake_case();
        let (last, padded) = (name.rsplit('_').next().unwrap_or_default(), format!("_{name}_"));
        let is_about = ABOUT.split(' ').any(|word| word == last);
        let has = |word: &str| {
            padded.contains(&format!("_{word}_"))
                || (word.contains('*') && name.split('_').any(|own| wildcard_match(word, own)))
        };
        let hints = |(category, words): &&(Self, &str)| {
            let says_when = *category == Self::BirthDate && matches!(last, "at" | "on");
            let is_place = *category == Self::BirthDate && matches!(last, "city" | "town");
            words.split(' ').any(|word| has(word) && (!is_about || word.ends_with(last) || says_when))
                && !is_place
        };
        let is_of_people = |text: &str| {
            text.split('_').any(|word| PEOPLE.split_whitespace().any(|pattern| wildcard_match(pattern, word)))
        };
        let is_name =
            last == "name" && is_of_people(&if name == last { owner.to_snake_case() } else { name.clone() });
        HINTS.iter().find(hints).map(|(category, _)| *category).or(is_name.then_some(Self::Name))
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
            Self::FirstName => "first name",
            Self::LastName => "last name",
            Self::Name => "name",
            Self::City => "city",
            Self::Postcode => "postcode",
            Self::Identifier => "identifier",
            Self::Secret => "secret",
            Self::FreeText => "free text",
            Self::Binary => "bytes",
            Self::Keys => "data in JSON keys",
        }
    }
}
