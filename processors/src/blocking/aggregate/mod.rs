//! Makes one record of each group.

mod folding;
mod group;
mod sum;

use indexmap::IndexMap;
use pipeline_api::{
    BlockingOperator, Builder, Distribution, Downstream, OneOrMany, Port, Result, Role, Stage, StageSettings,
};
use pipeline_data::same_name;
use schemars::JsonSchema;
use serde::Deserialize;

use self::folding::Folding;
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
    function: Function,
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
enum Function {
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
            Some(Measure { name: None, function: Function::First, operand: Some(operand), scale: None })
        };
        let keys = crate::all(self.by.items().iter().map(key));
        let results = crate::all(self.fields.iter().map(|(name, settings)| settings.build(name, builder)));
        let (keys, results) = (keys?, results?);
        let aggregate = Aggregate {
            is_per_run: self.per_run,
            keys: keys.len(),
            measures: keys.into_iter().chain(results).collect(),
        };
        let names: Vec<String> = aggregate.measures.iter().map(Measure::name).collect();
        match (0..names.len()).find(|&index| names[..index].iter().any(|name| same_name(name, &names[index])))
        {
            _ if names.is_empty() => {
                builder.error(&[], "there is nothing to do; give `by`, `fields` or both")
            }
            Some(twice) => {
                builder.error(&["fields"], format!("two fields would be named `{}`", names[twice]))
            }
            None => Some(Stage::BlockingOperator(Box::new(aggregate))),
        }
    }
}

impl MeasureSettings {
    fn build(&self, name: &str, builder: &mut Builder<'_>) -> Option<Measure> {
        let at = ["fields", name];
        if self.scale.is_some() && self.function != Function::Average {
            builder.complain(&at, "`scale` is for an average");
        }
        let operand = match &self.field {
            Some(field) => Some(Operand::build(&at, field, self.read_as.as_deref(), builder)?),
            None if self.function == Function::Count => None,
            None => return builder.error(&at, format!("`{name}` needs a `field` to read")),
        };
        let name = Some(builder.field_name(&at, name)?);
        Some(Measure { name, function: self.function, operand, scale: self.scale })
    }
}

/// One field of the output. A key is the first value of its group.
struct Measure {
    /// `None` for a key, which keeps its name.
    name: Option<String>,
    function: Function,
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
    /// How many of the measures, from the first, are keys.
    keys: usize,
    measures: Vec<Measure>,
}

impl BlockingOperator for Aggregate {
    fn fault_if_incremental(&self, incremental: &[bool], feeds: Downstream) -> Option<&'static str> {
        (incremental[0] && feeds.by_key && !self.is_per_run)
            .then_some("each run's results would overwrite those of earlier runs, rather than include them; read the input in full")
    }

    fn distribution(&self) -> Distribution {
        let keys = self.measures[..self.keys].iter().flat_map(|key| &key.operand).map(|key| key.path.clone());
        match self.keys {
            0 => Distribution::Never("with no `by`, all its records are one group"),
            _ => crate::key::Key::distribution_by(vec![keys.collect()]),
        }
    }

    fn run(&self, port: &mut dyn Port) -> Result<()> {
        let mut folding = Folding::new(self, port.workspace());
        while let Some(batch) = port.receive(0)? {
            folding.take(&batch, port.output())?;
        }
        folding.emit(port)
    }
}
