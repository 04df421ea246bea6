//! The name of a table.

use std::fmt;

use pipeline_api::Result;
use pipeline_data::resolve;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub schema: Option<String>,
    pub table: String,
}

impl TableName {
    /// `table` or `schema.table`. A part that holds a dot goes in double quotes.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (mut parts, mut part, mut quoted) = (Vec::new(), String::new(), false);
        let mut characters = text.chars().peekable();
        while let Some(character) = characters.next() {
            match character {
                '"' if quoted && characters.next_if_eq(&'"').is_some() => part.push('"'),
                '"' if quoted || part.is_empty() => quoted = !quoted,
                '.' if !quoted => parts.push(std::mem::take(&mut part)),
                _ => part.push(character),
            }
        }
        if quoted
            || parts.len() > 1
            || parts.iter().chain([&part]).any(|part| part.is_empty() || part.contains('\0'))
        {
            return Err(
                "a table is named `table` or `schema.table`; a part that holds a dot goes in double quotes"
                    .into(),
            );
        }
        Ok(Self { schema: parts.pop(), table: part })
    }

    /// From a catalogue's row, in which a database without schemas gives an empty one.
    pub fn listed(schema: String, table: String) -> Self {
        Self { schema: Some(schema).filter(|schema| !schema.is_empty()), table }
    }

    /// The names by which a policy may refer to the table, the most exact first.
    pub fn in_policy(&self) -> Vec<String> {
        self.schema
            .iter()
            .map(|schema| format!("{schema}.{}", self.table))
            .chain([self.table.clone()])
            .collect()
    }

    /// Picks from the catalogue's rows, each a schema and a table, the one that this name means.
    pub fn choose<const N: usize>(&self, mut found: Vec<[String; N]>) -> Option<[String; N]> {
        if let Some(schema) = self.schema.as_ref().filter(|schema| found.iter().any(|row| row[0] == **schema))
        {
            found.retain(|row| row[0] == *schema);
        }
        resolve(&self.table, found.iter().map(|row| row[1].as_str())).map(|index| found.swap_remove(index))
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |name: &String| {
            if name.contains('.') || name.starts_with('"') {
                format!("\"{}\"", name.replace('"', "\"\""))
            } else {
                name.clone()
            }
        };
        f.write_str(&self.schema.iter().chain([&self.table]).map(part).collect::<Vec<_>>().join("."))
    }
}
