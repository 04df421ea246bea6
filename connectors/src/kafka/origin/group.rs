//! Tells the consumer group how far the targets have got. Only tools that show lag read that.

use std::sync::Arc;

use pipeline_api::{CommitListener, Result, RunContext, StageState};
use rdkafka::{
    Offset,
    consumer::{CommitMode, Consumer},
};

use super::partitions::{Position, Topics};
use crate::kafka::cluster::list_of;

pub(super) struct GroupOffsets(pub Arc<Topics>);

impl CommitListener for GroupOffsets {
    fn committed(&self, run: &RunContext, state: &StageState, is_last: bool) -> Result<()> {
        let Topics { cluster, group, .. } = &*self.0;
        let mut positions = Position::of(&state.this_run);
        positions.retain(|(topic, _), _| self.0.patterns.select(topic));
        if positions.is_empty() || run.is_catching_up {
            return Ok(());
        }
        let list = list_of(positions.iter().map(|(id, position)| (id, Offset::Offset(position.next))))?;
        let committed =
            self.0.control()?.commit(&list, if is_last { CommitMode::Sync } else { CommitMode::Async });
        committed
            .map_err(|error| cluster.failed(&format!("commit the offsets of the group `{group}`"), &error))
    }
}
