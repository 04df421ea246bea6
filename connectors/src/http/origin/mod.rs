//! `http_origin`: reads the records of a service, page by page.

mod pages;
mod paging;
mod seam;
mod stage;
mod watermark;

use std::sync::Arc;

use pipeline_api::{Builder, OneOrMany, Role, Stage, StageSettings};
use pipeline_config::Formula;
use schemars::JsonSchema;
use serde::Deserialize;

use self::{pages::Pages, paging::PagingSettings, stage::HttpOrigin, watermark::IncrementalSettings};
use super::{json::ResponsePath, service::ServiceSettings};
use crate::concealment::Concealment;
use crate::tagging::{sensitive::Sensitive, simulators::RowSimulator};

/// Reads records from a service that answers in JSON. An interrupted run goes on at a page.
#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct HttpOriginSettings {
    #[serde(flatten)]
    service: ServiceSettings,
    /// JSON to send with each request.
    #[schemars(transform = pipeline_api::selects_input)]
    body: Option<Formula>,
    /// The path in the answer of the list of records, unless the answer is that list. It ends in `?` if an empty page may lack it.
    records: Option<String>,
    /// How the pages follow each other. The default follows the header `Link`, and stops the run if the answer evidently has more.
    #[serde(default)]
    paging: PagingSettings,
    /// Where the answers give a total, the pages must have that many records. The default is true.
    check_total: Option<bool>,
    /// Reads only the records that are new or changed since the last run.
    incremental: Option<IncrementalSettings>,
    /// The fields that hold personal data. A name may hold `*`, and one that ends in `?` may be missing.
    #[serde(default)]
    sensitive: OneOrMany<String>,
}

impl StageSettings for HttpOriginSettings {
    const TYPE: &'static str = "http_origin";
    const ROLE: Role = Role::Origin;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        let sensitive = Sensitive::build(&self.sensitive, builder);
        builder.simulate_with(RowSimulator::without_tables(sensitive.clone()));
        let records = self.records.and_then(|path| ResponsePath::build(&["records"], &path, builder));
        let watermark = self.incremental.and_then(|settings| settings.build(&sensitive, builder));
        let paging = self.paging.build(builder)?;
        let service = Arc::new(self.service.build(self.body.as_ref().map(|body| &body.0), builder)?);
        if service.template.depends_on_records() {
            return builder.error(
                &["url"],
                "an origin has no record, so its expressions can use only parameters and the time",
            );
        }
        let mut call = builder.check(&["url"], service.template.render(&[]))?;
        call.url = service.public(call.url);
        builder.may_change("check_total");
        let is_one_record = records.as_ref().is_some_and(ResponsePath::is_whole);
        let tally =
            (self.check_total != Some(false) && paging.wants_all() && !is_one_record).then(Default::default);
        let pages = Pages {
            service,
            call,
            paging,
            records,
            tally,
            seen: Default::default(),
            last_page: Vec::new(),
            concealment: Concealment::build(&sensitive, builder),
        };
        Some(Stage::Origin(Box::new(HttpOrigin::new(pages, watermark, sensitive))))
    }
}
