//! Makes up records, for trying a pipeline without real data.

mod values;

use std::sync::Arc;

use indexmap::IndexMap;
use pipeline_api::{
    Batch, Builder, Distribution, Flow, OneOrMany, OpenContext, Origin, OriginProperties, Output,
    ReadProgress, Result, Role, RunError, Source, Split, Splittable, Stage, StageSettings, StateEntry,
};
use pipeline_data::{Column, ColumnBuilder};
use rand_chacha::{ChaCha8Rng, rand_core::SeedableRng};
use schemars::JsonSchema;
use serde::Deserialize;

use self::values::ValueKind;
use crate::tagging::{sensitive::Sensitive, simulators::RowSimulator};

/// Makes up records. The same seed and fields give the same records.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GeneratorSettings {
    /// How many records to make.
    count: u64,
    /// The default is 0.
    #[serde(default)]
    seed: u64,
    /// Field → the kind of value.
    fields: IndexMap<String, ValueKind>,
    /// Fields to treat as personal data, to try out masking.
    #[serde(default)]
    sensitive: OneOrMany<String>,
}

impl StageSettings for GeneratorSettings {
    const TYPE: &'static str = "generator";
    const ROLE: Role = Role::Origin;
    const READS_OUTSIDE: bool = false;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        if self.fields.is_empty() {
            return builder.error(&["fields"], "`fields` is empty");
        }
        let sensitive = Sensitive::build(&self.sensitive, builder);
        builder.simulate_with(RowSimulator::without_tables(sensitive.clone()));
        let source = Arc::new(Source::rows("the generator"));
        Some(Stage::Origin(Box::new(Generator {
            settings: self,
            sensitive,
            source,
            made: 0,
            last: 0,
            batch_rows: 1,
        })))
    }
}

struct Generator {
    settings: GeneratorSettings,
    sensitive: Sensitive,
    source: Arc<Source>,
    /// The number of the latest record made, counted over all shards.
    made: u64,
    /// The number of the last record that this generator is to make.
    last: u64,
    batch_rows: u64,
}

/// The state entry that holds `made`.
const MADE_KEY: &str = "records made";

impl Origin for Generator {
    fn properties(&self) -> OriginProperties {
        OriginProperties { distribution: Distribution::Anywhere, ..OriginProperties::default() }
    }

    fn open(&mut self, context: &OpenContext<'_>) -> Result<()> {
        let bounds = context
            .split()
            .map(|split| serde_json::from_str(&split.terms))
            .transpose()
            .map_err(RunError::internal)?;
        (self.made, self.last) = bounds.unwrap_or((0, self.settings.count));
        self.made =
            context.state.this_run.get(MADE_KEY).and_then(|made| made.parse().ok()).unwrap_or(self.made);
        self.batch_rows = context.limits.batch_rows as u64;
        Ok(())
    }

    fn read(&mut self, output: &mut Output) -> Result<Flow> {
        let GeneratorSettings { seed, fields, .. } = &self.settings;
        let numbers: Vec<u64> = (self.made + 1..=(self.made + self.batch_rows).min(self.last)).collect();
        let mut builders: Vec<ColumnBuilder> =
            fields.iter().map(|_| ColumnBuilder::new(None, numbers.len())).collect();
        for &number in &numbers {
            // Each record has a random stream of its own, so it is the same whatever the batch size, and after a resume.
            let mut rng = ChaCha8Rng::seed_from_u64(*seed);
            rng.set_stream(number);
            builders
                .iter_mut()
                .zip(fields.values())
                .for_each(|(builder, kind)| builder.push(&kind.make(number, &mut rng)));
        }
        let columns =
            fields.keys().zip(builders).map(|(name, builder)| Column::new(name.as_str(), builder.finish()));
        let mut batch = Batch::new(columns.collect(), self.source.clone(), numbers);
        self.sensitive.tag_and_check(&mut batch.columns, &self.source)?;
        self.made += batch.len() as u64;
        output.bytes(batch.byte_size());
        output.emit(batch);
        output.report_progress(ReadProgress {
            fraction: Some(self.made as f64 / self.last.max(1) as f64),
            lag: None,
        });
        Ok(if self.made < self.last { Flow::More } else { Flow::End })
    }

    fn checkpoint(&mut self) -> Option<Vec<StateEntry>> {
        Some(vec![StateEntry { key: MADE_KEY.into(), value: self.made.to_string() }])
    }

    fn as_splittable(&mut self) -> Option<&mut dyn Splittable> {
        Some(self)
    }
}

impl Splittable for Generator {
    /// A split's terms are the `made` and `last` that its generator starts with.
    fn split(&mut self, _context: &OpenContext<'_>, count: usize) -> Result<Vec<Option<Split>>> {
        let bound = |index: usize| u128::from(self.settings.count) * index as u128 / count as u128;
        let split =
            |index| Split { terms: format!("[{}, {}]", bound(index), bound(index + 1)), ..Split::default() };
        Ok((0..count).map(split).map(Some).collect())
    }
}
