//! How a stage reaches its brokers, and what their errors mean.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pipeline_api::{Builder, Network, OneOrMany, Result, RunError, Secret, selects_input};
use rdkafka::{
    ClientConfig, ClientContext, Offset, TopicPartitionList,
    config::{FromClientConfigAndContext, RDKafkaLogLevel},
    consumer::{BaseConsumer, Consumer, ConsumerContext},
    error::{KafkaError, RDKafkaErrorCode as Code},
    metadata::Metadata,
    producer::{DeliveryResult, ProducerContext},
};
use schemars::JsonSchema;
use serde::Deserialize;

/// How long one call waits before a signal is looked for.
pub(super) const STEP: Duration = Duration::from_millis(250);

#[derive(Deserialize, JsonSchema)]
pub(super) struct ClusterSettings {
    /// Some of the cluster's brokers, each as `host:port`.
    #[schemars(transform = selects_input)]
    brokers: OneOrMany<String>,
    /// True, or the files to use. The default is true with `sasl`, and otherwise false.
    tls: Option<Tls>,
    /// The login.
    sasl: Option<Sasl>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Tls {
    Used(bool),
    Files(TlsFiles),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TlsFiles {
    /// A PEM file of the authorities to trust, in the place of the system's.
    ca: Option<String>,
    /// A PEM file of the client's certificate.
    certificate: Option<String>,
    /// A PEM file of that certificate's key.
    key: Option<String>,
    /// The password of that key.
    key_password: Option<Secret>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Sasl {
    /// The default is `PLAIN`.
    mechanism: Option<Mechanism>,
    /// The user's name, or an API key.
    user: String,
    /// The password, or the API key's secret.
    password: Secret,
}

#[derive(Deserialize, JsonSchema)]
enum Mechanism {
    #[serde(rename = "PLAIN")]
    Plain,
    #[serde(rename = "SCRAM-SHA-256")]
    ScramSha256,
    #[serde(rename = "SCRAM-SHA-512")]
    ScramSha512,
}

impl ClusterSettings {
    pub(super) fn build(self, builder: &mut Builder<'_>) -> Option<Cluster> {
        ["brokers", "tls", "sasl"].into_iter().for_each(|setting| builder.may_change(setting));
        let mut brokers: Vec<&str> =
            self.brokers.items().iter().flat_map(|it| it.split(',')).map(str::trim).collect();
        brokers.sort_unstable();
        let is_address =
            |broker: &&str| regex::regex!(r"^([\w.-]+|\[[\da-fA-F:.]+\]):\d{1,5}$").is_match(broker);
        if brokers.is_empty() || !brokers.iter().all(is_address) {
            return builder.error(
                &["brokers"],
                "each broker is `host:port`; a login goes under `sasl`, and TLS under `tls`",
            );
        }
        let (name, network, mut config) = (brokers.join(","), builder.network(), ClientConfig::new());
        let has_tls = self.tls.as_ref().map_or(self.sasl.is_some(), |tls| !matches!(tls, Tls::Used(false)));
        let protocol = if has_tls { "ssl" } else { "plaintext" };
        config
            .set("bootstrap.servers", &name)
            .set("client.id", "pipeline")
            .set(
                "security.protocol",
                if self.sasl.is_some() { format!("sasl_{protocol}") } else { protocol.into() },
            )
            .set("enable.metrics.push", "false")
            .set("allow.auto.create.topics", "false")
            .set("socket.keepalive.enable", "true")
            .set("socket.nagle.disable", "true")
            .set("retry.backoff.ms", "20")
            .set("reconnect.backoff.max.ms", "2000")
            .set_log_level(RDKafkaLogLevel::Emerg);
        if let Some(Tls::Files(TlsFiles { ca, certificate, key, key_password })) = self.tls {
            if certificate.is_some() != key.is_some() {
                return builder.error(&["tls"], "`certificate` and `key` go together");
            }
            for (name, file) in [("ca", ca), ("certificate", certificate), ("key", key)] {
                file.into_iter().for_each(|file| _ = config.set(format!("ssl.{name}.location"), file));
            }
            key_password.iter().for_each(|password| _ = config.set("ssl.key.password", password.expose()));
        }
        if let Some(Sasl { mechanism, user, password }) = self.sasl {
            let mechanism = match mechanism.unwrap_or(Mechanism::Plain) {
                Mechanism::Plain => "PLAIN",
                Mechanism::ScramSha256 => "SCRAM-SHA-256",
                Mechanism::ScramSha512 => "SCRAM-SHA-512",
            };
            config
                .set("sasl.mechanism", mechanism)
                .set("sasl.username", user)
                .set("sasl.password", password.expose());
        }
        Some(Cluster { name, network, config })
    }
}

/// Keeps what a client reports outside its calls.
#[derive(Default)]
pub(super) struct Reports {
    /// The last failure of a connection, in librdkafka's words.
    connection: Mutex<Option<(Option<Code>, String)>>,
    /// The first message that could not be sent, with its topic.
    pub undelivered: Mutex<Option<(KafkaError, String)>>,
}

impl ClientContext for Reports {
    fn error(&self, error: KafkaError, reason: &str) {
        let code = error.rdkafka_error_code();
        if !matches!(code, Some(Code::AllBrokersDown | Code::PartitionEOF)) {
            *self.connection.lock() = Some((code, reason.into()));
        }
    }
}

impl ConsumerContext for Reports {}

impl ProducerContext for Reports {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, _: ()) {
        if let Err((error, message)) = result {
            self.undelivered
                .lock()
                .get_or_insert_with(|| (error.clone(), rdkafka::Message::topic(message).into()));
        }
    }
}

pub(super) type Client = BaseConsumer<Reports>;

/// A topic's name and a partition's number.
pub(super) type PartitionId = (String, i32);

pub(super) fn list_of<'a>(
    offsets: impl IntoIterator<Item = (&'a PartitionId, Offset)>,
) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for ((topic, number), offset) in offsets {
        list.add_partition_offset(topic, *number, offset).map_err(RunError::internal)?;
    }
    Ok(list)
}

pub(super) fn is_topic_name(name: &str) -> bool {
    regex::regex!(r"^[A-Za-z0-9._-]{1,249}$").is_match(name) && !matches!(name, "." | "..")
}

/// What to do about an error that trying again would not mend. `None` for any other.
fn remedy(code: Code) -> Option<&'static str> {
    Some(match code {
        Code::Authentication | Code::SaslAuthenticationFailed | Code::UnsupportedSASLMechanism => {
            "check `sasl`, and its `mechanism`"
        }
        Code::SSL => "check `tls`, and that the certificate names the broker as `brokers` does",
        Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed | Code::PolicyViolation => {
            "give the user the right to that topic"
        }
        Code::GroupAuthorizationFailed => "give the user the right to read the `group`",
        Code::TransactionalIdAuthorizationFailed => {
            "let the user write the transactional ids that start with `pipeline.`"
        }
        Code::UnknownTopicOrPartition | Code::UnknownTopic | Code::InvalidTopic => {
            "create the topic, or correct its name"
        }
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
            "raise the topic's `max.message.bytes`, or lower `max_message_bytes` to it"
        }
        Code::InvalidRecord => "a compacted topic needs a key in every message: set `key`",
        Code::InvalidTransactionTimeout => "raise the brokers' `transaction.max.timeout.ms`",
        Code::BadMessage | Code::BadCompression | Code::NotImplemented => "check the topic for damaged data",
        _ => return None,
    })
}

#[derive(Clone)]
pub(super) struct Cluster {
    /// The brokers, sorted.
    pub name: String,
    pub network: Network,
    config: ClientConfig,
}

impl Cluster {
    pub(super) fn timeout(&self) -> Duration {
        self.network.storage_timeout()
    }

    /// `what` completes the message "could not ...".
    pub(super) fn failed(&self, what: &str, error: &KafkaError) -> RunError {
        let code = error.rdkafka_error_code();
        let message = format!(
            "could not {what} at {}: {}",
            self.name,
            code.map_or(error.to_string(), |it| it.to_string())
        );
        match code.and_then(remedy) {
            Some(remedy) => RunError::new(message).advise(remedy),
            None => RunError::transient(message),
        }
    }

    /// Makes a client of any kind, with further settings of librdkafka's. It connects only when it is used.
    pub(super) fn client<C: FromClientConfigAndContext<Reports>>(
        &self,
        settings: &[(&str, &str)],
    ) -> Result<C> {
        let mut config = self.config.clone();
        settings.iter().for_each(|(name, value)| _ = config.set(*name, *value));
        config.create_with_context(Reports::default()).map_err(|error| {
            let cause = if let KafkaError::ClientCreation(cause) = error {
                cause
            } else {
                "a setting is not valid".into()
            };
            RunError::new(format!("cannot make a client for {}: {cause}", self.name))
                .advise("check `tls` and `sasl`")
        })
    }

    /// A client that reads only what is committed, from the offsets that it is given.
    pub(super) fn consumer(&self, group: &str) -> Result<Client> {
        self.client(&[
            ("group.id", group),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("enable.partition.eof", "true"),
            ("auto.offset.reset", "error"),
            ("isolation.level", "read_committed"),
            ("check.crcs", "true"),
            // These bound the memory. A batch that is larger is still fetched.
            ("fetch.max.bytes", "4194304"),
            ("queued.max.messages.kbytes", "8192"),
            ("queued.min.messages", "30000"),
            ("fetch.queue.backoff.ms", "5"),
            ("fetch.wait.max.ms", "200"),
        ])
    }

    /// Makes one attempt. It discards the client's messages, so the client must have been assigned no partition.
    pub(super) fn metadata(&self, client: &Client, topic: Option<&str>) -> Result<Metadata> {
        let (start, mut patience) = (Instant::now(), STEP);
        loop {
            let result = client.fetch_metadata(topic, patience);
            while client.poll(Duration::ZERO).is_some() {}
            let failure = client.context().connection.lock().take();
            match (result, failure) {
                (Ok(metadata), _) => return Ok(metadata),
                (_, Some((code, reason))) => {
                    let message = format!("could not connect to {}: {reason}", self.name);
                    return Err(match code.and_then(remedy) {
                        Some(remedy) => RunError::new(message).advise(remedy),
                        None => RunError::transient(message)
                            .advise("check `brokers`, and whether they need `tls` or `sasl`"),
                    });
                }
                _ if self.network.stop.is_requested() => return Err(RunError::stopped()),
                (Err(error), _) if start.elapsed() >= self.network.connect_timeout => {
                    return Err(self.failed("connect", &error));
                }
                _ => patience *= 2,
            }
        }
    }

    /// How many partitions the topic has. `None` if there is no such topic.
    pub(super) fn partition_count(&self, client: &Client, topic: &str) -> Result<Option<i32>> {
        let metadata = self.metadata(client, Some(topic))?;
        let Some(found) = metadata.topics().first() else { return Ok(None) };
        match found.error().map(Code::from) {
            None => Ok(Some(found.partitions().len() as i32)),
            Some(Code::UnknownTopicOrPartition) => Ok(None),
            Some(code) => {
                Err(self.failed(&format!("describe the topic `{topic}`"), &KafkaError::MetadataFetch(code)))
            }
        }
    }

    /// For each partition, the offset that `at` stands for: an end, or a time in milliseconds. `None` if no message is as
    /// late as that time.
    pub(super) fn offsets(
        &self,
        client: &Client,
        ids: &[PartitionId],
        at: Offset,
    ) -> Result<Vec<Option<i64>>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let found =
            client.offsets_for_times(list_of(ids.iter().map(|id| (id, at)))?, self.network.connect_timeout);
        self.read_offsets(found, ids)
    }

    /// Takes each partition's offset from an answer.
    pub(super) fn read_offsets(
        &self,
        answer: Result<TopicPartitionList, KafkaError>,
        ids: &[PartitionId],
    ) -> Result<Vec<Option<i64>>> {
        // A partition that has just been made, or is being moved, may be unknown to a broker for a moment.
        let failed = |error: KafkaError| match error.rdkafka_error_code() {
            Some(Code::UnknownTopicOrPartition) => self.failed("list offsets", &error).in_doubt(),
            _ => self.failed("list offsets", &error),
        };
        let list = answer.map_err(failed)?;
        let offset = |(topic, number): &PartitionId| {
            let found = list
                .find_partition(topic, *number)
                .ok_or_else(|| RunError::internal("an offset is missing"))?;
            found.error().map_err(failed)?;
            Ok(if let Offset::Offset(offset) = found.offset() { Some(offset) } else { None })
        };
        ids.iter().map(offset).collect()
    }

    /// For each partition, its first offset and the one after its last. A client of committed messages is told where the
    /// first open transaction starts.
    pub(super) fn extents(&self, client: &Client, ids: &[PartitionId]) -> Result<Vec<(i64, i64)>> {
        let (lows, highs) =
            (self.offsets(client, ids, Offset::Beginning)?, self.offsets(client, ids, Offset::End)?);
        let unknown = || RunError::transient(format!("{} gave no offsets for a partition", self.name));
        lows.into_iter().zip(highs).map(|(low, high)| low.zip(high).ok_or_else(unknown)).collect()
    }

    /// What an error of a consumer's `poll` means. librdkafka mends a lost connection itself, but passes over messages
    /// that it cannot read, so anything else must end the reading.
    pub(super) fn check_polled(&self, error: &KafkaError) -> Result<()> {
        match error.rdkafka_error_code() {
            Some(
                Code::BrokerTransportFailure | Code::AllBrokersDown | Code::Resolve | Code::OperationTimedOut,
            ) => Ok(()),
            // The group is only told of the offsets, so the reading does not depend on it.
            Some(Code::GroupAuthorizationFailed) => Ok(()),
            _ => Err(self.failed("read", error)),
        }
    }
}
