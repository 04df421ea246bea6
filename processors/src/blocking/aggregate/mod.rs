//! Makes one record of each group.

mod aggregator;
mod group;

use indexmap::IndexMap;
use pipeline_api::{
    BlockingOperator, Builder, Distribution, Downstream, OneOrMany, Port, Result, Role, Stage, StageSettings,
};
use pipeline_data::same_name;
use schemars::JsonSchema;
use serde::Deserialize;

use self::aggregator::Aggregator;
use super::operand::Operand;

/// Gives one record for each group, in the order of the groups' keys, using the disk if they exceed `--memory`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AggregateSettings {
    /// The fields that a group's records share; nulls make a group too. Without any, the whole input is one group.
    #[serde(default)]
    by: OneOrMany<String>,
    /// The results, by name. They come after the fields of `by`.
    #[serde(default)]
    fields: IndexMap<String, MeasureSettings>,
    /// After an incremental origin: says that a result for each run's new records alone is what is wanted.
    #[serde(default)]
    per_run: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct MeasureSettings {
    /// What to work out. All but `first` and `last` pass over nulls.
    function: AggregateFunction,
    /// The field to read. Only `count` can do without.
    field: Option<String>,
    /// Reads the field as this type, such as `decimal` or `date`.
    #[serde(rename = "as")]
    read_as: Option<String>,
    /// For an average, its decimal places, rounded half up. The default is six more than the values have.
    #[schemars(range(max = 38))]
    scale: Option<u8>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum AggregateFunction {
    /// The records, or those in which the field has a value.
    Count,
    /// The values that differ, exactly.
    CountDistinct,
    /// The exact sum. Text is read as a number.
    Sum,
    /// The exact sum, divided by the count.
    Average,
    /// The least value.
    Min,
    /// The greatest value.
    Max,
    /// The value in the group's first record.
    First,
    /// The value in its last record.
    Last,
}

impl StageSettings for AggregateSettings {
    const TYPE: &'static str = "aggregate";
    const ROLE: Role = Role::Processor;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        builder.may_change("per_run");
        let key = |field: &String| {
            let operand = Operand::build(&["by"], field, None, builder)?;
            Some(Measure {
                name: None,
                function: AggregateFunction::First,
                operand: Some(operand),
                scale: None,
            })
        };
        let keys = crate::collect_all(self.by.items().iter().map(key));
        let results =
            crate::collect_all(self.fields.iter().map(|(name, settings)| settings.build(name, builder)));
        let (keys, results) = (keys?, results?);
        let aggregate = Aggregate {
            is_per_run: self.per_run,
            key_count: keys.len(),
            measures: keys.into_iter().chain(results).collect(),
        };
        let names: Vec<String> = aggregate.measures.iter().map(Measure::name).collect();
        if names.is_empty() {
            return builder.error(&[], "there is nothing to do; give `by`, `fields` or both");
        }
        let is_repeated = |index: &usize| names[..*index].iter().any(|name| same_name(name, &names[*index]));
        if let Some(index) = (0..names.len()).find(is_repeated) {
            return builder.error(&["fields"], format!("two fields would be named `{}`", names[index]));
        }
        Some(Stage::BlockingOperator(Box::new(aggregate)))
    }
}

impl MeasureSettings {
    fn build(&self, name: &str, builder: &mut Builder<'_>) -> Option<Measure> {
        let at = ["fields", name];
        if self.scale.is_some() && self.function != AggregateFunction::Average {
            builder.report_error(&at, "`scale` is for an average");
        }
        let operand = match &self.field {
            Some(field) => Some(Operand::build(&at, field, self.read_as.as_deref(), builder)?),
            None if self.function == AggregateFunction::Count => None,
            None => return builder.error(&at, format!("`{name}` needs a `field` to read")),
        };
        let name = Some(builder.field_name(&at, name)?);
        Some(Measure { name, function: self.function, operand, scale: self.scale })
    }
}

/// One field of the output. A field of `by` is a measure too: it takes the group's first value.
struct Measure {
    /// `None` for a field of `by`, which keeps its own name.
    name: Option<String>,
    function: AggregateFunction,
    operand: Option<Operand>,
    scale: Option<u8>,
}

impl Measure {
    fn name(&self) -> String {
        let own = || Some(self.operand.as_ref()?.path.to_string());
        self.name.clone().or_else(own).unwrap_or_default()
    }
}

struct Aggregate {
    is_per_run: bool,
    /// The first `key_count` measures are the fields of `by`.
    key_count: usize,
    measures: Vec<Measure>,
}

impl BlockingOperator for Aggregate {
    fn fault_if_incremental(&self, incremental: &[bool], downstream: Downstream) -> Option<&'static str> {
        (incremental[0] && downstream.by_key && !self.is_per_run)
            .then_some("each run's results would overwrite those of earlier runs, rather than include them; read the input in full")
    }

    fn distribution(&self) -> Distribution {
        let keys =
            self.measures[..self.key_count].iter().flat_map(|key| &key.operand).map(|key| key.path.clone());
        match self.key_count {
            0 => Distribution::Never("with no `by`, all its records are one group"),
            _ => crate::key_columns::KeyColumns::distribution_by(vec![keys.collect()]),
        }
    }

    fn run(&self, port: &mut dyn Port) -> Result<()> {
        let mut aggregator = Aggregator::new(self, port.workspace());
        while let Some(batch) = port.receive(0)? {
            aggregator.add_batch(&batch, port.output())?;
        }
        aggregator.emit(port)
    }
}
