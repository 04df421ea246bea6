//! What the engine is told about a destination.

use std::sync::Arc;

use parking_lot::Mutex;
use pipeline_api::{Clearance, DestinationProperties, Distribution, Guarantee, Keeps};
use pipeline_table::load::Load;

use crate::sql::{connection::LazyConnection, core::Purpose};

pub(super) fn properties_of(
    load: &Load,
    takes_tagged: bool,
    distribution: Distribution,
    keeps: Keeps,
) -> DestinationProperties {
    DestinationProperties {
        clearance: if takes_tagged { Clearance::InProduction } else { Clearance::Never },
        write_mode: load.strategy.write_mode(),
        has_slices: load.strategy.scope().is_some(),
        distribution,
        keeps,
        creates_tables: load.create,
        is_copy: load.is_copy,
        actions: Some(load.mappings.clone()),
        remaps_refusals: !load.mappings.0.is_empty() || load.strategy.chooser().is_some(),
        ..DestinationProperties::new(load.location.clone(), guarantee_of(load), load.safe_repeats())
    }
}

fn guarantee_of(load: &Load) -> Guarantee {
    if !load.ledger {
        Guarantee::AtLeastOnce(if load.strategy.is_idempotent() {
            "with no ledger, a crash may repeat writes, which this strategy absorbs"
        } else {
            "with no ledger, a crash may insert rows twice"
        })
    } else if load.strategy.streams_if_empty() {
        Guarantee::ExactlyOnce(
            "an empty table is filled as records arrive, and any other changes in one transaction",
        )
    } else if load.strategy.removes_other_rows() {
        Guarantee::ExactlyOnce("the table changes in one transaction, after a complete read")
    } else if load.strategy.scope().is_some() {
        Guarantee::ExactlyOnce("the slice changes in one transaction, after a complete read")
    } else {
        Guarantee::ExactlyOnce("rows and ledger change in one transaction")
    }
}

/// Whether several processes may load the table, and by which key their records must then be divided.
pub(super) fn distribution_of(load: &Arc<Load>, connection: &LazyConnection) -> Distribution {
    if load.strategy.removes_other_rows() {
        return Distribution::Never(
            "it replaces the table, or deletes what it is not given, which takes the whole input in one transaction",
        );
    } else if load.strategy.scope().is_some() {
        return Distribution::Never(
            "it replaces a slice, which takes all of that slice's records in one transaction",
        );
    } else if load.strategy.takes_any_change() {
        return Distribution::Never(
            "its records are changes, of which a truncate must keep its place among all the others",
        );
    } else if !load.strategy.is_keyed() {
        return Distribution::Anywhere;
    } else if load.is_routed() {
        return Distribution::Never("each of its tables has a key of its own; name one `table`");
    }
    let (load, known) = (load.clone(), Mutex::new((connection.clone(), load.key.clone())));
    Distribution::ByKey(Arc::new(move |_, records| {
        let (connection, key) = &mut *known.lock();
        if key.is_empty() {
            let table = connection.with(Purpose::Inspect, |database| database.describe_table(&load.table))?;
            *key = table.map_or_else(|| load.key_to_create(records), |table| table.primary_key);
        }
        // If a field is missing, the destination itself will say so.
        Ok(key.iter().flat_map(|column| records.field(&load.key_source(column))).collect())
    }))
}
