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

use super::{
    envelope::{SCHEMA, SHAPE, Unpacker, damaged, unpack},
    phases::Shuffle,
};

const MARK: &str = "received";
const NAME_START: &str = "shuffle into ";

pub(super) fn name_of(shuffle: &Shuffle) -> String {
    format!("{NAME_START}{}", shuffle.name)
}

pub(crate) fn is_inbox(stage: &str) -> bool {
    stage.starts_with(NAME_START) && stage.contains('.')
}

/// What has come by one shuffle.
pub(super) struct Received {
    shapes: IndexMap<i64, Batch>,
    /// It has no name, so it ends with the process.
    records: File,
}

/// Takes in the whole stream first: a join reads its sides at its own pace, and a stream whose sender has died looks
/// like one that has ended. `expected` gives the rows that were sent to this partition, by shuffle.
pub(super) fn receive(
    input: &mut dyn Read,
    partition: usize,
    expected: &BTreeMap<usize, u64>,
    folder: &Path,
) -> Result<BTreeMap<usize, Received>> {
    let failed = |error| RunError::transient(format!("cannot take in the shuffled records: {error}"));
    let mut all = BTreeMap::new();
    for shuffle in expected.keys() {
        let file = pipeline_platform::private_file_in(folder).map_err(RunError::io("spill to", folder))?;
        all.insert(
            *shuffle,
            (IndexMap::new(), StreamWriter::try_new(BufWriter::new(file), &SCHEMA).map_err(failed)?, 0),
        );
    }
    let mut last = (0, Vec::new());
    for batch in StreamReader::try_new(input, None).map_err(failed)? {
        let (batch, mut kinds) = (batch.map_err(failed)?, Vec::new());
        for envelope in unpack(&batch)? {
            let is_next =
                envelope.partition == partition && (last.0, &*last.1) < (envelope.shuffle, envelope.order);
            let (shapes, _, count) =
                all.get_mut(&envelope.shuffle).filter(|_| is_next).ok_or_else(damaged)?;
            let is_shape = envelope.order.first() == Some(&SHAPE);
            if is_shape && !shapes.contains_key(&envelope.shape) {
                shapes.insert(envelope.shape, decode_batch(envelope.payload)?);
            }
            *count += 1;
            last.0 = envelope.shuffle;
            envelope.order.clone_into(&mut last.1);
            kinds.push((!is_shape).then_some(envelope.shuffle));
        }
        let mut start = 0;
        for alike in kinds.chunk_by(|one, next| one == next) {
            if let Some((_, writer, _)) = alike[0].and_then(|shuffle| all.get_mut(&shuffle)) {
                writer.write(&batch.slice(start, alike.len())).map_err(failed)?;
            }
            start += alike.len();
        }
    }
    let finish = |(shuffle, (shapes, writer, count)): (usize, (_, StreamWriter<BufWriter<File>>, u64))| {
        if count != expected[&shuffle] {
            return Err(RunError::transient(format!(
                "{count} rows came through the shuffle, of {} that were sent",
                expected[&shuffle]
            )));
        }
        let records = writer.into_inner().map_err(failed)?.into_inner();
        Ok((
            shuffle,
            Received {
                shapes,
                records: records.map_err(|error| RunError::io("spill to", folder)(error.into_error()))?,
            },
        ))
    };
    all.into_iter().map(finish).collect()
}

#[derive(Default)]
pub(super) struct Inbox {
    shapes: IndexMap<i64, Batch>,
    file: Option<File>,
    stream: Option<StreamReader<BufReader<File>>>,
    /// What is left of the last that the stream gave.
    unread: Option<RecordBatch>,
    /// The order is the same however often the records are shuffled, so a count is a position.
    passed: u64,
    limits: Limits,
}

impl Inbox {
    /// With nothing, it stands for an origin of which the shard has no share.
    pub(super) fn new(received: Option<&Received>) -> Self {
        let shapes = received.map(|received| received.shapes.clone()).unwrap_or_default();
        Self {
            shapes,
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
        self.passed = context.state.this_run.get(MARK).and_then(|passed| passed.parse().ok()).unwrap_or(0);
        match self.file.take() {
            Some(mut file) => {
                file.rewind().map_err(RunError::io("read", "the shuffled records"))?;
                self.stream = Some(StreamReader::try_new(BufReader::new(file), None)?);
            }
            None if self.shapes.is_empty() => {}
            None => return Err(damaged()),
        }
        let mut to_skip = self.passed as usize;
        while to_skip > 0 {
            let batch = self.next_unread()?.ok_or_else(damaged)?;
            let skipped = to_skip.min(batch.num_rows());
            (self.unread, to_skip) =
                (Some(batch.slice(skipped, batch.num_rows() - skipped)), to_skip - skipped);
        }
        Ok(())
    }

    fn read(&mut self, output: &mut Output) -> Result<Flow> {
        let Some(batch) = self.next_unread()? else {
            self.shapes
                .values()
                .take(usize::from(self.passed == 0))
                .for_each(|shape| output.emit(shape.clone()));
            return Ok(Flow::End);
        };
        let shape = unpack(&batch)?.next().ok_or_else(damaged)?.shape;
        let (mut unpacker, mut bytes) = (Unpacker::new(self.shapes.get(&shape).ok_or_else(damaged)?), 0);
        for envelope in unpack(&batch)?.take(self.limits.batch_rows) {
            if envelope.shape != shape || bytes >= self.limits.batch_bytes || !unpacker.push(&envelope)? {
                break;
            }
            bytes += envelope.payload.len();
        }
        let taken = unpacker.positions.len();
        output.bytes(bytes);
        output.emit(unpacker.finish());
        self.unread = Some(batch.slice(taken, batch.num_rows() - taken));
        self.passed += taken as u64;
        Ok(Flow::More)
    }

    fn checkpoint(&mut self) -> Option<Vec<StateEntry>> {
        Some(
            self.stream
                .iter()
                .map(|_| StateEntry { key: MARK.into(), value: self.passed.to_string() })
                .collect(),
        )
    }
}
