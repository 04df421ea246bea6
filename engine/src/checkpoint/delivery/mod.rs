//! Delivers checkpointed commits. `deliverer` gives the order of the steps, each of which a crash may repeat.

pub(crate) mod deliverer;
pub(crate) mod hand_over;
pub(crate) mod lane_readers;
pub(crate) mod recipient;
pub(crate) mod reject_list;
pub(crate) mod reject_publisher;
pub(crate) mod release;
