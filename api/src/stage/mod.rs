//! The four kinds of stage. A stage never sees a thread, a channel or a metric.

pub(crate) mod blocking;
pub(crate) mod context;
pub(crate) mod destination;
pub(crate) mod distribution;
pub(crate) mod egress;
pub(crate) mod origin;
pub(crate) mod origin_capabilities;
pub(crate) mod prerequisite;
pub(crate) mod processor;
pub(crate) mod replica;
pub(crate) mod verify;

use self::{blocking::BlockingOperator, destination::Destination, origin::Origin, processor::Processor};

/// What a stage's settings build. Stages are built afresh for each run, and also just to check a file, so building
/// must be cheap and must connect to nothing.
pub enum Stage {
    Origin(Box<dyn Origin>),
    Processor(Box<dyn Processor>),
    BlockingOperator(Box<dyn BlockingOperator>),
    Destination(Box<dyn Destination>),
}
