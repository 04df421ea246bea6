//! `constant` and `password`, which give every row the same value, and so need no key.

use pipeline_data::{Conversion, Fault, HashAlgorithm, Value};
use regex::regex;

use crate::{Mask, Masked, wrong_type};

/// Gives its value, in the type of the one that it replaces. Bytes are given as hex digits.
pub struct Constant(pub Value<'static>);

impl Mask for Constant {
    fn mask(&self, value: &Value<'_>, _: &Value<'_>) -> Masked {
        let unfit =
            || Fault::new("mask", format!("the rule's `value` cannot take the place of a {}", value.kind()));
        match (value, value.scalar_type()) {
            (Value::Bytes(_), _) => {
                Ok(Value::Bytes(hex::decode(&*self.0.borrowed().into_text()).map_err(|_| unfit())?.into()))
            }
            (_, Some(kind)) => {
                Ok(Conversion::to(kind).value(self.0.clone()).map_err(|_| unfit())?.into_owned())
            }
            (_, None) => Err(unfit()),
        }
    }
}

const PASSWORD: &str = "password";

/// How the hashes of each scheme start, and the hash of [`PASSWORD`] in that scheme.
const HASHES: [(&str, &str); 10] = [
    ("$2", "$2b$10$qJuITxLq38Tbh4vFvYdk7e6MtHCIu9pQqH2/SInrVlG7HKOjZ2.Wa"),
    (
        "$argon2id$",
        "$argon2id$v=19$m=19456,t=2,p=1$fe7RMv8sg4h5hobL9RZ9fg$a5wa+iQjnYKIqX14oqKroTaRlb8EeyWjWlEw7AR5c9I",
    ),
    (
        "$argon2i$",
        "$argon2i$v=19$m=19456,t=2,p=1$GL1MPJ10aIhKorh0JR4RFQ$9RbjQzfkonKKYVCEYeRFqYYP4bB3ADcA97F6pbc5qR0",
    ),
    ("pbkdf2_sha256$", "pbkdf2_sha256$10000$QFNgT06RVxxv$BEZfKkN5IiUoBxr2OHbkBzrtpQA4P3PSQEnPwPGppjA="),
    (
        "pbkdf2:sha256",
        "pbkdf2:sha256:10000$pipeline$5cb7a1fc1301b96445ec3116b19b7f71580f0000784c5e62219b522a41b8b15d",
    ),
    (
        "scrypt:",
        "scrypt:32768:8:1$pipeline$4f36f0c6c9fd0fc0cef90ec8d0cc27491ff95c38342ccc56b99614fa4e864c85d4584a430c8c24481c4c1cbaccf7f97e63079e2c83093319d3446541f4fd64dc",
    ),
    ("$P$", "$P$B8X/DitYf75Hz1pD04bz8Dkv0eaZt1/"),
    ("$1$", "$1$6E0Xf3l8$TAf2NZqUUax0oBUeNppGD/"),
    ("$5$", "$5$p4yOqh9jT461xKQH$gC8NYvFeuxFreYs51nNgvnoLDplaxVbp1NN.2CqWMbC"),
    (
        "$6$",
        "$6$8P.FFEheX59.fJJY$MSOkXm5mAaQxxt063kDU4pmBJv6T6QG2830NtYOjnOv1HSvobiH5P8yP5UjwUxaY26yRCqpFjJ0caBy2yMoQE/",
    ),
];

/// Replaces a password's hash with the hash of the word `password` in the same scheme, so that developers can log in.
pub struct KnownPassword;

/// The start of the text that stays, and the rest of the known hash. A framework may put its own name for the scheme
/// before the hash, as in `{bcrypt}$2a$…`.
fn split_scheme(text: &str) -> Option<(&str, &'static str)> {
    let label = regex!(r"^(\{(bcrypt|argon2|CRYPT)\}|argon2|bcrypt\$)?").find(text)?.end();
    let (start, hash) = HASHES.iter().find(|(start, _)| text[label..].starts_with(start))?;
    // The variants of bcrypt give the same hash of so plain a word.
    let kept = if *start == "$2" { regex!(r"^\$2[aby]\$").find(&text[label..])?.end() } else { 0 };
    Some((&text[..label + kept], &hash[kept..]))
}

fn plain_digest(text: &str) -> Option<HashAlgorithm> {
    text.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(())?;
    Some(match text.len() {
        32 => HashAlgorithm::Md5,
        40 => HashAlgorithm::Sha1,
        64 => HashAlgorithm::Sha256,
        128 => HashAlgorithm::Sha512,
        _ => return None,
    })
}

/// Whether the text has the form of a password's hash.
pub fn is_password_hash(text: &str) -> bool {
    let other_scheme = regex!(r"(?-u)^(\$[\w-]{1,16}\$|\{[A-Za-z\d-]{3,12}\}|\w{3,16}\$)[!-~]{16,}$");
    text.len() >= 20 && (split_scheme(text).is_some() || other_scheme.is_match(text))
}

impl Mask for KnownPassword {
    fn mask(&self, value: &Value<'_>, _: &Value<'_>) -> Masked {
        let known = |text: &str| match (split_scheme(text), plain_digest(text)) {
            (Some((kept, hash)), _) => format!("{kept}{hash}"),
            (_, Some(algorithm)) => hex::encode(algorithm.digest(PASSWORD.as_bytes())),
            _ => PASSWORD.to_owned(),
        };
        match value {
            Value::String(text) => Ok(known(text).into()),
            Value::Bytes(bytes) => {
                Ok(Value::Bytes(known(&String::from_utf8_lossy(bytes)).into_bytes().into()))
            }
            other => Err(wrong_type("password", "text and bytes", other)),
        }
    }
}
