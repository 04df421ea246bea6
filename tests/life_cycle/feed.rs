//! The vendor's files and the user's pipeline, as they are at one moment of a life.

use std::collections::BTreeMap;

use super::model::{Health, Row, Strategy};
use crate::harness::{database::Database, json, with};

/// How one file is laid out.
#[derive(Clone, Copy, Default)]
pub struct Layout {
    pub has_note: bool,
    pub is_reversed: bool,
    /// A slip of the vendor's: the column `amount` has another name, or is missing.
    pub slip: Option<&'static str>,
}

pub struct Feed<'a> {
    pub db: &'a Database,
    pub strategy: Strategy,
    pub files: BTreeMap<usize, Vec<Row>>,
    pub layouts: BTreeMap<usize, Layout>,
    pub tables: Vec<&'static str>,
    pub name: String,
    pub archives: bool,
    /// A stage rejects bad values before the table can.
    pub converts: bool,
    /// The pipeline reads the bad values up to this one.
    pub repairs_up_to: usize,
    pub may_lack_note: bool,
    /// A setting that changes nothing but the pipeline's fingerprint.
    pub revision: usize,
}

impl Feed<'_> {
    pub fn write_file(&self, day: usize) {
        let Layout { has_note, is_reversed, slip } = self.layouts[&day];
        let line = |id: &str, amount: &str, op: &str, sent: &str, note: &str| {
            let cells = [(id, true), (amount, slip != Some("")), (op, true), (sent, true), (note, has_note)];
            let mut cells: Vec<&str> =
                cells.iter().filter(|(_, is_there)| *is_there).map(|(cell, _)| *cell).collect();
            if is_reversed {
                cells.reverse();
            }
            cells.join(",") + "\n"
        };
        let record = |row: &Row| {
            let amount = format!("{}{}", if row.health == Health::Good { "" } else { "x" }, row.value);
            line(
                &row.id.to_string(),
                &amount,
                if row.is_delete { "d" } else { "u" },
                &format!("2024-01-{day:02}"),
                "n",
            )
        };
        let header = line("id", slip.unwrap_or("amount"), "op", "sent", "note");
        self.db.sandbox.write(
            &format!("in/d{day:02}.csv"),
            header + &self.files[&day].iter().map(record).collect::<String>(),
        );
    }

    pub fn write_pipeline(&self) {
        let mut origin = json!({"type": "file_origin", "path": "in/*.csv", "incremental": !self.strategy.reads_everything()});
        if self.archives {
            origin["archive"] = "done/".into();
        }
        if self.may_lack_note {
            origin["expect"] = json!({"columns": ["note?"]});
        }
        let (amount, limit) = ("record:value('/amount')", self.repairs_up_to);
        let number = format!("str:replace({amount}, 'x', '')");
        let repair =
            format!("${{{number} + {} <= {} ? {number} : {amount}}}", self.revision, limit + self.revision);
        let mut stages = vec![origin, json!({"type": "expression_evaluator", "set": {"amount": repair}})];
        if self.converts {
            stages.push(json!({"type": "type_converter", "fields": {"amount": "long"}}));
        }
        let input = stages.last().unwrap()["type"].clone();
        for table in &self.tables {
            let own = json!({"name": table, "table": table, "input": input, "new_fields": "ignore"});
            stages.push(self.db.stage("sql_destination", with(&self.strategy.settings(), own)));
        }
        self.db.sandbox.pipeline(json!({"name": self.name, "errors": {"path": "bad/"}, "stages": stages}));
    }

    pub fn rows_mut(&mut self) -> impl Iterator<Item = &mut Row> {
        self.files.values_mut().flatten()
    }
}
