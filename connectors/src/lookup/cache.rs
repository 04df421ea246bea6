//! Remembers a bounded number of a lookup's answers.

use std::{
    num::NonZeroUsize,
    time::{Duration, Instant},
};

use lru::LruCache;
use pipeline_api::{Builder, Interval};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::finder::Answer;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CacheSettings {
    /// The most keys to remember; the one unused for longest goes first. The default is 100,000.
    size: Option<NonZeroUsize>,
    /// How long an answer is good for, such as `5m`. The default is the whole run.
    ttl: Option<Interval>,
}

impl CacheSettings {
    pub(super) fn build(self, builder: &mut Builder<'_>) -> Option<Cache> {
        let lifetime =
            builder.check(&["cache", "ttl"], self.ttl.map_or(Ok(Duration::MAX), |ttl| ttl.duration()))?;
        Some(Cache {
            answers: LruCache::unbounded(),
            size: self.size.map_or(100_000, NonZeroUsize::get),
            lifetime,
        })
    }
}

#[derive(Clone)]
pub(super) struct Cache {
    /// By encoded key, each with the time at which it was stored.
    answers: LruCache<Vec<u8>, (Instant, Answer)>,
    size: usize,
    lifetime: Duration,
}

impl Cache {
    pub(super) fn get(&mut self, key: &[u8]) -> Option<Answer> {
        self.answers
            .get(key)
            .filter(|(stored, _)| stored.elapsed() < self.lifetime)
            .map(|(_, answer)| answer.clone())
    }

    pub(super) fn put(&mut self, key: &[u8], answer: &Answer) {
        self.answers.put(key.to_vec(), (Instant::now(), answer.clone()));
        if self.answers.len() > self.size {
            self.answers.pop_lru();
        }
    }
}
