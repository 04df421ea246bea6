//! How a stage logs in to a service.

use std::time::{Duration, Instant};

use indexmap::IndexMap;
use parking_lot::Mutex;
use pipeline_api::{Builder, Result, Secret};
use pipeline_config::secrets::{NameKind, is_secret_name};
use pipeline_storage::http::{Http, escaped, refusal};
use reqwest::{
    Method, RequestBuilder, Url,
    header::{HeaderMap, HeaderName, HeaderValue},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value as Json;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct AuthSettings {
    /// For basic authentication.
    user: Option<String>,
    /// For basic authentication.
    password: Option<Secret>,
    /// A bearer token.
    token: Option<Secret>,
    /// Header → a key to send in it.
    #[serde(default)]
    headers: IndexMap<String, Secret>,
    /// Option of the address → a key to send in it.
    #[serde(default)]
    query: IndexMap<String, Secret>,
    /// OAuth 2's client credentials. The token is renewed when it expires or is refused.
    oauth2: Option<ClientCredentials>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ClientCredentials {
    /// Where tokens are issued.
    token_url: String,
    /// The client's id.
    client_id: String,
    /// The client's secret.
    client_secret: Secret,
    /// Sends the id and the secret in the form, and not as basic authentication.
    #[serde(default)]
    in_form: bool,
    /// Further fields of the form, such as `scope` or `audience`.
    #[serde(default)]
    form: IndexMap<String, String>,
}

enum Login {
    None,
    Basic(String, Secret),
    Bearer(Secret),
    /// With the token, and the moment from which it is renewed.
    Client(Url, Box<ClientCredentials>, Mutex<Option<(Secret, Option<Instant>)>>),
}

pub(crate) struct Auth {
    login: Login,
    headers: HeaderMap,
    pub query: IndexMap<String, Secret>,
}

impl AuthSettings {
    pub(crate) fn build(self, builder: &mut Builder<'_>) -> Option<Auth> {
        builder.may_change("auth");
        let login = match (self.user, self.password, self.token, self.oauth2) {
            (None, None, None, None) => Login::None,
            (Some(user), password, None, None) => Login::Basic(user, password.unwrap_or_default()),
            (None, None, Some(token), None) => Login::Bearer(token),
            (None, None, None, Some(client)) => {
                let url = builder.check(&["auth", "oauth2", "token_url"], Url::parse(&client.token_url))?;
                Login::Client(url, Box::new(client), Mutex::default())
            }
            _ => {
                return builder
                    .error(&["auth"], "give only one of `user` with its `password`, `token` and `oauth2`");
            }
        };
        let mut headers = HeaderMap::new();
        for (name, key) in &self.headers {
            let at = ["auth", "headers", name];
            let mut value = builder.check(&at, HeaderValue::from_str(key.expose()))?;
            value.set_sensitive(true);
            headers.insert(builder.check(&at, HeaderName::try_from(name))?, value);
        }
        Some(Auth { login, headers, query: self.query })
    }
}

impl ClientCredentials {
    /// Makes one attempt. Returns the token, and the moment from which it is to be renewed.
    fn fetch_token(&self, url: &Url, http: &Http) -> Result<(Secret, Option<Instant>)> {
        let what = format!("get a token from {}", url.origin().ascii_serialization());
        let (id, secret) = (&*self.client_id, self.client_secret.expose());
        let mut request = http
            .request(Method::POST, url.clone())?
            .header("content-type", "application/x-www-form-urlencoded");
        let mut form = url::form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials").extend_pairs(&self.form);
        if self.in_form {
            form.extend_pairs([("client_id", id), ("client_secret", secret)]);
        } else {
            request = request.basic_auth(escaped(id), Some(escaped(secret)));
        }
        let (asked, response) = (
            Instant::now(),
            http.send(&what, request.header("accept", "application/json").body(form.finish()))?,
        );
        let status = response.status();
        let answer: Json = serde_json::from_slice(&http.bytes_of(&what, response)?).unwrap_or_default();
        let Some(token) = answer["access_token"].as_str().filter(|_| status.is_success()) else {
            let code = answer["error"].as_str().filter(|code| regex::regex!("^[a-z_]{1,40}$").is_match(code));
            let message = format!(
                "could not {what}: HTTP status {status}, and {}",
                code.unwrap_or("no `access_token`")
            );
            return Err(refusal(status.as_u16(), message)
                .advise("check `auth.oauth2`; some servers need `in_form`, or a `scope` in `form`"));
        };
        let seconds = answer["expires_in"].to_string().trim_matches('"').parse::<u32>().ok();
        let renewal = seconds.map(|seconds| asked + Duration::from_secs(seconds.into()).mul_f64(0.9));
        Ok((token.to_owned().into(), renewal))
    }
}

impl Auth {
    /// A request with the credentials.
    pub(crate) fn request(&self, http: &Http, method: Method, mut url: Url) -> Result<RequestBuilder> {
        for (name, key) in &self.query {
            url.query_pairs_mut().append_pair(name, key.expose());
        }
        let request = http.request(method, url)?.headers(self.headers.clone());
        Ok(match &self.login {
            Login::None => request,
            Login::Basic(user, password) => request.basic_auth(user, Some(password.expose())),
            Login::Bearer(token) => request.bearer_auth(token.expose()),
            Login::Client(url, client, known) => {
                let mut known = known.lock();
                let current = known
                    .take()
                    .filter(|(_, renewal)| renewal.is_none_or(|renewal| Instant::now() < renewal));
                let (token, _) = known.insert(current.map_or_else(|| client.fetch_token(url, http), Ok)?);
                request.bearer_auth(token.expose())
            }
        })
    }

    /// Called when the service has refused the credentials. Returns whether the next request will have others.
    pub(super) fn renew(&self) -> bool {
        let Login::Client(.., known) = &self.login else { return false };
        *known.lock() = None;
        true
    }

    /// Takes the credentials that stand in an address out of it, so that it can be stored and shown.
    pub(crate) fn take_from(&mut self, url: &mut Url) {
        let decoded = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        if !url.username().is_empty() && matches!(self.login, Login::None) {
            self.login =
                Login::Basic(decoded(url.username()), decoded(url.password().unwrap_or_default()).into());
        }
        let secrets = url.query_pairs().filter(|(name, _)| is_secret_name(name, NameKind::Parameter));
        self.query.extend(secrets.map(|(name, key)| (name.into_owned(), key.into_owned().into())));
        self.remove_from(url);
    }

    /// Takes out of an address what [`Self::request`] would put into it. A service may repeat that in its links.
    pub(super) fn remove_from(&self, url: &mut Url) {
        _ = url.set_password(None).and_then(|()| url.set_username(""));
        self.query.keys().for_each(|name| remove_option(url, name));
    }
}

/// The other options keep their spelling.
pub(super) fn remove_option(url: &mut Url, name: &str) {
    let is_other = |option: &&str| url::form_urlencoded::parse(option.as_bytes()).any(|(own, _)| own != name);
    let query = url.query().map(|query| query.split('&').filter(is_other).collect::<Vec<_>>().join("&"));
    url.set_query(query.as_deref().filter(|query| !query.is_empty()));
}
