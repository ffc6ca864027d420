//! Tests that values survive a conversion to messages and back, and that bad messages are refused.

use std::time::{Duration, SystemTime};

use ssdrig_model::event::Entry;
use ssdrig_model::fixtures::drive;
use ssdrig_model::ids::PartId;
use ssdrig_model::ledger::*;
use ssdrig_model::run::{Run, RunSummary};
use ssdrig_model::session::AttemptStart;
use ssdrig_model::session::{Assignment, FromAgent, ToAgent};
use ssdrig_plan_compiler::fixtures::{finished_run, header};

use super::*;

/// Encodes and decodes `message`, and converts the result to its type in the model.
fn over_the_wire<M: Message + Default, T: TryFrom<M, Error = Malformed>>(message: M) -> T {
    M::decode(&message.encode_to_vec()[..]).unwrap().try_into().unwrap()
}

#[test]
fn a_whole_run_crosses_the_wire_unchanged() {
    let (header, entries) = finished_run();
    let summary = Run::from_entries(header.clone(), entries.clone()).summary();
    assert_eq!(over_the_wire::<v1::RunSummary, RunSummary>((&summary).into()), summary);

    let part = PartId { run: header.key, index: 0, attempt: 2 };
    let events = FromAgent::Events { part, first: 3, entries };
    assert_eq!(over_the_wire::<v1::OpenSessionRequest, FromAgent>((&events).into()), events);

    let assignment = ToAgent::Assign(Box::new(Assignment {
        header,
        part,
        start: AttemptStart {
            first_step: 1,
            resumes: true,
            ledgers: [(0, ledger())].into(),
            bays_with_missed_cuts: [0].into(),
            bays_with_paused_steps: [1].into(),
        },
        drives: vec![drive("a")],
    }));
    assert_eq!(over_the_wire::<v1::OpenSessionResponse, ToAgent>((&assignment).into()), assignment);
}

/// Returns a ledger in which no field has its default value.
fn ledger() -> LedgerRecord {
    let time = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
    let warmup_end = Some(WarmupEnd { drawn_ios: 9, is_last_unsent: true });
    let layer = LayerRecord {
        step: 1,
        range: 512..4096,
        is_tracked: true,
        earlier_bytes: 1024,
        resumption: Some(Resumption { count: 2, elapsed: Duration::from_secs(3), done: vec![4] }),
        elapsed: Duration::from_millis(5),
        has_ended: true,
        fate: Fate::AtRisk,
        workers: vec![WorkerRecord {
            done: 8,
            sent: 7,
            completed: 6,
            durable: 5,
            digest: u64::MAX,
            warmup_end,
        }],
    };
    let head = LedgerHead {
        nonce: u64::MAX - 1,
        began_unix_ms: 11,
        earlier_data: vec![DataMark { nonce: 12, serial_limit: 13 }],
        first_layer_number: 14,
        stripe_members: 2,
        attachment: "boot".to_owned(),
        carried_bytes: [(3, 4096)].into(),
        write_mark: Some("mark".to_owned()),
    };
    LedgerRecord {
        head,
        layers: vec![layer],
        ended: Some(time(20)),
        has_gap: true,
        started: Some(time(10)),
    }
}

#[test]
fn an_agent_gets_the_gates_that_an_older_agent_could_not_read() {
    let plan = "step = [{ do = 'fill' }]
        gate = [{ step = 'fill', direction = 'write', at_least = 1 }]";
    let header = header(plan, 1);
    let part = PartId { run: header.key, index: 0, attempt: 1 };
    let assignment = ToAgent::Assign(Box::new(Assignment {
        header,
        part,
        start: AttemptStart::default(),
        drives: Vec::new(),
    }));
    assert_eq!(over_the_wire::<v1::OpenSessionResponse, ToAgent>((&assignment).into()), assignment);
}

#[test]
fn an_outcome_from_a_newer_version_is_not_mistaken_for_a_pass() {
    let ending = v1::Ending { outcome: 99, ..Default::default() };
    let entry =
        v1::Entry { part: 0, event: Some(v1::entry::Event::Ended(ending)), ..Default::default() };
    assert_eq!(Entry::try_from(entry), Err(Malformed("Outcome")));
}

#[test]
fn pages_keep_every_entry_and_stay_near_their_size() {
    let entry = v1::Entry::from(&finished_run().1[0]);
    let batches: Vec<_> = split_into_batches(std::iter::repeat_n(entry.clone(), 100_000)).collect();
    assert_eq!(batches.iter().map(Vec::len).sum::<usize>(), 100_000);
    assert!(batches.len() > 1);
    for batch in &batches {
        let bytes_before_last_entry = (batch.len() - 1) * entry.encoded_len();
        assert!(bytes_before_last_entry < BATCH_BYTES);
    }
}
