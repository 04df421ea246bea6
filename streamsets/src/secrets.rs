//! Tells what is a secret: by the name that it goes under, or by the text around it.

use std::ops::Range;

use heck::ToSnakeCase;
use regex::{Regex, regex};

fn secret_name() -> &'static Regex {
    regex!(
        r"(?x) pass(word|wd|phrase) | secret | token | credential | jaas | authorization | keytab
    | (private|account|access|api)_?key
    | (^|_)(pass|pwd?|auth|cookie|user_info|session_id)(_|$) | key(_id|_md5|_content|_pem)?(_?\d+)?$"
    )
}

/// Such a name says something about a secret, or speaks of another kind of key.
fn harmless_name() -> &'static Regex {
    regex!(
        r"(?x) _(mode|type|provider|url|algorithm|path|file|source|selection|method|field|column)$ | ^use_
    | (partition|primary|foreign|business|message|routing|row|sort|cache|group|object|lookup|join)_?key$"
    )
}

/// Each finds a secret as its first group that takes part.
fn secret_patterns() -> [&'static Regex; 8] {
    [
        // An assignment, in a script, in JSON or in SQL.
        regex!(
            r#"(?i)(?:pass(?:word|wd|phrase)|pwd|secret|token|(?:secret|api|access|account|private)[_-]?key)["']?\]?\s*[:=]{1,2}\s*(?:"((?:[^"\\\n]|\\.)+)"|'((?:[^'\\\n]|\\.)+)')"#
        ),
        // An option among `;`, whose value may hold spaces.
        regex!(
            r#"(?im);\s*\w*(?:password|pwd|secret|token|accountkey|accesskey)\s*=\s*(?:\{((?:[^}]|\}\})+)\}|([^\s"'{][^"'\n]*?)(?:;\s*[\w ]+=|;?(?:["']\s*[,;)]|["']?$)))"#
        ),
        // An option of a URL. It runs up to the next one, since a password may hold an `&` that was never encoded.
        regex!(
            r#"(?i)(?:[?&:,/][\w-]*(?:password|pwd|secret|token|key|sig|signature)|(?:^|[\s"'])[\w-]*(?:password|pwd))=([^\s"']\S*?)(?:[&;,]\w+=|["'][,;)]*(?:\s|$)|\s|$)"#
        ),
        // Before a host, up to the last `@` that is in no option. Digits that end in `/`, `?` or `;` are a port instead.
        regex!(
            r#"://[^\s/:@;?]*:((?:\d+|\d*[^\s\d/?;]\S*?|/\S*?)(?:@[^\s@="']*)*)@[\w.\-\[\]${}]+(?:[:/?;,\s"']|$)"#
        ),
        regex!(r"(?i)jdbc:oracle:\w+:[^\s/@]+/(\S+)@"),
        regex!(r"\bBearer +([\w.~+/=-]{12,})|\bBasic +([A-Za-z0-9+/]{14,}={0,2})"),
        regex!(r"\b(A[KS]IA[A-Z0-9]{16})\b|hooks\.slack\.com/services/([\w/]+)"),
        regex!(r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----\s*(.+?)\s*-----END"),
    ]
}

fn words(name: &str) -> String {
    name.rsplit('.').next().unwrap_or(name).to_snake_case()
}

/// Whether a setting or a parameter of this name holds a secret.
pub(crate) fn is_secret(name: &str) -> bool {
    let words = words(name);
    secret_name().is_match(&words) && !harmless_name().is_match(&words)
}

/// A property of a driver, such as `fs.azure.account.key.HOST`, may say what it is in any of its parts.
pub(crate) fn is_secret_property(name: &str) -> bool {
    is_secret(name) || is_secret(&name.replace('.', "_"))
}

/// Fields are often called `key`, so fewer of their names give a secret away.
pub(crate) fn is_secret_field(path: &str) -> bool {
    regex!(r"(?i)(?:pass(?:word|wd|phrase)|secret|token|api[_-]?key|authorization)'?$").is_match(path)
}

/// The other half of a login.
pub(crate) fn is_user(name: &str) -> bool {
    matches!(words(name).rsplit('_').next(), Some("user" | "username"))
}

/// Where the text spells out secrets, in order.
pub(crate) fn find_in(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::<Range<usize>>::new();
    for pattern in secret_patterns() {
        // A match ends with the start of the next option, so the search goes on from the secret's own end.
        let mut start = 0;
        while let Some(secret) =
            pattern.captures_at(text, start).and_then(|all| all.iter().skip(1).flatten().next())
        {
            start = secret.end();
            let overlaps = found.iter().any(|other| other.start < secret.end() && secret.start() < other.end);
            found.extend((!overlaps && !secret.as_str().starts_with("${")).then(|| secret.range()));
        }
    }
    found.sort_by_key(|range| range.start);
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knows_a_secret_by_its_name() {
        let secrets = "hikari.password awsSecretAccessKey awsAccessKeyId AWS_KEY db_pw DB_PASS sasl.jaas.config.token \
                       basicAuthUserInfo credentialsFileContent privateKeyPassphrase apikey X-Api-Key";
        secrets.split(' ').for_each(|name| assert!(is_secret(name), "{name}"));
        let others = "useCredentials credentialMode authType tokenUrl PRIMARY_KEY partitionKey passenger_count keyExpr";
        others.split(' ').for_each(|name| assert!(!is_secret(name), "{name}"));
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
            assert_eq!(
                Vec::from_iter(find_in(text).into_iter().map(|range| &text[range])),
                expected,
                "{text}"
            );
        }
    }
}
