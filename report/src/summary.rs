//! The table that people read at the end of a run.

use indicatif::HumanCount;
use pipeline_api::{Counts, CountsByStage};
use pipeline_engine::StageOutline;

use crate::text::table;

const MAX_CAUSES: usize = 10;

fn details(stage: &StageOutline, counts: &Counts) -> String {
    let undelivered = if stage.destination.is_some() { counts.pending() } else { 0 };
    let figures = counts.details.iter().map(|(name, count)| (name.as_str(), *count));
    let figures = figures
        .chain([("created", counts.created), ("not delivered", undelivered)])
        .filter(|(_, count)| *count > 0);
    figures.map(|(name, count)| format!("{name}: {}", HumanCount(count))).collect::<Vec<_>>().join("; ")
}

/// Each stage's counts, followed by the commonest causes of rejects.
pub fn stage_table(stages: &[StageOutline], tally: &CountsByStage) -> String {
    let mut rows = vec![["stage", "in", "out", "filtered", "rejected", ""].map(String::from).to_vec()];
    let mut causes = Vec::new();
    for stage in stages {
        let counts = tally.of(&stage.name);
        let figures = [counts.input, counts.output, counts.filtered, counts.rejected]
            .map(|count| HumanCount(count).to_string());
        rows.push([stage.name.clone()].into_iter().chain(figures).chain([details(stage, &counts)]).collect());
        causes.extend(counts.causes.into_iter().map(|(cause, count)| (count, &stage.name, cause)));
    }
    causes.sort_by_key(|(count, ..)| std::cmp::Reverse(*count));
    let listed = causes.iter().take(MAX_CAUSES).map(|(count, stage, cause)| {
        vec![format!("  {stage}"), HumanCount(*count).to_string(), cause.clone()]
    });
    let heading = if causes.is_empty() { "" } else { "\nRejected, by cause:\n" };
    format!("\n{}{heading}{}\n", table(&rows, 1), table(&listed.collect::<Vec<_>>(), 1))
}
