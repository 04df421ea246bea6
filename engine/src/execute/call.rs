//! Calls a stage for one batch: checks the preconditions and the sensitive tags, and then that no record is
//! unaccounted for.

use pipeline_api::{
    Batch, Counts, Destination, Environment, Flow, Keeps, Origin, Output, PieceSink, Processor, ReplicaStep,
    Result, RunError, Spool,
};

use crate::{
    execute::egress,
    plan::{graph::Edge, preconditions::Preconditions},
};

pub(crate) fn read(origin: &mut dyn Origin, preconditions: &Preconditions) -> Result<(Output, Flow)> {
    let mut output = Output::default();
    let flow = origin.read(&mut output)?;
    output.counts.input = std::mem::take(&mut output.counts.output) + output.rejections.len() as u64;
    for (_, batch) in std::mem::take(&mut output.lanes) {
        let step = batch.source.replica_step;
        let passed = preconditions.apply(batch, &mut output)?;
        output.emit(passed);
        spare_keys(step, &mut output);
    }
    output.take_error()?;
    Ok((output, flow))
}

pub(crate) fn process(
    processor: &mut dyn Processor,
    preconditions: &Preconditions,
    batch: Batch,
    environment: Environment,
) -> Result<Output> {
    process_in_pieces(processor, preconditions, batch, environment, None)
}

/// Like [`process`], but a batch that grows goes to `sink`, all but its last piece.
pub(crate) fn process_in_pieces(
    processor: &mut dyn Processor,
    preconditions: &Preconditions,
    batch: Batch,
    environment: Environment,
    sink: Option<PieceSink>,
) -> Result<Output> {
    accounted(preconditions, batch.ranked(), sink, |batch, output| {
        egress::check(|| processor.properties().egress, &batch, environment)?;
        processor.process(batch, output)
    })
}

/// The output has the records as the destination would store them. Nothing is written.
pub(crate) fn conform(
    destination: &mut dyn Destination,
    preconditions: &Preconditions,
    batch: Batch,
    environment: Environment,
) -> Result<Output> {
    egress::check(|| destination.properties().egress(), &batch, environment)?;
    let received = batch.len() as u64;
    let batch = batch.without_needless_retractions(|| destination.properties().keeps != Keeps::Log)?;
    let mut output =
        accounted(preconditions, batch.unranked(), None, |batch, output| destination.conform(batch, output))?;
    output.counts.filtered += received - std::mem::replace(&mut output.counts.input, received);
    Ok(output)
}

/// Makes only the checks that need no target, for a destination that has not been opened.
pub(crate) fn accept(
    destination: &dyn Destination,
    preconditions: &Preconditions,
    batch: Batch,
    environment: Environment,
) -> Result<Output> {
    egress::check(|| destination.properties().egress(), &batch, environment)?;
    accounted(preconditions, batch, None, |batch, output| {
        output.emit(batch);
        Ok(())
    })
}

/// Conforms the batch, and writes it to the spool.
pub(crate) fn write(
    destination: &mut dyn Destination,
    preconditions: &Preconditions,
    batch: Batch,
    environment: Environment,
    spool: &dyn Spool,
) -> Result<Output> {
    let mut output = conform(destination, preconditions, batch, environment)?;
    for (_, batch) in std::mem::take(&mut output.lanes) {
        output.bytes(destination.write(&batch, spool)?);
    }
    // Records count as out when they are delivered.
    output.counts.output = 0;
    Ok(output)
}

fn accounted(
    preconditions: &Preconditions,
    batch: Batch,
    sink: Option<PieceSink>,
    work: impl FnOnce(Batch, &mut Output) -> Result<()>,
) -> Result<Output> {
    let mut output = Output::with_sink(sink);
    output.counts.input = batch.len() as u64;
    if !batch.is_nothing() {
        let step = batch.source.replica_step;
        let worked = work(preconditions.apply(batch, &mut output)?, &mut output);
        // A missing column comes first, since the null that stood in for it may be why the stage failed.
        output.take_error().and(worked)?;
        spare_keys(step, &mut output);
    }
    let Counts { input, created, output: emitted, filtered, .. } = output.counts;
    let rejected = output.rejections.len() as u64;
    check_counts(&Counts { input, created, output: emitted, filtered, rejected, ..Counts::default() })?;
    Ok(output)
}

/// A record that stands only for its key is no reject if it is bad: its row has been rejected, or will be.
fn spare_keys(step: Option<ReplicaStep>, output: &mut Output) {
    if step == Some(ReplicaStep::Keys) {
        let bad_records = std::mem::take(&mut output.rejections).len();
        output.filtered(bad_records);
    }
}

pub(crate) fn check_counts(counts: &Counts) -> Result<()> {
    let Counts { input, created, output, filtered, rejected, .. } = *counts;
    if input + created != output + filtered + rejected {
        return Err(RunError::internal(format!(
            "{input} records in and {created} created, but {output} out, {filtered} filtered and {rejected} rejected"
        )));
    }
    Ok(())
}

/// Merges the batches that come along these edges. `lanes` has, by stage and lane, the output of the earlier stages.
pub(crate) fn input_of(edges: &[Edge], lanes: &[Vec<Batch>]) -> Result<Batch> {
    Batch::merge(edges.iter().map(|edge| lanes[edge.stage][edge.lane].clone()).collect())
}

/// Takes the output's records, as one batch for each of the stage's lanes.
pub(crate) fn by_lane(output: &mut Output, lanes: usize) -> Result<Vec<Batch>> {
    merge_lanes(std::mem::take(&mut output.lanes), lanes)
}

pub(crate) fn merge_lanes(batches: Vec<(usize, Batch)>, lanes: usize) -> Result<Vec<Batch>> {
    let mut parts = vec![Vec::new(); lanes];
    batches.into_iter().for_each(|(lane, batch)| parts[lane].push(batch));
    parts.into_iter().map(|pieces| Batch::merge(pieces).map(Batch::ranked)).collect()
}
