//! Remembers a bounded number of a lookup's answers.

use std::{
    num::NonZeroUsize,
    time::{Duration, Instant},
};

use lru::LruCache;
use pipeline_api::{Builder, Interval};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::finder::{Answer, row_bytes};

const DEFAULT_SIZE: usize = 100_000;
const MAX_BYTES: usize = 256 << 20;
/// The longest that a commit takes to read. A stage with several workers is not told of commits, and goes by this.
const COMMIT_LIFETIME: Duration = Duration::from_secs(10);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct CacheSettings {
    /// The most keys to remember; the one unused for longest goes first. The default is 100,000. At most 256 MiB of
    /// answers are kept.
    size: Option<NonZeroUsize>,
    /// How long an answer is good for, such as `5m`. The default is the whole run.
    ttl: Option<Interval>,
}

impl CacheSettings {
    pub(crate) fn build(self, builder: &mut Builder<'_>) -> Option<Cache> {
        let lifetime =
            builder.check(&["cache", "ttl"], self.ttl.map_or(Ok(Duration::MAX), |ttl| ttl.duration()))?;
        Some(Cache {
            answers: LruCache::unbounded(),
            bytes: 0,
            size: self.size.map_or(DEFAULT_SIZE, NonZeroUsize::get),
            lifetime,
            is_for_one_commit: false,
        })
    }
}

#[derive(Clone)]
pub(crate) struct Cache {
    /// By encoded key, each with the time at which it was stored.
    answers: LruCache<Vec<u8>, (Instant, Answer)>,
    bytes: usize,
    size: usize,
    lifetime: Duration,
    is_for_one_commit: bool,
}

impl Cache {
    /// For a lookup of versions that has no `cache`. Without this, every batch would fetch the whole history of its keys.
    pub(super) fn for_one_commit() -> Self {
        Self {
            answers: LruCache::unbounded(),
            bytes: 0,
            size: DEFAULT_SIZE,
            lifetime: COMMIT_LIFETIME,
            is_for_one_commit: true,
        }
    }

    /// Forgets the answers, unless the settings ask to keep them.
    pub(super) fn refresh(&mut self) {
        if self.is_for_one_commit {
            self.answers.clear();
            self.bytes = 0;
        }
    }

    pub(super) fn get(&mut self, key: &[u8]) -> Option<Answer> {
        self.answers
            .get(key)
            .filter(|(stored, _)| stored.elapsed() < self.lifetime)
            .map(|(_, answer)| answer.clone())
    }

    pub(super) fn put(&mut self, key: &[u8], answer: &Answer) {
        let bytes =
            |answer: &Answer| answer.iter().flat_map(|it| &it.rows).map(|row| row_bytes(row)).sum::<usize>();
        self.bytes += bytes(answer);
        if let Some((_, old)) = self.answers.put(key.to_vec(), (Instant::now(), answer.clone())) {
            self.bytes -= bytes(&old);
        }
        while (self.answers.len() > self.size || self.bytes > MAX_BYTES)
            && let Some((_, (_, old))) = self.answers.pop_lru()
        {
            self.bytes -= bytes(&old);
        }
    }
}
