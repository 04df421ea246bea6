//! Joins two inputs: by a hash table if a side fits in memory, and otherwise by sorting and merging them.

mod context;
mod fields;
mod hash;
mod key_type;
mod merge;
mod side;
mod stream;

use indexmap::IndexMap;
use pipeline_api::{
    BlockingOperator, Builder, Distribution, Downstream, Port, Result, Role, Stage, StageSettings, StreamJoin,
};
use pipeline_data::FieldPath;
use schemars::JsonSchema;
use serde::Deserialize;

use self::{context::JoinContext, merge::MergeCursor};
use super::spill::{ExternalSorter, records};

const LEFT: usize = 0;
const RIGHT: usize = 1;

/// Joins the two stages that `input` names, as `[left, right]`, on disk if both are larger than `--memory`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JoinSettings {
    /// The keys: each field of the left side, with the field of the right that must equal it.
    on: IndexMap<String, String>,
    /// Which records come out. The default is `inner`.
    kind: Option<JoinKind>,
    /// Both sides come sorted by the keys, ascending, so they are merged as they are read. The order is checked.
    #[serde(default)]
    sorted: bool,
    /// After an incremental origin: says that a result for each run's new records alone is what is wanted.
    #[serde(default)]
    per_run: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum JoinKind {
    /// Each pair of records that match.
    Inner,
    /// Those, and the left records that match none.
    Left,
    /// The pairs, and the right records that match none.
    Right,
    /// The pairs, and the records of either side that match none.
    Full,
    /// The left records that have a match, once each and unchanged.
    Semi,
    /// The left records that have none.
    Anti,
}

impl JoinKind {
    fn makes_pairs(self) -> bool {
        !matches!(self, Self::Semi | Self::Anti)
    }

    /// Whether a record of this side is emitted on its own, without a partner.
    fn keeps(self, side: usize, is_matched: bool) -> bool {
        matches!(
            (self, side, is_matched),
            (Self::Left | Self::Anti, LEFT, false)
                | (Self::Right, RIGHT, false)
                | (Self::Full, _, false)
                | (Self::Semi, LEFT, true)
        )
    }
}

impl StageSettings for JoinSettings {
    const TYPE: &'static str = "join";
    const ROLE: Role = Role::Processor;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        builder.may_change("per_run");
        if self.on.is_empty() {
            builder.report_error(&["on"], "no key is named; write \"on\": {\"left field\": \"right field\"}");
        }
        let pair = |(left, right): (&String, &String)| {
            let paths = [left, right].map(|field| builder.field(&["on", left], field));
            let [left, right] = paths;
            Some([left?, right?])
        };
        let keys = crate::collect_all(self.on.iter().map(pair));
        let Ok(inputs) = <[String; 2]>::try_from(builder.inputs()) else {
            return builder.error(&["input"], "a join needs two inputs: \"input\": [\"left\", \"right\"]");
        };
        let kind = self.kind.unwrap_or(JoinKind::Inner);
        Some(Stage::BlockingOperator(Box::new(Join {
            is_per_run: self.per_run,
            inputs,
            keys: keys?,
            kind,
            is_sorted: self.sorted,
        })))
    }
}

#[derive(Clone)]
struct Join {
    is_per_run: bool,
    inputs: [String; 2],
    keys: Vec<[FieldPath; 2]>,
    kind: JoinKind,
    is_sorted: bool,
}

impl BlockingOperator for Join {
    fn has_sides(&self) -> bool {
        true
    }

    fn passes_alone(&self, side: usize) -> bool {
        self.kind.keeps(side, false)
    }

    fn fault_if_incremental(&self, incremental: &[bool], _downstream: Downstream) -> Option<&'static str> {
        let is_incremental = |side: usize| !self.is_per_run && incremental.get(side) == Some(&true);
        let misses_matches = |side: usize| {
            is_incremental(side) && (is_incremental(1 - side) || self.kind.keeps(1 - side, false))
        };
        if self.kind == JoinKind::Semi && is_incremental(RIGHT) && !is_incremental(LEFT) {
            return Some(
                "a left record comes out again in each run that brings it a new match; read the right side in full",
            );
        }
        (misses_matches(LEFT) || misses_matches(RIGHT)).then_some(
            "a record cannot match one that an earlier run read; read the side that is searched in full",
        )
    }

    fn distribution(&self) -> Distribution {
        crate::key_columns::KeyColumns::distribution_by(
            [LEFT, RIGHT].map(|side| self.keys.iter().map(|pair| pair[side].clone()).collect()).into(),
        )
    }

    fn as_stream_join(&self) -> Option<&dyn StreamJoin> {
        Some(self)
    }

    fn run(&self, port: &mut dyn Port) -> Result<()> {
        let workspace = port.workspace().clone();
        let mut context = JoinContext::start(self, port)?;
        if self.is_sorted {
            let cursors =
                [MergeCursor::streaming(LEFT, &mut context)?, MergeCursor::streaming(RIGHT, &mut context)?];
            return merge::join(cursors, context, &workspace);
        }
        // The right side is tried first as the build side, since that keeps the output in the left side's order.
        let new_sorter = || ExternalSorter::new(&workspace, workspace.memory);
        let (mut left, mut right) = (new_sorter(), new_sorter());
        if fits_in_memory(RIGHT, &mut right, &mut context)? {
            return hash::join(RIGHT, &right.into_arena(), None, context);
        }
        right.release_memory()?;
        if fits_in_memory(LEFT, &mut left, &mut context)? {
            return hash::join(LEFT, &left.into_arena(), Some(right.finish()?), context);
        }
        for (side, sorter) in [(LEFT, &mut left), (RIGHT, &mut right)] {
            while read_into(sorter, side, &mut context)? {}
            sorter.release_memory()?;
        }
        merge::join(
            [MergeCursor::Sorted(left.finish()?), MergeCursor::Sorted(right.finish()?)],
            context,
            &workspace,
        )
    }
}

/// Reads one batch of a side into the sorter. Returns false once the side has ended.
fn read_into(sorter: &mut ExternalSorter, side: usize, context: &mut JoinContext<'_>) -> Result<bool> {
    let Some(block) = context.read(side)? else { return Ok(false) };
    records(&block).try_for_each(|record| sorter.push(record)).map(|()| true)
}

/// Reads a side until it ends or the sorter spills. Returns whether the whole side is in memory.
fn fits_in_memory(side: usize, sorter: &mut ExternalSorter, context: &mut JoinContext<'_>) -> Result<bool> {
    while !sorter.has_spilled() && read_into(sorter, side, context)? {}
    Ok(!sorter.has_spilled())
}
