//! A step's fingerprint, which tells whether two steps did the same I/O. ssdrig checks it before it
//! compares figures from different runs.
//!
//! A fingerprint is a hash of the step's settings, each as a fixed name and a number, so it does
//! not depend on any wording. Runs store their fingerprints, so neither the names nor the order in
//! this file may ever change. A new plan key must leave the fingerprint of every older step as it
//! was. A new setting is therefore hashed only if its value differs from what ssdrig did before the
//! setting existed.

use sha2::{Digest, Sha256};

use super::{
    BlockSizes, IoOptions, IoOrder, RandomDistribution, Region, Replay, ReplayTiming, Skew,
    SteadyLimits, Step, StepAction, StepKind, TraceFit, Transfer, VariedSizes, WriteData,
};
use crate::units::{Amount, Decimal, Extent, Rate, Share};

/// The first 64 bits of the SHA-256 of a step's settings.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fingerprint(pub u64);

impl Step {
    /// Hashes what the step does to a drive. The step's name and position are left out.
    pub fn fingerprint(&self) -> Fingerprint {
        let mut settings = SettingsHasher(Sha256::new());
        settings.name("do", self.kind.name());
        match &self.action {
            StepAction::Transfer(transfer) => {
                settings.transfer(self.kind, transfer);
                settings.optional("write_cache", self.write_cache.map(u64::from));
            }
            StepAction::Trim(region) => settings.region(region),
            StepAction::Purge { method: Some(method), .. } => {
                settings.name("method", method.name())
            }
            StepAction::Purge { method: None, .. } | StepAction::Flush => {}
            StepAction::Idle(duration) => {
                settings.number("duration_ns", duration.as_nanos() as u64)
            }
            StepAction::SelfTest { length, .. } => settings.name("length", length.name()),
            StepAction::Hook(name) => settings.name("hook", name),
            StepAction::Rounds { rounds, .. } => {
                settings.number("rounds", rounds.max_rounds.into());
                settings.flag("until_steady", !rounds.tracked.is_empty());
                if rounds.limits != SteadyLimits::default() {
                    settings.share("max_range", rounds.limits.max_range);
                    settings.share("max_drift", rounds.limits.max_drift);
                }
            }
        }
        let digest = settings.0.finalize();
        Fingerprint(u64::from_be_bytes(*digest.first_chunk().expect("a digest is longer")))
    }
}

/// Feeds a step's settings to a hash. Each method adds the setting or settings that it is named
/// for.
///
/// Structs are destructured without `..`, so that a new field cannot be left out by accident.
struct SettingsHasher(Sha256);

impl SettingsHasher {
    fn number(&mut self, key: &str, value: u64) {
        self.0.update(key);
        self.0.update([0]);
        self.0.update(value.to_be_bytes());
    }

    fn optional(&mut self, key: &str, value: Option<u64>) {
        if let Some(value) = value {
            self.number(key, value);
        }
    }

    fn flag(&mut self, key: &str, is_set: bool) {
        if is_set {
            self.number(key, 1);
        }
    }

    /// Adds a setting whose value is a name, such as that of a hook.
    fn name(&mut self, key: &str, value: &str) {
        self.number(key, value.len() as u64);
        self.0.update(value);
    }

    fn share(&mut self, key: &str, share: Share) {
        self.number(key, share.of(1_000_000));
    }

    fn decimal(&mut self, key: &str, value: Decimal) {
        self.number(key, value.to_f64().to_bits());
    }

    fn region(&mut self, Region { offset, offset_align_bytes, span }: &Region) {
        if !offset.is_zero() {
            self.optional("offset_align_bytes", *offset_align_bytes);
        }
        match *offset {
            offset if offset.is_zero() => {}
            Extent::Bytes(bytes) => self.number("offset_bytes", bytes),
            Extent::Share(share) => self.share("offset_share", share),
        }
        match *span {
            None => {}
            Some(Extent::Bytes(bytes)) => self.number("span_bytes", bytes),
            Some(Extent::Share(share)) => self.share("span_share", share),
        }
    }

    fn transfer(&mut self, kind: StepKind, transfer: &Transfer) {
        // Two fields are not hashed. `access` follows from the step's kind, which is hashed
        // already. `min_drive_writes` changes no I/O, and only decides whether the result gets a
        // warning.
        let Transfer {
            access: _,
            min_drive_writes: _,
            reads,
            region,
            block_bytes,
            queue_depth,
            duration,
            bytes,
            data,
            options,
        } = transfer;
        self.region(region);
        if options.replay.is_none() {
            self.number("block_bytes", (*block_bytes).into());
        }
        self.number("queue_depth", (*queue_depth).into());
        self.share("reads", *reads);
        if transfer.writes() || kind == StepKind::Replay {
            match data {
                WriteData::Repeated(bytes) => self.name("repeated", &hex::encode(bytes)),
                WriteData::Zeros => self.flag("zeros", true),
                WriteData::Distinct(entropy) => self.share("entropy", *entropy),
            }
        }
        self.optional("duration_ns", duration.map(|duration| duration.as_nanos() as u64));
        match *bytes {
            None => {}
            Some(Amount::Bytes(bytes)) => self.number("bytes", bytes),
            // A multiple of the span, such as `2x`, is hashed in billionths of a span.
            Some(spans @ Amount::Spans(_)) => {
                self.number("nanospans", spans.to_bytes(1_000_000_000))
            }
        }
        self.options(options);
    }

    fn options(&mut self, options: &IoOptions) {
        let IoOptions {
            rate,
            has_poisson_arrivals,
            warmup,
            align_bytes,
            distribution,
            flush_every,
            workers,
            verifies,
            full_pattern,
            varied_sizes,
            trims,
            syncs_writes,
            latency_target,
            order,
            replay,
            power_cut,
        } = options;
        match *rate {
            None => {}
            Some(Rate::Bytes(bytes)) => self.number("rate_bytes", bytes),
            Some(Rate::Ios(ios)) => self.number("rate_ios", ios),
        }
        self.optional("warmup_ns", warmup.map(|duration| duration.as_nanos() as u64));
        self.optional("align_bytes", align_bytes.map(u64::from));
        match distribution {
            RandomDistribution::Uniform => {}
            RandomDistribution::Permutation => self.flag("permutation", true),
            RandomDistribution::Skewed(Skew::Zipf(exponent)) => self.decimal("zipf", *exponent),
            RandomDistribution::Skewed(Skew::Pareto(fraction)) => self.decimal("pareto", *fraction),
            RandomDistribution::Skewed(Skew::Normal(deviation)) => self.share("normal", *deviation),
            RandomDistribution::Precondition { spare } => self.share("spare", *spare),
            RandomDistribution::Zones(zones) => {
                for zone in zones {
                    self.share("zone_ios", zone.ios);
                    self.share("zone_span", zone.span);
                }
            }
        }
        self.optional("flush_every", flush_every.map(u64::from));
        self.number("workers", (*workers).into());
        self.flag("verifies", *verifies);
        self.flag("full_pattern", *full_pattern);
        match varied_sizes {
            None => {}
            Some(VariedSizes::Shared(sizes)) => self.block_sizes(sizes),
            Some(VariedSizes::ByKind(kinds)) => {
                for (kind, sizes) in kinds {
                    self.name("sizes_of", kind.name());
                    self.block_sizes(sizes);
                }
            }
        }
        if let Some(replay) = replay {
            self.replay(replay);
        }
        if *trims != Share::NONE {
            self.share("trims", *trims);
        }
        self.flag("sync", *syncs_writes);
        // The time of the cut is the step's duration, which is hashed already.
        self.flag("cuts_power", power_cut.is_some());
        self.flag("poisson_arrivals", *has_poisson_arrivals);
        if let Some(target) = latency_target {
            self.number("latency_target_ns", target.latency.as_nanos() as u64);
            self.share("latency_percentile", target.percentile);
        }
        self.order(order);
    }

    fn order(&mut self, order: &IoOrder) {
        let IoOrder {
            start_delay,
            think_time,
            think_every,
            refill_at,
            serializes_overlaps,
            trims_first,
            read_back,
            random_shares,
            random_every,
            stride_bytes,
            is_backwards,
            carries_on,
        } = *order;
        self.optional("start_delay_ns", start_delay.map(|delay| delay.as_nanos() as u64));
        if let Some(think_time) = think_time {
            self.number("think_time_ns", think_time.as_nanos() as u64);
            self.number("think_every", think_every.unwrap_or(1).into());
        }
        self.optional("refill_at", refill_at.map(u64::from));
        self.flag("serialize_overlaps", serializes_overlaps);
        self.flag("trim_first", trims_first);
        self.optional("read_back", read_back.map(u64::from));
        for share in random_shares.into_iter().flatten() {
            self.share("random", share);
        }
        self.optional("random_every", random_every.map(u64::from));
        self.optional("stride_bytes", stride_bytes.map(u64::from));
        self.flag("backwards", is_backwards);
        self.flag("carry_on", carries_on);
    }

    fn block_sizes(&mut self, sizes: &BlockSizes) {
        match sizes {
            BlockSizes::One(bytes) => self.number("block_bytes", (*bytes).into()),
            BlockSizes::Mix(mix) => {
                for (bytes, weight) in mix {
                    self.number("mix_bytes", (*bytes).into());
                    self.number("mix_weight", (*weight).into());
                }
            }
            BlockSizes::Range { smallest, largest } => {
                self.number("smallest_bytes", (*smallest).into());
                self.number("largest_bytes", (*largest).into());
            }
        }
    }

    fn replay(&mut self, Replay { trace, timing, fit, facts: _ }: &Replay) {
        // A trace file is identified by its contents, so that moving it does not change the step.
        match trace.hash {
            Some(hash) => self.name("trace_hash", &hash.to_string()),
            None => self.name("trace", &trace.name),
        }
        self.flag("no_idle", *timing == ReplayTiming::NoIdle);
        self.flag("wrap", *fit == TraceFit::Wrap);
        self.flag("scale", *fit == TraceFit::Scale);
    }
}
