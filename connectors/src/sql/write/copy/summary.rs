//! What a copy tells the user of the schema.

use indexmap::IndexMap;
use pipeline_api::Outcome;

#[derive(Default)]
pub(super) struct Summary {
    /// How many objects were made, by the figure's name.
    pub made: IndexMap<&'static str, u64>,
    /// The objects that an earlier copy made, and that the source no longer has.
    pub removed: Vec<String>,
    /// The tables that were dropped and made again, and the target's own objects that went with them.
    pub remade: Vec<String>,
    pub lost: Vec<String>,
    /// The tables and the other objects that keep their own definitions.
    pub foreign: Vec<String>,
    /// By reason.
    left_out: IndexMap<String, Vec<String>>,
    pub zero_dates: u64,
}

impl Summary {
    pub(super) fn leave_out(&mut self, what: String, reason: &str) {
        self.left_out.entry(reason.to_owned()).or_default().push(what);
    }

    /// Logs the lists, and adds the figures to the outcome.
    pub(super) fn report(&self, outcome: &mut Outcome) {
        self.made.iter().for_each(|(name, count)| outcome.note(name, *count));
        outcome.note("objects left out", self.left_out.values().map(|list| list.len() as u64).sum());
        outcome.note("zero dates replaced", self.zero_dates);
        let say = |heading: &str, list: &[String]| {
            if !list.is_empty() {
                tracing::info!("{heading}: {}", list.join(", "));
            }
        };
        say("dropped, since the source no longer has them", &self.removed);
        say(
            "these were there before, and keep their own definitions; drop one to have the source's",
            &self.foreign,
        );
        say(
            "made again from the source's definitions, without any columns or other changes of the target's",
            &self.remade,
        );
        if !self.lost.is_empty() {
            tracing::warn!(
                "these objects of the target's own went with the tables that they belonged to: {}",
                self.lost.join(", ")
            );
        }
        self.left_out.iter().for_each(|(reason, list)| say(&format!("left out ({reason})"), list));
    }
}
