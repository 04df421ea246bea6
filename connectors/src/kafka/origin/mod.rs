//! `kafka_origin`: reads topics from the offsets in the pipeline's own state.

mod batcher;
mod decoder;
mod group;
mod partitions;
mod reader;
mod stage;
mod start;

use pipeline_api::{Builder, OneOrMany, Role, Stage, StageSettings, selects_input};
use schemars::JsonSchema;
use serde::Deserialize;

use self::{
    decoder::{Decoder, Tombstones},
    partitions::Topics,
    stage::KafkaOrigin,
    start::StartSetting,
};
use super::{
    cluster::{ClusterSettings, is_topic_name},
    format::{EncodingSettings, Envelope},
    usage::{Patterns, Usage},
};
use crate::tagging::{sensitive::Sensitive, simulators::RowSimulator, stream::StreamTagger};

/// Reads the committed messages of [Kafka](kafka.md) topics, each once. A record has the attributes `topic`, `partition`,
/// `offset`, `timestamp`, `key` and `header.NAME`.
#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct KafkaOriginSettings {
    #[serde(flatten)]
    cluster: ClusterSettings,
    /// Each may hold `*`. A topic or a partition that comes after the first run is read from its start.
    #[schemars(transform = selects_input)]
    topics: OneOrMany<String>,
    #[serde(flatten)]
    encoding: EncodingSettings,
    /// Where the first run starts: `earliest`, which is the default, `latest`, `group`, a time such as `2027-01-31T00:00:00Z`,
    /// or offsets such as `{"orders-0": 500}`.
    start: Option<StartSetting>,
    /// The consumer group that is told the offsets, for tools that show lag. The default is `pipeline.NAME.ENV`.
    group: Option<String>,
    /// What a message without a value is. The default is a bad record, or `skip` in Debezium's envelope.
    tombstones: Option<Tombstones>,
    /// The field that holds the key of a tombstone, unless the key has fields of its own.
    key_field: Option<String>,
    /// The fields that hold personal data, each `field` or `table.field`. A name may hold `*`, and one that ends in `?` may be missing.
    #[serde(default)]
    sensitive: OneOrMany<String>,
}

impl StageSettings for KafkaOriginSettings {
    const TYPE: &'static str = "kafka_origin";
    const ROLE: Role = Role::Origin;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        // A position is a message's offset, which none of these moves.
        for setting in [
            "topics",
            "start",
            "group",
            "format",
            "key_format",
            "envelope",
            "tombstones",
            "key_field",
            "sensitive",
        ] {
            builder.may_change(setting);
        }
        let mut patterns = self.topics.items().to_vec();
        patterns.sort();
        if patterns.is_empty() || !patterns.iter().all(|pattern| is_topic_name(&pattern.replace('*', "_"))) {
            builder.report_error(
                &["topics"],
                "a topic's name has only ASCII letters, digits, `.`, `_` and `-`; give several as a list",
            );
        }
        let sensitive = Sensitive::build(&self.sensitive, builder);
        let start =
            self.start.map_or(Some(Default::default()), |start| start.build(self.group.is_some(), builder));
        let (cluster, encoding) = self.cluster.build(builder).zip(self.encoding.build(builder))?;
        let is_debezium = encoding.envelope == Some(Envelope::Debezium);
        builder.simulate_with(RowSimulator {
            table: None,
            has_many_tables: is_debezium,
            sensitive: sensitive.clone(),
        });
        if self.key_field.is_some() && self.tombstones != Some(Tombstones::Delete) {
            builder.report_error(&["key_field"], "`key_field` is only for \"tombstones\": \"delete\"");
        }
        let tombstones = self.tombstones.or(is_debezium.then_some(Tombstones::Skip));
        let group = self
            .group
            .unwrap_or_else(|| format!("pipeline.{}.{}", builder.scope().pipeline, builder.environment()));
        let patterns = Patterns::new(patterns);
        let usage = Usage::add_reader(&cluster.name, &patterns, builder);
        let topics = Topics::new(cluster, patterns, group, start?);
        let decoder = Decoder::new(encoding, tombstones, self.key_field);
        Some(Stage::Origin(Box::new(KafkaOrigin::new(topics, usage, decoder, StreamTagger::new(sensitive)))))
    }
}
