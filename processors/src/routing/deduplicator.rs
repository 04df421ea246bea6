//! Drops records that were seen before. It remembers a bounded number of hashes, which it saves at each checkpoint.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};

use arrow_buffer::BooleanBuffer;
use base64::{Engine, engine::general_purpose::STANDARD};
use pipeline_api::{
    Batch, Builder, FieldList, OneOrMany, OpenContext, Output, Processor, ProcessorProperties, Result, Role,
    RunError, Stage, StageSettings, StateEntry,
};
use pipeline_data::{HashAlgorithm, Tag, Value, folded};
use pipeline_masking::MaskKey;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::key_columns::KeyColumns;

/// Hashes are saved in blocks of this many, so that a checkpoint writes only the blocks that have changed.
const BLOCK_HASHES: u64 = 4096;
/// Once a sensitive value has been compared, this state entry holds the id of the key that conceals the hashes, or
/// `UNSAVED`.
const KEY_ID_ENTRY: &str = "key";
const UNSAVED: &str = "none";

/// Lets a record through only if none like it has passed before. Its memory survives an interrupted run, and goes
/// on from run to run if the origin is incremental. It saves 128-bit hashes of the values in the state folder.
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
            count: 0,
            saved_count: 0,
            stored_blocks: BTreeSet::new(),
            persistence: Persistence::Plain,
            has_new_persistence: false,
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
    /// The hashes in `seen`, oldest first.
    order: VecDeque<RecordHash>,
    /// How many distinct records have ever been seen, including those that have been forgotten.
    count: u64,
    /// The value of `count` at the last checkpoint.
    saved_count: u64,
    /// The keys of the state entries that hold blocks.
    stored_blocks: BTreeSet<String>,
    persistence: Persistence,
    /// `persistence` has changed since the last checkpoint, so every stored block must be overwritten.
    has_new_persistence: bool,
    is_incremental: bool,
}

impl Deduplicator {
    /// Switches from `Plain` at the first sensitive value. The hashes seen so far are concealed too, so that they still
    /// match.
    fn conceal_hashes(&mut self, tag: &Tag, output: &mut Output) -> Result<()> {
        self.persistence = match MaskKey::from_environment() {
            Ok(key) => {
                self.order.iter_mut().for_each(|hash| *hash = key.conceal(hash));
                self.seen.clear();
                self.seen.extend(&self.order);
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
        self.has_new_persistence = true;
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
                key: format!("block {}", block % (self.size.div_ceil(BLOCK_HASHES) + 1)),
                value: format!("{first} {}", STANDARD.encode(bytes)),
            }
        };
        if unsaved < self.count {
            (unsaved / BLOCK_HASHES..self.count.div_ceil(BLOCK_HASHES)).map(entry).collect()
        } else {
            Vec::new()
        }
    }

    /// Returns whether the hash is new.
    fn remember(&mut self, hash: RecordHash) -> bool {
        if !self.seen.insert(hash) {
            return false;
        }
        if self.order.len() as u64 == self.size
            && let Some(oldest) = self.order.pop_front()
        {
            self.seen.remove(&oldest);
        }
        self.order.push_back(hash);
        self.count += 1;
        true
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
            Some(id) => Persistence::Keyed(MaskKey::from_environment().ok().filter(|key| key.id() == id).ok_or_else(|| {
                RunError::new("the records seen so far were saved under a mask key that this run doesn't have")
                    .advise("set PIPELINE_MASK_KEY to that key, or forget them and read everything again with --restart --full")
            })?),
        };
        self.stored_blocks = context
            .restored_state()
            .into_keys()
            .filter(|key| *key != KEY_ID_ENTRY)
            .map(str::to_owned)
            .collect();
        let block = |entry: &str| {
            entry
                .split_once(' ')
                .and_then(|(first, hashes)| Some((first.parse().ok()?, STANDARD.decode(hashes).ok()?)))
        };
        let blocks: BTreeMap<u64, Vec<u8>> =
            context.restored_state().into_values().filter_map(block).collect();
        for (first, bytes) in blocks {
            for hash in bytes.as_chunks().0 {
                self.remember(*hash);
            }
            self.count = first + bytes.len() as u64 / 16;
        }
        self.saved_count = self.count;
        Ok(())
    }

    fn process(&mut self, batch: Batch, output: &mut Output) -> Result<()> {
        let key = KeyColumns::of(&self.fields, &batch, output)?;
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
        let is_new = BooleanBuffer::collect_bool(batch.len(), |row| {
            let hash = hash(key.values(row));
            self.remember(if let Persistence::Keyed(key) = &self.persistence {
                key.conceal(&hash)
            } else {
                hash
            })
        });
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
                let id = key.id();
                (self.unsaved_blocks(), id)
            }
            Persistence::Unsaved | Persistence::Lost => (Vec::new(), UNSAVED.to_owned()),
        };
        let written: BTreeSet<String> = entries.iter().map(|entry| entry.key.clone()).collect();
        if std::mem::take(&mut self.has_new_persistence) {
            let stale = self.stored_blocks.difference(&written);
            entries.extend(stale.map(|key| StateEntry { key: key.clone(), value: String::new() }));
            entries.push(StateEntry { key: KEY_ID_ENTRY.into(), value: key_id });
        }
        self.stored_blocks.extend(written);
        entries
    }
}
