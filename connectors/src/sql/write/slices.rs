//! Reads a chunk as slices of rows that fit in memory.

use pipeline_api::{Batch, Chunk, ChunkReader, ChunkWriter, Result, Spool};
use pipeline_data::resolve;

use super::operation::Operation;

/// Large enough for bulk speed, small enough to bound memory.
pub(super) const SLICE_BYTES: usize = 8 << 20;
const MOST_PARTS: u64 = 64;

/// Records fitted to a table. Their positions are their row numbers in the chunk.
#[derive(Clone, Default)]
pub(super) struct Slice {
    /// As an insert writes them.
    pub inserts: Batch,
    /// As an update does, if that differs.
    pub updates: Option<Batch>,
    pub operations: Vec<Operation>,
}

impl Slice {
    pub(super) fn len(&self) -> usize {
        self.operations.len()
    }

    pub(super) fn updates(&self) -> &Batch {
        self.updates.as_ref().unwrap_or(&self.inserts)
    }

    pub(super) fn images_mut(&mut self) -> impl Iterator<Item = &mut Batch> {
        [&mut self.inserts].into_iter().chain(&mut self.updates)
    }

    fn select(&self, pick: impl Fn(&Batch) -> Result<Batch>, operations: Vec<Operation>) -> Result<Self> {
        Ok(Self {
            inserts: pick(&self.inserts)?,
            updates: self.updates.as_ref().map(pick).transpose()?,
            operations,
        })
    }

    pub(super) fn take(&self, rows: &[usize]) -> Result<Self> {
        self.select(|batch| take(batch, rows), rows.iter().map(|row| self.operations[*row]).collect())
    }

    pub(super) fn window(&self, start: usize, length: usize) -> Result<Self> {
        self.select(|batch| batch.slice(start, length), self.operations[start..start + length].to_vec())
    }

    pub(super) fn join(parts: Vec<Self>) -> Result<Self> {
        let (mut inserts, mut updates, mut operations) = (Vec::new(), Vec::new(), Vec::new());
        for part in parts {
            inserts.push(part.inserts);
            updates.extend(part.updates);
            operations.extend(part.operations);
        }
        let updates = (!updates.is_empty()).then(|| Batch::merge(updates)).transpose()?;
        Ok(Self { inserts: Batch::merge(inserts)?, updates, operations })
    }
}

/// Without a copy if those are all the rows.
pub(super) fn take(batch: &Batch, rows: &[usize]) -> Result<Batch> {
    if rows.iter().copied().eq(0..batch.len()) { Ok(batch.clone()) } else { batch.take(rows.iter().copied()) }
}

/// These columns, in this order.
pub(super) fn only(batch: &Batch, names: &[String]) -> Batch {
    let found = names.iter().filter_map(|name| resolve(name, batch.field_names()));
    batch.with_columns(found.map(|index| batch.columns[index].clone()).collect())
}

pub(super) fn without(batch: &Batch, names: &[String]) -> Batch {
    let kept = batch.columns.iter().filter(|column| names.iter().all(|name| *name != *column.name));
    batch.with_columns(kept.cloned().collect())
}

pub(super) type Batches<'a> = &'a mut (dyn Iterator<Item = Result<Batch>> + Send);

/// The chunk's records, each with its row number as its position.
pub(super) fn numbered(chunk: &Chunk) -> impl Iterator<Item = Result<Batch>> + use<> {
    let mut rows = 0;
    ChunkReader::open(chunk).map(move |batch| {
        let batch = batch?.renumbered(rows);
        rows += batch.len() as u64;
        Ok(batch)
    })
}

/// Deals records into files by the hash of their key, so that each key's records can be in one slice.
pub(super) struct Partitioner<'a> {
    pub spool: &'a dyn Spool,
    pub hash_keys: &'a dyn Fn(&Batch) -> Result<Vec<u64>>,
}

impl Partitioner<'_> {
    /// Calls `each` with every part. `divisor` is the product of the numbers of parts so far, and starts at 1.
    pub(super) fn split<E: From<pipeline_api::RunError>>(
        &self,
        chunk: &Chunk,
        divisor: u64,
        each: &mut dyn FnMut(Batches<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let batches: Batches<'_> =
            if divisor == 1 { &mut numbered(chunk) } else { &mut ChunkReader::open(chunk) };
        let bytes: u64 =
            chunk.files.iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum();
        let count = (2 * bytes).div_ceil(SLICE_BYTES as u64).min(MOST_PARTS);
        // One key may have more records than a slice holds.
        if count <= 2 || divisor > MOST_PARTS.pow(3) {
            return each(batches);
        }
        let mut parts: Vec<ChunkWriter> =
            (0..count).map(|_| ChunkWriter::new(self.spool.chunk_path(None))).collect();
        for batch in batches {
            let (batch, mut rows) = (batch?, vec![Vec::new(); parts.len()]);
            let hashes = (self.hash_keys)(&batch)?.into_iter().enumerate();
            hashes.for_each(|(row, hash)| rows[(hash / divisor % count) as usize].push(row));
            for (part, rows) in parts.iter_mut().zip(rows).filter(|(_, rows)| !rows.is_empty()) {
                part.write(&batch.take(rows)?)?;
            }
        }
        let parts = parts.into_iter().map(|part| part.finish(&chunk.stage)).collect::<Result<Vec<_>>>()?;
        parts.iter().filter(|part| part.rows > 0).try_for_each(|part| {
            let result = self.split(part, divisor * count, each);
            part.files.iter().for_each(|file| _ = std::fs::remove_file(file));
            result
        })
    }
}
