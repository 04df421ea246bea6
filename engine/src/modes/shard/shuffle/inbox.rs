//! The far end of a shuffle: one partition's records, checked for completeness, and then read as from an origin.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufReader, BufWriter, Read, Seek},
    path::Path,
};

use arrow_array::RecordBatch;
use arrow_ipc::{reader::StreamReader, writer::StreamWriter};
use indexmap::IndexMap;
use pipeline_api::{
    Batch, Flow, Limits, OpenContext, Origin, OriginProperties, Output, Result, RunError, StateEntry,
    decode_batch,
};

use crate::modes::shard::shuffle::envelope::{ENVELOPE_SCHEMA, PROTOTYPE_ROW, Unpacker, damaged, unpack};

const STATE_KEY: &str = "received";

/// What has come by one shuffle.
pub(crate) struct Received {
    prototypes: IndexMap<i64, Batch>,
    /// An Arrow stream of envelopes. The file has no name, so it ends with the process.
    records: File,
}

/// A shuffle that is still coming in.
struct Receiving {
    prototypes: IndexMap<i64, Batch>,
    records: StreamWriter<BufWriter<File>>,
    rows: u64,
}

/// Takes in the whole of `input` before the task runs, for two reasons: a join reads its sides at its own pace, and a
/// stream whose sender has died looks like one that has ended. `expected` gives, by shuffle, the rows that were sent to
/// this partition.
pub(crate) fn receive_shuffles(
    input: &mut dyn Read,
    partition: usize,
    expected: &BTreeMap<usize, u64>,
    folder: &Path,
) -> Result<BTreeMap<usize, Received>> {
    let failed = |error| RunError::transient(format!("cannot take in the shuffled records: {error}"));
    let mut shuffles = BTreeMap::new();
    for shuffle in expected.keys() {
        let file = pipeline_platform::private_file_in(folder).map_err(RunError::io("spill to", folder))?;
        let records = StreamWriter::try_new(BufWriter::new(file), &ENVELOPE_SCHEMA).map_err(failed)?;
        shuffles.insert(*shuffle, Receiving { prototypes: IndexMap::new(), records, rows: 0 });
    }
    let mut last_shuffle = 0;
    let mut last_order = Vec::new();
    for batch in StreamReader::try_new(input, None).map_err(failed)? {
        let batch = batch.map_err(failed)?;
        // For each row, the shuffle of its record, or `None` for a prototype.
        let mut shuffle_of_row = Vec::new();
        for envelope in unpack(&batch)? {
            if envelope.partition != partition
                || (envelope.shuffle, envelope.order) <= (last_shuffle, &*last_order)
            {
                return Err(damaged());
            }
            let receiving = shuffles.get_mut(&envelope.shuffle).ok_or_else(damaged)?;
            let is_prototype = envelope.order.first() == Some(&PROTOTYPE_ROW);
            if is_prototype && !receiving.prototypes.contains_key(&envelope.prototype) {
                receiving.prototypes.insert(envelope.prototype, decode_batch(envelope.payload)?);
            }
            receiving.rows += 1;
            last_shuffle = envelope.shuffle;
            envelope.order.clone_into(&mut last_order);
            shuffle_of_row.push((!is_prototype).then_some(envelope.shuffle));
        }
        let mut start = 0;
        for alike in shuffle_of_row.chunk_by(|one, next| one == next) {
            if let Some(receiving) = alike[0].and_then(|shuffle| shuffles.get_mut(&shuffle)) {
                receiving.records.write(&batch.slice(start, alike.len())).map_err(failed)?;
            }
            start += alike.len();
        }
    }
    let mut received = BTreeMap::new();
    for (shuffle, Receiving { prototypes, records, rows }) in shuffles {
        let sent = expected[&shuffle];
        if rows != sent {
            return Err(RunError::transient(format!(
                "{rows} rows came through the shuffle, of {sent} that were sent"
            )));
        }
        let records = records.into_inner().map_err(failed)?.into_inner();
        let records = records.map_err(|error| RunError::io("spill to", folder)(error.into_error()))?;
        received.insert(shuffle, Received { prototypes, records });
    }
    Ok(received)
}

#[derive(Default)]
pub(crate) struct Inbox {
    prototypes: IndexMap<i64, Batch>,
    file: Option<File>,
    stream: Option<StreamReader<BufReader<File>>>,
    /// The rest of the stream's latest batch.
    unread: Option<RecordBatch>,
    /// The order is the same however often the records are shuffled, so a count is a position.
    records_read: u64,
    limits: Limits,
}

impl Inbox {
    /// An inbox of `None` gives nothing, and stands in for an origin of which the shard has no split.
    pub(crate) fn new(received: Option<&Received>) -> Self {
        let prototypes = received.map(|received| received.prototypes.clone()).unwrap_or_default();
        Self {
            prototypes,
            file: received.and_then(|received| received.records.try_clone().ok()),
            ..Self::default()
        }
    }

    fn next_unread(&mut self) -> Result<Option<RecordBatch>> {
        let left = self.unread.take().filter(|left| left.num_rows() > 0);
        Ok(left.map(Ok).or_else(|| self.stream.as_mut()?.next()).transpose()?)
    }
}

impl Origin for Inbox {
    fn properties(&self) -> OriginProperties {
        OriginProperties::default()
    }

    fn open(&mut self, context: &OpenContext<'_>) -> Result<()> {
        self.limits = context.limits;
        self.records_read = context
            .state
            .this_run
            .get(STATE_KEY)
            .and_then(|records_read| records_read.parse().ok())
            .unwrap_or(0);
        match self.file.take() {
            Some(mut file) => {
                file.rewind().map_err(RunError::io("read", "the shuffled records"))?;
                self.stream = Some(StreamReader::try_new(BufReader::new(file), None)?);
            }
            None if self.prototypes.is_empty() => {}
            None => return Err(damaged()),
        }
        let mut to_skip = self.records_read as usize;
        while to_skip > 0 {
            let batch = self.next_unread()?.ok_or_else(damaged)?;
            let skipped = to_skip.min(batch.num_rows());
            self.unread = Some(batch.slice(skipped, batch.num_rows() - skipped));
            to_skip -= skipped;
        }
        Ok(())
    }

    fn read(&mut self, output: &mut Output) -> Result<Flow> {
        let Some(batch) = self.next_unread()? else {
            // A partition without records still tells the later stages which fields there are.
            if self.records_read == 0
                && let Some(prototype) = self.prototypes.values().next()
            {
                output.emit(prototype.clone());
            }
            return Ok(Flow::End);
        };
        let prototype = unpack(&batch)?.next().ok_or_else(damaged)?.prototype;
        let mut unpacker = Unpacker::new(self.prototypes.get(&prototype).ok_or_else(damaged)?);
        let mut bytes = 0;
        for envelope in unpack(&batch)?.take(self.limits.batch_rows) {
            if envelope.prototype != prototype
                || bytes >= self.limits.batch_bytes
                || !unpacker.push(&envelope)?
            {
                break;
            }
            bytes += envelope.payload.len();
        }
        let taken = unpacker.positions.len();
        output.bytes(bytes);
        output.emit(unpacker.finish());
        self.unread = Some(batch.slice(taken, batch.num_rows() - taken));
        self.records_read += taken as u64;
        Ok(Flow::More)
    }

    fn checkpoint(&mut self) -> Option<Vec<StateEntry>> {
        let position = StateEntry { key: STATE_KEY.into(), value: self.records_read.to_string() };
        Some(if self.stream.is_some() { vec![position] } else { Vec::new() })
    }
}
