//! A topic of a test's own, which a plain client writes and reads.

use std::time::Duration;

use rdkafka::{
    ClientConfig, Message as _, Offset, TopicPartitionList,
    admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication},
    client::DefaultClientContext,
    config::FromClientConfig,
    consumer::{BaseConsumer, Consumer},
    error::KafkaError,
    message::Headers,
    producer::{BaseProducer, BaseRecord, Producer},
};

use super::*;

pub const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub partition: i32,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, String)>,
}

impl Message {
    pub fn json(&self) -> Json {
        self.value.as_ref().map_or(Json::Null, |value| serde_json::from_slice(value).unwrap())
    }

    pub fn key_text(&self) -> String {
        String::from_utf8_lossy(self.key.as_deref().unwrap_or_default()).into()
    }
}

pub struct Topic {
    pub brokers: String,
    pub name: String,
    producer: BaseProducer,
}

fn client<C: FromClientConfig>(brokers: &str, settings: &[(&str, &str)]) -> C {
    let mut config = ClientConfig::new();
    let usual =
        [("bootstrap.servers", brokers), ("enable.metrics.push", "false"), ("retry.backoff.ms", "20")];
    usual.iter().chain(settings).for_each(|(name, value)| _ = config.set(*name, *value));
    config.create().unwrap()
}

fn wait<T>(answer: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(answer)
}

pub fn flush(producer: &BaseProducer) {
    wait_until("the messages are sent", || {
        producer.poll(Duration::ZERO);
        producer.in_flight_count() == 0
    });
}

impl Topic {
    pub fn new(partitions: i32) -> Self {
        Self::named(&unique_name(), partitions)
    }

    pub fn named(name: &str, partitions: i32) -> Self {
        Self::at(&server_setting("PIPELINE_TEST_KAFKA"), name, partitions)
    }

    pub fn at(brokers: &str, name: &str, partitions: i32) -> Self {
        let producer = client(brokers, &[("enable.idempotence", "false"), ("max.in.flight", "1")]);
        let topic = Self { brokers: brokers.into(), name: name.into(), producer };
        topic.create(partitions, &[]);
        topic
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        client(&self.brokers, &[])
    }

    fn await_partitions(&self, count: i32) {
        let is_ready = |number| {
            self.producer.client().fetch_watermarks(&self.name, number, Duration::from_secs(1)).is_ok()
        };
        wait_until("the partitions have a leader", || {
            self.producer
                .client()
                .fetch_metadata(Some(&self.name), TIMEOUT)
                .is_ok_and(|it| it.topics()[0].partitions().len() == count as usize)
                && (0..count).all(is_ready)
        });
    }

    fn create(&self, partitions: i32, settings: &[(&str, &str)]) {
        let new = NewTopic {
            config: settings.to_vec(),
            ..NewTopic::new(&self.name, partitions, TopicReplication::Fixed(1))
        };
        wait(self.admin().create_topics([&new], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.await_partitions(partitions);
    }

    /// Deletes the topic, and makes it again with these settings.
    pub fn make_anew(&mut self, partitions: i32, settings: &[(&str, &str)]) {
        wait(self.admin().delete_topics(&[&self.name], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.producer = client(&self.brokers, &[]);
        self.create(partitions, settings);
    }

    pub fn grow_to(&self, partitions: i32) {
        let new = NewPartitions::new(&self.name, partitions as usize);
        wait(self.admin().create_partitions([&new], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.await_partitions(partitions);
    }

    fn list(&self, partitions: impl IntoIterator<Item = i32>, offset: Offset) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        partitions
            .into_iter()
            .for_each(|number| list.add_partition_offset(&self.name, number, offset).unwrap());
        list
    }

    /// Does to the first partition what retention would.
    pub fn delete_before(&self, offset: i64) {
        wait(self.admin().delete_records(&self.list([0], Offset::Offset(offset)), &AdminOptions::new()))
            .unwrap();
    }

    /// A stage of this type, for this topic.
    pub fn stage(&self, kind: &str, settings: Json) -> Json {
        let setting = if kind == "kafka_origin" { "topics" } else { "topic" };
        // Each run reads its whole progress topic, which the tests would otherwise make long for each other.
        let progress =
            if setting == "topic" { json!({"progress_topic": format!("_{}", self.name)}) } else { json!({}) };
        with(&with(&json!({"type": kind, "brokers": self.brokers, setting: self.name}), progress), settings)
    }

    pub fn record(&self, partition: i32) -> BaseRecord<'_, [u8], [u8]> {
        BaseRecord::to(&self.name).partition(partition)
    }

    pub fn send(&self, record: BaseRecord<'_, [u8], [u8]>) {
        self.producer.send(record).map_err(|(error, _)| error).unwrap();
        flush(&self.producer);
    }

    /// Sends each value without a key.
    pub fn put(&self, partition: i32, values: impl IntoIterator<Item = impl ToString>) {
        self.put_by(&self.producer, partition, values);
    }

    pub fn put_by(
        &self,
        producer: &BaseProducer,
        partition: i32,
        values: impl IntoIterator<Item = impl ToString>,
    ) {
        for value in values {
            producer
                .send(self.record(partition).payload(value.to_string().as_bytes()))
                .map_err(|(error, _)| error)
                .unwrap();
        }
        flush(producer);
    }

    /// A producer that has begun a transaction.
    pub fn transaction(&self) -> BaseProducer {
        let producer: BaseProducer = client(&self.brokers, &[("transactional.id", &unique_name())]);
        producer.client().fetch_metadata(Some(&self.name), TIMEOUT).unwrap();
        producer.init_transactions(TIMEOUT).and_then(|()| producer.begin_transaction()).unwrap();
        producer
    }

    fn consumer(&self, group: &str, isolation: &str) -> (BaseConsumer, i32) {
        let settings = [
            ("group.id", group),
            ("isolation.level", isolation),
            ("enable.partition.eof", "true"),
            ("enable.auto.commit", "false"),
            ("fetch.wait.max.ms", "10"),
        ];
        let consumer: BaseConsumer = client(&self.brokers, &settings);
        let count =
            consumer.fetch_metadata(Some(&self.name), TIMEOUT).unwrap().topics()[0].partitions().len();
        (consumer, count as i32)
    }

    /// Waits until no transaction is open. A broker writes a transaction's marks only after it has answered.
    pub fn await_transactions(&self) {
        let [(committed, count), (all, _)] =
            ["read_committed", "read_uncommitted"].map(|it| self.consumer("tests", it));
        let end =
            |client: &BaseConsumer, number| client.fetch_watermarks(&self.name, number, TIMEOUT).unwrap();
        wait_until("the transactions end", || {
            (0..count).all(|number| end(&committed, number) == end(&all, number))
        });
    }

    /// The committed messages, partition after partition.
    pub fn messages(&self) -> Vec<Message> {
        self.await_transactions();
        self.read("read_committed")
    }

    pub fn read(&self, isolation: &str) -> Vec<Message> {
        let ((consumer, mut open), mut messages) = (self.consumer("tests", isolation), Vec::new());
        consumer.assign(&self.list(0..open, Offset::Beginning)).unwrap();
        while open > 0 {
            match consumer.poll(TIMEOUT).unwrap() {
                Err(KafkaError::PartitionEOF(_)) => open -= 1,
                message => {
                    let message = message.unwrap();
                    let headers = message.headers().into_iter().flat_map(Headers::iter);
                    messages.push(Message {
                        partition: message.partition(),
                        key: message.key().map(<[u8]>::to_vec),
                        value: message.payload().map(<[u8]>::to_vec),
                        headers: headers
                            .map(|it| (it.key.into(), String::from_utf8_lossy(it.value.unwrap()).into()))
                            .collect(),
                    });
                }
            }
        }
        messages.sort_by_key(|message| message.partition);
        messages
    }

    /// What a group has committed, by partition.
    pub fn offsets_of(&self, group: &str) -> Vec<Option<i64>> {
        let (consumer, count) = self.consumer(group, "read_committed");
        let list = consumer.committed_offsets(self.list(0..count, Offset::Invalid), TIMEOUT).unwrap();
        list.elements().iter().map(|it| it.offset().to_raw().filter(|offset| *offset >= 0)).collect()
    }
}
