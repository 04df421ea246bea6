//! The hash join: the build side is held in memory, and each record of the probe side is looked up in it.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};
use pipeline_api::Result;

use super::{LEFT, context::JoinContext};
use crate::blocking::spill::{Arena, PackedRecord, SortedRecords, records};

/// `arena` holds the whole build side. `earlier` holds the records of the probe side that have been read already.
pub(super) fn join(
    build_side: usize,
    arena: &Arena,
    earlier: Option<SortedRecords>,
    mut context: JoinContext<'_>,
) -> Result<()> {
    // After sorting, the records of each key are adjacent, so the table needs only the first of them.
    let entries = arena.sorted();
    let key_at = |index: usize| arena.get(entries[index]).key;
    let starts_group = |index: usize| index == 0 || key_at(index) != key_at(index - 1);
    let hasher = DefaultHashBuilder::default();
    let mut groups: HashTable<usize> = HashTable::with_capacity(entries.len());
    for index in (0..entries.len()).filter(|index| !key_at(*index).is_empty() && starts_group(*index)) {
        groups.insert_unique(hasher.hash_one(key_at(index)), index, |index| hasher.hash_one(key_at(*index)));
    }
    let probe_side = 1 - build_side;
    let mut matched = vec![false; entries.len()];
    let mut probe = |record: PackedRecord<'_>, context: &mut JoinContext<'_>| {
        let group = groups.find(hasher.hash_one(record.key), |index| key_at(*index) == record.key);
        if let Some(&first) = group {
            matched[first] = true;
            let partners = entries[first..].iter().map(|entry| arena.get(*entry));
            let makes_pairs = context.kind.makes_pairs();
            for partner in partners.take_while(|partner| makes_pairs && partner.key == record.key) {
                match build_side {
                    LEFT => context.emit_pair(partner.row, record.row)?,
                    _ => context.emit_pair(record.row, partner.row)?,
                }
            }
        }
        context.finish_record(probe_side, record.row, group.is_some())
    };
    context.finish_keyless(probe_side)?;
    if let Some(earlier) = earlier {
        earlier.for_each(|record| probe(record, &mut context))?;
    }
    while let Some(block) = context.read(probe_side)? {
        records(&block).try_for_each(|record| probe(record, &mut context))?;
    }
    let mut is_matched = false;
    for (index, entry) in entries.iter().enumerate() {
        if starts_group(index) {
            is_matched = matched[index];
        }
        context.finish_record(build_side, arena.get(*entry).row, is_matched)?;
    }
    context.finish()
}
