//! `webhook_origin`: takes records that are posted to it, and answers once they are delivered.

mod proof;
mod server;
mod stage;

use std::net::{Ipv4Addr, SocketAddr};

use pipeline_api::{Builder, OneOrMany, Role, Secret, Stage, StageSettings};
use schemars::JsonSchema;
use serde::Deserialize;

use self::{
    proof::{Proof, SignatureSettings},
    server::Endpoint,
    stage::WebhookOrigin,
};
use super::json::ResponsePath;
use crate::tagging::{sensitive::Sensitive, simulators::RowSimulator, stream::StreamTagger};

const USUAL_ID_HEADERS: [&str; 3] = ["idempotency-key", "webhook-id", "x-github-delivery"];

/// Listens for JSON that is posted to it, until it is stopped. A request is answered with a 200 only once its records have
/// been delivered. See [streams](streams.md#webhooks).
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WebhookSettings {
    /// The port. With 0 the system picks one, which the log names.
    port: u16,
    /// The address to listen on. The default, 127.0.0.1, serves only this machine.
    address: Option<String>,
    /// The path. The default is `/`. Several of a pipeline's origins can share a port by their paths.
    path: Option<String>,
    /// A request must have this as its bearer token.
    token: Option<Secret>,
    /// A header that holds the token, in the place of `Authorization`.
    token_header: Option<String>,
    /// A request must be signed.
    signature: Option<SignatureSettings>,
    /// The header by which a request that is sent again is known. The default is the first there is of `Idempotency-Key`,
    /// `Webhook-Id` and `X-GitHub-Delivery`.
    id_header: Option<String>,
    /// The path in the body of the record or the list of records, unless the body is that.
    records: Option<String>,
    /// A larger body is refused. The default is 1 MiB.
    #[schemars(range(min = 1, max = 67_108_864))]
    max_body_bytes: Option<usize>,
    /// The fields that hold personal data. A name may hold `*`, and one that ends in `?` may be missing.
    #[serde(default)]
    sensitive: OneOrMany<String>,
}

impl StageSettings for WebhookSettings {
    const TYPE: &'static str = "webhook_origin";
    const ROLE: Role = Role::Origin;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        // What has been taken is never read again, so any setting may change.
        builder.fingerprint.retain(|setting, _| setting == "`type`");
        let sensitive = Sensitive::build(&self.sensitive, builder);
        builder.simulate_with(RowSimulator::without_tables(sensitive.clone()));
        let address = self.address.map_or(Ok(Ipv4Addr::LOCALHOST.into()), |address| address.parse());
        let address =
            builder.check(&["address"], address.or(Err("`address` is an IP address, such as 0.0.0.0")));
        let path = self.path.unwrap_or_else(|| "/".into());
        if !regex::regex!(r"^/[\w./~-]*$").is_match(&path) {
            builder
                .report_error(&["path"], "`path` starts with `/`, and has only letters, digits and `/._~-`");
        }
        let endpoint = Endpoint {
            address: SocketAddr::new(address?, self.port),
            proof: Proof::build(self.token, self.token_header, self.signature, builder)?,
            id_headers: self
                .id_header
                .map_or_else(|| USUAL_ID_HEADERS.map(String::from).into(), |own| vec![own]),
            records: self.records.map_or(Some(ResponsePath::WHOLE), |path| {
                ResponsePath::build(&["records"], &path, builder)
            })?,
            max_body_bytes: self.max_body_bytes.unwrap_or(1 << 20),
            timeout: builder.network().storage_timeout(),
            path,
        };
        let (stage, place) =
            (builder.stage_name().to_owned(), format!("{}{}", endpoint.address, endpoint.path));
        let first = builder.shared(&format!("webhook {place}"), || stage.clone());
        if *first != stage {
            return builder.error(&["path"], format!("`{first}` listens at {place} too"));
        }
        Some(Stage::Origin(Box::new(WebhookOrigin::new(endpoint, StreamTagger::new(sensitive)))))
    }
}
