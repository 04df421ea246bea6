//! The hash join: one side is held, and the other streams past it.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};
use pipeline_api::Result;

use super::{LEFT, pairing::Pairing};
use crate::blocking::{
    records::{Arena, Record, records},
    sorter::Sorted,
};

/// `earlier` is what has been read of the other side.
pub(super) fn join(
    held: usize,
    arena: &Arena,
    earlier: Option<Sorted>,
    mut pairing: Pairing<'_>,
) -> Result<()> {
    // Sorted, the records of a key lie together, and the table need only know the first.
    let entries = arena.sorted();
    let key_at = |index: usize| arena.get(entries[index]).key;
    let starts_group = |index: usize| index == 0 || key_at(index) != key_at(index - 1);
    let hasher = DefaultHashBuilder::default();
    let mut groups: HashTable<usize> = HashTable::with_capacity(entries.len());
    for index in (0..entries.len()).filter(|index| !key_at(*index).is_empty() && starts_group(*index)) {
        groups.insert_unique(hasher.hash_one(key_at(index)), index, |index| hasher.hash_one(key_at(*index)));
    }
    let (passing, mut matched) = (1 - held, vec![false; entries.len()]);
    let mut probe = |record: Record<'_>, pairing: &mut Pairing<'_>| {
        let group = groups.find(hasher.hash_one(record.key), |index| key_at(*index) == record.key);
        if let Some(&first) = group {
            matched[first] = true;
            let partners = entries[first..].iter().map(|entry| arena.get(*entry));
            let makes_pairs = pairing.kind.makes_pairs();
            for partner in partners.take_while(|partner| makes_pairs && partner.key == record.key) {
                match held {
                    LEFT => pairing.pair(partner.row, record.row)?,
                    _ => pairing.pair(record.row, partner.row)?,
                }
            }
        }
        pairing.settle(passing, record.row, group.is_some())
    };
    pairing.settle_keyless(passing)?;
    if let Some(earlier) = earlier {
        earlier.for_each(|record| probe(record, &mut pairing))?;
    }
    while let Some(block) = pairing.read(passing)? {
        records(&block).try_for_each(|record| probe(record, &mut pairing))?;
    }
    let mut is_matched = false;
    for (index, entry) in entries.iter().enumerate() {
        is_matched = if starts_group(index) { matched[index] } else { is_matched };
        pairing.settle(held, arena.get(*entry).row, is_matched)?;
    }
    pairing.finish()
}
