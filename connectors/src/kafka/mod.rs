//! The stages that read and write Kafka's topics, through librdkafka.

mod cluster;
mod connect;
mod destination;
mod format;
mod origin;
mod registry;
mod usage;

pub use self::{destination::KafkaDestinationSettings, origin::KafkaOriginSettings};
