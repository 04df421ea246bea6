//! Which topics the stages of one pipeline read and write.

use std::sync::Arc;

use parking_lot::Mutex;
use pipeline_api::Builder;
use regex::Regex;

/// Some topics, by names in which `*` stands for anything. Unlike a field's name, a topic's differs by case.
#[derive(Clone)]
pub(super) struct Patterns(Vec<(String, Regex)>);

impl Patterns {
    pub(super) fn new(patterns: impl IntoIterator<Item = String>) -> Self {
        let compile = |pattern: String| {
            let matcher = Regex::new(&format!("^{}$", regex::escape(&pattern).replace(r"\*", ".*"))).ok()?;
            Some((pattern, matcher))
        };
        Self(patterns.into_iter().filter_map(compile).collect())
    }

    /// The topics that a destination's `topic` can come to, by its text.
    pub(super) fn of_template(template: &str) -> Self {
        Self::new([regex::regex!(r"\$\{[^}]*\}").replace_all(template, "*").into_owned()])
    }

    pub(super) fn texts(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(pattern, _)| pattern.as_str())
    }

    /// The patterns that match a topic. Those that Kafka and its tools keep for themselves must be asked for with their `_`.
    pub(super) fn matching<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = &'a str> {
        let matches = move |(pattern, matcher): &&(String, Regex)| {
            topic.starts_with('_') == pattern.starts_with('_') && matcher.is_match(topic)
        };
        self.0.iter().filter(matches).map(|(pattern, _)| pattern.as_str())
    }

    pub(super) fn select(&self, topic: &str) -> bool {
        self.matching(topic).next().is_some()
    }

    /// Whether one of the two takes in all that a pattern of the other does.
    pub(super) fn overlap(&self, other: &Self) -> bool {
        other.texts().any(|text| self.select(text)) || self.texts().any(|text| other.select(text))
    }
}

/// What the pipeline does in one cluster. It is complete once every stage has been built.
#[derive(Default)]
pub(super) struct Usage {
    read: Mutex<Vec<Patterns>>,
    written: Mutex<Vec<Patterns>>,
}

impl Usage {
    pub(super) fn add_reader(brokers: &str, topics: &Patterns, builder: &mut Builder<'_>) -> Arc<Self> {
        let usage = builder.shared(brokers, Self::default);
        usage.read.lock().push(topics.clone());
        usage.refuse_loop("topics", builder);
        usage
    }

    pub(super) fn add_writer(brokers: &str, topics: Patterns, builder: &mut Builder<'_>) {
        let usage = builder.shared(brokers, Self::default);
        usage.written.lock().push(topics);
        usage.refuse_loop("topic", builder);
    }

    fn refuse_loop(&self, setting: &str, builder: &mut Builder<'_>) {
        let (read, mut written) = (self.read.lock(), self.written.lock());
        let is_read =
            |topics: &mut Patterns| topics.texts().any(|text| read.iter().any(|own| own.select(text)));
        if written.extract_if(.., is_read).count() > 0 {
            builder.report_error(
                &[setting],
                "the pipeline would read the messages that it writes; narrow `topics`",
            );
        }
    }

    pub(super) fn readers_of(&self, topic: &str) -> usize {
        self.read.lock().iter().filter(|patterns| patterns.select(topic)).count()
    }
}
