//! Hashes fields, each in place or several into one.

use pipeline_api::{
    Batch, Builder, FieldList, NestedValues, OneOrMany, Output, Processor, Result, Role, Stage, StageSettings,
};
use pipeline_data::{Column, ColumnBuilder, HashAlgorithm, Type, Value};
use pipeline_expression::Records;
use schemars::JsonSchema;
use serde::Deserialize;

/// Hashes the text of fields, to lower-case hex. Null stays null. This is no mask: a hash without a key can be
/// reversed by trying every SSN, so the hash of a sensitive field is sensitive.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FieldHasherSettings {
    /// The fields to hash.
    fields: OneOrMany<String>,
    /// The default is `sha256`.
    algorithm: Option<AlgorithmName>,
    /// A field for one hash of them all, which leaves them as they are. Each value is given with its length,
    /// so `5, 61` and `56, 1` differ. Fields that a wildcard matches are taken in order of name.
    into: Option<String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum AlgorithmName {
    Md5,
    Sha1,
    Sha256,
    Sha512,
}

impl StageSettings for FieldHasherSettings {
    const TYPE: &'static str = "field_hasher";
    const ROLE: Role = Role::Processor;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        let algorithm = match self.algorithm {
            Some(AlgorithmName::Md5) => HashAlgorithm::Md5,
            Some(AlgorithmName::Sha1) => HashAlgorithm::Sha1,
            Some(AlgorithmName::Sha256) | None => HashAlgorithm::Sha256,
            Some(AlgorithmName::Sha512) => HashAlgorithm::Sha512,
        };
        let fields = builder.fields(&["fields"], self.fields.items());
        let into = self.into.and_then(|into| builder.field_name(&["into"], &into));
        Some(Stage::Processor(Box::new(FieldHasher { fields, algorithm, into })))
    }
}

#[derive(Clone)]
struct FieldHasher {
    fields: FieldList,
    algorithm: HashAlgorithm,
    into: Option<String>,
}

impl Processor for FieldHasher {
    fn fork(&self) -> Option<Box<dyn Processor>> {
        Some(Box::new(self.clone()))
    }

    fn process(&mut self, mut batch: Batch, output: &mut Output) -> Result<()> {
        if let Some(into) = &self.into {
            let key = crate::key_columns::KeyColumns::of(&self.fields, &batch, output)?;
            let hashes = (0..batch.len()).map(|row| {
                self.algorithm
                    .hash(&key.values(row).into_iter().map(|(_, value)| value).collect::<Vec<Value<'_>>>())
            });
            let hashes = Column::new(into.as_str(), ColumnBuilder::collect(Some(Type::String), hashes))
                .with_tag(key.tag());
            batch.set(Column { masking: key.masking(), ..hashes });
        } else {
            for path in self.fields.resolve(&batch, output)? {
                let nested = NestedValues::new(&batch, &path)?;
                let hashes =
                    (0..nested.row_count()).map(|row| self.algorithm.hash(&[nested.values.cells().get(row)]));
                nested.replace(
                    &mut batch,
                    &Column::new("", ColumnBuilder::collect(Some(Type::String), hashes)),
                    None,
                )?;
            }
        }
        output.emit(batch);
        Ok(())
    }
}
