//! Reads a chunk's records in order, or in partitions that each hold all the records of their keys.

use pipeline_api::{Batch, Chunk, ChunkReader, ChunkWriter, Result, RunError, Spool};

use super::batch::ROW_BATCH_BYTES;

const MAX_PARTITIONS: u64 = 64;

pub type Batches<'a> = &'a mut (dyn Iterator<Item = Result<Batch>> + Send);

/// The chunk's records, each with its row number as its position.
pub fn numbered_batches(chunk: &Chunk) -> impl Iterator<Item = Result<Batch>> + use<> {
    let mut rows = 0;
    ChunkReader::open(chunk).map(move |batch| {
        let batch = batch?.renumbered(rows);
        rows += batch.len() as u64;
        Ok(batch)
    })
}

/// Deals records into files by the hash of their key, so that all of a key's records can be in one row batch.
pub struct Partitioner<'a> {
    pub spool: &'a dyn Spool,
    pub hash_keys: &'a dyn Fn(&Batch) -> Result<Vec<u64>>,
}

impl Partitioner<'_> {
    /// Calls `each` with every partition, splitting again any that is too large. `divisor` is the product of the
    /// numbers of partitions so far, and starts at 1.
    pub fn split<E: From<RunError>>(
        &self,
        chunk: &Chunk,
        divisor: u64,
        each: &mut dyn FnMut(Batches<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let batches: Batches<'_> =
            if divisor == 1 { &mut numbered_batches(chunk) } else { &mut ChunkReader::open(chunk) };
        let bytes: u64 =
            chunk.files.iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum();
        let count = (2 * bytes).div_ceil(ROW_BATCH_BYTES as u64).min(MAX_PARTITIONS);
        // The splitting must end, since one key alone may have more records than a row batch holds.
        if count <= 2 || divisor > MAX_PARTITIONS.pow(3) {
            return each(batches);
        }
        let mut partitions: Vec<ChunkWriter> =
            (0..count).map(|_| ChunkWriter::new(self.spool.chunk_path(None))).collect();
        for batch in batches {
            let (batch, mut rows) = (batch?, vec![Vec::new(); partitions.len()]);
            let hashes = (self.hash_keys)(&batch)?.into_iter().enumerate();
            hashes.for_each(|(row, hash)| rows[(hash / divisor % count) as usize].push(row));
            for (partition, rows) in partitions.iter_mut().zip(rows).filter(|(_, rows)| !rows.is_empty()) {
                partition.write(&batch.take(rows)?)?;
            }
        }
        let partitions = partitions
            .into_iter()
            .map(|partition| partition.finish(&chunk.stage))
            .collect::<Result<Vec<_>>>()?;
        partitions.iter().filter(|partition| partition.rows > 0).try_for_each(|partition| {
            let result = self.split(partition, divisor * count, each);
            partition.files.iter().for_each(|file| _ = std::fs::remove_file(file));
            result
        })
    }
}
