//! `pipeline preview`

use std::{fmt::Write, num::NonZeroUsize};

use clap::Args;
use console::{Alignment, Term, measure_text_width, pad_str, style, truncate_str};
use indicatif::HumanCount;
use pipeline_api::{Environment, RunError, Stop};
use pipeline_data::did_you_mean;
use pipeline_engine::{StageOutline, StageTrace, TraceMode};
use pipeline_report::{
    preview::{Change, PreviewCell, PreviewTable, PreviewValue},
    text::printable,
};

use crate::{args::PipelineArgs, failure::Failure, output::print};

const MIN_VALUE_WIDTH: usize = 12;
/// The width of a value when the output is not a terminal.
const MAX_VALUE_WIDTH: usize = 60;

#[derive(Args)]
pub struct Preview {
    #[command(flatten)]
    pipeline: PipelineArgs,
    /// How many records, and how many rejects, to show for each stage
    #[arg(long, value_name = "N", default_value = "3")]
    rows: NonZeroUsize,
    /// About how many records to read from each origin
    #[arg(long, value_name = "N", default_value = "1000")]
    sample: NonZeroUsize,
    /// Show only this stage; may be given several times
    #[arg(long, value_name = "NAME")]
    stage: Vec<String>,
}

impl Preview {
    pub fn execute(self) -> Result<(), Failure> {
        let definition = self.pipeline.load(Stop::default())?;
        let names = || definition.stages().iter().map(|stage| stage.name.as_str());
        if let Some(unknown) = self.stage.iter().find(|wanted| names().all(|name| name != *wanted)) {
            return Err(Failure::usage(format!(
                "there is no stage `{unknown}`{}",
                did_you_mean(unknown, names())
            )));
        }
        let traced =
            pipeline_engine::trace(&definition, TraceMode::Preview(self.sample.max(self.rows).get()))?;
        let mut text = format!(
            "`{}` for {}. Nothing is written. * marks a changed value, and + a new field.\n",
            definition.name(),
            definition.environment()
        );
        for (outline, traced) in definition.stages().iter().zip(&traced) {
            if self.stage.is_empty() || self.stage.contains(&outline.name) {
                text += &self.describe(outline, traced, definition.environment());
            }
        }
        print(text)?;
        let errors: Vec<RunError> = traced.into_iter().filter_map(|traced| traced.error).collect();
        errors.into_iter().next().map_or(Ok(()), |error| Err(error.into()))
    }

    fn describe(&self, outline: &StageOutline, traced: &StageTrace, environment: Environment) -> String {
        let heading = |name: &str| format!("\n{} ({})", style(printable(name)).bold(), outline.kind);
        if !traced.is_reached {
            return format!(
                "{}: not reached, since it comes after a failure or a destination\n",
                heading(&outline.name)
            );
        }
        let mut text = String::new();
        for (lane, batches) in &traced.outputs {
            let name =
                lane.as_ref().map_or_else(|| outline.name.clone(), |lane| format!("{}.{lane}", outline.name));
            let preview = PreviewTable::of(&traced.input, batches, self.rows.get(), environment);
            let filtered =
                (traced.filtered > 0).then(|| format!(", {} filtered", HumanCount(traced.filtered)));
            _ = writeln!(
                text,
                "{}: {} out{}",
                heading(&name),
                HumanCount(preview.count as u64),
                filtered.unwrap_or_default()
            );
            text += &table(&preview);
        }
        let mut note =
            |label: &str, line: &str| _ = writeln!(text, "  {} {}", style(label).red(), printable(line));
        for reject in traced.rejects.iter().take(self.rows.get()) {
            note("rejected:", &format!("{}: {}", reject.place, reject.reason.summary()));
        }
        if let Some(more) = traced.rejects.len().checked_sub(self.rows.get()).filter(|more| *more > 0) {
            note("rejected:", &format!("{} more", HumanCount(more as u64)));
        }
        for warning in &traced.warnings {
            note("warning:", warning);
        }
        if let Some(error) = &traced.error {
            note("failed:", &error.message);
        }
        text
    }
}

fn cell(cell: &PreviewCell, width: usize) -> String {
    let value = match &cell.after {
        PreviewValue::Absent => style("(absent)".to_owned()).dim(),
        PreviewValue::Null => style("(null)".to_owned()).dim(),
        PreviewValue::Withheld => style("(withheld)".to_owned()).dim(),
        PreviewValue::Text(text) => {
            let shown = if text.is_empty() || text.trim() != text {
                format!("\"{}\"", printable(text))
            } else {
                printable(text)
            };
            style(if measure_text_width(&shown) > width {
                truncate_str(&shown, width, "…").into_owned()
            } else {
                shown
            })
        }
    };
    match cell.change {
        Change::None => format!("  {value}"),
        Change::Changed => format!("* {}", value.yellow()),
        Change::Added => format!("+ {}", value.green()),
    }
}

/// A line for each field and a column for each record, since records are wide and few.
fn table(preview: &PreviewTable) -> String {
    let labels = preview
        .fields
        .iter()
        .map(|field| measure_text_width(&field.name) + field.kind.len())
        .max()
        .unwrap_or(0);
    let room = |(_, columns): (u16, u16)| {
        usize::from(columns).saturating_sub(labels + 4) / preview.places.len().max(1)
    };
    let width = Term::stdout()
        .size_checked()
        .map_or(MAX_VALUE_WIDTH, |size| room(size).saturating_sub(4).max(MIN_VALUE_WIDTH));
    let places = preview.places.iter().map(|place| format!("  {}", style(place).dim()));
    let mut rows: Vec<Vec<String>> = vec![[String::new(), String::new()].into_iter().chain(places).collect()];
    rows.extend(preview.fields.iter().map(|field| {
        let label = [printable(&field.name), style(field.kind).dim().to_string()];
        label.into_iter().chain(field.cells.iter().map(|own| cell(own, width))).collect()
    }));
    let widths: Vec<usize> = (0..rows[0].len())
        .map(|column| rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0))
        .collect();
    let line = |row: &Vec<String>| {
        let cells: Vec<_> = row
            .iter()
            .zip(&widths)
            .map(|(text, width)| pad_str(text, *width, Alignment::Left, None))
            .collect();
        format!("  {}\n", cells.join("  ").trim_end())
    };
    let removed = (!preview.removed.is_empty())
        .then(|| format!("  removed: {}\n", printable(&preview.removed.join(", "))));
    if preview.count == 0 {
        rows.clear();
    }
    rows.iter().map(line).chain(removed).collect()
}
