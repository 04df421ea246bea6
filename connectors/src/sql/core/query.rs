//! A user's SQL with `${...}` in it. Values are bound, never pasted, even where it says `'${...}'`.

use pipeline_api::Builder;
use pipeline_data::Value;
use pipeline_expression::{Piece, Template, pieces};
use regex::regex;

use super::database::Database;

/// Stands for an expression while the SQL around it is scanned.
const HOLE: char = '\0';

#[derive(Clone)]
pub(crate) struct Query {
    /// The SQL around the parameters. There is one more text than there are parameters.
    texts: Vec<String>,
    pub parameters: Vec<Template>,
}

/// The expression's value, if it is a constant number or plain name. Such text can be pasted where SQL allows no
/// parameter, since it cannot change the statement around it.
fn inert_text(template: &Template) -> Option<String> {
    let text = template.constant()?.borrowed().into_text();
    (!text.is_empty()
        && text.chars().all(|character| character.is_ascii_alphanumeric() || "_.".contains(character)))
    .then(|| text.into_owned())
}

impl Query {
    /// Tells queries apart by their text and by those of their parameters that are constants.
    pub(crate) fn digest(&self) -> String {
        let constant = |template: &Template| Some(template.constant()?.borrowed().into_text().into_owned());
        let values: Vec<_> = self.parameters.iter().map(constant).collect();
        pipeline_api::digest(&serde_json::json!([self.texts, values]).to_string())
    }

    /// `per_record` allows `record:` functions.
    pub(crate) fn build(
        source: &str,
        per_record: bool,
        at: &[&str],
        builder: &mut Builder<'_>,
    ) -> Option<Self> {
        let compile = |source: &str, builder: &mut Builder<'_>| {
            let template = builder.template(at, source)?;
            match Template::evaluate_once(source, builder.scope()) {
                Ok(value) => Some(Template::literal(value, builder.scope())),
                Err(_) if per_record => Some(template),
                Err(cause) => builder.error(at, cause),
            }
        };
        let parts = builder.check(at, pieces(source))?;
        if let [Piece::Expression(whole)] = parts[..] {
            return match compile(whole, builder)?.constant() {
                Some(Value::String(sql)) => Some(Self { texts: vec![finish(sql)], parameters: Vec::new() }),
                _ => builder.error(at, "the query itself must be text, and cannot come from a record"),
            };
        }
        let (mut skeleton, mut expressions) = (String::new(), std::collections::VecDeque::new());
        for part in parts {
            match part {
                Piece::Text(text) => skeleton.extend(text.chars().filter(|character| *character != HOLE)),
                Piece::Expression(expression) => {
                    skeleton.push(HOLE);
                    expressions.push_back(expression);
                }
            }
        }
        let mut query = Self { texts: Vec::new(), parameters: Vec::new() };
        let (mut sql, mut copied) = (String::new(), 0);
        // A comment, a quoted name, a text literal, or an expression outside them all.
        let tokens = regex!(r#"(?s)--[^\n]*|/\*.*?\*/|"[^"]*"|`[^`]*`|'(?:[^']|'')*'|\x00"#);
        for token in tokens.find_iter(&skeleton).filter(|token| token.as_str().contains(HOLE)) {
            sql.push_str(&skeleton[copied..token.start()]);
            copied = token.end();
            let token = token.as_str();
            let inner = if token.len() > 1 { &token[1..token.len() - 1] } else { token };
            let unquoted = if token.starts_with('\'') { inner.replace("''", "'") } else { inner.to_owned() };
            let fill = |(index, text)| {
                [if index > 0 { expressions.pop_front().unwrap_or_default() } else { "" }, text]
            };
            let filled: String = unquoted.split(HOLE).enumerate().flat_map(fill).collect();
            if token.starts_with(['-', '/']) {
                sql.push(' ');
                continue;
            }
            let template = compile(&filled, builder)?;
            let is_number =
                matches!(template.constant(), Some(Value::Integer(_) | Value::Long(_) | Value::Decimal(_)));
            match (&token[..1], inert_text(&template)) {
                (quote @ ("\"" | "`"), Some(name)) => sql.extend([quote, &name, quote]),
                ("\"" | "`", None) => {
                    return builder
                        .error(at, "a computed name in the query may hold only letters, digits and `_`");
                }
                ("\0", Some(text)) if is_number || !builder.scope().is_from_data(&filled) => {
                    sql.push_str(&text)
                }
                _ => {
                    query.texts.push(std::mem::take(&mut sql));
                    query.parameters.push(template);
                }
            }
        }
        query.texts.push(finish(&format!("{sql}{}", &skeleton[copied..])));
        Some(query)
    }

    /// Builds a statement of a job's step. It is never wrapped in another, so it keeps a closing `;`, which a PL/SQL
    /// block needs.
    pub(crate) fn statement(
        source: &str,
        is_tentative: bool,
        at: &[&str],
        builder: &mut Builder<'_>,
    ) -> Option<Self> {
        let mut query = Self::build(source, is_tentative, at, builder)?;
        if query.parameters.iter().any(|parameter| !parameter.fields().is_empty()) {
            return builder.error(at, "a step has no record; its SQL can read parameters and `steps`");
        }
        query.texts.last_mut()?.extend(source.ends_with(';').then_some(';'));
        Some(query)
    }

    /// The values of the parameters, if none depends on a record.
    pub(crate) fn constants(&self) -> Option<Vec<Value<'static>>> {
        self.parameters.iter().map(|parameter| parameter.constant().cloned()).collect()
    }

    /// `before` is the number of parameters that precede the query in its statement.
    pub(crate) fn render(&self, database: &dyn Database, before: usize) -> String {
        let placeholder =
            |index| if index == 0 { String::new() } else { database.placeholder(before + index) };
        self.texts.iter().enumerate().flat_map(|(index, text)| [placeholder(index), text.clone()]).collect()
    }
}

/// Lets a query be wrapped in another, by removing a closing `;` and ending any `--` comment.
fn finish(sql: &str) -> String {
    format!("{}\n", sql.trim_end().trim_end_matches(';'))
}
