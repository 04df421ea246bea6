//! The report of a conversion. It quotes no credential, since credentials are taken out of the export first.

use std::fmt;

#[derive(Default)]
pub struct ImportReport {
    pub(crate) converted: usize,
    /// Each placeholder's name, and what it replaces.
    pub(crate) placeholders: Vec<(String, String)>,
    /// The differences in behaviour, each group under a stage's name or another heading.
    differences: Vec<(String, Vec<String>)>,
}

impl ImportReport {
    pub(crate) fn add(&mut self, subject: &str, differences: impl IntoIterator<Item = String>) {
        let differences: Vec<String> = differences.into_iter().collect();
        if !differences.is_empty() {
            self.differences.push((subject.to_owned(), differences));
        }
    }
}

impl fmt::Display for ImportReport {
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
