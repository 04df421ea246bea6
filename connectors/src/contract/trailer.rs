//! A file's last line, which says how many records the file has, or what a column adds up to.

use pipeline_api::{Batch, Builder, Result};
use pipeline_data::{Conversion, Decimal, FieldPath, Type, Value};
use regex::{Regex, regex};

use super::breach;

pub(crate) struct Trailer {
    /// It has a group for each of `figures`.
    pattern: Regex,
    figures: Vec<Figure>,
}

enum Figure {
    Count,
    Total(String),
}

/// The sum so far for each figure of a trailer. `None` stands for zero.
#[derive(Default)]
pub(crate) struct Totals(Vec<Option<Decimal>>);

/// A pattern for the fixed text of a trailer. Writers differ in their spaces, quotes and delimiters.
fn literal(text: &str) -> String {
    let spell = |character: char| match character {
        '*' => ".*?".to_owned(),
        ' ' | '"' => r#"[\s"]*"#.to_owned(),
        ',' | ';' | '|' | '\t' => r#"[\s"]*[,;|\t][\s"]*"#.to_owned(),
        _ if character.is_alphanumeric() => character.to_string(),
        _ => format!(r#"[\s"]*{}[\s"]*"#, regex::escape(&character.to_string())),
    };
    text.chars().map(spell).collect()
}

impl Trailer {
    pub(crate) fn build(template: &str, builder: &mut Builder<'_>) -> Option<Self> {
        let at = ["expect", "trailer"];
        let (mut pattern, mut figures, mut end) = (String::new(), Vec::new(), 0);
        for found in regex!(r#"\{\w[^{}"]*\}"#).find_iter(template) {
            figures.push(match found.as_str().trim_matches(['{', '}']).split_once(':') {
                None if found.as_str() == "{count}" => Figure::Count,
                Some(("total", column)) if !column.trim().is_empty() => Figure::Total(column.trim().into()),
                _ => {
                    let message = format!("`{}` is neither `{{count}}` nor `{{total:NAME}}`", found.as_str());
                    return builder.error(&at, message);
                }
            });
            pattern += &literal(&template[end..found.start()]);
            pattern += r#"[\s"]*([-+]?[0-9]*\.?[0-9]+)[\s"]*"#;
            end = found.end();
        }
        if template.trim().is_empty() {
            return builder.error(&at, "a trailer is the text of a line, such as `TRAILER,{count}`");
        }
        // A spreadsheet pads a short row with delimiters.
        let pattern = format!(r#"^[\s"]*{pattern}{}[\s",;|]*$"#, literal(&template[end..]));
        Some(Self { pattern: builder.check(&at, Regex::new(&pattern))?, figures })
    }

    pub(crate) fn add(&self, batch: &Batch, Totals(sums): &mut Totals) -> Result<()> {
        sums.resize(self.figures.len(), None);
        let (subject, conversion) = (&batch.source.name, Conversion::to(Type::Decimal(None)));
        for (figure, sum) in self.figures.iter().zip(sums) {
            let Figure::Total(name) = figure else { continue };
            let cells = match FieldPath::named(name).column(&batch.columns) {
                Some(column) => column.cells(),
                None if batch.is_sparse => continue,
                None => return Err(breach(subject, format!("it has no column `{name}` to add up"))),
            };
            for (row, line) in batch.positions().iter().enumerate() {
                let added = match conversion.value(cells.get(row)) {
                    Ok(Value::Null) => continue,
                    Ok(Value::Decimal(number)) => sum.map_or(Some(number), |sum| sum.plus(number)),
                    _ => None,
                };
                let cause = || format!("`{name}` on line {line} cannot be added to the trailer's total");
                *sum = Some(added.ok_or_else(|| breach(subject, cause()))?);
            }
        }
        Ok(())
    }

    /// Checks the form of a file's last line. If the whole file was read, `read` has its count of records and its totals.
    /// No message quotes a total, since its column may be sensitive.
    pub(crate) fn check(
        &self,
        subject: &str,
        line: Option<&[u8]>,
        read: Option<(u64, &Totals)>,
    ) -> Result<()> {
        let Some(line) = line.map(String::from_utf8_lossy) else {
            return Err(breach(subject, "its format has no lines, and so no trailer"));
        };
        let Some(stated) = self.pattern.captures(&line) else {
            return Err(breach(
                subject,
                "its last line is not like `expect.trailer`, so it may be cut short",
            ));
        };
        let Some((rows, Totals(sums))) = read else { return Ok(()) };
        for (index, figure) in self.figures.iter().enumerate() {
            let stated = &stated[index + 1];
            match figure {
                Figure::Count if stated.parse() != Ok(rows) => {
                    return Err(breach(
                        subject,
                        format!("it has {rows} records, which is not its trailer's count"),
                    ));
                }
                Figure::Total(name) => {
                    let sum = sums.get(index).copied().flatten().or(Decimal::new(0, 0));
                    if !sum
                        .zip(Decimal::parse(stated))
                        .is_some_and(|(sum, stated)| sum.compare(stated).is_eq())
                    {
                        return Err(breach(
                            subject,
                            format!("`{name}` does not add up to its trailer's total"),
                        ));
                    }
                }
                Figure::Count => {}
            }
        }
        Ok(())
    }
}
