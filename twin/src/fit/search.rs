//! Searches for the design that best matches the measurements.
//!
//! A drive's rate is that of its slowest stage, and an optimiser learns nothing of a stage that is
//! not the slowest. So each part of the search starts from several designs, which each blame a
//! different stage. Reads come first, then writes to a fresh drive, then the cache and garbage
//! collection, and at last everything together.

use super::design::{Cache, Design, Parameter};
use super::guess::{Ceilings, Survey};
use super::objective::Objective;
use crate::experiment::Experiment;

/// The optimiser's steps from each of several starts, and from the one that wins.
const FIRST_STEPS: usize = 5;
const FINAL_STEPS: usize = 8;

const READ_PARAMETERS: [Parameter; 11] = [
    Parameter::HostCommandUs,
    Parameter::HostWakeUs,
    Parameter::LinkCommandUs,
    Parameter::LinkReadRate,
    Parameter::ReadCommandUs,
    Parameter::ReadUnitUs,
    Parameter::ReadAheadBytes,
    Parameter::Dies,
    Parameter::ReadUs,
    Parameter::PageReadExtra,
    Parameter::ChannelRate,
];

const FRESH_WRITE_PARAMETERS: [Parameter; 7] = [
    Parameter::LinkWriteRate,
    Parameter::WriteCommandUs,
    Parameter::WriteLatencyUs,
    Parameter::MapBytes,
    Parameter::ProgramRate,
    Parameter::CacheRate,
    Parameter::Parity,
];

const SUSTAINED_WRITE_PARAMETERS: [Parameter; 5] = [
    Parameter::ProgramRate,
    Parameter::CacheRate,
    Parameter::CacheShare,
    Parameter::Spare,
    Parameter::Parity,
];

/// Where there is parity, it is about one page in 32.
const TYPICAL_PARITY: f64 = 0.03;

const PAGE_SIZES: [u64; 4] = [16_384, 4096, 8192, 32_768];

const SPARE_SHARES: [f64; 7] = [0.04, 0.07, 0.1, 0.15, 0.22, 0.32, 0.5];

/// Returns the best design that the search finds.
pub(super) fn search(objective: &Objective, survey: &Survey) -> Design {
    let mut design = survey.typical;
    if let Some(ceilings) = survey.reads {
        design = fit_reads(&objective.only(Experiment::is_short_read), survey, ceilings);
    }
    let mut starts = vec![design];
    if let Some(ceilings) = survey.writes {
        starts = fit_fresh_writes(
            &objective.only(|it| it.is_short_write() && !it.has_sync_writes()),
            design,
            survey,
            ceilings,
        );
    }
    if let Some(ceilings) = survey.sync_writes {
        let objective = objective.only(|experiment| !experiment.is_scaled);
        starts = starts.iter().map(|start| fit_sync_writes(&objective, *start, ceilings)).collect();
    }
    design = fit_sustained_writes(&objective.only(|it| !it.is_short_read()), &starts, survey);

    // Suspending matters only to mixed loads, so it is decided once the rest is known.
    design = objective.best_of(&[design, Design { suspends: false, ..design }]);
    objective.refine(&[design], &Parameter::ALL, FINAL_STEPS)
}

fn fit_reads(objective: &Objective, survey: &Survey, ceilings: Ceilings) -> Design {
    let typical = survey.typical;
    if objective.is_empty() {
        return typical;
    }
    let Ceilings { iops, mb_per_s, latency_us } = ceilings;
    let read_us = if latency_us < 2.0 * typical.values[Parameter::ReadUs] {
        0.8 * latency_us
    } else {
        0.7 * latency_us.min(200.0)
    };
    let start = typical.with(Parameter::ReadUs, read_us);
    let busy_dies = iops * read_us / 1e6;

    // The limit on small reads is the controller's, the dies' or the host's.
    let with_enough_dies =
        start.with(Parameter::Dies, typical.values[Parameter::Dies].max(2.0 * busy_dies));
    let command_limits = [
        with_enough_dies.with(Parameter::ReadCommandUs, 1e6 / iops),
        start.with(Parameter::Dies, 1.2 * busy_dies),
    ];
    // The limit on large reads is the link's, the channels' or the controller's.
    let mut starts = Vec::new();
    for design in command_limits {
        if !objective.affects(Parameter::ReadUnitUs, &design) {
            starts.push(design);
            continue;
        }
        starts.push(design.with(Parameter::LinkReadRate, 1.02 * mb_per_s));
        starts.push(design.with(Parameter::ChannelRate, 1.02 * mb_per_s));
    }
    if let Some(large_reads) = survey.large_reads {
        starts.push(command_limits[0].with(Parameter::ReadUnitUs, 4096.0 / large_reads.mb_per_s));
    }
    if objective.affects(Parameter::ReadAheadBytes, &start) {
        starts = starts
            .iter()
            .map(|it| objective.best_of(&[*it, Design { reads_ahead: false, ..*it }]))
            .collect();
    }
    let design = objective.refine(&starts, &READ_PARAMETERS, FIRST_STEPS);

    let mut variants = vec![design];
    if objective.affects(Parameter::ReadUnitUs, &design) {
        variants = PAGE_SIZES.map(|page_bytes| Design { page_bytes, ..design }).to_vec();
        variants.push(design.with(Parameter::PageReadExtra, 0.6));
    }
    if objective.affects(Parameter::ReadAheadBytes, &start) {
        variants.push(Design { reads_ahead: !design.reads_ahead, ..design });
    }
    variants
        .push(design.with(Parameter::HostWakeUs, 0.15 * read_us).times(Parameter::ReadUs, 0.85));
    objective.refine(&variants, &READ_PARAMETERS, FIRST_STEPS)
}

/// Returns two designs, in which the flash and the link limit large writes. Writes to a fresh drive
/// can hardly tell them apart, but garbage collection can.
fn fit_fresh_writes(
    objective: &Objective,
    mut design: Design,
    survey: &Survey,
    ceilings: Ceilings,
) -> Vec<Design> {
    let mut flash_rate = Parameter::ProgramRate;
    if let Some(cliff) = survey.cliff {
        flash_rate = Parameter::CacheRate;
        design.cache = Cache::Sized { bits_per_cell: 3 };
        design = design
            .with(Parameter::CacheShare, cliff.share)
            .with(Parameter::ProgramRate, cliff.after_mb_per_s);
    }
    let mb_per_s = ceilings.mb_per_s.max(survey.cliff.map_or(0.0, |cliff| cliff.before_mb_per_s));
    design = design
        .with(Parameter::ChannelRate, design.values[Parameter::ChannelRate].max(1.02 * mb_per_s));
    let by_flash = design.with(flash_rate, mb_per_s);
    let by_link =
        design.with(flash_rate, 1.4 * mb_per_s).with(Parameter::LinkWriteRate, 1.02 * mb_per_s);
    if objective.is_empty() {
        return vec![by_flash, by_link];
    }

    let mut results = Vec::new();
    for design in [by_flash, by_link] {
        // Small writes are limited by the controller, by the map's journal, or as large ones are.
        let by_controller = design.with(Parameter::WriteCommandUs, 1e6 / ceilings.iops);
        let by_controller_alone = by_controller
            .with(flash_rate, design.values[flash_rate].max(survey.typical.values[flash_rate]));
        let starts = [design, by_controller_alone, design.with(Parameter::MapBytes, 400.0)];
        results.push(objective.refine(&starts, &FRESH_WRITE_PARAMETERS, FIRST_STEPS));
    }
    results
}

/// Without capacitors, a sync write waits for one page to be programmed. That gives the program
/// time, and so, for each size of page, the number of dies that the flash's rate needs.
fn fit_sync_writes(objective: &Objective, design: Design, ceilings: Ceilings) -> Design {
    let flash_rate =
        if design.cache == Cache::None { Parameter::ProgramRate } else { Parameter::CacheRate };
    let stripe_bytes = design.values[flash_rate] * 0.9 * ceilings.latency_us;
    let unprotected = PAGE_SIZES.map(|page_bytes| Design {
        page_bytes,
        ..design.with(Parameter::Dies, stripe_bytes / page_bytes as f64)
    });

    let starts =
        [design, Design { has_capacitors: true, ..design }, objective.best_of(&unprotected)];
    objective.refine(&starts, &Parameter::ALL, FIRST_STEPS)
}

fn fit_sustained_writes(objective: &Objective, designs: &[Design], survey: &Survey) -> Design {
    if objective.only(|experiment| experiment.is_scaled).is_empty() {
        return objective.best_of(designs);
    }
    let mut design = objective.best_of(designs);
    design = objective.best_of(&SPARE_SHARES.map(|spare| design.with(Parameter::Spare, spare)));
    let spare = design.values[Parameter::Spare];

    let mut starts: Vec<Design> =
        designs.iter().map(|it| it.with(Parameter::Spare, spare)).collect();
    if let Some(cliff) = survey.cliff {
        let with_cache = |cache| Design { cache, ..design };
        let bits = [3, 2, 4];
        let sized = objective
            .best_of(&bits.map(|bits_per_cell| with_cache(Cache::Sized { bits_per_cell })));

        // Folding takes about a third of the flash's time, so the flash is faster than it looks.
        let folding = bits.map(|bits_per_cell| {
            with_cache(Cache::AllFreeFlash { bits_per_cell })
                .with(Parameter::ProgramRate, 1.5 * cliff.after_mb_per_s)
        });
        starts = vec![sized, objective.best_of(&folding)];
    }
    design = objective.refine(&starts, &SUSTAINED_WRITE_PARAMETERS, FIRST_STEPS);

    // Parity raises write amplification as less spare area does, so the two are tried together.
    let with_parity = [1.0, 1.05, 1.1].map(|factor| {
        design.with(Parameter::Parity, TYPICAL_PARITY).times(Parameter::Spare, factor)
    });
    objective.best_of(&[&[design][..], &with_parity].concat())
}
