//! The setting `start`.

use indexmap::IndexMap;
use jiff::Timestamp;
use pipeline_api::Builder;
use schemars::JsonSchema;
use serde::Deserialize;

use super::partitions::id_of;

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum StartSetting {
    Word(String),
    Offsets(IndexMap<String, Offset>),
}

/// A number inside a flattened struct can be read only as JSON's own.
type Offset = serde_json::Number;

#[derive(Clone, Default)]
pub(super) enum Start {
    #[default]
    Earliest,
    Latest,
    Group,
    /// Milliseconds since 1970.
    Time(i64),
    /// By a partition's name. An offset here also takes the place of a saved one that can no longer be read from.
    Offsets(IndexMap<String, i64>),
}

impl StartSetting {
    pub(super) fn build(self, has_group: bool, builder: &mut Builder<'_>) -> Option<Start> {
        let start = match self {
            Self::Word(word) => match word.as_str() {
                "earliest" => Ok(Start::Earliest),
                "latest" => Ok(Start::Latest),
                "group" if has_group => Ok(Start::Group),
                "group" => Err("name the `group` whose offsets to start at"),
                time => (time.parse().map(|time: Timestamp| Start::Time(time.as_millisecond().max(0))))
                    .or(Err("`start` is earliest, latest, group, a time with its zone such as 2027-01-31T00:00:00Z, or offsets")),
            },
            Self::Offsets(offsets) => {
                let checked = |(name, offset): (String, Offset)| id_of(&name).and(offset.as_i64().filter(|it| *it >= 0)).map(|it| (name, it));
                (offsets.into_iter().map(checked).collect::<Option<_>>().map(Start::Offsets))
                    .ok_or("each entry is a topic, a `-` and a partition, with an offset, as in {\"orders-0\": 500}")
            }
        };
        builder.check(&["start"], start)
    }
}
