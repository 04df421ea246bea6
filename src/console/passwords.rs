//! Recognises secrets: by a name, or by their place in a connection. It works on templates and on malformed text too.

use std::{ops::Range, sync::LazyLock};

use heck::ToSnakeCase;
use regex::Regex;

const PARTS: [&str; 12] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "credential",
    "apikey",
    "accesskey",
    "privatekey",
    "maskkey",
    "signingkey",
    "encryptionkey",
    "authorization",
];
/// These count only as whole words, unlike in `passenger`.
const WORDS: [&str; 5] = ["pass", "pw", "pwd", "token", "salt"];

/// Each has the groups `value`, and perhaps `key`.
const PATTERNS: [&str; 4] = [
    // Up to the last `@`, in case the password has one that is not encoded.
    r"://(?:\$\{[^}]*\}|[^:/\s{\[])*:(?<value>\S*|[^@/\n]*)@",
    r"(?i)oracle:\w+:[^/@\s]+/(?<value>\S*)@",
    r"[?&](?<key>[\w-]+)=(?<value>[^&]*)",
    r#"(?i)(?:^|[;:])\s*(?<key>[\w .-]*(?:pass|pw|secret|token|key|credential)[\w .-]*)=\s*(?<value>\{(?:[^}]|\}\})*\}|"(?:[^"]|"")*"|'(?:[^']|'')*'|[^;]*)"#,
];

pub(super) fn is_secret_name(name: &str) -> bool {
    let name = name.to_snake_case();
    let (joined, names_a_source) = (name.replace('_', ""), name.ends_with("_env") || name.ends_with("_file"));
    !names_a_source
        && (PARTS.iter().any(|part| joined.contains(part))
            || name.split('_').any(|word| WORDS.contains(&word)))
}

/// Elsewhere `token = 1` is more likely a line of a script.
pub(super) fn looks_like_connection(text: &str) -> bool {
    let text = text.to_lowercase();
    ["://", "odbc:", "jdbc:", "server=", "data source=", "dsn=", "driver="]
        .iter()
        .any(|sign| text.contains(sign))
}

/// The passwords in a URL or a connection string, in order and without overlaps.
pub(super) fn find(text: &str) -> Vec<Range<usize>> {
    static COMPILED: LazyLock<Result<Vec<Regex>, regex::Error>> =
        LazyLock::new(|| PATTERNS.into_iter().map(Regex::new).collect());
    let Ok(patterns) = &*COMPILED else { return std::iter::once(0..text.len()).collect() };
    let mut found: Vec<Range<usize>> = (patterns.iter().flat_map(|pattern| pattern.captures_iter(text)))
        .filter(|groups| groups.name("key").is_none_or(|key| is_secret_name(key.as_str())))
        .filter_map(|groups| Some(with_its_rest(text, groups.name("value")?.range())))
        .filter(|range| !range.is_empty())
        .collect();
    found.sort_by_key(|range| range.start);
    found.dedup_by(|later, earlier| {
        let overlaps = later.start <= earlier.end;
        earlier.end = if overlaps { earlier.end.max(later.end) } else { earlier.end };
        overlaps
    });
    found
}

/// What follows a `;` or a `&` and is no `key=value` is more of a password that should have been quoted.
fn with_its_rest(text: &str, value: Range<usize>) -> Range<usize> {
    let Some(rest) = text[value.end..].strip_prefix([';', '&']) else { return value };
    let pieces = rest.split([';', '&']).take_while(|piece| !piece.trim().is_empty() && !piece.contains('='));
    value.start..value.end + pieces.map(|piece| piece.len() + 1).sum::<usize>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passwords_are_found_in_every_kind_of_connection() {
        let cases: [(&str, &[&str]); 13] = [
            ("postgres://etl:hunter2@db:5432/sales", &["hunter2"]),
            ("postgres://etl:a@b/c#d@db/sales", &["a@b/c#d"]),
            ("postgres://etl:two words@db/sales", &["two words"]),
            ("mysql://db/crm?user=etl&password=a&b&sslmode=require", &["a&b"]),
            ("odbc:DSN=dw;UID=etl;PWD={a;b}}c};Dialect=oracle", &["{a;b}}c}"]),
            ("odbc:PWD=a;DSN=dw;AuthToken=b", &["a", "b"]),
            ("Server=db; Password = a;b;Database=sales;", &["a;b"]),
            ("jdbc:sqlserver://db;user=etl;password='a;b=c'", &["'a;b=c'"]),
            ("jdbc:oracle:thin:scott/tiger@db", &["tiger"]),
            ("postgres://${pipeline:user()}:${PW}@db/sales", &["${PW}"]),
            ("postgres://${pipeline:user()}@db:5432/sales", &[]),
            ("odbc:DSN=dw;password_env=DB_PASSWORD", &[]),
            ("sqlite:out/${str:toLower(ENV)}/eu.db", &[]),
        ];
        for (text, expected) in cases {
            assert_eq!(
                find(text).into_iter().map(|range| &text[range]).collect::<Vec<_>>(),
                expected,
                "{text}"
            );
        }
    }

    #[test]
    fn a_name_is_secret_by_its_words() {
        for name in ["DB_PASSWORD", "PGPASSWORD", "dbPass", "API_KEY", "PIPELINE_MASK_KEY", "MYSQL_PWD"] {
            assert!(is_secret_name(name), "{name}");
        }
        for name in ["PASSENGERS", "PRIMARY_KEY", "password_file", "DB"] {
            assert!(!is_secret_name(name), "{name}");
        }
    }
}
