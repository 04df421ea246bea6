//! Makes up records, for trying a pipeline without real data.

use std::sync::Arc;

use fake::{
    Fake, RngExt,
    faker::{
        address::en as address, company::en as company, internet::en as internet, lorem::en as lorem,
        name::en as name,
    },
};
use indexmap::IndexMap;
use jiff::{SignedDuration, civil::date};
use pipeline_api::{
    Batch, Builder, Distribution, Flow, OneOrMany, OpenContext, Origin, OriginProperties, Output,
    ReadProgress, Result, Role, RunError, Source, Split, Splittable, Stage, StageSettings, StateEntry,
};
use pipeline_data::{Column, ColumnBuilder, Decimal, Value};
use rand_chacha::{ChaCha8Rng, rand_core::SeedableRng};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{sensitive::Sensitive, simulators::RowSimulator};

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
    fields: IndexMap<String, Kind>,
    /// Fields to treat as personal data, to try out masking.
    #[serde(default)]
    sensitive: OneOrMany<String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Kind {
    /// 1, 2, 3 and so on.
    Sequence,
    Uuid,
    FirstName,
    LastName,
    Name,
    /// On a domain reserved for examples.
    Email,
    /// In the range reserved for fiction.
    Phone,
    /// In a range that is never issued.
    Ssn,
    CreditCard,
    Street,
    City,
    Postcode,
    Country,
    Company,
    Text,
    /// From 0 to 999,999.
    Integer,
    /// From 0.00 to 9,999.99.
    Decimal,
    Boolean,
    /// From 2015 to 2024.
    Date,
    /// From 2015 to 2024.
    Datetime,
}

impl Kind {
    fn make(self, number: u64, rng: &mut ChaCha8Rng) -> Value<'static> {
        let mut below = |limit: i64| rng.random_range(0..limit);
        let mut moment = || {
            date(2015, 1, 1).at(0, 0, 0, 0).saturating_add(SignedDuration::from_secs(below(3653 * 86_400)))
        };
        let text: String = match self {
            Self::Sequence => return (number as i64).into(),
            Self::Date => return Value::Date(moment().date()),
            Self::Datetime => return moment().into(),
            Self::Integer => return below(1_000_000).into(),
            Self::Decimal => return Decimal::new(below(1_000_000).into(), 2).into(),
            Self::Boolean => return (below(2) == 1).into(),
            Self::Phone => format!("{}-555-01{:02}", 201 + below(799), below(100)),
            Self::Ssn => format!("9{:02}-00-{:04}", below(100), below(10_000)),
            Self::CreditCard => {
                format!("9{:03}-{:04}-{:04}-{:04}", below(1000), below(10_000), below(10_000), below(10_000))
            }
            Self::Street => {
                format!("{} {}", 1 + below(9999), address::StreetName().fake_with_rng::<String, _>(rng))
            }
            Self::Uuid => uuid::Builder::from_random_bytes(rng.random()).into_uuid().to_string(),
            Self::FirstName => name::FirstName().fake_with_rng(rng),
            Self::LastName => name::LastName().fake_with_rng(rng),
            Self::Name => name::Name().fake_with_rng(rng),
            Self::Email => internet::SafeEmail().fake_with_rng(rng),
            Self::City => address::CityName().fake_with_rng(rng),
            Self::Postcode => address::ZipCode().fake_with_rng(rng),
            Self::Country => address::CountryName().fake_with_rng(rng),
            Self::Company => company::CompanyName().fake_with_rng(rng),
            Self::Text => lorem::Sentence(4..12).fake_with_rng(rng),
        };
        text.into()
    }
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
        builder.simulate_with(RowSimulator {
            table: None,
            has_many_tables: false,
            sensitive: sensitive.clone(),
        });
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
    made: u64,
    /// The number of its last record.
    last: u64,
    batch_rows: u64,
}

const MARK: &str = "records made";

impl Origin for Generator {
    fn properties(&self) -> OriginProperties {
        OriginProperties { distribution: Distribution::Anywhere, ..OriginProperties::default() }
    }

    fn open(&mut self, context: &OpenContext<'_>) -> Result<()> {
        let share = context
            .split()
            .map(|share| serde_json::from_str(&share.terms))
            .transpose()
            .map_err(RunError::internal)?;
        (self.made, self.last) = share.unwrap_or((0, self.settings.count));
        self.made = context.state.this_run.get(MARK).and_then(|made| made.parse().ok()).unwrap_or(self.made);
        self.batch_rows = context.limits.batch_rows as u64;
        Ok(())
    }

    fn read(&mut self, output: &mut Output) -> Result<Flow> {
        let GeneratorSettings { seed, fields, .. } = &self.settings;
        let numbers: Vec<u64> = (self.made + 1..=(self.made + self.batch_rows).min(self.last)).collect();
        let mut builders: Vec<ColumnBuilder> =
            fields.iter().map(|_| ColumnBuilder::new(None, numbers.len())).collect();
        for &number in &numbers {
            // A stream for each record makes it the same whatever the batch size, and after a resume.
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
        self.sensitive.admit(&mut batch.columns, &self.source)?;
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
        Some(vec![StateEntry { key: MARK.into(), value: self.made.to_string() }])
    }

    fn as_splittable(&mut self) -> Option<&mut dyn Splittable> {
        Some(self)
    }
}

impl Splittable for Generator {
    fn split(&mut self, _opening: &OpenContext<'_>, count: usize) -> Result<Vec<Option<Split>>> {
        let bound = |index: usize| u128::from(self.settings.count) * index as u128 / count as u128;
        let share =
            |index| Split { terms: format!("[{}, {}]", bound(index), bound(index + 1)), ..Split::default() };
        Ok((0..count).map(share).map(Some).collect())
    }
}
