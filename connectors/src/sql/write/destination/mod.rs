//! The stage `sql_destination`, which checks records against their table and spools them. Only its target writes.

mod inspector;
mod properties;
mod routed;
mod table;
mod timing;

use std::sync::Arc;

use parking_lot::Mutex;
use pipeline_api::{Builder, Destination};
use pipeline_expression::Template;
use pipeline_table::{
    load::Load,
    routing::{Routing, TableRouter},
    schema::TableName,
    scope::FileNotices,
};

use self::{routed::RoutedDestination, table::TableDestination};
use super::{guards::CopyOf, target::DatabaseTarget};
use crate::sql::{connection::LazyConnection, read::Mirrors};

/// The tables that the pipeline's destinations may create in one database, for lookups to count as empty.
#[derive(Default)]
pub(in crate::sql) struct TablesToCreate(Mutex<Vec<TableName>>);

impl TablesToCreate {
    pub(in crate::sql) fn any(&self, test: impl Fn(&TableName) -> bool) -> bool {
        self.0.lock().iter().any(test)
    }
}

/// Builds the stage. `table` is the setting of that name, which is evaluated for each record if the load is routed.
pub(super) fn build_destination(
    load: Load,
    copy_of: Option<Arc<CopyOf>>,
    table: Template,
    connection: LazyConnection,
    builder: &mut Builder<'_>,
) -> Box<dyn Destination> {
    let load = Arc::new(load);
    if load.create && !load.is_routed() {
        builder
            .shared(&connection.address.identity(), TablesToCreate::default)
            .0
            .lock()
            .push(load.table.clone());
    }
    let (mirrors, router) = (Mirrors::shared(builder), TableRouter::new(table));
    mirrors.add(load.clone(), router.clone(), connection.clone());
    let takes_tagged = builder.environment().is_production() && !connection.is_non_production;
    let target =
        builder.shared(connection.session.clone().expose(), || Mutex::new(DatabaseTarget::new(connection)));
    target.lock().loads.push(load.clone());
    let destination =
        TableDestination::new(load, copy_of, target, takes_tagged, FileNotices::shared(builder), mirrors);
    match destination.load.routing {
        Routing::Fixed => Box::new(destination),
        Routing::ByRecord => Box::new(RoutedDestination::new(destination, router)),
    }
}
