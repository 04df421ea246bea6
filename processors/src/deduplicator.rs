//! Drops records that were seen before, within a bounded memory that is saved with each commit.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};

use arrow_buffer::BooleanBuffer;
use base64::{Engine, engine::general_purpose::STANDARD};
use pipeline_api::{
    Batch, Builder, FieldList, OneOrMany, OpenContext, Output, Processor, ProcessorProperties, Result, Role,
    RunError, Stage, StageSettings, StateEntry,
};
use pipeline_data::{Algorithm, Tag, Value, folded};
use pipeline_masking::MaskKey;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::key::Key;

/// The memory is saved in blocks of this many hashes, so that a commit writes only what is new.
const BLOCK: u64 = 4096;
/// Once a sensitive value has been compared, this mark holds the id of the key that conceals the hashes, or `UNSAVED`.
const KEY_MARK: &str = "key";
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
            saved: 0,
            stored_blocks: BTreeSet::new(),
            storage: Storage::Plain,
            has_new_storage: false,
            is_incremental: false,
        })))
    }
}

type Hash = [u8; 16];

/// How the memory is saved. An unkeyed hash would give a guessable value away, so the first sensitive value ends
/// `Plain` for the whole memory.
enum Storage {
    Plain,
    /// Every hash, in memory too, is concealed with this key.
    Keyed(MaskKey),
    /// There is no key, so nothing is saved.
    Unsaved,
    /// The run goes on from an interrupted one that saved nothing.
    Lost,
}

struct Deduplicator {
    fields: FieldList,
    size: u64,
    keeps_duplicates: bool,
    seen: HashSet<Hash>,
    /// Oldest first.
    order: VecDeque<Hash>,
    /// The distinct records ever seen, and how many of them there were at the last commit.
    count: u64,
    saved: u64,
    /// The keys of the marks that hold blocks.
    stored_blocks: BTreeSet<String>,
    storage: Storage,
    /// The storage has changed since the last commit, so the blocks in the store must all be overwritten.
    has_new_storage: bool,
    is_incremental: bool,
}

impl Deduplicator {
    /// Leaves `Storage::Plain`. What has been seen so far is concealed too, and so still matches.
    fn protect(&mut self, tag: &Tag, output: &mut Output) -> Result<()> {
        self.storage = match MaskKey::from_environment() {
            Ok(key) => {
                self.order.iter_mut().for_each(|hash| *hash = key.conceal(hash));
                self.seen.clear();
                self.seen.extend(&self.order);
                Storage::Keyed(key)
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
                output.warn(KEY_MARK, warning);
                Storage::Unsaved
            }
        };
        (self.saved, self.has_new_storage) = (0, true);
        Ok(())
    }

    /// The blocks form a ring of keys, so a new one overwrites one that has been forgotten.
    fn unsaved_blocks(&mut self) -> Vec<StateEntry> {
        let oldest = self.count - self.order.len() as u64;
        let unsaved = std::mem::replace(&mut self.saved, self.count).max(oldest);
        let mark = |block: u64| {
            let (first, end) = ((block * BLOCK).max(oldest), ((block + 1) * BLOCK).min(self.count));
            let bytes: Vec<u8> = self
                .order
                .range((first - oldest) as usize..(end - oldest) as usize)
                .flatten()
                .copied()
                .collect();
            StateEntry {
                key: format!("block {}", block % (self.size.div_ceil(BLOCK) + 1)),
                value: format!("{first} {}", STANDARD.encode(bytes)),
            }
        };
        if unsaved < self.count {
            (unsaved / BLOCK..self.count.div_ceil(BLOCK)).map(mark).collect()
        } else {
            Vec::new()
        }
    }

    /// Returns whether the hash is new.
    fn remember(&mut self, hash: Hash) -> bool {
        if !self.seen.insert(hash) {
            return false;
        }
        if self.order.len() as u64 == self.size {
            self.order.pop_front().map(|oldest| self.seen.remove(&oldest));
        }
        self.order.push_back(hash);
        self.count += 1;
        true
    }
}

/// Saved hashes must go on matching, so this must not change.
fn hash(values: Vec<(Option<&str>, Value<'_>)>) -> Hash {
    let mut message = Vec::new();
    for (name, value) in values {
        Value::from(name.map(folded)).encode(&mut message);
        Value::from((!value.is_null()).then(|| value.into_text())).encode(&mut message);
    }
    Algorithm::Sha256.digest(&message).first_chunk().copied().unwrap_or_default()
}

impl Processor for Deduplicator {
    fn properties(&self) -> ProcessorProperties {
        ProcessorProperties {
            lanes: if self.keeps_duplicates { vec!["unique".into(), "duplicate".into()] } else { Vec::new() },
            distribution: Key::distribution(&self.fields),
            drops_repeats: true,
            ..ProcessorProperties::default()
        }
    }

    fn fork(&self) -> Option<Box<dyn Processor>> {
        None
    }

    fn open(&mut self, context: &OpenContext<'_>) -> Result<()> {
        self.is_incremental = context.incremental;
        self.storage = match context.restored_state().get(KEY_MARK).copied() {
            Some(UNSAVED) if context.state.this_run.contains_key(KEY_MARK) => Storage::Lost,
            None | Some(UNSAVED) => Storage::Plain,
            Some(id) => Storage::Keyed(MaskKey::from_environment().ok().filter(|key| key.id() == id).ok_or_else(|| {
                RunError::new("the records seen so far were saved under a mask key that this run doesn't have")
                    .advise("set PIPELINE_MASK_KEY to that key, or forget them and read everything again with --restart --full")
            })?),
        };
        self.stored_blocks =
            context.restored_state().into_keys().filter(|key| *key != KEY_MARK).map(str::to_owned).collect();
        let block = |mark: &str| {
            mark.split_once(' ')
                .and_then(|(first, hashes)| Some((first.parse().ok()?, STANDARD.decode(hashes).ok()?)))
        };
        let blocks: BTreeMap<u64, Vec<u8>> =
            context.restored_state().into_values().filter_map(block).collect();
        for (first, bytes) in blocks {
            bytes.as_chunks().0.iter().for_each(|hash| _ = self.remember(*hash));
            self.count = first + bytes.len() as u64 / 16;
        }
        self.saved = self.count;
        Ok(())
    }

    fn process(&mut self, batch: Batch, output: &mut Output) -> Result<()> {
        let key = Key::of(&self.fields, &batch, output)?;
        match (&self.storage, key.tag()) {
            _ if batch.is_empty() => {}
            (Storage::Plain, Some(tag)) => self.protect(&tag, output)?,
            (Storage::Lost, _) => {
                return Err(RunError::new("the interrupted run had no mask key, so the sensitive values that it had seen were not saved")
                    .advise("give that run up with --restart; with PIPELINE_MASK_KEY set, the next one can resume"));
            }
            _ => {}
        }
        let is_new = BooleanBuffer::collect_bool(batch.len(), |row| {
            let hash = hash(key.values(row));
            self.remember(if let Storage::Keyed(key) = &self.storage { key.conceal(&hash) } else { hash })
        });
        let duplicates = batch.len() - is_new.count_set_bits();
        output.note("duplicates", duplicates);
        output.emit(batch.filter(&is_new)?);
        match self.keeps_duplicates {
            true => output.emit_to(1, batch.filter(&!&is_new)?),
            false => output.filtered(duplicates),
        }
        Ok(())
    }

    fn checkpoint(&mut self) -> Vec<StateEntry> {
        let (mut marks, key_id) = match &self.storage {
            Storage::Plain => (self.unsaved_blocks(), String::new()),
            Storage::Keyed(key) => {
                let id = key.id();
                (self.unsaved_blocks(), id)
            }
            Storage::Unsaved | Storage::Lost => (Vec::new(), UNSAVED.to_owned()),
        };
        let written: BTreeSet<String> = marks.iter().map(|mark| mark.key.clone()).collect();
        if std::mem::take(&mut self.has_new_storage) {
            let stale = self.stored_blocks.difference(&written);
            marks.extend(stale.map(|key| StateEntry { key: key.clone(), value: String::new() }));
            marks.push(StateEntry { key: KEY_MARK.into(), value: key_id });
        }
        self.stored_blocks.extend(written);
        marks
    }
}
