//! Classifies SQL Server's errors. Many of its messages quote the value at fault, so few are passed on.

use pipeline_table::rows::Violation;
use tiberius::error::{Error, IoErrorKind};

use crate::sql::core::SqlError;

/// The name in quotes that follows the marker. Any value comes later in the message.
fn named_after<'a>(marker: &str, message: &'a str) -> Option<&'a str> {
    message.split_once(marker)?.1.trim_start().strip_prefix(['\'', '"'])?.split(['\'', '"']).next()
}

pub(in crate::sql) fn classify(code: u32, text: &str) -> SqlError {
    let detail = format!("SQL Server error {code}");
    let constraint = named_after(" constraint", text).or_else(|| named_after(" unique index", text));
    let named = constraint.map_or_else(|| detail.clone(), |name| format!("{detail}, constraint {name}"));
    let message = format!("{text} ({detail})");
    match code {
        2601 | 2627 => SqlError::refused(Violation::Duplicate, &named, None),
        515 => SqlError::refused(Violation::NotNull, &detail, named_after(" column", text)),
        547 if text.contains("CHECK") => SqlError::refused(Violation::Check, &named, None),
        547 => SqlError::refused(Violation::ForeignKey, &named, None),
        550 => SqlError::refused(Violation::Check, &detail, None),
        2628 => SqlError::refused(Violation::Value, &detail, named_after(", column", text)),
        // Conversions, overflows, rows and keys too long, and XML that is not well formed.
        220
        | 232
        | 235
        | 241..=245
        | 248
        | 295
        | 511
        | 1946
        | 8114
        | 8115
        | 8134
        | 8152
        | 8169
        | 9400..=9465
        | 9813 => SqlError::refused(Violation::Value, &detail, None),
        3609 | 50_000.. => SqlError::refused(Violation::Trigger, &detail, None),
        // Two runs made one table at once.
        2714 => SqlError::Transient(message),
        156 if text.to_uppercase().contains("'WITH'") => SqlError::Failed(format!(
            "{message}; a lookup or an incremental read puts its `query` inside another, where WITH cannot stand, so use a view or a subquery"
        )),
        208 => SqlError::MissingTable(message),
        // A deadlock, a lock wait, a snapshot conflict, a shutdown, a failover, and Azure's throttling.
        596
        | 983
        | 1204
        | 1205
        | 1222
        | 3960
        | 4221
        | 6005
        | 40143
        | 10928
        | 10929
        | 40197
        | 40501
        | 40613
        | 49918..=49920 => SqlError::Transient(message),
        // Syntax, names, rights, collations, logins and full disks: these quote the statement at most.
        100..=219
        | 229
        | 230
        | 257
        | 262
        | 402
        | 2812
        | 3933
        | 271..=273
        | 297
        | 300
        | 468
        | 544
        | 916
        | 1033
        | 1088
        | 1105
        | 1919
        | 2760
        | 4060
        | 4104
        | 8102
        | 8155
        | 8156
        | 9002
        | 11500..=11599
        | 18452..=18488 => SqlError::Failed(message),
        _ => {
            SqlError::Failed(format!("the statement failed with {detail}; sys.messages says what that means"))
        }
    }
}

/// No row is involved, so the server's own words are safe whatever the code.
pub(super) fn failed_login(error: Error) -> SqlError {
    match &error {
        Error::Server(answer) if !matches!(classify(answer.code(), ""), SqlError::Transient(_)) => {
            SqlError::Failed(format!("{} (SQL Server error {})", answer.message(), answer.code()))
        }
        _ => error.into(),
    }
}

impl From<Error> for SqlError {
    fn from(error: Error) -> Self {
        match error {
            Error::Server(answer) => classify(answer.code(), answer.message()),
            // A certificate that is refused arrives as invalid data.
            Error::Io { kind: IoErrorKind::InvalidData, message } | Error::Tls(message) => {
                Self::Failed(message)
            }
            Error::Io { message, .. } => Self::Transient(message),
            Error::BulkInput(_) | Error::Encoding(_) | Error::Utf8 | Error::Utf16 => {
                Self::Failed("a value could not be encoded for the server, or decoded from it".into())
            }
            other => Self::Failed(other.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_value_is_passed_on() {
        let cases = [
            (
                2627,
                "Violation of PRIMARY KEY constraint 'pk_t'. Cannot insert duplicate key in object 'dbo.t'. The duplicate key value is (CANARY).",
                "constraint pk_t",
            ),
            (
                2628,
                "String or binary data would be truncated in table 'd.dbo.t', column 'name'. Truncated value: 'CANARY'.",
                "Some(\"name\")",
            ),
            (
                245,
                "Conversion failed when converting the nvarchar value 'CANARY' to data type int.",
                "refused a value",
            ),
            (50_000, "CANARY is not allowed", "a trigger"),
            (6522, "A .NET Framework error occurred: CANARY", "error 6522"),
        ];
        for (code, text, kept) in cases {
            let sorted = format!("{:?}", classify(code, text));
            assert!(sorted.contains(kept) && !sorted.contains("CANARY"), "{sorted}");
        }
    }
}
