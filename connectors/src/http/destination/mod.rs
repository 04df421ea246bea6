//! `http_destination`: spools records, and sends them once their commit is saved.

mod journal;
mod target;

use std::sync::Arc;

use parking_lot::Mutex;
use pipeline_api::{
    Batch, Builder, ChunkWriter, Destination, DestinationProperties, Distribution, Guarantee, Output,
    Prepared, Reason, Rejects, Result, Role, SafeRepeats, Spool, Stage, StageSettings, Target,
};
use pipeline_data::Column;
use reqwest::header::HeaderName;
use schemars::JsonSchema;
use serde::Deserialize;

use self::target::{HttpTarget, attribute_for};
use super::service::{Service, ServiceSettings};

/// Sends records to a service as JSON, in order and at least once. A request that is sent again has the same idempotency key.
/// A 4xx makes a bad record, unless it is about the credentials or the pace.
#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct HttpDestinationSettings {
    #[serde(flatten)]
    service: ServiceSettings,
    /// Sends a list of up to this many records in each request, and not one object. A list that is refused is sent again in halves.
    #[schemars(range(min = 1, max = 100_000))]
    batch: Option<usize>,
    /// A key under which the body has the object or the list.
    under: Option<String>,
    /// The header of the idempotency key. The default is `Idempotency-Key`.
    idempotency_header: Option<String>,
}

impl StageSettings for HttpDestinationSettings {
    const TYPE: &'static str = "http_destination";
    const ROLE: Role = Role::Destination;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        builder.may_change("batch");
        let key_header =
            HeaderName::try_from(self.idempotency_header.as_deref().unwrap_or("idempotency-key"));
        let key_header = builder.check(&["idempotency_header"], key_header)?;
        let service = Arc::new(self.service.build(None, builder)?);
        let target =
            HttpTarget { service: service.clone(), batch: self.batch, under: self.under, key_header };
        let stage = builder.stage_name().into();
        Some(Stage::Destination(Box::new(HttpDestination {
            stage,
            service,
            target: Arc::new(Mutex::new(target)),
            writer: None,
        })))
    }
}

struct HttpDestination {
    stage: String,
    service: Arc<Service>,
    target: Arc<Mutex<HttpTarget>>,
    /// Open from a commit's first record until its checkpoint.
    writer: Option<ChunkWriter>,
}

impl Destination for HttpDestination {
    fn properties(&self) -> DestinationProperties {
        let guarantee = Guarantee::AtLeastOnce("a request that is sent again has the same idempotency key");
        let service = self.service.clone();
        let distribution = match service.overwrites() && service.template.varies_url() {
            true => Distribution::ByKey(Arc::new(move |_, batch| Ok(service.template.key_of(batch)))),
            false => Distribution::Anywhere,
        };
        DestinationProperties {
            distribution,
            is_guarded_by_store: !self.service.overwrites(),
            sent_expressions: self.service.template.expressions().into(),
            ..DestinationProperties::new(self.service.name.clone(), guarantee, SafeRepeats::None)
        }
    }

    fn target(&self) -> Option<Arc<Mutex<dyn Target>>> {
        Some(self.target.clone())
    }

    /// The values of the request's expressions are spooled with the records, so that a later attempt sends the same.
    fn conform(&mut self, batch: Batch, output: &mut Output) -> Result<()> {
        let (template, mut rejects, mut result) = (&self.service.template, Rejects::default(), batch.clone());
        let columns = template.evaluate(&batch, &mut rejects, output);
        for row in (0..batch.len()).filter(|_| template.depends_on_records()) {
            let values: Vec<_> = columns.iter().map(|column| column.cells().get(row)).collect();
            if let Err(fault) = template.render(&values) {
                rejects.add(row, Reason::new(fault, None));
            }
        }
        for (digest, column) in template.digests().iter().zip(columns) {
            result.set_attribute(Column { name: attribute_for(digest).into(), ..column });
        }
        output.emit_survivors(&batch, &result, rejects)
    }

    fn write(&mut self, batch: &Batch, spool: &dyn Spool) -> Result<usize> {
        if !batch.is_empty() {
            self.writer.get_or_insert_with(|| ChunkWriter::new(spool.chunk_path(None))).write(batch)?;
        }
        Ok(batch.byte_size())
    }

    fn prepare(&mut self, _: bool, _: &dyn Spool) -> Result<Prepared> {
        Ok(Prepared {
            chunk: self.writer.take().map(|writer| writer.finish(&self.stage)).transpose()?,
            ..Prepared::default()
        })
    }
}
