//! The near end of a shuffle: a destination that gives each record its partition and its sort order, and writes
//! Parquet.

use std::{
    collections::{BTreeMap, HashSet},
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use parquet::{arrow::ArrowWriter, basic::Compression, file::properties::WriterProperties};
use pipeline_api::{
    Batch, Chunk, Delivery, Destination, DestinationProperties, Environment, Guarantee, KeyOf, OpenContext,
    Outcome, Output, Prepared, Result, RunError, SafeRepeats, Spool, StateEntries, StateEntry, StoragePrefix,
    Target, encode_batch,
};
use pipeline_data::Value;
use twox_hash::XxHash3_64;

use crate::modes::shard::{
    phases::Shuffle,
    shuffle::{
        envelope::{
            ENVELOPE_SCHEMA, Envelope, ORDER_ATTRIBUTE, PROTOTYPE_ROW, Packer, RECORD_ROW, encode_record,
            prototype_of, shuffled_columns,
        },
        partition::partitions,
    },
};

const STATE_KEY: &str = "sent";
const ROW_GROUP_BYTES: usize = 16 << 20;

/// The start of the names of the files that a shard writes for a phase.
pub(crate) fn shuffle_file_prefix(phase: usize, shard: usize) -> String {
    format!("{phase}-{shard}-")
}

/// By partition, the rows that an outbox with this state has checkpointed.
pub(crate) fn rows_sent(state: &StateEntries, shard_count: usize) -> Result<Vec<u64>> {
    state
        .get(STATE_KEY)
        .map_or(Ok(vec![0; shard_count]), |sent| serde_json::from_str(sent).map_err(RunError::internal))
}

/// What stays the same for all of an outbox's records.
pub(crate) struct OutboxSettings {
    pub shuffle: Shuffle,
    pub side: usize,
    pub key: Arc<KeyOf>,
    pub shard: usize,
    pub shard_count: usize,
    /// The ranks of the shard's sources, if the records come straight from an origin.
    pub ranks: BTreeMap<String, u32>,
    pub environment: Environment,
}

pub(crate) struct Outbox {
    settings: OutboxSettings,
    target: Arc<Mutex<ShuffleTarget>>,
    /// By partition, the rows sent so far.
    sent: Vec<u64>,
    /// The sum of `sent`. It also orders the records that have the same position.
    serial: u64,
    /// Each pair is a prototype and a partition to which that prototype has been sent.
    prototypes: HashSet<(i64, usize)>,
    /// The file of the current commit, with its number of records.
    open: Option<(PathBuf, ArrowWriter<File>, u64)>,
}

impl Outbox {
    pub(crate) fn new(settings: OutboxSettings, files: StoragePrefix) -> Self {
        let name_prefix = format!(
            "{}{}",
            shuffle_file_prefix(settings.shuffle.to, settings.shard),
            settings.shuffle.number
        );
        let target = Arc::new(Mutex::new(ShuffleTarget { files, name_prefix }));
        Self { settings, target, sent: Vec::new(), serial: 0, prototypes: HashSet::new(), open: None }
    }

    fn push_row(
        &mut self,
        packer: &mut Packer,
        partition: usize,
        mut order: Vec<u8>,
        prototype: i64,
        payload: &[u8],
    ) {
        order.extend((self.settings.shard as u32).to_be_bytes().into_iter().chain(self.serial.to_be_bytes()));
        packer.push(&Envelope {
            partition,
            shuffle: self.settings.shuffle.number,
            order: &order,
            prototype,
            payload,
        });
        self.sent[partition] += 1;
        self.serial += 1;
    }

    /// Sends the prototype to the partition unless that has it, and returns the prototype's hash. Every partition
    /// gets the first prototype, so that a partition with no records still knows the fields.
    fn send_prototype(&mut self, packer: &mut Packer, prototype: &[u8], partition: Option<usize>) -> i64 {
        let number = XxHash3_64::oneshot(prototype) as i64;
        let partitions = if self.prototypes.is_empty() {
            (0..self.settings.shard_count).collect()
        } else {
            Vec::from_iter(partition)
        };
        for partition in partitions {
            if self.prototypes.insert((number, partition)) {
                self.push_row(packer, partition, vec![PROTOTYPE_ROW], number, prototype);
            }
        }
        number
    }

    fn pack(&mut self, batch: &Batch) -> Result<Packer> {
        let encoded_prototype = |source| {
            let mut bytes = Vec::new();
            encode_batch(&prototype_of(batch, source), &mut bytes).map(|()| bytes)
        };
        let mut packer = Packer::default();
        if batch.is_empty() {
            self.send_prototype(&mut packer, &encoded_prototype(&batch.source)?, None);
            return Ok(packer);
        }
        let partitions = partitions(
            &(self.settings.key)(self.settings.side, batch)?,
            batch.len(),
            self.settings.shard_count,
        );
        let columns: Vec<_> = shuffled_columns(batch).map(|column| (column, column.cells())).collect();
        let orders = batch
            .attributes
            .iter()
            .find(|column| &*column.name == ORDER_ATTRIBUTE)
            .map(|column| column.cells());
        let rows: Vec<usize> = (0..batch.len()).collect();
        let mut payload = Vec::new();
        for rows in rows.chunk_by(|&one, &next| Arc::ptr_eq(batch.origin_of(one).0, batch.origin_of(next).0))
        {
            let source = batch.origin_of(rows[0]).0;
            let prototype = encoded_prototype(source)?;
            let rank = self.settings.ranks.get(&source.name).copied().unwrap_or(0);
            let mut numbers = vec![None; self.settings.shard_count];
            for &row in rows {
                let partition = partitions[row];
                let position = batch.origin_of(row).1;
                let number = *numbers[partition]
                    .get_or_insert_with(|| self.send_prototype(&mut packer, &prototype, Some(partition)));
                let order = match orders.as_ref().map(|orders| orders.get(row)) {
                    Some(Value::Bytes(earlier)) => earlier.into_owned(),
                    // `push_row` adds the shard and a serial number, which follows the position.
                    _ => [RECORD_ROW].into_iter().chain(rank.to_be_bytes()).collect(),
                };
                payload.clear();
                encode_record(&columns, row, position, &mut payload);
                self.push_row(&mut packer, partition, order, number, &payload);
            }
        }
        Ok(packer)
    }
}

fn unwritable(path: &Path) -> impl Fn(parquet::errors::ParquetError) -> RunError {
    move |error| RunError::new(format!("cannot write {}: {error}", path.display()))
}

impl Destination for Outbox {
    fn properties(&self) -> DestinationProperties {
        let guarantee = Guarantee::ExactlyOnce("each commit's file has a name of its own");
        DestinationProperties::new("the shuffle".into(), guarantee, SafeRepeats::SameCommit)
    }

    fn target(&self) -> Option<Arc<Mutex<dyn Target>>> {
        Some(self.target.clone())
    }

    fn open(&mut self, context: &OpenContext<'_>) -> Result<()> {
        self.sent = rows_sent(&context.state.this_run, self.settings.shard_count)?;
        self.serial = self.sent.iter().sum();
        Ok(())
    }

    fn conform(&mut self, batch: Batch, output: &mut Output) -> Result<()> {
        let may_leak = !batch.is_empty() && !self.settings.environment.is_production();
        if may_leak && let Some(attribute) = batch.attributes.iter().find(|column| column.tag.is_some()) {
            let message =
                format!("the attribute `{}` is sensitive, and would be shuffled unmasked", attribute.name);
            return Err(RunError::new(message).advise("set it from a field that has been masked"));
        }
        output.emit(batch);
        Ok(())
    }

    fn write(&mut self, batch: &Batch, spool: &dyn Spool) -> Result<usize> {
        let envelopes = self.pack(batch)?.finish()?;
        if envelopes.num_rows() == 0 {
            return Ok(0);
        }
        let (path, writer, rows) = match &mut self.open {
            Some(open) => open,
            None => {
                let path = spool.chunk_path(None);
                let file = File::create_new(&path).map_err(RunError::io("create", &path))?;
                let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
                let writer = ArrowWriter::try_new(file, ENVELOPE_SCHEMA.clone(), Some(properties))
                    .map_err(unwritable(&path))?;
                self.open.insert((path, writer, 0))
            }
        };
        *rows += batch.len() as u64;
        writer.write(&envelopes).map_err(unwritable(path))?;
        if writer.in_progress_size() > ROW_GROUP_BYTES {
            writer.flush().map_err(unwritable(path))?;
        }
        Ok(batch.byte_size())
    }

    fn prepare(&mut self, _last: bool, _spool: &dyn Spool) -> Result<Prepared> {
        let Some((path, writer, rows)) = self.open.take() else { return Ok(Prepared::default()) };
        writer.close().map_err(unwritable(&path))?;
        Ok(Prepared {
            chunk: Some(Chunk {
                stage: self.settings.shuffle.outbox_name(),
                rows,
                files: vec![path],
                ..Chunk::default()
            }),
            state: vec![StateEntry {
                key: STATE_KEY.into(),
                value: serde_json::json!(self.sent).to_string(),
            }],
            ..Prepared::default()
        })
    }
}

/// Puts an outbox's files where the next phase will find them.
struct ShuffleTarget {
    files: StoragePrefix,
    name_prefix: String,
}

impl Target for ShuffleTarget {
    fn deliver(&mut self, delivery: &Delivery<'_>) -> Result<Vec<Outcome>> {
        let name = format!("{}-{}.parquet", self.name_prefix, delivery.label);
        let publish = |chunk: &Chunk| {
            chunk.files.iter().try_for_each(|file| self.files.put(file, &name))?;
            Ok(Outcome { stage: chunk.stage.clone(), ..Outcome::default() })
        };
        delivery.chunks.iter().map(|pending| publish(pending.chunk)).collect()
    }
}
