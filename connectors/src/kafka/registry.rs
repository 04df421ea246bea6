//! A client of Confluent's schema registry, and of those that have its API.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use pipeline_api::{Builder, Result, RunError, Secret};
use pipeline_formats::AvroSchema;
use pipeline_storage::http::{Http, escaped, refusal};
use reqwest::{Method, Url};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::http::auth::{Auth, AuthSettings};

/// A message starts with a zero, and then its schema's id in four bytes.
pub(super) const FRAME_BYTES: usize = 5;
const MAX_REFERENCES: usize = 1000;

pub(super) fn frame(id: u32) -> [u8; FRAME_BYTES] {
    let [a, b, c, d] = id.to_be_bytes();
    [0, a, b, c, d]
}

/// A message's schema id and its data.
pub(super) fn unframed(message: &[u8]) -> Option<(u32, &[u8])> {
    let (id, data) = message.strip_prefix(&[0])?.split_first_chunk()?;
    Some((u32::from_be_bytes(*id), data))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RegistrySettings {
    /// The registry's address.
    url: Secret,
    /// The credentials.
    #[serde(default)]
    auth: AuthSettings,
}

impl RegistrySettings {
    pub(super) fn build(self, builder: &mut Builder<'_>) -> Option<Registry> {
        builder.may_change("registry");
        let Some(mut url) = Url::parse(self.url.expose()).ok().filter(|url| url.scheme().starts_with("http"))
        else {
            return builder.error(&["registry", "url"], "`url` starts with http:// or https://");
        };
        let mut auth = self.auth.build(builder)?;
        auth.take_from(&mut url);
        Some(Registry { url, auth, http: Http::without_redirects(&builder.network()), ids: Mutex::default() })
    }
}

pub(super) struct Registry {
    url: Url,
    auth: Auth,
    http: Http,
    /// By subject and schema, the ids of what has been registered.
    ids: Mutex<HashMap<(String, String), u32>>,
}

/// A schema, or why it cannot be used.
pub(super) type Found = Result<Arc<AvroSchema>, String>;

impl Registry {
    /// `None` if the registry says that it lacks what `path` names.
    fn call(&self, what: &str, path: &str, body: Option<&Json>) -> Result<Option<Json>> {
        let what = format!("{what} at {}", self.url.origin().ascii_serialization());
        let mut url = self.url.clone();
        url.set_path(&format!("{}/{path}", self.url.path().trim_end_matches('/')));
        self.http.network.retry(|| {
            let method = if body.is_some() { Method::POST } else { Method::GET };
            let mut request = self.auth.request(&self.http, method, url.clone())?;
            if let Some(body) = body {
                request = request.header("content-type", "application/vnd.schemaregistry.v1+json").body(body.to_string());
            }
            let response = self.http.send(&what, request)?;
            let status = response.status();
            let answer: Json = serde_json::from_slice(&self.http.bytes_of(&what, response)?).unwrap_or_default();
            let error = refusal(status.as_u16(), format!("could not {what}: HTTP status {status}"));
            match (status.as_u16(), answer["error_code"].as_u64()) {
                (200, _) if answer.is_object() => Ok(Some(answer)),
                (404, Some(40401..=40403)) => Ok(None),
                (409, _) => Err(error.advise(
                    "the schema is not compatible with the subject's; relax the subject's compatibility, or give a `schema` that fits and pass --restart",
                )),
                _ => Err(error.advise("check `registry`")),
            }
        })
    }

    /// Adds the schemas that this answer refers to, each after those that it refers to itself.
    fn add_references(&self, answer: &Json, seen: &mut Vec<String>, schemas: &mut Vec<Json>) -> Result<()> {
        for reference in answer["references"].as_array().into_iter().flatten() {
            let subject = reference["subject"].as_str().unwrap_or_default();
            let path = format!("subjects/{}/versions/{}", escaped(subject), reference["version"]);
            if seen.len() < MAX_REFERENCES && !seen.contains(&path) {
                let other = self
                    .call(&format!("get the schema `{subject}`"), seen.push_mut(path), None)?
                    .unwrap_or_default();
                self.add_references(&other, seen, schemas)?;
                schemas.extend(other["schema"].as_str().and_then(|text| serde_json::from_str(text).ok()));
            }
        }
        Ok(())
    }

    fn schema_in(&self, answer: &Json) -> Result<Found> {
        if let Some(kind) = answer["schemaType"].as_str().filter(|kind| *kind != "AVRO") {
            return Ok(Err(format!("the schema is {kind}, and not Avro")));
        }
        let mut references = Vec::new();
        self.add_references(answer, &mut Vec::new(), &mut references)?;
        let json = serde_json::from_str(answer["schema"].as_str().unwrap_or_default()).unwrap_or_default();
        Ok(AvroSchema::parse(json, &references).map(Arc::new))
    }

    pub(super) fn schema(&self, id: u32) -> Result<Found> {
        let answer = self.call("get a schema", &format!("schemas/ids/{id}"), None)?;
        answer.map_or(Ok(Err("the registry lacks the message's schema".into())), |answer| {
            self.schema_in(&answer)
        })
    }

    /// The subject's latest schema, with its id.
    pub(super) fn latest(&self, subject: &str) -> Result<(u32, Arc<AvroSchema>)> {
        let path = format!("subjects/{}/versions/latest", escaped(subject));
        let Some(answer) = self.call(&format!("get the schema `{subject}`"), &path, None)? else {
            return Err(RunError::new(format!(
                "the registry has no schema `{subject}`, and none can be made of these records"
            ))
            .advise("register one, or give it as `schema`"));
        };
        let schema =
            self.schema_in(&answer)?.map_err(|cause| RunError::new(format!("`{subject}`: {cause}")))?;
        Ok((id_in(&answer)?, schema))
    }

    /// Returns the schema's id. Registering it again changes nothing.
    pub(super) fn register(&self, subject: &str, schema: &str) -> Result<u32> {
        let key = (subject.to_owned(), schema.to_owned());
        if let Some(id) = self.ids.lock().get(&key) {
            return Ok(*id);
        }
        let (path, body) = (format!("subjects/{}", escaped(subject)), json!({"schema": schema}));
        // Looking a schema up needs no right to write.
        let answer = match self.call(&format!("look the schema `{subject}` up"), &path, Some(&body))? {
            None => self.call(
                &format!("register the schema `{subject}`"),
                &format!("{path}/versions"),
                Some(&body),
            )?,
            known => known,
        };
        id_in(&answer.unwrap_or_default()).inspect(|id| _ = self.ids.lock().insert(key, *id))
    }
}

fn id_in(answer: &Json) -> Result<u32> {
    let id = answer["id"].as_u64().and_then(|id| id.try_into().ok());
    id.ok_or_else(|| RunError::new("the schema registry's answer has no `id`").advise("check `registry.url`"))
}
