//! `http_lookup`: a [`Finder`] that asks a service about each distinct key.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use indexmap::IndexMap;
use pipeline_api::{
    Batch, Builder, Clearance, Egress, OneOrMany, Output, Rejects, Result, Role, RunError, SentValues, Stage,
    StageSettings,
};
use pipeline_config::Formula;
use pipeline_data::{Column, Fault, FieldPath, Notation, Tag, Value};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    json::{self, ResponsePath},
    request::Call,
    service::{Service, ServiceSettings},
    signs,
};
use crate::{
    finder::{Answer, Fetched, Finder, MAX_ANSWER_BYTES, Request, row_bytes},
    lookup::{CacheSettings, Lookup, OnMissing, OnMultiple},
    tagging::sensitive::Sensitive,
};

/// Calls a service for each distinct request that the records give, and sets fields from its JSON. The records keep their
/// order. A null in `url`, a 404 and an empty answer match nothing; any other 4xx makes a bad record.
#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct HttpLookupSettings {
    #[serde(flatten)]
    service: ServiceSettings,
    /// JSON to send. Each text in it may be an expression.
    body: Option<Formula>,
    /// Where the answer has the matching object, or a list of them. The default is the whole answer.
    records: Option<String>,
    /// Field → the path in that object to set it from, or `/` for all of it. A path that may be missing ends in `?`.
    #[serde(default)]
    fetch: IndexMap<String, String>,
    /// A field to set to true or false.
    found: Option<String>,
    /// The fields of `fetch` that hold personal data.
    #[serde(default)]
    sensitive: OneOrMany<String>,
    /// What becomes of a record that matches nothing. The default is `keep`.
    #[serde(default)]
    on_missing: OnMissing,
    /// What becomes of one that matches several objects. The default is `error`.
    #[serde(default)]
    on_multiple: OnMultiple,
    /// Answers are remembered, misses included.
    #[serde(default)]
    cache: CacheSettings,
    /// How many requests are made at once. The default is 4.
    #[schemars(range(min = 1, max = 64))]
    concurrency: Option<usize>,
}

impl StageSettings for HttpLookupSettings {
    const TYPE: &'static str = "http_lookup";
    const ROLE: Role = Role::Processor;
    const READS_OUTSIDE: bool = true;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        ["cache", "concurrency"].into_iter().for_each(|setting| builder.may_change(setting));
        if self.fetch.is_empty() && self.found.is_none() {
            builder.report_error(&[], "give `fetch`, `found` or both");
        }
        let (mut fetch, mut places) = (Vec::new(), Vec::new());
        for (field, path) in &self.fetch {
            let name = builder.field_name(&["fetch", field], field)?;
            fetch.push((name.clone(), name));
            places.push(ResponsePath::build(&["fetch", field], path, builder)?);
        }
        let sensitive = Sensitive::build(&self.sensitive, builder);
        let max_matches = self.on_multiple.max_matches(!fetch.is_empty());
        let finder = HttpFinder {
            service: Arc::new(self.service.build(self.body.as_ref().map(|body| &body.0), builder)?),
            records: self.records.map_or(Some(ResponsePath::WHOLE), |path| {
                ResponsePath::build(&["records"], &path, builder)
            })?,
            places,
            request: Request {
                matches: Vec::new(),
                fetch,
                fetches_all: false,
                sensitive,
                max_rows: max_matches,
                validity: None,
            },
            concurrency: self.concurrency.unwrap_or(4),
            given: builder.is_case().then(|| builder.given().unwrap_or_default()),
        };
        Some(Stage::Processor(Box::new(Lookup {
            finder: Box::new(finder),
            matches: Vec::new(),
            valid_at: None,
            max_matches,
            default_member: Vec::new(),
            found: self.found.and_then(|field| builder.field_name(&["found"], &field)),
            on_missing: self.on_missing,
            on_multiple: self.on_multiple,
            cache: self.cache.build(builder),
            step: usize::MAX,
        })))
    }
}

#[derive(Clone)]
struct HttpFinder {
    service: Arc<Service>,
    records: ResponsePath,
    /// For each field of `fetch`.
    places: Vec<ResponsePath>,
    request: Request,
    concurrency: usize,
    /// In a test case, the rows that stand for the service: each has the end of a `url`, and the `response`.
    given: Option<Batch>,
}

type Rows = Result<Vec<Vec<Value<'static>>>, Fault>;

impl HttpFinder {
    fn rows_in(&self, response: &Value<'static>) -> Rows {
        let find = |place: &ResponsePath, object| match place.find(object) {
            None if !place.is_optional() => Err(Fault::new(
                "http",
                format!("the answer lacks `{place}`; end the path in `?` if it may be missing"),
            )),
            found => Ok(found),
        };
        let objects = match find(&self.records, response)? {
            None | Some(Value::Null) => &[][..],
            Some(Value::List(objects)) => objects,
            Some(object) => std::slice::from_ref(object),
        };
        let row = |object| {
            self.places.iter().map(|place| Ok(find(place, object)?.cloned().unwrap_or_default())).collect()
        };
        objects.iter().take(self.request.max_rows).map(row).collect()
    }

    fn given_rows(&self, given: &Batch, call: &Call) -> Result<Rows> {
        let field = |name| given.field(&FieldPath::named(name));
        for row in 0..given.len() {
            if call.url.as_str().ends_with(&*field("url")?.cells().get(row).into_text()) {
                return Ok(self.rows_in(&field("response")?.cells().get(row).into_owned()));
            }
        }
        Ok(Ok(Vec::new()))
    }

    fn rows_of(&self, key: &[Value<'_>]) -> Result<Rows> {
        let Service { template, name, .. } = &*self.service;
        let call = match template.render(key) {
            _ if template.lacks_key(key) => return Ok(Ok(Vec::new())),
            Ok(call) => call,
            Err(fault) => return Ok(Err(fault)),
        };
        if let Some(given) = &self.given {
            return self.given_rows(given, &call);
        }
        let what = format!("ask {name}");
        let reply = self.service.call(&what, &call)?;
        match reply.status.as_u16() {
            404 | 405 if !template.varies_url() => {
                Err(RunError::new(format!("could not {what}: HTTP status {}", reply.status))
                    .advise("check `url` and `method`"))
            }
            204 | 404 => Ok(Ok(Vec::new())),
            400.. => {
                Ok(Err(Fault::new("http", format!("the service answers with HTTP status {}", reply.status))))
            }
            _ => match json::parse(&reply.body) {
                Ok(response) => {
                    Ok(match signs::more(&reply, &response).filter(|_| self.request.max_rows == usize::MAX) {
                        Some(sign) => Err(Fault::new(
                            "http",
                            format!(
                                "by `{sign}` the answer has further pages, and a lookup reads one; ask for larger pages"
                            ),
                        )),
                        None => self.rows_in(&response),
                    })
                }
                Err(fault) => {
                    Err(RunError::new(format!("could not {what}: the answer is not whole JSON: {fault}"))
                        .advise("check `url` and `auth`"))
                }
            },
        }
    }
}

impl Finder for HttpFinder {
    fn fork(&self) -> Box<dyn Finder> {
        Box::new(self.clone())
    }

    fn egress(&self, _: &[FieldPath]) -> Option<Egress> {
        let values =
            SentValues::Only { fields: Vec::new(), expressions: self.service.template.expressions().into() };
        Some(Egress { values, clearance: Clearance::InProduction })
    }

    fn bind(
        &mut self,
        batch: &Batch,
        keys: &mut Vec<Column>,
        rejects: &mut Rejects,
        output: &mut Output,
    ) -> Result<Vec<Fetched>> {
        *keys = self.service.template.evaluate(batch, rejects, output);
        let fields: Vec<&str> = self.request.fetch.iter().map(|(field, _)| field.as_str()).collect();
        let (_, fetched) = self.request.locate(
            &fields,
            "`fetch`",
            None,
            &self.request.sensitive.policy.policy_subject(None),
        )?;
        // A service may give back what it was sent.
        let sent = Tag::union(keys.iter().flat_map(|key| &key.tag));
        let tags: Vec<_> =
            self.places.iter().zip(fetched.iter().map(|fetched| fetched.tag.clone())).collect();
        let describe = |(fetched, place): (Fetched, &ResponsePath)| {
            let shared = tags.iter().filter(|(other, _)| place.overlaps(other)).flat_map(|(_, tag)| tag);
            Fetched { notation: Notation::JsonValue, tag: Tag::union(shared.chain(&sent)), ..fetched }
        };
        Ok(fetched.into_iter().zip(&self.places).map(describe).collect())
    }

    fn ask(&mut self, keys: &[Vec<Value<'_>>]) -> Result<Option<Vec<Answer>>> {
        let (next, bytes, finder) = (AtomicUsize::new(0), AtomicUsize::new(0), &*self);
        let is_too_large = || keys.len() > 1 && bytes.load(Relaxed) > MAX_ANSWER_BYTES;
        let work = || {
            let mut answers = Vec::new();
            while !is_too_large()
                && let index = next.fetch_add(1, Relaxed)
                && let Some(key) = keys.get(index)
            {
                // After a failure, the other threads take no more keys.
                let rows = finder.rows_of(key).inspect_err(|_| next.store(keys.len(), Relaxed))?;
                bytes.fetch_add(rows.iter().flatten().map(|row| row_bytes(row)).sum(), Relaxed);
                answers.push((
                    index,
                    rows.map_or_else(|fault| Arc::new(Err(fault)), |rows| finder.request.answer(rows)),
                ));
            }
            Ok(answers)
        };
        let answers: Result<Vec<Vec<(usize, Answer)>>> = std::thread::scope(|scope| {
            let threads: Vec<_> =
                (0..finder.concurrency.min(keys.len())).map(|_| scope.spawn(work)).collect();
            threads
                .into_iter()
                .map(|thread| {
                    thread.join().map_err(|_| RunError::internal("a request's thread has panicked"))?
                })
                .collect()
        });
        let mut answers = answers?.concat();
        answers.sort_by_key(|(index, _)| *index);
        Ok((answers.len() == keys.len()).then(|| answers.into_iter().map(|(_, answer)| answer).collect()))
    }
}
