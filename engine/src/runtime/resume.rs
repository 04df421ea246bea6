//! Decides what becomes of an unfinished run. These functions do no I/O: their callers gather the facts, and act.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    attempt::mode::Recovery,
    state::records::run::{RunPhase, RunRecord},
};

const MAX_SETTINGS_LISTED: usize = 5;

#[derive(Clone, Copy, Debug)]
pub(crate) struct ResumeFacts {
    pub phase: RunPhase,
    /// The run has saved at least one checkpoint.
    pub has_checkpoint: bool,
    /// The run began under `--full`.
    pub was_full: bool,
    /// The pipeline or its input differs from what the run had.
    pub has_changes: bool,
    /// This process has `--restart`.
    pub restart: bool,
    /// This process has `--full`.
    pub full: bool,
    /// An origin leaves out what earlier runs read.
    pub is_incremental: bool,
    /// Every destination can tell what it has had, or can take it again.
    pub has_ledgers: bool,
    pub recovery: Recovery,
    pub may_start_next_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ResumeDecision {
    /// End the run, and start a new one.
    GiveUp(GiveUpNotice),
    /// Deliver what is checkpointed, and read the rest of the input.
    ReadOn,
    /// Deliver what is checkpointed, and then fail, since the rest of the input would not match what was delivered.
    DeliverAndRefuse,
    /// Only deliveries remain.
    Deliver { then: NextRun },
}

/// What the user is told of a run that is given up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum GiveUpNotice {
    None,
    /// The run had delivered nothing, and something has changed.
    Changed,
    Restart,
    /// The new run may write again what the old one delivered.
    RestartWithDuplicates,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum NextRun {
    None,
    Start { full: bool },
}

/// Decides for a run that this process is able to continue.
pub(crate) fn decide_resume(facts: ResumeFacts) -> ResumeDecision {
    let delivery_started = facts.phase.delivery_started();
    if facts.recovery == Recovery::DeliverOnly {
        return if delivery_started && !facts.restart {
            ResumeDecision::Deliver { then: NextRun::None }
        } else {
            ResumeDecision::GiveUp(GiveUpNotice::None)
        };
    }
    if facts.restart {
        let may_duplicate = delivery_started && !facts.has_ledgers;
        return ResumeDecision::GiveUp(if may_duplicate {
            GiveUpNotice::RestartWithDuplicates
        } else {
            GiveUpNotice::Restart
        });
    }
    if !delivery_started && !facts.has_checkpoint {
        return ResumeDecision::GiveUp(GiveUpNotice::None);
    }
    if !delivery_started && facts.has_changes {
        return ResumeDecision::GiveUp(GiveUpNotice::Changed);
    }
    if !facts.phase.has_read_all() {
        return if facts.has_changes { ResumeDecision::DeliverAndRefuse } else { ResumeDecision::ReadOn };
    }
    // The run reads nothing more, so new input and changed settings need a run of their own.
    let needs_next_run = facts.may_start_next_run && (facts.is_incremental || facts.has_changes);
    let has_done_full_read = facts.was_full && !facts.has_changes;
    let then = if needs_next_run {
        NextRun::Start { full: facts.full && !has_done_full_read }
    } else {
        NextRun::None
    };
    ResumeDecision::Deliver { then }
}

/// What becomes of a run that this process cannot continue, because the two are not sharded alike.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Displacement {
    GiveUp,
    /// Give the run up, and warn that the next may write again what this one delivered.
    GiveUpWithDuplicates,
    /// Fail, and leave the run for a process that can continue it.
    Refuse,
}

pub(crate) fn decide_displacement(delivery_started: bool, restart: bool, has_ledgers: bool) -> Displacement {
    if delivery_started && !restart {
        Displacement::Refuse
    } else if delivery_started && !has_ledgers {
        Displacement::GiveUpWithDuplicates
    } else {
        Displacement::GiveUp
    }
}

/// What a process would resume a run with.
pub(crate) struct ResumeSettings<'a> {
    pub fingerprint: &'a BTreeMap<String, String>,
    /// The process has `--full`, and an incremental origin for which that makes a difference.
    pub rereads_input: bool,
    pub spool: Option<String>,
}

/// Lists, in words, how these settings differ from those that the run had.
pub(crate) fn changed_settings(run: &RunRecord, now: &ResumeSettings<'_>) -> Vec<String> {
    let settings = run.fingerprint.keys().chain(now.fingerprint.keys());
    let differing: BTreeSet<&String> =
        settings.filter(|key| run.fingerprint.get(*key) != now.fingerprint.get(*key)).collect();
    let mut changes: Vec<String> = differing
        .into_iter()
        .take(MAX_SETTINGS_LISTED)
        .map(|setting| format!("{setting} has changed"))
        .collect();
    if now.rereads_input && !run.full {
        changes.push("--full was not given then".into());
    }
    // Once delivery has started, another spool matters only if output waits in the old one, which is checked later.
    if !run.delivery_started && run.spool != now.spool {
        changes.push("its spool is elsewhere".into());
    }
    changes
}

#[cfg(test)]
mod tests {
    use super::{
        GiveUpNotice::{Changed, Restart, RestartWithDuplicates},
        ResumeDecision::{Deliver, DeliverAndRefuse, GiveUp, ReadOn},
        *,
    };

    /// Bit 0 of `bits` is the first column of the table, and so on.
    fn facts(bits: u32) -> ResumeFacts {
        let bit = |column: u32| (bits >> column) & 1 == 1;
        ResumeFacts {
            recovery: if bit(0) { Recovery::DeliverOnly } else { Recovery::ReadOn },
            restart: bit(1),
            phase: RunRecord {
                delivery_started: bit(2),
                read_all: bit(3),
                ..RunRecord::new(false, BTreeMap::new())
            }
            .phase(),
            has_checkpoint: bit(4),
            has_changes: bit(5),
            has_ledgers: bit(6),
            may_start_next_run: bit(7),
            is_incremental: bit(8),
            full: bit(9),
            was_full: bit(10),
        }
    }

    #[test]
    fn every_combination_of_facts_matches_one_row_and_gets_its_decision() {
        let finish = Deliver { then: NextRun::None };
        let finish_and_start = |full| Deliver { then: NextRun::Start { full } };
        // Columns: deliver only, --restart | delivery started, read all, has a checkpoint | changes, ledgers |
        // may start the next run, incremental, --full, was full. A `.` matches both.
        let table = [
            ("y. n.. .. ....", GiveUp(GiveUpNotice::None)),
            ("yy y.. .. ....", GiveUp(GiveUpNotice::None)),
            ("yn y.. .. ....", finish),
            ("ny n.. .. ....", GiveUp(Restart)),
            ("ny y.. .y ....", GiveUp(Restart)),
            ("ny y.. .n ....", GiveUp(RestartWithDuplicates)),
            ("nn n.n .. ....", GiveUp(GiveUpNotice::None)),
            ("nn n.y y. ....", GiveUp(Changed)),
            ("nn nny n. ....", ReadOn),
            ("nn yn. n. ....", ReadOn),
            ("nn yn. y. ....", DeliverAndRefuse),
            ("nn nyy n. n...", finish),
            ("nn nyy n. yn..", finish),
            ("nn nyy n. yyn.", finish_and_start(false)),
            ("nn nyy n. yyyy", finish_and_start(false)),
            ("nn nyy n. yyyn", finish_and_start(true)),
            ("nn yy. .. n...", finish),
            ("nn yy. n. yn..", finish),
            ("nn yy. n. yyn.", finish_and_start(false)),
            ("nn yy. n. yyyy", finish_and_start(false)),
            ("nn yy. n. yyyn", finish_and_start(true)),
            ("nn yy. y. y.n.", finish_and_start(false)),
            ("nn yy. y. y.y.", finish_and_start(true)),
        ];
        for bits in 0..1 << 11 {
            let fits =
                |(column, cell): (usize, char)| cell == '.' || (cell == 'y') == ((bits >> column) & 1 == 1);
            let rows = table.iter().filter(|(row, _)| row.replace(' ', "").chars().enumerate().all(fits));
            let expected: Vec<ResumeDecision> = rows.map(|(_, decision)| *decision).collect();
            assert_eq!(expected, [decide_resume(facts(bits))], "{:?}", facts(bits));
        }
    }

    #[test]
    fn a_run_that_has_delivered_is_displaced_only_under_restart() {
        for (delivery_started, restart, has_ledgers, expected) in [
            (false, false, false, Displacement::GiveUp),
            (false, false, true, Displacement::GiveUp),
            (false, true, false, Displacement::GiveUp),
            (false, true, true, Displacement::GiveUp),
            (true, false, false, Displacement::Refuse),
            (true, false, true, Displacement::Refuse),
            (true, true, false, Displacement::GiveUpWithDuplicates),
            (true, true, true, Displacement::GiveUp),
        ] {
            assert_eq!(decide_displacement(delivery_started, restart, has_ledgers), expected);
        }
    }

    #[test]
    fn changed_settings_are_put_into_words() {
        let fingerprint =
            |text: &str| text.split(' ').map(|pair| (pair[..1].to_owned(), pair[1..].to_owned())).collect();
        let run = RunRecord::new(false, fingerprint("a1 b1"));
        let full_run = RunRecord { full: true, ..run.clone() };
        let delivering = RunRecord { delivery_started: true, ..run.clone() };
        for (run, settings, rereads_input, spool, expected) in [
            (&run, "a1 b1", false, None, ""),
            (&run, "a2 b1", false, None, "a has changed"),
            (&run, "a1 c1", false, None, "b has changed, c has changed"),
            (&run, "a1 b1", true, None, "--full was not given then"),
            (&full_run, "a1 b1", true, None, ""),
            (&run, "a1 b1", false, Some("other"), "its spool is elsewhere"),
            (&delivering, "a1 b1", false, Some("other"), ""),
        ] {
            let now = ResumeSettings {
                fingerprint: &fingerprint(settings),
                rereads_input,
                spool: spool.map(Into::into),
            };
            assert_eq!(changed_settings(run, &now).join(", "), expected);
        }
        let now =
            ResumeSettings { fingerprint: &fingerprint("c1 d1 e1 f1"), rereads_input: false, spool: None };
        assert_eq!(changed_settings(&run, &now).len(), MAX_SETTINGS_LISTED);
    }
}
