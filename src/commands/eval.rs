//! `pipeline eval`

use std::sync::Arc;

use clap::Args;
use pipeline_api::{Batch, RunError, Source, Stop};
use pipeline_data::{Column, Value, repeat};
use pipeline_expression::{Scope, Template};

use crate::{args::InvocationArgs, failure::Failure, output::print};

#[derive(Args)]
pub struct Eval {
    /// Text with ${...} in it, in the shell's single quotes: '${str:toUpper(record:value("/name"))}'
    #[arg(allow_hyphen_values = true)]
    expression: String,
    /// The record, as a JSON object
    #[arg(long, value_name = "JSON", default_value = "{}")]
    record: String,
    /// The record's header attributes, as a JSON object
    #[arg(long, value_name = "JSON", default_value = "{}")]
    attributes: String,
    /// Print the value's type after it
    #[arg(long)]
    show_type: bool,
    #[command(flatten)]
    context: InvocationArgs,
}

fn columns(flag: &str, json: &str) -> Result<Vec<Column>, Failure> {
    match serde_json::from_str(json).map(Value::from_json) {
        Ok(Value::Map(entries)) => {
            Ok(entries.iter().map(|(name, value)| Column::new(name.as_str(), repeat(value, 1))).collect())
        }
        Ok(_) => Err(Failure::usage(format!("{flag} takes a JSON object"))),
        Err(error) => Err(Failure::usage(format!("{flag} is not valid JSON: {error}"))),
    }
}

impl Eval {
    pub fn execute(self) -> Result<(), Failure> {
        let invocation = self.context.invocation(Stop::default())?;
        let names =
            invocation.parameters.into_iter().chain([("ENV".into(), invocation.environment.to_string())]);
        let scope = Scope {
            names: names.map(|(name, value)| (name, value.into())).collect(),
            pipeline: "eval".into(),
            folder: std::env::current_dir().unwrap_or_default(),
            user: invocation.user,
            host: invocation.host,
            run_id: 0,
            started: jiff::Timestamp::now().to_zoned(jiff::tz::TimeZone::UTC).datetime(),
            ..Scope::default()
        };
        let template = Template::compile(&self.expression, &Arc::new(scope)).map_err(Failure::Usage)?;
        let mut record =
            Batch::new(columns("--record", &self.record)?, Arc::new(Source::rows("--record")), vec![1]);
        record.attributes = columns("--attributes", &self.attributes)?;

        let result = template.evaluate(&record);
        if let Some(failure) = result.failures.first() {
            return Err(RunError::new(failure.fault.cause()).into());
        }
        let value = pipeline_data::Cells::new(&result.values).get(0);
        let mut text = Vec::new();
        value.write_json(&mut text);
        text.extend(if self.show_type { format!(" {}\n", value.kind()) } else { "\n".into() }.bytes());
        print(text)
    }
}
