//! Cuts a script into statements, where the database's own client would.

mod lexer;

use std::ops::Range;

use regex::regex;

use self::lexer::Lexer;

/// How a database's client reads a script.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ScriptSyntax {
    pub has_nested_comments: bool,
    /// A backslash escapes in any text, `#` starts a comment, `$$` quotes nothing, and `DELIMITER` is obeyed.
    pub is_mysql: bool,
    /// The words that end a batch when they stand alone on a line. A script that has such a line is cut only there.
    pub batch_lines: &'static [&'static str],
    /// Set if `;` never ends a statement, since the server takes a batch whole.
    pub has_only_batches: bool,
}

impl ScriptSyntax {
    pub(crate) const PLAIN: Self =
        Self { has_nested_comments: false, is_mysql: false, batch_lines: &[], has_only_batches: false };
}

/// The statement being read. It follows the `BEGIN` and `END` of a trigger or a routine, between which `;` ends
/// nothing.
#[derive(Default)]
struct OpenStatement {
    start: Option<usize>,
    is_create: bool,
    is_routine: bool,
    depth: usize,
}

impl OpenStatement {
    fn push(&mut self, offset: usize, token: &str) {
        match token.to_ascii_uppercase().split_whitespace().collect::<Vec<_>>()[..] {
            ["CREATE"] if self.start.is_none() => self.is_create = true,
            ["TABLE" | "VIEW" | "INDEX"] if !self.is_routine => self.is_create = false,
            ["TRIGGER" | "PROCEDURE" | "PROC" | "FUNCTION" | "EVENT"] => self.is_routine = self.is_create,
            ["BEGIN" | "CASE"] if self.is_routine => self.depth += 1,
            ["END"] | ["END", "CASE"] => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        self.start.get_or_insert(offset);
    }
}

/// Each statement, with the number of the line on which it starts.
pub(crate) fn split(script: &str, syntax: ScriptSyntax) -> Vec<(usize, &str)> {
    let (mut line, mut counted) = (1, 0);
    let numbered = statement_ranges(script, syntax).into_iter().map(|range| {
        line += script[counted..range.start].matches('\n').count();
        counted = range.start;
        (line, script[range].trim_end())
    });
    numbered.collect()
}

/// The tokens of a statement that stand outside all parentheses.
pub(crate) fn outer_words(statement: &str, syntax: ScriptSyntax) -> Vec<&str> {
    let (mut lexer, mut depth) = (Lexer::new(statement, syntax), 0);
    let tokens = std::iter::from_fn(|| lexer.next_token(";")).map(|token| &statement[token]);
    let is_outer = |token: &&str| {
        depth += i32::from(*token == "(") - i32::from(*token == ")");
        depth == 0
    };
    tokens.filter(is_outer).collect()
}

fn statement_ranges(script: &str, syntax: ScriptSyntax) -> Vec<Range<usize>> {
    let mut lexer = Lexer::new(script, syntax);
    let mut statement = OpenStatement::default();
    let mut ranges = Vec::new();
    let mut terminator = ";";
    while let Some(token) = lexer.next_token(terminator) {
        let (text, rest) = (&script[token.clone()], &script[token.start..]);
        let starts_line = || {
            let before = script[..token.start].trim_end_matches([' ', '\t']);
            before.is_empty() || before.ends_with('\n')
        };
        let ends_batch = syntax.batch_lines.iter().any(|word| word.eq_ignore_ascii_case(text))
            && starts_line()
            && rest.lines().next().is_some_and(|line| line.trim_end() == text);
        if ends_batch && !syntax.has_only_batches {
            return statement_ranges(script, ScriptSyntax { has_only_batches: true, ..syntax });
        }
        let is_terminator = rest.starts_with(terminator)
            && (terminator != ";" || (statement.depth == 0 && !syntax.has_only_batches));
        if syntax.is_mysql
            && statement.start.is_none()
            && let Some(command) = regex!(r"(?i)^delimiter[ \t]+(\S+)[ \t\r]*(?:\n|$)").captures(rest)
            && starts_line()
        {
            let (line, [delimiter]) = command.extract();
            terminator = delimiter;
            lexer.skip_to(token.start + line.len());
        } else if is_terminator || ends_batch {
            ranges.extend(std::mem::take(&mut statement).start.map(|start| start..token.start));
            if is_terminator {
                lexer.skip_to(token.start + terminator.len());
            }
        } else {
            statement.push(token.start, text);
        }
    }
    ranges.extend(statement.start.map(|start| start..script.len()));
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    const POSTGRES: ScriptSyntax = ScriptSyntax { has_nested_comments: true, ..ScriptSyntax::PLAIN };
    const MYSQL: ScriptSyntax = ScriptSyntax { is_mysql: true, ..ScriptSyntax::PLAIN };
    const SQL_SERVER: ScriptSyntax =
        ScriptSyntax { batch_lines: &["go"], has_only_batches: true, ..POSTGRES };
    const ODBC: ScriptSyntax = ScriptSyntax { batch_lines: &["go", "/"], ..ScriptSyntax::PLAIN };

    #[test]
    fn text_that_is_not_sql_does_not_derail_the_tokenizer() {
        let cases: [(ScriptSyntax, &str, &[&str]); 11] = [
            (MYSQL, "DELIMITER #\nSELECT 1; SELECT 2#\nDELIMITER ;\nc; d", &["SELECT 1; SELECT 2", "c", "d"]),
            (POSTGRES, "SELECT a ||/* it's; */ b; c", &["SELECT a ||/* it's; */ b", "c"]),
            (POSTGRES, "SELECT a#-- it's;\nb; c 'd;'", &["SELECT a#-- it's;\nb", "c 'd;'"]),
            (POSTGRES, r"a E'\xC3\xA9 d\'or'; b 'c; d'", &[r"a E'\xC3\xA9 d\'or'", "b 'c; d'"]),
            (POSTGRES, "/*! about */ UPDATE t; b", &["UPDATE t", "b"]),
            (
                POSTGRES,
                "SELECT ${a--1}; SELECT ${f(\"'\")}; SELECT 'é;'; x",
                &["SELECT ${a--1}", "SELECT ${f(\"'\")}", "SELECT 'é;'", "x"],
            ),
            (
                POSTGRES,
                "SELECT ARRAY[[1],[2]]; SELECT ARRAY['];']",
                &["SELECT ARRAY[[1],[2]]", "SELECT ARRAY['];']"],
            ),
            (POSTGRES, "a; /* never closed; b", &["a", "/* never closed; b"]),
            (ScriptSyntax::PLAIN, "SELECT [a--b]; it's; c", &["SELECT [a--b]", "it's", "c"]),
            (MYSQL, "DELIMITER $$\na$$b$$\ndelimiter ;\nc; d", &["a", "b", "c", "d"]),
            (
                MYSQL,
                "DELIMITER //\nSELECT 1; SELECT 2//\nSELECT `//`//",
                &["SELECT 1; SELECT 2", "SELECT `//`"],
            ),
        ];
        for (syntax, script, statements) in cases {
            let found: Vec<&str> = split(script, syntax).into_iter().map(|(_, sql)| sql).collect();
            assert_eq!(found, statements);
        }
    }

    #[test]
    fn statements_end_only_where_a_client_would_end_them() {
        let cases: [(ScriptSyntax, &[&str], &str, &str); 11] = [
            (
                POSTGRES,
                &["SELECT 'a;''b', \";\", [;] /* ; */ -- ;\nFROM t", r"SELECT '\', E'\';'"],
                "-- it's\n",
                ";;\r\n",
            ),
            (POSTGRES, &["DO $x$ BEGIN PERFORM $$;$$; END $x$", "SELECT ${f(';')}, $1"], "", ";"),
            (
                POSTGRES,
                &[
                    "CREATE TRIGGER g AFTER INSERT ON t BEGIN SELECT CASE 1 WHEN 1 THEN 2 END; SELECT 1; END",
                    "BEGIN",
                    "CREATE TABLE event (begin int)",
                ],
                "",
                ";\n",
            ),
            (SQL_SERVER, &["DECLARE @a int; SELECT 1;", "BEGIN x; END;"], "", "\r\nGo\r\n"),
            (ODBC, &["BEGIN x; END;", "SELECT 4 / 2"], "", "\n/\n"),
            (
                MYSQL,
                &[
                    r"SELECT '\';' # ;'
                FROM t",
                    "/*!40101 SET a = 1 */",
                    "CREATE PROCEDURE p() BEGIN IF a THEN b; END IF; END",
                ],
                "",
                ";\n",
            ),
            (MYSQL, &["SELECT 1; SELECT 2", "BEGIN END"], "DELIMITER $$\n", "$$\n"),
            (
                SQL_SERVER,
                &["CREATE PROCEDURE p AS DELETE FROM a; DELETE FROM b;"],
                "/* /* */ x\ngo\n */",
                "\nGO\n",
            ),
            (
                POSTGRES,
                &["UPDATE t SET x = a\n/\nb, y =\ngo\nWHERE id = 1", "SELECT 1"],
                "/* a /* b */ DELETE FROM t; */",
                ";",
            ),
            (MYSQL, &[r#"SELECT "a\";c""#, "SELECT 1"], "", ";"),
            (
                ScriptSyntax::PLAIN,
                &["CREATE TRIGGER g AFTER INSERT ON t BEGIN SELECT NEW.end; SELECT 1; END", "SELECT 1"],
                "",
                ";",
            ),
        ];
        assert_eq!(split("DECLARE @a int; SELECT @a", SQL_SERVER).len(), 1);
        for (syntax, statements, head, end) in cases {
            let script = format!("{head}{}{end}-- done", statements.join(end));
            let found: Vec<&str> = split(&script, syntax).into_iter().map(|(_, sql)| sql).collect();
            assert_eq!(found, statements);
        }
        assert_eq!(split("\na;\n-- b\nc\nd; e", POSTGRES), [(2, "a"), (4, "c\nd"), (5, "e")]);
    }
}
