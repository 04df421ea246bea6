//! Drops records that were seen before. It remembers a bounded number of hashes, which it saves at each checkpoint.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque},
    sync::Arc,
};

use arrow_array::{Array, Int64Array};
use arrow_buffer::BooleanBuffer;
use base64::{Engine, engine::general_purpose::STANDARD};
use pipeline_api::{
    Batch, Builder, FieldList, OneOrMany, OpenContext, Output, Processor, ProcessorProperties, Result, Role,
    RunError, Stage, StageSettings, StateEntry,
};
use pipeline_data::{Column, HashAlgorithm, Tag, Value, folded};
use pipeline_masking::MaskKey;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::key_columns::KeyColumns;

/// Hashes are saved in blocks of this many, so that a checkpoint writes only the blocks that have changed.
const BLOCK_HASHES: u64 = 4096;
const BLOCK_ENTRY: &str = "block ";
/// Once a sensitive value has been compared, this state entry holds the fingerprint of the key that conceals the hashes, or
/// `UNSAVED`.
const KEY_ID_ENTRY: &str = "key";
const UNSAVED: &str = "none";

/// Lets a record through only if none like it has passed before. Its memory survives an interrupted run, and goes
/// on from run to run if the origin is incremental. A record that a later stage or a database rejects is forgotten
/// when its run ends, so that a correction can follow. It saves 128-bit hashes of the values in the state folder.
/// Hashes of sensitive values are saved only under the mask key. Without one, an incremental pipeline is refused, and
/// any other cannot resume an interrupted run.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeduplicatorSettings {
    /// The fields to compare, by their text, in which the order of a nested map's keys counts. The default is all.
    fields: Option<OneOrMany<String>>,
    /// How many distinct records to remember, at about 60 bytes each; the oldest is forgotten first.
    /// The default is 1,000,000.
    #[schemars(range(min = 1, max = 1_000_000_000))]
    size: Option<u64>,
    /// Gives the stage the lanes `unique` and `duplicate`. Otherwise duplicates are counted as filtered.
    #[serde(default)]
    keep_duplicates: bool,
}

impl StageSettings for DeduplicatorSettings {
    const TYPE: &'static str = "deduplicator";
    const ROLE: Role = Role::Processor;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        Some(Stage::Processor(Box::new(Deduplicator {
            fields: builder.fields_or_all(&["fields"], self.fields.as_ref()),
            size: self.size.unwrap_or(1_000_000),
            keeps_duplicates: self.keep_duplicates,
            seen: HashSet::new(),
            order: VecDeque::new(),
            rejected: HashMap::new(),
            spent_entries: Vec::new(),
            number_attribute: format!("{}{}", ProcessorProperties::NUMBER_ATTRIBUTE, builder.stage_name())
                .into(),
            count: 0,
            saved_count: 0,
            stored_blocks: BTreeSet::new(),
            persistence: Persistence::Plain,
            has_new_persistence: false,
            has_new_key_entry: false,
            is_incremental: false,
        })))
    }
}

type RecordHash = [u8; 16];

/// How the hashes are saved. A guessable value can be found from its unkeyed hash, so the first sensitive value ends
/// `Plain` for all the hashes.
enum Persistence {
    Plain,
    /// Every hash, in memory too, is concealed with this key.
    Keyed(MaskKey),
    /// There is no mask key, so nothing is saved.
    Unsaved,
    /// This run resumes an interrupted run that saved nothing, so it cannot tell what was seen.
    Lost,
}

struct Deduplicator {
    fields: FieldList,
    size: u64,
    keeps_duplicates: bool,
    seen: HashSet<RecordHash>,
    /// The hashes in `seen` and in `rejected`, oldest first.
    order: VecDeque<RecordHash>,
    /// The records that were rejected after they had passed, by number. Each keeps its place in `order`.
    rejected: HashMap<u64, RecordHash>,
    /// The keys of the entries that name only records which have left `order`.
    spent_entries: Vec<String>,
    number_attribute: Arc<str>,
    /// How many records have ever passed, which is the next one's number.
    count: u64,
    /// The value of `count` at the last checkpoint.
    saved_count: u64,
    /// The keys of the state entries that hold blocks.
    stored_blocks: BTreeSet<String>,
    persistence: Persistence,
    /// `persistence` has changed since the last checkpoint, so every stored block must be overwritten.
    has_new_persistence: bool,
    has_new_key_entry: bool,
    is_incremental: bool,
}

impl Deduplicator {
    /// Switches from `Plain` at the first sensitive value. The hashes seen so far are concealed too, so that they still
    /// match.
    fn conceal_hashes(&mut self, tag: &Tag, output: &mut Output) -> Result<()> {
        self.persistence = match MaskKey::from_environment() {
            Ok(key) => {
                self.order
                    .iter_mut()
                    .chain(self.rejected.values_mut())
                    .for_each(|hash| *hash = key.conceal(hash));
                self.seen = self.seen.iter().map(|hash| key.conceal(hash)).collect();
                Persistence::Keyed(key)
            }
            Err(cause) if self.is_incremental => {
                let message =
                    format!("the sensitive {tag} can be remembered for the next run only under a key");
                return Err(RunError::new(message).advise(cause));
            }
            Err(cause) => {
                let warning = format!(
                    "an interrupted run could not resume, since the sensitive {tag} is saved only under a key, and {cause}"
                );
                output.warn(KEY_ID_ENTRY, warning);
                Persistence::Unsaved
            }
        };
        self.saved_count = 0;
        (self.has_new_persistence, self.has_new_key_entry) = (true, true);
        Ok(())
    }

    /// The blocks that have changed since the last checkpoint. Their keys form a ring, so a new block overwrites one
    /// whose hashes have been forgotten.
    fn unsaved_blocks(&mut self) -> Vec<StateEntry> {
        let oldest = self.count - self.order.len() as u64;
        let unsaved = std::mem::replace(&mut self.saved_count, self.count).max(oldest);
        let entry = |block: u64| {
            let (first, end) =
                ((block * BLOCK_HASHES).max(oldest), ((block + 1) * BLOCK_HASHES).min(self.count));
            let bytes: Vec<u8> = self
                .order
                .range((first - oldest) as usize..(end - oldest) as usize)
                .flatten()
                .copied()
                .collect();
            StateEntry {
                key: format!("{BLOCK_ENTRY}{}", block % (self.size.div_ceil(BLOCK_HASHES) + 1)),
                value: format!("{first} {}", STANDARD.encode(bytes)),
            }
        };
        if unsaved < self.count {
            (unsaved / BLOCK_HASHES..self.count.div_ceil(BLOCK_HASHES)).map(entry).collect()
        } else {
            Vec::new()
        }
    }

    /// Returns the record's number, or `None` if its hash has been seen.
    fn remember(&mut self, hash: RecordHash) -> Option<i64> {
        self.seen.insert(hash).then(|| {
            self.append(hash);
            self.count as i64 - 1
        })
    }

    /// Gives a hash the next number, and forgets the oldest if there is no room.
    fn append(&mut self, hash: RecordHash) {
        if self.order.len() as u64 == self.size
            && let Some(oldest) = self.order.pop_front()
            // If a rejected record's hash is in `seen`, it stands for a later record.
            && (self.rejected.is_empty() || self.rejected.remove(&self.count.saturating_sub(self.size)) != Some(oldest))
        {
            self.seen.remove(&oldest);
        }
        self.order.push_back(hash);
        self.count += 1;
    }

    /// Only the rejects of earlier runs are forgotten. A database refuses a row some time after the row has passed, so
    /// within a run the result would depend on timing.
    fn restore(&mut self, context: &OpenContext<'_>) {
        let earlier = context.state.earlier.iter().filter(|_| context.incremental);
        let rejects: Vec<(&String, Vec<u64>)> = earlier
            .filter(|(key, _)| key.starts_with(ProcessorProperties::REJECTED_ENTRY))
            .map(|(key, numbers)| {
                (key, numbers.split(',').filter_map(|number| number.parse().ok()).collect())
            })
            .collect();
        let rejected: HashSet<u64> = rejects.iter().flat_map(|(_, numbers)| numbers).copied().collect();
        let mut entries = context.restored_state();
        entries.retain(|key, _| key.starts_with(BLOCK_ENTRY));
        self.stored_blocks = entries.keys().map(|key| (*key).to_owned()).collect();
        let block = |entry: &str| {
            entry
                .split_once(' ')
                .and_then(|(first, hashes)| Some((first.parse().ok()?, STANDARD.decode(hashes).ok()?)))
        };
        let blocks: BTreeMap<u64, Vec<u8>> = entries.into_values().filter_map(block).collect();
        for (first, bytes) in blocks {
            self.count = first;
            for hash in bytes.as_chunks().0 {
                let number = self.count;
                self.append(*hash);
                if rejected.contains(&number) {
                    self.rejected.insert(number, *hash);
                } else {
                    self.seen.insert(*hash);
                }
            }
        }
        self.saved_count = self.count;
        let oldest = self.count.saturating_sub(self.order.len() as u64 + 2 * BLOCK_HASHES);
        let spent =
            rejects.iter().filter(|(_, numbers)| numbers.iter().max().is_some_and(|last| *last < oldest));
        self.spent_entries = spent.map(|(key, _)| (*key).clone()).collect();
    }

    /// For each record, `None` if it is a duplicate, and otherwise its number.
    fn sift(&mut self, batch: &Batch, output: &mut Output) -> Result<Int64Array> {
        let key = KeyColumns::of(&self.fields, batch, output)?;
        if !batch.is_empty() {
            match (&self.persistence, key.tag()) {
                (Persistence::Plain, Some(tag)) => self.conceal_hashes(&tag, output)?,
                (Persistence::Lost, _) => {
                    return Err(RunError::new("the interrupted run had no mask key, so the sensitive values that it had seen were not saved")
                        .advise("give that run up with --restart; with PIPELINE_MASK_KEY set, the next one can resume"));
                }
                _ => {}
            }
        }
        let numbers = (0..batch.len()).map(|row| {
            let hash = hash(key.values(row));
            self.remember(if let Persistence::Keyed(key) = &self.persistence {
                key.conceal(&hash)
            } else {
                hash
            })
        });
        Ok(numbers.collect())
    }

    /// Like [`Self::sift`], for replayed records that have these numbers. One that is too old to be known passes, and
    /// keeps its number.
    fn sift_replayed(&mut self, numbers: &Column) -> Int64Array {
        let cells = numbers.cells();
        let numbers = (0..numbers.values.len()).map(|row| {
            let number = if let Value::Long(number) = cells.get(row) { number } else { -1 };
            self.rejected.get(&(number as u64)).copied().map_or(Some(number), |hash| self.remember(hash))
        });
        numbers.collect()
    }
}

/// Hashes that earlier releases saved must still match, so the result must never change.
fn hash(values: Vec<(Option<&str>, Value<'_>)>) -> RecordHash {
    let mut message = Vec::new();
    for (name, value) in values {
        Value::from(name.map(folded)).encode(&mut message);
        Value::from((!value.is_null()).then(|| value.into_text())).encode(&mut message);
    }
    HashAlgorithm::Sha256.digest(&message).first_chunk().copied().unwrap_or_default()
}

impl Processor for Deduplicator {
    fn properties(&self) -> ProcessorProperties {
        ProcessorProperties {
            lanes: if self.keeps_duplicates { vec!["unique".into(), "duplicate".into()] } else { Vec::new() },
            distribution: KeyColumns::distribution(&self.fields),
            drops_repeats: true,
            ..ProcessorProperties::default()
        }
    }

    fn fork(&self) -> Option<Box<dyn Processor>> {
        None
    }

    fn open(&mut self, context: &OpenContext<'_>) -> Result<()> {
        self.is_incremental = context.incremental;
        self.persistence = match context.restored_state().get(KEY_ID_ENTRY).copied() {
            Some(UNSAVED) if context.state.this_run.contains_key(KEY_ID_ENTRY) => Persistence::Lost,
            None | Some(UNSAVED) => Persistence::Plain,
            Some(id) => Persistence::Keyed(MaskKey::from_environment().ok().filter(|key| key.fingerprint() == id || key.id() == id).ok_or_else(|| {
                RunError::new("the records seen so far were saved under a mask key that this run doesn't have")
                    .advise("set PIPELINE_MASK_KEY to that key, or forget them and read everything again with --restart --full")
            })?),
        };
        // An earlier release saved the key's id, which would confirm a guess at the key.
        self.has_new_key_entry = matches!(&self.persistence, Persistence::Keyed(key) if context.restored_state().get(KEY_ID_ENTRY) == Some(&key.id().as_str()));
        self.restore(context);
        Ok(())
    }

    fn process(&mut self, mut batch: Batch, output: &mut Output) -> Result<()> {
        // A tombstone has only its key, and the same key may well be deleted again.
        if batch.source.has_offsets && batch.source.is_changes && batch.source.attribute("table").is_none() {
            output.emit(batch);
            return Ok(());
        }
        let numbers = match batch.attributes.iter().position(|column| column.name == self.number_attribute) {
            Some(index) => self.sift_replayed(&batch.attributes.remove(index)),
            None => self.sift(&batch, output)?,
        };
        let is_new = BooleanBuffer::collect_bool(batch.len(), |row| numbers.is_valid(row));
        if self.is_incremental {
            batch.attributes.push(Column::new(self.number_attribute.clone(), Arc::new(numbers)));
        }
        let duplicates = batch.len() - is_new.count_set_bits();
        output.note("duplicates", duplicates);
        output.emit(batch.filter(&is_new)?);
        if self.keeps_duplicates {
            output.emit_to(1, batch.filter(&!&is_new)?);
        } else {
            output.filtered(duplicates);
        }
        Ok(())
    }

    fn checkpoint(&mut self) -> Vec<StateEntry> {
        let (mut entries, key_id) = match &self.persistence {
            Persistence::Plain => (self.unsaved_blocks(), String::new()),
            Persistence::Keyed(key) => {
                let id = key.fingerprint();
                (self.unsaved_blocks(), id)
            }
            Persistence::Unsaved | Persistence::Lost => (Vec::new(), UNSAVED.to_owned()),
        };
        let written: BTreeSet<String> = entries.iter().map(|entry| entry.key.clone()).collect();
        if std::mem::take(&mut self.has_new_persistence) {
            let stale = self.stored_blocks.difference(&written);
            entries.extend(stale.map(|key| StateEntry { key: key.clone(), value: String::new() }));
        }
        if std::mem::take(&mut self.has_new_key_entry) {
            entries.push(StateEntry { key: KEY_ID_ENTRY.into(), value: key_id });
        }
        self.stored_blocks.extend(written);
        entries.extend(self.spent_entries.drain(..).map(|key| StateEntry { key, value: String::new() }));
        entries
    }
}
