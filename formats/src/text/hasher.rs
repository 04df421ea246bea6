//! Hashes a stream of text as it is read.

use std::hash::Hasher;

use pipeline_api::format::OPENING_BYTES;
use twox_hash::XxHash3_64;

#[derive(Default)]
pub(super) struct ContentHasher {
    hasher: XxHash3_64,
    pub length: u64,
    /// The hash of the first [`OPENING_BYTES`], once there are that many.
    pub opening: Option<u32>,
    /// The last byte so far is no line feed.
    pub ends_within_line: bool,
}

impl ContentHasher {
    pub(super) fn add(&mut self, bytes: &[u8]) {
        let Some(last) = bytes.last() else { return };
        let mut rest = bytes;
        if self.opening.is_none()
            && let Some((first, others)) = bytes.split_at_checked((OPENING_BYTES - self.length) as usize)
        {
            self.hasher.write(first);
            self.opening = Some(self.hash() as u32);
            rest = others;
        }
        self.hasher.write(rest);
        self.length += bytes.len() as u64;
        self.ends_within_line = *last != b'\n';
    }

    pub(super) fn hash(&self) -> u64 {
        self.hasher.finish()
    }
}
