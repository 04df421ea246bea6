//! The stages that read and write Kafka's topics, through librdkafka.

mod cluster;
mod connect;
mod destination;
mod format;
mod origin;
mod registry;

pub use self::{destination::KafkaDestinationSettings, origin::KafkaOriginSettings};
