//! Connection strings of the form `key=value;key=value`: ADO's, JDBC's for SQL Server, and ODBC's.

use regex::regex;

/// The keys by which ADO names a server.
pub(crate) const HOST_KEYS: [&str; 6] =
    ["server", "datasource", "address", "addr", "networkaddress", "servername"];

/// Each key as it is written, with its value taken out of any quotes or braces.
pub(crate) fn pairs(mut text: &str) -> Result<Vec<(String, String)>, String> {
    let pair = regex!(
        r#"^[\s;]*([^=;]*[^=;\s])\s*=\s*(\{(?:[^}]|\}\})*\}|"(?:[^"]|"")*"|'(?:[^']|'')*'|[^;]*?)\s*(?:;[\s;]*|$)"#
    );
    let mut pairs = Vec::new();
    while !text.is_empty() {
        let malformed = "the connection string is malformed; it is `key=value;key=value`, with braces around a value that holds a `;`";
        let (whole, [key, value]) = pair.captures(text).ok_or(malformed)?.extract();
        let unquoted = [('{', '}'), ('"', '"'), ('\'', '\'')].into_iter().find_map(|(open, close)| {
            Some(
                value
                    .strip_prefix(open)?
                    .strip_suffix(close)?
                    .replace(&format!("{close}{close}"), &close.to_string()),
            )
        });
        pairs.push((key.to_owned(), unquoted.unwrap_or_else(|| value.to_owned())));
        text = &text[whole.len()..];
    }
    Ok(pairs)
}

/// A key without its spaces, in lower case.
pub(crate) fn normal_key(key: &str) -> String {
    key.replace(' ', "").to_ascii_lowercase()
}

/// Whether the text is an ADO connection string, which has no scheme.
pub(crate) fn is_ado(text: &str) -> bool {
    text.split(';')
        .filter_map(|pair| pair.split_once('='))
        .any(|(key, _)| HOST_KEYS.contains(&normal_key(key).as_str()))
}
