//! Finds the secrets that the text around them gives away. It works on templates and on malformed text too.

use std::ops::Range;

use regex::{Regex, regex};

use super::names::{NameKind, is_secret_name};

#[derive(Clone, Copy, PartialEq)]
pub enum TextKind {
    /// The whole text is a URL or a connection string, so a password may run as far as the syntax allows.
    /// A secret's range includes its quotes or braces, and a `${...}` in a password's place is reported too.
    Connection,
    /// Any text, such as a script, SQL or a description. A range is exactly the secret, so that a parameter can take
    /// its place. A `${...}` is not reported.
    Free,
}

/// Whether text of no known type should be searched as a [`TextKind::Connection`].
pub fn looks_like_connection(text: &str) -> bool {
    regex!(r"(?i)://|odbc:|jdbc:|server=|data source=|dsn=|driver=").is_match(text)
}

/// Where the secrets are, in order and without overlaps.
pub fn find_secrets(text: &str, kind: TextKind) -> Vec<Range<usize>> {
    let own_patterns = match kind {
        TextKind::Connection => connection_patterns(),
        TextKind::Free => free_text_patterns(),
    };
    let mut found: Vec<Range<usize>> = Vec::new();
    for secret in own_patterns.into_iter().chain(common_patterns()).flat_map(|pattern| matches(pattern, text))
    {
        match kind {
            TextKind::Connection => found.push(with_unquoted_rest(text, secret)),
            TextKind::Free if text[secret.clone()].starts_with("${") => {}
            // An earlier pattern knows better where the secret ends.
            TextKind::Free
                if found.iter().any(|known| known.start < secret.end && secret.start < known.end) => {}
            TextKind::Free => found.push(secret),
        }
    }
    found.retain(|range| !range.is_empty());
    found.sort_by_key(|range| range.start);
    found.dedup_by(|later, earlier| {
        let overlaps = later.start <= earlier.end;
        if overlaps {
            earlier.end = earlier.end.max(later.end);
        }
        overlaps
    });
    found
}

/// A pattern's secret is the last of its groups that matched. If it has a group `name`, that must be a secret's name.
fn matches(pattern: &Regex, text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let mut start = 0;
    while let Some(groups) = pattern.captures_at(text, start)
        && let Some(secret) = groups.iter().flatten().last()
    {
        // A match may include the start of the next option, so the search goes on from the secret's own end.
        start = secret.end();
        if groups.name("name").is_none_or(|name| is_secret_name(name.as_str(), NameKind::Parameter)) {
            found.push(secret.range());
        }
    }
    found
}

/// Secrets whose form is unmistakable in any text.
fn common_patterns() -> Vec<&'static Regex> {
    vec![
        regex!(r"(?i)oracle:\w+:[^/@\s]+/(\S*)@"),
        regex!(r"\bBearer +([\w.~+/=-]{12,})|\bBasic +([A-Za-z0-9+/]{14,}={0,2})"),
        regex!(r"\b(A[KS]IA[A-Z0-9]{16})\b|hooks\.slack\.com/services/([\w/]+)"),
        regex!(r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----\s*(.+?)\s*-----END"),
    ]
}

fn connection_patterns() -> Vec<&'static Regex> {
    vec![
        // A password before the host. It runs up to the last `@`, in case it holds an `@` that is not encoded.
        regex!(r"://(?:\$\{[^}]*\}|[^:/\s{\[])*:(\S*|[^@/\n]*)@"),
        // An option of a URL.
        regex!(r"[?&](?<name>[\w-]+)=([^&]*)"),
        regex!(r"(?i)[?&](?:sig|[\w-]*signature)=([^&]*)"),
        // An option among `;`, which may be in braces or quotes.
        regex!(
            r#"(?i)(?:^|[;:])\s*(?<name>[\w .-]*(?:pass|pw|secret|token|key|credential)[\w .-]*)=\s*(\{(?:[^}]|\}\})*\}|"(?:[^"]|"")*"|'(?:[^']|'')*'|[^;]*)"#
        ),
    ]
}

fn free_text_patterns() -> Vec<&'static Regex> {
    vec![
        // An assignment, in a script, in JSON or in SQL.
        regex!(
            r#"(?i)(?:pass(?:word|wd|phrase)|pwd|secret|token|(?:secret|api|access|account|private)[_-]?key)["']?\]?\s*[:=]{1,2}\s*(?:"((?:[^"\\\n]|\\.)+)"|'((?:[^'\\\n]|\\.)+)')"#
        ),
        // An option among `;`, whose value may hold spaces.
        regex!(
            r#"(?im);\s*\w*(?:password|pwd|secret|token|accountkey|accesskey)\s*=\s*(?:\{((?:[^}]|\}\})+)\}|([^\s"'{][^"'\n]*?)(?:;\s*[\w ]+=|;?(?:["']\s*[,;)]|["']?$)))"#
        ),
        // An option of a URL. It runs up to the next option, since a password may hold an `&` that is not encoded.
        regex!(
            r#"(?i)(?:[?&:,/][\w-]*(?:password|pwd|secret|token|key|sig|signature)|(?:^|[\s"'])[\w-]*(?:password|pwd))=([^\s"']\S*?)(?:[&;,]\w+=|["'][,;)]*(?:\s|$)|\s|$)"#
        ),
        // A password before the host, up to the last `@` that is in no option. Digits that end in `/`, `?` or `;` are
        // a port instead.
        regex!(
            r#"://[^\s/:@;?]*:((?:\d+|\d*[^\s\d/?;]\S*?|/\S*?)(?:@[^\s@="']*)*)@[\w.\-\[\]${}]+(?:[:/?;,\s"']|$)"#
        ),
    ]
}

/// Text that follows a `;` or a `&` and is no `key=value` is the rest of a password that should have been quoted.
fn with_unquoted_rest(text: &str, secret: Range<usize>) -> Range<usize> {
    let Some(rest) = text[secret.end..].strip_prefix([';', '&']) else { return secret };
    let pieces = rest.split([';', '&']).take_while(|piece| !piece.trim().is_empty() && !piece.contains('='));
    secret.start..secret.end + pieces.map(|piece| piece.len() + 1).sum::<usize>()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(text: &str, kind: TextKind) -> Vec<&str> {
        find_secrets(text, kind).into_iter().map(|range| &text[range]).collect()
    }

    #[test]
    fn a_secret_in_free_text_ends_before_its_separator() {
        for text in
            ["Server=h; Password=hunter22; Database=x", "jdbc:sqlserver://h; password={hunter22};user=u"]
        {
            assert_eq!(found(text, TextKind::Free), ["hunter22"], "{text}");
        }
    }

    #[test]
    fn passwords_are_found_in_every_kind_of_connection() {
        for (text, expected) in [
            ("postgres://etl:hunter2@db:5432/sales", vec!["hunter2"]),
            ("postgres://etl:a@b/c#d@db/sales", vec!["a@b/c#d"]),
            ("postgres://etl:two words@db/sales", vec!["two words"]),
            ("mysql://db/crm?user=etl&password=a&b&sslmode=require", vec!["a&b"]),
            ("odbc:DSN=dw;UID=etl;PWD={a;b}}c};Dialect=oracle", vec!["{a;b}}c}"]),
            ("odbc:PWD=a;DSN=dw;AuthToken=b", vec!["a", "b"]),
            ("Server=db; Password = a;b;Database=sales;", vec!["a;b"]),
            ("jdbc:sqlserver://db;user=etl;password='a;b=c'", vec!["'a;b=c'"]),
            ("jdbc:oracle:thin:scott/tiger@db", vec!["tiger"]),
            ("postgres://${pipeline:user()}:${PW}@db/sales", vec!["${PW}"]),
            ("https://h/a.csv?sv=1&sig=abc", vec!["abc"]),
            ("Bearer abc.def.ghi.jkl", vec!["abc.def.ghi.jkl"]),
            ("postgres://${pipeline:user()}@db:5432/sales", vec![]),
            ("odbc:DSN=dw;password_env=DB_PASSWORD", vec![]),
            ("mysql://db/crm?password=&user=etl", vec![]),
            ("sqlite:out/${str:toLower(ENV)}/eu.db", vec![]),
            ("s3://lake/date_key=2024/*.csv", vec![]),
        ] {
            assert_eq!(found(text, TextKind::Connection), expected, "{text}");
        }
    }

    #[test]
    fn finds_the_whole_of_a_secret_in_text() {
        for (text, expected) in [
            ("jdbc:mysql://h/db?user=u&password=a&b!&useSSL=true", vec!["a&b!"]),
            ("https://h/x?api_key=k1&token=t2", vec!["k1", "t2"]),
            ("postgres://u:p@ss/w@h:5432/db", vec!["p@ss/w"]),
            ("postgres://u:p@h/db?user=me@server.example", vec!["p"]),
            ("postgres://u:1234@h/db", vec!["1234"]),
            ("postgres://h:5432/db?user=me@server.example", vec![]),
            ("jdbc:sqlserver://h;password={a;b}}c};user=u", vec!["a;b}}c"]),
            ("jdbc:sqlserver://h;password=two words;user=u", vec!["two words"]),
            ("jdbc:sqlserver://h;user=u;password=last;", vec!["last"]),
            ("jdbc:teradata://h/USER=u,PASSWORD=tera,TMODE=ANSI", vec!["tera"]),
            ("jdbc:oracle:thin:scott/tiger@h:1521/x", vec!["tiger"]),
            ("connect(user='u', password='it\\'s')", vec!["it\\'s"]),
            ("connect('host=h password=pg')", vec!["pg"]),
            (r#"{"client_secret": "s3"}"#, vec!["s3"]),
            ("Bearer abc.def.ghi.jkl", vec!["abc.def.ghi.jkl"]),
            ("password = record.value['password']", vec![]),
            ("SELECT * FROM a JOIN b ON a.token=b.token", vec![]),
            ("mysql://h/db?password=${PASSWORD}", vec![]),
        ] {
            assert_eq!(found(text, TextKind::Free), expected, "{text}");
        }
    }
}
