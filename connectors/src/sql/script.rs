//! Cuts a script into its statements, where the databases' own clients would.

use regex::Regex;

/// What a terminator cannot be inside: an expression, a comment or a quoted name.
const OPAQUE: &str = r#"\$\{[^}]*\}|--[^\n]*|/\*(?s:.*?)\*/|"[^"]*"|`[^`]*`"#;
const TEXT: &str = r"\b[eE]'(?s:[^'\\]|\\.)*'|'[^']*'|\[[^\]'\n]*\]";
/// A backslash escapes in any text, and `#` starts a comment.
const MYSQL_TEXT: &str = r#"'(?s:[^'\\]|\\.)*'|"(?s:[^"\\]|\\.)*"|#[^\n]*"#;
/// A word after a `.` is a name, whatever it spells.
const OTHERS: &str = r"(?<dollars>\$\w*\$)|(?i:\bend\s+(?:if|loop|while|repeat|case)\b)|\.?\w+|\S";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Client {
    Sqlite,
    Postgres,
    MySql,
    /// Only `GO` ends a batch, and the server takes it whole.
    SqlServer,
    /// A script with `/` or `GO` lines is cut at those alone.
    #[cfg_attr(not(feature = "odbc"), allow(dead_code))]
    Odbc,
}

impl Client {
    fn tokens(self) -> Result<Regex, regex::Error> {
        let line = |content: &str| format!(r"(?im:^[ \t]*{content}[ \t\r]*$)");
        let own = match self {
            Self::Sqlite | Self::Postgres => TEXT.to_owned(),
            Self::MySql => format!("{}|{MYSQL_TEXT}", line(r"delimiter[ \t]+(?<delimiter>\S+)")),
            Self::SqlServer => format!("{}|{TEXT}", line("(?<batch>go)")),
            Self::Odbc => format!("{}|{TEXT}", line("(?<batch>go|/)")),
        };
        Regex::new(&[&own, OPAQUE, OTHERS].join("|"))
    }
}

/// The length of the comment that `text` starts with, where comments nest.
fn nested_comment(text: &str) -> usize {
    let (mut depth, mut at) = (0, 0);
    while let Some(pair) = text.as_bytes().get(at..at + 2) {
        at += if matches!(pair, b"/*" | b"*/") { 2 } else { 1 };
        match pair {
            b"/*" => depth += 1,
            b"*/" if depth == 1 => return at,
            b"*/" => depth -= 1,
            _ => {}
        }
    }
    text.len()
}

/// Follows the `BEGIN` and `END` of a trigger or a routine, between which `;` ends nothing.
#[derive(Default)]
struct Statement {
    start: Option<usize>,
    words: usize,
    is_create: bool,
    is_routine: bool,
    depth: usize,
}

impl Statement {
    fn note(&mut self, token: &str) {
        match token.to_ascii_uppercase().split_whitespace().collect::<Vec<_>>()[..] {
            ["CREATE"] if self.words == 0 => self.is_create = true,
            ["TABLE" | "VIEW" | "INDEX"] if !self.is_routine => self.is_create = false,
            ["TRIGGER" | "PROCEDURE" | "PROC" | "FUNCTION" | "EVENT"] => self.is_routine = self.is_create,
            ["BEGIN" | "CASE"] if self.is_routine => self.depth += 1,
            ["END"] | ["END", "CASE"] => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        self.words += 1;
    }
}

/// Each statement with the line on which it starts.
pub(super) fn split(script: &str, client: Client) -> Result<Vec<(usize, &str)>, regex::Error> {
    let (tokens, is_mysql) = (client.tokens()?, client == Client::MySql);
    let has_batches = client == Client::SqlServer
        || tokens.captures_iter(script).any(|found| found.name("batch").is_some());
    let (mut ranges, mut statement) = (Vec::new(), Statement::default());
    let (mut terminator, mut at) = (";", 0);
    while let Some(found) = tokens.captures_at(script, at) {
        let token = found.get_match();
        at = token.end();
        if token.as_str().starts_with("/*") && matches!(client, Client::Postgres | Client::SqlServer) {
            at = token.start() + nested_comment(&script[token.start()..]);
            // One that is never closed is for the server to refuse.
            if !script[..at].ends_with("*/") {
                statement.start.get_or_insert(token.start());
            }
            continue;
        }
        let is_terminator = script[token.start()..].starts_with(terminator)
            && (terminator != ";" || (statement.depth == 0 && !has_batches));
        if let Some(delimiter) = found.name("delimiter").filter(|_| statement.start.is_none()) {
            terminator = delimiter.as_str();
        } else if is_terminator || found.name("batch").is_some() {
            ranges.extend(std::mem::take(&mut statement).start.map(|start| start..token.start()));
            at = if is_terminator { token.start() + terminator.len() } else { at };
        } else if !is_comment(token.as_str(), is_mysql) {
            statement.start.get_or_insert(token.start());
            statement.note(token.as_str());
            if let Some(quote) = found.name("dollars").filter(|_| !is_mysql) {
                at += script[at..].find(quote.as_str()).map_or(0, |end| end + quote.len());
            }
        }
    }
    ranges.extend(statement.start.map(|start| start..script.len()));
    let (mut line, mut counted) = (1, 0);
    let numbered = ranges.into_iter().map(|range| {
        line += script[std::mem::replace(&mut counted, range.start)..range.start].matches('\n').count();
        (line, script[range].trim_end())
    });
    Ok(numbered.collect())
}

/// MySQL runs what is in `/*! */`.
fn is_comment(token: &str, is_mysql: bool) -> bool {
    token.starts_with("--")
        || (token.starts_with("/*") && !token.starts_with("/*!"))
        || (is_mysql && token.starts_with('#'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statements_end_only_where_a_client_would_end_them() {
        let cases: [(Client, &[&str], &str, &str); 11] = [
            (
                Client::Postgres,
                &["SELECT 'a;''b', \";\", [;] /* ; */ -- ;\nFROM t", r"SELECT '\', E'\';'"],
                "-- it's\n",
                ";;\r\n",
            ),
            (Client::Postgres, &["DO $x$ BEGIN PERFORM $$;$$; END $x$", "SELECT ${f(';')}, $1"], "", ";"),
            (
                Client::Postgres,
                &[
                    "CREATE TRIGGER g AFTER INSERT ON t BEGIN SELECT CASE 1 WHEN 1 THEN 2 END; SELECT 1; END",
                    "BEGIN",
                    "CREATE TABLE event (begin int)",
                ],
                "",
                ";\n",
            ),
            (Client::SqlServer, &["DECLARE @a int; SELECT 1;", "BEGIN x; END;"], "", "\r\nGo\r\n"),
            (Client::Odbc, &["BEGIN x; END;", "SELECT 4 / 2"], "", "\n/\n"),
            (
                Client::MySql,
                &[
                    r"SELECT '\';' # ;'
                FROM t",
                    "/*!40101 SET a = 1 */",
                    "CREATE PROCEDURE p() BEGIN IF a THEN b; END IF; END",
                ],
                "",
                ";\n",
            ),
            (Client::MySql, &["SELECT 1; SELECT 2", "BEGIN END"], "DELIMITER $$\n", "$$\n"),
            (
                Client::SqlServer,
                &["CREATE PROCEDURE p AS DELETE FROM a; DELETE FROM b;"],
                "/* /* */ x\ngo\n */",
                "\nGO\n",
            ),
            (
                Client::Postgres,
                &["UPDATE t SET x = a\n/\nb, y =\ngo\nWHERE id = 1", "SELECT 1"],
                "/* a /* b */ DELETE FROM t; */",
                ";",
            ),
            (Client::MySql, &[r#"SELECT "a\";c""#, "SELECT 1"], "", ";"),
            (
                Client::Sqlite,
                &["CREATE TRIGGER g AFTER INSERT ON t BEGIN SELECT NEW.end; SELECT 1; END", "SELECT 1"],
                "",
                ";",
            ),
        ];
        assert_eq!(split("DECLARE @a int; SELECT @a", Client::SqlServer).unwrap().len(), 1);
        for (client, statements, head, end) in cases {
            let script = format!("{head}{}{end}-- done", statements.join(end));
            let found: Vec<&str> = split(&script, client).unwrap().into_iter().map(|(_, sql)| sql).collect();
            assert_eq!(found, statements);
        }
        assert_eq!(
            split("\na;\n-- b\nc\nd; e", Client::Postgres).unwrap(),
            [(2, "a"), (4, "c\nd"), (5, "e")]
        );
    }
}
