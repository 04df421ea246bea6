//! Makes a request from a record's values. Each is encoded for its place, so none can change the request's shape.

use indexmap::IndexMap;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use pipeline_api::{Batch, Builder, Output, Rejects, Verbatim, digest};
use pipeline_config::secrets::{NameKind, is_secret_name};
use pipeline_data::{Column, Fault, Value};
use pipeline_expression::{Piece, Template, pieces};
use pipeline_storage::http::escaped;
use reqwest::{
    Url,
    header::{HeaderMap, HeaderName, HeaderValue},
};
use serde_json::Value as Json;

/// What is percent-encoded in a value that goes into a header, besides all that is not ASCII.
const IN_HEADER: &AsciiSet = &CONTROLS.add(b'%');

#[derive(Clone, PartialEq)]
pub(super) struct Call {
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Option<Vec<u8>>,
}

enum Part {
    Text(String),
    /// The index of an expression.
    Value(usize),
}

enum Body {
    Constant(Value<'static>),
    Value(usize),
    List(Vec<Body>),
    Map(Vec<(String, Body)>),
}

pub(super) struct RequestTemplate {
    /// The expressions that depend on the record.
    expressions: Vec<Template>,
    /// For each of them, a digest of its text.
    digests: Vec<String>,
    url: Vec<Part>,
    headers: Vec<(HeaderName, Vec<Part>)>,
    body: Option<Body>,
}

fn fault(cause: &str) -> Fault {
    Fault::new("http", cause)
}

fn is_plain_path(text: &str) -> bool {
    !text.is_empty() && !text.split(['/', '\\']).any(|step| matches!(step, "." | ".."))
}

impl RequestTemplate {
    /// Also returns the address as far as no record has a say in it.
    pub(super) fn build(
        url: &Verbatim,
        headers: &IndexMap<String, Verbatim>,
        body: Option<&Json>,
        builder: &mut Builder<'_>,
    ) -> Option<(Self, Url)> {
        let mut template = Self {
            expressions: Vec::new(),
            digests: Vec::new(),
            url: Vec::new(),
            headers: Vec::new(),
            body: None,
        };
        template.url = template.parts(&["url"], &url.0, builder)?;
        let start: String = template
            .url
            .iter()
            .map_while(|part| if let Part::Text(text) = part { Some(&**text) } else { None })
            .collect();
        // No message quotes the address, which may hold a key.
        let Some(start_url) = Url::parse(&start).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
        else {
            return builder.error(
                &["url"],
                "`url` starts with https:// or http:// and a host, which no record can choose",
            );
        };
        if template.varies_url() && !regex::regex!(r"://[^/?]+[/?]").is_match(&start) {
            return builder
                .error(&["url"], "a record's value cannot be part of the host; put a `/` before it");
        }
        for (name, value) in headers {
            let at = ["headers", name];
            if is_secret_name(name, NameKind::Parameter) {
                return builder.error(
                    &at,
                    format!("`{name}` holds a secret; give it under `auth`, which keeps it hidden"),
                );
            }
            let header =
                (builder.check(&at, HeaderName::try_from(name))?, template.parts(&at, &value.0, builder)?);
            template.headers.push(header);
        }
        if let Some(body) = body {
            template.body = Some(template.body_of(body, builder)?);
        }
        Some((template, start_url))
    }

    /// A parameter is pasted as it is, so that it can hold a whole address; but not one that a job has read from data.
    fn parts(&mut self, at: &[&str], source: &str, builder: &mut Builder<'_>) -> Option<Vec<Part>> {
        let mut parts = Vec::new();
        for piece in builder.check(at, pieces(source))? {
            parts.push(match piece {
                Piece::Text(text) => Part::Text(text.into()),
                Piece::Expression(source) => match Template::evaluate_once(source, builder.scope()) {
                    Ok(value) if builder.scope().is_from_data(source) => {
                        Part::Text(escaped(&value.into_text()))
                    }
                    Ok(value) => Part::Text(value.into_text().into()),
                    Err(_) => Part::Value(self.add(at, source, builder)?),
                },
            });
        }
        Some(parts)
    }

    fn add(&mut self, at: &[&str], source: &str, builder: &mut Builder<'_>) -> Option<usize> {
        self.expressions.push(builder.template(at, source)?);
        self.digests.push(digest(source));
        Some(self.expressions.len() - 1)
    }

    pub(super) fn digests(&self) -> &[String] {
        &self.digests
    }

    /// The values that go into the address.
    pub(super) fn key_of(&self, batch: &Batch) -> Vec<Column> {
        let column = |part: &Part| {
            let Part::Value(index) = part else { return None };
            let evaluated = self.expressions[*index].evaluate(batch);
            Some(Column::new("url", evaluated.values).with_tag(evaluated.tag))
        };
        self.url.iter().filter_map(column).collect()
    }

    fn body_of(&mut self, json: &Json, builder: &mut Builder<'_>) -> Option<Body> {
        Some(match json {
            Json::String(source) => match Template::evaluate_once(source, builder.scope()) {
                Ok(value) => Body::Constant(value),
                Err(_) => Body::Value(self.add(&["body"], source, builder)?),
            },
            Json::Array(items) => {
                Body::List(items.iter().map(|item| self.body_of(item, builder)).collect::<Option<_>>()?)
            }
            Json::Object(entries) => Body::Map(
                entries
                    .iter()
                    .map(|(key, item)| Some((key.clone(), self.body_of(item, builder)?)))
                    .collect::<Option<_>>()?,
            ),
            constant => Body::Constant(Value::from_json(constant.clone())),
        })
    }

    pub(super) fn depends_on_records(&self) -> bool {
        !self.expressions.is_empty()
    }

    pub(super) fn varies_url(&self) -> bool {
        self.url.iter().any(|part| matches!(part, Part::Value(_)))
    }

    /// Whether the address would lack one of its values.
    pub(super) fn lacks_key(&self, values: &[Value<'_>]) -> bool {
        self.url.iter().any(|part| matches!(part, Part::Value(index) if values[*index].is_null()))
    }

    pub(super) fn expressions(&self) -> &[Template] {
        &self.expressions
    }

    /// A column for each expression. A row of these is what [`Self::render`] takes.
    pub(super) fn evaluate(&self, batch: &Batch, rejects: &mut Rejects, output: &mut Output) -> Vec<Column> {
        let column = |expression: &Template| {
            rejects.evaluate(expression, &expression.only_field().unwrap_or("url".into()), batch, output)
        };
        self.expressions.iter().map(column).collect()
    }

    pub(super) fn render(&self, values: &[Value<'_>]) -> Result<Call, Fault> {
        let text_of = |index: &usize| values[*index].borrowed().into_text();
        let mut url = String::new();
        for part in &self.url {
            match part {
                Part::Text(text) => url += text,
                Part::Value(index) if values[*index].is_null() => {
                    return Err(fault("a value in `url` is null"));
                }
                // Servers resolve these however they are encoded, and so would be asked for something else.
                Part::Value(index) if !url.contains('?') && !is_plain_path(&text_of(index)) => {
                    return Err(fault(
                        "a value in the path of `url` is empty, or has `.` or `..` for a step",
                    ));
                }
                Part::Value(index) => url += &escaped(&text_of(index)),
            }
        }
        let mut headers = HeaderMap::new();
        for (name, parts) in &self.headers {
            let piece = |part: &Part| match part {
                Part::Text(text) => text.clone(),
                Part::Value(index) => utf8_percent_encode(&text_of(index), IN_HEADER).to_string(),
            };
            let value = HeaderValue::try_from(parts.iter().map(piece).collect::<String>());
            headers
                .insert(name, value.map_err(|_| fault("a header has a character that HTTP does not allow"))?);
        }
        let body = self.body.as_ref().map(|body| {
            let mut bytes = Vec::new();
            body.fill(values).write_json(&mut bytes);
            bytes
        });
        Ok(Call { url: Url::parse(&url).map_err(|_| fault("`url` gives no address"))?, headers, body })
    }
}

impl Body {
    fn fill<'a>(&'a self, values: &'a [Value<'_>]) -> Value<'a> {
        match self {
            Self::Constant(value) => value.borrowed(),
            Self::Value(index) => values[*index].borrowed(),
            Self::List(items) => Value::List(items.iter().map(|item| item.fill(values)).collect()),
            Self::Map(entries) => {
                Value::Map(entries.iter().map(|(key, item)| (key.clone(), item.fill(values))).collect())
            }
        }
    }
}
