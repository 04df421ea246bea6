//! Finds each reject's record, in its source or else in the error output, and sorts the records by their path.

use std::collections::VecDeque;

use indexmap::IndexMap;
use pipeline_api::{Output, Result};

use crate::{
    modes::replay::{
        error_files::{ErrorFiles, RejectLine, rebuild_records},
        path::ReplayPath,
        reread::SourceSearch,
    },
    plan::definition::Definition,
    state::records::reject::{RejectGroup, SettledRejects},
};

/// The records that take one path into the pipeline, and the listed rejects that they stand for.
#[derive(Default)]
pub(super) struct ReplayInput {
    pub outputs: VecDeque<Output>,
    pub settled: Vec<SettledRejects>,
}

#[derive(Default)]
pub(super) struct SortedRejects {
    pub inputs: IndexMap<ReplayPath, ReplayInput>,
    /// How many rejects cannot be replayed, by reason.
    pub left: IndexMap<String, u64>,
}

/// The source is tried first, since only a record from there passes all the stages that the user may have corrected.
pub(super) fn sort_rejects(definition: &Definition, groups: &[RejectGroup]) -> Result<SortedRejects> {
    let mut sorter = Sorter {
        definition,
        files: ErrorFiles::new(definition, groups),
        obstacles: IndexMap::new(),
        sorted: SortedRejects::default(),
    };
    let mut search = SourceSearch::default();
    // For each group, why its source will not be searched, if it will not.
    let mut not_searched = Vec::new();
    for (index, group) in groups.iter().enumerate() {
        not_searched.push(match ReplayPath::from_source(group) {
            Ok(path) => {
                sorter.obstacle(&path)?.or_else(|| search.add(index, group, path, &mut sorter.files).err())
            }
            Err(reason) => Some(reason),
        });
    }
    let mut found = search.run(definition, groups)?;
    for (path, outputs) in found.outputs.drain(..) {
        sorter.sorted.inputs.entry(path).or_default().outputs = outputs;
    }
    for ((index, group), reason) in groups.iter().enumerate().zip(not_searched) {
        let (reread, rest): (Vec<u64>, Vec<u64>) =
            group.positions.iter().partition(|position| found.rejects.contains(&(index, **position)));
        if !reread.is_empty()
            && let Ok(path) = ReplayPath::from_source(group)
        {
            sorter.sorted.inputs.entry(path).or_default().settled.push((group.number, reread));
        }
        if !rest.is_empty() {
            sorter.take_from_error_output(
                group,
                &rest,
                &reason.unwrap_or_else(|| found.why_not_found(group)),
            )?;
        }
    }
    Ok(sorter.sorted)
}

struct Sorter<'a> {
    definition: &'a Definition,
    files: ErrorFiles<'a>,
    /// The answers of [`Self::obstacle`] so far.
    obstacles: IndexMap<ReplayPath, Option<String>>,
    sorted: SortedRejects,
}

impl Sorter<'_> {
    /// Why the pipeline, as it is now, has no such path.
    fn obstacle(&mut self, path: &ReplayPath) -> Result<Option<String>> {
        if !self.obstacles.contains_key(path) {
            let narrowed = path.narrow(self.definition.plan_for_now()?, VecDeque::new());
            self.obstacles.insert(path.clone(), narrowed.err());
        }
        Ok(self.obstacles[path].clone())
    }

    /// `not_reread` says why the records at these positions were not read from their source.
    fn take_from_error_output(
        &mut self,
        group: &RejectGroup,
        positions: &[u64],
        not_reread: &str,
    ) -> Result<()> {
        let path = ReplayPath::from_error_output(group);
        let obstacle = if group.source.is_changes {
            Some(
                "they are changes from a log, which must not be applied after later ones; load the table again with \
                 `pipeline run --full`"
                    .to_owned(),
            )
        } else if group.route.is_remapped {
            Some(format!(
                "`{}` keeps its rejects only as it has mapped them, and {not_reread}",
                group.cause.stage
            ))
        } else {
            self.obstacle(&path)?
        };
        if let Some(obstacle) = obstacle {
            *self.sorted.left.entry(obstacle).or_default() += positions.len() as u64;
            return Ok(());
        }
        let mut usable: Vec<&RejectLine> = Vec::new();
        let mut settled = Vec::new();
        let by_position = self.files.lines(group);
        // Rejects that share a position cannot be told apart, so either all of them are replayed or none.
        for siblings in positions.chunk_by(|one, next| one == next) {
            let lines = by_position.map_err(str::to_owned).and_then(|by_position| {
                let lines = by_position.get(&siblings[0]).filter(|lines| lines.len() == siblings.len());
                let lines = lines.ok_or_else(|| format!("{} no longer has them", group.location))?;
                lines.iter().try_for_each(RejectLine::check_is_complete).map(|()| lines)
            });
            match lines {
                Ok(lines) => {
                    usable.extend(lines);
                    settled.extend(siblings);
                }
                Err(reason) => {
                    *self.sorted.left.entry(format!("{reason}, and {not_reread}")).or_default() +=
                        siblings.len() as u64
                }
            }
        }
        if !usable.is_empty() {
            let input = self.sorted.inputs.entry(path).or_default();
            input.outputs.extend(rebuild_records(&usable, group)?);
            input.settled.push((group.number, settled));
        }
        Ok(())
    }
}
