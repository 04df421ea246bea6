//! The near end of a shuffle: a destination that gives each record its partition and its place, and writes Parquet.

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
    Outcome, Output, Prepared, Result, RunError, SafeRepeats, Spool, StateEntry, StoragePrefix, Target,
    encode_batch,
};
use pipeline_data::Value;
use twox_hash::XxHash3_64;

use super::{
    envelope::{self, Envelope, ORDER, Packer, RECORD, SCHEMA, SHAPE},
    partition::partitions,
    phases::Shuffle,
};

const MARK: &str = "sent";
const ROW_GROUP_BYTES: usize = 16 << 20;

pub(super) fn name_of(shuffle: &Shuffle) -> String {
    format!("shuffle to {}", shuffle.name)
}

/// How the files that one task writes for one phase start.
pub(super) fn file_prefix(phase: usize, sender: usize) -> String {
    format!("{phase}-{sender}-")
}

/// By partition, the rows that an outbox with these marks has sealed.
pub(super) fn sent(marks: &BTreeMap<String, String>, count: usize) -> Result<Vec<u64>> {
    marks.get(MARK).map_or(Ok(vec![0; count]), |mark| serde_json::from_str(mark).map_err(RunError::internal))
}

/// What stays the same for all of an outbox's records.
pub(super) struct Sender {
    pub shuffle: Shuffle,
    pub side: usize,
    pub key: Arc<KeyOf>,
    pub index: usize,
    pub count: usize,
    /// Those of the shard's sources, if its records come straight from an origin.
    pub ranks: BTreeMap<String, u32>,
    pub environment: Environment,
}

pub(super) struct Outbox {
    sender: Sender,
    target: Arc<Mutex<Depot>>,
    sent: Vec<u64>,
    /// Their sum, which also orders the records that have one position.
    serial: u64,
    /// Each with a partition that has it.
    shapes: HashSet<(i64, usize)>,
    open: Option<(PathBuf, ArrowWriter<File>, u64)>,
}

impl Outbox {
    pub(super) fn new(sender: Sender, shelf: StoragePrefix) -> Self {
        let start = format!("{}{}", file_prefix(sender.shuffle.to, sender.index), sender.shuffle.number);
        let target = Arc::new(Mutex::new(Depot { shelf, start }));
        Self { sender, target, sent: Vec::new(), serial: 0, shapes: HashSet::new(), open: None }
    }

    fn post(
        &mut self,
        packer: &mut Packer,
        partition: usize,
        mut order: Vec<u8>,
        shape: i64,
        payload: &[u8],
    ) {
        order.extend((self.sender.index as u32).to_be_bytes().into_iter().chain(self.serial.to_be_bytes()));
        packer.push(&Envelope {
            partition,
            shuffle: self.sender.shuffle.number,
            order: &order,
            shape,
            payload,
        });
        self.sent[partition] += 1;
        self.serial += 1;
    }

    /// Returns the shape's number. Every partition gets the first, so that one with no records still knows the fields.
    fn announce(&mut self, packer: &mut Packer, shape: &[u8], partition: Option<usize>) -> i64 {
        let number = XxHash3_64::oneshot(shape) as i64;
        let all = (0..self.sender.count).filter(|_| self.shapes.is_empty());
        for partition in all.chain(partition).collect::<Vec<_>>() {
            if self.shapes.insert((number, partition)) {
                self.post(packer, partition, vec![SHAPE], number, shape);
            }
        }
        number
    }

    fn pack(&mut self, batch: &Batch) -> Result<Packer> {
        let encoded_shape = |source| {
            let mut bytes = Vec::new();
            encode_batch(&envelope::shape_of(batch, source), &mut bytes).map(|()| bytes)
        };
        let mut packer = Packer::default();
        if batch.is_empty() {
            self.announce(&mut packer, &encoded_shape(&batch.source)?, None);
            return Ok(packer);
        }
        let partitions =
            partitions(&(self.sender.key)(self.sender.side, batch)?, batch.len(), self.sender.count);
        let columns: Vec<_> = envelope::carried(batch).map(|column| (column, column.cells())).collect();
        let orders =
            batch.attributes.iter().find(|column| &*column.name == ORDER).map(|column| column.cells());
        let (rows, mut payload): (Vec<usize>, _) = ((0..batch.len()).collect(), Vec::new());
        for rows in rows.chunk_by(|&one, &next| Arc::ptr_eq(batch.origin_of(one).0, batch.origin_of(next).0))
        {
            let source = batch.origin_of(rows[0]).0;
            let (shape, rank) =
                (encoded_shape(source)?, self.sender.ranks.get(&source.name).copied().unwrap_or(0));
            let mut numbers = vec![None; self.sender.count];
            for &row in rows {
                let (partition, position) = (partitions[row], batch.origin_of(row).1);
                let number = *numbers[partition]
                    .get_or_insert_with(|| self.announce(&mut packer, &shape, Some(partition)));
                let order = match orders.as_ref().map(|orders| orders.get(row)) {
                    Some(Value::Bytes(earlier)) => earlier.into_owned(),
                    // `post` adds the shard and a serial number, which follows the position.
                    _ => [RECORD].into_iter().chain(rank.to_be_bytes()).collect(),
                };
                payload.clear();
                envelope::encode_record(&columns, row, position, &mut payload);
                self.post(&mut packer, partition, order, number, &payload);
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
        self.sent = sent(&context.state.this_run, self.sender.count)?;
        self.serial = self.sent.iter().sum();
        Ok(())
    }

    fn conform(&mut self, batch: Batch, output: &mut Output) -> Result<()> {
        let may_leak = !batch.is_empty() && !self.sender.environment.is_production();
        if let Some(attribute) = batch.attributes.iter().find(|column| may_leak && column.tag.is_some()) {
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
            none => {
                let path = spool.chunk_path(None);
                let file = File::create_new(&path).map_err(RunError::io("create", &path))?;
                let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
                let writer = ArrowWriter::try_new(file, SCHEMA.clone(), Some(properties))
                    .map_err(unwritable(&path))?;
                none.insert((path, writer, 0))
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
                stage: name_of(&self.sender.shuffle),
                rows,
                files: vec![path],
                ..Chunk::default()
            }),
            state: vec![StateEntry { key: MARK.into(), value: serde_json::json!(self.sent).to_string() }],
            ..Prepared::default()
        })
    }
}

/// Where an outbox's files wait for the next phase.
struct Depot {
    shelf: StoragePrefix,
    start: String,
}

impl Target for Depot {
    fn deliver(&mut self, delivery: &Delivery<'_>) -> Result<Vec<Outcome>> {
        let name = format!("{}-{}.parquet", self.start, delivery.label);
        let publish = |chunk: &Chunk| {
            chunk.files.iter().try_for_each(|file| self.shelf.put(file, &name))?;
            Ok(Outcome { stage: chunk.stage.clone(), ..Outcome::default() })
        };
        delivery.chunks.iter().map(|parcel| publish(parcel.chunk)).collect()
    }
}
