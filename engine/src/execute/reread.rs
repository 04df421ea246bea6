//! Reads an origin's earlier input again, outside any run.

use std::collections::BTreeMap;

use pipeline_api::{
    Flow, Limits, OpenContext, Output, Repeats, Result, RunContext, RunError, Source, StageState,
    StateEntries, Stretch,
};
use pipeline_masking::MaskKey;
use twox_hash::XxHash3_64;

use crate::{plan::definition::Definition, state::records::reject::LoadedPart};

/// With fewer sensitive values than this, a reader of the masked records could test guesses against a plain digest.
const UNGUESSABLE_VALUES: usize = 256;

/// Gives `take` the output of each read of the sources, as [`pipeline_api::Rereadable::reopen`] describes them. It
/// gives nothing if the pipeline has no such origin that can read again. `entries` are the origin's saved ones.
pub(crate) fn reread(
    definition: &Definition,
    stage: &str,
    entries: &StateEntries,
    sources: &[&Source],
    stretches: BTreeMap<String, Stretch>,
    take: &mut dyn FnMut(Output) -> Result<()>,
) -> Result<()> {
    let mut plan = definition.plan_for_now()?;
    let Some((_, origin)) = plan.origins().find(|(name, _)| *name == stage) else { return Ok(()) };
    let Some(rereadable) = origin.as_rereadable() else { return Ok(()) };
    // A table is read whole, whatever its watermark.
    let earlier = if sources.iter().all(|source| source.has_stable_positions()) {
        entries.clone()
    } else {
        StateEntries::new()
    };
    let context = OpenContext {
        stage,
        run: &RunContext { is_dry_run: true, is_repeat: true, stretches, ..definition.run_context() },
        state: &StageState { earlier, ..StageState::default() },
        limits: Limits::default(),
        repeats: Repeats::of([]),
        incremental: false,
        has_lane_readers: false,
    };
    rereadable.reopen(&context, sources).map_err(|error| error.in_stage(stage))?;
    loop {
        if definition.stop().is_requested() {
            return Err(RunError::stopped());
        }
        let mut output = Output::default();
        let flow = origin.read(&mut output).map_err(|error| error.in_stage(stage))?;
        take(output)?;
        if flow == Flow::End {
            return Ok(());
        }
    }
}

/// Digests a file's records, but for the `rejected` ones. `None` if a rejected line does not hold exactly one record,
/// which is also so if the file has gone.
pub(crate) fn loaded_part(
    definition: &Definition,
    origin: &str,
    entries: &StateEntries,
    source: &Source,
    rejected: BTreeMap<u64, u64>,
) -> Result<Option<LoadedPart>> {
    let mut found: BTreeMap<u64, u64> = BTreeMap::new();
    let mut is_rejected = |position: u64| {
        let span =
            rejected.range(..=position).next_back().filter(|(first, lines)| position < *first + *lines);
        span.inspect(|(first, _)| *found.entry(**first).or_default() += 1).is_some()
    };
    // The hashes are summed, since a batch's size decides the order of its columns.
    let (mut digest, mut bytes, mut sensitive) = (0u64, Vec::new(), 0);
    reread(definition, origin, entries, &[source], BTreeMap::new(), &mut |output| {
        for (_, batch) in &output.lanes {
            let seeds =
                batch.positions().iter().map(|&position| (!is_rejected(position)).then_some(position));
            let seeds: Vec<Option<u64>> = seeds.collect();
            for column in &batch.columns {
                let cells = column.cells();
                for (row, seed) in seeds.iter().enumerate().filter(|(row, _)| !column.is_absent(*row)) {
                    let Some(seed) = seed else { continue };
                    sensitive += usize::from(column.tag.is_some());
                    bytes.clear();
                    bytes.extend(seed.to_le_bytes());
                    bytes.extend(column.name.as_bytes());
                    cells.get(row).encode(&mut bytes);
                    digest = digest.wrapping_add(XxHash3_64::oneshot(&bytes));
                }
            }
        }
        for rejection in output.rejections.iter().filter(|rejection| !is_rejected(rejection.position)) {
            digest = digest.wrapping_add(XxHash3_64::oneshot(&rejection.position.to_le_bytes()));
        }
        Ok(())
    })?;
    let has_one_each = rejected
        .iter()
        .all(|(position, lines)| found.get(position).is_some_and(|count| *count == 1 || *lines > 1));
    // The state is copied to the targets.
    let digest = if (1..UNGUESSABLE_VALUES).contains(&sensitive) && !definition.environment().is_production()
    {
        let conceal =
            |key: MaskKey| u128::from_le_bytes(key.conceal(&u128::from(digest).to_le_bytes())) as u64;
        MaskKey::from_environment().ok().map(conceal)
    } else {
        Some(digest)
    };
    Ok(has_one_each.then_some(LoadedPart { rejected, digest }))
}
