//! What a conversion has to say. It quotes no credential, since those were taken out first.

use std::fmt;

#[derive(Default)]
pub struct Report {
    pub(crate) converted: usize,
    /// Each stage's name, and what it stands for.
    pub(crate) placeholders: Vec<(String, String)>,
    /// Under a stage's name, or a heading of its own.
    differences: Vec<(String, Vec<String>)>,
}

impl Report {
    pub(crate) fn add(&mut self, subject: &str, differences: impl IntoIterator<Item = String>) {
        let differences: Vec<String> = differences.into_iter().collect();
        self.differences.extend((!differences.is_empty()).then(|| (subject.to_owned(), differences)));
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counted = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        let (converted, placeholders) = (self.converted, self.placeholders.len());
        writeln!(f, "{} converted, {}.", counted(converted, "stage"), counted(placeholders, "placeholder"))?;
        if placeholders > 0 {
            writeln!(f, "\nPlaceholders:")?;
        }
        self.placeholders.iter().try_for_each(|(name, was)| writeln!(f, "  {name}: {was}"))?;
        writeln!(f, "\nDifferences:")?;
        for (subject, differences) in &self.differences {
            writeln!(f, "  {subject}")?;
            differences.iter().try_for_each(|difference| writeln!(f, "    - {difference}"))?;
        }
        Ok(())
    }
}
