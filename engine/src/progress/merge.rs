//! Joins the progress of groups of destinations that have caught up with each other.

use std::collections::{BTreeSet, HashMap, HashSet};

use pipeline_api::Result;

use crate::{
    progress::{
        member::Member,
        survey::{Group, Survey},
        take::Shelved,
    },
    state::{
        records::reject::RejectGroup,
        snapshot::{SavedRejects, Snapshot},
    },
};

/// A record, by the stage that rejected it, its source and its position.
type RejectedRecord = (String, String, u64);

fn record_at(group: &RejectGroup, position: u64) -> RejectedRecord {
    (group.cause.stage.clone(), group.source.name.clone(), position)
}

impl Survey<'_> {
    /// Each stage's state is taken from the first group that its records reach.
    pub(crate) fn merge(&self, groups: &[Group], shelved: &[Shelved]) -> Result<Shelved> {
        let mut snapshot = Snapshot::default();
        let mut taken = HashSet::new();
        for (number, (group, own)) in groups.iter().zip(shelved).enumerate() {
            let owners_of = |groups: &[Group]| -> HashSet<String> {
                let stages = groups
                    .iter()
                    .flat_map(|group| self.members_of(group))
                    .flat_map(|member| &member.upstream);
                stages.map(|stage| self.definition.state_owner(stage).stored_name()).collect()
            };
            // A lane reader leads to no member, and has its state in the one group that runs it.
            let (reached, later) = (owners_of(std::slice::from_ref(group)), owners_of(&groups[number + 1..]));
            let is_wanted = |owner: &String| {
                !taken.contains(owner) && (reached.contains(owner) || !later.contains(owner))
            };
            let entries: Vec<_> =
                own.snapshot.entries.iter().filter(|entry| is_wanted(&entry.owner)).cloned().collect();
            taken.extend(entries.iter().map(|entry| entry.owner.clone()));
            snapshot.entries.extend(entries);
        }
        snapshot.rejects = self.merge_rejects(groups, shelved)?;
        Ok(Shelved { snapshot, copies: shelved.iter().flat_map(|own| own.copies.clone()).collect() })
    }

    fn members_of<'s>(&'s self, group: &'s Group) -> impl Iterator<Item = &'s Member> {
        group.members.iter().map(|index| &self.members.list[*index])
    }

    /// A record that every group lacks is listed once. Any other is listed for the destinations that lack it, since a
    /// replay must not give it to the rest again.
    fn merge_rejects(&self, groups: &[Group], shelved: &[Shelved]) -> Result<Vec<SavedRejects>> {
        let mut lists = Vec::new();
        let mut lacking: HashMap<RejectedRecord, BTreeSet<usize>> = HashMap::new();
        for (number, own) in shelved.iter().enumerate() {
            for saved in &own.snapshot.rejects {
                let listed = saved.parse()?;
                for position in &listed.positions {
                    lacking.entry(record_at(&listed, *position)).or_default().insert(number);
                }
                lists.push((number, saved, listed));
            }
        }
        let mut merged = Vec::new();
        let mut add = |saved: &SavedRejects, listed: &RejectGroup| -> Result<()> {
            if !listed.is_spent() {
                merged.push(SavedRejects { number: merged.len() as u64 + 1, ..saved.with_group(listed)? });
            }
            Ok(())
        };
        for (number, saved, mut listed) in lists {
            let is_common = |position: &u64| lacking[&record_at(&listed, *position)].len() == groups.len();
            let (common, own): (Vec<u64>, Vec<u64>) = listed.positions.iter().copied().partition(is_common);
            if number == 0 {
                listed.positions = common;
                add(saved, &listed)?;
            }
            if own.is_empty() {
                continue;
            }
            listed.positions = own;
            let from = listed.route.toward.clone().unwrap_or_else(|| listed.cause.stage.clone());
            let is_reached = |member: &&Member| member.upstream.contains(&from);
            let reached: Vec<&Member> = self.members_of(&groups[number]).filter(is_reached).collect();
            let is_known = self.definition.stages().iter().any(|stage| stage.name == from);
            let reached_in_all = self.members.list.iter().filter(is_reached).count();
            if !is_known || reached.len() == reached_in_all {
                listed.route.toward = Some(from);
                add(saved, &listed)?;
                continue;
            }
            for member in reached {
                listed.route.toward = Some(member.stage.clone());
                add(saved, &listed)?;
            }
        }
        Ok(merged)
    }
}
