//! `kafka_destination`: spools messages, and sends each commit in one transaction.

mod encoder;
mod key;
mod ledger;
mod messages;
mod producer;
mod target;

use std::sync::Arc;

use indexmap::IndexMap;
use parking_lot::Mutex;
use pipeline_api::{
    Batch, Builder, ChunkWriter, Destination, DestinationProperties, Distribution, Guarantee, OneOrMany,
    Output, Prepared, Result, Role, SafeRepeats, Spool, Stage, StageSettings, Target, Verbatim,
};
use pipeline_expression::Template;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value as Json;

use self::{
    encoder::Encoder,
    key::Key,
    messages::{Messages, spooled},
    target::KafkaTarget,
};
use super::{
    cluster::{ClusterSettings, is_topic_name},
    format::EncodingSettings,
    usage::{Patterns, Usage},
};
use crate::http::identity::steady_text;

const DEFAULT_MAX_MESSAGE_BYTES: usize = 1_000_000;
const BAD_NAME: &str = "a topic's name has only ASCII letters, digits, `.`, `_` and `-`, and at most 249";

/// Writes to [Kafka](kafka.md) in transactions, so that a reader of committed messages gets each record once.
#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct KafkaDestinationSettings {
    #[serde(flatten)]
    cluster: ClusterSettings,
    /// The topic. It may depend on the record, as in `shop.${record:attribute('table')}`.
    topic: Verbatim,
    /// The fields of the message's key, or one expression. A key's messages stay in order. The default for a table's
    /// changes is its primary key.
    key: Option<OneOrMany<Verbatim>>,
    /// Header → its value, which may depend on the record.
    #[serde(default)]
    headers: IndexMap<String, Verbatim>,
    #[serde(flatten)]
    encoding: EncodingSettings,
    /// For Avro, the value's schema, its `.avsc` file relative to the pipeline, or `latest` for the registry's. By default it
    /// is made of the fields' types, or is the registry's where each record has fields of its own.
    schema: Option<Json>,
    /// A larger message is a bad record. The default is 1,000,000, which a broker takes unless it is told otherwise.
    #[schemars(range(min = 1000, max = 100_000_000))]
    max_message_bytes: Option<usize>,
    /// The compacted topic in which pipelines keep what they have sent. It is made if it is missing. The default is
    /// `_pipeline_progress`.
    progress_topic: Option<String>,
}

impl StageSettings for KafkaDestinationSettings {
    const TYPE: &'static str = "kafka_destination";
    const ROLE: Role = Role::Destination;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        builder.may_change("max_message_bytes");
        let fixed = Template::evaluate_once(&self.topic.0, builder.scope())
            .ok()
            .map(|it| it.into_text().into_owned());
        let topic = match &fixed {
            Some(name) if !is_topic_name(name) => builder.error(&["topic"], BAD_NAME),
            Some(name) => Some(Template::literal(name.clone().into(), builder.scope())),
            None => builder.template(&["topic"], &self.topic.0),
        };
        let name = fixed.clone().unwrap_or_else(|| steady_text(&self.topic.0, builder.scope()));
        builder.depends_on("topic", &name);
        let progress_topic = self.progress_topic.unwrap_or_else(|| "_pipeline_progress".into());
        if !is_topic_name(&progress_topic) || progress_topic == name {
            builder.report_error(&["progress_topic"], format!("{BAD_NAME}; and this topic holds no records"));
        }
        let key = Key::build(self.key.as_ref().map_or(&[], OneOrMany::items), builder);
        let header = |(name, value): (String, Verbatim)| {
            Some((name.clone(), builder.template(&["headers", &name], &value.0)?))
        };
        let headers: Vec<_> = self.headers.into_iter().filter_map(header).collect();
        let (cluster, encoding) = self.cluster.build(builder).zip(self.encoding.build(builder))?;
        let (location, stage) = (format!("kafka://{}/{name}", cluster.name), builder.stage_name().to_owned());
        Usage::add_writer(&cluster.name, Patterns::of_template(&name), builder);
        let max_bytes = self.max_message_bytes.unwrap_or(DEFAULT_MAX_MESSAGE_BYTES);
        let target =
            KafkaTarget::new(cluster, progress_topic, fixed, encoding.registry.clone(), &stage, max_bytes);
        let encoder = Encoder::build(encoding, self.schema, builder)?;
        let messages = Messages { topic: topic?, key: key?, headers, encoder, max_bytes };
        Some(Stage::Destination(Box::new(KafkaDestination {
            stage,
            location,
            messages,
            target: Arc::new(Mutex::new(target)),
            writer: None,
        })))
    }
}

struct KafkaDestination {
    stage: String,
    location: String,
    messages: Messages,
    target: Arc<Mutex<KafkaTarget>>,
    /// Open from a commit's first record until its checkpoint.
    writer: Option<ChunkWriter>,
}

impl Destination for KafkaDestination {
    fn properties(&self) -> DestinationProperties {
        let guarantee = Guarantee::ExactlyOnce(
            "for a reader of committed messages, since each commit is one transaction",
        );
        let key = self.messages.key.clone();
        DestinationProperties {
            distribution: match key {
                Key::OfTable => Distribution::Anywhere,
                _ => Distribution::ByKey(Arc::new(move |_, batch| key.for_shuffle(batch))),
            },
            sent_expressions: self.messages.expressions(),
            needs_whole_rows: true,
            ..DestinationProperties::new(self.location.clone(), guarantee, SafeRepeats::SameCommit)
        }
    }

    fn target(&self) -> Option<Arc<Mutex<dyn Target>>> {
        Some(self.target.clone())
    }

    fn probe(&mut self) -> Result<()> {
        self.target.lock().probe()
    }

    fn conform(&mut self, batch: Batch, output: &mut Output) -> Result<()> {
        self.messages.encode(&batch, output)
    }

    fn write(&mut self, batch: &Batch, spool: &dyn Spool) -> Result<usize> {
        let messages = spooled(batch);
        if !batch.is_empty() {
            self.writer.get_or_insert_with(|| ChunkWriter::new(spool.chunk_path(None))).write(&messages)?;
        }
        Ok(messages.byte_size())
    }

    fn prepare(&mut self, _: bool, _: &dyn Spool) -> Result<Prepared> {
        let mut chunk = self.writer.take().map(|writer| writer.finish(&self.stage)).transpose()?;
        chunk.iter_mut().for_each(|chunk| chunk.manifest = self.messages.encoder.manifest());
        Ok(Prepared { chunk, ..Prepared::default() })
    }
}
