//! Converts the durable form of a drive's ledger, which says what data the drive should hold.

use std::time::Duration;

use ssdrig_model::ids::RunId;
use ssdrig_model::ledger::{
    DataMark, Fate, LayerRecord, LedgerHead, LedgerRecord, LedgerUpdate, Occasion, Resumption,
    WarmupEnd, WorkerRecord,
};
use ssdrig_model::verified_run::{VerifiedBay, VerifiedRun};

use super::run::parse_run_key;
use super::{
    Malformed, WireEnum, convert_all, convert_required, duration_to_ns, impl_wire_enum,
    time_from_unix_ns, unix_ns,
};
use crate::v1;

impl_wire_enum!(Fate as v1::Fate: Pending, Flushed, AtRisk);

impl v1::Ledger {
    pub(super) fn for_bay(bay: u32, record: &LedgerRecord) -> Self {
        Self {
            bay,
            head: Some((&record.head).into()),
            layers: record.layers.iter().map(Into::into).collect(),
            ended_unix_ns: record.ended.map(unix_ns),
            has_gap: record.has_gap,
            started_unix_ns: record.started.map(unix_ns),
        }
    }

    /// Returns the ledger's bay, and its record.
    pub(super) fn into_record(self) -> Result<(u32, LedgerRecord), Malformed> {
        let record = LedgerRecord {
            head: convert_required(self.head, "ledger head")?,
            layers: convert_all(self.layers)?,
            ended: self.ended_unix_ns.map(time_from_unix_ns),
            has_gap: self.has_gap,
            started: self.started_unix_ns.map(time_from_unix_ns),
        };
        Ok((self.bay, record))
    }
}

impl From<&LedgerUpdate> for v1::LedgerUpdate {
    fn from(update: &LedgerUpdate) -> Self {
        Self {
            bay: update.bay,
            before_change: update.occasion == Occasion::BeforeChange,
            ended_unix_ns: if let Occasion::End(at) = update.occasion {
                Some(unix_ns(at))
            } else {
                None
            },
            wrong_data_step: if let Occasion::WrongData(step) = update.occasion {
                Some(step)
            } else {
                None
            },
            head: update.head.as_ref().map(Into::into),
            kept_layers: update.kept_layers,
            layers: update.layers.iter().map(Into::into).collect(),
        }
    }
}

impl TryFrom<v1::LedgerUpdate> for LedgerUpdate {
    type Error = Malformed;

    fn try_from(update: v1::LedgerUpdate) -> Result<Self, Malformed> {
        Ok(Self {
            bay: update.bay,
            occasion: match update.ended_unix_ns {
                Some(unix_ns) => Occasion::End(time_from_unix_ns(unix_ns)),
                None if update.before_change => Occasion::BeforeChange,
                None => update.wrong_data_step.map_or(Occasion::Progress, Occasion::WrongData),
            },
            head: update.head.map(Into::into),
            kept_layers: update.kept_layers,
            layers: convert_all(update.layers)?,
        })
    }
}

impl From<&LedgerHead> for v1::LedgerHead {
    fn from(head: &LedgerHead) -> Self {
        let to_wire = |&DataMark { nonce, serial_limit }| v1::DataMark { nonce, serial_limit };
        Self {
            nonce: head.nonce,
            began_unix_ms: head.began_unix_ms,
            earlier_data: head.earlier_data.iter().map(to_wire).collect(),
            first_layer_number: head.first_layer_number,
            stripe_members: head.stripe_members,
            attachment: head.attachment.clone(),
            write_mark: head.write_mark.clone(),
            carried_bytes: head.carried_bytes.clone(),
        }
    }
}

impl From<v1::LedgerHead> for LedgerHead {
    fn from(head: v1::LedgerHead) -> Self {
        let from_wire = |v1::DataMark { nonce, serial_limit }| DataMark { nonce, serial_limit };
        Self {
            nonce: head.nonce,
            began_unix_ms: head.began_unix_ms,
            earlier_data: head.earlier_data.into_iter().map(from_wire).collect(),
            first_layer_number: head.first_layer_number,
            stripe_members: head.stripe_members,
            attachment: head.attachment,
            write_mark: head.write_mark,
            carried_bytes: head.carried_bytes,
        }
    }
}

impl From<&LayerRecord> for v1::LedgerLayer {
    fn from(layer: &LayerRecord) -> Self {
        Self {
            step: layer.step,
            start: layer.range.start,
            end: layer.range.end,
            tracked: layer.is_tracked,
            earlier_bytes: layer.earlier_bytes,
            resumption: layer.resumption.as_ref().map(|resumption| v1::Resumption {
                count: resumption.count,
                elapsed_ns: duration_to_ns(resumption.elapsed),
                done: resumption.done.clone(),
            }),
            elapsed_ns: duration_to_ns(layer.elapsed),
            ended: layer.has_ended,
            fate: layer.fate.number(),
            workers: layer.workers.iter().copied().map(Into::into).collect(),
        }
    }
}

impl TryFrom<v1::LedgerLayer> for LayerRecord {
    type Error = Malformed;

    fn try_from(layer: v1::LedgerLayer) -> Result<Self, Malformed> {
        Ok(Self {
            step: layer.step,
            range: layer.start..layer.end,
            is_tracked: layer.tracked,
            earlier_bytes: layer.earlier_bytes,
            resumption: layer.resumption.map(|v1::Resumption { count, elapsed_ns, done }| {
                Resumption { count, elapsed: Duration::from_nanos(elapsed_ns), done }
            }),
            elapsed: Duration::from_nanos(layer.elapsed_ns),
            has_ended: layer.ended,
            fate: Fate::from_number(layer.fate)?,
            workers: layer.workers.into_iter().map(Into::into).collect(),
        })
    }
}

impl From<WorkerRecord> for v1::LedgerWorker {
    fn from(worker: WorkerRecord) -> Self {
        let WorkerRecord { done, sent, completed, durable, digest, warmup_end } = worker;
        Self {
            done,
            sent,
            completed,
            durable,
            digest,
            warmup_drawn_ios: warmup_end.map(|end| end.drawn_ios),
            warmup_last_unsent: warmup_end.is_some_and(|end| end.is_last_unsent),
        }
    }
}

impl From<v1::LedgerWorker> for WorkerRecord {
    fn from(worker: v1::LedgerWorker) -> Self {
        let v1::LedgerWorker { done, sent, completed, durable, digest, .. } = worker;
        let is_last_unsent = worker.warmup_last_unsent;
        let warmup_end =
            worker.warmup_drawn_ios.map(|drawn_ios| WarmupEnd { drawn_ios, is_last_unsent });
        Self { done, sent, completed, durable, digest, warmup_end }
    }
}

impl From<&VerifiedRun> for v1::VerifiedRun {
    fn from(run: &VerifiedRun) -> Self {
        let to_wire = |bay: &VerifiedBay| v1::VerifiedBay {
            drives: bay.drives.iter().map(Into::into).collect(),
            ledger: Some(v1::Ledger::for_bay(bay.bay, &bay.ledger)),
        };
        Self {
            id: run.id.0,
            key: run.key.0.to_vec(),
            seed: run.seed,
            source: Some((&run.source).into()),
            bay_count: run.bay_count,
            bays: run.bays.iter().map(to_wire).collect(),
        }
    }
}

impl TryFrom<v1::VerifiedRun> for VerifiedRun {
    type Error = Malformed;

    fn try_from(run: v1::VerifiedRun) -> Result<Self, Malformed> {
        let mut bays = Vec::new();
        for v1::VerifiedBay { drives, ledger } in run.bays {
            let (bay, ledger) = ledger.ok_or(Malformed("ledger"))?.into_record()?;
            bays.push(VerifiedBay { bay, drives: convert_all(drives)?, ledger });
        }
        Ok(Self {
            id: RunId(run.id),
            key: parse_run_key(run.key)?,
            seed: run.seed,
            source: convert_required(run.source, "plan")?,
            bay_count: run.bay_count,
            bays,
        })
    }
}
